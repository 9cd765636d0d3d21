"""What Slurm says of a job, as far as its record needs it.

Accounting has each attempt of a job, and what it used. Only the controller has its count of tasks, and it
also stands in for a database that is down.
"""

from __future__ import annotations

from typing import NamedTuple

from hpcstack.node import sacct, slurm

_QUEUE_COLUMNS = (
    "JobID State UserID UserName Partition NumNodes SubmitTime StartTime EndTime exit_code NodeList "
    "Name Comment Account tres-alloc OverSubscribe NumTasks cpus-per-task"
)
_ACCOUNTING_COLUMNS = (
    "JobIDRaw State UID User Partition NNodes Submit Start End ExitCode NodeList JobName Comment "
    "Account AllocTRES SubmitLine TotalCPU"
)


class SlurmJob(NamedTuple):
    """The text of each column. It is converted later, so that an odd value spoils only one record."""

    id: str
    state: str
    uid: str
    user: str
    partition: str
    node_count: str
    submitted: str
    start: str
    end: str
    exit_code: str
    hostlist: str
    name: str
    comment: str
    """`hpcstack:FOLDER` for a job of `hpcstack run`."""
    account: str
    resources: str
    shares_cores: bool
    task_count: str = ""
    cpus_per_task: str = ""
    cpu_time: str = ""

    @property
    def ended(self) -> bool:
        return self.state in slurm.END_STATES

    @property
    def is_from_run(self) -> bool:
        return self.comment.startswith(slurm.COMMENT)


def list_jobs(*options: str) -> dict[str, SlurmJob]:
    jobs = {}
    for row in slurm.queue_table(_QUEUE_COLUMNS, "--noconvert", *options):
        *common, shares, tasks, cpus = (row[name] for name in _QUEUE_COLUMNS.split())
        jobs[row["JobID"]] = SlurmJob._make([*common, shares == "YES", tasks, cpus, ""])
    return jobs


def list_attempts(*options: str) -> list[SlurmJob]:
    """The options are `sacct`'s."""
    jobs: list[SlurmJob] = []
    for row in sacct.table(_ACCOUNTING_COLUMNS, *options, timeout=30):
        row["State"] = sacct.state_of(row)
        if row["JobIDRaw"].isdigit():
            *common, line, cpu_time = (row[name] for name in _ACCOUNTING_COLUMNS.split())
            jobs.append(SlurmJob._make([*common, "--oversubscribe" in line.split(), "", "", cpu_time]))
        # A job's steps follow it. When the kernel ends a rank, Slurm marks only its step.
        elif row["State"] == "OUT_OF_MEMORY" and jobs and jobs[-1].state == "FAILED":
            jobs[-1] = jobs[-1]._replace(state="OUT_OF_MEMORY")
    return jobs
