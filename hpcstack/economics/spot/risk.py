"""The distribution of a job's time, from the doubt about its run time and the luck of interruptions.

The undisturbed time is log-normal, with a spread of its own on each side of the median. Interruptions are a
Poisson process. Quantiles and the chance of a miss come from runs that are drawn with a fixed seed.
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hpcstack.economics.spot.interval import CENTURY, FROM_NOTHING, Restarts

Array = NDArray[np.float64]
MOST_MISSES = 0.05
"""Advice meets its limits 19 times in 20."""
Z95 = NormalDist().inv_cdf(1 - MOST_MISSES)
RUNS = 10_000
_MOST_LOSSES = 300
"""A job that can expect more is taken to lose just the mean time, since drawing them all takes long."""
_GOLDEN = (math.sqrt(5) - 1) / 2


def undisturbed(low: ArrayLike, median: ArrayLike, high: ArrayLike, scores: ArrayLike) -> Array:
    """The time at each standard normal score, from the times at 5, 50 and 95%."""
    ratio = np.where(np.less(scores, 0), np.divide(median, low), np.divide(high, median))
    return np.asarray(np.multiply(median, ratio ** np.divide(scores, Z95)))


@lru_cache
def even_scores(runs: int) -> Array:
    return np.array([NormalDist().inv_cdf((run + 0.5) / runs) for run in range(runs)])


@dataclass(frozen=True)
class JobTime:
    low: float
    median: float
    high: float
    """The undisturbed time at 5, 50 and 95%."""
    rate: float = 0
    """Interruptions of the whole job in a second."""
    restarts: Restarts = FROM_NOTHING

    @cached_property
    def interval(self) -> float:
        return float(self.restarts.intervals(self.median, self.rate))

    @cached_property
    def added(self) -> float:
        """The mean time that checkpoints and interruptions add to the median run."""
        return float(self.restarts.added(self.median, self.rate, self.interval)) if self.rate else 0

    def quantile(self, share: float) -> float:
        """Of the time until the job is done, if it is started again as often as it takes."""
        calm = float(undisturbed(self.low, self.median, self.high, NormalDist().inv_cdf(share)))
        if not self.rate:
            return calm
        return max(calm, float(np.quantile(self._runs[0], share, method="inverted_cdf")))

    def enough(self) -> float:
        """The least time that it misses only 1 time in 20. Infinite if its retries run out more often."""
        top = self.quantile(1 - MOST_MISSES)
        if not self.rate:
            return top
        seconds, ended = self._runs
        return max(
            top, float(np.quantile(np.where(ended, np.inf, seconds), 1 - MOST_MISSES, method="inverted_cdf"))
        )

    def miss(self, allowed: float) -> float:
        """The chance that the job takes longer, or is interrupted more often than it may restart."""
        if self.rate:
            seconds, ended = self._runs
            return float(np.mean(ended | (seconds > allowed)))
        spread = self.high / self.median if allowed >= self.median else self.median / self.low
        if spread == 1 or allowed <= 0:
            return float(allowed < self.median)
        return NormalDist().cdf(-Z95 * math.log(allowed / self.median) / math.log(spread))

    @cached_property
    def _runs(self) -> tuple[Array, NDArray[np.bool_]]:
        # Most runs meet one interruption or none, so spreading the first evenly takes most of the noise away.
        first = (np.arange(RUNS) + 0.5) * _GOLDEN % 1
        return self.draw(even_scores(RUNS), np.random.default_rng(0), first)

    def draw(
        self, scores: Array, random: np.random.Generator, first: Array | None = None
    ) -> tuple[Array, NDArray[np.bool_]]:
        """For each score of the undisturbed time: the whole time, and whether the retries ran out.

        `first` has each run's time to its first interruption, as a share of that distribution.
        """
        left, restarts = undisturbed(self.low, self.median, self.high, scores), self.restarts
        if not self.rate:
            return left, np.zeros(len(left), bool)
        if (count := self.rate * (self.median + self.added)) > _MOST_LOSSES:
            seconds = left + restarts.added(left, self.rate, self.interval)
            return seconds, np.full(len(left), count > restarts.retries)
        interval, checkpoint = self.interval, restarts.checkpoint or 0
        seconds, ended, going = np.zeros(len(left)), np.zeros(len(left), bool), np.arange(len(left))
        shares = random.random(len(left)) if first is None else first
        for losses in range(20 * _MOST_LOSSES):
            restart, lives = restarts.seconds * (losses > 0), -np.log1p(-shares) / self.rate
            needs = restart + left + (np.ceil(left / interval) - 1) * checkpoint
            seconds[going] += np.minimum(needs, lives)
            saved = np.maximum(lives - restart, 0) // (interval + checkpoint) * interval
            going, left = going[lives < needs], (left - saved)[lives < needs]
            if not len(going):
                break
            ended[going] = losses >= restarts.retries
            shares = random.random(len(going))
        seconds[going] = CENTURY
        return seconds, ended
