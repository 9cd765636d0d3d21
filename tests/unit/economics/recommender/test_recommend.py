import json
import math
from dataclasses import replace
from itertools import product

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from hpcstack.catalog import Price, find_type, load_table, providers, spot_doubt
from hpcstack.catalog.imported import Offer, save_imported
from hpcstack.economics.job_cluster import Cluster, build_spec_data
from hpcstack.economics.job_cost import CostAssumptions, price_cluster
from hpcstack.economics.predictor import Query
from hpcstack.economics.recommender import Limits, Needs, recommend
from hpcstack.economics.recommender.spec_output import dropped_settings, render_spec
from hpcstack.economics.run_history import RunHistory
from hpcstack.errors import HpcstackError
from hpcstack.jobs.workload import find_workload
from hpcstack.runs.store import add_runs
from hpcstack.spec.models import Spec
from tests.support import problems_in
from tests.support.recommend.jobs import TYPES, solver, solver_runs, write_runs

SIZE = 1e9
NO_LIMITS = Limits()
OWN_SPEC = """
version: 1
name: lab
provider: {name: aws, region: us-east-1, zone: us-east-1a}
os: ubuntu-24.04
network: {subnet: subnet-0123456789abcdef0}
access: {allowed_cidrs: [93.184.216.0/24], buckets: [{url: "s3://lab-data"}]}
head: {instance_type: c6i.xlarge, image: ami-0123456789abcdef0}
pools: {main: {instance_type: c6i.4xlarge, count: 2, disk: 80GiB}, other: {instance_type: c5.large}}
storage: {shared: {size: 1200GiB, kind: lustre}, old: {kind: managed, id: fs-0123456789abcdef0}}
software: {packages: [gfortran]}
state: {backend: s3, config: {bucket: lab-state, key: lab.tfstate, region: us-east-1}}
tags: {project: heat}
"""
BASE = Spec.model_validate(yaml.safe_load(OWN_SPEC))


def search(limits=NO_LIMITS, model=None, terms=None, base=None, **needs):
    """Unless a test says otherwise, the job fits anywhere and takes any count of ranks."""
    needs = {"memory_gib": 1, "rank_rule": "any"} | needs
    return recommend(model or solver(), SIZE, Needs(**needs), limits, terms or CostAssumptions(), base)


def machines(found):
    return [find_type(option.cluster.provider, option.cluster.instance_type) for option in found.front]


def test_the_search_finds_what_pricing_every_cluster_finds():
    every, regions = [], ["us-east-1", "us-east-2", "us-west-2", "eu-west-1", "ap-south-1"]
    for name, (ranks, _) in TYPES.items():
        machine = find_type("aws", name)
        found = solver().safe_forecast([Query(name, n, n * ranks, SIZE) for n in range(1, 9)])
        for market, region, nodes in product(("on-demand", "spot"), regions, range(1, 9)):
            if market == "on-demand" or not spot_doubt(load_table("aws"), machine, region):
                prices = price_cluster(
                    Spec.model_validate(build_spec_data(Cluster("aws", region, name, nodes, market)))
                )
                times = prices.times(*(one[nodes - 1] for one in (found.seconds, found.low, found.high)))
                usd, _, high_usd = prices.bill(times)
                every.append((usd, times[0], high_usd, times[2]))
    needs = {"regions": regions, "measured_only": True, "nodes": range(1, 9)}
    for deadline in (7200, 12000, 30000):
        cheapest = min(usd for usd, _, _, high in every if high + 600 <= deadline)
        assert search(Limits(deadline), **needs).best.cost_usd == pytest.approx(cheapest, abs=1e-5)
    budget = 1.15 * min(high_usd for _, _, high_usd, _ in every)
    found = search(Limits(budget_usd=budget), **needs)
    fastest = min(seconds for _, seconds, usd, _ in every if usd <= budget)
    assert fastest <= found.best.seconds * (1 + 1e-9) <= 1.03 * fastest
    for option in found.front:
        assert not [o for o in every if o[0] < option.cost_usd - 1e-5 and o[1] <= option.seconds]


def test_the_front_trades_cost_for_time_and_ends_at_the_cheapest():
    found = search(nodes=range(1, 65))
    assert len(found.front) > 3
    assert [o.seconds for o in found.front] == sorted({o.seconds for o in found.front})
    assert [o.cost_usd for o in found.front] == sorted({o.cost_usd for o in found.front}, reverse=True)
    assert found.front[-1] == found.best
    assert found.best.usd_per_work == pytest.approx(found.best.cost_usd / SIZE)
    assert found.best_without_spot.cluster.market == "on-demand"
    assert found.best_measured.cluster.instance_type in TYPES


