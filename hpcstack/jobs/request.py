"""Everything that the head needs to run a job, worked out from the job file and the cluster."""

import json
import os
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from hpcstack.economics.pricing import node_hourly
from hpcstack.errors import HpcstackError
from hpcstack.jobs import buckets, containers, uploads
from hpcstack.jobs.draft import Draft, read_step
from hpcstack.jobs.models import GPU_APP, STEPS, Job
from hpcstack.jobs.options import balance, spanning
from hpcstack.jobs.params import fill_params
from hpcstack.jobs.pools import Pools, memory_mib, pool_of, ranks_per_node
from hpcstack.jobs.rules import offers, options_of, span_ranks
from hpcstack.jobs.status import BuiltFor, JobStatus
from hpcstack.node.protocol.jobs import About, Offer, Plan, StoredStatus, Transfer
from hpcstack.providers import get_provider
from hpcstack.spec.models import HEAD, Spec


@dataclass(frozen=True)
class Request:
    record: JobStatus
    plan: Plan
    """What the job's supervisor is to do."""
    files: dict[str, str]
    """The steps, and what the run's record says of the job, to be kept in its folder."""
    uploads: dict[str, Path]


def make_request(
    job: Job,
    file: Path,
    spec: Spec,
    pools: Pools,
    apart: bool = False,
    stage: Callable[[str, Path], tuple[str, dict[str, Path]]] = containers.stage,
) -> Request:
    """For one run of a job that has passed its rules."""
    job = fill_params(job)
    paths, sources = buckets.split(job.upload)
    download, targets = buckets.split(job.download)
    files = uploads.collect(paths, file.parent)
    image, image_files = stage(job.container, file.parent) if job.container else ("", {})
    landed = set(files)
    for url in sources:
        if (name := buckets.landing_name(url)) in landed:
            raise HpcstackError(f"{url} and another upload would both arrive as {name}.")
        landed.add(name)
    inputs = [name for entry in paths for name, _ in uploads.matches(entry, file.parent)]
    if "." in inputs:
        inputs = [name for name in files if "/" not in name]

    choices, groups = offers(job, spec, pools), get_provider(spec.provider.name).layout(spec).groups
    same = all(
        groups[name].architecture == groups[HEAD].architecture for each in choices for name in each.pools
    )
    record = JobStatus(
        name=job.name,
        submitted_at=datetime.now(UTC).isoformat(timespec="seconds"),
        workdir=job.workdir,
        mounts={name: spec.mount_of(name) for name in spec.storage},
        built_for=BuiltFor(mpi=str(spec.software.mpi), os=spec.os),
        pool=pool_of(job, spec),
        nodes=job.nodes,
        ranks_per_node=1,
        threads_per_rank=job.threads_per_rank,
        params=job.values,
        hourly_usd=None,
        inputs=[file.name, *inputs, *image_files],
        download=[os.path.normpath(entry) for entry in download] or (["."] if targets else []),
        buckets=targets,
        apart=apart,
    )
    if (job.script or "").strip() in files:
        script = shlex.quote(f"./{(job.script or '').strip()}")
        choices = [each.model_copy(update={"script": script}) for each in choices]
    requests = []
    for each in choices:
        draft = _draft(each, spec, pools, record.model_copy(deep=True), image, same)
        draft.plan["fetch"] = [_transfer(url, job, spec) for url in sources]
        draft.plan["store"] = [_transfer(url, job, spec) for url in targets]
        if job.gpu_command and each.gpus_per_node:
            draft.record.command, draft.about["app"] = "gpu_command", GPU_APP.format(job.name)
        requests.append(Request(draft.record, draft.plan, _finished(draft), files | image_files))
    return _offered(requests) if len(job.pools) > 1 else requests[0]


