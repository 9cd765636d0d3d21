"""The search.

Every candidate gets a floor under its cost at once. Only one that still looks best is then made into a spec,
checked by the rules and priced in full.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hpcstack.catalog.charges import find_billing
from hpcstack.catalog.machine import HOURS_PER_MONTH
from hpcstack.economics.job_cluster import Cluster, spec_data
from hpcstack.economics.job_cost import Tariff, Terms, billed, tariff
from hpcstack.economics.predictor import Model, Query
from hpcstack.economics.predictor.memory import Memory
from hpcstack.economics.recommender.needs import CPUS_REACH, Habits, Needs
from hpcstack.economics.recommender.offers import Sale, find_sales, refusal
from hpcstack.economics.speeds import Basis, Speeds
from hpcstack.errors import HpcstackError
from hpcstack.spec.models import Spec
from hpcstack.spec.values import GIB

Array = NDArray[np.float64]
WORTH_PAYING = 0.01
"""The least gain in time for which a dearer option is offered."""


@dataclass(frozen=True)
class Limits:
    """An option meets one only if the top of its 90% interval does."""

    deadline_seconds: float | None = None
    """Start-up counts towards it."""
    budget_usd: float | None = None

    @property
    def wants_speed(self) -> bool:
        return self.budget_usd is not None and self.deadline_seconds is None


@dataclass(frozen=True)
class Option:
    cluster: Cluster
    ranks_per_node: int
    seconds: float
    """Like `low` and `high`, with the mean time that interruptions add."""
    low: float
    high: float
    undisturbed_seconds: float
    cost_usd: float
    cost_low_usd: float
    cost_high_usd: float
    usd_per_work: float | None
    """For one unit of the job's `size`."""
    basis: Basis
    size_reach: float
    nodes_reach: float
    meets_limits: bool
    tariff: Tariff

    def as_json(self) -> dict[str, Any]:
        own = {name: value for name, value in vars(self).items() if name not in ("cluster", "tariff")}
        prices = {
            "hourly_usd": round(self.tariff.hourly_usd, 6),
            "cost_parts": self.tariff.parts(self.undisturbed_seconds),
        }
        return asdict(self.cluster) | own | {"measured": self.basis == "measured"} | prices


@dataclass(frozen=True)
class Recommendation:
    best: Option | None
    nearest: Option | None
    """Only when nothing meets the limits: what misses them by the smallest factor."""
    best_measured: Option | None
    best_without_spot: Option | None
    front: list[Option]
    """From the fastest to the cheapest: no other option is both faster and cheaper."""
    searched: int
    left_out: Counter[str]
    closed_regions: dict[str, str]
    most_nodes: int
    knows_memory: bool
    weighed_spot: bool
    unlisted: list[str]
    """Measured types that the catalog lacks, and so cannot be recommended."""
    unsold_markets: list[str]

    def as_json(self) -> dict[str, Any]:
        picks = {
            name: getattr(self, name) for name in ("best", "nearest", "best_measured", "best_without_spot")
        }
        document = {name: pick and pick.as_json() for name, pick in picks.items()}
        return document | {"front": [option.as_json() for option in self.front], "compared": self.searched}


def recommend(
    model: Model,
    size: float | None,
    needs: Needs,
    limits: Limits,
    terms: Terms,
    base: Spec | None = None,
    pool: str | None = None,
) -> Recommendation:
    """`base` is the user's spec, whose head and storage are priced too."""
    search = _Search(model, size, needs, limits, terms, base, pool)
    market = search.market
    front = search.settle(search.front)
    if not front:
        reasons = [f"{count:,} for {why}" for why, count in market.left_out.most_common()]
        said = [f"Types left out: {'; '.join(reasons)}."] if reasons else [*market.closed.values()][:1]
        hint = "Loosen the needs, or add prices with `hpcstack catalog update` or `hpcstack catalog import`."
        raise HpcstackError(" ".join(["No cluster in the catalog can run this job.", *said]), hint)
    best = search.best(np.True_)
    return Recommendation(
        best,
        None if best else search.settle(lambda: _least(search.miss(), search.cost))[0],
        search.best(search.measured),
        search.best(search.of_sales([sale.market != "spot" for sale in market.sales]) > 0),
        front,
        search.searched,
        market.left_out,
        market.closed,
        max(search.counts),
        search.knows_memory,
        any(sale.market == "spot" for sale in market.sales),
        sorted(search.habits.runs.keys() - search.habits.listed.keys()),
        [name for name in needs.markets if all(sale.market != name for sale in market.sales)],
    )


