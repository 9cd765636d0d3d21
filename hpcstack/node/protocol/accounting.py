"""Slurm's accounts, and what jobs have cost.

Below the `folder` of SETTINGS_PATH, on shared storage:

    database/          MariaDB's files
    history.sql.gz     a dump of the jobs in it, for backups that copy file by file
    earlier-*.sql.gz   the dump of a database that is gone, until its jobs have been taken in
    prices.jsonl       a PriceList for each apply that changed one
    restored-use.jsonl a RestoredUse for each change to it
    mail-login         the mail relay's user name and password, if an admin has put them there
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import TypedDict

from hpcstack.node.errors import NodeError
from hpcstack.node.protocol import check_version

VERSION = 1
SETTINGS_PATH = Path("/etc/hpcstack/accounting.json")
MAIL_PATH = Path("/etc/hpcstack/mail.json")
DUMP_NAME = "history.sql.gz"
PRICES_NAME = "prices.jsonl"
RESTORED_USE_NAME = "restored-use.jsonl"
CLUSTER = "hpcstack"
DEFAULT_ACCOUNT = "default"
"""The account of `hpc`, and of users who are in no project."""
BILLING_PER_USD_HOUR = 1_000_000
"""Slurm counts billing in whole numbers. The role `slurm` makes one a millionth of a dollar an hour."""
BUDGET_REASON = "AssocGrpBillingMinutes"


class Project(TypedDict):
    users: list[str]
    share: int
    max_nodes: int | None
    monthly_usd: float | None


class AccountingSettings(TypedDict):
    """SETTINGS_PATH. The role `accounting` sends it to `accounting apply`, which stores it."""

    version: int
    folder: str
    projects: list[tuple[str, Project]]
    """In the spec's order, which settles each user's default."""
    users: list[str]


class Relay(TypedDict):
    host: str
    port: int
    sender: str


class MailSettings(TypedDict):
    """MAIL_PATH. The role `slurm` writes it, and `mail` reads it."""

    version: int
    relay: Relay | None
    login: str
    """The path of a file that may hold a user name and a password, a line each."""


class NodePrice(TypedDict):
    """One node of a pool, as Slurm gives it to jobs."""

    hourly_usd: float | None
    cpus: int
    memory_mib: int
    gpus: int


class PriceList(TypedDict):
    """A line of PRICES_NAME. `accounting settle` appends it, and `spend` reads it."""

    version: int
    since: int
    pools: dict[str, NodePrice]


class RestoredUse(TypedDict):
    """A line of RESTORED_USE_NAME. `accounting` appends it, and lowers Slurm's limits by it."""

    version: int
    month: int
    """When it began, in seconds since 1970."""
    minutes: dict[str, int]
    """By project with a budget, the month's billing minutes of the jobs that came from a dump."""


class SpendRequest(TypedDict):
    periods: list[int]
    """When each begins, in seconds since 1970 and in order. The last ends now."""


class SpendRow(TypedDict):
    period: int
    """Its place in the request."""
    user: str
    project: str
    core_hours: float
    cost_usd: float | None


class Budget(TypedDict):
    project: str
    monthly_usd: float
    used_usd: float
    promised_usd: float
    """What its running jobs would still cost if they ran to their time limits."""


class SpendAnswer(TypedDict):
    """From `accounting spend` to the workstation."""

    now: int
    rows: list[SpendRow]
    budgets: list[Budget]


def read_settings() -> AccountingSettings:
    if not SETTINGS_PATH.exists():
        raise NodeError(
            "Only the head and the login node have accounting, and only after an `hpcstack apply`."
        )
    settings: AccountingSettings = json.loads(SETTINGS_PATH.read_bytes())
    check_version(settings["version"], VERSION, SETTINGS_PATH)
    return settings