def test_a_type_that_is_dearer_for_each_core_wins_if_this_job_is_faster_on_it():
    model = RunHistory(solver_runs({"c5.4xlarge": (8, 0.5), "m6i.4xlarge": (8, 1.0)}))
    found = search(model=model, measured_only=True, markets=["on-demand"])
    assert found.best.cluster.instance_type == "m6i.4xlarge"


def test_a_type_that_was_never_measured_is_marked_and_has_a_wider_interval():
    known, other = (search(types=[name], nodes=[2]).best for name in ("c6i.4xlarge", "c7a.2xlarge"))
    assert (known.basis, other.basis) == ("measured", "hardware")
    assert math.log(other.high / other.low) > 1.5 * math.log(known.high / known.low)


def test_needs_hold_for_every_option():
    assert {o.cluster.region[:2] for o in search(regions=["eu-*", "europe-*"]).front} == {"eu"}
    assert all(m.memory_gib >= 12 * m.cores for m in machines(search(memory_per_core_gib=12)))
    assert all(m.gpus >= 2 for m in machines(search(gpus=2)))
    assert {m.architecture for m in machines(search(architecture="arm64"))} == {"arm64"}
    assert {m.architecture for m in machines(search(providers=["aws"]))} == {"x86_64"}


def test_a_market_that_would_lose_the_fabric_is_not_offered():
    offer = Offer("azure", "eastus", "Standard_HB120rs_v3", "spot")
    save_imported({offer: Price(0.01, "2026-01-01")}, replace=True)
    assert search(types=[offer.instance_type]).best.cluster.market == "spot"
    found = search(fabric="infiniband")
    assert {(o.cluster.market, o.cluster.fabric) for o in found.front} == {("on-demand", "infiniband")}


def test_times_from_a_fast_fabric_are_not_promised_on_tcp():
    model = RunHistory(solver_runs({"c5n.18xlarge": (36, 1.0)}, fabric="efa"))
    assert "auto" not in {o.cluster.fabric for o in search(model=model, nodes=[4]).front}
    assert search(model=model, nodes=[4], types=["c5.18xlarge"], fabric="tcp").best


def test_a_cluster_whose_nodes_would_run_out_of_memory_is_left_out():
    model = RunHistory(solver_runs(memory_bytes=lambda size, nodes: int(200 * size / nodes)))
    found = search(model=model, measured_only=True, memory_gib=0)
    assert min(option.cluster.nodes for option in found.front) >= 200 * SIZE / (32 << 30)


def test_a_reservation_pays_only_if_it_is_used_enough():
    offer = Offer("aws", "us-east-1", "c6i.4xlarge", "reserved")
    save_imported(
        {offer: Price(0.6 * find_type("aws", "c6i.4xlarge").prices["us-east-1"].usd, None)}, replace=True
    )
    needs = {"types": ["c6i.4xlarge"], "markets": ["on-demand", "reserved"], "regions": ["us-east-1"]}
    picks = [
        search(terms=CostAssumptions(utilisation=used), **needs).best.cluster.market for used in (0.59, 0.61)
    ]
    assert picks == ["on-demand", "reserved"]


def test_a_type_without_a_price_is_never_recommended():
    with pytest.raises(HpcstackError, match="no known price"):
        search(types=["i9g.large"], nodes=[1], architecture="any")


def test_when_nothing_meets_the_limits_the_nearest_misses_by_least():
    found = search(Limits(deadline_seconds=601), providers=["vultr"])
    assert found.best is None
    assert not found.nearest.meets_limits
    assert found.nearest.high <= min(option.high for option in found.front)
    found = search(Limits(budget_usd=0.001), providers=["vultr"])
    assert found.nearest.cost_high_usd <= min(option.cost_high_usd for option in found.front)


@st.composite
def wishes(draw):
    table = load_table(draw(st.sampled_from(providers())))
    names = st.sampled_from(sorted(table.lines))
    return Needs(
        providers=[table.provider],
        types=draw(st.lists(names, min_size=5, max_size=8)),
        markets=draw(st.sampled_from([["on-demand"], ["on-demand", "spot"]])),
        nodes=draw(st.lists(st.sampled_from([1, 2, 11, 201, 1600]), min_size=1, max_size=3)),
        architecture="any",
        memory_gib=1,
        rank_rule="any",
        fabric=draw(st.sampled_from([None, None, None, "fast"])),
    )


