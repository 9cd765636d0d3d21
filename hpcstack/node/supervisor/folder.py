"""A job's folder on shared storage. `protocol.jobs` says what is in it."""

from __future__ import annotations

import errno
import fcntl
import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING

from hpcstack.node import slurm
from hpcstack.node.errors import NodeError
from hpcstack.node.protocol import check_version
from hpcstack.node.protocol import jobs as protocol
from hpcstack.node.protocol.jobs import Marker, Outcome, Plan, State, StoredStatus
from hpcstack.node.protocol.recovery import STATE
from hpcstack.node.supervisor.mounts import moved_workdir

if TYPE_CHECKING:
    from typing import Unpack

TICK = 0.1


def pause(since: float) -> None:
    """Briefly just after something has happened, since more is then likely to."""
    time.sleep(min(TICK, 0.01 + (time.monotonic() - since) / 50))


def jobs_folder() -> Path:
    return Path.home() / protocol.JOBS


def job_numbers() -> list[int]:
    return sorted(int(path.name) for path in jobs_folder().glob("[0-9]*") if path.name.isdigit())


def read_jobs() -> Iterator[JobFolder]:
    """This user's, by number. Left out: one that is being submitted, is damaged, or is of a newer release."""
    for job in map(JobFolder, job_numbers()):
        try:
            job.read()
        except (OSError, ValueError, NodeError):
            continue
        yield job


def jobs_by_age() -> list[JobFolder]:
    """Oldest first. A restored job may have any number, but is older than the cluster's own jobs."""
    return sorted(
        read_jobs(), key=lambda job: (False, job.status["submitted_at"]) if job.restored else (True, "")
    )


def find_job(job_id: str) -> JobFolder:
    """The latest, if the id is empty."""
    if (number := job_id.rpartition("-")[2]).isdecimal():
        job = JobFolder(int(number))
        if (job.path / protocol.STATUS).exists() and job.read()["id"] == job_id:
            return job
    if not (jobs := jobs_by_age()):
        raise NodeError("No job has been run on this cluster.")
    if not job_id:
        return jobs[-1]
    raise NodeError(f"There is no job {job_id}. The latest are: {', '.join(job.id for job in jobs[:-6:-1])}.")


def job_command(*arguments: str) -> list[str]:
    """For a job's steps. A node that joins later may lack this version, so it is run from shared storage."""
    running = Path(sys.argv[0])
    shared = Path.home() / protocol.SHARED_PROGRAM.format(running.name.rpartition("-")[2])
    # A crash can leave a copy empty, and Python would run that with success.
    if not shared.exists() or shared.stat().st_size != running.stat().st_size:
        shared.parent.mkdir(parents=True, exist_ok=True)
        with Path(f"{shared}.{os.getpid()}").open("wb") as draft:
            draft.write(running.read_bytes())
            draft.flush()
            os.fsync(draft.fileno())
        Path(draft.name).replace(shared)
    return ["python3", "-IS", str(shared), "job", *arguments]


def replace_text(path: Path, text: str, spare: int = 0) -> None:
    """A crash leaves the old text or the new. `spare` spaces follow it, as room to grow on a full disk."""
    draft = path.with_suffix(".new")
    try:
        with draft.open("w") as new:
            new.write(text + " " * spare)
            new.flush()
            os.fsync(new.fileno())
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT) or not path.exists():
            raise
        draft.unlink(missing_ok=True)
        _overwrite(path, text.encode(), padded=bool(spare))
    else:
        draft.replace(path)


def _overwrite(path: Path, data: bytes, padded: bool) -> None:
    """In the blocks that the file has. It grows first, so that a failure cuts nothing."""
    with path.open("r+b") as file:
        size = file.seek(0, os.SEEK_END)
        file.write(b" " * (len(data) - size))
        file.flush()
        os.fsync(file.fileno())
        file.seek(0)
        file.write(data.ljust(size) if padded else data)
        file.truncate()


