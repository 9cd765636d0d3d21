"""From a batch file and specs to what placement works on: each job's shape and time on each pool."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from statistics import median_high
from typing import TYPE_CHECKING

from hpcstack.economics.job_cost import Terms
from hpcstack.economics.placement.model import Batch, Demand, Site
from hpcstack.economics.placement.options import (
    Shape,
    Timing,
    make_task,
    memory_of,
    shape_on,
    special_sites,
)
from hpcstack.economics.rank_rules import RankRule, described, most_per_node
from hpcstack.errors import HpcstackError
from hpcstack.jobs.batch.fleet import Fleet, location
from hpcstack.jobs.batch.forecasts import Answer, App, Forecaster, Question
from hpcstack.jobs.batch.loading import Item, LoadedBatch
from hpcstack.jobs.batch.room import Rooms
from hpcstack.jobs.models import GPU_APP, Job
from hpcstack.jobs.restarts import terms_for
from hpcstack.jobs.rules import MIB, Node, check_cluster
from hpcstack.spec.models import Spec
from hpcstack.spec.problems import InvalidFile, Problem

if TYPE_CHECKING:
    from hpcstack.economics.track_record import TrackRecord

Subject = tuple[App, tuple[tuple[str, str], ...]]
"""An app, and the values of its parameters."""


def on_pool(item: Item, job: Job, site: Site, nodes: int, ranks_per_node: int, gpus: int) -> Job:
    """The job as it is sent there."""
    demand = item.demand
    fills = ranks_per_node == site.cores // demand.threads
    return job.model_copy(
        update={
            "pool": site.pool,
            "nodes": nodes,
            "ranks_per_node": ranks_per_node if demand.cores or not fills else job.ranks_per_node,
            "memory_per_node": memory_of(demand, ranks_per_node) or None,
            "gpus_per_node": demand.gpus or (job.gpus_per_node if job.gpu_command else gpus),
        }
    )


def make_batch(
    loaded: LoadedBatch,
    specs: Mapping[str, Spec],
    fleet: Fleet,
    forecaster: Forecaster,
    node_mtbi: float | None = None,
) -> Batch:
    """Its tasks are in the order of the items. Raises InvalidFile."""
    by_entry: dict[int, dict[Site, Shape | str]] = {}
    shapes = []
    for item in loaded.items:
        if item.entry.trace or item.place not in by_entry:
            by_entry[item.place] = {
                site: _shape(item, site, specs[site.cluster], _record(item, site, forecaster))
                for site in fleet.sites
            }
        shapes.append(by_entry[item.place])
    predicted = _predicted(loaded, shapes, forecaster)

    special, tasks, problems = special_sites(fleet.sites), [], {}
    rooms = Rooms(fleet.sites)
    for item, own in zip(loaded.items, shapes, strict=True):
        ways: dict[Site, tuple[Shape, Timing] | str] = {}
        timed, record = [], None
        for site, shape in own.items():
            if isinstance(shape, str):
                ways[site] = shape
                continue
            record = _record(item, site, forecaster)
            answer = predicted[_subject(item, site)].get(_question(item, site, shape))
            timed.append(timing := _timing(item, site, answer))
            if not timing:
                ways[site] = "the batch gives no time for it here, and it has no runs"
            else:
                fitted = rooms.fit(item, site, shape, timing, record, answer)
                ways[site] = fitted if isinstance(fitted, str) else (shape, fitted)
        if timed and not any(timed) and not item.entry.times:
            message = (
                f"No run of {item.job.name if item.job else item.entry.app or item.entry.name} has completed."
            )
            hint = "Give its `time:`, or make a few small runs with `hpcstack profile JOB`."
            problems[item.place] = Problem("time-unknown", ("jobs", item.place), message, hint)
        terms = Terms(node_mtbi=node_mtbi, restarts=item.demand.restarts)
        terms = terms_for(item.job, terms, record.runs if record else ())
        demand = replace(item.demand, restarts=terms.restarts, node_mtbi=terms.node_mtbi)
        if demand.data_at and demand.data_at in specs:
            demand = replace(demand, data_at=location(specs[demand.data_at]))
        tasks.append(make_task(demand, ways, special))
    if problems:
        raise InvalidFile(list(map(loaded.document.place, problems.values())))
    shares = {name: client.share for name, client in loaded.settings.clients.items() if client.share}
    return Batch(fleet.sites, tasks, loaded.settings.objective, shares, fleet.budgets)


def _shape(item: Item, site: Site, spec: Spec, record: "TrackRecord | None") -> Shape | str:
    where, job = item.entry.where, item.job
    if item.refusal:
        return item.refusal
    if where and site.cluster not in where and site.name not in where:
        return "`where` does not name it"
    if job and len(job.counts) > 1:
        return "the job file spans pools, and a batch gives a job one"
    if job and job.pools and not where and site.pool not in job.pools:
        return "the job file names another pool"
    demand = item.demand
    if job and _on_gpus(item, site):
        gpus = demand.gpus or job.gpus_per_node or 1
        nodes = -(-demand.cores // site.cores) if demand.cores else demand.nodes
        demand = replace(
            demand, cores=None, nodes=nodes, gpus=gpus, ranks_per_node=job.ranks_per_node or gpus
        )
    elif record and isinstance(usual := _as_it_ran(item, site, record), Demand):
        demand = usual
    elif record:
        return str(usual)
    rules = _rank_rules(item, record)
    if demand.cores and rules and not _given(item, site):
        ranks = most_per_node(1, -(-demand.cores // demand.threads), rules) or 1
        demand = replace(demand, cores=ranks * demand.threads)
    if not (demand.cores or demand.ranks_per_node):
        if not (each := most_per_node(demand.nodes, max(1, site.cores // demand.threads), rules)):
            return f"its ranks are to be {described(rules)}, which {demand.nodes} of these nodes cannot have"
        demand = replace(demand, ranks_per_node=each)
    shape = shape_on(demand, site)
    if isinstance(shape, str) or not job:
        return shape
    node = Node(site.pool, site.cores, site.cores, -(-site.memory // MIB), site.gpus, None)
    sent = on_pool(item, job, site, shape.nodes, shape.ranks_per_node, shape.gpus)
    problems = check_cluster(sent, spec, {site.pool: [node] * (site.fixed + site.elastic)})
    return next((problem.message.rstrip(".") for problem in problems if problem.severity == "error"), shape)


def _as_it_ran(item: Item, site: Site, record: "TrackRecord") -> Demand | str:
    """A job that ran on GPUs stays on them, unless the batch gives it none."""
    demand, use = item.demand, record.gpus(item.demand.gpus)
    if item.entry.gpus_per_node == 0 or not use.per_node or demand.gpus > site.gpus:
        return demand
    if not site.gpus:
        return "it ran on GPUs, and these nodes have none"
    if not _given(item, site) and (refusal := use.refusal(site.instance_type)):
        return refusal[0].lower() + refusal[1:].rstrip(".")
    gpus, shared = demand.gpus or site.gpus, record.ranks_per_gpu or 1
    own = [run.ranks // run.nodes for run in record.completed if run.instance_type == site.instance_type]
    each = median_high(own) if own and not demand.gpus else max(1, round(shared * gpus))
    if not demand.cores:
        each = most_per_node(demand.nodes, each, _rank_rules(item, record)) or each
    return replace(demand, gpus=gpus, ranks_per_node=demand.ranks_per_node or each)


def _rank_rules(item: Item, record: "TrackRecord | None") -> tuple[RankRule, ...]:
    stated = item.job.rank_rule if item.job else None
    return record.rank_rules(stated) if record else (stated,) if stated else ()


def _given(item: Item, site: Site) -> float | None:
    return item.entry.times.get(site.name) or item.entry.times.get(site.cluster) or item.seconds


def _timing(item: Item, site: Site, answer: Answer | None) -> Timing | None:
    if given := _given(item, site):
        high, memory = (max(given, answer.measured), answer.timing.memory) if answer else (given, 0)
        return Timing(high, high, "given" if high == given else "measured", memory)
    if answer:
        return answer.timing
    limit = item.job and item.job.time_limit
    return Timing(limit, limit, "time-limit") if limit and not item.entry.times else None


def _on_gpus(item: Item, site: Site) -> bool:
    return bool(item.job and item.job.gpu_command and site.gpus)


def _subject(item: Item, site: Site) -> Subject:
    if not (job := item.job):
        return App(item.entry.app or item.entry.name or "", None, item.demand.gpus), ()
    if _on_gpus(item, site):
        app = App(GPU_APP.format(job.name), job.size, item.demand.gpus or job.gpus_per_node or 1)
    else:
        app = App(job.name, job.size, item.demand.gpus)
    return app, (*job.values.items(),)


def _record(item: Item, site: Site, forecaster: Forecaster) -> "TrackRecord | None":
    """A mere name with a time of its own stands for no app."""
    if item.entry.trace or (_given(item, site) and not (item.job or item.entry.app)):
        return None
    return forecaster.record(_subject(item, site)[0])


def _question(item: Item, site: Site, shape: Shape) -> Question:
    size = item.job.work if item.job else item.entry.size
    return Question(site.instance_type, shape.nodes, shape.ranks, size, site.fabric, item.demand.threads)


def _predicted(
    loaded: LoadedBatch, shapes: list[dict[Site, Shape | str]], forecaster: Forecaster
) -> dict[Subject, dict[Question, Answer]]:
    wanted: dict[Subject, dict[Question, int]] = defaultdict(dict)
    for item, own in zip(loaded.items, shapes, strict=True):
        for site, shape in own.items():
            if not isinstance(shape, str) and (record := _record(item, site, forecaster)):
                question, sizes = _question(item, site, shape), {run.size for run in record.model.runs}
                comparable = record.model.sized if question.size else len(sizes) == 1
                if comparable or not _given(item, site):
                    wanted[_subject(item, site)].setdefault(question, item.place)
    found: dict[Subject, dict[Question, Answer]] = defaultdict(dict)
    for (app, values), places in wanted.items():
        try:
            found[app, values] = forecaster.answers(app, list(places), dict(values))
        except InvalidFile:
            raise
        except HpcstackError as error:
            problem = Problem("time-unknown", ("jobs", min(places.values())), error.message, error.hint)
            raise InvalidFile([loaded.document.place(problem)]) from None
    return found
