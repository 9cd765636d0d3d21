"""`hpcstack stop`"""

from typing import Annotated

import typer

from hpcstack import api
from hpcstack.cli.common import DEFAULT_SPEC, Json, Local, SpecFile, Yes, approval, console, print_json
from hpcstack.cli.plan import plan_json, showing_plan
from hpcstack.cli.tables import dollars


def stop(
    file: SpecFile = DEFAULT_SPEC,
    local: Local = False,
    yes: Yes = False,
    stop_jobs: Annotated[
        bool, typer.Option("--stop-jobs", help="Cancel the running jobs, in place of waiting for them.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Wait for the running jobs, then power the cluster off so that only its disks bill.

    No job starts meanwhile, and queued jobs are kept. Spot and elastic nodes are removed.
    """
    with showing_plan(as_json, "cancelled" if stop_jobs else None) as progress:
        result = api.stop(file, approve=approval(yes), local=local, stop_jobs=stop_jobs, progress=progress)
    out, price = console(as_json), result.price
    start = "hpcstack start --local" if local else "hpcstack start"
    out.print(f"{result.plan.name} is stopped. `{start}` brings it back.", style="bold green")
    if price.items:
        out.print(f"Still billing, at {dollars(price.monthly_usd, 2)} a month:")
        for item in price.items:
            out.print(f"  {item.name}: {item.quantity} x {item.what}, {dollars(item.monthly_usd, 2)}")
    out.print(f"Log: {result.log}", style="dim")
    if as_json:
        nodes = {"stopped": result.stopped, "removed": result.removed}
        left = {"hourly_usd": price.hourly_usd, "still_billing": price.as_json()["items"]}
        print_json(plan_json(result.plan) | nodes | left | {"log": str(result.log)})
