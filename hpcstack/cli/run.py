"""hpcstack run"""

from pathlib import Path
from typing import Annotated, Any

import typer

from hpcstack import api
from hpcstack.api.jobs import RunInterrupted, RunResult
from hpcstack.cli.common import (
    DEFAULT_SPEC,
    Host,
    JobNodes,
    JobPool,
    JobRanks,
    Json,
    Local,
    Params,
    SpecFile,
    User,
    counted,
    parse_params,
    print_json,
)
from hpcstack.cli.job_output import INTERRUPTED, JobOutput, cluster_flags
from hpcstack.jobs.downloads import Downloaded
from hpcstack.jobs.status import JobStatus


def run(
    job_file: Annotated[Path, typer.Argument(metavar="JOB", help="A job file, or a batch script.")],
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[-- ARGUMENT...]", help="For a batch script.")
    ] = None,
    param: Params = None,
    pool: JobPool = None,
    nodes: JobNodes = None,
    ranks_per_node: JobRanks = None,
    folder: Annotated[
        Path | None,
        typer.Option("--from", metavar="DIR", help="Run a script in a copy of DIR, not of its own folder."),
    ] = None,
    upload: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="Send only this with a script. May be repeated.")
    ] = None,
    download: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Bring back only this from a script. May be repeated."),
    ] = None,
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Return once the job is queued.")] = False,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where results go. By default beside the job file.")
    ] = None,
    file: SpecFile = DEFAULT_SPEC,
    local: Local = False,
    user: User = None,
    host: Host = None,
    as_json: Json = False,
) -> None:
    """Upload, build and run a job or a sweep, and bring back its results. Exits with the job's status."""
    printer = JobOutput(cluster_flags(file, local, user, host), as_json, out or folder or job_file.parent)
    try:
        result = api.run(
            job_file,
            file,
            params=parse_params(param),
            pool=pool,
            nodes=nodes,
            ranks_per_node=ranks_per_node,
            arguments=arguments or (),
            folder=folder,
            upload=upload or (),
            download=download or (),
            detach=detach,
            out=out,
            local=local,
            user=user,
            host=host,
            progress=printer.show,
        )
        status = result.exit_code or 0
    except RunInterrupted as interrupt:
        result, status = interrupt.result, INTERRUPTED
    if result.runs > 1 and not detach:
        completed = sum(job.state == "completed" for job in result.jobs)
        printer.say(f"{completed} of {counted(result.runs, 'run')} completed.")
    if as_json:
        print_json(_run_json(result, result.job) if result.runs == 1 else _sweep_json(result))
    raise typer.Exit(status)


def _run_json(result: RunResult, job: JobStatus) -> dict[str, Any]:
    downloaded = result.downloads.get(job.id, Downloaded())
    return job.as_json() | {
        "downloaded": list(map(str, downloaded.files)),
        "earlier": {str(path): str(kept) for path, kept in downloaded.earlier.items()},
    }


def _sweep_json(result: RunResult) -> dict[str, Any]:
    runs = [_run_json(result, job) for job in result.jobs]
    totals = {
        name: None if any(run[name] is None for run in runs) else round(sum(run[name] for run in runs), 6)
        for name in ("seconds", "cost_usd")
    }
    outcome = {name: getattr(result.job, name) for name in ("id", "name", "state", "exit_code")}
    return outcome | totals | {"runs": runs}
