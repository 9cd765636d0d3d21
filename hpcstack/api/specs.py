"""Reading and checking a spec."""

from pathlib import Path
from typing import TYPE_CHECKING

from hpcstack.api.events import FileWarnings, Notice, OnEvent, ignore
from hpcstack.api.guards import api_call
from hpcstack.errors import HpcstackError
from hpcstack.providers.check import load_spec
from hpcstack.providers.rehearsal import rehearsal
from hpcstack.spec.models import Spec
from hpcstack.spec.problems import InvalidFile, Problem

if TYPE_CHECKING:
    from hpcstack.cluster.registry import Entry

DEFAULT_SPEC = Path("hpcstack.yaml")


@api_call
def load(file: str | Path = DEFAULT_SPEC, *, local: bool = False, progress: OnEvent = ignore) -> Spec:
    """Read a spec, offline. With `local`, return its rehearsal on this machine.

    Raises `InvalidFile` with every problem if the spec has an error.
    """
    loaded = load_spec(require_spec(Path(file)))
    if loaded.warnings:
        progress(FileWarnings(loaded.warnings))
    if not local:
        return loaded.value
    spec, lost = rehearsal(loaded.value)
    if lost:
        progress(Notice("\n  ".join(["A rehearsal on this machine. It does not reproduce:", *lost])))
    return spec


@api_call
def validate(file: str | Path = DEFAULT_SPEC) -> list[Problem]:
    """List every error and warning in a spec, offline. A file that cannot be read is one such error."""
    try:
        return load_spec(Path(file)).warnings
    except InvalidFile as error:
        return error.problems


def load_if_present(file: Path, progress: OnEvent) -> Spec | None:
    """None if no spec was named and there is no hpcstack.yaml."""
    return load(file, progress=progress) if file != DEFAULT_SPEC or file.exists() else None


def require_spec(file: Path) -> Path:
    if not file.is_file() and (known := find_known_cluster(file)):
        own, cluster_id = known.own_file, known.lock.cluster_id
        raise HpcstackError(
            f"{file} is a cluster, and this command needs its spec.",
            f"Give -f {own}."
            if own
            else f"Its folder has moved or gone. `hpcstack lock --id {cluster_id}` ties a spec to it again.",
        )
    if not file.exists():
        raise HpcstackError(
            f"There is no {file}.", "`hpcstack init` writes a spec, and -f FILE names another."
        )
    return file


def find_known_cluster(file: Path, local: bool = False) -> "Entry | None":
    """The cluster of this name or id, if `file` is no path."""
    from hpcstack.cluster import registry  # It brings the state's backends, which `validate` does not need.

    return registry.look_up(str(file), local) if registry.is_reference(file) else None
