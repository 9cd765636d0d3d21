"""A job file's `sbatch`: options that are passed on, but for those that hpcstack must set itself."""

from collections.abc import Iterator

from hpcstack.jobs.draft import Draft
from hpcstack.jobs.models import Job
from hpcstack.jobs.pools import Pools, pool_of
from hpcstack.jobs.sbatch_options import parse_options
from hpcstack.spec.models import Spec
from hpcstack.spec.problems import Problem, suggest

_SUPERVISED = "To set it, run a batch script in place of a job file."
_OWNED = {
    name: hint
    for names, hint in {
        "account": "Use `project`.",
        "job-name": "Use `name`.",
        "chdir": "Use `workdir`.",
        "nodes": "Use `nodes`.",
        "ntasks ntasks-per-node tasks-per-node ntasks-per-gpu": "Use `nodes` and `ranks_per_node`.",
        "cpus-per-task cpus-per-gpu": "Use `threads_per_rank`.",
        "mem": "Use `memory_per_node`.",
        "time": "Use `time_limit`.",
        "oversubscribe": "Use `share`.",
        "container container-id": "Use `container`.",
        "requeue no-kill": "Use `recovery`.",
        "array": "Use lists under `params`, or run a batch script in place of a job file.",
        "output error open-mode": f"`hpcstack logs` has the output. {_SUPERVISED}",
        "wrap": "Use `script`.",
        "comment wait test-only parsable quiet help usage version cluster clusters uid gid": "Remove it.",
    }.items()
    for name in names.split()
}


def _settled_by(job: Job) -> dict[str, str]:
    """The options that another key of this job sets, or changes while it runs, each with that key."""
    gpus, memory = "gres gpus gpus-per-node gpus-per-socket gpus-per-task", "mem-per-cpu mem-per-gpu"
    nodes = "nodelist nodefile exclude"
    keys = (
        ("gpus_per_node", job.gpus_per_node, gpus),
        ("gpu_command", job.gpu_command, gpus),
        ("memory_per_node", job.memory_per_node, memory),
        ("pool", len(job.pools) > 1, "partition"),
        ("pool", job.spans, f"constraint prefer exclusive {memory}"),
        ("share", job.share is not None, f"partition exclusive {memory} {nodes}"),
        ("recovery", job.recovery, f"hold deadline {nodes}"),
    )
    return {name: key for key, given, names in keys if given for name in names.split()}


def check_file(job: Job) -> Iterator[Problem]:
    settled = _settled_by(job)
    for option in parse_options(job.sbatch):
        path, name = ("sbatch", option.position), option.name
        if option.mistake:
            hint = 'Write each as --name=value, and in quotes if it holds a comma: "--mail-type=END,FAIL".'
            yield Problem("sbatch-format", path, option.mistake, hint)
        elif name in _OWNED:
            message = f"hpcstack must control --{name} to supervise the job."
            yield Problem("sbatch-owned", path, message, _OWNED[name])
        elif name in settled:
            message = f"This job's `{settled[name]}` decides --{name}."
            yield Problem("sbatch-conflict", path, message, "Keep one of the two.")


def check_cluster(job: Job, spec: Spec, pools: Pools) -> Iterator[Problem]:
    """The job is laid out and priced for its pool, so a partition may not lead to other nodes."""
    pool = pool_of(job, spec)
    own = {node.name for node in pools.get(pool, ())}
    within = [name for name, nodes in pools.items() if name != pool and {n.name for n in nodes} <= own]
    for option in parse_options(job.sbatch):
        if option.name == "partition" and option.value not in within:
            message = f"--partition may name only another partition over the nodes of the job's pool, {pool}."
            hint = (
                "Use `pool`."
                if option.value in spec.pools or not within
                else suggest(str(option.value), within)
            )
            yield Problem("sbatch-owned", ("sbatch", option.position), message, hint)


def extend(draft: Draft) -> None:
    for option in parse_options(draft.job.sbatch):
        draft.sbatch[option.name] = True if option.value is None else option.value
