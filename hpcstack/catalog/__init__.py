"""Machine types and prices, offline."""

from hpcstack.catalog.interruptions import interruption_band
from hpcstack.catalog.machine import MachineType, Price
from hpcstack.catalog.spot_prices import spot_doubt
from hpcstack.catalog.table import Table, load_table, providers

__all__ = [
    "MachineType",
    "Price",
    "Table",
    "find_type",
    "interruption_band",
    "load_table",
    "providers",
    "seller",
    "spot_doubt",
]


def find_type(provider: str, name: str) -> MachineType | None:
    """The type of exactly this name. None also for a provider that has no catalog."""
    return load_table(provider).find(name)


def seller(name: str) -> str | None:
    """The provider whose catalog has a type of exactly this name."""
    return next((provider for provider in providers() if name in load_table(provider).lines), None)
