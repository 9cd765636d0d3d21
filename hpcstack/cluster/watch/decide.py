"""What `watch` has to do, from the state and from what Slurm says. It changes nothing."""

from dataclasses import dataclass, field

from hpcstack.cluster.state import State
from hpcstack.cluster.watch.view import View
from hpcstack.node.slurm import LOST, OURS, REVOKED, Node
from hpcstack.spec.applied import AppliedSpec
from hpcstack.spec.fleet import is_fixed, pool_name
from hpcstack.spec.models import NON_POOL_NODES

TTL_PASSED = "budget.ttl has passed"


@dataclass
class Actions:
    create: dict[str, str] = field(default_factory=dict)
    """With the reason, as has `remove`. A node that exists and has been in service is replaced."""
    remove: dict[str, str] = field(default_factory=dict)
    fetch_host_keys: list[str] = field(default_factory=list)
    """Nodes that run jobs, whose round was cut off before it stored their host keys."""
    report_boot: list[str] = field(default_factory=list)
    """Nodes that exist, and that Slurm is waiting for to boot."""
    resume: list[str] = field(default_factory=list)
    """Nodes that are gone, and that Slurm may ask for again."""
    force_power_down: list[str] = field(default_factory=list)
    """Nodes that are gone, which Slurm has yet to learn."""
    power_down: list[str] = field(default_factory=list)
    """Idle nodes that go before their `idle_timeout`."""

    def __bool__(self) -> bool:
        return any(vars(self).values())

    @property
    def changes_machines(self) -> bool:
        return bool(self.create or self.remove)


def decide(record: AppliedSpec, state: State, view: View, now: float, leaving: bool = False) -> Actions:
    """A watcher that is `leaving` makes no node for the queue, and gives up those that stand idle."""
    spec, actions = record.spec, Actions()
    existing = state.named("node").keys() - NON_POOL_NODES
    recorded = {name for pool in spec.pools for name in record.fleet.nodes(spec, pool)}
    paused = {pool for pool, pause in state.pauses.items() if pause.until > now}
    ttl_passed = state.ends is not None and state.ends <= now
    requested = {} if leaving else _requested_nodes(state, view)
    names = existing | recorded | view.nodes.keys() | set(record.fleet.missing)
    for name in sorted(name for name in names if pool_name(name) in spec.pools):
        node, fixed, exists = view.node(name), is_fixed(spec, name), name in existing
        in_service = state.knows(name)
        fault = _find_fault(node, name in view.unreachable) if in_service else ""
        wanted = (fault or "it is missing") if fixed else requested.get(name)
        if ttl_passed or (exists and name not in recorded):
            if exists or name in recorded:
                actions.remove[name] = TTL_PASSED if ttl_passed else "its removal was cut off"
        elif in_service and not fault:
            if node.powering_up:
                actions.report_boot.append(name)
            elif not fixed and node.powered_down:
                actions.remove[name] = "it is idle"
            elif not fixed and leaving and not node.has("ALLOCATED", "MIXED"):
                actions.power_down.append(name)
        elif exists and not in_service and node.busy and not node.powering_up:
            actions.fetch_host_keys.append(name)
        elif wanted and pool_name(name) not in paused:
            actions.create[name] = wanted
        elif exists or name in recorded:
            actions.remove[name] = fault or "it is not needed"
        elif not fixed and not node.powering_up:
            if not node.powered_down:
                actions.force_power_down.append(name)
            elif node.has("POWERING_DOWN") or node.timed_out or _is_automatic(node.reason):
                actions.resume.append(name)
    return actions


def _is_automatic(reason: str) -> bool:
    return reason.startswith(OURS) or "ResumeTimeout" in reason


def _find_fault(node: Node, unreachable: bool) -> str:
    """A node that a person has drained or downed has their reason, and is theirs to deal with."""
    if node.reason.startswith(REVOKED) and not node.busy:
        return "it was revoked"
    return "it was lost" if node.reason == LOST or unreachable else ""


def _requested_nodes(state: State, view: View) -> dict[str, str]:
    """After a shortage a pool tries one job at a time, so that a large one does not starve the small."""
    requested: dict[str, str] = {}
    tried: set[str] = set()
    for job in sorted(view.configuring, key=lambda job: job.nodes):
        powering_up = [name for name in job.on if view.node(name).powering_up]
        short = {pool_name(name) for name in powering_up} & state.pauses.keys()
        if not short & tried:
            requested |= dict.fromkeys(powering_up, f"job {job.id} waits for it")
            tried |= short
    return requested