def _draft(job: Job, spec: Spec, pools: Pools, record: JobStatus, image: str, like_head: bool) -> Draft:
    """For a job in one pool, or one that spans. The optional parts see that as if it were in its first."""
    record.pool = pool_of(job, spec)
    record.ranks_per_node = ranks_per_node(job, [node for name in job.pools for node in pools.get(name, ())])
    record.command = "script" if job.script else "command"
    price = node_hourly(spec, record.pool)
    record.hourly_usd = price and price * job.nodes

    steps = {step: code for step in STEPS if (code := getattr(job, step))}
    first, on_head = ["container"] if image else [], ["build"] if job.build and like_head else []
    plan: Plan = {
        "steps": list(steps),
        "on_head": first + on_head if like_head else [],
        "in_allocation": first + [step for step in steps if step not in ("setup", *on_head)],
        "hooks": [],
        "time_limit": job.time_limit,
    }
    env = {"OMP_NUM_THREADS": str(job.threads_per_rank)} | job.env
    if image:
        steps["container"] = f"HPCSTACK_CONTAINER=$(hpcstack-container prepare {shlex.quote(image)})"
        steps["container"] += " || exit\nexport HPCSTACK_CONTAINER"
        if job.nodes * record.ranks_per_node > 1:
            steps["container"] += '\nhpcstack-container check "$HPCSTACK_CONTAINER"'
    about: About = {
        "app": job.name,
        "gpus_per_node": job.gpus_per_node,
        "size": job.work,
        "params": job.values,
        "container": job.container,
        "hourly_usd": record.hourly_usd,
    }
    return Draft(job, spec, pools, record, plan, _sbatch_options(job, record), env, steps, about)


def _finished(draft: Draft) -> dict[str, str]:
    """Lets the optional parts extend the draft, and gives the files for the job's folder."""
    job = draft.job
    notes = balance.extend(draft) if job.balance else {}
    for option in options_of(job):
        option.extend(draft)
    if job.spans:
        notes |= spanning.extend(draft, span_ranks(job, draft.pools))
    draft.about["partition"] = str(draft.sbatch["partition"])
    draft.plan["sbatch"] = [
        f"--{name}" if value is True else f"--{name}={value}" for name, value in draft.sbatch.items() if value
    ]
    texts = {"setup": "", **draft.steps} | {
        "env": "\n".join(f"export {name}={shlex.quote(value)}" for name, value in draft.env.items()),
        "steps": read_step("steps"),
    }
    notes |= {f"{name}.sh": f"{text}\n" for name, text in texts.items()}
    return notes | {"about.json": json.dumps(draft.about)}


def _offered(requests: list[Request]) -> Request:
    """As the first, with what differs in each pool. claim.sh puts the files named POOL@NAME in place."""
    first = requests[0]
    files = first.files | {"hosts": "", "claim.sh": read_step("claim")}
    files["steps.sh"] = files["steps.sh"].replace(
        "\n", '\n[[ -z ${SLURM_JOB_ID-} ]] || source "$1/claim.sh"\n', 1
    )
    checked = list(first.plan["steps"])
    if len(requests) > 1:
        # Until a pool has claimed the job, its notes describe no Slurm job.
        files["about.json"] = json.dumps(json.loads(files["about.json"]) | {"partition": ""})
        for each in requests:
            own = {
                name: text
                for name, text in each.files.items()
                if text != files.get(name) and name != "steps.sh"
            }
            files |= {f"{each.record.pool}@{name}": text for name, text in own.items()}
            if "command.sh" in own:
                checked.append(f"{each.record.pool}@command")
    choices = []
    for each in requests:
        plan: Plan = {**each.plan, "steps": checked, "hooks": [*each.plan["hooks"], "offers"]}
        its = each.record
        status = StoredStatus(
            pool=its.pool, ranks_per_node=its.ranks_per_node, hourly_usd=its.hourly_usd, command=its.command
        )
        choices.append(Offer(plan=plan, record=status))
    return Request(first.record, {**choices[0]["plan"], "offers": choices}, files, first.uploads)


def _sbatch_options(job: Job, record: JobStatus) -> dict[str, object]:
    return {
        "partition": record.pool,
        "nodes": job.nodes,
        "ntasks": job.nodes * record.ranks_per_node,
        "ntasks-per-node": record.ranks_per_node,
        "cpus-per-task": job.threads_per_rank,
        "mem": job.memory_per_node and f"{memory_mib(job)}M",
        "gres": job.gpus_per_node and f"gpu:{job.gpus_per_node}",
        "time": job.time_limit and -(-job.time_limit // 60),
        "account": job.project,
    }


def _transfer(url: str, job: Job, spec: Spec) -> Transfer:
    remote, settings = buckets.remote(url, spec.provider.region)
    return {"url": url, "name": buckets.landing_name(url), "remote": remote, "env": settings | job.env}
