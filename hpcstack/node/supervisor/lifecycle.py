"""Carrying one job from its upload to its end."""

from __future__ import annotations

import os
import signal
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from hpcstack.node.errors import NodeError
from hpcstack.node.processes import call
from hpcstack.node.protocol.jobs import EXIT_CODES, HookName, StoredStatus
from hpcstack.node.supervisor import offers, predecessors
from hpcstack.node.supervisor.buckets import store_in_bucket
from hpcstack.node.supervisor.disk_space import watch_disk
from hpcstack.node.supervisor.folder import JobFolder, pause
from hpcstack.node.supervisor.hooks import Hook
from hpcstack.node.supervisor.results import find_results
from hpcstack.node.supervisor.sbatch import submit_job
from hpcstack.node.supervisor.settling import settle
from hpcstack.node.supervisor.single_allocation import watch_allocation


class Ended(Exception):
    """The job is over, through a step on the head."""

    def __init__(self, end: StoredStatus) -> None:
        self.end = end


def _failure(step: str, detail: str = "", exit_code: int = 125) -> Ended:
    return Ended({"state": "failed", "step": step, "detail": detail, "exit_code": exit_code})


def _hook_class(name: HookName) -> type[Hook]:
    """The archive has no bytecode, so a job pays for each module that is imported."""
    if name == "recovery":
        from hpcstack.node.supervisor.recovery.loop import RecoveryHook

        return RecoveryHook
    if name == "scratch":
        from hpcstack.node.supervisor.scratch import ScratchHook

        return ScratchHook
    if name == "sharing":
        from hpcstack.node.supervisor.sharing import SharingHook

        return SharingHook
    return offers.OffersHook


@cache
def _start_disk_watchers(job: JobFolder) -> None:
    """Once, however often the supervisor starts over."""
    for path in (job.output, job.workdir):
        threading.Thread(target=watch_disk, args=[job, path], daemon=True).start()


