"""Placing a batch of jobs on clusters, and sending it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hpcstack.api.access import connect
from hpcstack.api.events import BatchSent, FileWarnings, OnEvent, Placed, ignore
from hpcstack.api.guards import (
    Approval,
    InvalidArgument,
    Question,
    api_call,
    require_approval,
    require_positive,
)
from hpcstack.api.history import fetch_runs, read_runs_file
from hpcstack.api.reporting import JobEvents
from hpcstack.api.specs import DEFAULT_SPEC, load
from hpcstack.cluster.workspace import Workspace
from hpcstack.economics.figures import money
from hpcstack.errors import HpcstackError
from hpcstack.jobs.wording import counted
from hpcstack.placement.batch.fleet import fleet_of
from hpcstack.placement.batch.forecasts import Forecaster
from hpcstack.placement.batch.loading import LoadedBatch, load_batch
from hpcstack.placement.batch.tasks import kept_rules, make_batch
from hpcstack.placement.solver.assurance import place_surely
from hpcstack.placement.solver.model import Objective, Plan
from hpcstack.placement.submission import BatchSender
from hpcstack.placement.summary import Placement, summarise
from hpcstack.placement.trials import suggest_trials
from hpcstack.runs.run import Run
from hpcstack.runs.store import load_runs
from hpcstack.spec.models import Spec


@api_call
def place(
    batch_file: str | Path,
    files: str | Path | Sequence[str | Path] = DEFAULT_SPEC,
    *,
    objective: Objective | None = None,
    runs_file: str | Path | None = None,
    node_mtbi: float | None = None,
    local: bool = False,
    user: str | None = None,
    progress: OnEvent = ignore,
) -> Placement:
    """Say where each job of a batch file or a trace should run. Nothing is sent.

    `files` are the clusters' specs. `objective` is `cost` or `finish`, by default the batch's. Times come
    from the stored runs, or from those in the CSV `runs_file`.
    """
    clusters = _Clusters.load(files, local, user, progress)
    return _solve(Path(batch_file), clusters, objective, runs_file, node_mtbi, None)[0]


@api_call
def submit(
    batch_file: str | Path,
    files: str | Path | Sequence[str | Path] = DEFAULT_SPEC,
    *,
    approve: Approval = False,
    objective: Objective | None = None,
    runs_file: str | Path | None = None,
    node_mtbi: float | None = None,
    local: bool = False,
    user: str | None = None,
    progress: OnEvent = ignore,
) -> Placement:
    """Place a batch as `place` does, within what is left of each `budget.ttl`, and send its jobs.

    Every job is checked against its cluster before `approve` is consulted. A job that cannot be queued
    raises no error and holds up no other: see the result's `submissions`.
    """
    clusters = _Clusters.load(files, local, user, progress)
    placement, plan, loaded = _solve(
        Path(batch_file), clusters, objective, runs_file, node_mtbi, clusters.ttl_left()
    )
    progress(Placed(placement))
    sender = BatchSender(
        plan,
        loaded,
        lambda name: connect(clusters.files[name], local=local, user=user, progress=progress),
        JobEvents(progress),
    )
    what = f"{counted(len(placement.placed), 'job')} to {', '.join(sender.clusters)}"
    question = Question(f"Send {what}, for about {money(plan.cost_usd)}?", cost_usd=plan.cost_usd)
    require_approval(approve, question)
    try:
        return replace(placement, submissions=sender.send())
    finally:
        for name, job_id in sender.last_ids.items():
            progress(BatchSent(name, clusters.files[name], job_id))


@dataclass(frozen=True)
class _Clusters:
    """The specs and their files, by the clusters' names."""

    specs: dict[str, Spec]
    files: dict[str, Path]
    local: bool
    user: str | None
    progress: OnEvent

    @classmethod
    def load(
        cls, files: str | Path | Sequence[str | Path], local: bool, user: str | None, progress: OnEvent
    ) -> "_Clusters":
        clusters = cls({}, {}, local, user, progress)
        for file in dict.fromkeys(map(Path, [files] if isinstance(files, str | Path) else files)):
            spec = load(file, local=local, progress=progress)
            if spec.name in clusters.specs:
                message = f"{clusters.files[spec.name]} and {file} are both named {spec.name}."
                raise HpcstackError(message, "A batch tells clusters apart by their names.")
            clusters.specs[spec.name], clusters.files[spec.name] = spec, file
        if not clusters.specs:
            raise InvalidArgument("Name at least one spec.", "--file")
        return clusters

    def ttl_left(self) -> dict[str, int]:
        with_ttl = [name for name, spec in self.specs.items() if spec.budget.ttl]
        ends = {name: Workspace.find(self.files[name], self.local).state().ends for name in with_ttl}
        return {name: int(end - time.time()) for name, end in ends.items() if end}

    def runs(self, runs_file: str | Path | None) -> list[Run]:
        if runs_file:
            return read_runs_file(Path(runs_file), self.progress)
        for file in self.files.values():
            fetch_runs(file, local=self.local, user=self.user, progress=self.progress)
        return load_runs()


def _solve(
    batch_file: Path,
    clusters: _Clusters,
    objective: Objective | None,
    runs_file: str | Path | None,
    node_mtbi: float | None,
    ttl_left: dict[str, int] | None,
) -> tuple[Placement, Plan, LoadedBatch]:
    if objective not in (None, "cost", "finish"):
        raise InvalidArgument("Choose cost or finish.", "--objective")
    require_positive(node_mtbi=node_mtbi)
    loaded = load_batch(batch_file, clusters.specs)
    if loaded.warnings:
        clusters.progress(FileWarnings(loaded.warnings))
    fleet = fleet_of(loaded.settings, clusters.specs, ttl_left)
    forecaster = Forecaster(lambda: clusters.runs(runs_file))
    batch = make_batch(loaded, clusters.specs, fleet, forecaster, node_mtbi)
    plan, risks = place_surely(replace(batch, objective=objective) if objective else batch)
    notes = [*fleet.notes, *kept_rules(plan, loaded, forecaster)]
    placement = summarise(plan, risks, loaded.items, notes, suggest_trials(plan, loaded, clusters.files))
    return placement, plan, loaded
