"""`hpcstack cp`"""

from typing import Annotated

import typer

from hpcstack.cli.common import DEFAULT_SPEC, Admin, Host, Local, SpecFile, User, connect
from hpcstack.cli.job_output import JobOutput
from hpcstack.jobs.copying import copy
from hpcstack.tools.ssh import split_remote


def cp(
    places: Annotated[list[str], typer.Argument(metavar="SOURCE... TARGET", help="A path, or NODE:PATH.")],
    file: SpecFile = DEFAULT_SPEC,
    local: Local = False,
    admin: Admin = False,
    user: User = None,
    host: Host = None,
) -> None:
    """Copy files and folders to or from a node. `:PATH` is where you log in."""
    if len(places) < 2 or not any(split_remote(place)[0] for place in places):
        raise typer.BadParameter("Give a source and a target, one of them on a node: head:/shared/data.")
    moved = copy(connect(file, local, admin, user, host).ssh, places[:-1], places[-1])
    JobOutput([]).print_moved(moved)
