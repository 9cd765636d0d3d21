"""Projects' budgets as slurmctld counts them, and why a job waits for one."""

from __future__ import annotations

import math
import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from hpcstack.node import slurm
from hpcstack.node.processes import call
from hpcstack.node.protocol.accounting import (
    BILLING_PER_USD_HOUR,
    BUDGET_REASON,
    AccountingSettings,
    Budget,
    read_settings,
)
from hpcstack.node.restored_use import read_restored_use
from hpcstack.node.sacct import parse_tres

_MINUTES_PER_USD = 60 * BILLING_PER_USD_HOUR
_NOTE = "Budget: "
_LAG_SECONDS = _RECOUNT_SECONDS = 600
_RECOUNTED = Path("/run/hpcstack-budgets-recounted")


def _ask_controller() -> list[Budget]:
    return parse_budgets(slurm.run("scontrol", "--oneliner", "show", "assoc_mgr", "flags=assoc"))


def _find_most_promised() -> dict[str, float]:
    """By project, what the jobs that have nodes can still cost. Slurm's own count lags behind the clock."""
    most: dict[str, float] = defaultdict(float)
    columns = "Account State TimeLimit TimeLeft tres-alloc"
    for job in slurm.queue_table(columns, "--noconvert", "--states=running,configuring,suspended"):
        seconds = slurm.clock_seconds(job["TimeLimit"]) or math.inf
        if job["State"] == "RUNNING" and seconds < math.inf:
            seconds = min(seconds, slurm.clock_seconds(job["TimeLeft"]) + _LAG_SECONDS)
        if billing := parse_tres(job["tres-alloc"]).get("billing"):
            most[job["Account"]] += billing * seconds / 60 / _MINUTES_PER_USD
    return most


def read_budgets() -> list[Budget]:
    if not (budgets := _ask_controller()):
        return []
    most, settings = _find_most_promised(), read_settings()
    restored, projects = read_restored_use(settings)["minutes"], dict(settings["projects"])
    for budget in budgets:
        name = budget["project"]
        budget["promised_usd"] = min(budget["promised_usd"], most[name])
        if name in restored and name in projects:
            budget["monthly_usd"] = projects[name]["monthly_usd"] or 0
            budget["used_usd"] += restored[name] / _MINUTES_PER_USD
    return budgets


def _release_stale_promises(projects: Collection[str]) -> None:
    """When a job ends while its nodes are being made, Slurm keeps what it had set aside for that wait.

    It counts afresh only when it is reconfigured. The queue is read twice, as jobs start and end meanwhile.
    """
    before, budgets, after = _find_most_promised(), _ask_controller(), _find_most_promised()
    promised = {each["project"]: each["promised_usd"] for each in budgets if each["project"] in projects}
    is_stale = any(usd > max(before[name], after[name]) + 0.01 for name, usd in promised.items())
    if is_stale and (not _RECOUNTED.exists() or time.time() > _RECOUNTED.stat().st_mtime + _RECOUNT_SECONDS):
        _RECOUNTED.touch()
        slurm.run("scontrol", "reconfigure")


def parse_budgets(printed: str) -> list[Budget]:
    """Each limit is printed as LIMIT(USED), with N for none."""
    account = r"(?m)^ClusterName=\S+ Account=(\S+) UserName= "
    limits = r".* GrpTRESMins=\S*\bbilling=(\d+)\((\d+)\).* GrpTRESRunMins=\S*\bbilling=\w+\((\d+)\)"
    return [
        Budget(
            project=name,
            monthly_usd=int(limit) / _MINUTES_PER_USD,
            used_usd=int(used) / _MINUTES_PER_USD,
            promised_usd=int(promised) / _MINUTES_PER_USD,
        )
        for name, limit, used, promised in re.findall(account + limits, printed)
    ]


