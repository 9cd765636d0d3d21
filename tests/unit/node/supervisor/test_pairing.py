"""The decision, and a model of Slurm that puts together whatever fits."""

import random
from collections import Counter
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcstack.node.supervisor.pairing import (
    Candidate,
    Entry,
    Pool,
    Profile,
    decide,
    exclusive_memory,
    objection,
    profile,
)

POOL = Pool(1000, 1000, link=100)
NODES = frozenset("ab")


def job(name="a", limit=0.1, nodes=2, asked=0, waiting=0.8, traffic=30, memory=100):
    return Candidate(name, f"kind of {name}", nodes, limit, asked, Profile(10, waiting, traffic, memory))


def test_jobs_that_leave_room_may_share():
    assert objection(job(), job("b"), POOL, {}) == ""
    assert objection(job(nodes=1), job("b", nodes=1), POOL._replace(link=None), {}) == ""


@pytest.mark.parametrize(
    ("other", "why"),
    [
        (job("b")._replace(profile=None), "b has no record"),
        (job("b", waiting=None), "no MPI calls"),
        (job("b", waiting=0.49, limit=1), "b is compute-bound"),
        (job("b", nodes=3), "different numbers of nodes"),
        (job("b", memory=420), "b needs 504 MiB of memory"),
        (job("b", asked=500), "b needs 500 MiB of memory"),
        (job("b", traffic=61), "91% of the link"),
        (job("b", limit=0.03), "by about 4.0%"),
    ],
)
def test_a_refusal_holds_both_ways_and_names_its_cause(other, why):
    assert why in objection(job(), other, POOL, {})
    assert why in objection(other, job(), POOL, {})


def test_a_job_that_asked_for_a_whole_node_makes_room_once_it_has_a_record():
    running = Entry(1, "RUNNING", 1000, NODES, job=job())
    waiting = Entry(2, "PENDING", 1000, frozenset(), job=job("b"))
    assert [(change.memory, change.host) for change in decide([running, waiting], POOL, {})[0]] == [
        (501, None)
    ]
    assert decide([running, waiting._replace(job=job("b")._replace(profile=None))], POOL, {})[0] == []


def test_a_link_of_unknown_speed_is_not_taken_on_trust():
    assert "hpcstack-health" in objection(job(), job("b"), POOL._replace(link=None), {})


def test_a_slowdown_that_was_seen_counts_against_the_limit_of_the_job_that_had_it():
    seen = {("kind of a", "kind of b"): 0.15}
    assert "15.0%" in objection(job("b", limit=0.5), job(), POOL, seen)
    assert objection(job("b"), job(limit=0.2), POOL, seen) == ""
    assert objection(job(), job("c"), POOL, seen) == ""


def test_only_completed_runs_alone_make_a_profile():
    run = {"outcome": "completed", "seconds": 10, "waiting_share": 0.8, "memory_bytes": 1 << 20}
    run |= {"sent_bytes": 1000, "most_sent_bytes": 900}
    unfit = [run | {"shared_with": "b-2"}, run | {"outcome": "failed"}, run | {"memory_bytes": None}]
    assert profile(unfit) is None
    runs = [run | {"memory_bytes": 5 << 20}, run, run | {"seconds": 99}, *unfit]
    assert profile(runs) == Profile(10, 0.8, 90, 5)


def test_the_first_in_the_queue_takes_the_host_that_it_contends_with_least():
    busy = Entry(1, "RUNNING", 501, NODES, job=job("busy", waiting=0.6))
    idle = Entry(2, "RUNNING", 502, frozenset("cd"), job=job("idle", waiting=0.9))
    waiting = [Entry(n, "PENDING", 500 + n, frozenset(), job=job(str(n))) for n in (3, 4, 5)]
    changes, _ = decide([busy, idle, *waiting], POOL, {})
    assert [(c.entry.number, c.memory, c.host) for c in changes] == [(3, 498, idle), (4, 499, busy)]


def test_a_host_takes_nobody_until_its_last_partner_has_been_judged():
    guest = Entry(2, "PENDING", 502, frozenset(), job=job("b"))
    assert decide([Entry(1, "RUNNING", 501, NODES, job=job(), settled=False), guest], POOL, {}) == ([], {})


