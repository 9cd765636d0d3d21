"""The supervisor as a process: starting one, starting one again, and what follows if it fails."""

from __future__ import annotations

import os
import sys
import time
import traceback
from contextlib import suppress

from hpcstack.node import slurm
from hpcstack.node.protocol.jobs import EXIT_CODES, SUPERVISOR_LOG
from hpcstack.node.supervisor.folder import JobFolder
from hpcstack.node.supervisor.lifecycle import Supervisor

MAX_FAILURES = 3
"""In a row, that is with less than `_RECOVERED_SECONDS` between them."""
RETRY_SECONDS = 2.0
STORAGE_OUTAGE_SECONDS = 3600
"""How long errors of the file system are waited out, since the ranks may be computing all the while."""
_RECOVERED_SECONDS = 600


def revive(job: JobFolder) -> None:
    """Starts a supervisor for a job that is unfinished and has none."""
    lock = None if job.read()["finished"] else job.lock()
    if not lock:
        return
    with lock:
        if job.read()["finished"]:
            return
        if job.status["state"] == "preparing":
            _give_up(job, job.status["detail"] or "Its preparation was interrupted, as by a restart.")
        else:
            job.update()  # On a full disk this fails here, where the user hears of it.
            start_supervisor(job)


def start_supervisor(job: JobFolder) -> None:
    """The child inherits the caller's lock."""
    if os.fork():
        return
    try:
        os.setsid()
        null = os.open(os.devnull, os.O_RDWR)
        for descriptor in (0, 1, 2):
            os.dup2(null, descriptor)
        with suppress(OSError):  # The disk may be full.
            os.dup2(os.open(job.path / SUPERVISOR_LOG, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), 2)
        supervise(job)
    finally:
        os._exit(0)


def supervise(job: JobFolder) -> None:
    """Starts over from the job's folder after a failure, and ends the job if failures repeat."""
    failures, first_failed_at, failed_at = 0, 0.0, 0.0
    while True:
        try:
            return Supervisor(job).run()
        except Exception as error:
            failures = failures + 1 if time.monotonic() < failed_at + _RECOVERED_SECONDS else 1
            failed_at = time.monotonic()
            first_failed_at = failed_at if failures == 1 else first_failed_at
            outage = isinstance(error, OSError) and failed_at < first_failed_at + STORAGE_OUTAGE_SECONDS
            detail = f"Its supervisor failed: {error!r}. See {job.path / SUPERVISOR_LOG} on the head."
            if failures <= MAX_FAILURES:
                with suppress(OSError):
                    print(time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()), file=sys.stderr)
                    traceback.print_exc()
        # A preparation is not repeated: it may have submitted the job.
        if job.status["state"] == "preparing":
            return _give_up(job, detail)
        if failures >= MAX_FAILURES and (_is_stopped(job) or not (outage or _ends_by_itself(job))):
            return _give_up(job, detail)
        if not job.ended:
            with suppress(OSError):
                job.update_if_changed({"detail": detail})
        time.sleep(RETRY_SECONDS * min(failures, 5))


def _is_stopped(job: JobFolder) -> bool:
    with suppress(OSError):
        return bool(job.stop())
    return False


def _ends_by_itself(job: JobFolder) -> bool:
    """Then its computing is not thrown away for the supervisor's fault."""
    with suppress(OSError):  # Shared storage may be what fails.
        if job.ended or job.recovers:
            return False
    try:
        queued = job.in_slurm()
    except slurm.SlurmError:
        return True
    except Exception:  # What made the supervisor fail has struck here too.
        return False
    return bool(queued and not queued.ended and not queued.reason.startswith("JobHeld"))


def _give_up(job: JobFolder, detail: str) -> None:
    with suppress(slurm.SlurmError):
        job.cancel_in_slurm()
    if not job.status["exit_code"]:
        job.status.update({"state": "failed" if job.ended else "lost", "exit_code": EXIT_CODES["lost"]})
    job.status["detail"] = detail
    if job.status.get("slurm_id"):
        with suppress(Exception):  # Its plan may be what cannot be read.
            Supervisor(job).salvage()
    job.update(finished=True)
