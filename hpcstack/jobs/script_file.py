"""An ordinary batch script. Its #SBATCH lines are Slurm's, and are read only for what `run` must know."""

import codecs
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hpcstack.jobs.sbatch_options import Option, parse_options
from hpcstack.spec.problems import InvalidFile, Problem, has_errors

MAX_BYTES = 4 << 20
"""Slurm's own limit, by default."""
_JOB_SUFFIXES = (".yaml", ".yml", ".json")
_SCRIPT_SUFFIXES = (".sbatch", ".slurm", ".sh", ".bash")
_DIRECTIVE = "#SBATCH"
_REFUSED = ("wait", "quiet", "test-only", "wrap", "cluster", "clusters", "help", "usage", "version")


@dataclass(frozen=True)
class Script:
    path: Path
    text: str
    """With Unix line ends. Bytes that are not UTF-8 are kept, as surrogates."""
    name: str
    """Its job name, as far as that can be part of an id."""
    warnings: list[Problem]


def _read_text(path: Path) -> str:
    with path.open("rb") as stream:
        content = stream.read(MAX_BYTES + 1)
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = content.decode("utf-16", errors="replace")
    else:
        text = content.decode("utf-8-sig", errors="surrogateescape")
    # Among other line ends, a lone CR is part of a command.
    return text.replace("\r\n" if "\n" in text else "\r", "\n")


def is_script(path: Path) -> bool:
    """As opposed to a job file."""
    with suppress(OSError):
        if path.suffix.lower() not in _JOB_SUFFIXES and path.is_file():
            text = _read_text(path)
            marked = re.match(r"#!(?!.*\bhpcstack run\b)", text) or re.search(f"(?m)^{_DIRECTIVE}", text)
            return bool(marked) or path.suffix.lower() in _SCRIPT_SUFFIXES
    return False


def load_script(path: Path) -> Script:
    """Raises InvalidFile."""
    text = _read_text(path)
    options = list(_read_options(text))
    problems = list(_check(path, text, options))
    if has_errors(problems):
        raise InvalidFile(problems)
    named = [option.value for _, option in options if option.name == "job-name" and option.value]
    name = re.sub(r"[^A-Za-z0-9_.-]+", "-", named[-1] if named else path.stem).lstrip("_.-")[:63].rstrip("-")
    return Script(path, text, name or "script", problems)


def _header_length(lines: list[str]) -> int:
    """Slurm reads no further than the first command."""
    return next((n for n, line in enumerate(lines) if line.strip()[:1] not in ("", "#")), len(lines))


def _read_options(text: str) -> Iterator[tuple[int, Option]]:
    """Each with its line."""
    lines = text.split("\n")
    for number, line in enumerate(lines[: _header_length(lines)], start=1):
        if line.startswith(_DIRECTIVE):
            with suppress(ValueError):  # sbatch will say what is wrong with it.
                words = shlex.split(line.removeprefix(_DIRECTIVE), comments=True)
                yield from ((number, option) for option in parse_options(words) if not option.mistake)


def _check(path: Path, text: str, options: list[tuple[int, Option]]) -> Iterator[Problem]:
    file, lines = str(path), text.split("\n")
    if path.stat().st_size > MAX_BYTES:
        yield Problem("file-too-large", (), "The script is over Slurm's limit of 4 MiB.", file=file)
    if not text.startswith("#!"):
        message = "A batch script must start with the line that names its interpreter."
        yield Problem("script-interpreter", (), message, "Make `#!/bin/bash` its first line.", file=file)
    for line, option in options:
        if option.name in _REFUSED:
            message = f"hpcstack cannot follow a job that has --{option.name}."
            yield Problem("sbatch-owned", (), message, "Remove it.", file=file, line=line)
        elif option.name == "comment":
            message = "hpcstack knows its jobs by their comment, and replaces this one."
            yield Problem("sbatch-comment", (), message, "", "warning", file, line)
    header = _header_length(lines)
    late = (n for n, line in enumerate(lines) if n > header and line.startswith(_DIRECTIVE))
    if (first := next(late, None)) is not None and "<<" not in "".join(lines[header:first]):
        message = f"Slurm ignores #SBATCH lines after the first command, which is on line {header + 1}."
        yield Problem("sbatch-ignored", (), message, "Move them up.", "warning", file, first + 1)
