"""The clusters that this machine knows, each by a file beside its state, whatever becomes of its spec."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from hpcstack.cluster.state import State, parse_state
from hpcstack.errors import HpcstackError
from hpcstack.files import state_dir, write_atomically
from hpcstack.spec.document import MAX_BYTES, parse_document
from hpcstack.spec.extends import read_layers
from hpcstack.spec.lock import Lock, lock_path, read_lock
from hpcstack.tools.backend import LocalStore, RemoteStore

CLUSTER_ID = re.compile(r"[0-9a-f]{12}")
BACKEND_SECONDS = 10
"""How long to wait for a remote state that the command can do without."""
_FILE = "origin.json"
_FORMAT = 2


@dataclass(frozen=True)
class Entry:
    lock: Lock
    files: tuple[Path, ...] = ()
    """The specs that have stood for the cluster, the earliest first."""
    rehearsal: bool = False
    name: str | None = None
    """As it was last seen in the state. None if it never was."""
    hourly_usd: float | None = None
    """As it was last seen, for when the state cannot be read."""
    earlier_locks: tuple[Lock, ...] = ()
    """Of the other clouds, accounts and regions that the cluster has been in, which may hold backups."""

    def with_lock(self, lock: Lock) -> "Entry":
        earlier = (*self.earlier_locks, self.lock) if self.was_applied else ()
        left = {location(one): one for one in earlier if location(one) != location(lock)}
        return replace(self, lock=lock, earlier_locks=tuple(left.values()))

    @property
    def home(self) -> Path:
        return state_dir() / self.lock.cluster_id

    @property
    def present_files(self) -> list[Path]:
        """The specs that are still there, with this cluster's lock beside them."""
        return [file for file in self.files if self._is_locked_by(file)]

    @property
    def own_file(self) -> Path | None:
        """The earliest of the present specs that has the cluster's name, or else the earliest."""
        present = self.present_files
        return next((file for file in present if written_name(file) == self.name), next(iter(present), None))

    def _is_locked_by(self, file: Path) -> bool:
        try:
            if self.rehearsal or not file.exists():
                return file.exists()
            lock = read_lock(lock_path(file))
        except (HpcstackError, OSError):
            return False
        return lock is not None and lock.cluster_id == self.lock.cluster_id

    @property
    def was_applied(self) -> bool:
        """Whether the cluster may ever have had resources."""
        return bool(self.name or self.lock.state) or LocalStore(self.home).path.exists()

    def state(self) -> State:
        """Gives up on a backend that does not answer."""
        backend, tools = self.lock.state, self.lock.tools
        store = RemoteStore(backend, self.home, tools, BACKEND_SECONDS) if backend else LocalStore(self.home)
        try:
            return parse_state(store.pull())
        except (AttributeError, KeyError, TypeError, ValueError):
            raise HpcstackError(f"The state of the cluster {self.lock.cluster_id} is damaged.") from None

    def write(self) -> None:
        document = {
            "format": _FORMAT,
            # A project that pins an earlier release shares this folder, and reads this key of every file.
            "spec": str(self.files[0]) if self.files and not self.rehearsal else None,
            "files": list(map(str, self.files)),
            "lock": self.lock.model_dump(mode="json"),
            "rehearsal": self.rehearsal,
            "name": self.name,
            "hourly_usd": self.hourly_usd,
            "earlier_locks": [lock.model_dump(mode="json") for lock in self.earlier_locks],
        }
        write_atomically(self.home / _FILE, json.dumps(document), 0o600)


def location(lock: Lock) -> tuple[str | None, ...]:
    return lock.provider, lock.project, lock.account, lock.region


def last_price(state: State) -> float | None:
    """In USD an hour."""
    return state.prices[-1]["hourly_usd"] if state.prices else None


def known_ids() -> list[str]:
    return sorted(home.name for home in state_dir().glob("*/") if CLUSTER_ID.fullmatch(home.name))


def read_entry(cluster_id: str) -> Entry | None:
    """None if this machine has no record of the cluster. Raises HpcstackError if the record is damaged."""
    path = state_dir() / cluster_id / _FILE
    try:
        document = json.loads(path.read_bytes())
        lock = Lock.model_validate(document["lock"])
        if document["format"] == 1:
            return Entry(lock, (Path(document["spec"]),))
        if document["format"] > _FORMAT:
            raise HpcstackError(f"{path} was written by a later version of hpcstack.", "Upgrade hpcstack.")
        files = tuple(map(Path, document["files"]))
        earlier = tuple(map(Lock.model_validate, document.get("earlier_locks", ())))
        return Entry(lock, files, document["rehearsal"], document["name"], document["hourly_usd"], earlier)
    except FileNotFoundError:
        return _entry_from_state(path.parent, rehearsal=True)
    except (ValueError, KeyError, TypeError, OSError):
        if entry := _entry_from_state(path.parent, rehearsal=False):
            return entry
        hint = "Any command in the cluster's folder writes it anew."
        raise HpcstackError(f"{path} is damaged.", hint) from None


