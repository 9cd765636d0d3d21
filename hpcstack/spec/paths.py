"""The keys of a spec that hold paths on this machine, each relative to the file that it is written in."""

import os
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any

from hpcstack.spec.problems import KeyPath

# `*` stands for a name or a place in a list.
PATH_FIELDS = ("software.roles.*", "software.scripts.*", "modules.*.source", "slurm.prolog", "slurm.epilog")


def is_path_field(key: KeyPath) -> bool:
    return any(
        len(parts := field.split(".")) == len(key)
        and all(part in ("*", step) for part, step in zip(parts, key, strict=True))
        for field in PATH_FIELDS
    )


def written_paths(data: Any, key: KeyPath = ()) -> Iterator[tuple[KeyPath, str]]:
    """Each path in a spec's data, with its key."""
    if isinstance(data, dict | list):
        for step, value in data.items() if isinstance(data, dict) else enumerate(data):
            yield from written_paths(value, (*key, step))
    elif isinstance(data, str) and is_path_field(key):
        yield key, data


def join_path(folder: Path, given: str) -> str:
    """A path that was written in `folder`, as seen from where `folder` is relative to."""
    if folder == Path() or given.startswith(("/", "~")):
        return given
    return os.path.normpath(folder / given)


def locate_path(spec_dir: Path, given: str) -> Path:
    return Path(os.path.normpath(spec_dir.absolute() / os.path.expanduser(given)))  # noqa: PTH111


def move_paths(data: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A copy of the data of a spec in `folder`, for a spec in the place that `folder` is relative to."""
    moved = deepcopy(data)
    for (*parents, last), given in written_paths(data):
        holder: Any = moved
        for step in parents:
            holder = holder[step]
        holder[last] = join_path(folder, given)
    return moved
