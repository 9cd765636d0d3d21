"""What `watch` is waiting for, in words that change only when the situation does."""

from collections.abc import Iterator

from hpcstack.cluster.state import State, format_time
from hpcstack.cluster.watch.decide import TTL_PASSED
from hpcstack.cluster.watch.view import View
from hpcstack.economics.figures import duration
from hpcstack.node.slurm import REVOKED
from hpcstack.spec.fleet import is_fixed, pool_name
from hpcstack.spec.models import HEAD, Spec
from hpcstack.spec.problems import list_names


def describe_waits(spec: Spec, state: State, view: View, now: float) -> list[str]:
    """One sentence for each thing. There is always at least one."""
    if state.ends is not None and state.ends <= now:
        return [f"{TTL_PASSED}. Waiting for `hpcstack apply` to renew it."]
    if waits := [*_paused_pools(spec, state, view, now), *_running_nodes(spec, state, view)]:
        return waits
    if any(pool.limit > pool.size for pool in spec.pools.values()):
        return ["Idle until a job needs more nodes, or a node is lost."]
    return ["Idle until a node is lost."]


def _paused_pools(spec: Spec, state: State, view: View, now: float) -> Iterator[str]:
    existing = state.named("node")
    for pool, pause in state.pauses.items():
        if pause.until <= now or pool not in spec.pools:
            continue
        requested = (name for job in view.configuring for name in job.on if pool_name(name) == pool)
        absent = [
            name for name in dict.fromkeys([*spec.node_names(pool), *requested]) if name not in existing
        ]
        then = f"to try {list_names(absent)} again" if absent else f"before pool {pool} gets another node"
        yield f"Waiting until {format_time(pause.until)} {then}."


def _running_nodes(spec: Spec, state: State, view: View) -> Iterator[str]:
    """Whether an added node is busy is left out, or each short job would print two lines."""
    powering_up, revoked, added = [], [], []
    for name in state.named("node"):
        if name == HEAD or pool_name(name) not in spec.pools:
            continue
        if view.node(name).powering_up:
            powering_up.append(name)
        elif view.node(name).reason.startswith(REVOKED):
            revoked.append(name)
        elif not is_fixed(spec, name):
            added.append(name)
    if powering_up:
        yield f"Waiting for {list_names(powering_up)} to power up."
    if revoked:
        yield f"Waiting for the jobs on {list_names(revoked)} to end after a notice of revocation."
    for pool in dict.fromkeys(map(pool_name, added)):
        names = list_names([name for name in added if pool_name(name) == pool])
        yield f"Waiting to remove {names} once idle for {duration(spec.pools[pool].idle_timeout)}."
