"""Which jobs go onto the same cores. Pure: `sharing` gathers the facts and carries out the changes.

Slurm would put any two jobs with --oversubscribe together if their memory fitted, and only its operators can
take that flag back. So memory is the lock. A waiting job asks for more than half a node, and for more than is
free beside any job that is there or may come. A guest asks for exactly what its host leaves, on its nodes.
Slurm holds a job to what it asks for, so one that may need more than half a node asks for all of it.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from statistics import median
from typing import NamedTuple

from hpcstack.node.protocol.records import JournalEntry

MIB = 1 << 20
LEAST_WAITING = 0.5
LINK_ROOM = 0.9
MEMORY_MARGIN = 1.2
LATEST = 5

Slowdowns = Mapping[tuple[str, str], float]
"""The worst slowdown of the first kind of job beside the second."""


class Profile(NamedTuple):
    """A job as it runs alone."""

    seconds: float
    waiting: float | None
    traffic: float
    """Bytes a second, from the node that sends most."""
    memory: float
    """MiB on the fullest node."""


class Candidate(NamedTuple):
    id: str
    kind: str
    """The same for runs that should behave alike."""
    nodes: int
    limit: float
    memory: int
    """What its job file asks for, in MiB."""
    profile: Profile | None


class Pool(NamedTuple):
    least: int
    most: int
    """MiB of the smallest node and of the largest. Machines of one type differ by a few."""
    link: float | None = None
    """Bytes a second."""


class Entry(NamedTuple):
    """A job in Slurm's queue that has --oversubscribe."""

    number: int
    state: str
    memory: int
    nodes: frozenset[str]
    """Those that it has or, while it is pending, that it must have."""
    managed: bool = True
    """Whether hpcstack submitted it, for this user or another."""
    job: Candidate | None = None
    """None unless it is this user's."""
    settled: bool = True
    """Whether the slowdown of its last partner is known."""

    @property
    def unplaced(self) -> bool:
        return self.state == "PENDING" and not self.nodes


class Change(NamedTuple):
    """What a pending job is to ask for."""

    entry: Entry
    memory: int
    host: Entry | None = None


def profile(runs: Sequence[JournalEntry]) -> Profile | None:
    """From one job's lines in the journal, oldest first. A shared run has its partner's traffic in it."""
    alone = [run for run in runs if run["outcome"] == "completed" and not run.get("shared_with")]
    latest = [run for run in alone if run["seconds"] and run.get("memory_bytes") is not None][-LATEST:]
    if not latest:
        return None
    shares = [share for run in latest if (share := run["waiting_share"]) is not None]
    sent = (run.get("most_sent_bytes", run["sent_bytes"]) / run["seconds"] for run in latest)
    return Profile(
        median(run["seconds"] for run in latest),
        median(shares) if len(shares) == len(latest) else None,
        median(sent),
        max(run["memory_bytes"] for run in latest) / MIB,
    )


def obstacle(job: Candidate) -> str:
    """Why it can have no partner at all, if so."""
    if not job.profile:
        return f"{job.id} has no record yet of a run alone, at this size and on as many nodes"
    if job.profile.waiting is None:
        return f"the records of {job.id} show no MPI calls"
    if job.profile.waiting < LEAST_WAITING:
        return f"{job.id} is compute-bound: it waits for {job.profile.waiting:.0%} of its time"
    return ""


def needed_memory(job: Candidate) -> float | None:
    """MiB on a node, if anything says."""
    return max(job.memory, job.profile.memory * MEMORY_MARGIN if job.profile else 0) or None


def fits_half(job: Candidate, pool: Pool) -> bool:
    """Whether it fits the smaller of the two places on a node."""
    return (needed_memory(job) or pool.least) <= pool.least - exclusive_memory([], pool)


def contention(one: Candidate, other: Candidate) -> float:
    """How much of the time both would want a core, if they took no notice of each other."""
    assert one.profile
    assert other.profile
    return (1 - (one.profile.waiting or 0)) * (1 - (other.profile.waiting or 0))


