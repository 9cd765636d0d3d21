"""Emptying the spool into the journal.

A job's spool file goes only once its entry is on disk. So a crash may repeat a line, but loses none.
"""

from __future__ import annotations

import shutil
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from hpcstack.node.attempts import SlurmJob, list_attempts, list_jobs
from hpcstack.node.lines import append_entry, read_lines
from hpcstack.node.prices import current_prices
from hpcstack.node.protocol import health
from hpcstack.node.protocol.accounting import NodePrice
from hpcstack.node.protocol.records import JOURNAL_NAME, SPOOL, RecordsSettings, SpoolName, read_settings
from hpcstack.node.protocol.scratch import HOLDER_JOB
from hpcstack.node.services.records.entries import make_entry
from hpcstack.node.services.records.parts import find_finished_parts, join_parts, save_part
from hpcstack.node.slurm import END_STATES, SlurmError

_JOBS_PER_QUERY = 500
_ACCOUNTING_SECONDS = 120
"""How long a database that answers is given to hear of a job's end."""


def empty_spool() -> None:
    began = time.monotonic()
    while any(SPOOL.iterdir()):
        try:
            write_records(read_settings(), SPOOL)
        except (OSError, SlurmError) as failure:  # A full disk, or Slurm is restarting.
            print(failure, file=sys.stderr)
            time.sleep(5)
        time.sleep(min(1, 0.02 + (time.monotonic() - began) / 10))


def write_records(settings: RecordsSettings, spool: Path) -> None:
    """One pass. It leaves the spool files of jobs that are still completing, or not yet in accounting."""
    files = sorted(spool.iterdir())
    unstarted = {file for file in files if SpoolName.parse(file.name).node_count == "0"}
    started, seen = [file for file in files if file not in unstarted], set(unstarted)
    for index in range(0, len(started), _JOBS_PER_QUERY):
        seen |= _write_batch(settings, started[index : index + _JOBS_PER_QUERY])
    folder = Path(settings["folder"])
    finished = find_finished_parts(folder / "steps")
    # A part that has left the queue during this pass has a new spool file, and must be saved first.
    if set(spool.iterdir()) <= seen:
        for file in finished:
            if parts := read_lines(file):
                append_entry(folder / JOURNAL_NAME, join_parts(parts))
            file.unlink()
    for file in unstarted:
        file.unlink()


def _write_batch(settings: RecordsSettings, files: Sequence[Path]) -> set[Path]:
    """Returns the files that must wait."""
    spooled = {file: SpoolName.parse(file.name) for file in files}
    which = f"--jobs={','.join(attempt.job_id for attempt in spooled.values())}"
    queue, prices, waiting = list_jobs("--states=all", which), current_prices(), set()
    accounted: dict[tuple[str, str], SlurmJob] | None = None
    with suppress(SlurmError):
        accounted = {(job.id, job.start): job for job in list_attempts(which) if job.end.isdigit()}
    for file, attempt in spooled.items():
        queued = queue.get(attempt.job_id)
        job = queued if queued and queued.ended and queued.start == attempt.start else None
        if accounted is None:
            must_wait = not job
            file.touch()  # Once it is back, the database needs time to catch up.
        elif found := accounted.get((attempt.job_id, attempt.start)):
            job, must_wait = _complete(found, queued, attempt), False
        else:
            must_wait = time.time() < file.stat().st_mtime + _ACCOUNTING_SECONDS
        if must_wait or (queued and queued.state == "COMPLETING"):
            waiting.add(file)
            continue
        if job and not _is_housekeeping(job):
            try:
                _write_entry(settings, prices, job)
            except (ValueError, KeyError, TypeError) as error:
                print(f"No record for {file.name}: {error!r}", file=sys.stderr)
        file.unlink()
        shutil.rmtree(Path(settings["folder"], "steps", attempt.job_id), ignore_errors=True)
    return waiting


def _complete(job: SlurmJob, queued: SlurmJob | None, attempt: SpoolName) -> SlurmJob:
    """Accounting's row, with what it lacks."""
    if queued:  # The database alters quotes in a name.
        job = job._replace(name=queued.name, comment=queued.comment)
        job = job._replace(task_count=queued.task_count, cpus_per_task=queued.cpus_per_task)
    if job.ended:
        return job
    # It was put back in the queue. Each attempt was paid for, and has a record.
    return job._replace(state=attempt.state if attempt.state in END_STATES else "CANCELLED", exit_code="")


def _is_housekeeping(job: SlurmJob) -> bool:
    return (job.user, job.name) == (health.USER, health.JOB_NAME) or job.name == HOLDER_JOB


def _write_entry(settings: RecordsSettings, prices: Mapping[str, NodePrice], job: SlurmJob) -> None:
    folder = Path(settings["folder"])
    entry = make_entry(job, settings["pools"], prices, folder / "steps")
    if entry["said"].get("recovery.json"):
        save_part(folder / "steps", job, entry)
    else:
        append_entry(folder / JOURNAL_NAME, entry)
