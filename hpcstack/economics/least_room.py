"""How much memory and how many GPUs a job needs, by what its runs had, where none recorded what it used."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hpcstack.economics.gpus import gpus_of
from hpcstack.economics.predictor.memory.kills import ran_out_of_memory
from hpcstack.economics.runs import Run
from hpcstack.economics.size_formula import named_as_steps, names_in, size_of
from hpcstack.economics.speeds import catalog_type, cpus_per_node
from hpcstack.errors import HpcstackError
from hpcstack.spec.values import GIB

USUAL_GIB_PER_CORE = 1.75
_AFTER_KILL = 2
"""Nothing tells by how much a killed run was short, so it is given so many times as much."""


class Room(NamedTuple):
    """An amount on all nodes together, and the run that it is known from."""

    amount: float
    run: Run
    had: float


class LeastRoom:
    def __init__(
        self, runs: Sequence[Run], size: float | None, formula: str | None, params: Mapping[str, str]
    ) -> None:
        """Data are taken to grow as the size, less its count of steps where the parameters name one."""
        ended = [
            run for run in runs if run.outcome == "completed" or ran_out_of_memory(run.outcome, run.exit_code)
        ]
        sized = [(size or 1, params), *((run.size or 1, run.params) for run in ended)]
        without_steps = [_without_steps(formula, *one) for one in sized]
        asked, *sizes = (
            [one or 1 for one in without_steps] if all(without_steps) else [one for one, _ in sized]
        )
        shares = [(run, round(own / asked, 8) or own / asked) for run, own in zip(ended, sizes, strict=True)]
        self._completed = [(run, share) for run, share in shares if run.outcome == "completed"]
        largest = max(share for _, share in self._completed)
        self._killed = [(run, share) for run, share in shares if largest < share <= 1]

    def memory(self, node_bytes: Mapping[str, float] | None = None) -> Room:
        """In bytes. `node_bytes` is for types that the catalog lacks."""

        def had(run: Run) -> float:
            machine, stated = catalog_type(run.instance_type), (node_bytes or {}).get(run.instance_type)
            usual = USUAL_GIB_PER_CORE * GIB * cpus_per_node(run)
            return run.nodes * (machine.memory_gib * GIB if machine else stated or usual)

        killed = (Room(_AFTER_KILL * had(run) / share, run, had(run)) for run, share in self._killed)
        least = _least([(run, share, had(run)) for run, share in self._completed])
        return max([least, *killed], key=lambda room: room.amount)

    def gpus(self) -> Room | None:
        """No run records the memory of its GPUs, so their count stands for it."""
        known = [
            (run, share, float(run.nodes * gpus_of(run))) for run, share in self._completed if gpus_of(run)
        ]
        return _least(known) if known else None


def _without_steps(formula: str | None, size: float, params: Mapping[str, str]) -> float | None:
    """None unless the size follows from the parameters."""
    try:
        if not formula or not math.isclose(size_of(formula, params), size, rel_tol=1e-6):
            return None
        return size_of(
            formula, {**params, **{name: "1" for name in names_in(formula) if named_as_steps(name)}}
        )
    except HpcstackError:
        return None


def _least(runs: list[tuple[Run, float, float]]) -> Room:
    """The least with which this size or a larger one completed, or else the next size down, scaled up.

    Each run comes with its size as a share of this one, and with what it had.
    """
    below = max((share for _, share, _ in runs if share <= 1), default=1)
    rooms = (Room(had / min(share, 1), run, had) for run, share, had in runs if share >= below)
    return min(rooms, key=lambda room: room.amount)
