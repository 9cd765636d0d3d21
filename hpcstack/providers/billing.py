"""The price at which a pool's nodes count against projects' budgets."""

from collections.abc import Iterator

from hpcstack.catalog.imported import Offer
from hpcstack.catalog.quotes import budget_quote
from hpcstack.providers import get_provider
from hpcstack.spec.models import Pool, Spec
from hpcstack.spec.problems import Problem


def billing_price(spec: Spec, pool: Pool) -> float | None:
    """USD for a node and hour, on its dearest fallback. None if there is nothing to go by."""
    if not get_provider(spec.provider.name).capabilities.billed:
        return pool.price
    prices = [_price_choice(spec, choice) for choice in pool.choices()]
    return None if None in prices else max(filter(None, prices))


def _price_choice(spec: Spec, pool: Pool) -> float | None:
    found = budget_quote(
        Offer(spec.provider.name, spec.provider.region or "", pool.instance_type or "", pool.market)
    )
    prices = (found and found.hourly_usd, pool.market == "spot" and pool.spot and pool.spot.max_price)
    return min((price for price in prices if price), default=None)


def check_billing(spec: Spec) -> Iterator[Problem]:
    billed = get_provider(spec.provider.name).capabilities.billed
    budgets = any(project.budget for project in spec.projects.values())
    for name, pool in spec.pools.items():
        if billed and pool.price is not None:
            message = "A cloud's prices come from the catalog."
            hint = "Remove it. `hpcstack catalog import` takes prices of your own."
            yield Problem("price-on-cloud", ("pools", name, "price"), message, hint)
        elif budgets and billing_price(spec, pool) is None:
            message = f"The nodes of {name} have no price, so no project's budget could limit jobs there."
            hint = (
                "`hpcstack catalog import` takes one."
                if billed
                else "Give the pool a `price`, which may be 0."
            )
            yield Problem("budget-unpriced", ("pools", name), message, hint)
