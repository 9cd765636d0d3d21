"""`hpcstack plan`, and the showing of a plan for `apply` and `destroy`."""

import re
from collections import Counter
from contextlib import AbstractContextManager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.text import Text

from hpcstack import api
from hpcstack.api.events import Event, OnEvent, Planned
from hpcstack.api.planned import Plan
from hpcstack.cli.common import (
    DEFAULT_SPEC,
    Json,
    Local,
    SpecFile,
    console,
    counted,
    print_event,
    print_json,
)
from hpcstack.cli.cost import print_estimate
from hpcstack.cli.plan_jobs import job_sections, jobs_json
from hpcstack.cli.steps import showing_steps
from hpcstack.cli.tables import dollars
from hpcstack.cluster.changes import label

Replace = Annotated[
    list[str] | None, typer.Option(metavar="NODE", help="Make this node anew. Can be repeated.")
]
Locked = Annotated[bool, typer.Option("--locked", help="Fail if the lock would have to change.")]
_LOOKS = {
    "create": ("+", "green"),
    "update": ("~", "yellow"),
    "replace": ("±", "red"),
    "delete": ("-", "red"),
}
_CHANGES_FOUND = 3


def plan(
    file: SpecFile = DEFAULT_SPEC,
    local: Local = False,
    locked: Locked = False,
    replace: Replace = None,
    check: Annotated[bool, typer.Option("--check", help="Exit with 3 if there are changes.")] = False,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Save it, for `apply --plan`.")] = None,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print it for a pull request.")] = False,
    as_json: Json = False,
) -> None:
    """Show what apply would change, what that disrupts, and the price."""
    if markdown and as_json:
        raise typer.BadParameter("Choose one of --markdown and --json.")
    with showing_steps() as progress:
        planned = api.plan(
            file, local=local, locked=locked, replace=replace or (), check=check, out=out, progress=progress
        )
    print_plan(planned, as_json or markdown)
    if as_json:
        print_json(plan_json(planned))
    if markdown:
        typer.echo(plan_markdown(planned))
    if check and planned.differs:
        raise typer.Exit(_CHANGES_FOUND)


def plan_json(planned: Plan) -> dict[str, Any]:
    return {
        "name": planned.name,
        "changes": [{**asdict(change), "loses_data": change.loses_data} for change in planned.changes],
        **jobs_json(planned.jobs),
        "added_rules": list(planned.added_rules),
        "lock_changes": list(planned.lock_changes),
        "hourly_usd": planned.price.hourly_usd,
        "max_hourly_usd": (planned.price.most or planned.price).hourly_usd,
        "hourly_usd_before": planned.price_before.hourly_usd if planned.price_before else 0.0,
        "budget_warning": planned.price.budget_warning,
        "notes": list(planned.notes),
    }


def _headline(planned: Plan) -> str:
    counts = Counter(change.action for change in planned.changes)
    summary = ", ".join(f"{counts[action]} to {action}" for action in _LOOKS if counts[action])
    return f"Plan for {planned.name} on {planned.provider_title}: {summary or 'no changes'}."


def _sections(planned: Plan, fate_of_jobs: str | None = None) -> dict[str, list[str]]:
    """What follows the changes, by heading."""
    sections = {
        **job_sections(planned.jobs, fate_of_jobs),
        "Rules that were added by hand, which apply does not remove": list(planned.added_rules),
        "The lock changes": list(planned.lock_changes),
        "Take note": list(planned.notes),
    }
    return {title: lines for title, lines in sections.items() if lines}


def print_plan(planned: Plan, stderr: bool, fate_of_jobs: str | None = None) -> None:
    """`fate_of_jobs` is what becomes of the jobs in the way, if they are not waited for."""
    out = console(stderr)
    out.print(_headline(planned), style="bold")
    for change in planned.changes:
        sign, colour = _LOOKS[change.action]
        warning = ", and every file on it" if change.loses_data else ""
        reasons = f"  ({'; '.join(change.reasons)})" if change.reasons else ""
        out.print(
            Text.assemble((f"  {sign} ", colour), label(change.address), (warning, "red"), (reasons, "dim"))
        )
    if planned.price.items:
        print_estimate(planned.price, planned.price_before, out)
    for title, lines in _sections(planned, fate_of_jobs).items():
        out.print("\n  ".join([f"{title}:", *lines]), style="yellow")


def showing_plan(stderr: bool, fate_of_jobs: str | None = None) -> AbstractContextManager[OnEvent]:
    """The `progress` of a command that has nothing to show but its plan and its steps."""

    def show(event: Event) -> None:
        if isinstance(event, Planned):
            print_plan(event.plan, stderr, fate_of_jobs)
        else:
            print_event(event)

    return showing_steps(show)


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|~&@$#!])", r"\\\1", " ".join(text.split()))


def plan_markdown(planned: Plan) -> str:
    """Changes to nodes, storage and configuration stand in the open, and the rest is folded away."""
    tables: dict[bool, list[str]] = {True: [], False: []}
    for change in planned.changes:
        what = label(change.address)
        warning = " **and every file on it**" if change.loses_data else ""
        row = (
            f"| {change.action} | {_escaped(what)}{warning} | {'<br>'.join(map(_escaped, change.reasons))} |"
        )
        tables[change.loses_data or what.startswith(("node ", "storage ", "configuration"))].append(row)
    header = ["| Action | What | Because of |", "|---|---|---|"]
    blocks = [f"### {_escaped(_headline(planned))}"]
    if planned.loses_data:
        blocks.append("**This plan deletes data.** `apply` refuses it without `--allow-data-loss`.")
    if tables[True]:
        blocks.append("\n".join(header + tables[True]))
    if tables[False]:
        summary = f"<details><summary>{counted(len(tables[False]), 'other resource')}</summary>"
        blocks += [summary, "\n".join(header + tables[False]), "</details>"]
    if planned.price.items:
        prices = {"Before": planned.price_before, "After": planned.price, "At most": planned.price.most}
        rows = [
            f"| {title} | {dollars(price.hourly_usd, 4)} | {dollars(price.monthly_usd, 2)} |".replace(
                "$", "\\$"
            )
            for title, price in prices.items()
            if price
        ]
        blocks.append("\n".join(["| Price | Hour | Month |", "|---|--:|--:|", *rows]))
    if planned.price.budget_warning:
        blocks.append(f"**Warning:** {_escaped(planned.price.budget_warning)}")
    for title, lines in _sections(planned).items():
        blocks += [f"**{title}**", "\n".join(f"- {_escaped(line)}" for line in lines)]
    return "\n\n".join(blocks)