def explain_wait(budget: Budget, hourly_usd: float, seconds: int, lasting: bool = False) -> str:
    """A `lasting` note leaves out the sums that change as other jobs run."""
    cost = hourly_usd * seconds / 3600
    left = max(0, budget["monthly_usd"] - budget["used_usd"] - budget["promised_usd"])
    limit = f"{seconds // 3600} h" if seconds % 3600 == 0 else f"{seconds // 60} min"
    text = f"it may cost ${cost:,.2f} (${hourly_usd:,.2f} an hour for {limit}), "
    if cost > budget["monthly_usd"]:
        return f"{text}more than all of {budget['project']}'s ${budget['monthly_usd']:,.2f} a month"
    if lasting:
        return f"{text}more than {budget['project']} has left of ${budget['monthly_usd']:,.2f} this month"
    text += f"and {budget['project']} has ${left:,.2f} of ${budget['monthly_usd']:,.2f} left this month"
    promised = f", after ${budget['promised_usd']:,.2f} for its running jobs"
    return text + (promised if budget["promised_usd"] >= 0.005 else "")


def _read_node_billing() -> dict[str, float]:
    """By partition, for one whole node."""
    printed = slurm.run("scontrol", "--oneliner", "--all", "show", "partition")
    totals = {
        name: parse_tres(text) for name, text in re.findall(r"PartitionName=(\S+).* TRES=(\S+)", printed)
    }
    return {
        name: total.get("billing", 0) / total["node"] for name, total in totals.items() if total.get("node")
    }


def _list_waiting(*options: str, lasting: bool = False) -> Iterator[tuple[dict[str, str], str]]:
    """Each pending job, with the note that it should have."""
    columns = "JobID JobArrayID Account Reason TimeLimit tres-alloc OverSubscribe Partition admin_comment"
    jobs = slurm.queue_table(columns, "--noconvert", "--states=pending", *options)
    held = any(job["Reason"] == BUDGET_REASON for job in jobs)
    budgets = {budget["project"]: budget for budget in read_budgets()} if held else {}
    whole = _read_node_billing() if held else {}
    for job in jobs:
        note = ""
        if job["Reason"] == BUDGET_REASON and job["Account"] in budgets:
            asked = parse_tres(job["tres-alloc"])
            billing = asked.get("billing", 0)
            if job["OverSubscribe"] == "NO":  # It asks for less than the whole nodes that it will get.
                billing = max(
                    billing, asked.get("node", 1) * whole.get(job["Partition"].partition(",")[0], 0)
                )
            hourly_usd = billing / BILLING_PER_USD_HOUR
            seconds = slurm.clock_seconds(job["TimeLimit"])
            note = _NOTE + explain_wait(budgets[job["Account"]], hourly_usd, seconds, lasting)
        yield job, note


def explain_waiting(*options: str) -> dict[str, str]:
    """By job id, for those that a budget holds. The options are `squeue`'s."""
    return {job["JobArrayID"]: note for job, note in _list_waiting(*options) if note}


def explain_reason(job_id: int | str, reason: str) -> str:
    """Slurm's word for why a job waits, or in its place the sums of a budget."""
    if reason == BUDGET_REASON:
        with suppress(slurm.SlurmError):
            return next(iter(explain_waiting(f"--jobs={job_id}").values()), reason)
    return reason


def annotate_waiting() -> None:
    """For those who use Slurm's own commands. An admin's own comment stays.

    Any update leaves a job with no reason until the scheduler next looks at it, so notes seldom change.
    """
    waiting = list(_list_waiting(lasting=True))
    for job, note in waiting:
        old = "" if job["admin_comment"] == "(null)" else job["admin_comment"]
        if note != old and job["Reason"] != "None" and (not old or old.startswith(_NOTE)):
            with suppress(slurm.SlurmError):  # It may have just started.
                slurm.update_job(job["JobID"], f"AdminComment={note}")
    if held := {job["Account"] for job, note in waiting if note}:
        _release_stale_promises(held)


def schedule_notes(settings: AccountingSettings) -> None:
    wanted = any(project["monthly_usd"] is not None for _, project in settings["projects"])
    timer = "hpcstack-budgets.timer"
    if wanted != (call("systemctl", "show", "--property=ActiveState", "--value", timer).strip() == "active"):
        call("systemctl", "enable" if wanted else "disable", "--now", "--no-reload", timer)
        print(f"Turned {timer} {'on' if wanted else 'off'}")
