"""Runs on the node, around a program that has no checkpoints. With CRIU it does what the library would.

The program gets process ids of its own, so that they are free again on whichever node restores it.
"""

from __future__ import annotations

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from hpcstack.node.errors import NodeError
from hpcstack.node.processes import as_user
from hpcstack.node.protocol import recovery as protocol
from hpcstack.node.protocol.jobs import STATUS, StoredStatus
from hpcstack.node.protocol.notices import NOTICE
from hpcstack.node.protocol.recovery import CriuIndex, CriuLaunch, Event
from hpcstack.node.supervisor.folder import replace_text
from hpcstack.node.supervisor.keepers.ranks import files_open_for_writing, process_tree
from hpcstack.node.supervisor.keepers.rollback import Rollback
from hpcstack.node.supervisor.recovery.history import EventLog

CRIU = "/usr/sbin/criu"
# Its `--unprivileged` leaves the clocks alone, which a node that is a container may not set.
OPTIONS = ("--unprivileged", "--file-locks")
STOPPED = 75


def keep_with_criu(*command: str) -> None:
    """The environment goes through a file, since sudo changes it and others can read a command line."""
    if subprocess.run(["sudo", "-n", "true"], capture_output=True).returncode:
        sys.exit("hpcstack: CRIU needs root. Run the job as the cluster's own user, or as an admin.")
    # The meter's library attaches System V memory, which CRIU cannot take along.
    env = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    launch = CriuLaunch(
        command=list(command), env=env, uid=os.getuid(), gid=os.getgid(), groups=os.getgroups()
    )
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump(launch, file)
        file.flush()
        inside = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child", sys.executable, "-IS"]
        argv = ["sudo", "-n", *inside, sys.argv[0], "job", "criu-as-root", file.name]
        sys.exit(subprocess.run(argv, stdin=subprocess.DEVNULL).returncode)


def criu_as_root(file: str) -> None:
    # The first process of a namespace gets only the signals that it handles.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(143))
    sys.exit(Keeper(json.loads(Path(file).read_text())).run())


