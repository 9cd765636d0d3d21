"""The price of a spec."""

from dataclasses import dataclass
from pathlib import Path

from hpcstack.api.events import OnEvent, ignore
from hpcstack.api.guards import api_call
from hpcstack.api.specs import DEFAULT_SPEC, load
from hpcstack.economics.pricing import Estimate, check_budget, estimate
from hpcstack.errors import HpcstackError
from hpcstack.spec.lock import Lock, lock_path, read_lock
from hpcstack.spec.models import Spec


@dataclass(frozen=True)
class Cost:
    """What a cluster costs, and whether its budget allows that."""

    name: str
    price: Estimate
    """Its `items`, `hourly_usd` and `monthly_usd`, and as `most` the same with every pool at its largest."""
    refusal: HpcstackError | None
    """What `plan` and `apply` will raise, if the price is over `budget.max_hourly`."""

    @property
    def within_budget(self) -> bool | None:
        """None if the budget holds only for the items that have a price."""
        if self.refusal:
            return False
        return None if self.price.budget_warning else True


@api_call
def cost(file: str | Path = DEFAULT_SPEC, *, progress: OnEvent = ignore) -> Cost:
    """Price a spec item by item, offline."""
    spec = load(file, progress=progress)
    lock = read_lock(lock_path(Path(file)))
    return price_spec(spec, lock and lock.for_spec(spec))


def price_spec(spec: Spec, lock: Lock | None = None) -> Cost:
    price = estimate(spec, lock)
    try:
        check_budget(spec, price)
    except HpcstackError as refusal:
        return Cost(spec.name, price, refusal)
    return Cost(spec.name, price, None)
