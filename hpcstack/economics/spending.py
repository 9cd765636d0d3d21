"""A cluster's spend, divided among its users or projects and what no job paid for."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

from hpcstack.node.protocol import accounting

Grouping = Literal["user", "project"]
OVERHEADS = {
    "nodes": "idle nodes",
    "head": "head",
    "login": "login node",
    "storage": "storage",
    "network": "network",
    "unitemised": "before accounting",
}
"""By part of the price, the name of its row."""


@dataclass(frozen=True)
class SpendRow:
    """What a user's or a project's jobs cost, or a part of the cluster that no job paid for."""

    name: str
    kind: Literal["user", "project", "cluster"]
    core_hours: float
    cost_usd: float | None
    """None where a price is not known."""


@dataclass(frozen=True)
class Period:
    start: datetime
    jobs: Sequence[accounting.SpendRow]
    parts: Mapping[str, float] | None
    """What the cluster cost in it, by the keys of OVERHEADS. None if a price was unknown."""


def add_costs(costs: Iterable[float | None]) -> float | None:
    known = list(costs)
    return None if None in known else sum(filter(None, known))


def divide(periods: Sequence[Period], by: Grouping) -> list[SpendRow]:
    """Users or projects, the dearest first, and then the rest."""
    periods = list(map(_cap_jobs, periods))
    groups: dict[str, list[accounting.SpendRow]] = {}
    for job in (job for period in periods for job in period.jobs):
        groups.setdefault(job[by], []).append(job)
    rows = [
        SpendRow(name, by, sum(job["core_hours"] for job in jobs), add_costs(job["cost_usd"] for job in jobs))
        for name, jobs in groups.items()
    ]
    rows.sort(key=lambda row: (-(row.cost_usd or 0), -row.core_hours, row.name))
    rest = [_find_overheads(period) for period in periods]
    for part, name in OVERHEADS.items():
        cost = add_costs(each.get(part, 0) for each in rest)
        if cost or part in ("nodes", "head", "storage"):
            rows.append(SpendRow(name, "cluster", 0, cost))
    return rows


def _cap_jobs(period: Period) -> Period:
    """Jobs are priced as their pool is, and a fallback may have been cheaper."""
    paid, parts = add_costs(job["cost_usd"] for job in period.jobs), period.parts or {}
    # Nothing, before the cluster was made. Its jobs of that time came with its storage or a backup.
    nodes = parts.get("nodes", 0) + parts.get("unitemised", 0)
    if not paid or not 0 < nodes < paid:
        return period
    return replace(
        period, jobs=[{**job, "cost_usd": (job["cost_usd"] or 0) * nodes / paid} for job in period.jobs]
    )


def _find_overheads(period: Period) -> Mapping[str, float | None]:
    if period.parts is None:
        return dict.fromkeys(OVERHEADS)
    paid, parts = add_costs(job["cost_usd"] for job in period.jobs), dict(period.parts)
    if paid is None:
        return {**parts, "nodes": None}
    # Jobs that were running as accounting began have paid for some of the time before.
    earlier = min(parts.get("unitemised", 0), max(0, paid - parts.get("nodes", 0)))
    idle = max(0, parts.get("nodes", 0) - paid)
    return {**parts, "nodes": idle, "unitemised": parts.get("unitemised", 0) - earlier}
