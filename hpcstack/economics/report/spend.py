"""What runs cost. One without a price is counted as such, and never as free."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from hpcstack.catalog.imported import Offer
from hpcstack.catalog.quotes import quote
from hpcstack.economics.job_cluster import default_cluster
from hpcstack.economics.spending import Grouping, SpendRow, add_costs
from hpcstack.runs.run import Run

Months = Mapping[Grouping, Mapping[str, Sequence[SpendRow]]]
"""A running cluster's whole spend: by user and by project, each month's rows."""
MONTHS_SHOWN = 12


def catalog_hourly_prices(runs: Sequence[Run]) -> list[float | None]:
    """What each run's nodes would cost an hour at the catalog's prices."""
    prices: dict[tuple[str, str | None, str | None], float | None] = {}
    for name, region, market in {(run.instance_type, run.region, run.market) for run in runs}:
        usual = default_cluster(name, 1)
        found = usual and quote(Offer(usual.provider, region or usual.region, name, market or usual.market))
        prices[name, region, market] = found.hourly_usd if found else None
    return [(usd := prices[run.instance_type, run.region, run.market]) and usd * run.nodes for run in runs]


@dataclass(frozen=True)
class Spend:
    name: str | None
    runs: int
    unfinished: int
    node_hours: float
    usd: float | None
    """The cost of the runs that have a price. None if none has."""
    estimated_usd: float
    """The part of `usd` that is at the catalog's prices, for runs that recorded none."""
    unfinished_usd: float
    unpriced: int

    @classmethod
    def of(cls, name: str | None, runs: Sequence[Run]) -> "Spend":
        priced: list[tuple[Run, float]] = []
        estimated = 0.0
        for run, listed in zip(runs, catalog_hourly_prices(runs), strict=True):
            if run.cost_usd is not None:
                priced.append((run, run.cost_usd))
            elif run.hourly_usd is not None:
                priced.append((run, run.hourly_usd * (run.node_share or 1) * run.seconds / 3600))
            elif listed:
                priced.append((run, listed * (run.node_share or 1) * run.seconds / 3600))
                estimated += priced[-1][1]
        return cls(
            name,
            len(runs),
            sum(run.outcome != "completed" for run in runs),
            sum(run.nodes * run.seconds for run in runs) / 3600,
            sum(usd for _, usd in priced) if priced else None,
            estimated,
            sum(usd for run, usd in priced if run.outcome != "completed"),
            len(runs) - len(priced),
        )


def spend_by(runs: Sequence[Run], field: Literal["app", "user", "project"]) -> list[Spend]:
    """The spend of each app, user or project, the highest first."""
    groups: dict[str | None, list[Run]] = {}
    for run in runs:
        groups.setdefault(getattr(run, field), []).append(run)
    spends = (Spend.of(name, some) for name, some in groups.items())
    return sorted(spends, key=lambda spend: (-(spend.usd or 0), -spend.node_hours, spend.name or ""))


def tabulate_months(
    months: Mapping[str, Sequence[SpendRow]],
) -> tuple[list[str], dict[str, list[float | None]]]:
    """The latest months, and by row its cost in each. The cluster's own rows and the total come last."""
    shown = list(months)[-MONTHS_SHOWN:]
    rows = sorted(
        ((place, row) for place, month in enumerate(shown) for row in months[month]),
        key=lambda each: each[1].kind == "cluster",
    )
    table: dict[str, list[float | None]] = {}
    for place, row in rows:
        name = f"({row.name})" if row.kind == "cluster" else row.name
        table.setdefault(name, [0.0] * len(shown))[place] = row.cost_usd
    return shown, table | {"Total": [add_costs(row.cost_usd for row in months[month]) for month in shown]}
