"""What a plan for a live cluster tells its reader, beyond its changes and its jobs."""

import time
from collections.abc import Collection, Iterator, Sequence

from hpcstack.cluster.edit_impact import dropped_software
from hpcstack.cluster.edits import Edit
from hpcstack.cluster.impact import Disruption
from hpcstack.cluster.state import State, format_time
from hpcstack.cluster.workspace import Workspace
from hpcstack.spec.lock import Lock
from hpcstack.spec.models import HEAD, LOGIN, Spec
from hpcstack.spec.problems import list_names


def plan_notes(
    workspace: Workspace,
    state: State,
    spec: Spec,
    edits: Sequence[Edit],
    written: Lock | None,
    stopped_nodes: Collection[str],
    disruptions: Sequence[Disruption],
) -> Iterator[str]:
    """`workspace` has the lock as the plan leaves it, and `written` is the one in the file."""
    if state.record is None:
        return
    applied, lock = state.record.spec, workspace.lock
    before = {name: machine.image for _, name, machine in applied.machines()}
    stale = [
        node
        for _, name, machine in spec.machines()
        if name in before and before[name] != machine.image
        for node in spec.node_names(name)
        if node in state.named("node") and node not in stopped_nodes
    ]
    if applied.name != spec.name and not workspace.rehearsal:
        yield (
            f"This renames the live cluster {applied.name}, which takes `apply --rename`. "
            "For a second cluster, run `hpcstack lock --new`."
        )
    if stale:
        yield f"{list_names(stale)} will keep the old image until `apply --replace NODE` names them."
    if (old := applied.home_volume) != spec.home_volume and old in spec.storage:
        yield f"Homes and Slurm's queue start afresh on {spec.home_volume}. The old ones stay on {old}."
    for name in applied.storage.keys() & spec.storage.keys():
        if (was := applied.mount_of(name)) != (now := spec.mount_of(name)):
            yield f"The files in {was} move to {now}. Whatever names the old path must be changed."
    if applied.os != spec.os:
        yield f"Programs that were built on {applied.os} may need a new build. Slurm's job ids start again."
    if state.named("node") and (dropped := [one for e in edits for one in dropped_software(e)]):
        yield (
            "Out of the spec, but left on any node that has it until `apply --replace NODE` names the node: "
            f"{list_names(dropped)}."
        )
    if state.configured and not state.knows_head and any(d.holds_up for d in disruptions):
        yield "There is no head to ask which jobs are in the queue that was kept. These edits may break some."
    if state.ends and state.stop_phase:
        yield "budget.ttl counts afresh from the start, which makes the pools' nodes anew if it has run out."
    elif (ends := state.ends) and ends <= time.time():
        yield f"budget.ttl ended the pools' nodes at {format_time(ends)}, so they are made anew."
    if HEAD in stopped_nodes:
        yield "While the head is away, nobody can log in or submit a job."
    if LOGIN in stopped_nodes:
        yield "Every session on the login node ends, with all that runs in it. Batch jobs go on."
    if written and written.sources and written.sources != lock.sources:
        version = written.sources.get("hpcstack")
        yield f"The lock names the modules and roles of hpcstack {version}, and this plan uses other ones."
    if lock.state != spec.remote_state:
        yield f"The state moves from {workspace.state_place} to {spec.state.place}."
