"""A recovering job from its first allocation to its end: observe, decide and act, round after round."""

from __future__ import annotations

import errno
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from hpcstack.node import slurm
from hpcstack.node.errors import NodeError
from hpcstack.node.intervals import next_interval
from hpcstack.node.processes import call
from hpcstack.node.protocol.jobs import Plan
from hpcstack.node.protocol.recovery import EVENTS, FIRST, INTERVAL, Role, Summary
from hpcstack.node.services.errand import errand_command
from hpcstack.node.supervisor.folder import TICK, JobFolder, replace_text
from hpcstack.node.supervisor.hooks import Hook
from hpcstack.node.supervisor.recovery.act import Executor
from hpcstack.node.supervisor.recovery.decide import decide
from hpcstack.node.supervisor.recovery.facts import Facts
from hpcstack.node.supervisor.recovery.observe import SLOW_POLL_SECONDS, Observer
from hpcstack.node.supervisor.recovery.own_checkpoints import OwnCheckpoints
from hpcstack.node.supervisor.recovery.reporting import report
from hpcstack.node.supervisor.recovery.state import Allocation, JobShape, RecoveryState
from hpcstack.node.supervisor.recovery.storage import RecoveryFiles

# The ranks may compute on while the head's view of shared storage is full or stale.
_PASSING_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.ESTALE, errno.EIO)


class RecoveryLoop:
    def __init__(self, job: JobFolder, plan: Plan, sbatch: list[str]) -> None:
        self.job, self.shape, self.files = job, JobShape.of(job.status, plan), RecoveryFiles(job)
        self.state = self.files.load()
        self.state.allocations[0].id = str(job.status["slurm_id"])
        settings = self.shape.settings["checkpoint"]
        self.own = OwnCheckpoints(settings, self.files.shared, job.workdir) if settings else None
        self.observer = Observer(self.shape, self.files, self.own)
        self.executor = Executor(self.observer, sbatch)

    def run(self) -> None:
        while not self.job.ended:
            try:
                if facts := self.observer.observe(self.state):
                    self.run_round(facts)
            except slurm.SlurmError as error:
                self.wait_out(f"Slurm does not answer: {error}")
            except OSError as error:
                if error.errno not in _PASSING_ERRORS:
                    raise
                self.wait_out(f"On the head: {error}")
            pause = TICK / 3 if time.monotonic() < self.observer.last_activity + 1 else TICK
            time.sleep(min(SLOW_POLL_SECONDS, pause + len(self.state.current()) / 200))

    def wait_out(self, trouble: str) -> None:
        with suppress(OSError):
            self.job.update_if_changed({"detail": trouble})
        time.sleep(SLOW_POLL_SECONDS)

    def run_round(self, facts: Facts) -> None:
        self.publish_interval(facts)
        decision = decide(self.shape, self.state, facts)
        for action in decision.before_saving:
            self.executor.act(action, decision.state, facts)
        self.state = decision.state
        self.files.save(self.state)
        try:
            for action in decision.after_saving:
                self.executor.act(action, self.state, facts)
        except slurm.SlurmError as error:
            report(self.files, self.state, facts, refusal=f"Slurm refuses a change to it: {error}")
            time.sleep(SLOW_POLL_SECONDS)
            return
        if not self.job.ended:
            report(self.files, self.state, facts, self.own.warning if self.own else "")

    def publish_interval(self, facts: Facts) -> None:
        settings, checkpoints = self.shape.settings, self.observer.events.checkpoints
        interval = settings["interval"]
        if interval == "auto":
            # Where there are copies in memory, the interval is theirs.
            timed = [event for event in checkpoints if event.get("to") == "memory"] or checkpoints
            interval = next_interval(
                [event["seconds"] for event in timed],
                settings["node_mtbi"] / self.shape.nodes,
                facts.seconds_used(self.state),
                len(self.job.status["recoveries"]),
            )
        if abs(interval - self.executor.interval) > self.executor.interval / 100:
            replace_text(self.files.shared / INTERVAL, f"{interval:.3f}\n")
            self.executor.interval = interval


class RecoveryHook(Hook):
    def sbatch_options(self) -> list[str]:
        """Sets up the first attempt, just before it is submitted."""
        files, settings = RecoveryFiles(self.job), self.plan["recovery"]
        if files.state_file.exists():  # It is being offered to another pool.
            return []
        files.shared.mkdir()
        (files.shared / EVENTS).touch()
        (self.job.path / "weights.sh").touch()
        first = Allocation(FIRST, Role.RESERVATION if settings["strategy"] == "adaptive" else Role.MAIN, 1)
        # A number alone could be another user's, or that of a job on an earlier cluster.
        state = RecoveryState(f"/dev/shm/hpcstack-{self.job.id}-{time.time_ns():x}", allocations=[first])
        files.create_folder(first, state, settings)
        files.write_summary(Summary(recoveries=[]))
        files.save(state)
        return []

    def on_end(self) -> None:
        files = RecoveryFiles(self.job)
        with suppress(slurm.SlurmError):
            self.job.cancel_in_slurm("--state=PENDING")
        if self.job.status["state"] == "completed":
            for folder in filter(Path.is_dir, files.shared.iterdir()):
                shutil.rmtree(folder, ignore_errors=True)
        if self.plan["recovery"]["strategy"] != "restart":
            _remove_copies_in_memory(files.load())


def _remove_copies_in_memory(state: RecoveryState) -> None:
    """Not through Slurm, where it would wait behind other jobs."""
    used = {node for allocation in state.allocations for node in allocation.nodes}
    with suppress(slurm.SlurmError):
        used &= {node.name for node in slurm.nodes() if not node.has("POWERED_DOWN")}

    def remove(node: str) -> None:
        with suppress(NodeError):
            call(*errand_command(node, "remove", state.memory), timeout=60)

    with ThreadPoolExecutor(32) as pool:
        list(pool.map(remove, used))
