"""What only Slurm says of a job that has ended: its share of its nodes, and whether it ran out of memory."""

from __future__ import annotations

import time
from contextlib import suppress

from hpcstack.node import slurm
from hpcstack.node.attempts import list_attempts
from hpcstack.node.prices import current_prices, find_node_share
from hpcstack.node.protocol.jobs import EXIT_CODES
from hpcstack.node.supervisor.folder import JobFolder, pause
from hpcstack.node.supervisor.slurm_tasks import queued_tasks

_ACCOUNTING_SECONDS = 5


def settle(job: JobFolder) -> None:
    # A script's watcher has settled each of its tasks.
    if job.runs_script or not (number := job.status.get("slurm_id")):
        return
    if job.status.get("hourly_usd"):
        with suppress(slurm.SlurmError, StopIteration):
            task = next(task for task in queued_tasks(f"--jobs={number}") if task.started)
            job.update(node_share=find_node_share(task.tres, task.hostlist, current_prices()))
    if job.status["state"] == "failed" and has_step_out_of_memory(number, job.comment):
        job.update(state="out-of-memory", exit_code=EXIT_CODES["out-of-memory"])


def has_step_out_of_memory(slurm_id: int | str, comment: str) -> bool:
    """The comment tells the job from one of the same number that came with a backup."""
    since = time.monotonic()
    with suppress(slurm.SlurmError):
        while time.monotonic() < since + _ACCOUNTING_SECONDS:
            attempts = [each for each in list_attempts(f"--jobs={slurm_id}") if each.comment == comment]
            if attempts and attempts[-1].end.isdigit():
                return attempts[-1].state == "OUT_OF_MEMORY"
            pause(since)
    return False
