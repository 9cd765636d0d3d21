"""What a round of `watch` finds due, for states that a real cluster is in only for a moment."""

from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcstack.cluster.queue import QueuedJob
from hpcstack.cluster.state import Pause, Resource, State, format_time
from hpcstack.cluster.watch.decide import Actions, decide
from hpcstack.cluster.watch.loop import Watcher
from hpcstack.cluster.watch.view import View
from hpcstack.cluster.watch.waiting import describe_waits
from hpcstack.node.slurm import LOST, REVOKED, parse_nodes
from hpcstack.spec.applied import AppliedSpec
from hpcstack.spec.fleet import Fleet
from hpcstack.spec.models import Fallback, Spec
from hpcstack.tools.inventory import key_alias

NOW = 1000
ON_DEMAND = Fallback(market="on-demand")
POOL = {"count": 1, "max_count": 4, "market": "spot", "spot": {"fallback": [{"market": "on-demand"}]}}
SPEC = Spec(version=1, name="lab", provider={"name": "local"}, pools={"a": POOL})
NAMES = ["a-1", "a-2", "a-3", "a-4"]
OFF, POWERING_UP = "IDLE+CLOUD+POWERED_DOWN", "ALLOCATED+CLOUD+POWERING_UP"


def slurm_node(name, state, reason=""):
    sizes = "CPUAlloc=0 CPUTot=1 Sockets=1 CoresPerSocket=1 ThreadsPerCore=1 RealMemory=1"
    return parse_nodes(f"NodeName={name} {sizes}\n   State={state}\n   Reason={reason}\n")[0]


def situation(seen, served=("a-1",), fresh=(), jobs=(), fleet=None, silent=(), **learnt):
    there = ["head", *served, *fresh]
    nodes = {name: {"id": f"id-{name}"} for name in there}
    resources = [Resource("module.cluster", "machine", "node", name, nodes[name], []) for name in there]
    keys = {key_alias(name, nodes[name]): ["key"] for name in ["head", *served]}
    fleet = fleet or Fleet().changed(SPEC, dict.fromkeys(there[1:], Fallback()))
    record = AppliedSpec(cluster_id="0" * 12, spec=SPEC, configuration="", fleet=fleet)
    state = State({"nodes": nodes}, resources, record, keys, record.digest, [], "", **learnt)
    said = dict.fromkeys(NAMES, OFF) | {"a-1": "IDLE"} | seen
    view = View(
        {n: slurm_node(n, *s.split(" ", 1)) for n, s in said.items()},
        [QueuedJob(str(n), "hpc", "a", "configuring", len(on), "", "", on, "") for n, on in enumerate(jobs)],
        silent,
    )
    return record, state, view


def due(seen, leaving=False, **facts):
    return decide(*situation(seen, **facts), NOW, leaving)


def waits(seen, **facts):
    _, state, view = situation(seen, **facts)
    return describe_waits(SPEC, state, view, NOW)


def test_a_quiet_cluster_needs_nothing():
    assert not due({})


def test_nodes_are_made_only_for_a_job_that_still_waits():
    seen = {"a-2": POWERING_UP, "a-3": "IDLE+CLOUD+POWERING_UP"}
    assert due(seen, jobs=[("a-1", "a-2")]) == Actions(create={"a-2": "job 0 waits for it"})
    assert due({"a-2": "MIXED+CLOUD+POWERED_DOWN"}, jobs=[("a-2",)]).create


@pytest.mark.parametrize(
    ("state", "silent", "replaced"),
    [
        (f"DOWN {LOST}", False, True),
        (f"IDLE {LOST}", False, False),
        (f"IDLE+DRAIN {REVOKED}", False, True),
        (f"ALLOCATED+DRAIN {REVOKED}", False, False),
        ("DOWN+NOT_RESPONDING Not responding", True, True),
        ("DOWN+NOT_RESPONDING Not responding", False, False),
        ("DOWN+DRAIN+NOT_RESPONDING new firmware", False, False),
    ],
    ids=[
        "lost",
        "back-in-service",
        "revoked",
        "still-saving",
        "silent",
        "only-slurmd-is-dead",
        "a-person-took-it-out",
    ],
)
def test_a_node_is_replaced_only_when_it_is_gone_or_going(state, silent, replaced):
    assert list(due({"a-1": state}, silent=["a-1"] * silent).create) == ["a-1"] * replaced


def test_a_lost_node_above_count_is_removed_and_then_offered_to_slurm_again():
    assert due({"a-2": f"DOWN+CLOUD {LOST}"}, served=["a-1", "a-2"]) == Actions(remove={"a-2": "it was lost"})
    assert due({"a-2": f"DOWN+CLOUD {LOST}"}) == Actions(force_power_down=["a-2"])
    assert due({"a-2": "IDLE+CLOUD+POWERING_DOWN"}) == Actions(resume=["a-2"])


def test_a_paused_pool_makes_nothing_and_pays_for_nothing_lost():
    pauses = {"a": Pause(NOW + 1, 1, "quota", "")}
    found = due({"a-1": f"DOWN {LOST}", "a-2": POWERING_UP}, jobs=[("a-2",)], pauses=pauses)
    assert found == Actions(remove={"a-1": "it was lost"})


