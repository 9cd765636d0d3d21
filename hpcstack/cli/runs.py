"""`hpcstack runs list`, `export`, `import` and `delete`"""

import io
import sys
from pathlib import Path
from typing import Annotated

import typer
from rich.filesize import decimal
from rich.table import Table

from hpcstack import api
from hpcstack.cli.common import (
    DEFAULT_SPEC,
    Host,
    Json,
    Local,
    SpecFile,
    User,
    Yes,
    confirm,
    console,
    counted,
    print_event,
    print_json,
    print_problems,
)
from hpcstack.cli.tables import dollars, plain_table
from hpcstack.errors import HpcstackError
from hpcstack.files import write_atomically
from hpcstack.runs.files import read_file
from hpcstack.runs.files.table import write_table
from hpcstack.runs.run import Run
from hpcstack.runs.store import all_runs, assign_ids, delete_runs, import_runs, list_apps
from hpcstack.spec.problems import suggest

app = typer.Typer(help="Records of finished runs.", no_args_is_help=True, rich_markup_mode=None)

App = Annotated[str | None, typer.Option("--app", metavar="NAME", help="Only this app's runs.")]
_SHOWN = 50
_LEAST_NEEDED_FIRST = ("User", ">Waiting", ">Recoveries", ">Memory", ">Ranks", "Started", ">GPUs", ">Size")


def _stored_runs(name: str | None) -> list[Run]:
    runs = all_runs(name)
    if name and not runs:
        raise HpcstackError(
            f"There is no run of {name}.", suggest(name, known) if (known := list_apps()) else ""
        )
    return runs


@app.command("list")
def list_(
    name: App = None,
    limit: Annotated[
        int | None, typer.Option(min=1, help=f"Only the latest so many. A table has {_SHOWN} by default.")
    ] = None,
    file: SpecFile = DEFAULT_SPEC,
    local: Local = False,
    user: User = None,
    host: Host = None,
    as_json: Json = False,
) -> None:
    """List the runs on record, after fetching the cluster's latest."""
    api.fetch_runs(file, local=local, user=user, host=host, progress=print_event)
    runs = _stored_runs(name)
    if as_json:
        print_json({"runs": [run.as_json() for run in runs[-(limit or 0) :]]})
        return
    if not runs:
        typer.echo("No run is on record. `hpcstack run` and `hpcstack runs import` add some.")
        return
    rows = [_cells(run) for run in runs[-(limit or _SHOWN) :]]
    headings = [heading for heading in rows[0] if any(row[heading] for row in rows)]
    table, left_out = _unwrapped_table(headings, rows), []
    for heading in _LEAST_NEEDED_FIRST:
        if heading in headings and (table.width or 0) > console().width:
            headings.remove(heading)
            left_out.append(heading.lstrip(">"))
            table = _unwrapped_table(headings, rows)
    console().print(table)
    if left_out:
        typer.echo(f"No room for: {', '.join(left_out)}. A wider terminal or --json has all.")
    if len(rows) < len(runs):
        typer.echo(f"The latest {len(rows):,} of {len(runs):,}. --limit shows more.")


def _unwrapped_table(headings: list[str], rows: list[dict[str, str]]) -> Table:
    table = plain_table(*headings)
    for row in rows:
        table.add_row(*(row[heading] for heading in headings))
    table.width = console().measure(table, options=console().options.update_width(300)).maximum
    return table


def _cells(run: Run) -> dict[str, str]:
    cells = {
        "Id": run.id[:8],
        "Started": f"{run.when.astimezone():%Y-%m-%d %H:%M}" if run.when else "",
        "User": run.user or "",
        "App": run.app,
        "Type": run.instance_type,
        ">Nodes": "?" if run.unknown == "nodes" else str(run.nodes),
        ">Ranks": "?" if run.unknown == "ranks" else str(run.ranks),
        ">GPUs": str(run.nodes * run.gpus_per_node) if run.gpus_per_node and run.unknown != "nodes" else "",
        ">Size": f"{run.size:.4g}" if run.size else "",
        ">Seconds": f"{run.seconds:,.2f}",
        ">Memory": decimal(run.memory_bytes) if run.memory_bytes else "",
        ">Waiting": "" if run.waiting_share is None else f"{run.waiting_share:.0%}",
        ">Cost": dollars(run.cost_usd, 4) if run.cost_usd else "",
        ">Recoveries": str(len(run.recoveries) or ""),
        "Outcome": run.outcome,
    }
    # Other users name their jobs, and a name could hold a terminal's control codes.
    return {name: "".join(c if c.isprintable() else "?" for c in text[:60]) for name, text in cells.items()}


