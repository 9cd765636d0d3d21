"""Fitting the terms: Gauss-Newton steps, each a generalised least squares with the priors as rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri
from statsmodels.regression.linear_model import OLS
from threadpoolctl import ThreadpoolController

from hpcstack.economics.predictor import terms
from hpcstack.economics.predictor.points import Array, Points
from hpcstack.economics.predictor.setups import Setups
from hpcstack.economics.predictor.terms import GROUPS, GROWTH

PRIOR_RUNS = 8
"""How many observations a prior variance counts for."""
MAX_PRIOR_WIDENING = 2
"""How many times a prior's standard deviation may grow. With no limit, one cliff would set the trend."""
UNKNOWN_GROWTH_SD = 0.45
"""The sd of the size's exponent, where the runs do not show it: a size may be n for work of n**1.5."""
SLOW_OUTLIER, FAST_OUTLIER = 2.5, 4.0
"""In standard deviations. Accidents slow a run far more often than they speed it."""
_STEPS, _DAMPING, _LONGEST_STEP = 14, 0.8, 1.5
_FIRST_OUTLIER_STEP, _FIRST_VARIANCE_STEP = 1, 4
"""Outliers come first, or a cliff would pass for large random effects everywhere."""
_THREAD_POOLS = ThreadpoolController()


class Variances(NamedTuple):
    coefficients: Array
    effects: Array
    noise: Array
    outliers: Array
    """The variance added to each setup's noise, so that an outlier has less weight."""


class Posterior(NamedTuple):
    """The posterior of the terms' logarithms. Its covariance is the prior's, plus a square, less another."""

    mean: Array
    """By term and point."""
    coefficient_root: Array
    explained_root: Array
    growth_error: Array
    """A standard deviation's move in each, should the work grow faster than the runs show."""


@dataclass(frozen=True)
class Regression:
    """A model that is linear around the last step's terms."""

    setups: Setups
    variances: Variances
    shares: Array
    """Each term's share of each setup's time."""
    params: Array
    params_cov: Array
    whitener: Array
    white_design: Array
    weighted_residuals: Array
    """The residuals times the inverse of their covariance."""

    def precision(self) -> Array:
        """The precision matrix of the setups' times, with the coefficients integrated out."""
        leverage = self.whitener.T @ self.white_design
        return self.whitener.T @ self.whitener - leverage @ self.params_cov @ leverage.T

    def effect_covariance(self, a: Points, b: Points, paired: bool = False) -> Array:
        """The prior covariance of the random effects, by group."""
        return terms.sum_by_group(terms.effect_kernels(a, b, paired), self.variances.effects)

    def posterior(self, points: Points) -> Posterior:
        design = terms.design_matrix(points)
        cross = self.effect_covariance(points, self.setups.points) * (GROUPS @ self.shares)[:, None]
        cross = np.tensordot(GROUPS.T, cross, 1)
        explained = cross @ self.whitener.T
        unexplained = design - explained @ self.white_design
        loose = self.variances.coefficients.copy()
        loose[GROWTH] = UNKNOWN_GROWTH_SD**2
        growth = np.linalg.inv(self.white_design.T @ self.white_design + np.diag(1 / loose))[GROWTH]
        return Posterior(
            design @ self.params + cross @ self.weighted_residuals,
            unexplained @ np.linalg.cholesky(self.params_cov),
            explained,
            # Scaled by the share of that variance which is left: runs that narrow it also speak against it.
            unexplained @ growth / UNKNOWN_GROWTH_SD,
        )


def fit_regression(setups: Setups, typical_cores: float) -> Regression:
    # The matrices are small, so more threads only spin, and NumPy's and SciPy's take each other's cores.
    with _THREAD_POOLS.limit(limits=1, user_api="blas"):
        return _fit(setups, typical_cores)


