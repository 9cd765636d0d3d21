"""`hpcstack destroy` and `leftovers`"""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Annotated, Any

import typer

from hpcstack import api
from hpcstack.api.events import Destroyed, Event, LeftoversFound, Planned
from hpcstack.cli.backup_output import command, print_kept, print_temporaries
from hpcstack.cli.common import (
    DEFAULT_SPEC,
    Json,
    Local,
    SpecFile,
    Yes,
    approval,
    console,
    counted,
    print_event,
    print_json,
)
from hpcstack.cli.plan import plan_json, print_plan
from hpcstack.cli.steps import showing_steps
from hpcstack.cli.tables import dollars, plain_table
from hpcstack.providers.base import Leftover


def destroy(
    file: SpecFile = DEFAULT_SPEC,
    local: Local = False,
    yes: Yes = False,
    keep_storage: Annotated[
        bool, typer.Option("--keep-storage", help="Leave the data, for the next apply to attach.")
    ] = False,
    allow_data_loss: Annotated[
        bool, typer.Option("--allow-data-loss", help="Delete the storage with no last backup.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Take a last backup, remove the cluster and the storage that was made for it, and say what is left."""

    def show(event: Event) -> None:
        match event:
            case Planned(planned):
                print_plan(planned, as_json, "lost")
            case Destroyed():
                _print_outcome(event, as_json)
            case LeftoversFound(found):
                print_leftovers(found, as_json)
            case _:
                print_event(event)

    with showing_steps(show) as progress:
        result = api.destroy(
            file,
            approve=approval(yes),
            local=local,
            keep_storage=keep_storage,
            allow_data_loss=allow_data_loss,
            progress=progress,
        )
    if result.backups:
        restore = f"`hpcstack apply`, then {command('restore', file, local)}"
        if result.spec_is_gone:
            restore = f"write a spec, `hpcstack lock --id {result.cluster_id}`, {restore}"
        if keep_storage:
            restore += ", though the kept storage needs no restore"
        print_kept(result.backups.kept, file, local, as_json, restore)
        print_temporaries(result.backups.temporary, file, local, as_json)
    print_leftovers(result.leftovers or [], as_json)
    if as_json:
        removed = plan_json(result.plan) | {"log": str(result.log)} if result.plan else {"changes": []}
        backups = [backup.as_json() for backup in result.backups.kept] if result.backups else None
        print_json({**removed, "backups": backups, "leftovers": leftovers_json(result.leftovers)})
    raise typer.Exit(0 if result.clean else 1)


def _print_outcome(result: Destroyed, stderr: bool) -> None:
    if planned := result.plan:
        kept = ", ".join(result.kept_storage)
        price = f", at {dollars(planned.price.monthly_usd, 2)} a month" if planned.price.items else ""
        but = f", but for the storage {kept}{price}. The next apply attaches it again" if kept else ""
        console(stderr).print(f"{planned.name} is destroyed{but}.", style="bold green")
    for note in result.notes:
        console(stderr).print(note)


def leftovers(
    file: SpecFile = DEFAULT_SPEC,
    cluster_id: Annotated[
        str | None,
        typer.Option("--id", help="With no lock: the tag hpcstack-cluster-id of any of its resources."),
    ] = None,
    as_json: Json = False,
) -> None:
    """List what carries the cluster's id in the cloud but is not in the state."""
    found = api.leftovers(file, cluster_id=cluster_id, progress=print_event)
    print_leftovers(found or [], as_json)
    if found == []:
        console(as_json).print("Nothing outside the state carries the cluster's id.")
    if as_json:
        print_json({"leftovers": leftovers_json(found)})
    raise typer.Exit(0 if found == [] else 1)


def print_leftovers(found: Sequence[Leftover], stderr: bool) -> None:
    if found:
        table = plain_table("What", "Id", ">Hour")
        for one in found:
            table.add_row(one.kind, one.id, dollars(one.hourly_usd, 4))
        heading = f"{counted(len(found), 'resource')} of this cluster outside the state, for you to remove:"
        console(stderr).print(heading, style="bold red")
        console(stderr).print(table)


def leftovers_json(found: Sequence[Leftover] | None) -> list[dict[str, Any]] | None:
    return None if found is None else [asdict(one) for one in found]
