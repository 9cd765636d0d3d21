"""How often AWS interrupts a spot type in a month. No API that `catalog update` reads gives this."""

import json
from functools import cache
from typing import Any

from hpcstack.catalog.table import BUILT_IN

BANDS = ("<5%", "5-10%", "10-15%", "15-20%", ">20%")
BANDS_PATH = BUILT_IN / "aws-interruptions.json"


def interruption_band(instance_type: str, region: str) -> str | None:
    """The Spot Advisor's band, one of BANDS."""
    document = _document()
    # A type has one character for each region: an index into BANDS, or a full stop.
    marks = document["types"].get(instance_type)
    mark = marks[document["regions"].index(region)] if marks and region in document["regions"] else "."
    return None if mark == "." else BANDS[int(mark)]


@cache
def _document() -> Any:
    return json.loads(BANDS_PATH.read_bytes())
