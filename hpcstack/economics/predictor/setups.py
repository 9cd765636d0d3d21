"""Runs grouped by setup: those of the same type, fabric, nodes, ranks, threads and size are repeats."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from hpcstack.economics.predictor.points import Array, Indices, Points, distinct_points


@dataclass(frozen=True)
class Setups:
    points: Points
    times: Array
    """The logarithm of each run's seconds."""
    of_run: Indices
    """Which of the points each run is at."""

    @classmethod
    def group(cls, columns: Array, times: Array) -> Self:
        points, of_run = distinct_points(columns)
        return cls(points, times, of_run)

    @cached_property
    def counts(self) -> Indices:
        return np.bincount(self.of_run)

    @cached_property
    def medians(self) -> Array:
        lower, upper = self.middle_range(0.5)
        return (lower + upper) / 2

    def middle_range(self, tail: float) -> tuple[Array, Array]:
        """By setup, the times of the two runs that have no more than this share of its runs outside each."""
        first, skipped = self.counts.cumsum() - self.counts, ((self.counts - 1) * tail).astype(int)
        return self._ordered[first + skipped], self._ordered[first + self.counts - 1 - skipped]

    def take(self, rows: Indices) -> tuple["Setups", Indices]:
        """The setups at these ascending rows, and which runs are theirs."""
        runs = np.flatnonzero(np.isin(self.of_run, rows))
        of_run = np.searchsorted(rows, self.of_run[runs])
        return Setups(self.points.take(rows), self.times[runs], of_run), runs

    def find(self, points: Points) -> Indices:
        """The setup that each point is, or -1."""
        return np.array([self._rows.get(key, -1) for key in _keys(points)], dtype=np.intp)

    @cached_property
    def _ordered(self) -> Array:
        return self.times[np.lexsort([self.times, self.of_run])]

    @cached_property
    def _rows(self) -> dict[tuple[float, ...], int]:
        return {key: row for row, key in enumerate(_keys(self.points))}


def _keys(points: Points) -> list[tuple[float, ...]]:
    """Rounded, since a size that was computed may differ in its last digits from one that was recorded."""
    return list(zip(*np.round(points, 9).tolist(), strict=True))
