"""The hook of `scratch`: sends a job to the nodes that hold its inputs, and fetches outputs that it left."""

from __future__ import annotations

import json
import os
import shlex
import shutil
import subprocess
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from hpcstack.node import slurm
from hpcstack.node.errors import NodeError
from hpcstack.node.protocol import records
from hpcstack.node.protocol import scratch as protocol
from hpcstack.node.services.errand import errand_command
from hpcstack.node.supervisor.folder import JobFolder
from hpcstack.node.supervisor.hooks import Hook

PREFERENCE_SECONDS = 3
LONG_COPY_SECONDS = 15
"""More than SSH waits for a node that is gone, which a job for it would bring back."""


def cached_bytes(node: str, paths: list[Path]) -> int:
    """How much of those inputs a node says that it has for this user."""
    try:
        folder = Path(records.read_settings()["folder"]).with_name("scratch")
        holdings: protocol.Holdings = json.loads((folder / f"{node}.json").read_bytes())
    except (OSError, ValueError, NodeError):
        return 0
    if holdings["version"] != protocol.VERSION:
        return 0
    return sum(holdings["inputs"].get(protocol.source_key(os.getuid(), path), 0) for path in paths)


def free_nodes(pool: str, cpus: int) -> list[str]:
    running = (
        node for node in slurm.nodes() if node.takes_jobs and not (node.powered_down or node.powering_up)
    )
    open_ = (node for node in running if node.is_in(pool) and node.word in ("idle", "mixed"))
    return [node.name for node in open_ if node.cpus - node.allocated_cpus >= cpus]


def drop_preference(job: JobFolder) -> None:
    """Slurm knows only nodes that a job must have, so one that did not get them at once is freed of them."""
    while job.status["state"] in ("preparing", "pending"):
        time.sleep(PREFERENCE_SECONDS)
        with suppress(slurm.SlurmError):
            if job.status["state"] == "pending" and (slurm_id := job.status["slurm_id"]):
                return slurm.update_job(slurm_id, "ReqNodeList=")


@contextmanager
def keeping_busy(node: str, folder: str, account: list[str]) -> Iterator[None]:
    """A Slurm job that waits for the copy's lock, so that an elastic node is not taken to be idle."""
    holder = None
    with suppress(slurm.SlurmError):
        pool = node.rpartition("-")[0]
        where = [f"--partition={pool}", f"--nodelist={node}", "--chdir=/", "--output=/dev/null", *account]
        wait = shlex.join(["flock", f"{folder}/{protocol.FOLDER_LOCK}", "true"])
        holder = slurm.submit(f"--job-name={protocol.HOLDER_JOB}", "--no-requeue", *where, "--wrap", wait)
    try:
        yield
    finally:
        with suppress(slurm.SlurmError):
            if holder:
                slurm.cancel(holder)


def fetch_outputs(note: Path, account: list[str]) -> bytes:
    """From the node that left the note. Returns what the copy printed."""
    unsaved: protocol.NodeNote = json.loads(note.read_bytes())
    command = errand_command(note.stem, "save-scratch", unsaved["folder"])
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as copy:
        with suppress(subprocess.TimeoutExpired):
            return copy.communicate(timeout=LONG_COPY_SECONDS)[0]
        with keeping_busy(note.stem, unsaved["folder"], account):
            return copy.communicate()[0]


class ScratchHook(Hook):
    def sbatch_options(self) -> list[str]:
        status, plan = self.job.status, self.plan
        asked = {name: value for name, _, value in (option.partition("=") for option in plan["sbatch"])}
        inputs = plan["scratch"]["inputs"].values()
        # Where something else chooses the nodes, it has the last word.
        if (
            asked.get("--partition") != status["pool"]
            or asked.keys() & {"--nodelist", "--nodefile", "--exclude", "--constraint", "--reservation"}
            or plan.get("offers")
            or not inputs
        ):
            return []
        try:
            free = free_nodes(status["pool"], status["ranks_per_node"] * status["threads_per_rank"])
        except slurm.SlurmError:
            return []
        paths = [self.job.workdir / os.path.expanduser(path) for path in inputs]  # noqa: PTH111
        sizes = {name: size for name in free if (size := cached_bytes(name, paths))}
        best = sorted(sizes, key=lambda name: -sizes[name])[: status["nodes"]]
        if not best or len(free) < status["nodes"]:
            return []
        self.job.write_marker("preferred")
        self.on_takeover()
        return [f"--nodelist={','.join(best)}"]

    def on_takeover(self) -> None:
        if self.job.marked_at("preferred") is not None:
            threading.Thread(target=drop_preference, args=[self.job], daemon=True).start()

    def on_end(self) -> None:
        """A job that failed, was cancelled or ran out of time has not run all of its step `unstage`."""
        job, notes = self.job, self.job.path / protocol.NOTES
        account = [option for option in self.plan["sbatch"] if option.startswith("--account=")]
        with ThreadPoolExecutor(32) as pool, suppress(OSError):  # Shared storage may be full.
            printed = b"".join(
                pool.map(partial(fetch_outputs, account=account), sorted(notes.glob("*.json")))
            )
            with job.output.open("ab") as log:
                log.write(printed)
        if not (left := sorted(note.stem for note in notes.glob("*.json"))):
            return shutil.rmtree(notes, ignore_errors=True)
        detail = (
            f"Its outputs on {', '.join(left[:5])} could not be copied back. "
            f"If the node is still there, `srun -w {left[0]} hpcstack-scratch status` shows them."
        )
        if not job.status["exit_code"]:
            job.status.update({"state": "failed", "step": "unstage", "exit_code": 1})
        job.update(detail=f"{job.status['detail']} {detail}".strip())
