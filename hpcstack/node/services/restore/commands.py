"""Usage, as root on the head: hpcstack-node restore check | ledger PRIVATE_FOLDER | run REQUEST

The request and the messages are in `node.protocol.restore`.
"""

from __future__ import annotations

import _thread
import errno
import json
import os
import pwd
import resource
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path

from hpcstack.node.errors import NodeError
from hpcstack.node.processes import call
from hpcstack.node.protocol import check_version, send
from hpcstack.node.protocol.accounting import DUMP_NAME, read_settings
from hpcstack.node.protocol.restore import (
    LEDGER_FORMAT,
    LEDGER_NAME,
    Counts,
    Failure,
    JournalLine,
    Ledger,
    Note,
    RestoreRequest,
)
from hpcstack.node.services.accounting import accounts, history
from hpcstack.node.services.restore.files import ACLS, FOLDER, descended, names_in, opened, read_small
from hpcstack.node.services.restore.homes import HomesMerge, home_owners
from hpcstack.node.services.restore.merge import DRAFTS, Merge
from hpcstack.node.services.restore.mounting import mount_backup

_WITH_LOCK = ("flock", "--wait", "60", "/run/hpcstack-restore.lock")
_NOBODY = 65534
_HEARTBEAT_SECONDS = 2
_sending = threading.Lock()


def _send(message: Note | Counts | JournalLine | Failure) -> None:
    with _sending:
        send(message)


def restore(request: RestoreRequest) -> None:
    private, top = Path(request["private"]), Path(request["mount"])
    if not private.is_dir() or not _is_mounted(top):
        raise NodeError(f"{top} is not mounted on the head. `hpcstack apply` mounts it.")
    source, volume = os.open(mount_backup(request["source"]), FOLDER), os.open(top, FOLDER)
    ledger = _read_own_ledger(private)
    owners = home_owners(source)
    if owners:
        ledger["ids"][request["cluster_id"]] = {str(old): new for old, new in _map_user_ids(owners).items()}
    ids = {int(old): new for old, new in ledger["ids"].get(request["cluster_id"], {}).items()}
    with _drafts_folder(top) as drafts:
        common = (volume, drafts, request["aside"], _send, request["overwrite"], ids)
        merge = Merge(*common)
        if top == private.parent.parent and not request["into"]:
            merge = HomesMerge(*common, mount=str(top), rebuilt=request["rebuilt"])
        threading.Thread(target=_send_heartbeats, args=(merge,), daemon=True).start()
        merge.run(source, tuple(request["into"]))
    taken_in = _send_run_records(source) if owners else []
    if not request["side_copy"]:
        _merge_accounting(source, merge)
        ledger["backups"] += taken_in if merge.counts["failed"] else [*taken_in, request["backup"]]
    draft = private / f".{LEDGER_NAME}"
    draft.write_text(json.dumps({**ledger, "backups": sorted(set(ledger["backups"]))}))
    draft.replace(private / LEDGER_NAME)
    os.sync()
    _send(Counts(kind="counts", counts=merge.counts, done=True))


def _is_mounted(folder: Path) -> bool:
    """`os.path.ismount` misses a folder that is bound from the same file system."""
    return any(
        line.split()[4] == str(folder) for line in Path("/proc/self/mountinfo").read_text().splitlines()
    )


def _read_own_ledger(private: Path) -> Ledger:
    path = private / LEDGER_NAME
    ledger = _parse_ledger(path.read_bytes() if path.exists() else b"")
    check_version(ledger["format"], LEDGER_FORMAT, path)
    return ledger


def _parse_ledger(text: bytes) -> Ledger:
    found = json.loads(text or b"{}")
    return Ledger(
        format=found.get("format", LEDGER_FORMAT), backups=found.get("backups", []), ids=found.get("ids", {})
    )


def _map_user_ids(owners: dict[str, int]) -> dict[int, int]:
    """A user keeps their files by name. Those of one who is gone must not fall to whoever has their id."""
    accounts = {account.pw_name: account.pw_uid for account in pwd.getpwall()}
    ids = {old: accounts[name] for name, old in owners.items() if name in accounts}
    for name, old in owners.items():
        if old not in ids and old in accounts.values():
            ids[old] = _NOBODY
            _send(Note(kind="note", outcome="disowned", path=f"home/{name}", facts={"user": name}))
    return {old: new for old, new in ids.items() if old != new}


