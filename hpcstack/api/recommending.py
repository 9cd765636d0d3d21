"""Choosing a cluster for a job."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hpcstack.api.costs import Cost, price_spec
from hpcstack.api.events import FileWarnings, Notice, OnEvent, ignore
from hpcstack.api.guards import InvalidArgument, Params, api_call, as_list, require_positive
from hpcstack.api.history import choose_workload, known_runs
from hpcstack.api.predicting import make_terms
from hpcstack.api.specs import DEFAULT_SPEC, load_if_present
from hpcstack.economics import recommender
from hpcstack.economics.gpus import fill_in_gpus
from hpcstack.economics.job_cost import CostAssumptions
from hpcstack.economics.recommender import Limits, Needs, Option, Recommendation
from hpcstack.economics.recommender.spec_output import dropped_settings, render_spec
from hpcstack.economics.run_history import RunHistory
from hpcstack.errors import HpcstackError
from hpcstack.files import write_atomically
from hpcstack.jobs.models import Job
from hpcstack.jobs.restarts import terms_for
from hpcstack.jobs.wording import counted
from hpcstack.spec.models import Spec
from hpcstack.spec.values import GIB


@dataclass(frozen=True)
class RecommendResult:
    """The options that `recommend` found, and the question that they answer."""

    app: str
    size: float | None
    options: Recommendation
    """`best`, or else `nearest`; the `front` of time against cost; and a guess that is worth a `trial`."""
    notes: list[str]
    limits: Limits
    """The deadline and the budget, with the limits in the job file and the spec."""
    terms: CostAssumptions
    job: Job | None
    spec: Spec | None
    spec_folder: Path

    @property
    def best(self) -> Option | None:
        """None if nothing meets the limits 19 times in 20."""
        return self.options.best


@api_call
def recommend(
    job_file: str | Path | None = None,
    file: str | Path = DEFAULT_SPEC,
    *,
    deadline: float | None = None,
    budget: float | None = None,
    needs: Needs | None = None,
    params: Params | None = None,
    app: str | None = None,
    size: float | None = None,
    runs_file: str | Path | None = None,
    utilisation: float | None = None,
    startup: float | None = None,
    node_mtbi: float | None = None,
    checkpoint: float | None = None,
    local: bool = False,
    progress: OnEvent = ignore,
) -> RecommendResult:
    """Find the cheapest cluster for a `deadline`, or else the fastest within a `budget`, offline.

    `needs` narrows the providers, regions, types, markets and node counts, and the job file adds its own
    needs. The market `reserved` goes with `utilisation`, the share of a reservation's hours that are used.
    The rest is as in `predict`.
    """
    require_positive(deadline=deadline, budget=budget, utilisation=utilisation)
    needs = _checked(needs, utilisation)
    terms = make_terms(startup, node_mtbi, checkpoint, utilisation or 1)
    known = known_runs(runs_file, Path(file), local, progress)
    runs, job, size, growth = choose_workload(job_file, app, params, size, known)
    spec = load_if_present(Path(file), progress)
    if job:
        needs = _with_job(needs, job, growth)
    of_spec = (spec.budget.ttl, spec.budget.max_hourly) if spec else ()
    limits = Limits(deadline, budget, job.time_limit if job else None, *of_spec)
    terms = terms_for(job, terms, runs)
    job_gpus = job and job.gpus_per_node and needs.gpus
    record = RunHistory(fill_in_gpus(runs, needs.gpus or 0), job.size if job else None, job_gpus or 0)
    options = recommender.recommend(record, size, needs, limits, terms, spec, _pool_of(job))
    notes = list(_notes(options, terms))
    return RecommendResult(runs[0].app, size, options, notes, limits, terms, job, spec, Path(file).parent)


@api_call
def write_spec(
    result: RecommendResult,
    out: str | Path,
    *,
    option: Option | None = None,
    allow: str | Sequence[str] = (),
    project: str | None = None,
    ttl: int | None = None,
    progress: OnEvent = ignore,
) -> Cost:
    """Write an option of `recommend`, by default the best, as a new spec, and price that spec.

    `allow` lists the CIDRs that may reach the head, and `project` is for a cloud that needs one. With `ttl`
    it is the spec of a trial, whose nodes end after that time.
    """
    out = Path(out)
    if not (option := option or result.best):
        raise HpcstackError(f"Nothing meets the limits, so {out} was not written.")
    if out.exists():
        raise HpcstackError(f"{out} is there already, and was left as it is.", "Name a new file.")
    out.parent.mkdir(parents=True, exist_ok=True)
    text, loaded = render_spec(
        option.cluster,
        out,
        result.spec,
        result.spec_folder,
        _pool_of(result.job),
        as_list(allow),
        project,
        ttl,
    )
    write_atomically(out, text)
    if loaded.warnings:
        progress(FileWarnings(loaded.warnings))
    if lost := result.spec and dropped_settings(result.spec, loaded.value):
        progress(Notice(f"Not carried over from your spec: {', '.join(lost)}."))
    return price_spec(loaded.value)


def _checked(needs: Needs | None, utilisation: float | None) -> Needs:
    if needs is None:
        return Needs(markets=(*Needs().markets, "reserved")) if utilisation else Needs()
    if ("reserved" in needs.markets) != bool(utilisation):
        message = (
            "Reserved machines need it, and no others do: the share of their hours that you use, such as 70%."
        )
        raise InvalidArgument(message, "--utilisation")
    return needs


def _with_job(needs: Needs, job: Job, growth: float) -> Needs:
    return replace(
        needs,
        memory_per_node_gib=max(needs.memory_per_node_gib, (job.memory_per_node or 0) / GIB),
        gpus=(job.gpus_per_node or None) if needs.gpus is None else needs.gpus,
        threads=job.threads_per_rank,
        ranks_per_node=job.ranks_per_node,
        job_nodes=job.nodes if job.nodes > 1 or "nodes" in job.model_fields_set else None,
        growth=growth,
        rank_rule=needs.rank_rule or job.rank_rule,
        params=job.values,
    )


def _pool_of(job: Job | None) -> str | None:
    return job.pools[0] if job and job.pools else None


def _notes(found: Recommendation, terms: CostAssumptions) -> Iterator[str]:
    yield from found.needs
    yield (
        f"Compared {counted(found.searched, 'cluster')} of up to {counted(found.most_nodes, 'node')}; "
        "--nodes sets the counts."
    )
    if found.left_out:
        yield f"Types left out: {'; '.join(f'{why} ({n:,})' for why, n in found.left_out.most_common())}."
    if closed := found.closed_regions:
        first = next(iter(closed))
        yield f"Left out {counted(len(closed), 'region')}, such as {first}: {closed[first]}"
    if found.unlisted:
        more = f" and {counted(len(found.unlisted) - 1, 'other type')}" if found.unlisted[1:] else ""
        yield (
            f"The job ran on {found.unlisted[0]}{more}, which the catalog lacks. "
            "Runs on a type that it has say more about the others."
        )
    if "reserved" in found.unsold_markets:
        yield "No reserved price fits. They come from `hpcstack catalog import`."
    shown = (found.best, found.nearest, found.trial, *found.front[::-1])
    if spot := next((option for option in shown if option and option.tariff.spot_nodes), None):
        where = f"{spot.cluster.instance_type} in {spot.cluster.region}"
        yield f"For {where}: {spot.tariff.spot_note(spot.undisturbed_seconds)}"
    elif found.weighed_spot:
        yield f"Spot was weighed too. {terms.restarts}"
    if any(option.cluster.market == "reserved" for option in found.front):
        yield f"Reserved hours also pay for the idle ones, at {terms.utilisation:.0%} utilisation."