class Supervisor:
    def __init__(self, job: JobFolder) -> None:
        self.job, self.plan = job, job.read_plan()
        self.steps = [str(job.path / "steps.sh"), str(job.path), str(job.workdir)]
        self.hooks = [_hook_class(name)(job, self.plan) for name in self.plan.get("hooks", [])]

    def run(self) -> None:
        job = self.job
        try:
            if job.status["state"] == "pending":
                for hook in self.hooks:
                    hook.on_takeover()
            elif job.status["state"] == "preparing":
                self.prepare()
                self.submit()
            if not job.ended:
                self.watch()
            settle(job)
            for hook in self.hooks:
                hook.on_end()
            self.store_results()
        except Ended as ended:
            job.update(**ended.end)
        job.update(finished=True)

    def salvage(self) -> None:
        """For a job that is given up: each part of its end gets one try, whatever becomes of the others."""
        for part in (*(hook.on_end for hook in self.hooks), self.store_results):
            with suppress(Exception):
                part()

    def watch(self) -> None:
        job, plan = self.job, self.plan
        _start_disk_watchers(job)
        predecessors.release_when_due(job, plan)
        if "offers" in plan:
            offers.settle(job, plan, self.offer)
        if "script" in plan:
            from hpcstack.node.supervisor.batch_script import ScriptWatcher  # as in _hook_class

            ScriptWatcher(job, plan["script"]).run()
        elif "recovery" in plan:
            from hpcstack.node.supervisor.recovery.loop import RecoveryLoop  # as in _hook_class

            RecoveryLoop(job, plan, self.sbatch_arguments()).run()
        else:
            watch_allocation(job, plan["time_limit"])

    def run_step(self, step: str, argv: list[str], env: dict[str, str], stoppable: bool = True) -> int:
        """On the head, with its output in the job's."""
        self.job.update(step=step)
        began = time.monotonic()
        with self.job.output.open("ab") as log:
            try:
                child = subprocess.Popen(
                    argv, stdout=log, stderr=log, env={**os.environ, **env}, start_new_session=True
                )
            except FileNotFoundError:
                log.write(f"{argv[0]} is not installed on the head. `hpcstack apply` installs it.\n".encode())
                return 127
        while child.poll() is None:
            if stoppable and self.job.stop():
                os.killpg(child.pid, signal.SIGKILL)
                raise Ended({"state": "cancelled", "exit_code": EXIT_CODES["cancelled"]})
            pause(began)
        self.job.record_phase(step, began)
        return child.returncode

    def prepare(self) -> None:
        job = self.job
        for step in self.plan["steps"]:
            try:
                call("bash", "-O", "extglob", "-n", str(job.path / f"{step}.sh"))
            except NodeError as error:
                raise _failure(step, str(error).replace(f"{job.path}/", ""), 2) from None
        for source in self.plan["fetch"]:
            target = job.workdir / source["name"]
            argv = ["rclone", "--quiet", "copyto", source["remote"], str(target)]
            if self.run_step("upload", argv, source["env"]):
                raise _failure("upload", f"The head could not fetch {source['url']}.")
            if not target.exists():
                raise _failure("upload", f"There is nothing at {source['url']}.")
        if self.plan["on_head"]:
            self.build()

    def build(self) -> None:
        from hpcstack.node.supervisor.reaper import run_contained  # as in _hook_class

        job, began = self.job, time.monotonic()
        job.update(step="build")
        with job.output.open("ab") as log:
            status = run_contained(["bash", "-l", *self.steps, *self.plan["on_head"]], log, job.stop)
        if job.stop():
            raise Ended({"state": "cancelled", "exit_code": EXIT_CODES["cancelled"]})
        job.record_phase("build", began)
        if status:
            outcome = job.outcome()
            raise _failure(outcome.step if outcome else "build", job.fault(), status)
        job.write_marker("outcome", "")

    def sbatch_arguments(self, *more: str) -> list[str]:
        job = self.job
        return [
            *("--no-requeue", "--open-mode=append", f"--job-name={job.id}"),
            *(f"--output={job.output}", f"--chdir={job.workdir}", *self.plan["sbatch"]),
            f"--comment={job.comment}",
            *(*more, *self.steps, *self.plan["in_allocation"]),
        ]

    def submit(self) -> None:
        try:
            options = [option for hook in self.hooks for option in hook.sbatch_options()]
            options += predecessors.sbatch_options(self.plan)
            if "script" in self.plan:
                from hpcstack.node.supervisor.batch_script import submit_script  # as in _hook_class

                slurm_id = submit_script(self.job, [*self.plan["sbatch"], *options], self.plan["script"])
            else:
                slurm_id = submit_job(self.job, self.sbatch_arguments(*options))
        except (NodeError, OSError) as error:
            raise _failure("submission", str(error)) from None
        self.job.update(state="pending", step=None, slurm_id=slurm_id)

    def offer(self) -> int | None:
        """To one more pool. If Slurm refuses, the pools that it did accept can still run the job."""
        try:
            self.submit()
        except Ended:
            return None
        return self.job.status["slurm_id"]

    def store_results(self) -> None:
        job = self.job
        if not self.plan["store"]:
            return
        try:
            folder, found, missing, _ = find_results(job)
        except PermissionError as error:
            detail = f"The head stored no results, since {error.filename} cannot be read."
            if job.status["state"] == "completed":
                raise _failure("download", detail) from None
            return job.update(detail=f"{job.status['detail']} {detail}".strip())
        step, notes = job.status["step"], {}
        # Not on shared storage, which may be full.
        with tempfile.TemporaryDirectory() as scratch:
            listing = Path(scratch, "results")
            listing.write_bytes(
                b"".join(os.fsencode(name) + b"\n" for name in found if found[name].is_file())
            )
            for target in self.plan["store"]:
                run = partial(self.run_step, "download", env=target["env"], stoppable=False)
                notes[target["url"]] = store_in_bucket(job, folder, listing, target, run)
        failed = [url for url, note in notes.items() if note is None]
        detail = f"The head could not store the results in {', '.join(failed)}." if failed else ""
        if failed and job.status["state"] == "completed":
            raise _failure("download", detail)
        job.update(
            step=step,
            detail=detail or job.status["detail"],
            missing=missing,
            stored=not failed,
            stored_note=" ".join(filter(None, notes.values())),
        )
