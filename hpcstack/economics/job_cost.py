"""What one job costs on a cluster that is made for it: start-up, the head, storage and billing steps."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hpcstack.catalog.charges import find_billing
from hpcstack.catalog.machine import HOURS_PER_MONTH
from hpcstack.economics.pricing import Item, estimate
from hpcstack.economics.spot.interval import CENTURY, FROM_NOTHING, Restarts
from hpcstack.economics.spot.reclaims import ASSUMED, Reclaims, usual_reclaims
from hpcstack.economics.spot.risk import MOST_MISSES, JobTime
from hpcstack.providers import get_provider
from hpcstack.spec.models import Spec

# An assumption: booting, configuring and removing a cluster have not been timed on a cloud.
STARTUP_SECONDS = 600
COST_PARTS = ("nodes", "startup", "head", "storage", "network", "interruptions", "data", "rounding")
TRANSFER_BYTES_PER_SECOND = 125_000_000
"""Bytes a second between two places. Also an assumption."""


@dataclass(frozen=True)
class CostAssumptions:
    startup_seconds: float = STARTUP_SECONDS
    """Billed on top of the job. 0 for a cluster that is up anyway."""
    utilisation: float = 1.0
    """The share of a reservation's hours that are used. Those hours pay for the idle ones."""
    node_mtbi: float | None = None
    """The mean time between interruptions of one spot node, if the user knows it."""
    restarts: Restarts = FROM_NOTHING

    def reclaims(self, provider: str, instance_type: str | None, region: str | None) -> Reclaims:
        if self.node_mtbi:
            return Reclaims(self.node_mtbi, "as given")
        return usual_reclaims(provider, instance_type, region)

    def markup(self, market: str) -> float:
        """What an hour of a job costs on a market, as a multiple of the market's price for an hour."""
        return 1 / self.utilisation if market == "reserved" else 1.0


def billed_usd(
    hourly: ArrayLike, monthly: ArrayLike, seconds: ArrayLike, step: ArrayLike, minimum: ArrayLike
) -> NDArray[np.float64]:
    """USD for holding something so long. No month costs more than `monthly`."""
    hours = np.maximum(np.ceil(np.divide(seconds, step)) * step, minimum) / 3600
    months = np.floor(hours / HOURS_PER_MONTH)
    return np.asarray(months * monthly + np.minimum((hours - months * HOURS_PER_MONTH) * hourly, monthly))


