"""One run's predicted memory, as `predict` and `profile` report it."""

import math
from typing import Any, NamedTuple

from hpcstack.economics.figures import gibibytes

NOT_RECORDED = "No run recorded it."


class NodeMemory(NamedTuple):
    """One query's entries of a MemoryForecast."""

    peak: float
    high: float
    bound: float
    unknown: str | None
    ran_out: bool
    assumptions: tuple[str, ...]

    @property
    def recorded(self) -> bool:
        return not math.isnan(self.bound)

    def describe(self, limit: float | None) -> str:
        """`limit` is what the job has on each node."""
        if self.unknown:
            return f"unknown. {self.unknown}"
        room = f", of {gibibytes(limit)}" if limit else ""
        return f"{gibibytes(self.peak)} on each node (up to {gibibytes(self.high)}){room}"

    def warning(self, limit: float | None) -> str | None:
        advice = "Use more nodes, or give it more memory."
        if limit and self.high > limit:
            sure = self.peak > limit
            needs = f"about {gibibytes(self.peak)}" if sure else f"up to {gibibytes(self.high)}"
            return (
                f"It {'will probably' if sure else 'may'} not fit in memory: it needs {needs} on each node, "
                f"and has {gibibytes(limit)}. {advice}"
            )
        if self.ran_out:
            return f"It may not fit in memory: a run on this type that was no larger ran out. {advice}"
        if limit and self.bound > limit:
            return (
                f"It may not fit in memory: it has {gibibytes(limit)} on each node, and the runs do not rule "
                f"out a need of {gibibytes(self.bound)}."
            )
        return None

    def as_json(self) -> dict[str, Any]:
        figures = {
            "memory_bytes": self.peak,
            "memory_high_bytes": self.high,
            "memory_bound_bytes": self.bound,
        }
        return {
            **{name: None if math.isnan(value) else round(value) for name, value in figures.items()},
            "memory_unknown": self.unknown,
            "memory_assumptions": list(self.assumptions),
        }