@pytest.mark.parametrize("successor", [[], [Entry(3, "RUNNING", 503, NODES, job=job("c"))]])
def test_a_guest_whose_host_has_gone_waits_for_any_nodes_again(successor):
    (change,), _ = decide([*successor, Entry(2, "PENDING", 499, NODES, job=job("b"))], POOL, {})
    assert (change.entry.number, change.host) == (2, None)
    assert change.memory > 501


figures = st.builds(
    job,
    limit=st.floats(0.01, 1),
    waiting=st.floats(0, 1),
    traffic=st.floats(0, 100),
    memory=st.floats(1, 800),
)


@given(figures, figures)
def test_a_pair_always_fits_the_cores_the_memory_and_the_link(one, other):
    if not objection(one, other, POOL, {}):
        a, b = one.profile, other.profile
        assert min(a.waiting, b.waiting) >= 0.5
        assert (1 - a.waiting) * (1 - b.waiting) <= min(one.limit, other.limit)
        assert a.memory + b.memory < POOL.least
        assert a.traffic + b.traffic < POOL.link


class Slurm:
    """Starts jobs in any order, and at any moment between two of a user's changes."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.memory = {node: 100 + self.random.choice([0, seed % 4]) for node in "abc"}
        self.pool = Pool(min(self.memory.values()), max(self.memory.values()), 100)
        self.queue, self.owner, self.paired, self.together = {}, {}, set(), set()
        self.users = 1 + seed % 2

    def submit(self):
        number, pick = len(self.owner), self.random.choice
        self.owner[number] = self.random.randrange(self.users)
        made = job(str(number), nodes=pick([1, 2, 2]), waiting=pick([0.1, 0.9, 0.9, 0.9]), memory=10)
        memory = exclusive_memory(self.queue.values(), self.pool)
        assert memory <= self.pool.least
        self.queue[number] = Entry(number, "PENDING", memory, frozenset(), job=made)

    def among(self, state):
        return [entry for entry in self.queue.values() if entry.state == state]

    def start(self):
        for entry in self.random.sample(pending := self.among("PENDING"), min(2, len(pending))):
            nodes = entry.nodes or frozenset(self.random.sample("abc", entry.job.nodes))
            there = {node: [e for e in self.among("RUNNING") if node in e.nodes] for node in nodes}
            if all(sum(e.memory for e in there[n]) + entry.memory <= self.memory[n] for n in nodes):
                self.queue[entry.number] = entry._replace(state="RUNNING", nodes=nodes)
        for one, other in combinations(self.among("RUNNING"), 2):
            if one.nodes & other.nodes:
                self.together.add(frozenset((one.number, other.number)))

    def end(self):
        if entries := self.among(self.random.choice(["RUNNING"] * 9 + ["PENDING"])):
            del self.queue[self.random.choice(entries).number]

    def match(self):
        user = self.random.randrange(self.users)
        seen = [e if self.owner[e.number] == user else e._replace(job=None) for e in self.queue.values()]
        for change in decide(seen, self.pool, {})[0]:
            self.random.choice([self.start, self.end, self.start, list])()
            entry = self.queue.get(change.entry.number)
            if not entry or entry.state != "PENDING":
                return
            assert self.owner[entry.number] == user
            assert 0 < change.memory <= self.pool.least
            nodes = change.host.nodes if change.host else frozenset()
            self.queue[entry.number] = entry._replace(memory=change.memory, nodes=nodes)
            if change.host:
                assert not objection(entry.job, change.host.job, self.pool, {})
                self.paired.add(frozenset((entry.number, change.host.number)))


def test_slurm_can_put_together_only_the_jobs_that_were_paired():
    counts = Counter()
    for seed in range(150):
        slurm = Slurm(seed)
        for _ in range(250):
            slurm.random.choice([slurm.submit, slurm.start, slurm.start, slurm.end, slurm.end, slurm.match])()
        assert slurm.together <= slurm.paired, seed
        counts.update(together=len(slurm.together), missed=len(slurm.paired - slurm.together))
    assert min(counts["together"], counts["missed"]) > 50
