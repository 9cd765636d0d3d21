"""One file of machine types, in JSON Lines.

The first line is a header, and each other is `[name, family, facts]`. A line is parsed only when its type is
asked for, so a complete table loads as fast as it can be read. Version 1 names the region and the date beside
each price. Version 2 is a third of the size: it has a cell for each of the header's `regions`, and a price's
cell is `USD@DATE` or `USD@DATE/MONTHLY_USD`, with DATE an index into the header's `dates`.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any

from hpcstack.catalog.machine import MachineType, Price
from hpcstack.errors import HpcstackError
from hpcstack.files import write_atomically

VERSION = 2
_DEFAULTS = {entry.name: entry.default for entry in fields(MachineType)}
_PRICE_KEYS, _REGION_KEYS = ("prices", "spot_prices"), ("regions", "absent_from")


class _PriceCells(dict[str, Price]):
    """Parses each distinct cell once. Many types and regions share a price."""

    def __init__(self, dates: Sequence[str | None]) -> None:
        self.dates = dates

    def __missing__(self, cell: str) -> Price:
        usd, _, rest = cell.partition("@")
        date, _, monthly = rest.partition("/")
        price = self[cell] = Price(float(usd), self.dates[int(date)], float(monthly) if monthly else None)
        return price


class TableFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with path.open(encoding="utf-8") as stream:
                header = json.loads(stream.readline())
                self.version: int = header["version"]
                if self.version not in (1, VERSION):
                    message = f"{path} is a catalog of version {self.version}, not {VERSION}."
                    raise HpcstackError(message, "Upgrade hpcstack, or delete that file.")
                self.lines = {line[2 : line.index('","')]: line for line in stream}
            if len(self.lines) != header["types"]:
                raise self._damaged()
            self.as_of: str = header["as_of"]
            self.regions: tuple[str, ...] = tuple(header["regions"])
            self._cells = _PriceCells(header["dates"] if self.version == VERSION else ())
        except (OSError, ValueError, KeyError, TypeError):
            raise self._damaged() from None

    def parse(self, name: str) -> MachineType:
        try:
            _, family, facts = json.loads(self.lines[name])
            for key in _PRICE_KEYS:
                if key in facts:
                    facts[key] = self._prices(facts[key])
            for key in _REGION_KEYS:
                if key in facts:
                    facts[key] = self._regions(facts[key])
            return MachineType(name, family, **facts)
        except (ValueError, TypeError, AttributeError, IndexError):
            raise self._damaged() from None

    def _prices(self, stored: Any) -> dict[str, Price]:
        if self.version == 1:
            return {region: Price(*price) for region, price in stored.items()}
        cells = stored.split(",")
        prices = map(self._cells.__getitem__, filter(None, cells))
        return dict(zip(compress(self.regions, cells), prices, strict=True))

    def _regions(self, stored: str) -> tuple[str, ...]:
        return tuple(stored.split() if self.version == 1 else compress(self.regions, map("x".__eq__, stored)))

    @cached_property
    def last_priced(self) -> dict[str, str]:
        """Of a version 1 file: the date of each region's latest price."""
        pattern = re.compile(r'"([a-z0-9-]+)":\[[^,]+,"([\d-]+)"')
        found = {pair for line in self.lines.values() for pair in pattern.findall(line)}
        return dict(sorted(found))

    def _damaged(self) -> HpcstackError:
        hint = "Delete it to go back to the built-in catalog, then run `hpcstack catalog update`."
        return HpcstackError(f"The catalog {self.path} cannot be read.", hint)


def write_table(path: Path, header: Mapping[str, Any], machines: Iterable[MachineType]) -> None:
    """`header` holds `as_of`, `sources` and `regions`."""
    machines = sorted(machines, key=lambda machine: (machine.family, machine.vcpus, machine.name))
    named = {at for one in machines for key in (*_PRICE_KEYS, *_REGION_KEYS) for at in getattr(one, key)}
    regions = sorted({*header["regions"], *named})
    dates: dict[str | None, int] = {}

    def cell(price: Price | None) -> str:
        if not price:
            return ""
        monthly = f"/{price.monthly_usd!r}" if price.monthly_usd else ""
        return f"{price.usd!r}@{dates.setdefault(price.as_of, len(dates))}{monthly}"

    rows = []
    for machine in machines:
        facts = {key: value for key, value in vars(machine).items() if value not in (_DEFAULTS[key], {})}
        for key in filter(facts.__contains__, _PRICE_KEYS):
            facts[key] = ",".join(cell(facts[key].get(at)) for at in regions).rstrip(",")
        for key in filter(facts.__contains__, _REGION_KEYS):
            facts[key] = "".join("x" if at in facts[key] else "." for at in regions)
        rows.append([facts.pop("name"), facts.pop("family"), facts])
    lines = [{"version": VERSION, "types": len(rows), **header, "regions": regions, "dates": [*dates]}, *rows]
    write_atomically(path, "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines))
