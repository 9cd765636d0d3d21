"""hpcstack run"""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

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
    connect,
    counted,
    parse_params,
    print_json,
)
from hpcstack.cli.job_output import INTERRUPTED, JobOutput, cluster_flags
from hpcstack.cli.watch import watching
from hpcstack.errors import HpcstackError

if TYPE_CHECKING:
    from hpcstack.cli.job_runner import JobRunner


def run(
    job_file: Annotated[Path, typer.Argument(metavar="JOB", help="The job file.")],
    param: Params = None,
    pool: JobPool = None,
    nodes: JobNodes = None,
    ranks_per_node: JobRanks = None,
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
    from hpcstack.cli.job_runner import JobRunner
    from hpcstack.jobs.loading import Shape

    shown = JobOutput(cluster_flags(file, local, user, host), as_json, out or job_file.parent)
    reach, shape = partial(connect, file, local, user=user, host=host), Shape(pool, nodes, ranks_per_node)
    runner = JobRunner(job_file, parse_params(param), reach, shown, shape=shape)
    downloaded: dict[str, list[Path]] = {}
    interrupted = False
    try:
        with watching(runner.spec, file, local, not (user or host), detach):
            _queue(runner, detach)
            _collect(runner, detach, downloaded)
    except KeyboardInterrupt:
        if not runner.sent:
            raise
        interrupted = True
    except HpcstackError:
        if runner.job.runs > 1 and (left := [record for record in runner.sent if not record.finished]):
            shown.detached(*left)
        raise
    records = [shown.record if shown.record and shown.record.id == each.id else each for each in runner.sent]
    if left := [record for record in records if not record.finished]:
        shown.detached(*left)
    runs = [record.as_json() for record in records]
    for each, record in zip(runs, records, strict=True):
        each["downloaded"] = list(map(str, downloaded.get(record.id, [])))
        each["earlier"] = {str(path): str(kept) for path, kept in shown.replaced.get(record.id, {}).items()}
    whole: dict[str, Any] = runs[0] if runner.job.runs == 1 else _summary(runs)
    if runner.job.runs > 1 and not detach:
        completed = sum(record.state == "completed" for record in records)
        shown.say(f"{completed} of {counted(runner.job.runs, 'run')} completed.")
    if as_json:
        print_json(whole)
    raise typer.Exit(INTERRUPTED if interrupted else whole["exit_code"] or 0)


def _queue(runner: "JobRunner", detach: bool) -> None:
    """In turn, so that the head builds one at a time. Repeats come in rounds, so drift hits all alike."""
    job, shown = runner.job, runner.shown
    swept = [name for name, values in job.params.items() if len(values) > 1]
    for number, point in enumerate(job.points() * job.repeats, start=1):
        record = runner.submit(point, apart=job.runs > 1)
        if job.runs > 1:
            values = "".join(f", {name}={record.params[name]}" for name in swept)
            shown.say(f"Run {number} of {job.runs} is {record.id}{values}.")
        shown.changed(record)
        if detach or job.runs > 1:
            runner.sent[-1] = runner.head.follow(record.id, "queued", shown)
            shown.changed(runner.sent[-1])


def _collect(runner: "JobRunner", detach: bool, downloaded: dict[str, list[Path]]) -> None:
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as meanwhile:
        for place, record in enumerate(runner.sent):
            if not (detach or record.finished):
                runner.sent[place] = record = runner.head.follow(record.id, "finished", runner.shown)
                runner.shown.changed(record)
            if not detach and record is runner.sent[-1] and any(each.slurm_id for each in runner.sent):
                meanwhile.submit(runner.sync)
            if record.finished and record.slurm_id:
                downloaded[record.id] = runner.shown.results(runner.head, record)


def _summary(runs: list[dict[str, Any]]) -> dict[str, Any]:
    """A sweep stands as its first run that failed, or else as its first that has not ended."""
    first = min(runs, key=lambda run: (not run["exit_code"], run["exit_code"] == 0))
    totals = {
        name: None if any(run[name] is None for run in runs) else round(sum(run[name] for run in runs), 6)
        for name in ("seconds", "cost_usd")
    }
    return {name: first[name] for name in ("id", "name", "state", "exit_code")} | totals | {"runs": runs}
