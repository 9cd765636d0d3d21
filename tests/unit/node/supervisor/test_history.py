"""From events and Slurm's records to one run with its recoveries, without a cluster."""

import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcstack.economics.predictor.model import select_usable_runs
from hpcstack.jobs.sync import parse_entry
from hpcstack.node.services.records.parts import join_parts
from hpcstack.node.spans import covered
from hpcstack.node.supervisor.recovery.history import EventLog, recoveries
from hpcstack.runs.files import read_file
from hpcstack.runs.files.table import write_table
from tests.unit.jobs.test_journal import entry


def started(attempt, time, source="none", saved_at=None):
    return {"event": "started", "attempt": attempt, "time": time, "source": source, "saved_at": saved_at}


def interrupted(attempt, time):
    return {"event": "interrupted", "attempt": attempt, "time": time, "cause": "lost", "nodes": ["a-1"]}


def times(events):
    return [(each["source"], each["seconds"], each["redone_seconds"]) for each in recoveries(events, 3600)]


def test_a_recovery_costs_its_pause_and_the_work_done_twice():
    events = [started(1, 100), interrupted(1, 150)]
    assert times(events) == [(None, None, None)]
    (recovery,) = recoveries([*events, started(2, 180, "disk", 140)], 3600)
    assert (recovery["seconds"], recovery["redone_seconds"], recovery["cost_usd"]) == (30, 10, 40)


def test_falling_back_to_an_older_checkpoint_counts_no_second_twice():
    events = [started(1, 100), interrupted(1, 150), started(2, 160, "memory", 145), interrupted(2, 170)]
    assert times([*events, interrupted(3, 175), started(4, 200, "disk", 110)]) == [
        ("memory", 10, 5),
        (None, 5, 0),
        ("disk", 25, 45),
    ]


def test_a_handover_costs_the_pauses_for_leaving_and_for_joining():
    changes = [
        {"event": name, "attempt": 1, "time": at, "seconds": 0.25}
        for name, at in (("left", 5), ("joined", 9))
    ]
    assert times([started(1, 1), *changes]) == [("handover", 0.5, 0)]


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 20))))
def test_time_in_several_allocations_at_once_counts_once(spans):
    seconds = {second for start, length in spans for second in range(start, start + length)}
    assert covered((start, start + length) for start, length in spans) == len(seconds)
    parts = [
        json.loads(entry(slurm_id=str(n), started_at=start, seconds=length, exit_code=0))
        | {"said": {"UserID": "0", "Comment": ""}}
        for n, (start, length) in enumerate(spans)
    ]
    assert not parts or join_parts(parts + parts)["seconds"] == len(seconds)


def test_an_event_that_a_dying_node_cut_short_does_not_hide_the_next(tmp_path):
    events = EventLog(tmp_path / "events")
    events.path.write_text('{"event": "checkp')
    assert not events.read()
    events.append(started(2, 100, "disk"))
    assert events.read()
    assert [event["source"] for event in events.others] == ["disk"]


@pytest.fixture
def recovered():
    found = recoveries([started(1, 100), interrupted(1, 150), started(2, 180, "disk", 140)], 1.0)
    summary = {"version": 1, "state": "completed", "exit_code": 0, "recoveries": found}
    return parse_entry(entry(said={"recovery.json": json.dumps(summary)}, user="hpc", node_seconds=2700))


def test_a_recovered_run_pays_for_the_nodes_it_had_and_does_not_teach_the_predictor(recovered):
    assert (recovered.outcome, recovered.cost_usd) == ("completed", 0.375)
    undisturbed = parse_entry(entry())
    assert select_usable_runs([recovered, undisturbed]) == [undisturbed]


def test_a_run_whose_supervisor_left_no_verdict_is_not_complete():
    summary = {"recovery.json": '{"version": 1, "recoveries": []}'}
    assert parse_entry(entry(said=summary, node_seconds=3600)).outcome == "cancelled"


def test_recoveries_come_back_from_an_export(recovered, tmp_path):
    write_table([recovered], text := io.StringIO())
    (tmp_path / "runs.csv").write_text(text.getvalue())
    assert read_file(tmp_path / "runs.csv", {}).runs == [recovered]
