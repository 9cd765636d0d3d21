"""Vultr stops billing a server once it has cost its plan's monthly price."""

from hpcstack.catalog.machine import HOURS_PER_MONTH, Price

# docs.vultr.com, "How am I billed for my servers?"
VULTR_HOURS = 672


def hours_to_cap(provider: str, instance_type: str, gpus: int = 0) -> int | None:
    """After how many hours a month is paid for. None where all 730 are billed."""
    if provider != "vultr" or gpus or instance_type.startswith(("vcg-", "vx1-")) or "gpu" in instance_type:
        return None
    return VULTR_HOURS


def price_from_monthly(monthly_usd: float, hours: int | None, as_of: str | None) -> Price:
    return Price(round(monthly_usd / (hours or HOURS_PER_MONTH), 6), as_of, monthly_usd)
