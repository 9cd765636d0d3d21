"""Looking at a cluster: its nodes and queue, its backups, and what its state lacks."""

from dataclasses import dataclass, replace
from pathlib import Path

from hpcstack.api.events import Notice, OnEvent, ignore
from hpcstack.api.guards import InvalidArgument, api_call
from hpcstack.api.specs import DEFAULT_SPEC, load, require_spec
from hpcstack.cluster.backups import list_backups, lock_of, store_for
from hpcstack.cluster.identity import name_change
from hpcstack.cluster.registry import CLUSTER_ID
from hpcstack.cluster.status import Status
from hpcstack.cluster.status import status as read_status
from hpcstack.cluster.workspace import Workspace
from hpcstack.errors import HpcstackError
from hpcstack.providers.backups import Backup
from hpcstack.providers.base import Leftover
from hpcstack.spec.lock import Lock


@dataclass(frozen=True)
class Backups:
    """What a cluster keeps beside its storage. All of it outlives the cluster, and may bill."""

    kept: list[Backup]
    """Oldest first."""
    temporary: list[Leftover]
    """The copies of a restore that is at work, or was cut off."""


@api_call
def status(file: str | Path = DEFAULT_SPEC, *, local: bool = False, progress: OnEvent = ignore) -> Status:
    """Read the nodes, the queue and the spend so far. The result's `name` is None if no cluster runs."""
    workspace = Workspace.find(Path(file), local)
    state = workspace.state()
    workspace.remember(state)
    if state.record and (changed := name_change(workspace, state)):
        progress(Notice(f"warning: {changed.message}\n{changed.hint}", "warning"))
    now = read_status(workspace)
    if now.name is None and not workspace.by_reference:
        require_spec(Path(file))
    return now


@api_call
def backups(
    file: str | Path = DEFAULT_SPEC, *, local: bool = False, progress: OnEvent = ignore
) -> Backups | None:
    """List the cluster's backups, whether or not it still exists.

    Returns None, after a warning, if the cloud could not be asked.
    """
    workspace = Workspace.find(Path(file), local)
    if not lock_of(workspace).provider:
        require_spec(Path(file))
    return find_backups(workspace, progress)


@api_call
def leftovers(
    file: str | Path = DEFAULT_SPEC, *, cluster_id: str | None = None, progress: OnEvent = ignore
) -> list[Leftover] | None:
    """List what carries the cluster's id in the cloud but is not in the state.

    With no lock, `cluster_id` gives the id. Returns None, after a warning, if the cloud could not be asked.
    """
    workspace = Workspace.find(Path(file))
    if cluster_id:
        if not CLUSTER_ID.fullmatch(cluster_id):
            raise InvalidArgument("A cluster id is twelve hex digits.", "--id")
        lock = Lock(cluster_id=cluster_id).for_spec(load(file, progress=progress))
        workspace = replace(workspace, lock=lock)
    if workspace.lock.provider is None:
        raise HpcstackError(f"{file} has no lock, so its cluster's id is not known.", "Give it with --id.")
    return find_leftovers(workspace, progress)


def find_backups(workspace: Workspace, progress: OnEvent) -> Backups | None:
    lock = lock_of(workspace)
    try:
        store = store_for(lock)
        return Backups(list_backups(lock), store.temporaries() if store else [])
    except HpcstackError as error:
        progress(Notice(f"warning: could not look for backups. {error.message}", "warning"))
        return None


def find_leftovers(workspace: Workspace, progress: OnEvent) -> list[Leftover] | None:
    # It brings Terraform and Ansible, which `status` does not need.
    from hpcstack.cluster.destroy import leftovers as search_cloud

    try:
        return search_cloud(workspace.lock, workspace.state())
    except HpcstackError as error:
        text = f"warning: could not look for leftovers. {error.message} {error.hint}".strip()
        progress(Notice(f"{text} Then run `hpcstack leftovers`.", "warning"))
        return None
