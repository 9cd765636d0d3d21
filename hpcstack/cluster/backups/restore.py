"""Bringing a backup's files back onto a running cluster."""

import json
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import PurePosixPath
from typing import Any

from hpcstack.cluster.access import require_running, ssh_for
from hpcstack.cluster.backups import locate_backups, lock_of, store_for
from hpcstack.cluster.backups.choose import is_predecessors, newest
from hpcstack.cluster.state import PROVIDER_MODULE
from hpcstack.cluster.workspace import Workspace
from hpcstack.errors import HpcstackError
from hpcstack.jobs.sync import parse_entry
from hpcstack.node.protocol.restore import (
    BackupSource,
    Counts,
    Failure,
    JournalLine,
    Ledger,
    Note,
    RestoreRequest,
)
from hpcstack.providers.backups import Backup, Store, Target
from hpcstack.runs.store import add_runs
from hpcstack.spec.models import HEAD
from hpcstack.spec.problems import suggest
from hpcstack.tools.node_program import NodeProgram
from hpcstack.tools.progress import Progress
from hpcstack.tools.ssh import Unreachable

_AGAIN = "Run the command again to finish: it passes over what is there already."


@dataclass
class Restored:
    backup: Backup
    folder: str
    aside: str
    """Where the files are that were replaced."""
    counts: dict[str, int] = field(default_factory=dict)
    notes: dict[str, list[dict[str, str]]] = field(default_factory=dict)
    """By outcome: kept, replaced, failed, renumbered or disowned."""
    runs: int = 0
    """The run records in it that this machine lacked."""