def _fit(setups: Setups, typical_cores: float) -> Regression:
    points, times, count = setups.points, setups.medians, len(setups.counts)
    design, presence, kernels = (
        terms.design_matrix(points),
        terms.term_factors(points),
        terms.effect_kernels(points, points),
    )
    mean, sd = terms.coefficient_priors(times, typical_cores)
    prior = Variances(
        sd**2,
        np.square([effect.sd for effect in terms.random_effects()]),
        np.square([terms.NOISE, terms.COMMUNICATION_EFFECT_SD]),
        np.zeros(count),
    )
    # Begun tight, the power of the size could not move far enough to be loosened.
    logs, variances = design @ mean, prior._replace(coefficients=np.r_[UNKNOWN_GROWTH_SD, sd[1:]] ** 2)
    for step in range(_STEPS):
        total, shares = terms.log_total_and_shares(logs, presence)
        loadings, grouped = GROUPS @ shares, terms.sum_by_group(kernels, variances.effects)
        noise = variances.noise @ terms.noise_loadings(shares) * _noise_factors(setups)
        covariance = np.einsum("gij,gi,gj->ij", grouped, loadings, loadings)
        covariance[np.diag_indices(count)] += noise + variances.outliers
        # Whitened here, since statsmodels' GLS takes several times as long to invert the same factor.
        whitener = dtrtri(np.linalg.cholesky(covariance), lower=True)[0]
        white_design = whitener @ np.einsum("ti,tip->ip", shares, design)
        prior_weights = variances.coefficients**-0.5
        result = OLS(
            np.r_[whitener @ (times - total + (shares * logs).sum(axis=0)), mean * prior_weights],
            np.r_[white_design, np.diag(prior_weights)],
            hasconst=False,
        ).fit()
        weighted = whitener.T @ result.resid[:count]
        fitted = Regression(
            *(setups, variances, shares, result.params, result.normalized_cov_params),
            *(whitener, white_design, weighted),
        )
        move = (
            design @ result.params + GROUPS.T @ np.einsum("gij,gj->gi", grouped, loadings * weighted) - logs
        )
        logs = logs + move * min(_DAMPING, _LONGEST_STEP / (abs(move * presence).max() + 1e-9))
        if _FIRST_OUTLIER_STEP <= step < _STEPS - 1:
            precision = fitted.precision()
            if step >= _FIRST_VARIANCE_STEP:
                variances = _update_variances(fitted, precision, kernels, prior)
            variances = variances._replace(
                coefficients=_coefficient_variances(fitted, mean, prior.coefficients),
                outliers=_outlier_variances(fitted, np.diag(precision)),
            )
    return fitted


def _noise_factors(setups: Setups) -> Array:
    """Repeats share their nodes and their day, so as much noise as one run has never averages out."""
    return 1 + 1 / setups.counts


def _update_variances(fitted: Regression, precision: Array, kernels: Array, prior: Variances) -> Variances:
    """One step of MacKay's fixed point for the variances, each drawn towards its prior."""
    old, weighted = fitted.variances, fitted.weighted_residuals
    setups, loadings = fitted.setups, GROUPS @ fitted.shares

    def updated(variance: Array, squares: Array, traces: Array, prior_variance: Array) -> Array:
        return (variance**2 * squares + PRIOR_RUNS * prior_variance) / (variance * traces + PRIOR_RUNS)

    by_group = [(loading * weighted, precision * np.outer(loading, loading)) for loading in loadings]
    sums = []
    for kernel, effect in zip(kernels, terms.random_effects(), strict=True):
        residuals, inverse = by_group[effect.group]
        sums.append((kernel @ residuals @ residuals, np.vdot(kernel, inverse)))
    squares, traces = np.array(sums).T
    effects = updated(old.effects, squares, traces, prior.effects)

    noise_loadings, factors = terms.noise_loadings(fitted.shares), _noise_factors(setups)
    each = old.noise @ noise_loadings
    scatter = np.minimum(
        (setups.times - setups.medians[setups.of_run]) ** 2, SLOW_OUTLIER**2 * each[setups.of_run]
    )
    squares = noise_loadings @ (weighted**2 * factors + np.bincount(setups.of_run, scatter) / each**2)
    traces = noise_loadings @ (np.diag(precision) * factors + (setups.counts - 1) / each)
    noise = updated(old.noise, squares, traces, prior.noise)

    return old._replace(effects=effects, noise=noise)


def _coefficient_variances(fitted: Regression, mean: Array, prior: Array) -> Array:
    """Heavy tails: a prior is loosened as far as the runs pull its coefficient away."""
    departures = fitted.params - mean
    # Times that grow more slowly than the size are start-up and communication, which will not stay ahead.
    departures[GROWTH] = max(departures[GROWTH], 0)
    determined = 1 - np.diag(fitted.params_cov) / fitted.variances.coefficients
    most = MAX_PRIOR_WIDENING**2 * prior
    most[GROWTH] = UNKNOWN_GROWTH_SD**2
    return np.asarray(((departures**2 + prior) / (determined + 1)).clip(prior, most))


def _outlier_variances(fitted: Regression, precisions: Array) -> Array:
    old = fitted.variances.outliers
    holdout_errors = fitted.weighted_residuals / precisions  # Leave-one-out.
    excess = (holdout_errors / np.where(holdout_errors > 0, SLOW_OUTLIER, FAST_OUTLIER)) ** 2 - (
        1 / precisions - old
    )
    machines = fitted.setups.points.machine.astype(int)
    # A type's only setup is all that is known of its speed, however unusual that is.
    # Of two setups, neither can outvote the other.
    may_be_outlier = (np.bincount(machines)[machines] > 1) & (len(machines) > 2)
    return np.asarray((old + np.maximum(excess, 0) * may_be_outlier) / 2)
