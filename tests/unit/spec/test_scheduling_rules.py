"""`projects`, `partitions`, `slurm` and `software.scripts`."""

import json

import pytest

from hpcstack.catalog import find_type
from hpcstack.catalog.sockets import count_sockets
from hpcstack.providers.billing import billing_price
from hpcstack.providers.check import load_spec
from hpcstack.spec.applied import AppliedSpec
from hpcstack.spec.models import Spec
from hpcstack.spec.scripts import read_script
from tests.support import LOCAL_SPEC, problems_in

KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIKSeHyVdI3bBXAhLCDGz3HHvkLGmSY1cWLCzPMWbxUQr"
BASE = (
    LOCAL_SPEC.replace("count: 2", "count: 2, price: 1") + f"users: [{{name: ada.lee, ssh_keys: [{KEY}]}}]\n"
)


@pytest.mark.parametrize(
    ("more", "rule", "words"),
    [
        ("projects: {p: {users: [ada.le]}}", "project-user", "Did you mean ada.lee?"),
        ("projects: {root: {}}", "name-reserved", "Slurm"),
        ("projects: {p: {budget: {monthly: 5}}}", "user-no-project", "no budget limits"),
        ("partitions: {compute: {pools: [compute]}}", "name-reserved", "own partition"),
        ("partitions: {debug: {pools: [compte]}}", "partition-pool", "Did you mean compute?"),
        ("slurm: {settings: {statesavelocation: /x}}", "setting-owned", "must own"),
        ("slurm: {settings: {Prolog: /x}}", "setting-owned", "slurm.prolog"),
        ("slurm: {settings: {MaxAraySize: 5}}", "setting-unknown", "Did you mean MaxArraySize?"),
        ("slurm: {settings: {KillWait: 1, killwait: 2}}", "setting-repeated", "KillWait"),
        ('slurm: {settings: {KillWait: "1\\nSlurmUser=root"}}', "setting-value", "one line"),
        ("slurm: {prolog: nowhere.sh}", "script-missing", "relative to the spec"),
        ("slurm: {mail: {relay: 'smtp://a:25', from: a@b.org}}", "relay-illegal", "HOST:PORT"),
        ("slurm: {mail: {relay: a, from: a@b.org, form: x}}", "unknown-key", "Did you mean from?"),
    ],
)
def test_a_mistake_is_named(more, rule, words):
    (problem,) = problems_in(f"{BASE}{more}\n")
    assert problem.rule == rule and words in f"{problem.message} {problem.hint}"


def test_a_budget_needs_a_price_for_every_pool():
    assert [p.rule for p in problems_in(LOCAL_SPEC + "projects: {p: {budget: {monthly: 5}}}")] == [
        "budget-unpriced"
    ]


def test_a_budget_counts_a_spot_pool_at_its_dearest_fallback():
    def price(**more):
        where, pool = {"name": "aws", "region": "us-east-1"}, {"instance_type": "c6i.xlarge", **more}
        spec = Spec.model_validate({"version": 1, "name": "a", "provider": where, "pools": {"a": pool}})
        return billing_price(spec, spec.pools["a"])

    assert (
        price(market="spot") < price(market="spot", spot={"fallback": [{"market": "on-demand"}]}) == price()
    )


def test_a_script_runs_the_same_however_it_was_saved(tmp_path):
    for saved in (b"echo hi\n", b"\xef\xbb\xbfecho hi\r\n", b"\xef\xbb\xbf#!/bin/bash\r\necho hi\r\n"):
        (tmp_path / "a.sh").write_bytes(saved)
        assert read_script(tmp_path / "a.sh") == b"#!/bin/bash\necho hi\n"


@pytest.mark.parametrize(
    ("saved", "rule"),
    [("echo".encode("utf-16"), "script-encoding"), (b"curl https://a:hunter2@b.org", "secret-in-script")],
)
def test_a_script_that_cannot_be_used_is_refused(tmp_path, saved, rule):
    (tmp_path / "a.sh").write_bytes(saved)
    problems = problems_in(BASE + "software: {scripts: [a.sh]}", str(tmp_path / "hpcstack.yaml"))
    assert [problem.rule for problem in problems] == [rule]


def test_the_applied_spec_keeps_the_key_from(tmp_path):
    (tmp_path / "a.yaml").write_text(BASE + "slurm: {mail: {relay: a, from: a@b.org}}")
    record = AppliedSpec(cluster_id="a", spec=load_spec(tmp_path / "a.yaml").value, configuration="")
    assert json.loads(record.text())["spec"]["slurm"]["mail"] == {"relay": "a", "from": "a@b.org"}
    assert AppliedSpec.parse(record.text()) == record


@pytest.mark.parametrize(
    ("name", "sockets"),
    [("p5.48xlarge", 2), ("c5n.18xlarge", 2), ("c5n.9xlarge", 1), ("hpc7g.16xlarge", 1), ("t3.2xlarge", 1)],
)
def test_a_type_that_is_a_whole_host_has_its_sockets(name, sockets):
    assert count_sockets("aws", find_type("aws", name)) == sockets
