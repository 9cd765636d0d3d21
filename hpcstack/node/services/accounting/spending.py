"""What jobs have cost, by period, user and project.

A job pays for its largest share of a node's CPUs, memory or GPUs. While the shares on a node add up to more
than the node, as they do on shared cores, its price is divided in proportion to them.
"""

from __future__ import annotations

import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from hpcstack.node import sacct, slurm
from hpcstack.node.budgets import read_budgets
from hpcstack.node.errors import NodeError
from hpcstack.node.prices import find_share, read_prices
from hpcstack.node.protocol.accounting import (
    DEFAULT_ACCOUNT,
    PriceList,
    SpendAnswer,
    SpendRequest,
    SpendRow,
    read_settings,
)

_QUERY_SECONDS = 900
_MAY_NOT_HAVE_RUN = ("CANCELLED", "NODE_FAIL", "BOOT_FAIL", "REQUEUED")


class Allocation(NamedTuple):
    user: str
    project: str
    start: int
    end: int
    nodes: Sequence[str]
    resources: Mapping[str, float]
    """Of all its nodes, as Slurm names them."""


class _Stay(NamedTuple):
    """A job's time on one node, within one period and at one price."""

    start: int
    end: int
    share: float
    cpus: float
    hourly_usd: float | None
    row: SpendRow


def _cut(start: int, end: int, cuts: Sequence[int]) -> Iterator[tuple[int, int]]:
    inner = cuts[bisect_right(cuts, start) : bisect_right(cuts, end)]
    return ((a, b) for a, b in zip([start, *inner], [*inner, end]) if a < b)


def add_up(jobs: Iterable[Allocation], prices: Sequence[PriceList], periods: Sequence[int]) -> list[SpendRow]:
    changes = [each["since"] for each in prices]
    cuts = sorted({*periods, *changes})
    rows: dict[tuple[int, str, str], SpendRow] = {}
    stays: dict[str, list[_Stay]] = defaultdict(list)
    for job in jobs:
        for start, end in _cut(max(job.start, periods[0]), job.end, cuts):
            period = bisect_right(periods, start) - 1
            row = rows.setdefault(
                (period, job.user, job.project),
                SpendRow(period=period, user=job.user, project=job.project, core_hours=0, cost_usd=0),
            )
            pools = prices[max(0, bisect_right(changes, start) - 1)]["pools"] if prices else {}
            nodes = [pools[pool] for name in job.nodes if (pool := name.rpartition("-")[0]) in pools]
            if len(nodes) < len(job.nodes) or not nodes:
                row["core_hours"] += job.resources.get("cpu", 0) * (end - start) / 3600
                row["cost_usd"] = None
                continue
            share = find_share(job.resources, nodes)
            for name, node in zip(job.nodes, nodes):
                stays[name].append(
                    _Stay(
                        start, end, share, job.resources.get("cpu", 0) / len(nodes), node["hourly_usd"], row
                    )
                )
    for on_node in stays.values():
        _charge(on_node)
    return list(rows.values())


def _charge(stays: Sequence[_Stay]) -> None:
    steps: dict[int, float] = defaultdict(float)
    for stay in stays:
        steps[stay.start] += stay.share
        steps[stay.end] -= stay.share
    # Hours that run slower while the node is given out more than once.
    clock, hours, held, last = {}, 0.0, 0.0, min(steps)
    for moment in sorted(steps):
        hours += (moment - last) / 3600 / max(1, held)
        clock[moment], held, last = hours, held + steps[moment], moment
    for stay in stays:
        row, cost = stay.row, stay.row["cost_usd"]
        row["core_hours"] += stay.cpus * (stay.end - stay.start) / 3600
        if cost is None or stay.hourly_usd is None:
            row["cost_usd"] = None
        else:
            row["cost_usd"] = cost + stay.share * stay.hourly_usd * (clock[stay.end] - clock[stay.start])


def list_allocations(since: int, now: int) -> Iterator[Allocation]:
    live = slurm.queue_table("JobID State", "--states=running,completing,suspended")
    running = {row["JobID"] for row in live if row["State"] != "CONFIGURING"}
    columns = "JobIDRaw State User UID Account Start End NodeList AllocTRES"
    doubtful = []
    for row in sacct.table(columns, "--allocations", *sacct.since(since), timeout=_QUERY_SECONDS):
        # One with no end that Slurm does not run has died with an earlier controller, nobody knows when.
        if row["Start"].isdigit() and (row["End"].isdigit() or row["JobIDRaw"] in running):
            if sacct.state_of(row) not in _MAY_NOT_HAVE_RUN:
                yield _read_allocation(row, now)
            elif row["AllocTRES"]:
                doubtful.append(row)
    launched = sacct.find_launched([row["JobIDRaw"] for row in doubtful])
    yield from (_read_allocation(row, now) for row in doubtful if (row["JobIDRaw"], row["Start"]) in launched)


def _read_allocation(row: Mapping[str, str], now: int) -> Allocation:
    return Allocation(
        row["User"] or row["UID"],
        row["Account"] or DEFAULT_ACCOUNT,
        int(row["Start"]),
        min(now, int(row["End"])) if row["End"].isdigit() else now,
        slurm.expand_hostlist(row["NodeList"]),
        sacct.parse_tres(row["AllocTRES"]),
    )


def answer(request: SpendRequest) -> SpendAnswer:
    now, periods, prices = int(time.time()), request["periods"], read_prices(read_settings())
    try:
        rows = add_up(list_allocations(periods[0], now), prices, periods)
        return SpendAnswer(now=now, rows=rows, budgets=read_budgets())
    except slurm.SlurmError as error:
        advice = "On the head, read `journalctl -u hpcstack-database -u slurmdbd -u slurmctld`."
        raise NodeError(
            f"Slurm's accounting does not answer: {str(error).splitlines()[-1]}. {advice}"
        ) from None
