"""What projects spent this month under an earlier controller.

Slurm's count of use cannot be raised, so a project's limit is lowered by that much until the month ends.
"""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from pathlib import Path

from hpcstack.node.lines import append_entry, read_lines
from hpcstack.node.protocol import check_version
from hpcstack.node.protocol.accounting import RESTORED_USE_NAME, VERSION, AccountingSettings, RestoredUse


def find_month_start() -> int:
    return int(datetime.now().replace(day=1, hour=0, minute=0, second=0, microsecond=0).timestamp())


def read_restored_use(settings: AccountingSettings) -> RestoredUse:
    """As Slurm's limits have it now, so perhaps of a month that has just ended."""
    path = Path(settings["folder"], RESTORED_USE_NAME)
    entries: list[RestoredUse] = read_lines(path) if path.exists() else []
    if not entries:
        return RestoredUse(version=VERSION, month=0, minutes={})
    check_version(entries[-1]["version"], VERSION, path)
    return entries[-1]


def is_outdated(settings: AccountingSettings) -> bool:
    noted = read_restored_use(settings)
    return bool(noted["minutes"]) and noted["month"] != find_month_start()


def note_restored_use(settings: AccountingSettings, month: int, minutes: Mapping[str, int]) -> None:
    noted = read_restored_use(settings)
    if noted["minutes"] != minutes or (minutes and noted["month"] != month):
        path = Path(settings["folder"], RESTORED_USE_NAME)
        append_entry(path, RestoredUse(version=VERSION, month=month, minutes=dict(minutes)))
        path.chmod(0o644)