def test_every_recommended_cluster_is_a_valid_spec_at_the_price_shown(tmp_path):
    written = set()

    @settings(max_examples=30)
    @given(wishes(), st.sampled_from([None, BASE]))
    @example(Needs(providers=["gcp"], nodes=[2], types=["c2-*"], memory_gib=1, rank_rule="any"), None)
    @example(Needs(providers=["azure"], nodes=[2], types=["*s_v5"], memory_gib=1, rank_rule="any"), BASE)
    @example(Needs(providers=["vultr"], nodes=[2], memory_gib=1, rank_rule="any"), None)
    def check(needs, base):
        try:
            found = recommend(solver(), SIZE, needs, NO_LIMITS, CostAssumptions(), base)
        except HpcstackError as error:
            assert "No cluster" in error.message
            return
        for option in found.front:
            text, loaded = render_spec(
                option.cluster, tmp_path / "s.yaml", base, allow=["10.1.0.0/16"], project="my-lab"
            )
            assert [problem for problem in problems_in(text) if problem.severity == "error"] == []
            assert price_cluster(loaded.value, option.tariff.terms).bill(option.seconds) == pytest.approx(
                option.cost_usd - option.tariff.data_usd, abs=1e-5
            )
            written.add(option.cluster.provider)

    check()
    assert written == set(providers())


def test_a_written_spec_keeps_what_can_move_and_never_shares_the_state(tmp_path):
    here = Cluster("aws", "us-east-1", "c7i.4xlarge", 3)
    same, moved = (
        render_spec(at, tmp_path / "s.yaml", BASE)[1].value
        for at in (here, replace(here, region="eu-west-1"))
    )
    assert (same.head, same.storage, same.software) == (BASE.head, BASE.storage, BASE.software)
    assert same.pools["main"].disk == BASE.pools["main"].disk
    assert dropped_settings(BASE, same) == ["pools.other", "state.backend", "state.config"]
    assert {"provider.zone", "network.subnet", "storage.old"} < set(dropped_settings(BASE, moved))


def test_a_spec_is_not_written_without_what_only_the_user_knows(tmp_path):
    with pytest.raises(HpcstackError) as refused:
        render_spec(Cluster("gcp", "us-central1", "c2-standard-8", 2), tmp_path / "s.yaml")
    assert "--allow CIDR and --project ID" in refused.value.hint


def test_a_job_file_and_stored_runs_lead_to_a_spec_that_validates(hpcstack, tmp_path):
    add_runs(solver_runs())
    (tmp_path / "job.yaml").write_text(
        "version: 1\nname: solver\ncommand: ./s {n}\nparams: {n: 10}\nsize: n**3\n"
    )
    wish = (
        "job.yaml",
        "--memory",
        "1GiB",
        "-p",
        "n=1000",
        "--deadline",
        "1h",
        "--region",
        "us-*",
        "--out",
        "best.yaml",
    )
    shown = hpcstack("recommend", *wish, "--allow", "93.184.216.7/32", "--project", "my-lab")
    (pool,) = yaml.safe_load((tmp_path / "best.yaml").read_text())["pools"].values()
    assert f"Cheapest to finish in 1 h: {pool['count']} x {pool['instance_type']}" in shown
    assert "Cost against time" in shown
    assert "Per 1e9" in shown
    assert json.loads(hpcstack("validate", "-f", "best.yaml", "--json"))["valid"]
    with pytest.raises(HpcstackError, match="is there already"):
        hpcstack("recommend", *wish)


def test_limits_that_cannot_be_met_fail_and_name_the_nearest(hpcstack, tmp_path):
    write_runs(tmp_path / "runs.csv", solver_runs())
    wish = (
        "--runs",
        "runs.csv",
        "--size",
        "1e9",
        "--budget",
        "$0.01",
        "--provider",
        "AWS",
        "--out",
        "best.yaml",
    )
    found = json.loads(hpcstack("recommend", *wish, "--json", status=1))
    assert found["best"] is None
    assert found["nearest"]["cost_high_usd"] > 0.01
    assert not (tmp_path / "best.yaml").exists()


@pytest.mark.parametrize(
    "flags",
    [
        ("--budget", "1,000"),
        ("--deadline", "2"),
        ("--nodes", "9-4"),
        ("--market", "reserved"),
        ("--utilisation", "70"),
        ("--provider", "ibm"),
    ],
)
def test_a_flag_that_could_be_misread_is_refused(hpcstack, flags):
    assert hpcstack("recommend", *flags, status=2) == ""


def test_runs_take_their_size_from_the_job_files_present_formula(tmp_path):
    (tmp_path / "job.yaml").write_text(
        "version: 1\nname: solver\ncommand: ./s {n}\nparams: {n: 10}\nsize: n**3\n"
    )
    runs = [
        run.model_copy(update={"params": params})
        for run, params in zip(solver_runs(), ({"n": "2"}, {}), strict=False)
    ]
    asked = find_workload(tmp_path / "job.yaml", None, {}, None, runs)
    assert (asked.size, [run.size for run in asked.runs]) == (1000, [8, 4e6])
