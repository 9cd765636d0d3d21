"""`extends`: a spec and its bases as one document, in which each value keeps its own file and line."""

import os
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from hpcstack.spec.document import Document, Node, Position, read_document
from hpcstack.spec.loading import describe_mix_up
from hpcstack.spec.models import Spec
from hpcstack.spec.paths import is_path_field, join_path
from hpcstack.spec.problems import InvalidFile, KeyPath, Problem, nearest
from hpcstack.spec.values import shown

MAX_FILES = 8
_KEY = "extends"
_Entries = dict[str, tuple[Position, Node]]


def read_layers(document: Document) -> list[Document]:
    """The document, its base, that one's base and so on, with all paths relative to the first."""
    layers, folder = [document], Path()
    while _KEY in _entries(layers[-1].root):
        given, path = _locate_base(layers)
        base = _read_base(path, layers)
        folder = Path(join_path(folder, str(Path(given).parent)))
        layers.append(replace(base, root=_rebase(base.root, (), folder, Path(document.file).parent, path)))
    return layers


def merge_layers(layers: list[Document]) -> Document:
    """As a JSON merge patch (RFC 7386), but for mistakes: those are reported."""
    if len(layers) == 1:
        return layers[0]
    problems = [problem for layer in layers for problem in layer.problems]
    root = layers[-1].root
    for layer in reversed(layers[:-1]):
        own = {key: entry for key, entry in _entries(layer.root).items() if key != _KEY}
        root = _merge(root, replace(layer.root, value=own), (), problems)
    return Document(layers[0].file, root, problems)


def _entries(node: Node | None) -> _Entries:
    return node.value if node and isinstance(node.value, dict) else {}


def _merge(base: Node | None, own: Node, path: KeyPath, problems: list[Problem]) -> Node:
    if not isinstance(own.value, dict):
        return own
    inherited = _entries(base)
    merged = dict(inherited)
    for key, (at, node) in own.value.items():
        below = inherited[key][1] if key in inherited else None
        if node.value is not None or (node.blank and below is None):
            merged[key] = at, _merge(below, node, (*path, key), problems)
        elif node.blank:
            # A line that lost its value must not take a pool or a volume away.
            hint = "Give it one, or write `null` to remove what the base sets."
            problems.append(at.place(Problem("empty-value", (*path, key), "This has no value.", hint)))
        elif below is None:
            message = f"`null` removes a key of the base, and the base has no {shown(key)} here."
            hint = f"Did you mean {near}?" if (near := nearest(key, inherited)) else "Remove this key."
            problems.append(at.place(Problem("extends-remove", (*path, key), message, hint)))
        else:
            del merged[key]
    return replace(own, value=merged)


def _refuse(layers: list[Document], rule: str, message: str, hint: str = "") -> NoReturn:
    earlier = [problem for layer in layers for problem in layer.problems]
    raise InvalidFile([*earlier, layers[-1].place(Problem(rule, (_KEY,), message, hint))])


def _locate_base(layers: list[Document]) -> tuple[str, Path]:
    """The base of the last layer, as it is written and as it is opened."""
    given = _entries(layers[-1].root)[_KEY][1].value
    if not isinstance(given, str) or not given.strip() or "\0" in given:
        hint = "For several bases, let one extend the next."
        _refuse(layers, "extends-path", "Expected the path of one file, such as base.yaml.", hint)
    if "://" in given:
        _refuse(layers, "extends-path", "A base is a file, not a URL.", "Keep a copy beside the spec.")
    path = Path(layers[-1].file).parent / os.path.expanduser(given)  # noqa: PTH111  (Path raises for ~nobody)
    if not os.path.isfile(path):  # noqa: PTH113  (Path raises for a name that is too long)
        state = "is not a file" if os.path.exists(path) else "does not exist"  # noqa: PTH110
        hint = "Write the path relative to this file, with / between folders."
        _refuse(layers, "extends-missing", f"The base {path} {state}.", hint)
    files = [layer.file for layer in layers]
    if path.resolve() in [Path(file).resolve() for file in files]:
        _refuse(layers, "extends-cycle", f"The files extend each other: {' -> '.join([*files, str(path)])}.")
    if len(layers) == MAX_FILES:
        _refuse(layers, "extends-too-deep", f"A spec and its bases may be {MAX_FILES} files in all.")
    return given, path


def _read_base(path: Path, layers: list[Document]) -> Document:
    base = read_document(path)
    data = base.data()
    if data is None:
        _refuse(layers, "extends-wrong-kind", f"The base {path} is empty.")
    if not isinstance(data, dict):
        _refuse(layers, "extends-wrong-kind", f"The base {path} is not a spec: it has no `key: value` lines.")
    if mix_up := describe_mix_up(data, Spec, f"The base {path}"):
        _refuse(layers, "extends-wrong-kind", mix_up)
    if data and data.keys().isdisjoint([_KEY, *Spec.model_fields]):
        _refuse(layers, "extends-wrong-kind", f"The base {path} has none of the keys of a spec.")
    if _lock_of(path) == _lock_of(Path(layers[0].file)):
        message = f"{layers[0].file} and its base {path} would have the same lock, and so be one cluster."
        _refuse(layers, "extends-same-lock", message, "Give them names that differ before the last dot.")
    if data.get("version", "1") != "1":  # The spec's own version would hide it.
        message = f"This hpcstack reads version 1, not {shown(data['version'])}."
        raise InvalidFile([base.place(Problem("version-unknown", ("version",), message))])
    return base


def _lock_of(spec: Path) -> Path:
    return spec.parent.resolve() / spec.stem


def _rebase(node: Node, key: KeyPath, folder: Path, spec_folder: Path, base: Path) -> Node:
    """A node of `base`, which lies in `folder` as seen from `spec_folder`, with its paths seen from there."""

    def below(step: str | int, child: Node) -> Node:
        return _rebase(child, (*key, step), folder, spec_folder, base)

    if isinstance(node.value, dict):
        return replace(node, value={k: (at, below(k, child)) for k, (at, child) in node.value.items()})
    if isinstance(node.value, list):
        return replace(node, value=[below(index, child) for index, child in enumerate(node.value)])
    if not node.value or not is_path_field(key) or node.value.startswith(("/", "~")) or "\0" in node.value:
        return node
    joined, start = join_path(folder, node.value), spec_folder.resolve()
    meant = os.path.normpath(base.parent.resolve() / node.value)
    # The joined path is the same in every clone. It is wrong only where `..` leaves a linked folder.
    if os.path.realpath(start / os.path.expanduser(joined)) != os.path.realpath(meant):  # noqa: PTH111
        joined = os.path.relpath(meant, start)
    return replace(node, value=joined)
