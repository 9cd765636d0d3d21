"""Reading what the check's commands print. Lines that begin with `@TAG` are data, the rest prose."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence

# Frames of a backtrace, as UCX and Open MPI print them.
_FRAME = re.compile(r"\[0x[0-9a-f]+\]$|^\d+ +0x[0-9a-f]+ |^=+ backtrace")
HOOK_ADVICE = "`journalctl -u slurmd` on the node has the script's output. Mend it, and apply."


class StepFailed(Exception):
    """One step went wrong, on the nodes named, or else on all that it was about."""

    def __init__(self, step: str, message: str, nodes: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.step, self.nodes = step, nodes


def summarize_output(output: str) -> str:
    """Both ends of a long output: a cause comes first, and a launcher's verdict last."""
    lines = [line.strip() for line in output.splitlines() if line.strip("-= \t") and line[0] != "@"]
    text = " ".join(dict.fromkeys(line for line in lines if not _FRAME.search(line)))
    return text if len(text) <= 800 else f"{text[:550]} ... {text[-245:]}"


def read_tagged(output: str, tag: str) -> list[list[str]]:
    """The words of each line with that tag."""
    return [line.split()[1:] for line in output.splitlines() if line.startswith(f"@{tag} ")]


def check_world(output: str, nodes: Sequence[str]) -> list[str]:
    """The node of each rank. Every node must be in the one world that rank 0 gathered."""
    worlds = [[name.partition(".")[0] for name in world] for world in read_tagged(output, "world")]
    if len(worlds) > 1:
        message = f"{len(worlds)} processes each ran alone as rank 0: the launcher does not suit this MPI."
        raise StepFailed("mpi", message)
    if not worlds:
        raise StepFailed("mpi", f"The collective did not finish. {summarize_output(output)}")
    if absent := [node for node in nodes if node not in worlds[0]]:
        raise StepFailed("mpi", "It took no part in the collective.", absent)
    return worlds[0]


def identify_fabric(output: str, wanted: str, device_kinds: Collection[str]) -> tuple[str, str | None]:
    """The fabric that carried the ping-pong to rank 0 and, for TCP, the address that it came to."""
    payload = int(read_tagged(output, "timing")[0][2])
    sockets: Counter[str] = Counter()
    for address, received in read_tagged(output, "socket"):
        sockets[address] += int(received)
    if sum(sockets.values()) > payload / 10:
        return "tcp", sockets.most_common(1)[0][0]
    return (wanted if wanted in device_kinds else min(device_kinds, default="unknown")), None
