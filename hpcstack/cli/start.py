"""`hpcstack start`"""

from typing import Annotated

import typer

from hpcstack import api
from hpcstack.cli.apply import print_health
from hpcstack.cli.common import DEFAULT_SPEC, Json, Local, SpecFile, Yes, approval, console, print_json
from hpcstack.cli.plan import plan_json, showing_plan


def start(
    file: SpecFile = DEFAULT_SPEC,
    local: Local = False,
    yes: Yes = False,
    infra_only: Annotated[
        bool, typer.Option("--infra-only", help="Return once the machines are on. No job starts.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Bring a stopped cluster back, with its queue, its data and its host keys.

    It comes back as it was last applied. `apply --start` also applies the spec's edits.
    """
    with showing_plan(as_json) as progress:
        result = api.start(file, approve=approval(yes), local=local, infra_only=infra_only, progress=progress)
    out = console(as_json)
    if result.health is None:
        out.print("The machines are on. No job starts until a whole `start` or `apply`.", style="bold")
    else:
        print_health(result.health, as_json)
        out.print(f"{result.plan.name} is ready, in {result.seconds:.0f} s.", style="bold green")
    if result.address_changed:
        out.print(
            f"The head has a new address, {result.address}. `hpcstack ssh` and the settings of `ssh-config` "
            "follow it. Tell those who use the address itself.",
            style="yellow",
        )
    elif result.address:
        out.print(f"The head is at {result.address}.")
    if result.login_address:
        out.print(f"People log in at {result.login_address}.")
    out.print(f"Log: {result.log}", style="dim")
    if as_json:
        head = {"address": result.address, "address_changed": result.address_changed}
        head["login_address"] = result.login_address
        run = {"health": result.health, "seconds": result.seconds, "log": str(result.log)}
        print_json(plan_json(result.plan) | head | run)
