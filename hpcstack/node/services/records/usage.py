"""Adding up what the meter measured of a job's steps."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from hpcstack.node.protocol.records import BATCH_STEP, StepUsage, Usage


def sum_usage(nodes: Sequence[Sequence[StepUsage]]) -> Usage:
    """From each node's steps."""
    steps = [step for node in nodes for step in node]
    if not steps:
        return {}
    counters: Counter[str] = Counter()
    for step in steps:
        counters.update(step["counters"])
    lived = sum(step["lived"] for step in steps)
    sent = [max(s["sent"][1] for s in node) - min(s["sent"][0] for s in node) for node in nodes if node]
    return {
        "memory_bytes": max(map(_find_peak_memory, nodes)),
        "sent_bytes": max(0, sum(sent)),
        "most_sent_bytes": max(0, *sent),
        "waiting_share": round(min(1, sum(step["waited"] for step in steps) / lived), 4) if lived else None,
        "counters": counters,
    }


def find_batch_seconds(nodes: Sequence[Sequence[StepUsage]]) -> float | None:
    """How long the batch script ran. Slurm's own clock counts whole seconds."""
    return next((step["seconds"] for node in nodes for step in node if step["step"] == BATCH_STEP), None)


def _find_peak_memory(steps: Sequence[StepUsage]) -> int:
    """Steps on one node add up while they overlap."""
    changes = [(step["began"], step["memory"]) for step in steps]
    changes += [(step["began"] + step["seconds"] + 0.001, -step["memory"]) for step in steps]
    peak = held = 0
    for _, change in sorted(changes):
        held += change
        peak = max(peak, held)
    return peak
