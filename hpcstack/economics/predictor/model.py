"""An app's model: the candidates, weighted by how well each foresees the largest runs from the others."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, softmax

from hpcstack.economics.predictor import terms
from hpcstack.economics.predictor.points import UNMEASURED, Array, Axes, Points, Query, in_order, spread_out
from hpcstack.economics.predictor.regression import Regression, Sample, regress, shares_of
from hpcstack.economics.predictor.terms import COMPUTE, GROUPS, NETWORK, START
from hpcstack.economics.runs import Run
from hpcstack.errors import HpcstackError

BELOW, ABOVE = 0.7, 1.15
"""Factors on the standard deviation on each side: much can slow a run, and little can speed it."""
_NEGLIGIBLE = 0.005
_BATCH = 500
_LOG_LIMIT = 100.0


@dataclass(frozen=True)
class Forecast:
    """One entry for each query."""

    seconds: Array
    """The median."""
    low: Array
    high: Array
    """With `low`, the 90% interval."""
    communication: Array
    """Its share of the time."""
    size_reach: Array
    """How many times above the largest measured size, or below the smallest. 1 between them."""
    nodes_reach: Array
    load_reach: Array
    """How many times the size for each node is above the largest that was measured. 1 up to there."""
    measured: NDArray[np.bool_]
    """Whether there is a run on the type."""


def usable(runs: Sequence[Run]) -> list[Run]:
    """A run without a size says nothing beside runs with one."""
    good = [run for run in runs if run.undisturbed]
    return [run for run in good if run.size] or good


def fit(runs: Sequence[Run]) -> "Model":
    """From the runs of one app."""
    if not (good := usable(runs)):
        raise HpcstackError(
            f"No run of {runs[0].app} has completed." if runs else "There are no runs to learn from.",
            "`hpcstack profile JOB` makes a few small ones.",
        )
    return Model(good)


class Model:
    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs = in_order(runs)
        self.sized = self.runs[0].size is not None
        fitted = spread_out(self.runs)
        setups = list(map(Query.of, fitted))
        self._axes = Axes(setups)
        self._points = Points(*self._axes.columns(setups))
        times = np.log([run.seconds for run in fitted])
        self._fits, self._weights = _candidates(
            Sample(self._points, times, terms.kernels(self._points, self._points))
        )
        self._most_load = float((self._points.size - self._points.nodes).max())

        best = self._fits[self._weights.argmax()]
        self.description = f"The work grows {best.growth.name}, and the job {best.scaling.name}."
        self.exponent = float(self._weights @ [one.params[0] for one in self._fits])
        """The power of the size that the work grows with."""
        doubted = best.variances.outliers > best.variances.noise @ best.loadings**2 * 4
        self.outliers = [run for run, out in zip(fitted, doubted, strict=True) if out]
        """The runs that the others contradict, and that count for little."""
        machines, slowness = self._points.machine.astype(int), np.zeros(len(self._axes.machines))
        for weight, one in zip(self._weights, self._fits, strict=True):
            pulls = np.bincount(machines, one.loadings[terms.WORK] * one.pulls)
            slowness += weight * _speed_variance(one) * pulls
        self.speeds: dict[str, float] = dict(
            zip(self._axes.machines, np.exp(-slowness).tolist(), strict=True)
        )
        """One rank's speed at computing, by type. 1 is typical of them."""

    def predict(self, queries: Sequence[Query]) -> Forecast:
        columns = self._columns(queries)
        points = Points(*columns)
        unmeasured = points.machine == UNMEASURED
        offset = np.zeros((len(GROUPS.T), len(queries)))
        offset[COMPUTE] = -np.log([query.speed for query in queries]) * unmeasured
        given = np.square([query.speed_sd for query in queries]) * unmeasured

        # Types without runs differ only in their speed, so a whole catalog has few distinct points.
        distinct, index = np.unique(columns, axis=1, return_inverse=True)
        batches = range(0, max(distinct.shape[1], 1), _BATCH)
        parts = [self._terms(Points(*distinct[:, start : start + _BATCH])) for start in batches]
        logs, covariances = (np.concatenate(part, axis=-1) for part in zip(*parts, strict=True))
        means, sds, network = np.zeros((3, len(self._fits), len(queries)))
        for k, one in enumerate(self._fits):
            means[k], shares = shares_of(logs[k][:, index.ravel()] + offset, terms.presence(points))
            variance = np.einsum("si,sti,ti->i", shares, covariances[k][..., index.ravel()], shares)
            variance += one.variances.noise @ (GROUPS @ shares) ** 2
            variance += (given > 0) * (given - _speed_variance(one)) * shares[COMPUTE] ** 2
            sds[k], network[k] = np.sqrt(variance), GROUPS[NETWORK] @ shares

        low, seconds, high = np.exp(_quantiles(self._weights, means, sds).clip(-_LOG_LIMIT, _LOG_LIMIT))
        return Forecast(
            *(seconds, low, high, self._weights @ network),
            size_reach=_reach(points.size, self._points.size),
            nodes_reach=_reach(points.nodes, self._points.nodes),
            load_reach=np.exp((points.size - points.nodes - self._most_load).clip(0, _LOG_LIMIT)).round(6),
            measured=~unmeasured,
        )

    def covariance(self, queries: Sequence[Query]) -> Array:
        """Of the logarithms of the times that runs of these queries would take."""
        points = Points(*self._columns(queries))
        cross, own = terms.kernels(points, self._points), terms.kernels(points, points)
        means, within = [], []
        for one in self._fits:
            logs, doubt, known = one.at(points, one.grouped(cross))
            mean, shares = shares_of(logs, terms.presence(points))
            loadings = GROUPS @ shares
            doubt, known = (np.einsum("ti,tip->ip", shares, factor) for factor in (doubt, known))
            prior = np.einsum("gij,gi,gj->ij", one.grouped(own), loadings[:START], loadings[:START])
            within.append(
                prior + doubt @ doubt.T - known @ known.T + np.diag(one.variances.noise @ loadings**2)
            )
            means.append(mean)
        between = np.cov(np.transpose(means), aweights=self._weights, ddof=0)
        return np.tensordot(self._weights, within, 1) + between

    def _columns(self, queries: Sequence[Query]) -> Array:
        app = self.runs[0].app
        if any((query.size is not None) != self.sized for query in queries):
            if self.sized:
                raise HpcstackError(
                    f"The runs of {app} have sizes, so a prediction needs one.", "Give the size."
                )
            raise HpcstackError(
                f"No run of {app} has a size, so they say nothing of this one.",
                "Leave the size out, or add runs that have one.",
            )
        return self._axes.columns(queries)

    def _terms(self, points: Points) -> tuple[Array, Array]:
        """By candidate: each term's logarithm at each point, and their covariances there."""
        cross, own = terms.kernels(points, self._points), terms.kernels(points, points, paired=True)
        logs, covariances = [], []
        for one in self._fits:
            mean, doubt, known = one.at(points, one.grouped(cross))
            prior = np.einsum("gs,gt,gi->sti", GROUPS[:START], GROUPS[:START], one.grouped(own))
            more, less = (np.einsum("sip,tip->sti", factor, factor) for factor in (doubt, known))
            logs.append(mean)
            covariances.append(prior + more - less)
        return np.array(logs), np.array(covariances)


