"""Choosing among types: the filters and the orders of `catalog list`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from hpcstack.catalog.imported import Offer, imported_prices
from hpcstack.catalog.machine import MachineType
from hpcstack.catalog.quotes import Quote, quote
from hpcstack.catalog.table import load_table, providers
from hpcstack.errors import HpcstackError
from hpcstack.spec.problems import suggest

_FACTS = (
    "name",
    "family",
    "vcpus",
    "cores",
    "memory_gib",
    "architecture",
    "gpus",
    "gpu_model",
    "fabric",
    "burstable",
    "spot",
)


@dataclass(frozen=True)
class Row:
    provider: str
    region: str
    machine: MachineType
    price: Quote | None

    @property
    def hourly_usd(self) -> float | None:
        return self.price.hourly_usd if self.price else None

    @property
    def is_priced_here(self) -> bool:
        return bool(self.price and not self.price.guessed)

    @property
    def core_hourly_usd(self) -> float | None:
        return round(self.price.hourly_usd / self.machine.cores, 6) if self.price else None

    def as_json(self) -> dict[str, Any]:
        return {
            "provider": self.provider,
            "region": self.region,
            **{fact: getattr(self.machine, fact) for fact in _FACTS},
            "hourly_usd": self.hourly_usd,
            "core_hourly_usd": self.core_hourly_usd,
            **{key: self.price and getattr(self.price, key) for key in ("estimate", "as_of", "imported")},
        }


@dataclass(frozen=True)
class Wanted:
    pattern: str | None = None
    provider: str | None = None
    region: str | None = None
    market: str = "on-demand"
    architecture: str | None = None
    fabric: str | None = None
    gpu: str | None = None
    min_cores: int = 0
    min_memory_gib: float = 0
    min_gpus: int = 0
    max_price: float | None = None

    def fits(self, machine: MachineType) -> bool:
        pattern = (self.pattern or "").lower()
        return (
            (pattern in machine.name.lower() or fnmatchcase(machine.name.lower(), pattern))
            and self.architecture in (None, machine.architecture)
            and self.fabric in (None, machine.fabric)
            and (self.gpu or "").lower() in (machine.gpu_model or "").lower()
            and machine.cores >= self.min_cores
            and machine.memory_gib >= self.min_memory_gib
            and machine.gpus >= self.min_gpus
            and (machine.spot or self.market != "spot")
        )


def list_types(wanted: Wanted, order: str) -> list[Row]:
    """Prices rise and sizes fall. An unknown or borrowed price comes last, and is under no limit."""
    names = [wanted.provider] if wanted.provider else list(providers())
    if wanted.region:
        regions = [region for name in names for region in load_table(name).regions]
        if wanted.region not in regions:
            raise HpcstackError(
                f"The catalog knows no region {wanted.region}.", suggest(wanted.region, regions)
            )
        names = [name for name in names if wanted.region in load_table(name).regions]
    rows = [row for name in names for row in _rows(name, wanted)]
    if wanted.max_price is not None:
        rows = [row for row in rows if _rank(row, "price") <= wanted.max_price]
    return sorted(rows, key=lambda row: _rank(row, order))


def _rank(row: Row, order: str) -> float:
    return {
        "name": 0,
        "price": (row.is_priced_here and row.hourly_usd) or math.inf,
        "price-per-core": (row.is_priced_here and row.core_hourly_usd) or math.inf,
        "cores": -row.machine.cores,
        "memory": -row.machine.memory_gib,
        "gpus": -row.machine.gpus,
    }[order]


def _rows(provider: str, wanted: Wanted) -> Iterator[Row]:
    own: dict[str, dict[str, float]] = {}
    for offer, price in imported_prices().items():
        if (offer.provider, offer.market) == (provider, wanted.market):
            own.setdefault(offer.instance_type, {})[offer.region] = price.usd
    table = load_table(provider)
    # Where the catalog has only a few of a region's types, that it lacks one says nothing.
    surveyed = sum(wanted.region in machine.regions for machine in table.types()) > len(table.lines) / 10
    machines = filter(wanted.fits, table.types())
    for machine in sorted(machines, key=lambda machine: (machine.family, machine.vcpus, machine.name)):
        listed = (machine.spot_prices if wanted.market == "spot" else None) or machine.prices
        usd = {} if wanted.market == "reserved" else {at: price.usd for at, price in listed.items()}
        usd |= own.get(machine.name, {})
        region = wanted.region or min(usd, key=lambda at: usd[at], default="")
        unsold = region in machine.absent_from or (
            surveyed and machine.regions and region not in machine.regions
        )
        if region in usd or not (unsold or wanted.market == "reserved"):
            yield Row(provider, region, machine, quote(Offer(provider, region, machine.name, wanted.market)))
