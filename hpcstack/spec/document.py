"""Reading YAML into plain data that remembers where each part stood.

Every scalar stays the text that was typed, and the model that receives it decides what it means. So `no`
is a word in a tag and false in `smt`, and `1.10` never becomes 1.1.
"""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import yaml

from hpcstack.spec.problems import InvalidFile, KeyPath, Problem

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 100_000
_MAX_EXPANDED_TEXT = 4 * MAX_BYTES
_TOO_DEEP = f"The file nests more than {MAX_DEPTH} levels deep."
_NULLS = {"", "~", "null", "Null", "NULL"}
_PLAIN_TAGS = {None, "!"} | {
    f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "map", "seq")
}


class Position(NamedTuple):
    file: str
    line: int = 1
    column: int = 1

    def place(self, problem: Problem) -> Problem:
        return replace(problem, file=self.file, line=self.line, column=self.column)


@dataclass(slots=True)
class Node:
    value: "str | list[Node] | dict[str, tuple[Position, Node]] | None"
    position: Position
    blank: bool = False
    """Whether nothing was typed, as opposed to `null`."""

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: node.plain() for key, (_, node) in self.value.items()}
        if isinstance(self.value, list):
            return [node.plain() for node in self.value]
        return self.value


@dataclass(frozen=True)
class Document:
    file: str
    root: Node
    problems: list[Problem]

    def data(self) -> Any:
        """A fresh copy, with aliases and merge keys expanded."""
        return self.root.plain()

    def place(self, problem: Problem, at_key: bool = False) -> Problem:
        return self.position_of(problem.path, at_key).place(problem)

    def position_of(self, path: KeyPath, at_key: bool = False) -> Position:
        """Where the path stands, or else the nearest part of it that was written."""
        node, position = self.root, self.root.position
        for key in path:
            if isinstance(node.value, dict) and key in node.value:
                position, node = node.value[str(key)]
            elif isinstance(node.value, list) and isinstance(key, int) and key < len(node.value):
                node = node.value[key]
                position = node.position
            else:
                break
        else:
            if isinstance(node.value, str) and not at_key:
                position = node.position
        return position


def read_document(path: Path) -> Document:
    """Raises InvalidFile where nothing more can be learnt from the file."""
    try:
        with path.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        problem = Problem("file-unreadable", (), f"Cannot read {path}: {error.strerror}.", file=str(path))
        raise InvalidFile([problem]) from None
    return parse_document(content, str(path))


def parse_document(content: bytes, file: str) -> Document:
    if len(content) > MAX_BYTES:
        raise InvalidFile([Problem("file-too-large", (), "The file is over the limit of 1 MiB.", file=file)])
    builder = _Builder(content, file)
    try:
        return Document(file, builder.document(), builder.problems)
    except yaml.MarkedYAMLError as error:
        raise InvalidFile([*builder.problems, _syntax_problem(error, content, file)]) from None
    except yaml.reader.ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        message = f"This is not plain UTF-8 text: {error.reason}."
        problem = Problem("file-encoding", (), message, "Save the file as UTF-8.", file=file, line=line)
        raise InvalidFile([problem]) from None


def _position(mark: Any) -> tuple[int, int]:
    return mark.line + 1, mark.column + 1


def _syntax_problem(error: yaml.MarkedYAMLError, content: bytes, file: str) -> Problem:
    line, column = _position(error.problem_mark)
    if "nesting depth" in str(error.problem):  # the parser reads ahead, and can meet its own limit first
        return Problem("yaml-too-deep", (), _TOO_DEEP, file=file, line=line, column=column)
    lines = content.decode(errors="replace").splitlines()
    first = _position(error.context_mark)[0] if error.context_mark else line - 1
    for number in (line, max(first, 1)):
        text = lines[number - 1] if number <= len(lines) else ""
        for pattern, rule, name in ((r" *\t", "yaml-tab", "tab"), (".*\xa0", "yaml-space", "no-break space")):
            if found := re.match(pattern, text):
                message = f"This line has a {name}, which YAML does not allow here."
                return Problem(
                    rule, (), message, "Use ordinary spaces.", file=file, line=number, column=found.end()
                )
    context = f" {error.context} that starts on line {first}" if error.context_mark else ""
    message = f"This is not valid YAML: {error.problem}{context}."
    hint = "Check the indentation, and quote text that holds a colon or starts with one of { [ * & % @."
    return Problem("yaml-syntax", (), message, hint, file=file, line=line, column=column)


