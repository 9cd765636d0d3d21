"""Telling a cluster's own spec from a copy that was given another name, and making such a copy a cluster."""

import secrets
from dataclasses import replace
from pathlib import Path

from hpcstack.cluster.registry import readable_entry, written_name
from hpcstack.cluster.state import State
from hpcstack.cluster.workspace import Workspace
from hpcstack.errors import HpcstackError
from hpcstack.spec.lock import Lock
from hpcstack.spec.models import Spec

# The rest of a lock says which cluster it is, or what was chosen for that cluster's own resources.
_SHARED_PINS = {
    "provider",
    "project",
    "region",
    "zone",
    "fabrics",
    "images",
    "tools",
    "sources",
    "packages",
    "baked",
}


class NameChanged(HpcstackError):
    """The spec names another cluster than its lock does."""


def name_change(workspace: Workspace, state: State, name: str | None = None) -> NameChanged | None:
    """The error for a spec whose name, by default the one in the file, is not that of the lock's cluster."""
    if workspace.rehearsal or workspace.by_reference:
        return None
    name, file = name or written_name(workspace.spec_path), workspace.spec_path.name
    cluster_id = workspace.lock.cluster_id
    if state.record is None:
        if original := _original_of(workspace, name):
            return NameChanged(
                f"{file} names {name}, but its lock is that of {written_name(original)} ({cluster_id}), "
                f"whose spec is {original}.",
                f"`hpcstack lock --new` makes {name} a cluster of its own.",
            )
        return None
    applied = state.record.spec.name
    if name is None and (owner := _other_own_file(workspace)):
        return NameChanged(
            f"{file} has no name, and its lock is that of {applied} ({cluster_id}), whose spec is {owner}.",
            f"To reach {applied} from here, add `-f {cluster_id}`.\n"
            "For a second cluster, give it a name and run `hpcstack lock --new`.",
        )
    if name in (None, applied):
        return None
    what = "a live cluster" if state.named("node") else "a cluster that still has resources"
    return NameChanged(
        f"{file} names {name}, but its lock is that of {applied} ({cluster_id}), {what} "
        f"that was made {_where_made(workspace, state)}.",
        f"For a second cluster, run `hpcstack lock --new`, which leaves {applied} as it is.\n"
        f"To give {applied} the name {name}, run `hpcstack apply --rename`.\n"
        f"To reach {applied} from here, add `-f {cluster_id}`. If a colleague renamed it, pull their spec.",
    )


def require_same_name(workspace: Workspace, state: State, name: str | None = None) -> None:
    """For whatever changes a cluster or its backups."""
    if error := name_change(workspace, state, name):
        raise error
    workspace.remember(state)


def require_same_name_offline(workspace: Workspace, name: str) -> None:
    """Reads a remote state only if this machine has seen another name in it."""
    entry = readable_entry(workspace.lock.cluster_id)
    doubtful = entry is not None and (entry.lock.state is None or entry.name not in (None, name))
    if (
        doubtful
        and (state := workspace.state_if_readable())
        and (error := name_change(workspace, state, name))
    ):
        raise error


def require_own_folder(workspace: Workspace, state: State) -> None:
    """For what only uses a cluster. Its own folder may do that while a rename waits to be applied."""
    if (error := name_change(workspace, state)) and _first_file(workspace) != workspace.spec_path:
        raise error
    workspace.remember(state)


def _first_file(workspace: Workspace) -> Path | None:
    entry = readable_entry(workspace.lock.cluster_id)
    return next(iter(entry.present_files), None) if entry else None


def _other_own_file(workspace: Workspace) -> Path | None:
    """The spec that this lock belongs to, if that is another file."""
    entry = readable_entry(workspace.lock.cluster_id)
    return entry.own_file if entry and entry.own_file != workspace.spec_path else None


def _original_of(workspace: Workspace, name: str | None) -> Path | None:
    """The spec that this lock belongs to, if that is another file with another name."""
    if name is None or not (owner := _other_own_file(workspace)):
        return None
    return None if written_name(owner) in (None, name) else owner


def _where_made(workspace: Workspace, state: State) -> str:
    first, entry = _first_file(workspace), readable_entry(workspace.lock.cluster_id)
    if state.origin:
        here = f" (here, {first})" if first and not state.origin.endswith(f":{first}") else ""
        return f"from {state.origin}{here}"
    if file := first or (entry and next(iter(entry.files), None)):
        return f"from {file}"
    return f"elsewhere, with its state in {workspace.state_place}"


def separate_copy(workspace: Workspace, spec: Spec, locked: bool) -> Workspace:
    """A renamed copy of a cluster that does not exist gets its own id, so the two never share backups."""
    if workspace.rehearsal or not _original_of(workspace, spec.name):
        return workspace
    state = workspace.state()
    if not state.empty:
        return workspace
    if locked:
        require_same_name(workspace, state, spec.name)
    return write_new_lock(workspace, spec)


def is_only_spec(workspace: Workspace) -> bool:
    """Whether this file, and no other that this machine knows, stands for the lock's cluster."""
    entry = readable_entry(workspace.lock.cluster_id)
    return entry is not None and entry.present_files == [workspace.spec_path]


def write_new_lock(workspace: Workspace, spec: Spec) -> Workspace:
    """Write a lock with a new id. The cluster of the old one stays among those that this machine knows."""
    old, state = workspace.lock, workspace.state_if_readable()
    if spec.remote_state:
        probe = replace(workspace, lock=old.model_copy(update={"state": spec.remote_state}))
        shared = probe.state_place == workspace.state_place and not is_only_spec(workspace)
        if shared or not probe.any_state().empty:
            raise HpcstackError(
                f"{spec.name} would share the state in {spec.state.place} with another cluster.",
                "Give `state.config` a key, prefix or address of its own, then run `hpcstack lock --new`.",
            )
    if state and state.record and (hosts := _hosts(state.record.spec) & _hosts(spec)):
        raise HpcstackError(
            f"{state.record.spec.name} runs on {', '.join(sorted(hosts))}, which {spec.name} names too.",
            "Give the new cluster hosts of its own, then run `hpcstack lock --new`.",
        )
    pins = {key: getattr(old, key) for key in _SHARED_PINS}
    lock = Lock(cluster_id=secrets.token_hex(6), **pins).for_spec(spec)
    renewed = replace(workspace, lock=lock.model_copy(update={"state": spec.remote_state}))
    workspace.leave()
    renewed.save(renewed.lock)
    return renewed


def _hosts(spec: Spec) -> set[str]:
    named = [machine.host for machine in spec.non_pool_machines.values()]
    named += [host for pool in spec.pools.values() for host in pool.hosts]
    return {str(host) for host in named if host}
