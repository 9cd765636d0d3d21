"""The best price that the catalog has for one machine, and how far to trust it."""

from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from functools import lru_cache
from math import log
from statistics import median

from hpcstack.catalog.family_rates import billed_vcpus, family_price
from hpcstack.catalog.imported import Offer, imported_prices
from hpcstack.catalog.machine import HOURS_PER_MONTH, MachineType, Price
from hpcstack.catalog.monthly_caps import hours_to_cap
from hpcstack.catalog.spot_prices import family_shares, usual_share_of_freak
from hpcstack.catalog.table import Table, built_in_table, load_table

_LIKE_TYPES = 25


@dataclass(frozen=True)
class Quote:
    hourly_usd: float
    monthly_usd: float
    as_of: str | None = None
    estimate: str | None = None
    """Why this is not simply the price."""
    imported: bool = False
    guessed: bool = False
    """Whether it is borrowed from another region. Such a price may be shown, but must decide nothing."""


def _quote(price: Price, estimate: str | None = None) -> Quote:
    monthly = price.monthly_usd or price.usd * HOURS_PER_MONTH
    return Quote(price.usd, monthly, price.as_of, estimate or (None if price.as_of else "an undated price"))


def quote(offer: Offer) -> Quote | None:
    """None if the catalog has nothing to go by."""
    if price := imported_prices().get(offer):
        hours = hours_to_cap(offer.provider, offer.instance_type) or HOURS_PER_MONTH
        return Quote(price.usd, price.usd * hours, price.as_of, imported=True)
    return list_quote(offer)


def list_quote(offer: Offer) -> Quote | None:
    """As `quote`, but as if the user had imported no price for this offer."""
    table, region = load_table(offer.provider), offer.region
    machine = table.find(offer.instance_type)
    if not machine or offer.market == "reserved":
        return None
    if offer.market == "spot":
        if price := machine.spot_prices.get(region):
            return _quote(price)
        return _unlisted_spot(offer, table, machine)
    if price := machine.prices.get(region):
        return _quote(price)
    if region in machine.absent_from:
        return None
    if price := _family_price(table, machine.name, region):
        return _quote(price, f"the rate of the {machine.family} family in {region}")
    if not machine.prices:
        return None
    # Regions with like names are neighbours. Of those the dearest is taken, to err on the high side.
    nearest = max(machine.prices, key=lambda at: (_likeness(at, region), machine.prices[at].usd))
    return replace(_quote(machine.prices[nearest], f"the price in {nearest}"), guessed=True)


def _unlisted_spot(offer: Offer, table: Table, machine: MachineType) -> Quote | None:
    if not machine.spot:
        return None
    on_demand = offer._replace(market="on-demand")
    shares = [share for _, share in family_shares(table, machine.family, offer.region)]
    # A discount is off the list price, whatever the user pays on demand.
    if shares and (listed := list_quote(on_demand)) and not listed.guessed:
        price = Price(round(listed.hourly_usd * median(shares), 6), listed.as_of)
        return _quote(price, f"the spot rate of the {machine.family} family in {offer.region}")
    ceiling = quote(on_demand)
    why = "the on-demand price, which spot does not exceed"
    return ceiling and (ceiling if ceiling.guessed else replace(ceiling, estimate=why))


def budget_quote(offer: Offer) -> Quote | None:
    """What a budget counts: never another region's price, nor a spot price that is too good to rely on."""
    found, table = quote(offer), load_table(offer.provider)
    if found and found.imported:
        return found
    if offer.market == "reserved":
        listed = budget_quote(offer._replace(market="on-demand"))
        return listed and replace(listed, estimate="the on-demand price, as no reserved one is imported")
    machine = table.find(offer.instance_type)
    if not machine:
        return None
    if not found or found.guessed:
        return _like_types(table, machine.name, offer.region)
    if offer.market == "spot" and (price := machine.spot_prices.get(offer.region)):
        safer = None
        if not price.as_of:
            safer = _unlisted_spot(offer, table, machine)
        elif usual := usual_share_of_freak(table, machine, offer.region):
            usd = round(machine.prices[offer.region].usd * usual[0], 6)
            safer = _quote(Price(usd, price.as_of), f"the spot discount of {usual[1]}")
        if safer and not safer.guessed and safer.hourly_usd > found.hourly_usd:
            return safer
    return found


@lru_cache(maxsize=4096)
def _family_price(table: Table, name: str, region: str) -> Price | None:
    machine, built_in = table.find(name), built_in_table(table.provider)
    assert machine
    family = list(table.types(machine.family))
    return family_price(machine, region, family, lambda each: built_in.find(each) or table.find(each))


@lru_cache(maxsize=256)
def _like_types(table: Table, name: str, region: str) -> Quote | None:
    """From other families in the region: by the GPU, or by the vCPU among types with as much memory."""
    machine = table.find(name)
    assert machine
    priced = [one for one in table.types() if region in one.prices and bool(one.gpus) == bool(machine.gpus)]
    if not priced:
        return None
    if machine.gpus:
        same = [one for one in priced if one.gpu_model == machine.gpu_model]
        rates = [one.prices[region].usd / one.gpus for one in same or priced]
        # A GPU that has no price yet is most likely a new and dear one.
        usd = (median(rates) if same else max(rates)) * machine.gpus
    else:

        def unlikeness(one: MachineType) -> tuple[bool, float]:
            memory = (one.memory_gib / billed_vcpus(one)) / (machine.memory_gib / billed_vcpus(machine))
            return one.burstable != machine.burstable, abs(log(memory))

        nearest = sorted(priced, key=unlikeness)[:_LIKE_TYPES]
        usd = median(one.prices[region].usd / billed_vcpus(one) for one in nearest) * billed_vcpus(machine)
    return _quote(Price(round(usd, 6), None), f"the rate of like types in {region}")


@lru_cache(maxsize=4096)
def _likeness(one: str, other: str) -> int:
    return SequenceMatcher(None, one, other).find_longest_match().size
