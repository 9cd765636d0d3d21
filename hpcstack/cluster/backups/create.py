"""Taking backups of a cluster's volumes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from hpcstack.cluster.access import ssh_for
from hpcstack.cluster.backups import store_for
from hpcstack.cluster.state import PROVIDER_MODULE, State
from hpcstack.cluster.workspace import Workspace
from hpcstack.errors import HpcstackError
from hpcstack.providers import get_clouds, get_provider
from hpcstack.providers.backups import Backup, Origin, Store, Volume
from hpcstack.spec.models import HEAD
from hpcstack.spec.problems import suggest
from hpcstack.tools.progress import Progress

_DUMP_SECONDS = 300


def own_volumes(state: State) -> dict[str, Volume]:
    """The volumes that hpcstack made, by address."""
    # After an apply that failed, the recorded spec may name neither the volume nor its cloud.
    kinds = {resource: kind for cloud in get_clouds() for resource, kind in cloud.storage_resources.items()}
    return {
        resource.address: Volume(
            str(resource.key),
            kinds.get(resource.type, "nfs"),
            resource.attributes,
            state.record.spec,
        )
        for resource in state.resources
        if state.record and (resource.module, resource.name) == (PROVIDER_MODULE, "storage")
        if not resource.tainted
    }


def create_backups(
    workspace: Workspace, names: Sequence[str], progress: Progress
) -> tuple[list[Backup], dict[str, str]]:
    """Of the named volumes, or of all that can have one. Also gives the others, each with the reason."""
    state = workspace.state()
    if state.record is None:
        raise HpcstackError(
            f"No cluster exists for {workspace.spec_path.name}, so there is nothing to back up."
        )
    spec = state.record.spec
    store = store_for(workspace.lock.for_spec(spec))
    volumes = {volume.name: volume for volume in own_volumes(state).values()} if store else {}
    known = list(dict.fromkeys([*spec.storage, *volumes]))
    skipped = {}
    for name in names or known:
        if name not in known:
            raise HpcstackError(f"There is no storage named {name}.", suggest(name, known))
        if not store or name not in volumes:
            skipped[name] = "hpcstack has not made it, and neither backs it up nor deletes it."
        elif obstacle := store.obstacle(volumes[name]):
            skipped[name] = obstacle
    wanted = [volumes[name] for name in dict.fromkeys(names or known) if name not in skipped]
    if not store or not wanted or (names and skipped):
        raise HpcstackError(
            " ".join(f"No backup of {name} can be made: {why}" for name, why in skipped.items())
        )
    started = [start_backup(workspace, state, store, volume, "manual", progress) for volume in wanted]
    return [await_backup(store, backup, progress) for backup in started], skipped


def start_backup(
    workspace: Workspace, state: State, store: Store, volume: Volume, origin: Origin, progress: Progress
) -> Backup:
    progress.working(f"backup {volume.name}", f"Backing up {volume.name}")
    if volume.name == volume.spec.home_volume and state.knows_head and not state.stop_phase:
        with suppress(HpcstackError):  # Then the backup has the last hour's dump.
            dump = ["sudo", "-n", "systemctl", "start", "hpcstack-history"]
            ssh_for(workspace, state, admin=True).run(HEAD, dump, timeout=_DUMP_SECONDS)
    with _flushed(workspace, state, volume, progress):
        return store.start(volume, origin)


def await_backup(store: Store, backup: Backup, progress: Progress) -> Backup:
    progress.working(f"backup {backup.storage}", f"Backing up {backup.storage} as {backup.id}")
    backup = store.wait(backup)
    progress.finished(f"backup {backup.storage}", f"Backed up {backup.storage} as {backup.id}")
    return backup


@contextmanager
def _flushed(workspace: Workspace, state: State, volume: Volume, progress: Progress) -> Iterator[None]:
    """A snapshot holds only what has reached the disk."""
    spec = volume.spec
    # Local nodes write to this machine's own file system, which a copy reads through the same cache.
    local = get_provider(spec.provider.name).capabilities.containers
    if local or not state.knows_head or volume.name not in spec.storage:
        yield
        return
    script = Path(__file__).with_name("freeze.sh").read_text()
    freeze = ["sudo", "-n", "bash", "-c", script, "bash", spec.mount_of(volume.name)]
    with ssh_for(workspace, state, admin=True).session(HEAD, freeze) as answer:
        if answer != "flushed":
            progress.say(f"The head does not answer, so {volume.name} is backed up as after a power cut.")
        yield
