"""The output of a job of plain `sbatch`, read from its own files with the caller's rights."""

from __future__ import annotations

import base64
import os
import time
from pathlib import Path

from hpcstack.node.errors import NodeError
from hpcstack.node.protocol import send
from hpcstack.node.protocol.jobs import FollowMessage
from hpcstack.node.supervisor.script_output import stat_output
from hpcstack.node.supervisor.slurm_ids import SlurmJob
from hpcstack.node.supervisor.slurm_tasks import output_files

_SLOWEST_POLL_SECONDS = 5
_READ_SECONDS = 0.25


class LogSender:
    """One file after another, each whole before the next, so that an offset means the same to every call."""

    def __init__(self, job: SlurmJob, offset: int) -> None:
        self.job, self.to_skip = job, offset
        self.positions: dict[Path, int] = {}
        self.done: set[str] = set()
        self.troubles: dict[Path, str] = {}

    def run(self, until_end: bool) -> None:
        job, began, sent = self.job, time.monotonic(), None
        while True:
            status = job.status
            if status != sent and not status["finished"]:
                send(FollowMessage(record=(sent := status)))
            if status["finished"] or not until_end:
                self._send_files(wait=False)
                break
            send(FollowMessage())  # A write is what tells this process that its client has gone.
            wake = time.monotonic() + min(_SLOWEST_POLL_SECONDS, (time.monotonic() - began) / 4)
            while time.monotonic() < wake:
                self._send_files(wait=True)
                time.sleep(_READ_SECONDS)
            job.refresh()
            if not job.tasks:
                raise NodeError(f"Slurm no longer has the job {job.id}.")
        trouble = next(iter(self.troubles.values()), "")
        if trouble and not self.positions:
            raise NodeError(f"Slurm job {job.id} ({status['state']}): {trouble}")
        status["detail"] = f"{status['detail']} {trouble}".strip()
        send(FollowMessage(record=status, last=True))

    def _send_files(self, wait: bool) -> None:
        for task in self.job.tasks:
            if task.id in self.done:
                continue
            # The parts of a hetjob have one script, and its first has the output.
            files = output_files(task) if task.started and task.id.partition("+")[2] in ("", "0") else []
            for path in files[:1] if wait and not task.ended else files:
                self._send_file(path, task.user)
            if task.ended:
                self.done.add(task.id)
            elif wait:
                return

    def _send_file(self, path: Path, owner: str) -> None:
        try:
            if not stat_output(path):
                self.troubles[path] = (
                    f"The head finds no {path}. The output was moved, is on a node's own disk, "
                    "or went to the terminal of srun or salloc."
                )
                return
            file = path.open("rb")
        except PermissionError:
            self.troubles[path] = (
                f"Its output is {owner}'s, and you may not read {path}. An admin can, with sudo."
            )
            return
        self.troubles.pop(path, None)
        with file:
            size, position = file.seek(0, os.SEEK_END), self.positions.get(path, 0)
            position = position if position <= size else 0
            skipped = min(self.to_skip, size - position)
            self.to_skip -= skipped
            file.seek(position + skipped)
            while file.tell() < size and (chunk := file.read(1 << 16)):
                send(FollowMessage(output=base64.b64encode(chunk).decode()))
            self.positions[path] = file.tell()
