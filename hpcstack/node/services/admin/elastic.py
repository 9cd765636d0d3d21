"""Giving up the elastic nodes of a cluster that is about to stop."""

from __future__ import annotations

import time

from hpcstack.node import slurm
from hpcstack.node.protocol.admin import DRAINED_FOR_APPLY
from hpcstack.node.services.admin.controller import is_off
from hpcstack.node.services.admin.nodes import sparing_configuring_jobs, try_update

_POWER_DOWN_SECONDS = 30


def release_elastic_nodes() -> None:
    """Otherwise Slurm would wake with jobs that hold nodes which are gone, and would give it more of them."""
    if is_off():
        return
    with sparing_configuring_jobs():
        try_update(_awake_nodes(), "POWER_DOWN_FORCE", DRAINED_FOR_APPLY)
        deadline = time.monotonic() + _POWER_DOWN_SECONDS
        while _awake_nodes() and time.monotonic() < deadline:
            time.sleep(0.5)


def _awake_nodes() -> list[str]:
    return [node.name for node in slurm.nodes() if node.has("CLOUD") and not node.powered_down]
