"""Receiving a job: its folder, its uploads and its first supervisor."""

from __future__ import annotations

import json
import shlex
import tarfile
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

from hpcstack.node.errors import NodeError
from hpcstack.node.protocol.jobs import OUTPUT, PLAN, SCRIPT_FOLDER, VERSION, Marker, Submission
from hpcstack.node.supervisor import predecessors
from hpcstack.node.supervisor.folder import JobFolder, job_command, job_numbers, jobs_folder
from hpcstack.node.supervisor.process import start_supervisor
from hpcstack.node.supervisor.results import keep_earlier_results
from hpcstack.node.supervisor.workdir import extract, queue_behind, unfinished_jobs

_FIRST_MARKERS: dict[Marker, str] = {
    "outcome": "",
    "stop": "",
    "phases": "",
    "started": "",
    "fault": "\n",  # It has a block, in case the disk fills.
}


def receive(stream: IO[bytes]) -> JobFolder:
    """`stream` holds a `Submission`, then the uploads."""
    request: Submission = json.loads(stream.readline())
    began, named, files = time.monotonic(), request["record"]["workdir"], request["files"]
    others = unfinished_jobs(Path(named)) if named else []
    predecessors.leave_to_slurm(request["plan"])
    queue_behind(others, request)
    job = _new_folder()
    job_id = f"{request['record']['name']}-{job.path.name}"
    workdir = Path(named or Path.home() / "jobs" / job_id)
    if named:
        keep_earlier_results(str(workdir))
        # Again as it starts, since others may end there while it waits.
        files["keep.sh"] = shlex.join(job_command("keep-earlier-results", str(workdir)))
    if len(received := _unpack(stream, workdir, others)) != request["uploads"]:
        raise NodeError("The upload was cut short.")
    if "script" in request["plan"]:
        (job.path / SCRIPT_FOLDER).mkdir()
        job.write_marker("uploaded", json.dumps(received))
    for name, text in {**files, OUTPUT: "", PLAN: json.dumps(request["plan"])}.items():
        (job.path / name).write_bytes(text.encode(errors="surrogateescape"))
    for marker, text in _FIRST_MARKERS.items():
        job.write_marker(marker, text)
    job.record_phase("upload", began)
    job.status = request["record"]
    lock = job.lock()
    assert lock
    with lock:
        job.update(version=VERSION, id=job_id, workdir=str(workdir))
        start_supervisor(job)
    return job


def _new_folder() -> JobFolder:
    jobs_folder().mkdir(parents=True, exist_ok=True)
    while True:
        job = JobFolder(max(job_numbers(), default=0) + 1)
        with suppress(FileExistsError):
            job.path.mkdir(mode=0o700)
            return job


def _unpack(stream: IO[bytes], workdir: Path, others: list[JobFolder]) -> list[str]:
    """Returns the names of the files and folders."""
    workdir.mkdir(parents=True, exist_ok=True)
    received = []
    with tarfile.open(fileobj=stream, mode="r|") as archive:
        archive.extraction_filter = lambda member, _: member
        for member in archive:
            extract(archive, member, workdir, others)
            received.append(member.name)
    stream.read()
    return received
