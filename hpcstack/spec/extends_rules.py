"""What a spec must not take from its base, because every spec of that base would have it too."""

from collections.abc import Iterator

from hpcstack.spec.document import Document
from hpcstack.spec.models import Spec
from hpcstack.spec.problems import KeyPath, Problem
from hpcstack.spec.vocabulary import BACKEND_KINDS


def check_inherited(spec: Spec, document: Document) -> Iterator[Problem]:
    def is_inherited(*path: str | int) -> bool:
        return document.position_of(path, at_key=True).file != document.file

    if is_inherited("name"):
        message = f"{document.file} takes its name from this base, so two clusters may be named {spec.name}."
        yield Problem("extends-name", ("name",), message, f"Set `name` in {document.file}.", "warning")
    keys = BACKEND_KINDS[spec.state.backend].place
    place = [key for key in keys if key in spec.state.config]
    if place and all(is_inherited("state", "config", key) for key in place):
        yield Problem(
            "extends-state",
            ("state", "config", place[-1]),
            f"Every spec that extends this base would keep its state in {spec.state.place}.",
            f"Give state.config.{keys[-1]} a value of its own in {document.file}.",
        )
    hosts: list[KeyPath] = [(name, "host") for name, one in spec.non_pool_machines.items() if one.host]
    hosts += [("pools", name, "hosts") for name, pool in spec.pools.items() if pool.hosts]
    for path in hosts:
        if is_inherited(*path):
            message = (
                "Every spec that extends this base would run on the same hosts, and could destroy the others."
            )
            yield Problem("extends-hosts", path, message, f"Name the hosts in {document.file}.")
