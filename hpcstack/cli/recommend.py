"""`hpcstack recommend`"""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from hpcstack.cli import common
from hpcstack.cli.catalog import gib, provider_name
from hpcstack.cli.common import DEFAULT_SPEC, Json, Local, Params, SpecFile
from hpcstack.cli.spot_market import Checkpoint, NodeMtbi
from hpcstack.cli.workload import (
    App,
    JobFile,
    RunsFile,
    Size,
    Startup,
    known_runs,
    own_spec,
    seconds,
    workload,
)
from hpcstack.errors import HpcstackError

if TYPE_CHECKING:
    from hpcstack.economics.job_cluster import Cluster
    from hpcstack.spec.models import Spec

_MARKETS = ("on-demand", "spot", "reserved")
_MOST_NODES = 10_000


def _usd(text: str) -> float:
    found = re.fullmatch(r"(?i)\$?([0-9]{1,12}(?:\.[0-9]+)?|\.[0-9]+) ?(?:usd)?", text.strip())
    if not found or not float(found[1]):
        raise typer.BadParameter("Write an amount above zero in USD, such as 25 or 0.50.")
    return float(found[1])


def _share(text: str) -> float:
    found = re.fullmatch(r"([0-9]*\.?[0-9]+) ?(%?)", text.strip())
    share = float(found[1]) / (100 if found[2] else 1) if found else 0
    if not 0.001 <= share <= 1:
        raise typer.BadParameter("Write a share above zero, such as 70% or 0.7.")
    return share


def _data_gib(text: str) -> float:
    return 0 if text.strip() == "0" else gib(text)


def _words(values: list[str] | None) -> list[str]:
    return [word for value in values or [] for word in value.lower().replace(",", " ").split()]


def _counts(values: list[str] | None) -> list[int]:
    counts: set[int] = set()
    for word in _words(values):
        found = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", word)
        if not found or not 1 <= int(found[1]) <= int(found[2] or found[1]) <= _MOST_NODES:
            message = f"Write counts from 1 to {_MOST_NODES:,}, as in 1-64 or 4,9,16."
            raise typer.BadParameter(message, param_hint="--nodes")
        counts.update(range(int(found[1]), int(found[2] or found[1]) + 1))
    return sorted(counts)


def _markets(values: list[str] | None, utilisation: float | None) -> list[str]:
    markets = _words(values) or list(_MARKETS if utilisation else _MARKETS[:2])
    if not set(markets) <= set(_MARKETS):
        raise typer.BadParameter(f"Choose from: {', '.join(_MARKETS)}.", param_hint="--market")
    if ("reserved" in markets) != bool(utilisation):
        message = (
            "Reserved machines need it, and no others do: the share of their hours that you use, such as 70%."
        )
        raise typer.BadParameter(message, param_hint="--utilisation")
    return markets


