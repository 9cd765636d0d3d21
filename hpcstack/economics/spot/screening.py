"""A floor under the chance of a miss, for many jobs at once, so that few need be simulated."""

import numpy as np
from scipy.special import ndtr, ndtri

from hpcstack.economics.spot.interval import Restarts
from hpcstack.economics.spot.risk import Z95, Array, undisturbed

_EDGES = 1 - np.linspace(1, 0, 9) ** 2


def least_miss(
    low: Array, median: Array, high: Array, rate: Array, restarts: Restarts, allowed: Array
) -> Array:
    """It counts the runs that are late undisturbed, and those that their worst interruption alone makes late.

    Each range of run times is taken at its shortest.
    """
    interval, checkpoint = restarts.intervals(median, rate), restarts.checkpoint or 0
    allowed = np.clip(allowed, 1e-9, 1e18)
    saves, rest = np.divmod(allowed, interval + checkpoint)
    over = np.log((saves * interval + np.minimum(rest, interval)) / median)
    quick = ndtr(Z95 * over / np.maximum(np.log(np.where(over < 0, median / low, high / median)), 1e-12))
    seconds = undisturbed(low, median, high, ndtri(np.clip(quick * _EDGES[:-1, None], 1e-9, 1 - 1e-9)))
    whole = np.ceil(seconds / interval) - 1
    planned = seconds + whole * checkpoint
    # An interruption is fatal once so much of the work since the last checkpoint would be lost.
    spare = np.maximum(allowed - planned - restarts.seconds, 0) * (restarts.retries > 0)
    exposed = whole * np.maximum(interval + checkpoint - spare, 0)
    exposed += np.maximum(seconds - whole * interval - spare, 0)
    return np.asarray(1 - quick * (np.diff(_EDGES) @ np.exp(-rate * exposed)))
