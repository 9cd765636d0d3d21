"""`share` in a job file, and what a shared run costs."""

import json

import pytest

from hpcstack.files import asset
from hpcstack.jobs.loading import load_job, load_sweep
from hpcstack.jobs.request import make_request
from hpcstack.jobs.rules import check_cluster
from hpcstack.jobs.status import JobStatus
from hpcstack.jobs.sync import parse_entry
from hpcstack.node.attempts import SlurmJob
from hpcstack.node.errors import NodeError
from hpcstack.node.services.records import entries
from hpcstack.node.supervisor import sharing
from hpcstack.spec.models import Spec
from hpcstack.spec.problems import InvalidFile
from tests.unit.jobs.test_job_file import POOLS, SPEC
from tests.unit.jobs.test_journal import entry


@pytest.fixture
def load(tmp_path):
    def load(text="share: {max_slowdown: 10%}", **spec):
        (tmp_path / "job.yaml").write_text(f"version: 1\nname: j\ncommand: ./a\n{text}\n")
        return load_sweep(
            tmp_path / "job.yaml", {}, lambda job: check_cluster(job, Spec(**SPEC | spec), POOLS)
        )

    return load


@pytest.mark.parametrize(("typed", "limit"), [("10%", 0.1), ("7.5 %", 0.075), ("'7,5%'", 0.075), ("100%", 1)])
def test_the_limit_reaches_the_head_as_a_fraction(load, tmp_path, typed, limit):
    job = load(f"share: {{max_slowdown: {typed}}}\nmemory_per_node: 1GiB").value
    request = make_request(job, tmp_path / "job.yaml", Spec(**SPEC), POOLS)
    assert request.plan["share"] == {"max_slowdown": limit, "memory_mib": 1024}
    assert "OMPI_MCA_mpi_yield_when_idle=1" in request.files["env.sh"]


def test_a_job_that_does_not_ask_is_never_offered_for_sharing(load, tmp_path):
    request = make_request(load("").value, tmp_path / "job.yaml", Spec(**SPEC), POOLS)
    assert "sharing" not in request.plan["hooks"]
    assert "--oversubscribe" not in request.plan["sbatch"]


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        *(
            (f"share: {{max_slowdown: {typed}}}", "percentage-illegal")
            for typed in ("0.1", "10", "0%", "101%")
        ),
        ("share: {max_slowdown: 10%}\nranks_per_node: 35", "share-part-of-node"),
        ("share: {max_slowdown: 10%}\npool: [cpu, arm]", "share-pools"),
        ("share: {max_slowdown: 10%}\npool: gpu\ngpus_per_node: 1", "share-conflict"),
    ],
)
def test_what_cannot_be_shared_is_refused_by_name(load, text, rule):
    with pytest.raises(InvalidFile) as refusal:
        load(text)
    assert [problem.rule for problem in refusal.value.problems] == [rule]


def test_an_mpi_that_cannot_yield_is_refused(load):
    with pytest.raises(InvalidFile) as refusal:
        load(software={"mpi": "mpich"})
    assert [problem.rule for problem in refusal.value.problems] == ["share-mpi"]


def test_the_sample_asks_to_share():
    assert load_job(asset("samples", "wavefront", "job.yaml")).value.share.max_slowdown == 0.1


def test_a_run_pays_half_for_the_time_that_it_shared(load, tmp_path):
    run = parse_entry(entry(user="hpc", shared_with="heat-2", shared_seconds=900))
    assert (run.shared_with, run.cost_usd) == ("heat-2", 0.375)
    record = make_request(load().value, tmp_path / "job.yaml", Spec(**SPEC), POOLS).record.model_dump()
    record |= {"hourly_usd": 1, "seconds": 1800, "share": {"partners": ["heat-2"], "seconds": 900}}
    assert JobStatus(**record).cost_usd == 0.375


def test_a_long_run_has_the_partners_that_only_accounting_remembers(monkeypatch):
    def job(number, start, end, state="COMPLETED", shares=True):
        facts = {"id": str(number), "name": f"j-{number}", "start": str(start), "end": str(end)}
        facts |= {"state": state, "shares_cores": shares, "hostlist": "a", "comment": "hpcstack:/j"}
        return SlurmJob(**dict.fromkeys(SlurmJob._fields, "") | facts)

    ended, queue = job(2, 100, 300_000), [job(4, 299_990, "NONE", "RUNNING"), job(5, 150, 200, shares=False)]
    monkeypatch.setattr(entries, "list_jobs", lambda *_: {each.id: each for each in (ended, *queue)})
    monkeypatch.setattr(entries, "list_attempts", lambda *_: [job(1, 0, 100), ended, job(3, 110, 150)])
    assert entries._find_partners(ended) == {"shared_with": "j-3 j-4", "shared_seconds": 50}


def test_the_worst_slowdown_is_kept_and_a_newer_ledger_is_not_guessed_at(tmp_path, monkeypatch):
    monkeypatch.setattr(sharing, "ledger", lambda: tmp_path / "pairs.jsonl")
    lines = [json.dumps({"version": 1, "job": 1, "beside": 2, "slowdown": each}) for each in (0.3, 0.1)]
    sharing.ledger().write_text("\n".join([*lines, '{"version": 1, "jo']))
    assert sharing.read_slowdowns() == {("1", "2"): 0.3}
    sharing.ledger().write_text('{"version": 2}\n')
    with pytest.raises(NodeError, match="newer hpcstack"):
        sharing.read_slowdowns()
