"""From a spec's path to its cluster."""

import re
from pathlib import Path

from hpcstack.api.events import Notice, OnEvent, ignore
from hpcstack.api.guards import InvalidArgument, api_call
from hpcstack.api.specs import DEFAULT_SPEC, load
from hpcstack.cluster import access
from hpcstack.cluster.access import Connection
from hpcstack.cluster.identity import separate_copy
from hpcstack.cluster.registry import written_name
from hpcstack.cluster.workspace import Workspace
from hpcstack.spec.models import Spec


@api_call
def connect(
    file: str | Path = DEFAULT_SPEC,
    *,
    local: bool = False,
    admin: bool = False,
    user: str | None = None,
    host: str | None = None,
    progress: OnEvent = ignore,
) -> Connection:
    """Reach the running cluster, whatever has since become of its spec.

    The result has `spec`, as it was last applied, and `ssh`, whose `run(node, argv)` runs a command.
    `user` is an account in the spec's `users`, and `admin` chooses the image's own account.
    `host`, the head or the login node as `[USER@]HOST`, uses only SSH: no spec and no state.
    """
    if user and not re.fullmatch(r"\w[\w.-]*", user):
        raise InvalidArgument("This is not a user name.", "--user")
    if host:
        return access.connect_to_host(host, user)
    workspace = Workspace.find(Path(file), local)
    connection = access.connect(workspace, admin, user)
    name, applied = written_name(Path(file)), connection.spec.name
    if name not in (None, applied) and not workspace.rehearsal:
        progress(Notice(f"warning: {file} names {name}, but this is the cluster {applied}.", "warning"))
    return connection


def open_project(
    file: Path, progress: OnEvent, local: bool = False, locked: bool = False, rename: bool = False
) -> tuple[Spec, Workspace]:
    """A valid spec and its cluster, for the commands that may write the lock."""
    spec, found = load(file, local=local, progress=progress), Workspace.find(file, local)
    workspace = found if rename else separate_copy(found, spec, locked)
    if workspace is not found:
        text = f"{file} is a copy with another name, so {spec.name} gets an id of its own in the lock."
        progress(Notice(text))
    return spec, workspace
