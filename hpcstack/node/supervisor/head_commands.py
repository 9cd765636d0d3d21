"""What the workstation asks of the head about a user's jobs. `protocol.jobs` has the answers' types."""

from __future__ import annotations

import base64
import os
import sys
import tarfile
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from hpcstack.node import slurm
from hpcstack.node.errors import NodeError
from hpcstack.node.protocol import send
from hpcstack.node.protocol.jobs import FollowMessage, ListAnswer, NodesAnswer, ResultsHeader, StatusAnswer
from hpcstack.node.supervisor import process
from hpcstack.node.supervisor.folder import TICK, JobFolder, find_job, jobs_by_age, pause, read_jobs
from hpcstack.node.supervisor.results import find_results
from hpcstack.node.supervisor.single_allocation import SLOWEST_POLL_SECONDS
from hpcstack.node.supervisor.submission import receive

if TYPE_CHECKING:
    from hpcstack.node.supervisor.slurm_ids import SlurmJob

HEARTBEAT_SECONDS = 5
CANCEL_SECONDS = 60


def submit() -> None:
    send(StatusAnswer(record=receive(sys.stdin.buffer).status))


def _look_up(word: str, to_cancel: bool = False) -> JobFolder | SlurmJob:
    """The archive has no bytecode, so an id of `run` does without the modules for Slurm's."""
    with suppress(NodeError):
        return find_job(word)
    from hpcstack.node.supervisor.slurm_ids import look_up

    return look_up(word, to_cancel)


def follow(job_id: str, offset: str, until: str) -> None:
    """Sends the output from a byte offset, and the status as it changes."""
    job, position, sent, beat_at = _look_up(job_id), int(offset), None, 0.0
    if not isinstance(job, JobFolder):
        from hpcstack.node.supervisor.slurm_logs import LogSender  # as in _look_up

        return LogSender(job, position).run(until_end=until == "finished")
    last_activity = time.monotonic()
    while True:
        if time.monotonic() > beat_at:
            process.revive(job)
            send(FollowMessage())  # A write is what tells this process that its client has gone.
            beat_at = time.monotonic() + HEARTBEAT_SECONDS
        status = job.read()
        done = until == "now" or status["finished"] or (until == "queued" and status["slurm_id"])
        # The change to `running` comes before the output that it causes, and the end comes after it.
        if status != sent and not job.ended:
            send(FollowMessage(record=status))
            sent, last_activity = status, time.monotonic()
        with job.output.open("rb") as log:
            size = log.seek(0, os.SEEK_END)
            log.seek(position)
            while position < size and (chunk := log.read(1 << 16)):
                send(FollowMessage(output=base64.b64encode(chunk).decode()))
                position += len(chunk)
        if done:
            return send(FollowMessage(record=status, last=True))
        pause(last_activity)


def show(job_id: str) -> None:
    job = _look_up(job_id)
    if not isinstance(job, JobFolder):
        return send(StatusAnswer(record=job.status))
    process.revive(job)
    if job.status["state"] == "running" and not job.recovers:
        # A job that Slurm has ended must not be shown as running.
        with suppress(slurm.SlurmError):
            if not (queued := job.in_slurm()) or queued.ended:
                _await_end(job, SLOWEST_POLL_SECONDS + 2)
    send(StatusAnswer(record=job.read()))


def _await_end(job: JobFolder, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while job.read()["exit_code"] is None and time.monotonic() < deadline:
        process.revive(job)
        time.sleep(TICK)


def list_jobs() -> None:
    send(ListAnswer(records=[job.status for job in jobs_by_age()]))


def revive(*job_ids: str) -> None:
    for job in map(find_job, job_ids):
        process.revive(job)


def revive_all() -> None:
    """As the head starts, so that a job is recovered with nobody connected."""
    for job in read_jobs():
        with suppress(OSError, ValueError, NodeError):
            process.revive(job)


def cancel(job_id: str) -> None:
    job = _look_up(job_id, to_cancel=True)
    if not isinstance(job, JobFolder):
        return send(StatusAnswer(record=job.cancel(CANCEL_SECONDS)))
    if not job.ended:
        try:
            job.write_marker("stop", "cancelled")
        except OSError:  # The disk is full, and this job may be what fills it.
            job.cancel_in_slurm()
    _await_end(job, CANCEL_SECONDS)
    send(StatusAnswer(record=job.status))


def results(job_id: str) -> None:
    _, found, missing, overwritten = find_results(find_job(job_id))
    send(ResultsHeader(missing=missing, overwritten=overwritten))
    with tarfile.open(fileobj=sys.stdout.buffer, mode="w|", dereference=True) as archive:
        for name, path in found.items():
            archive.add(path, name, recursive=False)


def mark_downloaded(job_id: str) -> None:
    """A later job in the same working folder then need not copy its results."""
    with suppress(OSError):
        find_job(job_id).write_marker("downloaded")
    send({})


def nodes() -> None:
    send(NodesAnswer(nodes=slurm.nodes()))
