"""Files of JSON lines that a crash may have cut short."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any


def read_lines(path: Path) -> list[Any]:
    values = []
    for line in path.read_bytes().splitlines():
        with suppress(ValueError):
            values.append(json.loads(line))
    return values


def append_entry(path: Path, entry: Mapping[str, object]) -> None:
    with path.open("a+b") as stream:
        stream.seek(max(0, stream.seek(0, os.SEEK_END) - 1))
        torn = stream.read(1) not in (b"", b"\n")
        stream.write((b"\n" if torn else b"") + json.dumps(entry).encode() + b"\n")
        stream.flush()
        os.fsync(stream.fileno())
