"""What a job's runs allow `recommend` and `place` to promise of its time, memory, GPUs and ranks."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hpcstack.economics.gpus import GpuUse
from hpcstack.economics.predictor import Forecast, Model, Query, fit
from hpcstack.economics.predictor.memory import Memory
from hpcstack.economics.predictor.memory.kills import ran_out_of_memory
from hpcstack.economics.rank_rules import RankRule, rules_seen
from hpcstack.economics.runs import Run
from hpcstack.economics.speeds import Speeds, catalog_type, cpus_per_node
from hpcstack.economics.spot.risk import MOST_MISSES, Array
from hpcstack.errors import HpcstackError
from hpcstack.spec.values import GIB

FAR = 2
"""So many times beyond the runs, in nodes or in work for each node, a prediction is a guess."""
MAX_REACH = 1e12
USUAL_GIB_PER_CORE = 1.75
_AFTER_KILL = 2
"""Nothing tells by how much a killed run was short, so it is given so many times as much."""


@dataclass(frozen=True)
class Outlook:
    """One entry for each query."""

    low: Array
    seconds: Array
    high: Array
    memory: Array
    """Bytes that each node must have. NaN where no run recorded any."""
    ran_out: NDArray[np.bool_]
    size_reach: Array
    nodes_reach: Array
    load_reach: Array

    @property
    def far(self) -> NDArray[np.bool_]:
        return np.asarray(np.maximum(self.nodes_reach, self.load_reach) > FAR)


class Room(NamedTuple):
    """How much of something a job needs on all its nodes together, and the run that this is known from."""

    amount: float
    run: Run
    had: float


def within_reach(model: Model, queries: Sequence[Query]) -> Forecast:
    """The model's forecast, unless a size is so far off that its unit must be another."""
    found = model.predict(queries)
    if (found.size_reach > MAX_REACH).any():
        size, app = queries[int(found.size_reach.argmax())].size, model.runs[0].app
        message = f"A size of {size:g} is over {MAX_REACH:g} times beyond the runs of {app}."
        raise HpcstackError(message, "Give it in the same unit as theirs.")
    return found


class TrackRecord:
    def __init__(self, runs: Sequence[Run], size_formula: str | None = None) -> None:
        """From all of an app's runs, failed ones too."""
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
            if (run.undisturbed or run.outcome == "timeout") and bool(run.size) == self.model.sized:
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
        seconds, high = found.seconds.copy(), found.high.copy()
        for at in np.flatnonzero(found.measured).tolist():
            least, most = self.measured(queries[at])
            high[at] = max(high[at] * max(1, least / seconds[at]) ** (least == most), most * (1 + 1e-6))
            seconds[at] = max(seconds[at], least)
        reaches = found.size_reach, found.nodes_reach, found.load_reach
        return Outlook(found.low, seconds, high, memory.bound, memory.ran_out, *reaches)

    def measured(self, query: Query) -> tuple[float, float]:
        """The shortest time and the 95th percentile of this setup, at its largest size up to the query's."""
        runs = self._by_setup.get((query.instance_type, query.nodes, query.ranks, query.threads), [])
        runs = [run for run in runs if query.fabric in (None, run.fabric) or not run.fabric]
        asked = (query.size or 1) * (1 + 1e-9)

        def slowest(least_size: float) -> float:
            done = (run.seconds for run in runs if run.undisturbed and (run.size or 1) >= least_size)
            return max(done, default=math.inf)

        # A run that hung, or an accident at a small size, says nothing once as much work was done sooner.
        smaller = [
            run
            for run in runs
            if (run.size or 1) <= asked and (run.undisturbed or slowest(run.size or 1) == math.inf)
        ]
        if not smaller:
            return 0, 0
        size = max(run.size or 1 for run in smaller)
        times = [run.seconds for run in smaller if (run.size or 1) == size]
        ceiling = slowest(asked / (1 + 2e-9))
        top = float(np.quantile(times, 1 - MOST_MISSES, method="inverted_cdf"))
        return min(*times, ceiling), min(top, ceiling)

    def least_memory(self, size: float | None, node_bytes: Mapping[str, float] | None = None) -> Room:
        """For want of memory records. `node_bytes` is for types that the catalog lacks."""

        def had(run: Run) -> float:
            machine, stated = catalog_type(run.instance_type), (node_bytes or {}).get(run.instance_type)
            usual = USUAL_GIB_PER_CORE * GIB * cpus_per_node(run)
            return run.nodes * (machine.memory_gib * GIB if machine else stated or usual)

        size, done = size or 1, [(had(run), run) for run in self.completed]
        killed = (
            Room(_AFTER_KILL * had(run) * size / (run.size or 1), run, had(run))
            for run in self.runs
            if ran_out_of_memory(run.outcome, run.exit_code)
            and bool(run.size) == self.model.sized
            and (run.size or 1) <= size
            and not any((one.size or 1) >= (run.size or 1) for _, one in done)
        )
        return max([_least(done, size), *killed], key=lambda room: room.amount)

    def least_gpus(self, size: float | None) -> Room | None:
        """No run records the memory of its GPUs, so their count stands for it."""
        counts = (
            (run.gpus_per_node or getattr(catalog_type(run.instance_type), "gpus", 0), run)
            for run in self.completed
        )
        known = [(float(each * run.nodes), run) for each, run in counts if each]
        return _least(known, size or 1) if known else None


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


def _least(amounts: list[tuple[float, Run]], size: float) -> Room:
    """The least with which this size or a larger one completed, or else the next size down, scaled up."""
    below = max(
        (run.size or 1 for _, run in amounts if (run.size or 1) <= size * (1 + 1e-9)), default=math.inf
    )
    rooms = (
        Room(had * max(1, round(size / (run.size or 1), 8)), run, had)
        for had, run in amounts
        if (run.size or 1) >= min(below, size)
    )
    return min(rooms, key=lambda room: room.amount)
