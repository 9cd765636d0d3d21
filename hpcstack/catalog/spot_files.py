"""Users' files about spot markets: price histories, observed lifetimes and the Spot Advisor's data."""

import gzip
import json
import re
import zlib
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from hpcstack.catalog import cells, load_table, providers
from hpcstack.catalog.cells import BadCell, key
from hpcstack.errors import HpcstackError
from hpcstack.spec.problems import InvalidFile, nearest
from hpcstack.spec.values import shown

MAX_BYTES = 100 * 10**6
_MARKET = {
    "instance_type": "instancetype type machinetype instance armskuname sku vmsize",
    "zone": "availabilityzone zone az availabilityzoneid zoneid",
    "region": "region regioncode regionname armregionname location",
}
_HISTORY = {
    "time": "timestamp time datetime date",
    "price": "spotprice price usdperhour",
    "product": "productdescription product os",
    **_MARKET,
}
_LIFETIMES = {
    "lifetime_seconds": "lifetimeseconds seconds",
    "interrupted": "interrupted preempted evicted reclaimed",
    **_MARKET,
}
_ANSWERS = dict.fromkeys(("1", "true", "yes", "y"), True) | dict.fromkeys(("0", "false", "no", "n"), False)


class PriceChange(NamedTuple):
    time: float
    usd: float
    instance_type: str = ""
    zone: str = ""
    product: str = ""
    region: str = ""


class Lifetime(NamedTuple):
    seconds: float
    interrupted: bool
    """False if its owner ended it or it still runs, so that it would have lived longer."""
    instance_type: str = ""
    zone: str = ""
    region: str = ""


Row = TypeVar("Row", PriceChange, Lifetime)


def select(rows: list[Row], field: str, wanted: str | None) -> list[Row]:
    """The rows of one type, zone or region. A file without that column is all about the one wanted."""
    names = {getattr(row, field) for row in rows}
    if not wanted or names == {""}:
        return rows
    if wanted.lower() not in names:
        near = nearest(wanted, names)
        hint = f"Did you mean {near}?" if near else f"There are rows for {', '.join(sorted(names)[:8])}."
        raise HpcstackError(f"No row is for {shown(wanted)}.", hint)
    return [row for row in rows if getattr(row, field) == wanted.lower()]


def region_of(zone: str | None) -> str | None:
    regions = (region for provider in providers() for region in load_table(provider).regions)
    within = (region for region in regions if zone and zone.lower().startswith(region))
    return max(within, key=len, default=None)


def in_region(rows: list[Row], region: str | None) -> list[Row]:
    """Those of one region, each with its name. A row's zone tells it where no column does."""
    regions = {zone: region_of(zone) or "" for zone in {row.zone for row in rows}}
    return select([row._replace(region=row.region or regions[row.zone]) for row in rows], "region", region)


def read_history(path: Path) -> list[PriceChange]:
    """What `aws ec2 describe-spot-price-history` prints, or a CSV file."""
    lines = _lines(path)
    if not re.match(r"\s*(\{|\[\s*[]{])", "".join(lines[:50])):
        return _read_csv(path, lines, _HISTORY, "price", _price_change)
    document = _json(path, lines)
    entries = document.get("SpotPriceHistory") if isinstance(document, dict) else document
    if not entries or not isinstance(entries, list) or not all(isinstance(one, dict) for one in entries):
        hint = "Save what `aws ec2 describe-spot-price-history --output json` prints."
        raise HpcstackError(f"{path} has no prices under SpotPriceHistory.", hint)
    return price_changes(entries, str(path))


def price_changes(entries: Iterable[Mapping[str, Any]], source: str) -> list[PriceChange]:
    """From the entries of EC2's SpotPriceHistory."""
    names = ("Timestamp", "SpotPrice", "ProductDescription", "InstanceType", "AvailabilityZone", "Region")
    changes = []
    for number, entry in enumerate(entries, 1):
        row = {column: str(entry.get(name) or "") for column, name in zip(_HISTORY, names, strict=True)}
        try:
            changes.append(_price_change(row, "."))
        except BadCell as error:
            column, message, hint = error.args
            raise HpcstackError(f"{source}: the {column} of entry {number}: {message}", hint) from None
    return changes


def read_lifetimes(path: Path) -> list[Lifetime]:
    return _read_csv(path, _lines(path), _LIFETIMES, "lifetime_seconds", _lifetime)


