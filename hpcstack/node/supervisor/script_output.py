"""Copying what a batch script writes, from wherever its #SBATCH lines send it, into the job's own output."""

from __future__ import annotations

import json
import os
import re
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from hpcstack.node.protocol.jobs import COPIED
from hpcstack.node.supervisor.folder import JobFolder, replace_text
from hpcstack.node.supervisor.slurm_tasks import Task, output_files

MAX_BYTES = 256 << 20
_BLOCK = 1 << 20


def stat_output(path: Path) -> os.stat_result | None:
    """None unless it is a plain file: not /dev/null, nor a pipe that would block."""
    with suppress(FileNotFoundError, NotADirectoryError):
        if not path.exists():
            # An NFS client remembers that a file was absent, until its folder is opened again.
            os.close(os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY | os.O_NONBLOCK))
        return found if stat.S_ISREG((found := path.stat()).st_mode) else None
    return None


class OutputCopier:
    def __init__(self, job: JobFolder) -> None:
        self.job, self.uploaded_at = job, job.marked_at("uploaded") or 0
        self.offsets: dict[str, int] = json.loads(job.read_file(COPIED) or "{}")
        self._saved = dict(self.offsets)

    def copy(self, tasks: Iterable[Task]) -> None:
        """What is new. An array's tasks give whole lines until they end, so that their lines do not mix."""
        for task in tasks:
            files = output_files(task) if task.started else []
            for path in files:
                with suppress(OSError):  # On a full disk, the script's own files still have it.
                    self._copy_file(path, whole_lines=not task.ended and ("_" in task.id or len(files) > 1))

    def save(self, ended: Iterable[Task] = ()) -> None:
        """For the next supervisor. It forgets the files that only those tasks wrote."""
        for task in ended:
            if all(re.search(r"%\d*[ajJ]", pattern) for pattern in (task.stdout, task.stderr) if pattern):
                for path in output_files(task):
                    self.offsets.pop(str(path), None)
        if self.offsets != self._saved:
            with suppress(OSError):
                replace_text(self.job.path / COPIED, json.dumps(self.offsets))
                self._saved = dict(self.offsets)

    def _copy_file(self, path: Path, whole_lines: bool) -> None:
        # An earlier run's output may have that name, until Slurm opens it.
        if not (found := stat_output(path)) or found.st_ctime_ns <= self.uploaded_at:
            return
        # Opened in any case, since that is when NFS asks for the true size.
        with path.open("rb") as source:
            size, offset = source.seek(0, os.SEEK_END), self.offsets.get(str(path), 0)
            offset = self.offsets[str(path)] = source.seek(offset if offset <= size else 0)
            while offset < size and (chunk := source.read(_BLOCK)):
                if unfinished := whole_lines and len(chunk) < _BLOCK:
                    chunk = chunk[: max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1]
                if not (chunk and self._append(chunk)):
                    return
                offset = self.offsets[str(path)] = offset + len(chunk)
                if unfinished:
                    return

    def _append(self, chunk: bytes) -> bool:
        with self.job.output.open("ab") as log:
            if log.tell() >= MAX_BYTES:
                return False
            log.write(chunk)
            if log.tell() >= MAX_BYTES:
                log.write(b"\nhpcstack: The rest of the output is only in the script's own files.\n")
        return True
