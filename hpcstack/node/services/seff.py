"""Usage: seff JOB_ID...

How much of its cores and memory a job used. An array's id stands for all its tasks.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from hpcstack.node import sacct, slurm
from hpcstack.node.errors import NodeError

_COLUMNS = (
    "JobID JobIDRaw User Group Cluster State ExitCode NNodes AllocTRES ElapsedRaw TotalCPU TRESUsageInTot"
)
_SHORT_SECONDS = 30


def _clock(seconds: float) -> str:
    days, rest = divmod(round(seconds), 86400)
    return f"{f'{days}-' if days else ''}{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"


def _size(mebibytes: float) -> str:
    return f"{mebibytes / 1024:.2f} GB" if mebibytes >= 1024 else f"{mebibytes:.2f} MB"


def summarize(job: dict[str, str], steps: Sequence[dict[str, str]]) -> Iterator[str]:
    """The lines have the labels of Slurm's contributed `seff`, which scripts look for."""
    state, held, nodes = sacct.state_of(job), sacct.parse_tres(job["AllocTRES"]), int(job["NNodes"])
    yield f"Job ID: {job['JobIDRaw']}"
    if job["JobID"] != job["JobIDRaw"]:
        yield f"Array Job ID: {job['JobID']}"
    yield f"Cluster: {job['Cluster']}"
    yield f"User/Group: {job['User']}/{job['Group']}"
    if state not in slurm.END_STATES or not held:
        yield f"State: {state}"
        yield "It has no figures until it has run and ended. `sstat --allsteps` shows those of a running job."
        return
    yield f"State: {state} (exit code {job['ExitCode'].partition(':')[0]})"
    yield f"Nodes: {nodes}"
    yield f"Cores per node: {held['cpu'] / nodes:g}"
    seconds, used = int(job["ElapsedRaw"]), sacct.cpu_seconds(job["TotalCPU"])
    reserved = seconds * held["cpu"]
    yield f"CPU Utilized: {_clock(used)}"
    yield f"CPU Efficiency: {used / reserved if reserved else 0:.2%} of {_clock(reserved)} core-walltime"
    yield f"Job Wall-clock time: {_clock(seconds)}"
    peak = max((sacct.parse_tres(step["TRESUsageInTot"]).get("mem", 0) for step in steps), default=0)
    # The peak that ends a job comes after its last sample.
    if was_too_large := "OUT_OF_MEMORY" in (state, *map(sacct.state_of, steps)):
        peak = max(peak, held["mem"] / nodes)
    yield f"Memory Utilized: {_size(peak)}"
    yield f"Memory Efficiency: {peak / held['mem']:.2%} of {_size(held['mem'])}"
    if was_too_large:
        yield "Note: It needed more memory than it asked for, so these are lower bounds."
    elif seconds < _SHORT_SECONDS:
        yield "Note: Memory is sampled every few seconds, so a job this short may have held much more."


def main(*job_ids: str) -> None:
    if not job_ids or not all(re.fullmatch(r"[0-9]+(_[0-9]+)?", job_id) for job_id in job_ids):
        raise NodeError(__doc__)
    jobs: dict[str, dict[str, str]] = {}
    steps: dict[str, list[dict[str, str]]] = defaultdict(list)
    for row in sacct.table(_COLUMNS, f"--jobs={','.join(job_ids)}"):
        job_id, _, step = row["JobID"].partition(".")
        if step:
            steps[job_id].append(row)
        else:  # The last attempt counts.
            jobs[job_id], steps[job_id] = row, []
    if not jobs:
        raise NodeError(f"Accounting has no job {', '.join(job_ids)}.")
    print("\n\n".join("\n".join(summarize(job, steps[job_id])) for job_id, job in jobs.items()))
