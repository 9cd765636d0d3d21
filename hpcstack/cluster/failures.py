"""Saying what failed, where, and what is left running."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO

from hpcstack.cluster.changes import label
from hpcstack.cluster.state import State
from hpcstack.cluster.workspace import Workspace
from hpcstack.errors import Busy, HpcstackError, Interrupted
from hpcstack.providers.base import Provider
from hpcstack.spec.problems import list_names
from hpcstack.tools.terraform import TerraformFailed

_SHOWN = 10


def failure(
    headline: str,
    failures: Iterable[tuple[str, str, str]],
    hint: str = "",
    kind: type[HpcstackError] = HpcstackError,
) -> HpcstackError:
    """From (where, step, error). An error that many nodes share is given once."""
    places: dict[tuple[str, str], list[str]] = {}
    for where, step, error in failures:
        places.setdefault((step, error), []).append(where)
    parts = [
        f"  {list_names(where)}, at {step}\n{textwrap.indent(error, '    ')}"
        for (step, error), where in list(places.items())[:_SHOWN]
    ]
    made = kind("\n".join([headline, *parts]), hint)
    made.places = frozenset(where for several in places.values() for where in several)
    return made


def _describe_running(state: State, provider: Provider) -> str:
    nodes, volumes = state.named("node"), state.named("storage")
    others = len(state.resources) - len(nodes) - len(volumes)
    if not state.resources:
        return "Nothing is running."
    if state.stop_phase == "stopped":
        return "The cluster is stopped."
    parts = [f"nodes {list_names(nodes)}" if nodes else "no nodes"]
    parts += [f"storage {list_names(volumes)}"] if volumes else []
    if not provider.capabilities.billed:
        return f"Now running: {'; '.join(parts)}."
    return f"Now running, and billing: {'; '.join(parts)}; {others} other resources."


@contextmanager
def explain_failures(
    workspace: Workspace, provider: Provider, log: IO[str], notes: Sequence[str] = ()
) -> Iterator[None]:
    """Add to any failure what it means, what is running, `notes` as they are by then, and the log's path."""
    try:
        try:
            yield
        except KeyboardInterrupt:
            raise Interrupted from None
        except TerraformFailed as error:
            raise _from_terraform(error, provider) from None
    except HpcstackError as error:
        with suppress(OSError):
            log.write(f"{error.message}\n")
        try:
            state, flag = workspace.state(), " --local" if workspace.rehearsal else ""
        except HpcstackError:
            raise error from None
        lines = [error.hint, _describe_running(state, provider), *notes]
        if state.resources:
            bills = "All else bills until" if notes else "It bills until"
            destroy = f"`hpcstack destroy{flag}` removes it all."
            ending = f"{bills} {destroy}" if provider.capabilities.billed else destroy
            lines.append(f"Run the command again to go on from here. {ending}")
        error.hint = "\n".join(filter(None, [*lines, f"Log: {log.name}"]))
        raise error from None


def _from_terraform(error: TerraformFailed, provider: Provider) -> HpcstackError:
    if error.interrupted:
        return Interrupted("Interrupted. Terraform has saved its state.")
    printed = "\n".join(diagnostic.text for diagnostic in error.diagnostics)
    if held := re.search(
        r"Lock Info:\s+ID:\s+(\S+).*Who:\s+(\S+).*Created:\s+(\S+ [0-9:]+)", printed, re.DOTALL
    ):
        lock_id, who, since = held.groups()
        hint = f"Wait for it to finish. If that run has died, `hpcstack unlock {lock_id}` frees the state."
        return Busy(f"The state is locked by {who}, since {since} UTC.", hint)
    advice = [words for pattern, words in provider.explanations.items() if re.search(pattern, printed)]
    step = f"terraform {error.command}"
    failures = [(label(d.address) if d.address else provider.title, step, d.text) for d in error.diagnostics]
    return failure("Terraform failed.", failures, "\n".join(advice))
