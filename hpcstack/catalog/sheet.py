"""Reading prices from a CSV file, as spreadsheets save it."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import get_args

from hpcstack.catalog.cells import MAX_ERRORS, BadCell, find_table, key, moment, read_lines
from hpcstack.catalog.import_warnings import import_warnings
from hpcstack.catalog.imported import Offer
from hpcstack.catalog.machine import Price
from hpcstack.catalog.table import load_table, providers
from hpcstack.errors import HpcstackError
from hpcstack.spec.models import Market
from hpcstack.spec.problems import InvalidFile, Problem, has_errors, suggest
from hpcstack.spec.values import shown

MAX_BYTES = 10_000_000
# No machine costs this much. The limit also means that 1,234 and 1.234 can only be decimals.
MAX_HOURLY = 1000

_HEADINGS = {
    "provider": "provider cloud",
    "region": "region location",
    "instance_type": "instancetype type machinetype plan",
    "market": "market",
    "usd_per_hour": "usdperhour usdhour hourlyusd price priceusd hourlyprice priceperhour priceusdhour",
    "spot_usd_per_hour": "spotusdperhour spotprice",
    "reserved_usd_per_hour": "reservedusdperhour reservedprice",
    "currency": "currency",
    "as_of": "asof date",
}
_COLUMNS = {spelling: column for column, spellings in _HEADINGS.items() for spelling in spellings.split()}
_PRICES = {"usd_per_hour": None, "spot_usd_per_hour": "spot", "reserved_usd_per_hour": "reserved"}
_MARKETS = {market.replace("-", ""): market for market in get_args(Market)}


@dataclass
class Sheet:
    prices: dict[Offer, Price] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)


def read_sheet(path: Path, defaults: Mapping[str, str], today: date) -> Sheet:
    """Every price in the file, with warnings, or InvalidFile. `defaults` fills in what a row leaves out."""
    table = find_table(path, read_lines(path, MAX_BYTES), _are_headings)
    if not table:
        hint = "Start it with: provider,region,instance_type,market,usd_per_hour"
        raise HpcstackError(f"{path} has no row of headings that names instance_type and usd_per_hour.", hint)
    line, headings, _, rows = table
    columns = [_COLUMNS.get(key(heading)) for heading in headings]
    for column in ("provider", "region"):
        if column not in columns and column not in defaults:
            raise HpcstackError(f"{path} has no {column} column.", f"Add one, or give --{column}.")
    if twice := next((column for column in columns if column and columns.count(column) > 1), None):
        raise HpcstackError(f"{path}:{line}: two columns give the {twice}.", "Remove or rename one.")

    sheet = Sheet()
    if unused := [shown(text) for text, column in zip(headings, columns, strict=True) if text and not column]:
        message, hint = f"Not read: {', '.join(unused)}.", f"The columns are {', '.join(_HEADINGS)}."
        sheet.problems.append(Problem("column-unknown", (), message, hint, "warning", str(path), line))
    lines: dict[Offer, int] = {}
    errors = 0
    for line, cells in rows:
        try:
            if any(cells[len(columns) :]):
                hint = "Put a price with a decimal comma in quotes, or write it with a full stop."
                raise BadCell("row", f"The row has more cells than the {len(columns)} headings.", hint)
            row = {
                **defaults,
                **{column: cell for column, cell in zip(columns, cells, strict=False) if column and cell},
            }
            for offer, price in _prices(row, today):
                if sheet.prices.setdefault(offer, price).usd != price.usd:
                    message = f"Line {lines[offer]} gives another price for the same type, region and market."
                    raise BadCell("usd_per_hour", message, "Keep one of them.")
                lines.setdefault(offer, line)
        except BadCell as bad:
            sheet.problems.append(bad.problem("price-invalid", path, line))
            if (errors := errors + 1) == MAX_ERRORS:
                break
    if has_errors(sheet.problems):
        raise InvalidFile(sheet.problems)
    if not sheet.prices:
        raise HpcstackError(f"{path} has headings but no prices.")
    sheet.problems += import_warnings(sheet.prices, lines, str(path))
    return sheet


def _are_headings(keys: set[str]) -> bool:
    found = set(map(_COLUMNS.get, keys))
    return "instance_type" in found and bool(found & _PRICES.keys())


def _prices(row: Mapping[str, str], today: date) -> Iterator[tuple[Offer, Price]]:
    for column in ("instance_type", "provider", "region"):
        if column not in row:
            raise BadCell(column, f"The row has no {column}.", "Fill it in, or remove the row.")
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,99}", row[column], re.ASCII):
            raise BadCell(column, f"{shown(row[column])} is not a {column}.", "Write it as in a spec.")
    provider, region, name = row["provider"].lower(), row["region"].lower(), row["instance_type"]
    if provider not in providers():
        raise BadCell("provider", f"{shown(provider)} has no catalog.", suggest(provider, providers()))
    market = _MARKETS.get(key(row.get("market", "on-demand")))
    if not market:
        raise BadCell(
            "market", f"{shown(row['market'])} is not a market.", suggest(row["market"], _MARKETS.values())
        )
    if row.get("currency", "USD").upper() not in ("USD", "$"):
        raise BadCell("currency", f"The price is in {shown(row['currency'])}.", "Convert it to USD.")
    if not row.keys() & _PRICES.keys():
        raise BadCell("usd_per_hour", "The row has no price.", "Fill it in, or remove the row.")
    name = load_table(provider).spellings.get(name.lower(), name)
    as_of = moment("as_of", row["as_of"]).date() if "as_of" in row else today
    for column, its_market in _PRICES.items():
        if column in row:
            yield (
                Offer(provider, region, name, its_market or market),
                Price(_usd(column, row[column]), as_of.isoformat()),
            )


def _usd(column: str, text: str) -> float:
    number = re.sub(r"(?i)^(?:USD|US\$|\$)|(?:USD|US\$|\$)$", "", text).strip().replace(",", ".")
    if (
        not re.fullmatch(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,2})?", number)
        or not 0 < float(number) < MAX_HOURLY
    ):
        hint = f"Give what one machine costs in USD an hour, above 0 and under {MAX_HOURLY}, such as 2.45."
        raise BadCell(column, f"{shown(text)} is not an hourly price.", hint)
    return float(number)
