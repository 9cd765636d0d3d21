"""The run records that predictions learn from."""

from pathlib import Path

from hpcstack.api.events import Notice, OnEvent, ignore
from hpcstack.api.guards import (
    InvalidArgument,
    Params,
    api_call,
    params_as_text,
    require_positive,
)
from hpcstack.api.specs import DEFAULT_SPEC, find_known_cluster, require_spec
from hpcstack.errors import HpcstackError
from hpcstack.jobs.workload import Workload, find_workload, refuse_incomplete_runs
from hpcstack.runs.files import read_runs
from hpcstack.runs.run import Run
from hpcstack.runs.store import load_runs
from hpcstack.spec.problems import Problem


@api_call
def fetch_runs(
    file: str | Path = DEFAULT_SPEC,
    *,
    local: bool = False,
    user: str | None = None,
    host: str | None = None,
    progress: OnEvent = ignore,
) -> None:
    """Add the cluster's new run records to this machine's store. With no cluster up, it does nothing."""
    file = Path(file)
    if not host and not file.exists() and not find_known_cluster(file, local):
        if file != DEFAULT_SPEC:
            require_spec(file)
        return
    # These bring SSH and the state's backends, which an offline answer does not need.
    from hpcstack.api.access import connect
    from hpcstack.jobs.sync import sync

    connection = None
    try:
        connection = connect(file, local=local, user=user, host=host, progress=progress)
        sync(connection.ssh)
    except HpcstackError as error:
        if host or isinstance(error, InvalidArgument):
            raise
        if connection:
            progress(Notice(f"The cluster's latest runs may be missing. {error.message}", "warning"))


def read_runs_file(path: Path, progress: OnEvent) -> list[Run]:
    warnings: list[Problem] = []
    runs = read_runs(path, warnings)
    for warning in warnings:
        progress(Notice(f"{warning.file}: {warning.message} {warning.hint}", "warning"))
    return runs


def known_runs(runs_file: str | Path | None, file: Path, local: bool, progress: OnEvent) -> list[Run]:
    """Of every job: a file's, or else the store's, with the latest from the cluster if that is up."""
    hint = "`hpcstack profile JOB` makes a few small ones, and `hpcstack runs import` reads yours."
    if runs_file:
        if not (runs := read_runs_file(Path(runs_file), progress)):
            raise HpcstackError(f"{runs_file} holds no runs.", hint)
        return runs
    fetch_runs(file, local=local, progress=progress)
    if not (runs := load_runs()):
        refuse_incomplete_runs(None)
        raise HpcstackError("No run has been recorded yet.", hint)
    return runs


def choose_workload(
    job_file: str | Path | None, app: str | None, params: Params | None, size: float | None, runs: list[Run]
) -> Workload:
    require_positive(size=size)
    if params and not job_file:
        raise InvalidArgument("It needs a job file.", "--param")
    return find_workload(Path(job_file) if job_file else None, app, params_as_text(params), size, runs)
