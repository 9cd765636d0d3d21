"""The files that a job's `download` names, and keeping them from a later job in the same working folder."""

from __future__ import annotations

import glob
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hpcstack.node.errors import NodeError
from hpcstack.node.protocol.jobs import PLAN
from hpcstack.node.supervisor.folder import JobFolder, read_jobs


class Results(NamedTuple):
    folder: Path
    found: dict[str, Path]
    """Files and folders, by their names in `folder`."""
    missing: list[str]
    """Entries of `download` that match nothing."""
    overwritten: list[str]
    """Files that a later job has written."""


def find_results(job: JobFolder) -> Results:
    kept = job.path / "kept"
    folder = kept if kept.is_dir() else job.workdir
    found: dict[str, Path] = {}
    missing = []
    if job.runs_script and job.status["download"] == ["."]:
        return Results(folder, _find_written(job, folder), [], [])
    for entry in job.status["download"]:
        pattern = f"{glob.escape(str(folder))}/{entry}"
        names = [str(folder / entry)] if (folder / entry).exists() else glob.glob(pattern, recursive=True)  # noqa: PTH207
        paths = [path for name in sorted(names) for path in _walk(Path(name), frozenset())]
        found.update((str(path.relative_to(folder)), path) for path in paths if path != folder)
        if not paths:
            missing.append(entry)
    overwritten = []
    if folder != kept and (since := _reused_at(job)):
        overwritten = [
            name for name, path in found.items() if path.is_file() and path.stat().st_mtime_ns > since
        ]
        for name in overwritten:
            del found[name]
    return Results(folder, found, missing, overwritten)


def _find_written(job: JobFolder, folder: Path) -> dict[str, Path]:
    """What a batch script has made or changed. A link to data elsewhere is no result."""
    uploads, since = set(json.loads(job.read_marker("uploaded"))), job.marked_at("uploaded") or 0
    found = {}
    for top, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if name != "__pycache__")
        for path in (Path(top, name) for name in [*folders, *sorted(files)]):
            name = str(path.relative_to(folder))
            with suppress(FileNotFoundError):  # The script may still be running.
                if path.is_symlink() and not (path.is_file() and folder.resolve() in path.resolve().parents):
                    continue
                changed = path.is_file() and path.stat().st_ctime_ns > since
                if changed or (name not in uploads and (path.is_file() or path.is_dir())):
                    found[name] = path
    return found


def _reused_at(job: JobFolder) -> int | None:
    """When a later job first used this one's working folder, in nanoseconds."""
    times = [marked] if (marked := job.marked_at("reused")) else []
    # A job that ran before this one was restored could not mark it.
    if job.restored and job.workdir.name != job.id and (ended := job.marked_at("outcome")):
        plans = (other.path / PLAN for other in read_jobs() if other.workdir == job.workdir)
        times += [submitted for plan in plans if (submitted := plan.stat().st_mtime_ns) > ended]
    return min(times, default=None)


def _walk(path: Path, above: frozenset[Path]) -> Iterator[Path]:
    """Follows links, but not in circles."""
    if path.is_file():
        yield path
    elif path.is_dir() and path.resolve() not in above:
        yield path
        for child in sorted(path.iterdir()):
            yield from _walk(child, above | {path.resolve()})


def keep_earlier_results(workdir: str) -> None:
    """Before a job writes to a named working folder, copies the results that exist only there."""
    earlier = [job for job in read_jobs() if job.status["workdir"] == workdir and _has_run(job)]
    earlier = [job for job in earlier if job.marked_at("reused") is None]
    for job in earlier:
        # Jobs from before `mounts` was recorded overwrote each other, so only the last has results left.
        intact = "mounts" in job.status or job is earlier[-1]
        if intact and not (job.status["stored"] or job.marked_at("downloaded") is not None):
            _copy_results(job)
        job.write_marker("reused")


def _has_run(job: JobFolder) -> bool:
    return bool(job.status["slurm_id"] and (job.read_marker("outcome") or job.status["seconds"]))


def _copy_results(job: JobFolder) -> None:
    kept, draft = job.path / "kept", job.path / f"kept.{os.urandom(4).hex()}"
    if kept.exists():
        return
    try:
        draft.mkdir()
        for name, path in find_results(job).found.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            if path.is_dir():
                (draft / name).mkdir(exist_ok=True)
            else:
                shutil.copy2(path, draft / name)
        draft.rename(kept)
    except OSError as error:
        if not kept.exists():  # Otherwise another job has just made it.
            name = job.id
            raise NodeError(
                f"The results of {name} are only in {job.status['workdir']}, and cannot be copied: "
                f"{error.strerror}. Run `hpcstack download {name}` first, or make room."
            ) from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)