class Keeper:
    def __init__(self, launch: CriuLaunch) -> None:
        self.command, self.env = launch["command"], launch["env"]
        self.uid, self.gid, self.groups = launch["uid"], launch["gid"], launch["groups"]
        self.folder = Path(self.env["HPCSTACK_RECOVERY"])
        self.images = self.folder / protocol.CHECKPOINTS
        self.index = self.images / "index.json"
        self.last: CriuIndex = json.loads(self.index.read_text()) if self.index.exists() else {"number": 0}
        self.outputs = [str(Path(f"/proc/self/fd/{number}").readlink()) for number in (1, 2)]
        status: StoredStatus = json.loads(self.folder.with_name(STATUS).read_text())
        workdir = Path(status["workdir"])
        self.files = Rollback(workdir.resolve(), self.images / "files", workdir.name == status["id"])

    def as_user(self) -> AbstractContextManager[None]:
        return as_user(self.uid, self.gid, self.groups)

    def commit(self, index: CriuIndex) -> None:
        """The processes and the files become the last checkpoint together."""
        os.sync()
        replace_text(self.index, json.dumps({**index, "version": protocol.CRIU_VERSION}))
        self.last = index
        self.files.prune(index["files"])

    def report(self, event: Event) -> None:
        event["time"], event["attempt"] = time.time(), int(self.env["HPCSTACK_ATTEMPT"])
        EventLog(self.folder / protocol.EVENTS).append(event)

    def criu(self, action: str, number: int, *options: str) -> bool:
        folder = self.images / str(number)
        # With the user's real ids it can read the program's limits even where root may not.
        argv = ["setpriv", f"--ruid={self.uid}", f"--rgid={self.gid}", "--keep-groups"]
        argv += [CRIU, action, *OPTIONS, f"--images-dir={folder}", f"--log-file={action}.log", *options]
        failed = subprocess.run(
            argv, env={"PATH": "/usr/sbin:/usr/bin", "XDG_RUNTIME_DIR": "/run"}
        ).returncode
        for path in (self.images, folder, *folder.iterdir()):
            os.chown(path, self.uid, self.gid)
        if failed:
            errors = [line for line in (folder / f"{action}.log").read_text().splitlines() if "Error" in line]
            sys.stderr.write("\n".join([f"hpcstack: CRIU could not {action} the program:", *errors[-4:], ""]))
        return not failed

    def restore_files(self) -> None:
        """To the last checkpoint. Before there is one, or with one of version 1, copying starts here."""
        if "files" in self.last:
            return self.files.restore(self.last["files"])
        index = self.last.copy()
        sizes = index.pop("sizes", {})
        for name, size in sizes.items():  # CRIU refuses a file that has grown since.
            with suppress(FileNotFoundError):
                if Path(name).stat().st_size > size:
                    os.truncate(name, size)
        index["files"] = self.files.take(None, sizes)
        self.commit(index)

    def start(self) -> int | None:
        try:
            with self.as_user():
                self.restore_files()
        except (NodeError, OSError) as error:
            sys.stderr.write(f"hpcstack: The program's files cannot be kept in step with CRIU: {error}\n")
            return None
        if self.last["number"]:
            outputs = {old: number for number, old in enumerate(self.last["outputs"], start=1)}
            options = [f"--inherit-fd=fd[{number}]:{old}" for old, number in outputs.items()]
            if not self.criu("restore", self.last["number"], "--restore-detached", *options):
                return None
        # The ids below are left to CRIU itself when it restores.
        Path("/proc/sys/kernel/ns_last_pid").write_text("1000")
        if self.last["number"]:
            return int(self.last["pid"])
        self.child = subprocess.Popen(
            self.command,
            env=self.env,
            start_new_session=True,
            user=self.uid,
            group=self.gid,
            extra_groups=self.groups,
        )
        return self.child.pid

    def save(self, pid: int) -> bool:
        began, number = time.time(), self.last["number"] + 1
        shutil.rmtree(self.images / str(number), ignore_errors=True)
        (self.images / str(number)).mkdir(parents=True)
        if not self.criu("dump", number, f"--tree={pid}", "--leave-stopped"):
            return False
        opened = {
            name for name in files_open_for_writing(pid) if name.startswith("/") and name not in self.outputs
        }
        try:
            with self.as_user():
                files = self.files.take(self.last["files"], opened)
                self.commit(
                    CriuIndex(number=number, pid=pid, files=files, outputs=self.outputs, saved_at=time.time())
                )
        except OSError as error:
            sys.stderr.write(f"hpcstack: The program's files could not be copied for a checkpoint: {error}\n")
            with self.as_user():
                self.files.prune(self.last["files"])
            return False
        finally:
            for each in process_tree(pid):
                os.kill(each, signal.SIGCONT)
        shutil.rmtree(self.images / str(number - 1), ignore_errors=True)
        self.report(Event(event="checkpoint", seconds=time.time() - began, to="disk"))
        return True

    def run(self) -> int:
        if not (pid := self.start()):
            return 1
        source = "disk" if self.last["number"] else "none"
        self.report(Event(event="started", source=source, saved_at=self.last.get("saved_at")))
        since = time.monotonic()
        while True:
            ended, status = os.waitpid(-1, os.WNOHANG)
            if ended == pid:
                code = os.waitstatus_to_exitcode(status)
                if not code:
                    self.report(Event(event="done"))
                return code if code >= 0 else 128 - code
            if NOTICE.exists():
                self.save(pid)
                self.report(Event(event="stopped"))
                return STOPPED
            if time.monotonic() > since + float((self.folder / protocol.INTERVAL).read_text()):
                self.save(pid)
                since = time.monotonic()
            time.sleep(0 if ended else 0.2)
