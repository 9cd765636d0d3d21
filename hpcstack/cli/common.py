"""The options and the output that commands share."""

import json
import re
import sys
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hpcstack.errors import HpcstackError
from hpcstack.spec.problems import Problem

if TYPE_CHECKING:
    from rich.console import Console

    from hpcstack.cluster.access import Connection
    from hpcstack.cluster.registry import Entry
    from hpcstack.cluster.workspace import Workspace
    from hpcstack.spec.models import Spec

DEFAULT_SPEC = Path("hpcstack.yaml")
SpecFile = Annotated[
    Path,
    typer.Option(
        "--file",
        "-f",
        envvar="HPCSTACK_FILE",
        metavar="FILE",
        help="The spec. Where no spec is needed, also a cluster's name or id from `hpcstack list`.",
    ),
]
Local = Annotated[bool, typer.Option("--local", help="Act on a rehearsal of the spec on this machine.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
User = Annotated[
    str | None,
    typer.Option("--user", envvar="HPCSTACK_USER", metavar="NAME", help="Your account in `users`."),
]
Host = Annotated[
    str | None,
    typer.Option(
        "--host", envvar="HPCSTACK_HOST", metavar="[USER@]HEAD", help="Use only SSH: no spec or state."
    ),
]
JobPool = Annotated[str | None, typer.Option("--pool", metavar="NAME", help="In place of the job's.")]
JobNodes = Annotated[int | None, typer.Option("--nodes", min=1, max=10**6, help="In place of the job's.")]
JobRanks = Annotated[
    int | None, typer.Option("--ranks-per-node", min=1, max=65_535, help="In place of the job's.")
]
Params = Annotated[
    list[str] | None,
    typer.Option("--param", "-p", metavar="NAME=VALUE", help="Override a parameter. May be repeated."),
]
Admin = Annotated[
    bool, typer.Option("--admin", help="Use the image's own account, which needs no role to have run.")
]


@cache
def console(stderr: bool = False) -> "Console":
    """Markup is off, so that users' text stays text. With --json, ask for `console(as_json)`."""
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else 200
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True, width=width)


def print_json(document: Any) -> None:
    typer.echo(json.dumps(document, indent=2))


def print_problems(problems: list[Problem], stderr: bool = True) -> None:
    for problem in problems:
        severity = typer.style(
            problem.severity, fg="red" if problem.severity == "error" else "yellow", bold=True
        )
        heading = [
            f"{problem.file}:{problem.line}:{problem.column}",
            severity,
            problem.dotted,
            f"[{problem.rule}]",
        ]
        typer.echo(
            "  ".join(filter(None, heading)) + f"\n  {problem.message} {problem.hint}".rstrip(), err=stderr
        )


def require_spec(file: Path) -> Path:
    if not file.is_file() and (known := _known_cluster(file)):
        own, cluster_id = known.own_file, known.lock.cluster_id
        raise HpcstackError(
            f"{file} is a cluster, and this command needs its spec.",
            f"Give -f {own}."
            if own
            else f"Its folder has moved or gone. `hpcstack lock --id {cluster_id}` ties a spec to it again.",
        )
    if not file.exists():
        raise HpcstackError(
            f"There is no {file}.", "`hpcstack init` writes a spec, and -f FILE names another."
        )
    return file


def _known_cluster(file: Path, local: bool = False) -> "Entry | None":
    from hpcstack.cluster import registry

    return registry.look_up(str(file), local) if registry.is_reference(file) else None


def read_spec(file: Path, local: bool = False) -> "Spec":
    """A valid spec, or its rehearsal. Warnings go to standard error."""
    from hpcstack.providers.check import load_spec
    from hpcstack.providers.rehearsal import rehearsal

    loaded = load_spec(require_spec(file))
    print_problems(loaded.warnings)
    if not local:
        return loaded.value
    spec, lost = rehearsal(loaded.value)
    if lost:
        typer.echo("\n  ".join(["A rehearsal on this machine. It does not reproduce:", *lost]), err=True)
    return spec


def read_project(
    file: Path, local: bool = False, locked: bool = False, rename: bool = False
) -> "tuple[Spec, Workspace]":
    """A valid spec and its cluster, for the commands that may write the lock."""
    from hpcstack.cluster.identity import separated
    from hpcstack.cluster.workspace import Workspace

    spec, found = read_spec(file, local), Workspace.find(file, local)
    workspace = found if rename else separated(found, spec, locked)
    if workspace is not found:
        said = f"{file} is a copy with another name, so {spec.name} gets an id of its own in the lock."
        typer.echo(said, err=True)
    return spec, workspace


def connect(
    file: Path, local: bool = False, admin: bool = False, user: str | None = None, host: str | None = None
) -> "Connection":
    """The running cluster, whatever has since become of its spec."""
    from hpcstack.cluster import access
    from hpcstack.cluster.registry import written_name
    from hpcstack.cluster.workspace import Workspace

    if user and not re.fullmatch(r"\w[\w.-]*", user):
        raise typer.BadParameter("This is not a user name.", param_hint="--user")
    if host:
        return access.connect_to_host(host, user)
    workspace = Workspace.find(file, local)
    connection = access.connect(workspace, admin, user)
    name, applied = written_name(file), connection.spec.name
    if name not in (None, applied) and not workspace.rehearsal:
        typer.secho(
            f"warning: {file} names {name}, but this is the cluster {applied}.", err=True, fg="yellow"
        )
    return connection


def sync_runs(file: Path, local: bool = False, user: str | None = None, host: str | None = None) -> None:
    """Fetch new run records, if there is a running cluster. The store serves without one."""
    if not host and not file.exists() and not _known_cluster(file, local):
        if file != DEFAULT_SPEC:
            require_spec(file)
        return
    from hpcstack.jobs.sync import sync

    connection = None
    try:
        connection = connect(file, local, user=user, host=host)
        sync(connection.ssh)
    except HpcstackError as error:
        if host:
            raise
        if connection:
            typer.secho(f"The cluster's latest runs may be missing. {error.message}", err=True, fg="yellow")


def parse_params(settings: list[str] | None) -> dict[str, str]:
    if any("=" not in setting for setting in settings or []):
        raise typer.BadParameter("Write NAME=VALUE.", param_hint="--param")
    return dict(setting.split("=", 1) for setting in settings or [])


def confirm(question: str, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise HpcstackError(
            "There is no terminal to ask on, so nothing was changed.", "Add --yes to go ahead."
        )
    typer.echo(f"{question} [y/N] ", err=True, nl=False)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise HpcstackError("Nothing was changed.")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
