"""`hpcstack init`"""

import re
import shutil
from ipaddress import IPv4Network
from pathlib import Path
from typing import Annotated

import typer

from hpcstack.cli.common import DEFAULT_SPEC, SpecFile, print_problems
from hpcstack.errors import HpcstackError
from hpcstack.files import asset
from hpcstack.providers import get_provider
from hpcstack.providers.check import load_spec
from hpcstack.providers.starter import starter_spec
from hpcstack.spec.problems import InvalidFile, suggest
from hpcstack.spec.vocabulary import PROVIDER_NAMES, one_of

_NAME = r"[a-z](?:[a-z0-9-]{0,22}[a-z0-9])?"


def init(
    file: SpecFile = DEFAULT_SPEC,
    provider: Annotated[str, typer.Option(help=f"{one_of(PROVIDER_NAMES)}.")] = "local",
    name: Annotated[str | None, typer.Option(help="The cluster's name. By default, the folder's.")] = None,
    region: Annotated[str | None, typer.Option(help="On a cloud.")] = None,
    allow: Annotated[
        list[str] | None, typer.Option(metavar="CIDR", help="Who may reach the head over SSH.")
    ] = None,
    sample: Annotated[bool, typer.Option("--sample", help="Add the heat solver and its job file.")] = False,
) -> None:
    """Write a starter spec."""
    if provider.lower() not in PROVIDER_NAMES:
        raise typer.BadParameter(suggest(provider, PROVIDER_NAMES), param_hint="--provider")
    chosen = get_provider(provider.lower())
    if (region or allow) and not chosen.capabilities.billed:
        raise typer.BadParameter("--region and --allow are for clouds.")
    for cidr in allow or []:
        try:
            IPv4Network(cidr.strip())
        except ValueError:
            reason = f"{cidr} is not an address range. Give your public IPv4 address, followed by /32."
            raise typer.BadParameter(reason, param_hint="--allow") from None
    if name and not re.fullmatch(_NAME, name):
        raise typer.BadParameter("Use up to 24 lower-case letters, digits and hyphens.", param_hint="--name")
    from_folder = re.search(_NAME, re.sub(r"[^a-z0-9]+", "-", file.absolute().parent.name.lower()))
    name = name or (from_folder[0] if from_folder and from_folder[0] != "null" else "lab")
    heat = file.parent / "heat"
    for path in [file, heat] if sample else [file]:
        if path.exists():
            raise HpcstackError(
                f"{path} is there already, and was left as it is.", "Name a new file with -f."
            )
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(starter_spec(chosen, name, region, allow or []), encoding="utf-8")
    flag = "" if file == Path(DEFAULT_SPEC) else f" -f {file}"
    try:
        print_problems(load_spec(file).warnings)
        typer.echo(f"Wrote {file}. Next: hpcstack apply{flag}")
    except InvalidFile as error:
        typer.echo(f"Wrote {file}. Fill in what only you can know, then run `hpcstack apply{flag}`:")
        print_problems(error.problems, stderr=False)
    if sample:
        shutil.copytree(asset("samples", "heat"), heat)
        typer.echo(f"Wrote {heat}/. Then: hpcstack run{flag} {heat / 'job.yaml'}")
