"""hpcstack cancel"""

from typing import Annotated

import typer

from hpcstack import api
from hpcstack.api.events import Event, JobChanged
from hpcstack.cli.common import DEFAULT_SPEC, Host, Local, SpecFile, User, print_event


def cancel(
    job_ids: Annotated[
        list[str], typer.Argument(metavar="ID...", help="As `run` or `status` shows it: heat-3, 7 or 7_2.")
    ],
    file: SpecFile = DEFAULT_SPEC,
    local: Local = False,
    user: User = None,
    host: Host = None,
) -> None:
    """End jobs, whether they are building, waiting or running."""
    api.cancel(job_ids, file, local=local, user=user, host=host, progress=_show)


def _show(event: Event) -> None:
    if not isinstance(event, JobChanged):
        print_event(event)
    elif event.job.state == "cancelled":
        typer.echo(event.job.describe())
    else:
        typer.echo(f"Nothing to cancel: {event.job.describe()}")