def _send_run_records(source: int) -> list[str]:
    """Send the run records in the backup's private folders, and give the backups that it had taken in."""
    restored = []
    with descended(source, [".hpcstack"]) as clusters:
        for cluster in names_in(clusters):
            restored += _parse_ledger(read_small(clusters, cluster, LEDGER_NAME))["backups"]
            with (
                suppress(FileNotFoundError, NotADirectoryError),
                descended(clusters, [cluster, "records"]) as records,
                opened(records, "journal.jsonl") as journal,
            ):
                for line in os.fdopen(journal, errors="replace", closefd=False):
                    _send(JournalLine(kind="journal", line=line))
    return restored


def _merge_accounting(source: int, merge: Merge) -> None:
    with suppress(FileNotFoundError, NotADirectoryError), descended(source, [".hpcstack"]) as clusters:
        for cluster in names_in(clusters):
            with (
                suppress(FileNotFoundError, NotADirectoryError),
                descended(clusters, [cluster, "accounting"]) as folder,
                opened(folder, DUMP_NAME) as dump,
            ):
                # On another volume, a user could have put a file of that name.
                if os.fstat(dump).st_uid == 0:
                    try:
                        history.merge(os.fdopen(dump, "rb", closefd=False))
                        with redirect_stdout(sys.stderr):
                            accounts.open_accounts(read_settings())
                    except NodeError as error:
                        merge.note(
                            "failed", (".hpcstack", cluster, "accounting", DUMP_NAME), reason=str(error)
                        )


@contextmanager
def _drafts_folder(top: Path) -> Iterator[int]:
    for stale in top.glob(f"{DRAFTS}*"):
        if stale.lstat().st_uid == os.geteuid():
            shutil.rmtree(stale)
    folder = tempfile.mkdtemp(prefix=DRAFTS, dir=top)
    try:
        descriptor = os.open(folder, FOLDER | os.O_NOFOLLOW)
        for inherited in ACLS:
            with suppress(OSError):
                os.removexattr(descriptor, inherited)
        os.fchmod(descriptor, 0o700)
        yield descriptor
    finally:
        shutil.rmtree(folder)


def _send_heartbeats(merge: Merge) -> None:
    """A write is what tells this process that its client has gone, and that the disk is about to go."""
    while True:
        time.sleep(_HEARTBEAT_SECONDS)
        try:
            _send(Counts(kind="counts", counts=dict(merge.counts), done=False))
        except BrokenPipeError:
            _thread.interrupt_main()
            return


def _restore_and_report(request: RestoreRequest) -> None:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    sys.setrecursionlimit(4000)
    os.umask(0o022)
    try:
        restore(request)
    except (BrokenPipeError, KeyboardInterrupt):
        os._exit(1)  # The client has gone, and a last flush would only complain of it.
    except NodeError as refusal:
        _send(Failure(kind="failure", error=str(refusal), volume_full=False))
    except OSError as failure:
        error = f"{failure.strerror}: {failure.filename}." if failure.filename else f"{failure.strerror}."
        _send(Failure(kind="failure", error=error, volume_full=failure.errno == errno.ENOSPC))


def main(subcommand: str = "", argument: str = "") -> None:
    if subcommand == "check":
        try:
            call(*_WITH_LOCK, "true")
        except NodeError:
            raise NodeError("another restore is at work.") from None
        send({})
    elif subcommand == "ledger":
        send(_read_own_ledger(Path(argument)))
    elif subcommand == "run":
        # In a mount namespace of its own, so that the backup's mount ends with the process.
        again = [sys.executable, "-IS", sys.argv[0], "restore", "run-isolated", argument]
        os.execvp(_WITH_LOCK[0], [*_WITH_LOCK, "unshare", "--mount", *again])
    elif subcommand == "run-isolated":
        _restore_and_report(json.loads(argument))
    else:
        raise NodeError(__doc__)