@dataclass(frozen=True)
class ClusterPrices:
    """A cluster's prices, all known."""

    items: tuple[Item, ...] = ()
    markups: tuple[float, ...] = ()
    steps: tuple[int, ...] = ()
    minimum_seconds: int = 0
    terms: CostAssumptions = CostAssumptions(startup_seconds=0)
    spot_nodes: int = 0
    reclaims: Reclaims = ASSUMED
    notes: tuple[str, ...] = ()
    """What to tell the user beside a cost."""
    data_usd: float = 0
    """The cost of moving the job's data to the cluster."""

    @property
    def hourly_usd(self) -> float:
        return float(self._rates("hourly_usd").sum())

    def job_time(self, low: float, seconds: float, high: float) -> JobTime:
        """The distribution of the job's time, from the undisturbed time and its 90% interval."""
        rate = self.spot_nodes / float(self.reclaims.mtbi_for(seconds))
        return JobTime(low, seconds, high, rate, self.terms.restarts)

    def lost(self, seconds: float) -> float:
        """The mean time that interruptions and checkpoints add."""
        return self.job_time(seconds, seconds, seconds).added

    def times(self, seconds: float, low: float, high: float) -> list[float]:
        """With interruptions: the time to expect, and the 5% and 95% quantiles."""
        if not self.spot_nodes:
            return [seconds, low, high]
        time = self.job_time(low, seconds, high)
        return [seconds + time.added, time.quantile(MOST_MISSES), time.quantile(1 - MOST_MISSES)]

    def bill(self, seconds: ArrayLike) -> NDArray[np.float64]:
        """The whole bill for a job that holds the cluster for each of these times."""
        held = np.asarray(seconds)[..., None] + self.terms.startup_seconds
        each = billed_usd(
            self._rates("hourly_usd"), self._rates("monthly_usd"), held, self.steps, self.minimum_seconds
        )
        return np.asarray(each.sum(axis=-1) + self.data_usd)

    def seconds_for(self, usd: float) -> float:
        """The longest time for which the bill stays within `usd`."""
        times = np.geomspace(1e-3, CENTURY, 100)
        for _ in range(4):
            paid = int(np.searchsorted(self.bill(times), usd, side="right"))
            if paid in (0, len(times)):
                break
            times = np.geomspace(times[paid - 1], times[paid], 100)
        return float(times[int(np.searchsorted(self.bill(times), usd, side="right")) - 1]) if paid else 0

    def parts(self, seconds: float) -> dict[str, float]:
        """The mean bill by COST_PARTS. `rounding` is what billing steps add, less a monthly cap's saving."""
        idle = {"startup": self.terms.startup_seconds, "interruptions": self.lost(seconds)}
        parts = {name: self.hourly_usd * idle.get(name, 0) / 3600 for name in COST_PARTS} | {
            "data": self.data_usd
        }
        for item, hourly in zip(self.items, self._rates("hourly_usd"), strict=True):
            parts["head" if item.part == "login" else item.part] += float(hourly) * seconds / 3600
        parts["rounding"] = float(self.bill(seconds + idle["interruptions"])) - sum(parts.values())
        return {name: round(usd, 6) + 0.0 for name, usd in parts.items()}

    def usd(self, seconds: float, low: float, high: float) -> list[float]:
        """The bill to expect and its 90% interval, from the undisturbed time and that time's."""
        return list(self.bill(self.times(seconds, low, high)).round(6).tolist())

    def node_mtbi(self, seconds: float) -> float | None:
        return float(self.reclaims.mtbi_for(seconds)) if self.spot_nodes else None

    def spot_note(self, seconds: float) -> str:
        return f"{self.reclaims.for_job(seconds)} {self.terms.restarts}"

    def as_json(self, seconds: float, low: float, high: float) -> dict[str, Any]:
        times = self.times(seconds, low, high)
        costs = zip(
            ("cost_usd", "cost_low_usd", "cost_high_usd"), self.bill(times).round(6).tolist(), strict=True
        )
        return dict(costs) | {
            "cost_parts": self.parts(seconds),
            "node_mtbi_seconds": self.node_mtbi(seconds),
            "spot": dict(zip(("seconds", "low", "high"), times, strict=True)) if self.spot_nodes else None,
        }

    def _rates(self, name: str) -> NDArray[np.float64]:
        return np.asarray(np.multiply([getattr(item, name) for item in self.items], self.markups))


def price_cluster(spec: Spec, terms: CostAssumptions | None = None) -> ClusterPrices | None:
    """The prices of every machine in the spec. None if one is unknown; empty where machines are free."""
    terms = terms or CostAssumptions()
    if not get_provider(spec.provider.name).capabilities.billed:
        return ClusterPrices()
    priced, billing = estimate(spec), find_billing(spec.provider.name)
    if priced.hourly_usd is None:
        return None
    markets = [
        spec.pools[i.name].market if (i.kind, i.part) == ("node", "nodes") else "" for i in priced.items
    ]
    notes = [
        f"The price of {i.what} is an estimate: {i.estimate}."
        for i in priced.items
        if i.kind == "node" and i.estimate
    ]
    spot = [pool for pool in spec.pools.values() if pool.market == "spot"]
    rates = (terms.reclaims(spec.provider.name, pool.instance_type, spec.provider.region) for pool in spot)
    return ClusterPrices(
        priced.items,
        tuple(map(terms.markup, markets)),
        tuple(billing.step(item.kind) for item in priced.items),
        billing.minimum_seconds,
        terms,
        sum(pool.count for pool in spot),
        min(rates, default=ASSUMED),
        tuple(notes),
    )
