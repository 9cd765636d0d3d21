"""Jobs by Slurm's ids, whoever submitted them and however."""

from __future__ import annotations

import os
import re
import shlex
import time
from contextlib import suppress

from hpcstack.node import slurm
from hpcstack.node.errors import NodeError
from hpcstack.node.protocol.jobs import EXIT_CODES, VERSION, StoredStatus
from hpcstack.node.supervisor.folder import JobFolder, find_job, jobs_by_age, pause
from hpcstack.node.supervisor.slurm_tasks import (
    Task,
    accounted_tasks,
    array_ranges,
    queued_tasks,
    summarize,
)

_RANGE = r"\d{1,7}(?:-\d{1,7}(?::[1-9]\d{0,6})?)?"
# No id of `run` looks so: those end in a hyphen and a number.
_SLURM_ID = re.compile(rf"([1-9]\d{{0,8}})(?:_\d+|\+\d+|_\[{_RANGE}(?:,{_RANGE})*(?:%\d+)?\])?", re.ASCII)
_IDS_AT_ONCE = 5000


class SlurmJob:
    """A job, or some tasks of one, of which hpcstack has no record."""

    def __init__(self, slurm_id: str) -> None:
        self.id, self.number = slurm_id, re.split(r"\D", slurm_id)[0]
        self.ranges = array_ranges(slurm_id)
        self.tasks: list[Task] = []

    def _asked_of(self, task: Task) -> list[int]:
        """The task's indices that the id names."""
        own = (index for some in array_ranges(task.id) for index in some)
        return [index for index in own if any(index in asked for asked in self.ranges)]

    def refresh(self, accounted: bool = False) -> None:
        """Tasks that have ended are kept when Slurm forgets them."""
        found = queued_tasks(f"--jobs={self.number}")
        if accounted and (not found or any("_" in task.id for task in found)):
            found = [*accounted_tasks(self.number), *found]
        tasks = {task.id: task for task in [*(task for task in self.tasks if task.ended), *found]}
        if self.ranges:
            # Each task has a number of its own too, and squeue would answer for that.
            own = (task for task in tasks.values() if task.id.startswith(f"{self.number}_"))
            tasks = {task.id: task for task in own if self._asked_of(task)}
        elif self.id != self.number:
            tasks = {name: task for name, task in tasks.items() if name == self.id}
        self.tasks = sorted(tasks.values(), key=lambda task: task.order)

    @property
    def status(self) -> StoredStatus:
        first = self.tasks[0]
        submitted = time.strftime("%Y-%m-%dT%H:%M:%S+00:00", time.gmtime(int(first.submitted or 0)))
        status = StoredStatus(version=VERSION, id=self.id, name=first.name, slurm_id=int(self.number))
        status.update({"submitted_at": submitted, "workdir": first.workdir, "hourly_usd": None})
        status.update({"params": {}, "inputs": [], "download": [], "buckets": [], "exit_code": None})
        status.update(summarize(self.tasks))
        status["finished"] = status["exit_code"] is not None
        return status

    def cancel(self, seconds: float) -> StoredStatus:
        """Waits that long for it to end."""
        status, live = self.status, [task for task in self.tasks if not task.ended]
        if not live:
            return status
        try:
            for target in self._targets(live):
                slurm.run("scancel", target)  # With --quiet it would hide a refusal.
        except slurm.SlurmError:
            if live[0].uid != str(os.getuid()):
                target = shlex.quote(re.sub(r"%\d+", "", self.id))
                raise NodeError(
                    f"Slurm job {self.id} is {live[0].user}'s, and Slurm does not let you cancel it. "
                    f"An admin can run `hpcstack ssh -- sudo scancel {target}`."
                ) from None
            self.refresh()
            if not all(task.ended for task in self.tasks):
                raise
        began = time.monotonic()
        while not all(task.ended for task in self.tasks):
            if time.monotonic() > began + seconds:
                return self.status
            pause(began)
            time.sleep((time.monotonic() - began) / 4)
            self.refresh()
        status = self.status if self.tasks else status
        status.update(
            {"state": "cancelled", "exit_code": EXIT_CODES["cancelled"], "finished": True, "detail": ""}
        )
        return status

    def _targets(self, live: list[Task]) -> list[str]:
        if not self.ranges:
            return [self.id]
        indices = sorted({index for task in live for index in self._asked_of(task)})
        chunks = (indices[start : start + _IDS_AT_ONCE] for start in range(0, len(indices), _IDS_AT_ONCE))
        return [f"{self.number}_[{','.join(map(str, chunk))}]" for chunk in chunks]


def look_up(word: str, to_cancel: bool = False) -> JobFolder | SlurmJob:
    """By an id of `run` or of Slurm. Unless it is to be cancelled, also by name or by a forgotten id."""
    if _SLURM_ID.fullmatch(word):
        with suppress(_Unknown):
            return _by_slurm_id(word, to_cancel)
    try:
        return find_job(word)
    except NodeError:
        jobs = jobs_by_age()
        if not to_cancel and word and (found := _by_name(word, jobs)):
            return found
        if named := [job.id for job in jobs if job.status["name"] == word]:
            raise NodeError(f"Jobs are cancelled by id. The latest named {word} is {named[-1]}.") from None
        if not _SLURM_ID.fullmatch(word):
            raise
    meant = next((f" For {job.id}, give that whole id." for job in jobs if job.path.name == word), "")
    raise NodeError(f"Slurm has no job {word}.{meant}")


class _Unknown(Exception):
    """Slurm has no job of that id."""


def _by_slurm_id(word: str, to_cancel: bool) -> JobFolder | SlurmJob:
    found = SlurmJob(word)
    found.refresh(accounted=not to_cancel)
    first = found.tasks[0] if found.tasks else None
    if first and first.uid != str(os.getuid()):
        return found
    for job in reversed(jobs_by_age()):
        if first and first.comment:
            is_it = first.comment == job.comment
        else:
            # Another cluster on this storage may have had the number, which only the controller can rule out.
            is_it = not (to_cancel or job.restored or (first and not first.ended)) and _had_id(
                job, word, first
            )
        # A job that recovers has other ids as time goes by, and each stands for the whole job.
        if is_it and (word == str(job.status["slurm_id"]) or not job.runs_script):
            return job
    if not first:
        raise _Unknown
    return found


def _had_id(job: JobFolder, word: str, task: Task | None) -> bool:
    return str(job.status["slurm_id"]) == word and (task is None or task.workdir == job.status["workdir"])


def _by_name(name: str, jobs: list[JobFolder]) -> JobFolder | SlurmJob | None:
    """This user's latest."""
    if named := [job for job in jobs if job.status["name"] == name]:
        return named[-1]
    with suppress(slurm.SlurmError, _Unknown):
        if tasks := queued_tasks(f"--user={os.getuid()}", f"--name={name}"):
            return _by_slurm_id(str(tasks[-1].order[0]), to_cancel=False)
    return None
