"""A problem in a user's file, and the error that carries many."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from difflib import get_close_matches
from typing import Any, Literal

from hpcstack.errors import HpcstackError

KeyPath = tuple[str | int, ...]


@dataclass(frozen=True)
class Problem:
    """A rule gives the first five fields; the loader adds the position."""

    rule: str
    path: KeyPath
    message: str
    hint: str = ""
    severity: Literal["error", "warning"] = "error"
    file: str = ""
    line: int = 1
    column: int = 1

    @property
    def dotted(self) -> str:
        """The path as `pools.compute.count` or `access.allowed_cidrs[0]`."""
        return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in self.path)[1:]

    def as_json(self) -> dict[str, Any]:
        return {**asdict(self), "path": self.dotted}


class InvalidFile(HpcstackError):
    """A file has at least one error. `problems` holds its warnings too."""

    def __init__(self, problems: list[Problem]) -> None:
        hints = dict.fromkeys(p.hint for p in problems if p.severity == "error" and p.hint)
        super().__init__(" ".join(f"{p.file}:{p.line}: {p.message}" for p in problems), " ".join(hints))
        self.problems = problems


def has_errors(problems: Iterable[Problem]) -> bool:
    return any(problem.severity == "error" for problem in problems)


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` is most likely a misspelling of."""
    by_lower = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(word[:100].lower(), by_lower, n=1)
    return by_lower[matches[0]] if matches else None


def suggest(word: str, choices: Iterable[str]) -> str:
    """A hint that gives the near name, or else every choice."""
    choices = list(choices)
    near = nearest(word, choices)
    return f"Did you mean {near}?" if near else f"Choose from: {', '.join(choices)}."


def list_names(names: Iterable[str], most: int = 10) -> str:
    names = list(names)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
