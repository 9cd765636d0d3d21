"""A document into a model, with every problem found in one pass."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from hpcstack.spec.document import Document, read_document
from hpcstack.spec.problems import InvalidFile, KeyPath, Problem, has_errors, nearest, suggest
from hpcstack.spec.values import shown

M = TypeVar("M", bound=BaseModel)
_EXPECTED = {
    "int": "a whole number",
    "float": "a number",
    "finite": "a number",
    "bool": "true or false",
    "string": "text",
    "list": "a list",
    "tuple": "a list",
    "dict": "keys with values",
    "model": "keys with values",
}
_REMOVED = object()
_KINDS = {
    "a spec": {"provider", "extends"},
    "a job file": {"command", "script"},
    "a batch file": {"jobs"},
    "a lock file": {"cluster_id"},
}
"""The keys by which each kind of file is told from the others."""


@dataclass(frozen=True)
class Loaded(Generic[M]):
    value: M
    warnings: list[Problem]


def load(
    source: Path | Document,
    model: type[M],
    rules: Callable[[M], Iterable[Problem]] = lambda _: (),
    stand_ins: Mapping[str, Any] | None = None,
) -> Loaded[M]:
    """Read a file and check it against a model and its rules. Raises InvalidFile.

    Parts that do not fit the model are set aside so that the rules can still judge the rest. `stand_ins`
    are values for required top-level keys, used only to that end.
    """
    document = read_document(source) if isinstance(source, Path) else source
    data = document.data()
    if data is None:
        raise InvalidFile([Problem("file-empty", (), "The file is empty.", file=document.file)])
    if isinstance(data, dict) and (mix_up := describe_mix_up(data, model)):
        raise InvalidFile([Problem("file-wrong-kind", (), mix_up, file=document.file)])
    problems = list(document.problems)
    set_aside: set[KeyPath] = set()
    value, errors = _validate(model, data)
    for error in errors:
        at_key = error["type"] == "extra_forbidden" or error["loc"][-1:] == ("[key]",)
        problems.append(document.place(_problem(error, model), at_key))
    meant = {(*p.path[:-1], near) for p in problems if (near := _meant_key(p))}
    problems = [p for p in problems if not (p.rule == "missing-key" and p.path in meant)]
    while errors and isinstance(data, dict):
        paths = {_set_aside(data, _path(error), stand_ins or {}) for error in errors}
        if () in paths or paths <= set_aside:
            break
        set_aside |= paths
        data = _without_removed(data)
        value, errors = _validate(model, data)
    if value is not None:
        doubtful = set_aside | meant
        # Dropping an item shifts those after it, so a list that lost one is doubtful as a whole.
        doubtful |= {path[:-1] for path in doubtful if isinstance(path[-1], int)}
        above = {path[:n] for path in doubtful for n in range(len(path))}
        problems += [
            document.place(problem)
            for problem in rules(value)
            if problem.path not in above
            and not any(problem.path[: n + 1] in doubtful for n in range(len(problem.path)))
        ]
    problems.sort(key=lambda p: (p.file != document.file, p.file, p.line, p.column))
    if value is None or has_errors(problems):
        raise InvalidFile(problems)
    return Loaded(value, problems)


def describe_mix_up(data: dict[str, Any], model: type[BaseModel], subject: str = "This") -> str:
    """What to say if the data is that of another kind of file than the model's."""
    found = [kind for kind, keys in _KINDS.items() if keys & data.keys()]
    found = ["a lock file"] if "a lock file" in found else found  # It has a `provider` too.
    wanted = [kind for kind, keys in _KINDS.items() if keys & model.model_fields.keys()]
    if len(found) == len(wanted) == 1 and found != wanted:
        return f"{subject} looks like {found[0]}, and {wanted[0]} is needed here."
    return ""


def _validate(model: type[M], data: Any) -> tuple[M | None, list[ErrorDetails]]:
    try:
        return model.model_validate(data), []
    except ValidationError as error:
        return None, error.errors(include_url=False)


def _path(error: ErrorDetails) -> KeyPath:
    return error["loc"][:-1] if error["loc"][-1:] == ("[key]",) else error["loc"]


