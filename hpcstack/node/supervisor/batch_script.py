"""Submitting a user's own batch script, and watching it until each of its tasks has ended."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from hpcstack.node import slurm
from hpcstack.node.prices import current_prices, find_node_share
from hpcstack.node.protocol.jobs import ENDED_TASKS, EXIT_CODES, SCRIPT_FOLDER, ScriptPlan, StoredStatus
from hpcstack.node.spans import covered
from hpcstack.node.supervisor.folder import JobFolder
from hpcstack.node.supervisor.sbatch import submit_job
from hpcstack.node.supervisor.script_output import OutputCopier, stat_output
from hpcstack.node.supervisor.settling import has_step_out_of_memory
from hpcstack.node.supervisor.slurm_tasks import (
    Task,
    accounted_tasks,
    output_files,
    queued_tasks,
    requeued_attempts,
    summarize,
)

_SLOWEST_POLL_SECONDS = 5
_COPY_SECONDS = 0.25
_CLOCK_SLACK_SECONDS = 300


def submit_script(job: JobFolder, options: Sequence[str], script: ScriptPlan) -> int:
    """From a login shell in the working folder, whose environment the job inherits as it would a person's."""
    path = job.path / SCRIPT_FOLDER / script["name"]
    return submit_job(
        job, [*options, f"--comment={job.comment}", str(path), *script["arguments"]], login=True
    )


class ScriptWatcher:
    """Keeps the tasks that have ended, since Slurm may forget an array's first before its last starts."""

    def __init__(self, job: JobFolder, script: ScriptPlan) -> None:
        self.job, self.prices, self.output = job, script["hourly_usd"], OutputCopier(job)
        self.number = job.status["slurm_id"] or 0
        self.live: dict[str, Task] = {}
        self.ended: dict[str, Task] = {}
        self.unaccounted: dict[str, Task] = {}
        """Those that were running, and that Slurm forgot before they were seen to end."""
        for line in job.read_file(ENDED_TASKS).splitlines():
            with suppress(ValueError):  # A crash cut it short.
                task = Task(*json.loads(line))
                self.ended[task.id] = task

    def run(self) -> None:
        job, last_activity = self.job, time.monotonic()
        while True:
            stop, asked_at = job.stop(), time.monotonic()
            try:
                if self._poll():
                    last_activity = asked_at
                if not self.live:
                    return self._conclude()
                if stop and any(task.state != "COMPLETING" for task in self.live.values()):
                    slurm.cancel(self.number)
                    last_activity = asked_at
                job.update_if_changed(summarize(self._tasks()))
            except slurm.SlurmError as error:
                job.update_if_changed({"detail": f"Slurm does not answer: {error}"})
            now = time.monotonic()
            # A large array is slow to list, and must not keep the controller busy.
            wait = max(4 * (now - asked_at), min(_SLOWEST_POLL_SECONDS, 0.1 + (now - last_activity) / 4))
            while time.monotonic() < now + wait and job.stop() == stop:
                self.output.copy(self.live.values())
                self.output.save()
                time.sleep(min(wait, _COPY_SECONDS * (1 + len(self.live) / 100)))

    def _tasks(self) -> list[Task]:
        return sorted([*self.ended.values(), *self.live.values()], key=lambda task: task.order)

    def _poll(self) -> bool:
        """Whether any task's state has changed."""
        # Slurm may have given the number to another job.
        found = {t.id: t for t in queued_tasks(f"--jobs={self.number}") if t.comment == self.job.comment}
        before, self.live = self.live, {task.id: task for task in found.values() if not task.ended}
        self.unaccounted.update((t.id, t) for t in before.values() if t.started and t.id not in found)
        for requeued in self.live.keys() & self.ended.keys():
            del self.ended[requeued]
        self._keep([task for task in found.values() if task.ended and task.id not in self.ended])
        return [(t.id, t.state) for t in before.values()] != [(t.id, t.state) for t in self.live.values()]

    def _keep(self, tasks: Sequence[Task]) -> None:
        if not tasks:
            return
        if self.job.status["state"] == "pending" and any(task.started for task in tasks):
            self.job.update(state="running", detail="")  # Followers hear of it before its output.
        self.output.copy(tasks)
        self.ended.update((task.id, task) for task in tasks)
        with suppress(OSError), (self.job.path / ENDED_TASKS).open("a") as file:
            file.write("".join(f"\n{json.dumps(task)}" for task in tasks))
        self.output.save(ended=tasks)

    def _conclude(self) -> None:
        job, seen = self.job, [*self.ended.values(), *self.unaccounted.values()]
        # Accounting may keep no comments, and an earlier controller may have given the same number.
        since = self.output.uploaded_at / 1e9 - _CLOCK_SLACK_SECONDS
        if self.unaccounted or len(seen) != 1 or "_" in seen[0].id:
            own = (task for task in accounted_tasks(self.number) if int(task.submitted or 0) >= since)
            if seen:  # Before 24.05 it keeps no output files either.
                own = (task._replace(stdout=seen[0].stdout, stderr=seen[0].stderr) for task in own)
            self._keep([task for task in own if task.started and task.id not in self.ended])
        self.output.copy(task for task in self.unaccounted.values() if task.id not in self.ended)
        if not self.ended or self.unaccounted.keys() - self.ended.keys():
            state = job.stop() or "lost"
            detail = "Slurm no longer knows how it ended."
            return job.conclude(state=state, exit_code=EXIT_CODES[state], detail=detail)
        failed = next((task for task in self._tasks() if task.state != "COMPLETED"), None)
        if failed and failed.state == "FAILED" and has_step_out_of_memory(failed.id, job.comment):
            self.ended[failed.id] = failed._replace(state="OUT_OF_MEMORY")
        tasks = self._tasks()
        end = summarize(tasks)
        # Slurm keeps no trace of an array's tasks that were cancelled as they waited.
        if (stop := job.stop()) and (end["state"] != "completed" or "_" in tasks[0].id):
            end["state"], end["exit_code"] = stop, EXIT_CODES[stop]
        end["detail"] = f"{end['detail']} {_describe_absent_output(tasks[0])}".strip()
        attempts = [*requeued_attempts(self.number, self.ended, since), *tasks]
        end["seconds"] = seconds = covered(task.span for task in attempts)
        end.update(_price(attempts, self.prices, seconds))
        job.conclude(**end)


def _describe_absent_output(task: Task) -> str:
    path = output_files(task)[0]
    with suppress(OSError):
        if not task.started or stat_output(path) or path.exists():
            return ""
    return f"The head finds no {path}. Output needs a folder that exists, on shared storage."


def _price(tasks: Sequence[Task], hourly_usd: Mapping[str, float | None], seconds: float) -> StoredStatus:
    """Each task pays for its share of its nodes. The price is the mean over the time in which any ran."""
    nodes, total = current_prices(), 0.0
    for task in tasks:
        hosts = slurm.expand_hostlist(task.hostlist)
        prices = [hourly_usd.get(host.rpartition("-")[0]) for host in hosts]
        if None in prices:
            return {"hourly_usd": None}
        share = find_node_share(task.tres, task.hostlist, nodes)
        total += sum(filter(None, prices)) * share * (task.span[1] - task.span[0])
    return {"hourly_usd": total / seconds if seconds else 0}
