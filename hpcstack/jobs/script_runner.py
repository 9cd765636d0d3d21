"""A batch script in place of a job file, and the way to send it."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from hpcstack.economics.pricing import node_hourly
from hpcstack.errors import HpcstackError
from hpcstack.jobs import uploads
from hpcstack.jobs.loading import Shape
from hpcstack.jobs.request import Request
from hpcstack.jobs.runner import Cluster, RunListener, Runner
from hpcstack.jobs.script_file import load_script
from hpcstack.jobs.script_uploads import is_catch_all, list_folder
from hpcstack.jobs.status import BuiltFor, JobStatus
from hpcstack.node.protocol.jobs import ABOUT, SCRIPT_FOLDER, About, Plan
from hpcstack.spec.problems import list_names


class ScriptOptions(NamedTuple):
    """What the command line gives, since a script has no place for it."""

    arguments: Sequence[str] = ()
    folder: Path | None = None
    """The one that the working folder is a copy of. By default the script's."""
    upload: Sequence[str] = ()
    download: Sequence[str] = ()


class ScriptRunner(Runner):
    def __init__(
        self,
        file: Path,
        options: ScriptOptions,
        connect: Callable[[], Cluster],
        listener: RunListener,
        shape: Shape,
    ) -> None:
        self.script, self.options, self.shape = load_script(file), options, shape
        self.folder = options.folder or file.parent
        listener.file_warnings(self.script.warnings)
        for entry in options.download:
            if (
                not entry
                or entry.startswith(("/", "~/"))
                or ".." in PurePosixPath(entry).parts
                or ":/" in entry
            ):
                raise HpcstackError(f"--download {entry} is not inside the working folder.")
        itself = dict(uploads.matches(os.path.abspath(file), self.folder))  # noqa: PTH100 (links keep their names)
        self.inputs, self.uploads = list(itself), self._list_uploads(listener) | itself
        super().__init__(connect(), listener)

    def _list_uploads(self, listener: RunListener) -> dict[str, Path]:
        if entries := list(self.options.upload):
            if missing := [entry for entry in entries if not (entry and uploads.matches(entry, self.folder))]:
                hint = f"Paths are relative to {self.folder.absolute()}."
                raise HpcstackError(f"No file matches --upload {missing[0]}.", hint)
            return uploads.collect(entries, self.folder)
        if is_catch_all(self.folder):
            listener.say(f"Only the script is uploaded from {self.folder.absolute()}. --upload names more.")
            return {}
        content = list_folder(self.folder)
        if content.left_out:
            listener.say(f"Not uploaded, unless --upload names them: {list_names(content.left_out, 5)}")
        return content.files

    def submit_runs(self) -> Iterator[JobStatus]:
        yield self.send(self._make_request())

    def _make_request(self) -> Request:
        """Slurm decides the pool and the shape, and the supervisor puts them on record."""
        script, spec = self.script, self.spec
        prices = {name: node_hourly(spec, name) for name in spec.pools}
        record = JobStatus(
            name=script.name,
            submitted_at=datetime.now(UTC).isoformat(timespec="seconds"),
            workdir=None,
            mounts={name: spec.mount_of(name) for name in spec.storage},
            built_for=BuiltFor(mpi=str(spec.software.mpi), os=spec.os),
            pool=self.shape.pool or next(iter(spec.pools)),
            command="script",
            nodes=self.shape.nodes or 1,
            ranks_per_node=self.shape.ranks_per_node or 1,
            threads_per_rank=1,
            params={},
            hourly_usd=0 if set(prices.values()) == {0} else None,
            inputs=self.inputs,
            download=[os.path.normpath(entry) for entry in self.options.download] or ["."],
            buckets=[],
        )
        overrides = zip(("partition", "nodes", "ntasks-per-node"), self.shape, strict=True)
        plan = Plan(steps=[], on_head=[], in_allocation=[], hooks=[], time_limit=None, fetch=[], store=[])
        plan["sbatch"] = [f"--{name}={value}" for name, value in overrides if value]
        arguments = list(self.options.arguments)
        plan["script"] = {"name": script.path.name, "arguments": arguments, "hourly_usd": prices}
        about = About(app=script.name, size=None, params={}, container=None, hourly_usd=None)
        files = {f"{SCRIPT_FOLDER}/{script.path.name}": script.text, ABOUT: json.dumps(about)}
        return Request(record, plan, files, self.uploads)
