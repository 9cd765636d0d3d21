"""The rows of `spend` add up to the spend of `status`."""

from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from hpcstack.cluster.spend import condensed, spent, spent_by_part
from hpcstack.cluster.spending import list_starts
from hpcstack.economics.spending import Period, divide

MADE = datetime(2027, 1, 29, tzinfo=UTC)
HOUR = timedelta(hours=1)


def price(since, nodes):
    return {"since": since.isoformat(), "hourly_usd": nodes + 1, "parts": {"nodes": nodes, "head": 1}}


def rows(prices, jobs, now, since=MADE):
    """Each job is its start, its user and its cost."""
    periods = [
        Period(
            start,
            [{"user": user, "core_hours": 1, "cost_usd": usd} for at, user, usd in jobs if start <= at < end],
            spent_by_part(prices, start, end),
        )
        for start, end in pairwise([*list_starts(since, now, MADE), now])
    ]
    return {row.name: row.cost_usd for row in divide(periods, "user")}


def test_a_long_history_of_prices_moves_no_money_across_a_months_end():
    bursts = [(MADE + 9 * HOUR, "ada", 1000), *((MADE + (100 + 4 * n) * HOUR, "bob", 10) for n in range(400))]
    prices, now = [price(MADE, 0)], MADE + 2000 * HOUR
    for start, _, usd in bursts:
        for new in (price(start, usd), price(start + HOUR, 0)):
            prices = [*condensed(prices), new]
    assert len(prices) <= 201
    found = rows(prices, bursts, now)
    assert found == pytest.approx(
        {"ada": 1000, "bob": 4000, "idle nodes": 0, "head": 2000, "storage": 0}, abs=1e-6
    )
    assert spent(prices, now) == pytest.approx(7000)


def test_jobs_on_a_cheaper_fallback_pay_no_more_than_it_cost():
    found = rows([price(MADE, 2)], [(MADE, "ada", 24), (MADE, "bob", 6)], MADE + 10 * HOUR)
    assert found == pytest.approx({"ada": 16, "bob": 4, "idle nodes": 0, "head": 10, "storage": 0})


def test_jobs_that_came_with_a_backup_keep_their_cost():
    earlier = MADE - 24 * HOUR
    found = rows([price(MADE, 2)], [(earlier, "ada", 50)], MADE + HOUR, since=earlier)
    assert (found["ada"], found["idle nodes"]) == (50, 2)
