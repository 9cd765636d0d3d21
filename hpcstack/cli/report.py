"""`hpcstack report`"""

from dataclasses import asdict
from datetime import date
from pathlib import Path
from typing import Annotated

import typer

from hpcstack.api.history import known_runs
from hpcstack.cli.common import DEFAULT_SPEC, Json, Local, SpecFile, counted, print_event, print_json
from hpcstack.cli.workload import RunsFile
from hpcstack.errors import HpcstackError
from hpcstack.files import write_atomically
from hpcstack.jobs.workload import runs_of


def report(
    app: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this job. May be repeated.")
    ] = None,
    runs_file: RunsFile = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where the page goes.")] = Path("report.html"),
    file: SpecFile = DEFAULT_SPEC,
    local: Local = False,
    as_json: Json = False,
) -> None:
    """Write one HTML page of scaling, accuracy, cost efficiency and spend."""
    runs = known_runs(runs_file, file, local, print_event)
    if app:
        runs = [run for name in dict.fromkeys(app) for run in runs_of(name, runs)]

    # It brings statsmodels, which --help and a mistake need not wait for.
    from hpcstack.api.spending import spend_by_month
    from hpcstack.economics.report import GENERATOR_TAG, render_page, study_apps, summarize

    if out.exists():
        with out.open("rb") as stream:
            if (start := stream.read(1000)) and GENERATOR_TAG.encode() not in start:
                raise HpcstackError(
                    f"{out} is not a report, and was left as it is.", "Name another file with --out."
                )
    studied, months = study_apps(runs), {} if app or runs_file else spend_by_month(file, local, print_event)
    write_atomically(out, render_page(runs, studied, date.today(), months))
    if as_json:
        by_month = {
            by: {month: list(map(asdict, rows)) for month, rows in each.items()}
            for by, each in months.items()
        }
        print_json({"file": str(out)} | summarize(runs, studied) | {"spend_by_month": by_month})
    else:
        typer.echo(f"Wrote {out}, from {counted(len(runs), 'run')}.")