def test_after_a_shortage_the_smallest_job_goes_first():
    seen, pauses = dict.fromkeys(NAMES[1:], POWERING_UP), {"a": Pause(NOW - 1, 1, "quota", "")}
    assert list(due(seen, jobs=[("a-2", "a-3"), ("a-4",)], pauses=pauses).create) == ["a-4"]


def test_a_watcher_that_leaves_gives_up_only_idle_nodes_above_count():
    seen = {"a-2": "IDLE+CLOUD+COMPLETING", "a-3": "MIXED+CLOUD", "a-4": POWERING_UP}
    assert due(seen, served=NAMES[:3], jobs=[("a-4",)], leaving=True) == Actions(power_down=["a-2"])


STATES = st.sampled_from(
    ["IDLE", "MIXED", OFF, POWERING_UP, "IDLE+POWERING_DOWN", f"DOWN {LOST}", f"MIXED+DRAIN {REVOKED}"]
)
CLUSTERS = st.fixed_dictionaries(
    {name: st.tuples(STATES, st.sampled_from(["served", "fresh", "absent"])) for name in NAMES}
)


def due_in(cluster, **options):
    having = {kind: [n for n, (_, it) in cluster.items() if it == kind] for kind in ("served", "fresh")}
    jobs = [(name,) for name, (state, _) in cluster.items() if state == POWERING_UP]
    return due({name: state for name, (state, _) in cluster.items()}, **having, jobs=jobs, **options)


@given(CLUSTERS)
def test_no_running_job_loses_its_node_and_no_unfinished_node_is_forgotten(cluster):
    found = due_in(cluster)
    for name, (state, kind) in cluster.items():
        touched = name in found.create or name in found.remove
        if kind != "absent" and state.startswith("MIXED"):
            assert not touched
        assert touched or name in found.fetch_host_keys or kind != "fresh"
        assert sum(name in part for part in vars(found).values()) <= 1


@given(CLUSTERS)
def test_past_the_ttl_every_node_goes_and_none_comes(cluster):
    found = due_in(cluster, ends=NOW)
    assert not found.create
    assert found.remove.keys() >= {name for name, (_, kind) in cluster.items() if kind != "absent"}


def test_a_persons_plan_keeps_what_watch_made_as_far_as_the_spec_allows():
    fleet = Fleet(made={"a-1": ON_DEMAND, "a-2": ON_DEMAND, "a-4": Fallback()})

    def under(renewed=(), **edits):
        return fleet.under(
            Spec(**SPEC.model_dump(mode="json") | {"pools": {"a": POOL | edits}}), renewed
        ).made

    assert under() == fleet.made
    assert under(max_count=3) == {"a-1": ON_DEMAND, "a-2": ON_DEMAND}
    assert under(spot=None) == {"a-2": Fallback(), "a-4": Fallback()}
    assert under(["a-1"], max_count=1) == {}
    assert Fleet(missing=["a-1"]).under(SPEC) == Fleet()


def test_watch_says_what_it_is_waiting_for():
    assert waits({}) == ["Idle until a job needs more nodes, or a node is lost."]
    assert waits({"a-1": f"MIXED+DRAIN {REVOKED}", "a-2": POWERING_UP}, served=NAMES[:2]) == [
        "Waiting for a-2 to power up.",
        "Waiting for the jobs on a-1 to end after a notice of revocation.",
    ]
    assert waits({}, ends=NOW) == ["budget.ttl has passed. Waiting for `hpcstack apply` to renew it."]


def test_a_pause_names_its_end_and_the_nodes_that_are_wanted():
    pauses, until = {"a": Pause(NOW + 30, 1, "capacity", "")}, f"Waiting until {format_time(NOW + 30)}"
    assert waits({"a-3": POWERING_UP}, served=[], jobs=[("a-3",)], pauses=pauses) == [
        f"{until} to try a-1, a-3 again."
    ]
    assert waits({}, pauses=pauses) == [f"{until} before pool a gets another node."]
    assert waits({}, pauses={"a": Pause(NOW, 1, "capacity", "")}) == waits({})


def test_jobs_that_come_and_go_are_no_news():
    for state in ("IDLE", "MIXED", "ALLOCATED", "IDLE+COMPLETING"):
        said = waits({"a-1": state, "a-2": f"{state}+CLOUD"}, served=NAMES[:2])
        assert said == ["Waiting to remove a-2 once idle for 5 min."]


@pytest.mark.parametrize("standing", [True, False])
def test_only_a_standing_watch_says_its_waits_and_each_only_once(monkeypatch, standing):
    revoked = {"a-1": f"MIXED+DRAIN {REVOKED}"}
    views = [situation(seen)[2] for seen in ({}, {}, revoked, revoked, {"a-1": "MIXED"}, {})]
    record, state, _ = situation({})
    loop, progress, show = "hpcstack.cluster.watch.loop", Mock(), Mock()
    monkeypatch.setattr(f"{loop}.require_running", lambda _: (state, record))
    monkeypatch.setattr(f"{loop}.poll_slurm", Mock(side_effect=[*views, KeyboardInterrupt]))
    for name in ("Workspace", "ssh_for", "admin"):
        monkeypatch.setattr(f"{loop}.{name}", Mock())
    with pytest.raises(KeyboardInterrupt):
        Watcher(None, False, progress, show).forever(standing)
    said = [call.args[0].partition(" ")[2] for call in progress.say.call_args_list]
    assert said == ([*waits({}), *waits(revoked), *waits({})] if standing else [])
    assert not show.called