def _entry_from_state(home: Path, rehearsal: bool) -> Entry | None:
    """A local state has all that it takes to reach a cluster and to destroy it."""
    state = Entry(Lock(cluster_id=home.name)).state()
    if state.record is None:
        return None
    spec, pins = state.record.spec, state.outputs.get("pins") or {}
    lock = Lock(cluster_id=home.name).for_spec(spec)
    lock = lock.model_copy(update={key: pins[key] for key in ("account", "zone", "images") if pins.get(key)})
    return Entry(lock, (), rehearsal and spec.provider.name == "local", spec.name)


def readable_entry(cluster_id: str) -> Entry | None:
    try:
        return read_entry(cluster_id)
    except (HpcstackError, OSError):
        return None


def readable_entries() -> list[Entry]:
    return list(filter(None, map(readable_entry, known_ids())))


def is_reference(file: Path) -> bool:
    """Whether what `-f` gave is to be read as a cluster's name or id, and not as a path."""
    word = str(file)
    return bool(re.fullmatch(r"[\w-]+", word)) and not file.is_file() and not Path(f"{word}.lock").exists()


def look_up(reference: str, rehearsal: bool) -> Entry | None:
    """The cluster of this id or name. One that exists comes before one that was destroyed."""
    if CLUSTER_ID.fullmatch(reference) and (entry := read_entry(reference)):
        if rehearsal and not entry.rehearsal:
            raise HpcstackError(
                f"{reference} is a cluster, and --local asks for a rehearsal.",
                "Leave out --local, or give the rehearsal's own id, which `hpcstack list` shows.",
            )
        return entry
    entries = [entry for entry in readable_entries() if entry.rehearsal == rehearsal]
    # A backend is asked about a cluster that had another name only if no other cluster has this one.
    likely = [entry for entry in entries if entry.lock.state is None or entry.name in (None, reference)]
    found = list(_named(reference, likely)) or list(
        _named(reference, [e for e in entries if e not in likely])
    )
    matches = [entry for entry, exists in found if exists] or [entry for entry, _ in found]
    if len(matches) > 1:
        ids = ", ".join(entry.lock.cluster_id for entry in matches)
        raise HpcstackError(
            f"{len(matches)} clusters are named {reference}: {ids}.",
            "Give -f an id. `hpcstack list` shows which is which.",
        )
    if matches:
        _refuse_other_folder(Path(reference), matches[0])
    return matches[0] if matches else None


def _refuse_other_folder(folder: Path, entry: Entry) -> None:
    """`-f lab/` looks the same as `-f lab`, and that folder may hold a cluster of another name."""
    spec = folder.resolve() / "hpcstack.yaml"
    if spec.is_file() and spec.parent not in [file.parent for file in entry.files]:
        raise HpcstackError(
            f"{folder} is both a folder with a spec, and the name of a cluster that was made elsewhere.",
            f"Give -f {folder / spec.name} for the first, or -f {entry.lock.cluster_id} for the second.",
        )


def _named(name: str, entries: list[Entry]) -> Iterator[tuple[Entry, bool]]:
    """Each with whether it exists, which one whose state cannot be read may."""
    for entry in entries:
        current, exists = entry.name, True
        with suppress(HpcstackError, OSError):
            record = entry.state().record
            exists = record is not None and record.cluster_id == entry.lock.cluster_id
            current = record.spec.name if record and exists else current
        if current == name:
            yield entry, exists


def written_name(spec_path: Path) -> str | None:
    """The name in a spec or its bases, however wrong the rest of the file is."""
    try:
        with spec_path.open("rb") as stream:
            content = stream.read(MAX_BYTES)
    except OSError:
        return None
    for text in (content, *re.findall(rb"^[\"']?name\b.*", content.removeprefix(BOM_UTF8), re.MULTILINE)):
        with suppress(HpcstackError):
            document = parse_document(text, str(spec_path))
            own = document.data()
            named = isinstance(own, dict) and "name" in own
            for data in [own] if named else (layer.data() for layer in read_layers(document)):
                if isinstance(data, dict) and "name" in data:
                    return data["name"] if isinstance(data["name"], str) else None
    return None