class Restorer:
    def __init__(self, workspace: Workspace, progress: Progress) -> None:
        self.state, record = require_running(workspace)
        self.spec, self.progress, self.lock = record.spec, progress, lock_of(workspace)
        store = store_for(self.lock)
        if not store:
            raise HpcstackError("hpcstack makes no storage on these hosts, so it has no backups of them.")
        if not self.state.knows_head or not self.state.prices:
            raise HpcstackError("The cluster's nodes are not configured.", "`hpcstack apply` does that.")
        self.store: Store = store
        self.ssh = ssh_for(workspace, self.state, admin=True)
        self.program = NodeProgram(self.ssh, HEAD, root=True)
        self.private = f"{self.spec.mount_of(self.spec.home_volume)}/.hpcstack/{self.lock.cluster_id}"
        self.since = datetime.fromisoformat(self.state.prices[0]["since"])

    def by_id(self, name: str) -> Backup:
        """Any cluster's."""
        backup, store = find_backup(locate_backups(self.lock, everyones=True, prune=False), name)
        if (region := store.lock.region) != self.lock.region:
            raise HpcstackError(
                f"{name} is in {region}, and this cluster is in {self.lock.region}.",
                f"Restore it into a cluster in {region}, or use the cloud's tools to copy it with its tags.",
            )
        if backup.state != "ready":
            raise HpcstackError(f"{name} {'has failed' if backup.state == 'failed' else 'is not finished'}.")
        return backup

    def by_default(self) -> list[Backup]:
        """The newest of each volume, the homes' first, since that tells whose files are whose."""
        ready, restored, chosen = self._ready_backups(), self._restored_ids(), []
        for name in sorted(self.spec.storage, key=lambda name: name != self.spec.home_volume):
            if own := [backup for backup in ready if backup.storage == name]:
                chosen.append(newest(own, restored, self.since, datetime.now(UTC)))
        if not chosen:
            raise HpcstackError(
                f"{self.spec.name} has no backup of {' or '.join(self.spec.storage)}.",
                "`hpcstack backup list --all` shows other volumes' and other clusters'. Restore one by ID.",
            )
        return chosen

    def unrestored(self) -> list[Backup]:
        """The last backups whose files this cluster has not had back."""
        restored = self._restored_ids()
        return [
            backup
            for backup in self._ready_backups()
            if backup.origin == "last" and backup.id not in restored
        ]

    def restore(self, backup: Backup, into: str | None, overwrite: bool) -> Restored:
        mount, below = self._destination(backup, into)
        aside = f".hpcstack-replaced-{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"
        result = Restored(backup, str(PurePosixPath(mount, *below)), f"{mount}/{aside}")
        side_copy = backup.storage in self.spec.storage and (mount, below) != self._destination(backup, None)
        # Before anything is made that bills, since this shows whether the head answers.
        self._ask("check")
        self.progress.working("restore", f"Opening {backup.id}")
        try:
            with self.store.opened(backup, self._target()) as source:
                request = RestoreRequest(
                    backup=backup.id,
                    cluster_id=backup.cluster_id,
                    source=BackupSource(
                        type=source.type,
                        source=source.source,
                        options=source.options,
                        devices=list(source.devices),
                        subfolder=source.subfolder,
                    ),
                    private=self.private,
                    mount=mount,
                    into=list(below),
                    aside=aside,
                    overwrite=overwrite,
                    side_copy=side_copy,
                    rebuilt=backup.cluster_id != self.lock.cluster_id or is_predecessors(backup, self.since),
                )
                self._run_restore(request, result)
                self.progress.working("restore", f"Closing {backup.id}")
        finally:
            self.progress.finished("restore")
        return result

    def _destination(self, backup: Backup, into: str | None) -> tuple[str, tuple[str, ...]]:
        """A volume's mount point, and the path below it."""
        mounts = {name: self.spec.mount_of(name) for name in self.spec.storage}
        if into is None and backup.storage in mounts:
            return mounts[backup.storage], ()
        example = f"--into {mounts[self.spec.home_volume]}/{backup.storage}"
        if into is None:
            message = f"{backup.id} is of the storage {backup.storage}, which this cluster does not have."
            raise HpcstackError(message, f"Add that to the spec, or name a folder, as with {example}.")
        folder = PurePosixPath(into)
        mount = max((m for m in mounts.values() if folder.is_relative_to(m)), key=len, default=None)
        if mount is None or {"..", ".hpcstack"} & set(folder.parts):
            raise HpcstackError(f"{into} is no folder for users on shared storage.", f"Try {example}.")
        return mount, folder.relative_to(mount).parts

    def _target(self) -> Target:
        resources = {
            resource.address.removeprefix(f"{PROVIDER_MODULE}."): resource.attributes
            for resource in self.state.resources
            if resource.module == PROVIDER_MODULE
        }
        head = self.state.named("node")[HEAD].attributes
        return Target(self.spec, resources, head, self.state.outputs.get("cidr"))

    def _run_restore(self, request: RestoreRequest, result: Restored) -> None:
        pending, journal, done = bytearray(), [], False
        failure = Failure(kind="failure", error="", volume_full=False)

        def read_messages(chunk: bytes) -> None:
            nonlocal done, failure
            *lines, pending[:] = (pending + chunk).split(b"\n")
            for line in lines:
                message: Note | Counts | JournalLine | Failure = json.loads(line)
                if message["kind"] == "note":
                    path = f"{request['mount']}/{_printable(message['path'])}"
                    result.notes.setdefault(message["outcome"], []).append({"path": path, **message["facts"]})
                elif message["kind"] == "journal":
                    journal.append(message["line"])
                elif message["kind"] == "failure":
                    failure = message
                else:
                    result.counts, done = message["counts"], done or message["done"]
                    files = result.counts.get("restored", 0)
                    self.progress.working("restore", f"Restoring {result.backup.storage}: {files:,} files")

        command = self.program.argv("restore", "run", json.dumps(request))
        _, errors = self.ssh.stream(HEAD, command, read_messages)
        if not done:
            reason = failure["error"] or errors or "The head gave no answer."
            room = "Make room there, or raise the volume's size and apply. " if failure["volume_full"] else ""
            raise HpcstackError(f"The restore to {result.folder} stopped. {reason}", room + _AGAIN)
        result.runs = add_runs(filter(None, map(parse_entry, journal))) if journal else 0

    def _ready_backups(self) -> list[Backup]:
        return sorted((b for b in self.store.find() if b.state == "ready"), key=lambda b: b.created)

    def _restored_ids(self) -> list[str]:
        ledger: Ledger = self._ask("ledger", self.private)
        return ledger["backups"]

    def _ask(self, *arguments: str) -> Any:
        try:
            return self.program.ask("restore", *arguments, timeout=120)
        except Unreachable:
            raise
        except HpcstackError as error:
            raise HpcstackError(f"On the head: {error.message}") from None


def find_backup(located: Sequence[tuple[Backup, Store]], name: str) -> tuple[Backup, Store]:
    ids = {backup.id: (backup, store) for backup, store in located}
    if name not in ids:
        hint = suggest(name, ids) if ids else ""
        raise HpcstackError(f"There is no backup {name}.", hint or "`hpcstack backup list --all` shows all.")
    return ids[name]


def _printable(path: str) -> str:
    """A file's name is any bytes that its owner likes."""
    return path if path.isprintable() else ascii(path)[1:-1]