def recommend(
    context: typer.Context,
    job_file: JobFile = None,
    param: Params = None,
    app: App = None,
    size: Size = None,
    runs_file: RunsFile = None,
    deadline: Annotated[
        float | None,
        typer.Option(parser=seconds, metavar="DURATION", help="Find the cheapest way to be done in this."),
    ] = None,
    budget: Annotated[
        float | None,
        typer.Option(
            parser=_usd, metavar="USD", help="Find the fastest way within this, unless there is a deadline."
        ),
    ] = None,
    provider: Annotated[
        list[str] | None, typer.Option(metavar="NAME,...", help="By default the spec's, or else all.")
    ] = None,
    region: Annotated[
        list[str] | None, typer.Option(metavar="NAME,...", help="Allowed regions; * is a wildcard.")
    ] = None,
    roam: Annotated[bool, typer.Option("--roam", help="Look beyond the spec's provider and region.")] = False,
    data: Annotated[
        float | None,
        typer.Option(
            parser=_data_gib,
            metavar="SIZE",
            help="What must move to another region. By default the spec's storage.",
        ),
    ] = None,
    types: Annotated[
        list[str] | None, typer.Option("--type", metavar="NAME,...", help="Allowed types, likewise.")
    ] = None,
    market: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME,...", help="By default on-demand and spot; reserved with --utilisation."),
    ] = None,
    utilisation: Annotated[
        float | None,
        typer.Option(parser=_share, metavar="SHARE", help="How much of a reservation you would use."),
    ] = None,
    nodes: Annotated[list[str] | None, typer.Option(metavar="COUNTS", help="Such as 1-64 or 4,9,16.")] = None,
    rank_rule: Annotated[
        Literal["square", "cube", "power-of-two", "any"] | None,
        typer.Option(
            case_sensitive=False, help="What the ranks must be. By default the job's, or as in the runs."
        ),
    ] = None,
    memory: Annotated[
        float | None,
        typer.Option(parser=gib, metavar="SIZE", help="What the job needs on all nodes together."),
    ] = None,
    memory_per_core: Annotated[
        float | None, typer.Option(parser=gib, metavar="SIZE", help="At least this.")
    ] = None,
    gpus: Annotated[
        int | None, typer.Option(min=0, help="At least so many on each node. By default the job's.")
    ] = None,
    fabric: Annotated[
        Literal["tcp", "fast", "efa", "infiniband", "rdma"] | None,
        typer.Option(case_sensitive=False, help="The least that will do. By default as in the runs."),
    ] = None,
    architecture: Annotated[
        Literal["x86_64", "arm64", "any"] | None,
        typer.Option("--arch", case_sensitive=False, help="By default as in the runs."),
    ] = None,
    measured: Annotated[bool, typer.Option("--measured", help="Only types that the job has run on.")] = False,
    startup: Startup = None,
    node_mtbi: NodeMtbi = None,
    checkpoint: Checkpoint = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the winner as a spec.")] = None,
    trial_out: Annotated[
        Path | None, typer.Option("--trial", metavar="FILE", help="Write the trial's cluster as a spec.")
    ] = None,
    allow: Annotated[
        list[str] | None, typer.Option(metavar="CIDR", help="For a spec: who may reach the head.")
    ] = None,
    project: Annotated[
        str | None, typer.Option(metavar="ID", help="For a spec: the project, where a cloud needs one.")
    ] = None,
    file: SpecFile = DEFAULT_SPEC,
    local: Local = False,
    as_json: Json = False,
) -> None:
    """Find the cheapest cluster for a deadline, or the fastest within a budget, offline."""
    providers, markets = [provider_name(name) for name in _words(provider)], _markets(market, utilisation)
    counts = _counts(nodes)
    if deadline == 0:
        raise typer.BadParameter("It must be above zero.", param_hint="--deadline")
    for flag, path in (("--out", out), ("--trial", trial_out)):
        if path and (path.exists() or out == trial_out):
            raise HpcstackError(
                f"{path} is there already, and was left as it is.", f"Name a new file with {flag}."
            )
    runs, job, size, growth = workload(job_file, app, param, size, known_runs(runs_file, file, local))
    base = own_spec(file)

    from hpcstack.cli.recommend_output import notes, print_recommendation
    from hpcstack.cli.recommend_trial import plan_trial
    from hpcstack.economics import recommender
    from hpcstack.economics.gpus import with_gpus
    from hpcstack.economics.job_cost import STARTUP_SECONDS, Terms
    from hpcstack.economics.spot.interval import Restarts
    from hpcstack.economics.track_record import TrackRecord
    from hpcstack.jobs.restarts import terms_for
    from hpcstack.spec.values import GIB

    needs = recommender.Needs(
        providers=list(dict.fromkeys(providers)),
        regions=_words(region),
        types=_words(types),
        markets=markets,
        nodes=counts,
        architecture=architecture,
        fabric=fabric,
        memory_per_core_gib=memory_per_core or 0,
        memory_gib=memory or 0,
        gpus=gpus,
        measured_only=measured,
        rank_rule=rank_rule,
        roam=roam,
        data_bytes=data and data * GIB,
    )
    if job:
        needs = replace(
            needs,
            memory_per_node_gib=(job.memory_per_node or 0) / GIB,
            gpus=(job.gpus_per_node or None) if gpus is None else gpus,
            threads=job.threads_per_rank,
            ranks_per_node=job.ranks_per_node,
            job_nodes=job.nodes if job.nodes > 1 or "nodes" in job.model_fields_set else None,
            growth=growth,
            rank_rule=rank_rule or job.rank_rule,
            params=job.values,
        )
    written = (base.budget.ttl, base.budget.max_hourly) if base else ()
    limits = recommender.Limits(deadline, budget, job.time_limit if job else None, *written)
    startup = STARTUP_SECONDS if startup is None else startup
    terms = terms_for(job, Terms(startup, utilisation or 1, node_mtbi, Restarts(checkpoint)), runs)
    pool = job.pools[0] if job and job.pools else None
    job_gpus = job and job.gpus_per_node and needs.gpus
    record = TrackRecord(with_gpus(runs, needs.gpus or 0), job.size if job else None, job_gpus or 0)
    found = recommender.recommend(record, size, needs, limits, terms, base, pool)
    trial = None
    if found.trial:
        words = [str(job_file or "JOB"), *(word for one in param or () for word in ("-p", one))]
        asked = _asked_again(context, found.trial.cluster, base)
        trial = plan_trial(found.trial, job, words, asked, trial_out, runs_file)
    if not as_json:
        print_recommendation(found, trial, size, limits, terms)
    write = partial(_write, base=base, folder=file.parent, pool=pool, allow=allow or [], project=project)
    if out and found.best:
        write(found.best.cluster, out)
    elif out:
        typer.echo(f"{out} was not written.", err=True)
    if trial_out and trial and trial.seconds:
        write(trial.option.cluster, trial_out, trial_ttl=trial.ttl)
    elif trial_out:
        typer.echo(f"{trial_out} was not written, since no trial needs a cluster.", err=True)
    if as_json:
        more = {"trial": trial and trial.as_json(), "notes": list(notes(found, terms))}
        common.print_json({"app": runs[0].app, "size": size} | found.as_json() | more)
    raise typer.Exit(0 if found.best else 1)


