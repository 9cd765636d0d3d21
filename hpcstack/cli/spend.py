"""`hpcstack spend`"""

from dataclasses import asdict
from typing import Annotated, Literal

import typer

from hpcstack import api
from hpcstack.catalog.cells import BadCell, parse_date
from hpcstack.cli.common import DEFAULT_SPEC, Json, Local, SpecFile, console, print_event, print_json
from hpcstack.cli.tables import dollars, plain_table


def spend(
    by: Annotated[
        Literal["user", "project"], typer.Option(case_sensitive=False, help="What a row is.")
    ] = "user",
    since: Annotated[
        str | None, typer.Option(metavar="DATE", help="In UTC. By default, when the cluster was made.")
    ] = None,
    file: SpecFile = DEFAULT_SPEC,
    local: Local = False,
    as_json: Json = False,
) -> None:
    """Show who spent what, and what stood idle."""
    try:
        start = None if since is None else parse_date("The date", since)
    except BadCell as error:
        raise typer.BadParameter(" ".join(error.args[1:]), param_hint="--since") from None
    spent, out = api.spend(file, by=by, since=start, local=local, progress=print_event), console()
    if as_json:
        print_json(asdict(spent))
        return
    out.print(f"Since {spent.since}, by the catalog's prices:")
    rows = plain_table(by.capitalize(), ">Core-hours", ">Cost")
    for row in spent.rows:
        name, hours = (f"({row.name})", "") if row.kind == "cluster" else (row.name, f"{row.core_hours:,.2f}")
        rows.add_row(name, hours, dollars(row.cost_usd, 2))
    rows.add_row(
        "Total",
        f"{sum(row.core_hours for row in spent.rows):,.2f}",
        dollars(spent.total_usd, 2),
        style="bold",
    )
    out.print(rows)
    if spent.budgets:
        budgets = plain_table("Project", ">Monthly budget", ">Used", ">Held for running jobs", ">Left")
        for each in spent.budgets:
            figures = each.monthly_usd, each.used_usd, each.promised_usd
            left = max(0, each.monthly_usd - each.used_usd - each.promised_usd)
            budgets.add_row(each.project, *(dollars(usd, 2) for usd in (*figures, left)))
        out.print()
        out.print(budgets)
