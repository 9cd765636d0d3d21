"""What a run on several pools costs, and what is learnt from it."""

import pytest

from hpcstack.economics.predictor.model import select_usable_runs
from hpcstack.errors import HpcstackError
from hpcstack.jobs.rank_layout import choose_machines
from hpcstack.jobs.sync import describe_pools, parse_entry
from hpcstack.jobs.workload import find_workload
from hpcstack.node.attempts import SlurmJob
from hpcstack.node.services.records import entries
from hpcstack.runs.run import Run
from tests.unit.jobs.test_journal import ABOUT, entry
from tests.unit.jobs.uneven.test_rules import SPEC

KNOWN = describe_pools(SPEC)


def spanned(monkeypatch, hosts, about=ABOUT, **fields):
    where = {"partition": "all_pools", "hostlist": ",".join(hosts)}
    facts = entries.describe_placement(SlurmJob(**dict.fromkeys(SlurmJob._fields, "") | where), KNOWN)
    return parse_entry(entry(about, nodes=len(hosts), **facts, **fields))


def test_a_run_costs_what_its_own_nodes_cost(monkeypatch):
    hosts = ["old-1", "new-1", "old-2"]
    run = spanned(monkeypatch, hosts)
    assert (run.pool, run.instance_type) == ("new+old", "c6i.4xlarge+c5.xlarge")
    assert run.hourly_usd == pytest.approx(
        KNOWN["new"]["node_hourly_usd"] + 2 * KNOWN["old"]["node_hourly_usd"]
    )
    span = {"new": {"ranks": 8, "hourly_usd": 1}, "old": {"ranks": 2, "hourly_usd": 0.25}}
    run = spanned(monkeypatch, hosts, ABOUT | {"span": span, "partition": "all_pools"}, user="hpc")
    assert (run.ranks, run.hourly_usd, run.cost_usd) == (12, 1.5, 0.75)


@pytest.mark.parametrize(
    ("hosts", "learnt"),
    [(["new-1", "old-1"], []), (["old-1", "old-2"], ["c5.xlarge"]), (["old-1", "spot-1"], ["c5.xlarge"])],
)
def test_only_a_run_on_one_type_trains_the_predictor(monkeypatch, hosts, learnt):
    assert [run.instance_type for run in select_usable_runs([spanned(monkeypatch, hosts)])] == learnt


def test_an_offer_that_came_second_is_no_run_but_time_that_was_paid_for_stays_on_record():
    other = ABOUT | {"partition": "gpu"}
    assert parse_entry(entry(other, seconds=1)) is None
    run = parse_entry(entry(other))
    assert (run.outcome, run.size, run.cost_usd) == ("cancelled", None, parse_entry(entry()).cost_usd)


def test_predict_asks_which_command_and_which_type_is_meant(job):
    runs = [Run(app=app, instance_type="a", nodes=1, ranks=1, seconds=9) for app in ("test", "test+gpu")]
    file = job(command="./a", gpu_command="./b", pool=["old", "gpu"])
    with pytest.raises(HpcstackError, match="one for GPUs") as refusal:
        find_workload(file, None, {}, None, runs)
    assert refusal.value.hint == "Choose with --app test or --app test+gpu."
    for app, gpus in (("test", 0), ("test+gpu", 1)):
        found = find_workload(file, app, {}, None, runs)
        assert ([run.app for run in found.runs], found.job.gpus_per_node) == ([app], gpus)
    with pytest.raises(HpcstackError, match="several pools"):
        choose_machines(None, found.job, SPEC, runs)
    assert choose_machines("g5.12xlarge", found.job, SPEC, runs)[0] == "g5.12xlarge"