def _meant_key(problem: Problem) -> str | None:
    found = re.fullmatch(r"Did you mean (\w+)\?", problem.hint) if problem.rule == "unknown-key" else None
    return found[1] if found else None


def _set_aside(data: dict[str, Any], path: KeyPath, stand_ins: Mapping[str, Any]) -> KeyPath:
    """Mark the value at `path` as removed, or the one that lacks it. Returns the path that was marked."""
    if len(path) == 1 and path[0] in stand_ins:
        data[str(path[0])] = stand_ins[str(path[0])]
        return path
    chain: list[Any] = [data]
    for key in path:
        parent = chain[-1]
        if parent is _REMOVED:
            return path[: len(chain) - 1]
        if not (key in parent if isinstance(parent, dict) else isinstance(parent, list)):
            break
        chain.append(parent[key])
    found = path[: len(chain) - 1]
    if found:
        chain[-2][found[-1]] = _REMOVED
    return found


def _without_removed(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _without_removed(value) for key, value in data.items() if value is not _REMOVED}
    if isinstance(data, list):
        return [_without_removed(value) for value in data if value is not _REMOVED]
    return data


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)


def _keys_at(model: type[BaseModel], path: KeyPath) -> list[str]:
    if not path and "pools" in model.model_fields:
        return ["extends", *model.model_fields]  # It is gone by the time that the model sees a spec.
    keys = iter(path)
    for key in keys:
        annotation = model.model_fields[str(key)].annotation
        inner = _model_in(annotation) or model
        if inner is not annotation and type(None) not in get_args(annotation):
            next(keys, None)  # the name or index of an entry in a collection of models
        model = inner
    return [field.alias or name for name, field in model.model_fields.items()]


def _problem(error: ErrorDetails, model: type[BaseModel]) -> Problem:
    path, kind, given, context = _path(error), error["type"], error["input"], error.get("ctx", {})
    if kind == "hpcstack":
        return Problem(context["rule"], path, context["message"], context["hint"])
    if kind == "missing":
        return Problem("missing-key", path, f"{path[-1]} is required.", f"Add `{path[-1]}:`.")
    if kind == "extra_forbidden":
        return _unknown_key(path, _keys_at(model, path[:-1]))
    if given is None:
        hint = "Give it one, or remove the key. For the word null, or text that starts with #, use quotes."
        return Problem("empty-value", path, "This has no value.", hint)
    described = _EXPECTED[type(given).__name__] if isinstance(given, dict | list) else shown(given)
    if kind == "literal_error":
        choices = re.findall(r"'([^']*)'", context["expected"])
        return Problem(
            "unknown-value", path, f"{described} is not a choice here.", suggest(str(given), choices)
        )
    if kind.endswith(("_type", "_parsing", "_number")) and kind.partition("_")[0] in _EXPECTED:
        expected = _EXPECTED[kind.partition("_")[0]]
        hints = {
            "a list": "Put the items in brackets: [a, b].",
            "keys with values": "Write `key: value` lines, with a space after each colon.",
            "text": "If it is meant as text, put it in quotes.",
            "a number": "Use a full stop for decimals, and no unit or thousands separator.",
        }
        if kind == "model_type" and path and not (isinstance(given, str) and ":" in given):
            hints[expected] = f"Write it as {{key: value}}. Its keys are {', '.join(_keys_at(model, path))}."
        return Problem("wrong-type", path, f"Expected {expected}, not {described}.", hints.get(expected, ""))
    message = re.sub(r"^\w+ should", "This should", error["msg"]).replace(" after validation", "")
    return Problem("out-of-range", path, f"{message}.")


def _unknown_key(path: KeyPath, known: list[str]) -> Problem:
    key = str(path[-1])
    if "\xa0" in key:
        hint = "It holds a no-break space, as text pasted from a web page can. Use ordinary spaces."
    elif ":" in key:
        hint = "Put a space after the colon."
    elif near := nearest(key, known):
        hint = f"Did you mean {near}?"
    else:
        hint = f"The keys here are: {', '.join(known)}."
    return Problem("unknown-key", path, f"{shown(key)} is not a known key.", hint)
