"""Asking the node program on the head about jobs."""

import base64
import json
import os
import tarfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Protocol, cast

from hpcstack.errors import HpcstackError
from hpcstack.jobs import downloads, uploads
from hpcstack.jobs.earlier import Earlier
from hpcstack.jobs.pools import Pools, pools_of
from hpcstack.jobs.request import Request
from hpcstack.jobs.status import JobStatus
from hpcstack.node import slurm
from hpcstack.node.protocol import jobs as protocol
from hpcstack.node.protocol.jobs import Until
from hpcstack.spec.models import HEAD
from hpcstack.tools.node_program import NodeProgram
from hpcstack.tools.ssh import Ssh, Unreachable

RECONNECT_ATTEMPTS = 40


class Listener(Protocol):
    def output(self, data: bytes) -> None: ...
    def changed(self, record: JobStatus) -> None: ...
    def disconnected(self) -> None: ...


class Head:
    def __init__(self, ssh: Ssh) -> None:
        self.ssh, self.program = ssh, NodeProgram(ssh, HEAD)
        self._offsets: dict[str, int] = {}

    def _status(self, *arguments: str, stdin: bytes | IO[bytes] = b"") -> JobStatus:
        answer: protocol.StatusAnswer = self.program.ask("job", *arguments, stdin=stdin)
        return JobStatus.model_validate(answer["record"])

    def _stream(self, arguments: list[str], on_output: Callable[[bytes], object]) -> tuple[int, str]:
        self.program.ensure()
        return self.ssh.stream(HEAD, self.program.argv("job", *arguments), on_output)

    def journal(self, positions: dict[str, int]) -> protocol.JournalPage:
        page: protocol.JournalPage = self.program.ask(
            "job", "read-journal", json.dumps(positions), timeout=60
        )
        return page

    def has_image(self, reference: str) -> bool:
        return self.ssh.run(HEAD, ["hpcstack-container", "prepare", reference]).returncode == 0

    def pools(self) -> Pools:
        answer: protocol.NodesAnswer = self.program.ask("job", "nodes")
        return pools_of(slurm.Node(*row) for row in answer["nodes"])

    def record(self, job_id: str | None) -> JobStatus:
        """The latest job's, if no id is given."""
        return self._status("show", job_id or "")

    def records(self) -> list[JobStatus]:
        """Of all this user's jobs, oldest first."""
        answer: protocol.ListAnswer = self.program.ask("job", "list-jobs")
        return list(map(JobStatus.model_validate, answer["records"]))

    def cancel(self, job_id: str) -> JobStatus:
        """Waits up to a minute for the job to end."""
        return self._status("cancel", job_id)

    def submit(self, request: Request) -> tuple[JobStatus, list[str]]:
        """Once this returns, the job needs us no more. Also gives the scripts whose line ends were mended."""
        status = cast(protocol.StoredStatus, request.record.model_dump())
        header = protocol.Submission(
            record=status, plan=request.plan, files=request.files, uploads=len(request.uploads)
        )
        mended: list[str] = []
        answers = []

        def send(pipe: IO[bytes]) -> None:
            pipe.write(json.dumps(header).encode() + b"\n")
            mended.extend(uploads.pack(request.uploads, pipe))

        _pipe(send, lambda pipe: answers.append(self._status("submit", stdin=pipe)))
        return answers[0], mended

    def follow(self, job_id: str, until: Until, listener: Listener) -> JobStatus:
        """Hands over each byte of output once, however often the connection drops."""
        feed, failures = _Feed(listener, self._offsets.get(job_id, 0)), 0
        while True:
            feed.partial, feed.heard = b"", False
            trouble = Unreachable(HEAD, "the connection was lost.")
            try:
                status, errors = self._stream(["follow", job_id, str(feed.offset), until], feed.take)
            except Unreachable as error:
                status, errors, trouble = None, "", error
            if feed.last:
                self._offsets[job_id] = feed.offset
                return feed.last
            if status == 1:
                raise HpcstackError(errors or f"The head could not follow {job_id}.")
            failures = 1 if feed.heard else failures + 1
            if trouble.key_changed or failures > RECONNECT_ATTEMPTS:
                hint = (
                    f"The job does not need this connection. `hpcstack logs {job_id} --follow` returns to it."
                )
                raise HpcstackError(trouble.message, hint)
            if failures == 1:
                listener.disconnected()
            time.sleep(min(2 ** (failures - 2), 15))

    def download(self, record: JobStatus, folder: Path, earlier: Earlier) -> downloads.Downloaded:
        done = downloads.Downloaded()

        def fetch(pipe: IO[bytes]) -> None:
            status, errors = self._stream(["results", record.id], pipe.write)
            if status:
                raise HpcstackError(errors or "The head did not send them all.")

        def unpack(pipe: IO[bytes]) -> None:
            header: protocol.ResultsHeader = json.loads(pipe.readline())
            done.missing, done.overwritten = header["missing"], header["overwritten"]
            downloads.unpack(pipe, folder, record, earlier, done)
            pipe.read()

        try:
            _pipe(fetch, unpack)
        except (OSError, tarfile.TarError, HpcstackError) as error:
            hint = f"They are still in {record.workdir}. `hpcstack download {record.id}` tries again."
            why = getattr(error, "strerror", None) or error
            raise HpcstackError(
                f"Cannot download the results of {record.id} to {folder}: {why}", hint
            ) from None
        if record.finished and not (record.workdir or "").endswith(f"/jobs/{record.id}"):
            with suppress(HpcstackError):
                self.program.ask("job", "mark-downloaded", record.id)
        return done


@dataclass
class _Feed:
    """The messages of `job follow`, a line of JSON each."""

    listener: Listener
    offset: int = 0
    partial: bytes = b""
    heard: bool = False
    last: JobStatus | None = None

    def take(self, chunk: bytes) -> None:
        *lines, self.partial = (self.partial + chunk).split(b"\n")
        for line in lines:
            message: protocol.FollowMessage = json.loads(line)
            self.heard = True
            if "output" in message:
                data = base64.b64decode(message["output"])
                self.listener.output(data)
                self.offset += len(data)
            elif "last" in message:
                self.last = JobStatus.model_validate(message["record"])
            elif "record" in message:
                self.listener.changed(JobStatus.model_validate(message["record"]))


def _pipe(write: Callable[[IO[bytes]], object], read: Callable[[IO[bytes]], object]) -> None:
    """Join two halves of a transfer with no copy on disk. If both fail, the writer's error is the cause."""
    source, sink = os.pipe()

    def writer() -> None:
        with suppress(BrokenPipeError), os.fdopen(sink, "wb") as stream:
            write(stream)

    with ThreadPoolExecutor(1) as pool:
        written = pool.submit(writer)
        try:
            with os.fdopen(source, "rb") as stream:
                read(stream)
        except Exception:
            written.result()
            raise
        written.result()