class JobFolder:
    def __init__(self, number: int) -> None:
        self.path = jobs_folder() / str(number)
        self.output = self.path / protocol.OUTPUT
        self.status: StoredStatus = {}
        """As last read or written."""

    @property
    def id(self) -> str:
        return self.status["id"]

    @property
    def workdir(self) -> Path:
        return Path(self.status["workdir"])

    @property
    def ended(self) -> bool:
        """Its results may still be on their way to a bucket."""
        return self.status["exit_code"] is not None

    @property
    def recovers(self) -> bool:
        """Once it has been submitted."""
        return (self.path / STATE).exists()

    @property
    def runs_script(self) -> bool:
        """Whether it is a user's own batch script, whose Slurm job has a name of the user's choice."""
        return (self.path / protocol.SCRIPT_FOLDER).exists()

    @property
    def comment(self) -> str:
        """That of each of its Slurm jobs."""
        return f"{slurm.COMMENT}{self.path}"

    @property
    def restored(self) -> bool:
        return "first_id" in self.status

    def read(self) -> StoredStatus:
        status: StoredStatus = json.loads((self.path / protocol.STATUS).read_text())
        check_version(status["version"], protocol.VERSION, self.path / protocol.STATUS)
        if status["finished"]:
            status.update(moved_workdir(status))
        self.status = status
        return status

    def update(self, **changes: Unpack[StoredStatus]) -> None:
        self.status.update(changes)
        replace_text(self.path / protocol.STATUS, json.dumps(self.status, indent=1), spare=1024)

    def update_if_changed(self, changes: StoredStatus) -> None:
        if any(self.status.get(key) != value for key, value in changes.items()):
            self.update(**changes)

    def conclude(self, **end: Unpack[StoredStatus]) -> None:
        """A job with a fault has not completed, whatever its steps said."""
        if (fault := self.fault()) and end["state"] == "completed":
            end["state"], end["exit_code"] = "failed", 1
        end["detail"] = f"{fault} {end['detail']}".strip()
        self.update(**end)

    def read_plan(self) -> Plan:
        plan: Plan = json.loads((self.path / protocol.PLAN).read_text())
        return plan

    def write_plan(self, plan: Plan) -> None:
        replace_text(self.path / protocol.PLAN, json.dumps(plan))

    def read_file(self, name: str) -> str:
        """Empty if the job has none of that name."""
        with suppress(FileNotFoundError):
            return (self.path / name).read_text(errors="replace")
        return ""

    def read_marker(self, name: Marker) -> str:
        return self.read_file(name)

    def write_marker(self, name: Marker, text: str = "") -> None:
        (self.path / name).write_text(text)

    def marked_at(self, name: Marker) -> int | None:
        """In nanoseconds, if it has been."""
        with suppress(FileNotFoundError):
            return (self.path / name).stat().st_mtime_ns
        return None

    def stop(self) -> State | None:
        """The state in which the job has been told to end."""
        return protocol.parse_stop(self.read_marker("stop"))

    def outcome(self) -> Outcome | None:
        """What the steps reported as they ended, if they got that far."""
        return Outcome.parse(self.read_marker("outcome"))

    def fault(self) -> str:
        return self.read_marker("fault").partition("\n")[0]

    def set_fault(self, text: str) -> None:
        with suppress(FileNotFoundError), (self.path / "fault").open("r+b") as file:
            file.write(os.fsencode(f"{text}\n"))

    def record_phase(self, phase: str, began: float) -> None:
        """For the run's record. steps.sh adds the phases in the allocation."""
        with suppress(OSError), (self.path / "phases").open("a") as phases:
            phases.write(f"{phase} {(time.monotonic() - began) * 1e6:.0f}\n")

    def lock(self) -> IO[str] | None:
        lock = (self.path / protocol.LOCK).open("w")
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.close()
            return None
        return lock

    def in_slurm(self, slurm_id: int | None = None) -> slurm.Job | None:
        """None once Slurm has forgotten it."""
        number = slurm_id or self.status["slurm_id"]
        if number and self.runs_script:
            tasks = [
                job for job in slurm.jobs("--states=all", f"--jobs={number}") if job.comment == self.comment
            ]
            return min(tasks, key=lambda task: task.ended, default=None)
        return slurm.find_jobs(number, self.id).get(str(number)) if number else None

    def cancel_in_slurm(self, *options: str) -> None:
        """All its Slurm jobs, also one that was submitted and never put on record."""
        user = f"--user={os.getuid()}"
        if not self.runs_script:
            slurm.cancel(user, f"--name={self.id}", *options)
        elif ids := {job.id.partition("_")[0] for job in slurm.jobs(user) if job.comment == self.comment}:
            slurm.cancel(*options, *ids)
