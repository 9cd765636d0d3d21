"""Stopping slurmctld for a change, and starting it again."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path

from hpcstack.node import slurm
from hpcstack.node.errors import NodeError
from hpcstack.node.processes import call
from hpcstack.node.protocol.admin import QUIESCED, system_name

_CONF = Path("/etc/slurm/slurm.conf")
_DUMP_SECONDS = 60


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


def _record_system() -> None:
    """The role `slurm` goes by this file, since one system's Slurm cannot read another's state."""
    if found := re.search(r"(?m)^StateSaveLocation=(.+)", _CONF.read_text()):
        # Renamed into place, since the role would set the queue aside for a file that was left empty.
        draft = Path(f"{found[1]}.system.new")
        draft.write_text(f"{system_name(Path('/etc/os-release').read_text())}\n")
        draft.replace(f"{found[1]}.system")