def _least(values: Array, ties: Array) -> list[int]:
    rows = np.flatnonzero(values == values.min(initial=np.inf))
    return [int(rows[ties[rows].argmin()])] if len(rows) and values[rows[0]] < np.inf else []


class _Search:
    """Each array has a row for each sale and node count, from the fastest to the slowest."""

    def __init__(
        self,
        model: Model,
        size: float | None,
        needs: Needs,
        limits: Limits,
        terms: Terms,
        base: Spec | None,
        pool: str | None,
    ) -> None:
        self.size, self.limits, self.terms, self.base, self.pool = size, limits, terms, base, pool
        self.habits, self.speeds = Habits(model.runs, needs), Speeds(model.runs, model.speeds)
        self.market = find_sales(self.habits, self.speeds, base, pool)
        self.sales, self.counts = self.market.sales, self.habits.node_counts()
        self.priced: dict[int, tuple[Cluster, Tariff]] = {}
        self._forecast(model)
        self.cost, self.cost_high = self._floor(self.seconds), self._floor(self.high)

    def _forecast(self, model: Model) -> None:
        """Types that are alike share their queries, and so do all regions and markets."""
        queries: list[Query] = []
        asked: dict[Query, list[int]] = {}
        by_type: dict[str, list[int]] = {}
        recorded = any(run.fabric for run in model.runs)
        for sale in self.sales:
            name, fit = sale.machine.name, sale.fit
            if name in by_type:
                continue
            cpus = fit.ranks_per_node * fit.threads
            speed, doubt = self.speeds.of(name, cpus)
            # Steps of 2% are far finer than the doubt, and let more types share.
            speed, doubt = math.exp(round(math.log(speed) * 50) / 50), math.ceil(doubt * 50) / 50
            kind = name if name in model.speeds else ""
            one = Query(
                kind,
                1,
                fit.ranks_per_node,
                self.size,
                fit.fabric if recorded else None,
                fit.threads,
                speed,
                doubt,
            )
            if one not in asked:
                most = math.inf if self.habits.needs.nodes else CPUS_REACH * self.habits.most_cpus / cpus
                counts = [count for count in self.counts if count <= most]
                asked[one] = [*range(len(queries), len(queries) + len(counts))]
                queries += (Query(kind, count, count * one.ranks, *one[3:]) for count in counts)
            by_type[name] = asked[one][: self.counts.count(1)] if fit.one_node_only else asked[one]
        rows = [by_type[sale.machine.name] for sale in self.sales]
        self.searched = sum(len(some) * self.market.offers[name] for name, some in by_type.items())
        sale_of = np.repeat(np.arange(len(rows)), [len(some) for some in rows]).astype(int)
        query_of = np.fromiter((index for some in rows for index in some), int)
        self.forecast = forecast = model.predict(
            queries or [Query.of(model.runs[0])._replace(size=self.size)]
        )
        needed = Memory(model.runs).predict(queries).bound
        self.knows_memory = not np.isnan(needed).all()
        memory = np.array([sale.machine.memory_gib * GIB for sale in self.sales])
        fits = np.flatnonzero(
            ~(needed[query_of] > memory[sale_of]) & np.isfinite(forecast.high[query_of])
        )
        nodes = np.array([query.nodes for query in queries], dtype=int)[query_of]
        times = np.array([forecast.seconds, forecast.high])[:, query_of]
        times += self.terms.lost(times, nodes * np.array([s.market == "spot" for s in self.sales])[sale_of])
        order = fits[np.argsort(times[0, fits], kind="stable")]
        self.sale, self.query, self.nodes = sale_of[order], query_of[order], nodes[order]
        self.seconds, self.high = times[:, order]
        self.measured = forecast.measured[self.query]
        left = {self.sales[index].machine.name for index in np.unique(self.sale)}
        self.market.left_out.update(
            "too little memory" if some else "no node count that the runs can speak for"
            for name, some in by_type.items()
            if name not in left
        )

    def of_sales(self, values: Iterable[float]) -> Array:
        return np.asarray(np.fromiter(values, float)[self.sale])

    def _floor(self, seconds: Array) -> Array:
        """The machines alone, without disks, storage and network."""
        sales, billing = (
            self.sales,
            {name: find_billing(name) for name in {sale.provider for sale in self.sales}},
        )
        steps = (
            seconds + self.terms.startup_seconds,
            self.of_sales(billing[sale.provider].step_seconds for sale in sales),
            self.of_sales(billing[sale.provider].minimum_seconds for sale in sales),
        )
        node, head = (
            billed(
                self.of_sales(price.usd for price in prices),
                self.of_sales(price.monthly_usd or price.usd * HOURS_PER_MONTH for price in prices),
                *steps,
            )
            for prices in ([sale.price for sale in sales], [sale.head for sale in sales])
        )
        markups = self.of_sales(self.terms.markup(sale.market) for sale in sales)
        return np.asarray(node * self.nodes * markups + head)

    def settle(self, choose: Callable[[], list[int]]) -> list[Option]:
        """Choose again until all that is chosen has its full price."""
        while True:
            chosen = choose()
            fresh = [row for row in chosen if row not in self.priced]
            if not fresh:
                return [self._option(row) for row in chosen]
            for row in fresh:
                self._price(row)

    def front(self) -> list[int]:
        cheapest = np.minimum.accumulate(self.cost)
        rows: list[int] = []
        for row in np.flatnonzero(self.cost < np.append(np.inf, cheapest[:-1]))[::-1].tolist():
            if not rows or self.seconds[row] < self.seconds[rows[-1]] * (1 - WORTH_PAYING):
                rows.append(row)
        return rows[::-1]

    def miss(self, rows: int | slice = slice(None)) -> Array:
        """As a multiple of the limit that binds, so up to 1 meets them. Infinite for what was refused."""
        late = (self.high[rows] + self.terms.startup_seconds) / (self.limits.deadline_seconds or np.inf)
        dear = self.cost_high[rows] / self.limits.budget_usd if self.limits.budget_usd else 0
        return np.where(self.cost[rows] < np.inf, np.maximum(late, dear), np.inf)

    def best(self, among: NDArray[np.bool_] | np.bool_) -> Option | None:
        def least(aim: Array, ties: Array, allowed: NDArray[np.bool_] | np.bool_) -> list[Option]:
            return self.settle(lambda: _least(np.where(allowed & (self.miss() <= 1), aim, np.inf), ties))

        if self.limits.wants_speed and (fastest := least(self.seconds, self.cost, among)):
            among = among & (self.seconds * (1 - WORTH_PAYING) <= fastest[0].seconds)
        return next(iter(least(self.cost, self.seconds, among)), None)

    def _cluster(self, sale: Sale, nodes: int) -> Cluster:
        fit = sale.fit
        # Named, so that the rules refuse a market or system on which `auto` would fall back to TCP.
        named = fit.fabric != "tcp" and (nodes > 1 or self.habits.needs.fabric)
        smt = fit.ranks_per_node * fit.threads > sale.machine.cores
        return Cluster(
            sale.provider,
            sale.region,
            sale.machine.name,
            nodes,
            sale.market,
            fit.fabric if named else "auto",
            smt,
        )

    def _spec(self, cluster: Cluster) -> Spec:
        return Spec.model_validate(spec_data(cluster, self.base, self.pool))

    def _price(self, row: int) -> None:
        sale, nodes = self.sales[self.sale[row]], int(self.nodes[row])
        spec = self._spec(cluster := self._cluster(sale, nodes))
        prices = None if refusal(spec) else tariff(spec, self.terms)
        if prices:
            self.priced[row] = cluster, prices
            times = [self.forecast.seconds[self.query[row]], self.forecast.high[self.query[row]]]
            self.cost[row], self.cost_high[row] = prices.usd(times)
        else:
            # What is refused for so many nodes is refused for more.
            least = 1 if refusal(self._spec(self._cluster(sale, 1))) else nodes
            refused = (self.sale == self.sale[row]) & (self.nodes >= least)
            self.cost[refused] = self.cost_high[refused] = np.inf

    def _option(self, row: int) -> Option:
        (cluster, prices), query, forecast = self.priced[row], self.query[row], self.forecast
        times = np.array([forecast.seconds[query], forecast.low[query], forecast.high[query]])
        seconds, low, high = (times + prices.lost(times)).tolist()
        usd, low_usd, high_usd = prices.usd(times).round(6).tolist()
        return Option(
            cluster,
            self.sales[self.sale[row]].fit.ranks_per_node,
            seconds,
            low,
            high,
            float(times[0]),
            usd,
            low_usd,
            high_usd,
            usd / self.size if self.size else None,
            self.speeds.basis(cluster.instance_type),
            float(forecast.size_reach[query]),
            float(forecast.nodes_reach[query]),
            bool(self.miss(row) <= 1),
            prices,
        )