def _candidates(sample: Sample) -> tuple[list[Regression], Array]:
    largest = _furthest(sample.points.size)
    widest = _furthest(sample.points.nodes if np.ptp(sample.points.nodes) else sample.points.cores)
    free = [regress(sample, terms.ANY_GROWTH, scaling) for scaling in terms.SCALINGS]
    # Each has variances of its own, whose chance differences add up over many runs. The root tempers that.
    scores = [
        np.log(one.scaling.prior)
        + sum(one.foresight(held) / np.sqrt(max(held.sum(), 1)) for held in (largest, widest))
        for one in free
    ]
    fits, weights = [], []
    for start, weight in zip(free, softmax(scores), strict=True):
        if weight > _NEGLIGIBLE:
            some = [regress(sample, growth, start.scaling, start) for growth in terms.GROWTHS]
            fits += some
            weights += list(
                weight * softmax([np.log(one.growth.prior) + one.foresight(largest) for one in some])
            )
    kept = np.flatnonzero(np.array(weights) > _NEGLIGIBLE)
    return [fits[index] for index in kept], np.array(weights)[kept] / np.array(weights)[kept].sum()


def _furthest(values: Array) -> NDArray[np.bool_]:
    """The top two fifths of the range, or nothing if there is no range."""
    return np.asarray(values > values.min() + 0.6 * np.ptp(values) + 1e-9)


def _speed_variance(one: Regression) -> float:
    return float(one.variances.effects[terms.EFFECTS.index(terms.SPEED)])


def _reach(asked: Array, measured: Array) -> Array:
    beyond = np.maximum(asked - measured.max(), measured.min() - asked)
    return np.asarray(np.exp(beyond.clip(0, _LOG_LIMIT)).round(6))


def _quantiles(weights: Array, means: Array, sds: Array) -> Array:
    """At 5, 50 and 95% of a mixture of two-piece normal distributions, by bisection."""
    wanted = np.array([[0.05], [0.5], [0.95]])
    low, high = (means - 2 * sds).min(axis=0), (means + 2 * sds).max(axis=0)
    for _ in range(18):
        middle = np.broadcast_to((low + high) / 2, (len(wanted), means.shape[1]))
        z = (middle - means[:, None]) / sds[:, None]
        short = np.tensordot(weights, ndtr(z / np.where(z < 0, BELOW, ABOVE)), 1) < wanted
        low, high = np.where(short, middle, low), np.where(short, high, middle)
    return np.asarray((low + high) / 2)
