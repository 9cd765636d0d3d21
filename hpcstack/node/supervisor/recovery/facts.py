"""What one round knows of the world, and the questions that are asked of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hpcstack.node import slurm
from hpcstack.node.protocol.jobs import Outcome, State
from hpcstack.node.protocol.recovery import Event, Fault, Role
from hpcstack.node.spans import covered
from hpcstack.node.supervisor.recovery.state import FORGOTTEN, Allocation, RecoveryState

_TERMINATED = 143


class NodeHealth(NamedTuple):
    usable: bool
    fault: Fault | None = None
    """A drain by a person lets jobs go on, and is none."""
    joined_at: int = 0
    """When its slurmd started."""

    @classmethod
    def of(cls, node: slurm.Node) -> NodeHealth:
        # A noticed node stays `revoked` until it falls silent, even once it has been set down.
        gone = (not node.busy and node.silent) if node.drained else node.down
        if gone or node.reason.startswith(slurm.LOST):
            return cls(False, "lost")
        if node.reason.startswith(slurm.REVOKED):
            return cls(False, "revoked")
        return cls(node.takes_jobs, None, int(node.slurmd_started) if node.slurmd_started.isdigit() else 0)


class Markers(NamedTuple):
    """Those in an allocation's folder."""

    outcome: Outcome | None = None
    ready_at: float | None = None
    go: bool = False
    verdict: str = ""
    stopping: bool = False
    ranks_succeeded: int = 0
    """Counted only while `stopping`."""


class OwnCheckpointFacts(NamedTuple):
    saved_at: float | None = None
    may_stop: bool = False
    """Whether a program under notice has saved all that it will."""
    restore_error: str = ""


class Facts(NamedTuple):
    """Read in this order, so that whatever has ended is seen together with its cause."""

    now: float
    jobs: Mapping[str, slurm.Job]
    """By id: the allocations that had not ended, and the spares."""
    nodes: Mapping[str, NodeHealth]
    events: Sequence[Event]
    """The library's, but for checkpoints."""
    markers: Mapping[str, Markers]
    """By allocation's id."""
    stop: State | None = None
    own_checkpoints: OwnCheckpointFacts | None = None

    def health_of(self, node: str) -> NodeHealth:
        return self.nodes.get(node, NodeHealth(False, "lost"))

    def markers_of(self, allocation: Allocation) -> Markers:
        return self.markers.get(allocation.id, Markers())

    def events_of(self, attempt: int, *names: str) -> list[Event]:
        return [event for event in self.events if event["attempt"] == attempt and event["event"] in names]

    def _is_named_by(self, allocation: Allocation, name: str) -> bool:
        return any(
            allocation.launch in event["launches"] for event in self.events_of(allocation.attempt, name)
        )

    def has_left(self, allocation: Allocation) -> bool:
        return self._is_named_by(allocation, "left")

    def is_joining(self, allocation: Allocation, state: RecoveryState) -> bool:
        """Whether it is a launch that was added to a running program, which has yet to take it in."""
        if allocation.role != Role.LAUNCH:
            return False
        added = allocation.launch >= len(state.current(Role.RESERVATION)[0].nodes)
        return added and not self._is_named_by(allocation, "joined")

    def succeeded(self, allocation: Allocation) -> bool:
        outcome = self.markers_of(allocation).outcome
        return outcome is not None and outcome.exit_code == 0 and not allocation.cancelled

    def vanished(self, allocation: Allocation) -> bool:
        """Whether it ended for want of a node, or in a way that nobody knows."""
        outcome = self.markers_of(allocation).outcome
        unknown = allocation.state == FORGOTTEN and (not outcome or outcome.exit_code == _TERMINATED)
        return unknown or allocation.state in ("NODE_FAIL", "BOOT_FAIL")

    def span_of(self, allocation: Allocation) -> tuple[float, float] | None:
        if allocation.start is None:
            return None
        # Slurm's own clock counts whole seconds.
        if allocation.ended and (outcome := self.markers_of(allocation).outcome) and outcome.seconds:
            return allocation.start, allocation.start + outcome.seconds
        return allocation.start, allocation.end or self.now

    def seconds_used(self, state: RecoveryState) -> float:
        """The time during which the job had any node."""
        return covered(filter(None, map(self.span_of, state.allocations)))
