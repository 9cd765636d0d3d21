"""What a job can expect at each maximum price, and whether spot is worth it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hpcstack.economics.figures import duration, money
from hpcstack.economics.spot.history import History
from hpcstack.economics.spot.interval import Restarts, Work
from hpcstack.economics.spot.reclaims import ASSUMED, Reclaims
from hpcstack.economics.spot.replay import replay
from hpcstack.economics.spot.risk import MOST_MISSES, JobTime
from hpcstack.errors import HpcstackError

LEAST_SAVING = 0.10
SHARES_OF_TIME = (0.5, 0.75, 0.9, 0.95, 0.99)
_STARTS = 2000
_DAY = 86400
_HOPELESS = 30
"""So many times the deadline, a mean time is not worth a replay."""


@dataclass(frozen=True)
class Outlook:
    """A figure is infinite for what never happens."""

    zone: str | None
    max_price: float
    availability: float = 0
    """The share of the time for which the maximum price is enough."""
    hourly_usd: float = math.inf
    """What a node costs while it runs."""
    mtbi_seconds: float = math.inf
    interval_seconds: float = math.inf
    seconds: float = math.inf
    """The mean, with the waits for the price to fall."""
    cost_usd: float = math.inf
    low: float = math.inf
    high: float = math.inf
    """With `low`, the time's 5% and 95% quantiles."""
    cost_low_usd: float = math.inf
    cost_high_usd: float = math.inf
    miss_probability: float = 1


@dataclass(frozen=True)
class Advice:
    options: list[Outlook]
    best: Outlook | None
    """None if spot is not worth it."""
    reason: str


def job_mtbi(work: Work, history: History | None, max_price: float, reclaims: Reclaims | None) -> float:
    """A rise in the price takes all nodes at once, but each can be reclaimed on its own."""
    rate = work.nodes / reclaims.node_mtbi if reclaims else 0
    if history:
        starts, ends = history.leases(max_price)
        # Rises come in bursts, and one that strikes during a restart destroys no work.
        useful = ends - starts - work.restart
        if not (useful > 0).any():
            useful = ends - starts
        losses = int(((useful > 0) & (ends < history.times[-1])).sum())
        held = max(float(np.maximum(useful, 0).sum()), 1)
        # A history without a loss shows only that losses are rarer than its length, however short that is.
        rate += losses / held if losses or reclaims else 1 / max(held, ASSUMED.node_mtbi)
    return 1 / rate


def outlook(work: Work, market: History | float, max_price: float, reclaims: Reclaims | None) -> Outlook:
    """`market` is a history, or one price that is taken to hold. One price needs `reclaims`."""
    if isinstance(market, History):
        history, zone = market, market.zone or None
        starts, ends = market.leases(max_price)
        availability = float((ends - starts).sum()) / market.seconds
        price = market.mean_price(max_price) if availability else math.inf
    else:
        history, zone, availability, price = None, None, float(market <= max_price), market
    if not availability:
        return Outlook(zone, max_price)
    mtbi = job_mtbi(work, history, max_price, reclaims)
    interval = work.best_interval(mtbi)
    paid = work.expected(interval, mtbi)
    cost = paid / 3600 * price * work.nodes
    seconds = paid / availability + (history.first_wait(max_price) if history else 0)
    return Outlook(zone, max_price, availability, price, mtbi, interval, seconds, cost)


def _with_risk(
    mean: Outlook, work: Work, market: History | float, reclaims: Reclaims | None, deadline: float
) -> Outlook:
    """Where the price interrupts, the job is replayed through the history, since rises come in bursts."""
    if mean.seconds > _HOPELESS * deadline:
        return mean
    shares, interval = (MOST_MISSES, 1 - MOST_MISSES), mean.interval_seconds
    if isinstance(market, History) and market.prices.max() > mean.max_price:
        lasts = reclaims.node_mtbi if reclaims else math.inf
        runs = replay(work, market, mean.max_price, [interval], node_mtbi=lasts, starts=_STARTS)
        times, costs = (
            np.quantile(one, shares, method="inverted_cdf") for one in (runs.seconds, runs.cost_usd)
        )
        miss = float((runs.seconds > deadline).mean())
    else:
        saves = interval < math.inf
        restarts = Restarts(
            work.checkpoint if saves else None, interval if saves else None, seconds=work.restart
        )
        time = JobTime(work.seconds, work.seconds, work.seconds, 1 / mean.mtbi_seconds, restarts)
        times, miss = np.array([time.quantile(share) for share in shares]), time.miss(deadline)
        costs = times / 3600 * mean.hourly_usd * work.nodes
    (low, high), (low_usd, high_usd) = times.tolist(), costs.tolist()
    return replace(
        mean, low=low, high=high, cost_low_usd=low_usd, cost_high_usd=high_usd, miss_probability=miss
    )


def on_demand_usd(work: Work, hourly: float) -> float:
    return work.seconds / 3600 * hourly * work.nodes


def advise(
    work: Work,
    markets: Sequence[History | float],
    on_demand: float,
    reclaims: Reclaims | None,
    deadline: float,
    max_prices: Sequence[float] = (),
) -> Advice:
    """The cheapest choice that meets the deadline 19 times in 20. `on_demand` is a node's hourly price."""
    options: list[Outlook] = []
    choices: list[Outlook] = []
    if (
        all(isinstance(one, History) and one.seconds < min(work.seconds, _DAY) for one in markets)
        and not reclaims
    ):
        longest = max(one.seconds for one in markets if isinstance(one, History))
        message = (
            f"The history covers {duration(longest)}, which is too short to tell how often this job is lost."
        )
        raise HpcstackError(message, "Give a longer one, or the rate with --node-mtbi.")
    for market in markets:
        usual = market.quantiles(SHARES_OF_TIME) if isinstance(market, History) else []
        prices = sorted(set(max_prices or [*(price for price in usual if price < on_demand), on_demand]))
        means = (outlook(work, market, price, reclaims) for price in prices)
        found = [_with_risk(mean, work, market, reclaims, deadline) for mean in means]
        options += found
        # Without an auction prices drift for weeks, so a low maximum may wait for one that never returns.
        choices += found if isinstance(market, History) and market.auction else found[-1:]
    quickest = min(choice.seconds for choice in choices)
    if not any(choice.availability for choice in choices):
        return Advice(options, None, "Spot is not worth it: its price is always above the maximum.")
    sure = [one for one in choices if one.miss_probability <= MOST_MISSES]
    if not sure and quickest <= deadline:
        risk = min(one.miss_probability for one in choices)
        reason = f"Spot is not worth it: {risk:.1%} of runs would miss the deadline of {duration(deadline)}."
        return Advice(options, None, reason)
    if not sure:
        takes = f"take {duration(quickest)}" if quickest < 1000 * deadline else "all but never finish"
        reason = f"Spot is not worth it: the job would {takes}, and the deadline is {duration(deadline)}."
        return Advice(options, None, reason)
    best = min(sure, key=lambda one: one.cost_usd)
    full = on_demand_usd(work, on_demand)
    saving = 1 - best.cost_usd / full
    costs = f"{money(best.cost_usd)} against {money(full)} on demand"
    if saving < LEAST_SAVING:
        why = f"a saving of under {LEAST_SAVING:.0%}" if saving > 0 else "no saving"
        return Advice(options, None, f"Spot is not worth it: {costs} is {why}.")
    return Advice(options, best, f"Spot saves {saving:.0%}: {costs}.")