class _Builder:
    """Builds nodes from the parser's events, counting what aliases would expand to as it goes."""

    def __init__(self, content: bytes, file: str) -> None:
        self.events = yaml.parse(content, Loader=yaml.CSafeLoader)
        self.file = file
        self.problems: list[Problem] = []
        self.anchors: dict[str, tuple[Node, int, int, int]] = {}
        self.values = self.characters = self.deepest = 0

    def document(self) -> Node:
        root = Node(None, Position(self.file))
        for event in self.events:
            if isinstance(event, yaml.NodeEvent):
                node = self.node(event, (), 0)
                if root.value is None:
                    root = node
                elif node.value is not None:
                    self.refuse("yaml-documents", (), node.position, "A second YAML document starts here.")
        return root

    def note(self, rule: str, path: KeyPath, at: Position, message: str, hint: str = "") -> None:
        self.problems.append(at.place(Problem(rule, path, message, hint)))

    def refuse(self, rule: str, path: KeyPath, at: Position, message: str, hint: str = "") -> NoReturn:
        self.note(rule, path, at, message, hint)
        raise InvalidFile(self.problems)

    def count(self, at: Position, values: int, characters: int, depth: int) -> None:
        self.values += values
        self.characters += characters
        self.deepest = max(self.deepest, depth)
        if depth > MAX_DEPTH:
            self.refuse("yaml-too-deep", (), at, _TOO_DEEP)
        if self.values > MAX_VALUES or self.characters > _MAX_EXPANDED_TEXT:
            message = f"With its aliases expanded, the file holds over {MAX_VALUES:,} values or 4 MiB."
            self.refuse("yaml-too-many-values", (), at, message)

    def node(self, event: Any, path: KeyPath, depth: int) -> Node:
        at = Position(self.file, *_position(event.start_mark))
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                message = f"*{event.anchor} refers to no complete anchor above it."
                self.refuse("yaml-alias", path, at, message, "If this is text, put it in quotes.")
            node, values, characters, height = self.anchors[event.anchor]
            self.count(at, values, characters, depth + height)
            return node
        if event.tag not in _PLAIN_TAGS:
            message = f"The YAML tag {event.tag} has no meaning here."
            self.refuse("yaml-tag", path, at, message, "If this is text, put it in quotes.")
        values, characters, deepest = self.values, self.characters, self.deepest
        self.deepest = 0
        self.count(at, 1, len(getattr(event, "value", "")), depth)
        if isinstance(event, yaml.ScalarEvent):
            is_null = not event.style and event.value in _NULLS and not str(event.tag).endswith(":str")
            node = Node(None if is_null else event.value, at, blank=is_null and not event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            items: list[Node] = []
            while not isinstance(item := next(self.events), yaml.SequenceEndEvent):
                items.append(self.node(item, (*path, len(items)), depth + 1))
            node = Node(items, at)
        else:
            node = Node(self.mapping(path, depth + 1), at)
        if event.anchor:
            size = self.values - values, self.characters - characters, self.deepest - depth
            self.anchors[event.anchor] = (node, *size)
        self.deepest = max(self.deepest, deepest)
        return node

    def mapping(self, path: KeyPath, depth: int) -> dict[str, tuple[Position, Node]]:
        own: dict[str, tuple[Position, Node]] = {}
        while not isinstance(event := next(self.events), yaml.MappingEndEvent):
            at = Position(self.file, *_position(event.start_mark))
            parsed = self.node(event, path, depth).value
            key = event.value if isinstance(event, yaml.ScalarEvent) else parsed
            if not isinstance(key, str):
                hint = "Text that starts with { or [ needs quotes."
                self.refuse("yaml-key", path, at, "A key must be plain text.", hint)
            value = self.node(next(self.events), (*path, key), depth)
            if key in own:
                message = f"{key} is already set on line {own[key][0].line}."
                self.note("duplicate-key", (*path, key), at, message, "Keep one of the two.")
            else:
                own[key] = at, value
        if "<<" not in own:
            return own
        at, sources = own.pop("<<")
        merged: dict[str, tuple[Position, Node]] = {}
        for source in reversed(sources.value) if isinstance(sources.value, list) else [sources]:
            if not isinstance(source.value, dict):
                self.refuse("yaml-merge", path, at, "<< takes a mapping, or a list of mappings.")
            merged |= source.value
        return merged | own
