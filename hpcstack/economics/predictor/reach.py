"""How far a query lies beyond the runs, and the doubt that this adds to what the fit can see."""

from typing import NamedTuple

import numpy as np

from hpcstack.economics.predictor.points import Array, Indices, Points
from hpcstack.economics.predictor.terms import REFERENCE_CORES

SLOWDOWN_SD = 0.2
"""Scaling may break down. This is on REFERENCE_CORES, at e times the nodes of runs that span a doubling."""
SLOWDOWN_GROWTH = 0.25
"""The power of the cores that SLOWDOWN_SD grows with."""
SLOWDOWN_POWER = 1.5
"""Of the distance, in the variance: between a random walk and a slope that is wrong throughout."""
SPEEDUP_SD = 0.1
"""A smaller share of the data may fit a cache."""
LOAD_SD = 0.06
"""A larger share may outgrow the memory. This is at e times the most that a node has had."""
LOG_LIMIT = 100.0


class Reach(NamedTuple):
    """How many times outside the measured range, and 1 inside it."""

    size: Array
    nodes: Array
    load: Array


def reach_of(asked: Points, measured: Points) -> Reach:
    def outside(values: Array, known: Array) -> Array:
        return np.maximum(_above(values, known), _above(-values, -known))

    logs = (
        outside(asked.size, measured.size),
        outside(asked.nodes, measured.nodes),
        _above(asked.size_per_node, measured.size_per_node),
    )
    return Reach(*np.exp(np.minimum(logs, LOG_LIMIT)).round(6))


def slowdown_variances(asked: Points, measured: Points, typical_cores: float) -> Array:
    """Of the logarithm of the time, upwards: a row for more nodes or cores, and one for more work on each."""
    cores = np.exp(asked.cores) * typical_cores / REFERENCE_CORES
    span = np.ptp(measured.nodes) or np.ptp(measured.cores)
    doublings = max(span / np.log(2), 1)
    sd = SLOWDOWN_SD * cores**SLOWDOWN_GROWTH
    scaling = sd**2 * _wider(asked, measured) ** SLOWDOWN_POWER / doublings
    return np.array([scaling, LOAD_SD**2 * _above(asked.size_per_node, measured.size_per_node)])


def speedup_variance(asked: Points, measured: Points) -> Array:
    return SPEEDUP_SD**2 * _wider(asked, measured)


def weak_scaled_back(asked: Points, measured: Points) -> tuple[Indices, Points]:
    """The points that add cores and size together, and each on the most cores that have run, as full."""
    beyond, widest = _above(asked.cores, measured.cores), measured.cores == measured.cores.max()
    as_full = asked.size_per_core > measured.size_per_core[widest].min() - 0.01
    rows = np.flatnonzero((beyond > 0) & as_full & (asked.size > measured.size.max()))
    some, back = asked.take(rows), beyond[rows]
    fewer = np.minimum(back, _above(some.nodes, measured.nodes))
    return rows, some._replace(size=some.size - back, cores=some.cores - back, nodes=some.nodes - fewer)


def _wider(asked: Points, measured: Points) -> Array:
    return np.maximum(_above(asked.nodes, measured.nodes), _above(asked.cores, measured.cores))


def _above(values: Array, known: Array) -> Array:
    return np.asarray(np.maximum(values - known.max(), 0))
