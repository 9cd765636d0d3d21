"""What the nodes and the queue are doing, for `status` and for `watch`. No shared storage is read."""

from __future__ import annotations

import hashlib
import os
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from hpcstack.node import slurm
from hpcstack.node.budgets import explain_waiting
from hpcstack.node.protocol.accounting import BUDGET_REASON
from hpcstack.node.protocol.admin import WATCHED, HeadStatus, PollAnswer, PollRequest, Queue
from hpcstack.node.services.admin.controller import is_configured

# Twice this is less than `status` waits for the head, which it would else call unreachable.
_STATUS_SECONDS = 20
_PROBE_SECONDS = 5
_PROBES_AT_ONCE = 256


def list_queue() -> Queue:
    """Empty where Slurm was never set up."""
    return {"jobs": _users_jobs(slurm.TIMEOUT_SECONDS) if is_configured() else []}


def read_status() -> HeadStatus:
    status: HeadStatus = {
        "load": round(os.getloadavg()[0], 2),
        "watched_seconds_ago": _watched_seconds_ago(),
        "nodes": [],
        "jobs": [],
        "budget_waits": {},
        "error": "" if is_configured() else "it has not been set up.",
    }
    if not status["error"]:
        try:
            status["nodes"] = slurm.nodes(timeout=_STATUS_SECONDS)
            status["jobs"] = _users_jobs(_STATUS_SECONDS)
            if any(job.reason == BUDGET_REASON for job in status["jobs"]):
                status["budget_waits"] = explain_waiting()
        except slurm.SlurmError as error:
            status["error"] = str(error)
    return status


def poll(request: PollRequest) -> PollAnswer:
    """Answers when there is news, so that a quiet cluster costs one login in many seconds."""
    deadline = time.monotonic() + request["seconds"]
    if request["standing"]:
        Path(WATCHED).touch()
    while True:
        nodes, configuring = slurm.nodes(), slurm.jobs("--states=CONFIGURING")
        # Without loads and times, or there would always be news.
        view = [(n.name, n.state, n.reason) for n in nodes], [(job.id, job.hostlist) for job in configuring]
        digest = hashlib.sha256(repr(view).encode()).hexdigest()
        if digest != request["known"] or time.monotonic() >= deadline:
            break
        time.sleep(1)
    suspects = [node.name for node in nodes if node.timed_out and not node.powered_down]
    with ThreadPoolExecutor(_PROBES_AT_ONCE) as pool:
        unreachable = [name for name, up in zip(suspects, pool.map(_accepts_ssh, suspects)) if not up]
    return {
        "nodes": nodes,
        "configuring": configuring,
        "unreachable": unreachable,
        "watched_seconds_ago": _watched_seconds_ago(),
        "digest": digest,
    }


def end_watch() -> None:
    Path(WATCHED).unlink(missing_ok=True)


def _users_jobs(timeout: float) -> list[slurm.Job]:
    return [job for job in slurm.jobs(timeout=timeout) if not slurm.is_spare(job)]


def _watched_seconds_ago() -> int | None:
    try:
        return max(0, int(time.time() - Path(WATCHED).stat().st_mtime))
    except FileNotFoundError:
        return None


def _accepts_ssh(node: str) -> bool:
    try:
        socket.create_connection((node, 22), _PROBE_SECONDS).close()
    except OSError:
        return False
    return True
