"""Making Slurm's accounts match the spec's projects. Each change is printed."""

from __future__ import annotations

import time
from collections import defaultdict
from contextlib import suppress

from hpcstack.node import slurm
from hpcstack.node.errors import NodeError
from hpcstack.node.processes import call
from hpcstack.node.protocol.accounting import (
    BILLING_PER_USD_HOUR,
    CLUSTER,
    DEFAULT_ACCOUNT,
    AccountingSettings,
    Project,
)
from hpcstack.node.restored_use import find_month_start, note_restored_use
from hpcstack.node.sacct import parse_tres
from hpcstack.node.services.accounting.history import count_restored_minutes

_COLUMNS = ("Account", "User", "Share", "GrpTRES", "GrpTRESMins", "MaxSubmit")
_CLUSTER_USER = "hpc"
_LOOK_SECONDS = 20


def list_wanted(settings: AccountingSettings) -> dict[str, Project]:
    """By account. A user's default is the first that has them."""
    members = {user for _, project in settings["projects"] for user in project["users"]}
    others = [user for user in settings["users"] if user not in members]
    wanted = {DEFAULT_ACCOUNT: Project(users=others, share=1, max_nodes=None, monthly_usd=None)}
    for name, project in settings["projects"]:
        wanted[name] = project.copy()
        wanted[name]["users"] = list(dict.fromkeys([*project["users"], _CLUSTER_USER]))
    return wanted


def _find_defaults(wanted: dict[str, Project]) -> dict[str, str]:
    return {user: account for account in reversed(wanted) for user in wanted[account]["users"]}


def _show(entity: str, *columns: str) -> list[list[str]]:
    printed = slurm.run(
        "sacctmgr", "--noheader", "--parsable2", "show", entity, f"format={','.join(columns)}"
    )
    return [line.split("|") for line in printed.splitlines()]


def _list_associations() -> dict[tuple[str, str], dict[str, str]]:
    """By account and user. An account's own has no user."""
    return {(row[0], row[1]): dict(zip(_COLUMNS, row)) for row in _show("association", *_COLUMNS)}


def _change(*words: str) -> None:
    slurm.run("sacctmgr", "--immediate", *words)
    print(*words)


def _await_database(seconds: float) -> dict[tuple[str, str], dict[str, str]]:
    deadline = time.monotonic() + seconds
    while True:
        try:
            return _list_associations()
        except slurm.SlurmError as error:
            units = ("hpcstack-database", "slurmdbd")
            restarts = call("systemctl", "show", "--property=NRestarts", "--value", *units).split()
            if time.monotonic() > deadline or max(map(int, restarts)) > 3:
                log = call("journalctl", "--lines=15", "--output=cat", *(f"--unit={unit}" for unit in units))
                raise NodeError(f"The accounting database does not start: {error}\n{log}") from None
        time.sleep(0.2)


def _describe_limits(project: Project, found: dict[str, str], restored_minutes: int) -> list[str]:
    """Those that differ from what Slurm has. -1 lifts a limit."""
    usd, nodes = project["monthly_usd"], project["max_nodes"] or -1
    minutes = -1 if usd is None else max(0, round(usd * BILLING_PER_USD_HOUR * 60) - restored_minutes)
    limits = [f"Fairshare={project['share']}"] if found.get("Share", "1") != str(project["share"]) else []
    if parse_tres(found.get("GrpTRES", "")).get("node", -1) != nodes:
        limits.append(f"GrpTRES=node={nodes}")
    if parse_tres(found.get("GrpTRESMins", "")).get("billing", -1) != minutes:
        limits.append(f"GrpTRESMins=billing={minutes}")
    return limits


def open_accounts(settings: AccountingSettings, patience: float = _LOOK_SECONDS) -> None:
    found, wanted = _await_database(patience), list_wanted(settings)
    if ("root", "") not in found:
        _change("add", "cluster", f"Name={CLUSTER}")
    month, budgeted = find_month_start(), {name for name in wanted if wanted[name]["monthly_usd"] is not None}
    counted = count_restored_minutes(month) if budgeted else {}
    restored = {name: minutes for name, minutes in counted.items() if name in budgeted and minutes}
    if restored:  # Before, so that no limit stays low for want of the note that ends it.
        note_restored_use(settings, month, restored)
    for account, project in wanted.items():
        limits = _describe_limits(project, found.get((account, ""), {}), restored.get(account, 0))
        if (account, "") not in found:
            _change("add", "account", f"Name={account}", *limits)
        elif limits:
            _change("modify", "account", "where", f"Name={account}", "set", *limits)
        if new := [user for user in project["users"] if (account, user) not in found]:
            _change("add", "user", f"Name={','.join(new)}", f"Account={account}")
        for user in project["users"]:
            if found.get((account, user), {}).get("MaxSubmit") == "0":
                _change(
                    "modify", "user", "where", f"Name={user}", f"Account={account}", "set", "MaxSubmit=-1"
                )
    note_restored_use(settings, month, restored)
    moving, defaults = defaultdict(list), _find_defaults(wanted)
    for user, account in _show("user", "User", "DefaultAccount"):
        if defaults.get(user, account) != account:
            moving[defaults[user]].append(user)
    for account, users in moving.items():
        _change("modify", "user", "where", f"Name={','.join(users)}", "set", f"DefaultAccount={account}")


def close_accounts(settings: AccountingSettings) -> None:
    """Slurm keeps an account while a job runs in it. That one takes no more, and a later apply removes it."""
    wanted = list_wanted(settings)
    if settings["projects"]:
        _move_waiting_jobs(wanted)
    found, defaults = _list_associations(), _find_defaults(wanted)
    for (account, user), row in found.items():
        if account == "root" or not user or user in (wanted[account]["users"] if account in wanted else ()):
            continue
        which = [f"Name={user}", *([f"Account={account}"] if user in defaults else [])]
        try:
            _change("delete", "user", "where", *which)
        except slurm.SlurmError:
            if row["MaxSubmit"] != "0":
                with suppress(slurm.SlurmError):  # A user who has gone loses all their accounts at once.
                    _change("modify", "user", "where", *which, "set", "MaxSubmit=0")
    for account in {account for account, _ in found} - {"root", *wanted}:
        with suppress(slurm.SlurmError):
            _change("delete", "account", "where", f"Name={account}")


def _move_waiting_jobs(wanted: dict[str, Project]) -> None:
    """Slurm would hold for ever one in a closed account, or with a budget and no time limit."""
    defaults = _find_defaults(wanted)
    for job in slurm.queue_table("JobID UserName Account TimeLimit", "--states=pending"):
        user, account, changes = job["UserName"], job["Account"], []
        if user in defaults and user not in (wanted[account]["users"] if account in wanted else ()):
            account = defaults[user]
            changes.append(f"Account={account}")
        has_budget = account in wanted and wanted[account]["monthly_usd"] is not None
        if has_budget and not slurm.clock_seconds(job["TimeLimit"]):
            changes.append("TimeLimit=1-0")  # as job_submit.lua would have
        if changes:
            with suppress(slurm.SlurmError):  # It may have just ended.
                slurm.update_job(job["JobID"], *changes)
                print(f"Job {job['JobID']}:", *changes)
