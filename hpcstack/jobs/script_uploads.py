"""What goes along with a batch script that comes with no list of files: its folder, within limits."""

import os
import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from hpcstack.errors import HpcstackError
from hpcstack.jobs import earlier

MAX_FILES = 10_000
MAX_BYTES = 200 * 10**6
_NEVER_INPUT = re.compile(rf"\.git.*|\.hpcstack|\.DS_Store|__pycache__|{earlier.FOLDER}|slurm-[0-9_]+\.out")
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")


@dataclass
class FolderContent:
    files: dict[str, Path] = field(default_factory=dict)
    """And folders, by their names in the working folder."""
    left_out: list[str] = field(default_factory=list)
    """What a script might have wanted."""


def is_catch_all(folder: Path) -> bool:
    """Whether it holds much that has nothing to do with a script that lies in it."""
    return folder.resolve() in {Path(one).resolve() for one in ("/", Path.home(), tempfile.gettempdir())}


def list_folder(folder: Path) -> FolderContent:
    content, size = FolderContent(), 0
    waiting: list[tuple[Path, frozenset[Path]]] = [(folder, frozenset())]
    while waiting:
        parent, above = waiting.pop()
        above |= {parent.resolve()}
        for path in sorted(parent.iterdir()):
            name = path.relative_to(folder).as_posix()
            if _NEVER_INPUT.fullmatch(path.name):
                continue
            if not _is_input(path, above):
                content.left_out.append(name)
                continue
            content.files[name] = path
            if path.is_dir():
                waiting.append((path, above))
            else:
                size += path.stat().st_size
            if len(content.files) > MAX_FILES or size > MAX_BYTES:
                raise HpcstackError(
                    f"{folder.absolute()} holds over {MAX_FILES:,} files or {MAX_BYTES // 10**6} MB, "
                    "which is too much to upload unasked.",
                    "Name what the script needs with --upload PATH, or send it all with `--upload .`.",
                )
    return content


def _is_input(path: Path, above: frozenset[Path]) -> bool:
    """Hidden files are where credentials are kept, and an environment works only where it was made."""
    if path.name.startswith(".") or not os.access(path, os.R_OK):
        return False
    if not path.is_dir():
        return path.is_file()
    return path.resolve() not in above and not any((path / mark).exists() for mark in _ENVIRONMENT_MARKS)
