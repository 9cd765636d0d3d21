"""Usage: hpcstack-spend [YYYY-MM-DD]

What your jobs have cost this month or since that day, what is left of your projects' budgets, and which of
your jobs wait for one.
"""

from __future__ import annotations

import getpass
from datetime import date, datetime

from hpcstack.node import budgets
from hpcstack.node.errors import NodeError
from hpcstack.node.protocol.accounting import SpendRequest, read_settings
from hpcstack.node.services.accounting import accounts, spending


def _dollars(amount: float | None) -> str:
    return "unknown" if amount is None else f"${amount:,.2f}"


def main(*arguments: str) -> None:
    try:
        (day,) = [date.fromisoformat(text) for text in arguments] or [date.today().replace(day=1)]
        start = int(datetime(day.year, day.month, day.day).timestamp())
    except ValueError:
        raise NodeError(__doc__) from None
    user, wanted = getpass.getuser(), accounts.list_wanted(read_settings())
    found = spending.answer(SpendRequest(periods=[start]))
    own = {row["project"]: row for row in found["rows"] if row["user"] == user}
    limits = {budget["project"]: budget for budget in found["budgets"]}
    table = [("Project", "Core-hours", "Your cost", "Monthly budget", "Left")]
    for name in sorted({*own, *(name for name, project in wanted.items() if user in project["users"])}):
        hours, cost = (own[name]["core_hours"], own[name]["cost_usd"]) if name in own else (0, 0)
        limit = left = ""
        if budget := limits.get(name):
            limit = _dollars(budget["monthly_usd"])
            left = _dollars(max(0, budget["monthly_usd"] - budget["used_usd"] - budget["promised_usd"]))
        table.append((name, f"{hours:,.2f}", _dollars(cost), limit, left))
    print(f"The jobs of {user} since {day}:")
    widths = [max(map(len, column)) for column in zip(*table)]
    for name, *figures in table:
        print("  ".join([name.ljust(widths[0]), *map(str.rjust, figures, widths[1:])]).rstrip())
    for job_id, note in budgets.explain_waiting(f"--user={user}").items():
        print(f"Job {job_id} waits. {note}.")