@app.command()
def export(
    target: Annotated[
        Path, typer.Argument(metavar="[CSV]", help="The file, or - for standard output.", dir_okay=False)
    ] = Path("-"),
    name: App = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Replace the file without asking.")] = False,
    file: SpecFile = DEFAULT_SPEC,
    local: Local = False,
    user: User = None,
    host: Host = None,
) -> None:
    """Write the runs on record as CSV, after fetching the cluster's latest."""
    api.fetch_runs(file, local=local, user=user, host=host, progress=print_event)
    runs, text = _stored_runs(name), io.StringIO()
    write_table(runs, text)
    # Without the mark, Excel takes UTF-8 for the system's own encoding.
    marked = text.getvalue() if text.getvalue().isascii() else f"\ufeff{text.getvalue()}"
    if target == Path("-"):
        typer.echo(marked.encode(), nl=False)
    elif target.exists() and not target.is_file():
        target.write_bytes(marked.encode())
    else:
        if target.exists() and target.read_bytes() not in (b"", marked.encode()) and not yes:
            if not sys.stdin.isatty():
                hint = "Name a new file, or add --yes to replace it."
                raise HpcstackError(f"{target} is there already, and was left as it is.", hint)
            confirm(f"{target} is there already. Replace it?", yes)
        write_atomically(target.resolve(), marked)
        typer.echo(f"Wrote {counted(len(runs), 'run')} to {target}.", err=True)


@app.command("import")
def import_(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="CSV, sacct output, or logs of NPB or LAMMPS.")
    ],
    name: Annotated[str | None, typer.Option("--app", metavar="NAME", help="What to call the runs.")] = None,
    instance_type: Annotated[str | None, typer.Option(metavar="TYPE", help="What they ran on.")] = None,
    nodes: Annotated[int | None, typer.Option(min=1, help="How many nodes each had.")] = None,
    ranks_per_node: Annotated[
        int | None, typer.Option(min=1, help="Gives the ranks from the nodes, or the nodes from the ranks.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Add runs from files, all or none. Options fill in what a file leaves out."""
    options = {"app": name, "instance_type": instance_type, "nodes": nodes, "ranks_per_node": ranks_per_node}
    readings = [read_file(path, {key: value for key, value in options.items() if value}) for path in files]
    runs = [run for reading in readings for run in assign_ids(reading.runs)]
    added, completed = import_runs(runs)
    known, unfinished = len(runs) - added - completed, sum(reading.unfinished for reading in readings)
    warnings = [warning for reading in readings for warning in reading.warnings]
    print_problems(warnings)
    if as_json:
        counts = {"added": added, "known": known, "filled_in": completed, "unfinished": unfinished}
        print_json(counts | {"problems": [warning.as_json() for warning in warnings]})
        return
    rest = {"filled in": completed, "on record already": known, "passed over": unfinished}
    others = "".join(f"; {count:,} {what}" for what, count in rest.items() if count)
    typer.echo(f"Added {counted(added, 'run')}{others}.")


@app.command()
def delete(
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="[ID]...", help="As `runs list` shows them.")
    ] = None,
    name: Annotated[str | None, typer.Option("--app", metavar="NAME", help="All of this app's runs.")] = None,
    yes: Yes = False,
) -> None:
    """Remove runs from this machine's records, such as those of a mistaken import."""
    if bool(ids) == bool(name):
        raise typer.BadParameter("Give either ids or --app.")
    runs = _stored_runs(name)
    chosen = set() if ids else {run.id for run in runs}
    for start in ids or []:
        if len(found := [run.id for run in runs if run.id.startswith(start)]) != 1 and start not in found:
            message = f"{len(found) or 'No'} runs on record have an id that starts with {start}."
            raise HpcstackError(message, "`hpcstack runs list --json` shows whole ids.")
        chosen.add(min(found, key=len))
    confirm(f"Delete {counted(len(chosen), 'run')}?", yes)
    delete_runs(chosen)
    typer.echo(f"Deleted {counted(len(chosen), 'run')}.")
