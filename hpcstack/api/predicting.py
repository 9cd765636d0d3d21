"""Predicting a job's time, memory and cost."""

from pathlib import Path
from typing import TYPE_CHECKING

from hpcstack.api.events import OnEvent, ignore
from hpcstack.api.guards import InvalidArgument, Params, api_call, require_positive
from hpcstack.api.history import choose_workload, known_runs
from hpcstack.api.specs import DEFAULT_SPEC, load, load_if_present
from hpcstack.economics.job_cost import STARTUP_SECONDS, CostAssumptions
from hpcstack.economics.spot.interval import Restarts
from hpcstack.spec.models import Spec

if TYPE_CHECKING:
    from hpcstack.economics.prediction import Prediction
    from hpcstack.jobs.predicting import PredictResult


@api_call
def predict(
    job_file: str | Path | None = None,
    file: str | Path = DEFAULT_SPEC,
    *,
    params: Params | None = None,
    app: str | None = None,
    size: float | None = None,
    instance_type: str | None = None,
    nodes: int | None = None,
    ranks_per_node: int | None = None,
    runs_file: str | Path | None = None,
    startup: float | None = None,
    node_mtbi: float | None = None,
    checkpoint: float | None = None,
    local: bool = False,
    progress: OnEvent = ignore,
) -> "PredictResult":
    """Say how long a job will take and what it will cost, from its earlier runs.

    In place of a job file, `app` names the job in the runs and `size` its amount of work. The runs are the
    stored ones, or those in the CSV `runs_file`. The spec is optional, and gives the type and the prices.
    `startup` is the time to make and remove a cluster, by default 10 minutes. For spot, `node_mtbi` is the
    mean time between interruptions of one node, and `checkpoint` the time to write one.
    """
    require_positive(nodes=nodes, ranks_per_node=ranks_per_node)
    terms = make_terms(startup, node_mtbi, checkpoint)
    runs, spec = known_runs(runs_file, Path(file), local, progress), _load_spec(Path(file), local, progress)
    workload = choose_workload(job_file, app, params, size, runs)

    from hpcstack.jobs.predicting import predict_job  # It brings statsmodels: a mistake need not wait.

    path = Path(job_file) if job_file else None
    return predict_job(workload, path, spec, terms, instance_type, nodes, ranks_per_node)


@api_call
def predict_queries(
    queries: str | Path,
    file: str | Path = DEFAULT_SPEC,
    *,
    runs_file: str | Path | None = None,
    startup: float | None = None,
    node_mtbi: float | None = None,
    checkpoint: float | None = None,
    local: bool = False,
    progress: OnEvent = ignore,
) -> "list[Prediction]":
    """Predict each row of a CSV file of `app,instance_type,nodes,ranks,size`. The rest is as in `predict`."""
    terms = make_terms(startup, node_mtbi, checkpoint)
    runs, spec = known_runs(runs_file, Path(file), local, progress), _load_spec(Path(file), local, progress)

    from hpcstack.jobs.predicting import predict_rows  # It brings statsmodels: a mistake need not wait.

    return predict_rows(Path(queries), runs, spec, terms)


def make_terms(
    startup: float | None, node_mtbi: float | None, checkpoint: float | None, utilisation: float = 1
) -> CostAssumptions:
    require_positive(startup=startup or None, node_mtbi=node_mtbi, checkpoint=checkpoint)
    if not 0 < utilisation <= 1:
        raise InvalidArgument("It must be a share above zero, such as 0.7.", "--utilisation")
    return CostAssumptions(
        STARTUP_SECONDS if startup is None else startup, utilisation, node_mtbi, Restarts(checkpoint)
    )


def _load_spec(file: Path, local: bool, progress: OnEvent) -> Spec | None:
    return load(file, local=True, progress=progress) if local else load_if_present(file, progress)