def read_band(path: Path, region: str, instance_type: str) -> int:
    """The place of a type's band in the Spot Advisor's list, from 0 to 4."""
    document = _json(path, _lines(path))
    try:
        return range(5).index(document["spot_advisor"][region]["Linux"][instance_type]["r"])
    except (LookupError, TypeError, ValueError):
        hint = "It should be AWS's spot-advisor-data.json, which leaves out types that have no spot market."
        raise HpcstackError(f"{path} has no band for {instance_type} in {region}.", hint) from None


def _lines(path: Path) -> list[str]:
    if path.suffix.lower() != ".gz":
        return cells.read_lines(path, MAX_BYTES)
    try:
        with gzip.open(path, "rt", encoding="utf-8-sig", errors="replace") as stream:
            text = stream.read(MAX_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise HpcstackError(f"Cannot unpack {path}: {error}.") from None
    if len(text) > MAX_BYTES:
        raise HpcstackError(f"{path} unpacks to over {MAX_BYTES // 10**6} MB.", "Keep only one type's rows.")
    return text.splitlines(keepends=True)


def _json(path: Path, lines: list[str]) -> Any:
    try:
        return json.loads("".join(lines))
    except (ValueError, RecursionError) as error:
        raise HpcstackError(f"{path} is not valid JSON: {error}.") from None


def _read_csv(
    path: Path,
    lines: list[str],
    columns: dict[str, str],
    numeric: str,
    parse: Callable[[dict[str, str], str], Row],
) -> list[Row]:
    """`columns` has each one's spellings, the best first. The first two columns are required."""
    required = list(columns)[:2]
    needed = [set(columns[column].split()) for column in required]
    table = cells.find_table(path, lines, lambda found: not any(map(found.isdisjoint, needed)))
    if not table:
        hint = f"It needs {' and '.join(required)}, and may have {', '.join(list(columns)[2:])}."
        raise HpcstackError(f"{path} has no row of headings.", hint)
    keys = [key(heading) for heading in table.headings]
    places = {c: keys.index(n) for c, names in columns.items() for n in names.split()[::-1] if n in keys}
    if twice := [table.headings[place] for place in places.values() if keys.count(keys[place]) > 1]:
        raise HpcstackError(f"{path} has two columns named {twice[0]}.", "Remove one.")
    if missing := [column for column in required if column not in places]:
        raise HpcstackError(f"{path} has no column {missing[0]}.", "Check the quotes in its headings.")
    rows = [(line, row + [""] * (len(keys) - len(row))) for line, row in table.rows]
    marks = cells.decimal_marks({_bare(row[places[numeric]]) for _, row in rows}, table.delimiter)
    found, problems = [], []
    for line, row in rows:
        try:
            if any(row[len(keys) :]):
                hint = "Put quotes around a cell that holds the separator."
                raise BadCell(numeric, "This row has more cells than there are headings.", hint)
            found.append(parse({c: row[places[c]] if c in places else "" for c in columns}, marks))
        except BadCell as error:
            problems.append(error.problem("spot-cell", path, line))
            if len(problems) == cells.MAX_ERRORS:
                break
    if problems:
        raise InvalidFile(problems)
    if not found:
        raise HpcstackError(f"{path} has headings but no rows.")
    return found


def _bare(amount: str) -> str:
    return amount.removeprefix("USD").removesuffix("USD").replace("$", "").strip()


def _price_change(row: dict[str, str], marks: str) -> PriceChange:
    usd = cells.number("price", _bare(row["price"]), marks)
    if usd <= 0:
        raise BadCell("price", f"{shown(row['price'])} is not above zero.", "Write USD an hour for one node.")
    try:
        when = datetime.fromisoformat(row["time"])
    except ValueError:
        when = datetime.min
    # The general parser is far slower, so it gets only what is not plain ISO 8601.
    if not 2000 <= when.year < 9999:
        when = cells.moment("time", row["time"])
    time = round(when.replace(tzinfo=when.tzinfo or UTC).timestamp())
    return PriceChange(
        float(time), usd, *(row[c].lower() for c in ("instance_type", "zone", "product", "region"))
    )


def _lifetime(row: dict[str, str], marks: str) -> Lifetime:
    seconds = cells.number("lifetime_seconds", row["lifetime_seconds"], marks)
    if seconds <= 0:
        hint = "Leave out a node that never ran."
        raise BadCell("lifetime_seconds", f"{seconds:g} is not above zero.", hint)
    interrupted = _ANSWERS.get(re.sub(r"[.,]0+$", "", row["interrupted"].lower()))
    if interrupted is None:
        hint = "Write 1 if the cloud took the node, and 0 if you ended it or it still runs."
        raise BadCell("interrupted", f"{shown(row['interrupted'])} is neither 1 nor 0.", hint)
    return Lifetime(seconds, interrupted, *(row[column].lower() for column in _MARKET))
