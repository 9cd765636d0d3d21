"""From the nodes' figures to a run in the store, without a cluster."""

import json

import pytest

from hpcstack.errors import HpcstackError
from hpcstack.jobs.sync import describe_pools, parse_entry, sync
from hpcstack.node.lines import append_entry
from hpcstack.node.protocol import records
from hpcstack.node.services.records.usage import sum_usage
from hpcstack.node.slurm import parse_exit_code
from hpcstack.node.supervisor import journal
from hpcstack.runs import store
from hpcstack.spec.models import Spec
from tests.unit.jobs.test_job_file import SPEC

ABOUT = {"app": "heat", "size": 8, "params": {"n": "2"}, "container": "a.sif", "hourly_usd": 1.0}


def entry(about=ABOUT, said=(), **fields):
    notes = {"about.json": json.dumps(about), "phases": "command 5000000\n", "outcome": "", "stop": ""}
    return json.dumps(
        {"version": 1, "pool": "cpu", "slurm_id": "4", "job": "heat-1", "user": "ada", "nodes": 2, "ranks": 2}
        | {
            "outcome": "completed",
            "submitted_at": 1_800_000_000,
            "started_at": 1_800_000_003,
            "seconds": 1800,
        }
        | describe_pools(Spec(**SPEC))["cpu"]
        | {"said": notes | dict(said), **fields}
    )


def test_a_run_costs_the_price_on_the_head_unless_the_clusters_own_account_brought_a_newer_one():
    run = parse_entry(entry())
    assert (run.app, run.instance_type, run.fabric, run.market) == (
        "heat",
        "c5n.18xlarge",
        "efa",
        "on-demand",
    )
    assert run.cost_usd == pytest.approx(3.888, rel=0.2)
    assert run.phases == {"queue": 3, "command": 5}
    assert parse_entry(entry(user="hpc")).cost_usd == 0.5
    assert parse_entry(entry(node_hourly_usd=None)).cost_usd is None


@pytest.mark.parametrize(
    "line",
    [
        entry(ABOUT | {"size": -1}),
        entry(ABOUT | {"app": "\ud800"}),
        entry(ABOUT | {"user": "other", "seconds": 1, "cost_usd": 0, "id": "r1"}),
        entry([]),
        entry(said={"about.json": "[" * 100_000}),
        entry(said={"phases": f"command {'9' * 400}"}),
        entry(said={"outcome": "0 command 1\n"}),
    ],
    ids=range(7),
)
def test_what_a_user_wrote_cannot_hide_a_run_or_change_who_spent_what(line):
    run, honest = parse_entry(line), parse_entry(entry())
    assert (run.user, run.seconds, run.cost_usd, run.id) == ("ada", 1800, honest.cost_usd, "")


def test_steps_add_up_while_they_overlap_and_traffic_counts_once():
    def step(began, seconds, memory, sent, waited=0, lived=0):
        figures = {"began": began, "seconds": seconds, "memory": memory, "sent": sent}
        return figures | {"step": 0, "waited": waited, "lived": lived, "counters": {"cycles": 2}}

    first = [step(0, 9, 10, [100, 900]), step(1, 2, 50, [100, 300], 1, 4), step(5, 2, 70, [300, 900], 1, 4)]
    assert sum_usage([first, [step(1, 2, 60, [0, 50], 2, 8)], []]) == {
        "memory_bytes": 80,
        "sent_bytes": 850,
        "most_sent_bytes": 800,
        "waiting_share": 0.25,
        "counters": {"cycles": 8},
    }


@pytest.mark.parametrize(("text", "code"), [("0", 0), ("768", 3), ("9", 137), ("3:0", 3), ("0:15", 143)])
def test_each_release_of_slurm_gives_the_same_exit_code(text, code):
    assert parse_exit_code(text) == code


def test_a_torn_or_repeated_line_and_a_new_journal_lose_and_double_nothing(
    tmp_path, monkeypatch, capsys, empty_store
):
    class Head:
        def journal(self, positions):
            journal.read_journal(json.dumps(positions))
            return json.loads(capsys.readouterr().out)

    (tmp_path / "settings").write_text(json.dumps({"version": 1, "folder": str(tmp_path)}))
    (tmp_path / "ended").mkdir()
    monkeypatch.setattr(records, "SETTINGS_PATH", tmp_path / "settings")
    monkeypatch.setattr(records, "SPOOL", tmp_path / "ended")
    monkeypatch.setattr(journal, "PAGE", 1000)
    path = tmp_path / "journal.jsonl"

    def write(*numbers, **fields):
        for number in numbers:
            append_entry(path, json.loads(entry(slurm_id=str(number), **fields)))

    write(1, 2, 3, 4, 4, 5)
    path.write_bytes(path.read_bytes()[:-20])
    assert sync(Head()) == 4
    write(5, 6)
    assert (sync(Head()), sync(Head())) == (2, 0)
    path.unlink()
    write(*range(1, 10), started_at=1_900_000_000)
    assert sync(Head()) == 9
    write(10, version=2)
    with pytest.raises(HpcstackError, match="newer"):
        sync(Head())
    assert len(store.load_runs()) == 15
