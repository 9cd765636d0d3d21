"""Stopping slurmctld for a change, and starting it again."""

from __future__ import annotations

import os
import re
import time
from contextlib import suppress
from pathlib import Path

from hpcstack.node import slurm
from hpcstack.node.errors import NodeError
from hpcstack.node.processes import call
from hpcstack.node.protocol.admin import QUIESCED, system_name

_CONF = Path("/etc/slurm/slurm.conf")
_DUMP_SECONDS = _START_SECONDS = 60
_UNDUMPED_JOBS = 100_000
"""Room for those between the last dump of the history and a scheduled backup."""


def is_configured() -> bool:
    return _CONF.exists() and _CONF.stat().st_size > 0


def is_off() -> bool:
    """Never set up, or stopped by an apply that did not get to its end."""
    return not is_configured() or (Path(QUIESCED).exists() and not slurm.is_up())


def stop_slurm() -> None:
    """It saves its queue as it stops, and the history is dumped. A full disk must not keep it running."""
    with suppress(OSError):
        Path(QUIESCED).touch()
    with suppress(NodeError):
        call("systemctl", "stop", "slurmctld")
    with suppress(NodeError):
        call("systemctl", "start", "hpcstack-history", timeout=_DUMP_SECONDS)
    with suppress(OSError):
        _record_system()
    os.sync()


def start_slurm() -> None:
    with suppress(NodeError):  # whoever asks Slurm next reports it
        call("systemctl", "start", "slurmctld")
    Path(QUIESCED).unlink(missing_ok=True)


def skip_job_ids(last: int) -> None:
    """Only FirstJobId moves Slurm's counter, which it then keeps. The nodes' slurm.conf must match."""
    found = re.search(r"(?m)^NEXT_JOB_ID\s*= (\d+)", slurm.run("scontrol", "show", "config"))
    if not found or int(found[1]) > last:
        return
    conf = _CONF.read_text()
    try:
        _restart_with(f"{conf}\nFirstJobId={last + _UNDUMPED_JOBS}\n")
    finally:
        _restart_with(conf)


def _restart_with(conf: str) -> None:
    draft = _CONF.with_suffix(".new")
    draft.write_text(conf)
    draft.chmod(0o644)
    draft.replace(_CONF)
    call("systemctl", "restart", "slurmctld")
    deadline = time.monotonic() + _START_SECONDS
    while not slurm.is_up() and time.monotonic() < deadline:
        time.sleep(0.2)


def _record_system() -> None:
    """The role `slurm` goes by this file, since one system's Slurm cannot read another's state."""
    if found := re.search(r"(?m)^StateSaveLocation=(.+)", _CONF.read_text()):
        # Renamed into place, since the role would set the queue aside for a file that was left empty.
        draft = Path(f"{found[1]}.system.new")
        draft.write_text(f"{system_name(Path('/etc/os-release').read_text())}\n")
        draft.replace(f"{found[1]}.system")
