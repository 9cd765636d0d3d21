"""What only Slurm says of a job that has ended: its share of its nodes, and whether it ran out of memory."""

from __future__ import annotations

import time
from contextlib import suppress

from hpcstack.node import sacct, slurm
from hpcstack.node.prices import current_prices, find_node_share
from hpcstack.node.protocol.jobs import EXIT_CODES
from hpcstack.node.supervisor.folder import JobFolder, pause
from hpcstack.node.supervisor.slurm_tasks import queued_tasks

_ACCOUNTING_SECONDS = 5


def settle(job: JobFolder) -> None:
    if not (number := job.status.get("slurm_id")):
        return
    # A script's price is for its share already, since its tasks may differ.
    if job.status.get("hourly_usd") and not job.runs_script:
        with suppress(slurm.SlurmError, StopIteration):
            task = next(task for task in queued_tasks(f"--jobs={number}") if task.started)
            job.update(node_share=find_node_share(task.tres, task.hostlist, current_prices()))
    if job.status["state"] == "failed":
        with suppress(slurm.SlurmError):
            if _has_step_out_of_memory(number):
                job.update(state="out-of-memory", exit_code=EXIT_CODES["out-of-memory"])


def _has_step_out_of_memory(number: int) -> bool:
    """When the kernel ends a rank, Slurm marks only its step. The batch script just fails."""
    since = time.monotonic()
    while True:
        rows = list(sacct.table("JobIDRaw State End", f"--jobs={number}", timeout=_ACCOUNTING_SECONDS))
        if any(row["State"] == "OUT_OF_MEMORY" for row in rows):
            return True
        if any(row["End"].isdigit() and row["JobIDRaw"].isdigit() for row in rows):
            return False
        if time.monotonic() > since + _ACCOUNTING_SECONDS:
            return False
        pause(since)