def _asked_again(context: typer.Context, cluster: "Cluster", base: "Spec | None") -> list[str]:
    """This command's words, without its outputs, and with what a spec needs that only the user knows."""
    from hpcstack.providers import get_provider

    words, given = ["recommend"], context.params
    for option in context.command.params:
        value, source = given[option.name or ""], context.get_parameter_source(option.name or "")
        if option.name not in ("out", "trial_out", "as_json") and source and source.name != "DEFAULT":
            flag = option.opts[:1] if option.param_type_name == "option" else []
            for one in value if isinstance(value, list | tuple) else [value]:
                words += flag if one is True else [*flag, _typed(option.metavar, one)]
    if not (given["allow"] or (base and base.access.allowed_cidrs)):
        words += ["--allow", "YOUR_ADDRESS/32"]
    needs_project = "provider.project" in get_provider(cluster.provider).capabilities.fields
    if needs_project and not (given["project"] or (base and base.provider.name == cluster.provider)):
        words += ["--project", "YOUR_PROJECT"]
    return words


def _typed(metavar: str | None, value: object) -> str:
    """A parsed value, as it could have been typed."""
    if not isinstance(value, float | int) or not value:
        return "0" if value == 0 else str(value)
    if metavar == "DURATION":
        unit, size = ("s", 1) if value % 60 else ("m", 60) if value % 3600 else ("h", 3600)
        return f"{value / size:.15g}{unit}"
    return f"{value:.15g}{'GiB' if metavar == 'SIZE' else ''}"


def _write(
    cluster: "Cluster",
    out: Path,
    base: "Spec | None",
    folder: Path,
    pool: str | None,
    allow: list[str],
    project: str | None,
    trial_ttl: int | None = None,
) -> None:
    from hpcstack.economics.figures import money
    from hpcstack.economics.pricing import check_budget, estimate
    from hpcstack.economics.recommender.winner import left_behind, spec_file
    from hpcstack.files import write_atomically

    out.parent.mkdir(parents=True, exist_ok=True)
    text, loaded = spec_file(cluster, out, base, folder, pool, allow, project, trial_ttl)
    write_atomically(out, text)
    common.print_problems(loaded.warnings)
    if lost := base and left_behind(base, loaded.value):
        typer.echo(f"Not carried over from your spec: {', '.join(lost)}.", err=True)
    priced = estimate(loaded.value)
    try:
        check_budget(loaded.value, priced)
    except HpcstackError as error:
        typer.echo(f"`plan` and `apply` will refuse it. {error.message} {error.hint}", err=True)
    hourly = money(priced.known_hourly_usd)
    typer.echo(f"Wrote {out}. Next: hpcstack apply -f {out}", err=True)
    typer.echo(f"It then bills {hourly} an hour with no job, until: hpcstack destroy -f {out}", err=True)
