"""What a job's runs allow `recommend` and `place` to promise of its time, memory, GPUs and ranks."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hpcstack.economics.gpus import GpuUse, with_gpus
from hpcstack.economics.least_room import LeastRoom
from hpcstack.economics.predictor import Forecast, Model, Query, fit
from hpcstack.economics.predictor.memory import Memory
from hpcstack.economics.predictor.timeouts import heed_timeouts
from hpcstack.economics.rank_rules import RankRule, rules_seen
from hpcstack.economics.runs import Run
from hpcstack.economics.speeds import Speeds, catalog_type
from hpcstack.economics.spot.risk import MOST_MISSES, Array
from hpcstack.errors import HpcstackError

FAR = 2
"""So many times beyond the runs, in nodes or in work for each node, a prediction is a guess."""
MAX_REACH = 1e12


@dataclass(frozen=True)
class Outlook:
    """One entry for each query."""

    low: Array
    seconds: Array
    high: Array
    memory: Array
    """Bytes that each node must have. NaN where no run recorded any."""
    ran_out: NDArray[np.bool_]
    timed_out: NDArray[np.bool_]
    """Whether the time rests on a run that never finished."""
    size_reach: Array
    nodes_reach: Array
    load_reach: Array

    @property
    def far(self) -> NDArray[np.bool_]:
        return np.asarray(np.maximum(self.nodes_reach, self.load_reach) > FAR) | self.timed_out


def within_reach(model: Model, queries: Sequence[Query]) -> Forecast:
    """The model's forecast, unless a size is so far off that its unit must be another."""
    found = model.predict(queries)
    if (found.size_reach > MAX_REACH).any():
        size, app = queries[int(found.size_reach.argmax())].size, model.runs[0].app
        message = f"A size of {size:g} is over {MAX_REACH:g} times beyond the runs of {app}."
        raise HpcstackError(message, "Give it in the same unit as theirs.")
    return found


class TrackRecord:
    def __init__(self, runs: Sequence[Run], size_formula: str | None = None, gpus: int = 0) -> None:
        """From all of an app's runs, failed ones too. `gpus` are those that the job asks for on each node."""
        runs, self._formula = with_gpus(runs, gpus), size_formula
        self.ranks_assumed = any(run.unknown for run in runs)
        runs = list(map(_whole, runs)) if self.ranks_assumed else runs
        self.runs, self.model, self.memory = runs, fit(runs), Memory(runs, size_formula)
        self.speeds = Speeds(self.model.runs, self.model.speeds)
        self.knows_memory = any(run.memory_bytes for run in runs)
        self.completed = [
            run for run in runs if run.outcome == "completed" and bool(run.size) == self.model.sized
        ]
        self._by_setup: dict[tuple[str, int, int, int], list[Run]] = defaultdict(list)
        for run in runs:
            if run.undisturbed and bool(run.size) == self.model.sized:
                self._by_setup[run.instance_type, run.nodes, run.ranks, run.threads_per_rank or 1].append(run)

    def gpus(self, asked: int = 0) -> GpuUse:
        return GpuUse.of(self.runs, asked)

    def rank_rules(self, stated: RankRule | None, *also_ran: int) -> tuple[RankRule, ...]:
        """`also_ran` are counts of ranks that the user has vouched for."""
        if stated:
            return () if stated == "any" else (stated,)
        rules = () if self.ranks_assumed else rules_seen(run.ranks for run in self.completed)
        return tuple(
            rule for rule in rules if rule in rules_seen([*also_ran, *(r.ranks for r in self.completed)])
        )

    def outlook(self, queries: Sequence[Query], params: Mapping[str, str] | None = None) -> Outlook:
        """The predictor's answers, raised wherever a setup's own runs took longer."""
        found, memory = within_reach(self.model, queries), self.memory.predict(queries, params)
        found, timed_out = heed_timeouts(found, self.runs, queries)
        seconds, high = found.seconds.copy(), found.high.copy()
        for at in np.flatnonzero(found.measured).tolist():
            least, most = self.measured(queries[at])
            high[at] = max(high[at] * max(1, least / seconds[at]), most * (1 + 1e-6))
            seconds[at] = max(seconds[at], least)
        reaches = found.size_reach, found.nodes_reach, found.load_reach
        return Outlook(found.low, seconds, high, memory.bound, memory.ran_out, timed_out, *reaches)

    def measured(self, query: Query) -> tuple[float, float]:
        """The shortest time and the 95th percentile of this setup, at its largest size up to the query's."""
        runs = self._by_setup.get((query.instance_type, query.nodes, query.ranks, query.threads), [])
        runs = [run for run in runs if query.fabric in (None, run.fabric) or not run.fabric]
        asked = query.size or 1
        if not (smaller := [run for run in runs if (run.size or 1) <= asked * (1 + 1e-9)]):
            return 0, 0
        size = max(run.size or 1 for run in smaller)
        times = [run.seconds for run in smaller if (run.size or 1) == size]
        # An accident at a small size says nothing once as much work was done sooner.
        as_large = (run.seconds for run in runs if (run.size or 1) >= asked * (1 - 1e-9))
        ceiling = max(as_large, default=math.inf)
        top = float(np.quantile(times, 1 - MOST_MISSES, method="inverted_cdf"))
        return min(*times, ceiling), min(top, ceiling)

    def room(self, size: float | None, params: Mapping[str, str]) -> LeastRoom:
        comparable = [run for run in self.runs if bool(run.size) == self.model.sized]
        return LeastRoom(comparable, size, self._formula, params)


def _whole(run: Run) -> Run:
    """A run whose file gave no ranks is taken to have filled its nodes, as a job does by default."""
    machine = catalog_type(run.instance_type)
    if run.unknown == "ranks" and machine:
        ranks = run.nodes * max(1, machine.cores // (run.threads_per_rank or 1))
        return run.model_copy(update={"ranks": ranks, "unknown": None})
    if run.unknown:
        message = (
            f"The runs of {run.app} do not say their {run.unknown}, so no cluster can be chosen by them."
        )
        raise HpcstackError(message, f"Fill in the column `{run.unknown}`.")
    return run
