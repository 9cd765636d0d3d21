"""Projects' budgets as slurmctld counts them, and why a job waits for one."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress

from hpcstack.node import slurm
from hpcstack.node.processes import call
from hpcstack.node.protocol.accounting import BILLING_PER_USD_HOUR, BUDGET_REASON, AccountingSettings, Budget
from hpcstack.node.sacct import parse_tres

_MINUTES_PER_USD = 60 * BILLING_PER_USD_HOUR
_NOTE = "Budget: "


def read_budgets() -> list[Budget]:
    return parse_budgets(slurm.run("scontrol", "--oneliner", "show", "assoc_mgr", "flags=assoc"))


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


def explain_wait(budget: Budget, hourly_usd: float, seconds: int) -> str:
    cost = hourly_usd * seconds / 3600
    left = max(0, budget["monthly_usd"] - budget["used_usd"] - budget["promised_usd"])
    limit = f"{seconds // 3600} h" if seconds % 3600 == 0 else f"{seconds // 60} min"
    text = f"it may cost ${cost:,.2f} (${hourly_usd:,.2f} an hour for {limit}), "
    if cost > budget["monthly_usd"]:
        return f"{text}more than all of {budget['project']}'s ${budget['monthly_usd']:,.2f} a month"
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


def _list_waiting(*options: str) -> Iterator[tuple[dict[str, str], str]]:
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
            note = _NOTE + explain_wait(budgets[job["Account"]], hourly_usd, seconds)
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
    """For those who use Slurm's own commands. An admin's own comment stays."""
    for job, note in _list_waiting():
        old = "" if job["admin_comment"] == "(null)" else job["admin_comment"]
        if note != old and (not old or old.startswith(_NOTE)):
            with suppress(slurm.SlurmError):  # It may have just started.
                slurm.update_job(job["JobID"], f"AdminComment={note}")


def schedule_notes(settings: AccountingSettings) -> None:
    wanted = any(project["monthly_usd"] is not None for _, project in settings["projects"])
    timer = "hpcstack-budgets.timer"
    if wanted != (call("systemctl", "show", "--property=ActiveState", "--value", timer).strip() == "active"):
        call("systemctl", "enable" if wanted else "disable", "--now", "--no-reload", timer)
        print(f"Turned {timer} {'on' if wanted else 'off'}")