def objection(one: Candidate, other: Candidate, pool: Pool, slowdowns: Slowdowns) -> str:
    """Why the two cannot share, if so."""
    if why := obstacle(one) or obstacle(other):
        return why
    assert one.profile
    assert other.profile
    both = f"{one.id} and {other.id}"
    if one.nodes != other.nodes:
        return f"{both} use different numbers of nodes"
    for job in (one, other):
        if not fits_half(job, pool):
            needed = f"{needed_memory(job):,.0f} MiB of memory"
            return f"{job.id} needs {needed}, over half of a node's {pool.least:,}"
    if pool.link:
        load = (one.profile.traffic + other.profile.traffic) / pool.link
        if load > LINK_ROOM:
            return f"{both} need {load:.0%} of the link together, and may have {LINK_ROOM:.0%}"
    elif one.nodes > 1:
        return "the link's speed is unknown: run hpcstack-health on the head while the pool has two nodes up"
    for job, partner in ((one, other), (other, one)):
        if (worst := slowdowns.get((job.kind, partner.kind), 0)) > job.limit:
            return f"a job like {job.id} was slowed by {worst:.1%} beside one like {partner.id}"
    if (expected := contention(one, other)) > min(one.limit, other.limit):
        return f"{both} would slow each other by about {expected:.1%}"
    return ""


def guest_memory(host: Entry, pool: Pool) -> int:
    """The memory for its guest. 0 if even a job that asked for a whole node could join that guest."""
    left = pool.least - host.memory
    return left if left > pool.most - pool.least else 0


def exclusive_memory(queue: Iterable[Entry], pool: Pool) -> int:
    """The least memory with which a job fits beside none of these, nor their guests, nor one like itself."""
    smallest = (
        min(each.memory, (each.managed and guest_memory(each, pool)) or each.memory) for each in queue
    )
    return pool.most - min(pool.most - pool.most // 2, min(smallest, default=pool.most)) + 1


def decide(queue: Sequence[Entry], pool: Pool, slowdowns: Slowdowns) -> tuple[list[Change], dict[int, str]]:
    """Changes to make in order, as far as they succeed; and by job, why a pair was refused.

    In the queue's order, each waiting job takes the lone running job that it contends with least.
    """
    placed = [each for each in queue if not each.unplaced]
    seats = {
        (each.nodes, guest_memory(each, pool)) for each in placed if each.state == "RUNNING" and each.job
    }
    # A guest that was too late for its host goes back to waiting for any nodes.
    guests = [each for each in placed if each.job and each.state == "PENDING"]
    if late := [each for each in guests if (each.nodes, each.memory) not in seats]:
        return [Change(each, min(pool.least, exclusive_memory(placed, pool))) for each in late], {}

    waiting = {each.number: each for each in queue if each.unplaced}
    hosts = [host for host in placed if _is_open(host, placed, waiting.values(), pool)]
    # One that has since got a record can make room for a guest.
    lock = exclusive_memory(queue, pool)
    changes = [
        Change(each, lock)
        for each in waiting.values()
        if each.job and lock < pool.least == each.memory and fits_half(each.job, pool)
    ]
    waiting.update({change.entry.number: change.entry._replace(memory=lock) for change in changes})
    reasons: dict[int, str] = {}
    for guest in list(waiting.values()):
        fitting = []
        for host in hosts:
            if not (guest.job and host.job):
                continue
            if why := objection(guest.job, host.job, pool, slowdowns):
                reasons[guest.number] = reasons[host.number] = why
            elif (needed_memory(guest.job) or 0) <= guest_memory(host, pool):
                fitting.append((contention(guest.job, host.job), host.number, host))
        if not fitting:
            continue
        host = min(fitting)[2]
        hosts.remove(host)
        del waiting[guest.number]
        # The guest may outlast its host, and no job that is waiting must then fit beside it.
        floor = exclusive_memory([host], pool)
        for each in waiting.values():
            if each.memory < floor:
                changes.append(Change(each, floor))
                waiting[each.number] = each._replace(memory=floor)
        changes.append(Change(guest, guest_memory(host, pool), host))
    return changes, reasons


def _is_open(host: Entry, placed: Sequence[Entry], waiting: Iterable[Entry], pool: Pool) -> bool:
    if not (host.job and host.state == "RUNNING" and host.settled and guest_memory(host, pool)):
        return False
    floor = exclusive_memory([host], pool)
    alone = not any(other.nodes & host.nodes for other in placed if other is not host)
    return alone and all(each.job or each.memory >= floor for each in waiting)
