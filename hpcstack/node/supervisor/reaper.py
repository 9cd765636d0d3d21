"""Running a step on the head so that none of its processes outlives it, with no cgroup and no root."""

from __future__ import annotations

import ctypes
import os
import signal
import subprocess
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

from hpcstack.node.supervisor.folder import pause

_PR_SET_CHILD_SUBREAPER = 36
_GRACE_SECONDS = 0.5
"""For a `tee` behind a process substitution to write what it has."""
_OWN_FAILURE = 125


def run_contained(argv: list[str], log: IO[bytes], is_stopped: Callable[[], object]) -> int:
    """The status as a shell gives it. The reaper is a process of its own, to outlast a killed supervisor."""
    supervisor = os.getpid()
    if reaper := os.fork():
        return _shell_status(os.waitpid(reaper, 0)[1])
    status = _OWN_FAILURE
    try:
        status = _reap(argv, log, lambda: is_stopped() or os.getppid() != supervisor)
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(status)


def _shell_status(wait_status: int) -> int:
    code = os.waitstatus_to_exitcode(wait_status)
    return code if code >= 0 else 128 - code


def _reap(argv: list[str], log: IO[bytes], is_stopped: Callable[[], object]) -> int:
    # A process whose parent ends then becomes this one's child, whatever its session.
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0))):
        raise OSError(ctypes.get_errno(), "prctl failed")
    step = subprocess.Popen(argv, stdout=log, stderr=log, start_new_session=True)
    began, status = time.monotonic(), None
    try:
        while status is None:
            if is_stopped():
                _kill(-step.pid)
                return 128 + signal.SIGKILL
            pid, ending = os.waitpid(-1, os.WNOHANG)
            if pid == step.pid:
                status = _shell_status(ending)
            elif not pid:
                pause(began)
        ended = time.monotonic()
        with suppress(ChildProcessError):
            while time.monotonic() < ended + _GRACE_SECONDS:
                if not os.waitpid(-1, os.WNOHANG)[0]:
                    pause(ended)
        return status
    finally:
        _kill_descendants()


def _kill_descendants() -> None:
    """A generation at a time: only a child's id is sure not to have gone to another process."""
    while killed := list(filter(_kill, _children())):
        for pid in killed:
            os.waitpid(pid, 0)


def _kill(pid: int) -> bool:
    """A negative id is a group's."""
    try:
        os.kill(pid, signal.SIGKILL)
    except PermissionError:  # It was started with sudo.
        command = ["sudo", "-n", "kill", "-s", "KILL", "--", str(pid)]
        return not subprocess.run(command, capture_output=True).returncode
    return True


def _children() -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        with suppress(OSError, IndexError):
            if int(Path("/proc", name, "stat").read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(name))
    return found
