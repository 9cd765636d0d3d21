"""A job's folder on shared storage, and the messages of `hpcstack-node job`.

The workstation writes the request. On the head, only the supervisor writes `record.json` and `plan.json`.
The steps, which are Bash, and the supervisor signal each other with markers: small files that exist from the
start, because an NFS client remembers for a while that a file was absent.
"""

from __future__ import annotations

import re
from typing import Literal, NamedTuple, TypedDict

from hpcstack.node.protocol.recovery import Recovered, RecoverySettings
from hpcstack.node.protocol.scratch import ScratchPlan
from hpcstack.node.slurm import Node

VERSION = 1
"""Of `record.json`, and with it of the whole folder."""
JOBS = ".hpcstack/jobs"
"""Below each user's home. A job's folder there is named by its number."""
SHARED_PROGRAM = ".hpcstack/agent-{}"
"""Below each user's home, with an archive's name: a version of this program that their jobs' steps run."""
STATUS, PLAN, ABOUT = "record.json", "plan.json", "about.json"
OUTPUT, SUPERVISOR_LOG = "output.log", "supervisor.log"
SCRIPT_FOLDER = "batch-script"
"""Holds a user's own batch script under its own name, which is the default name of its Slurm job."""
ENDED_TASKS, COPIED = "ended-tasks.jsonl", "copied.json"
"""For such a script: its tasks that have ended, and how much of each output file is in `OUTPUT`."""
LOCK = "lock"
"""Its supervisor holds a `flock` on it."""

Marker = Literal[
    "stop",  # cancel or the supervisor: `cancelled` or `timeout`
    "started",  # steps.sh: a line, once it runs in an allocation
    "outcome",  # steps.sh: an `Outcome`, as it ends
    "phases",  # steps.sh and the supervisor: a step's name and its microseconds on each line
    "fault",  # steps.sh, the ranks or the supervisor: why the job must fail whatever its steps say
    "hosts",  # claim.sh: the Slurm id and the nodes of a job that lists several pools
    "partner",  # a supervisor: the job with which it shares cores
    "unshared",  # a supervisor: why it shares none
    "preferred",  # the supervisor: it was sent to the nodes that have its inputs
    "uploaded",  # submit: for a batch script, the names of its uploads in JSON, once they are all there
    "downloaded",  # download: its results are on the workstation
    "reused",  # a later job: that one has begun to write to the same working folder
]
State = Literal[
    "preparing",
    "pending",
    "running",
    "completed",
    "failed",
    "timeout",
    "cancelled",
    "node-failure",
    "out-of-memory",
    "lost",
]
HookName = Literal["offers", "recovery", "scratch", "sharing"]
Until = Literal["now", "queued", "finished"]

EXIT_CODES: dict[State, int] = {
    "completed": 0,
    "timeout": 124,
    "lost": 125,
    "out-of-memory": 137,
    "cancelled": 143,
}
STATE_BY_SLURM: dict[str, State] = {
    "COMPLETED": "completed",
    "FAILED": "failed",
    "CANCELLED": "cancelled",
    "TIMEOUT": "timeout",
    "DEADLINE": "timeout",
    "NODE_FAIL": "node-failure",
    "BOOT_FAIL": "node-failure",
    "PREEMPTED": "cancelled",
    "OUT_OF_MEMORY": "out-of-memory",
}


class Outcome(NamedTuple):
    """How the steps ended. Stored as one line: the exit code, the step and the microseconds."""

    exit_code: int
    step: str
    seconds: float

    @classmethod
    def parse(cls, text: str) -> Outcome | None:
        found = re.fullmatch(r"(\d+) (\w+) (\d+)\n", text)
        return cls(int(found[1]), found[2], int(found[3]) / 1e6) if found else None

    def line(self) -> str:
        return f"{self.exit_code} {self.step} {self.seconds * 1e6:.0f}\n"


def parse_stop(text: str) -> State | None:
    return None if not text else "timeout" if text == "timeout" else "cancelled"


class Shared(TypedDict, total=False):
    partners: list[str]
    seconds: float
    slowdown: float
    exceeded: bool
    reason: str


class BuiltFor(TypedDict):
    mpi: str
    os: str


class StoredStatus(TypedDict, total=False):
    """`record.json`. `jobs.status.JobStatus` describes the fields, and earlier releases wrote fewer."""

    version: int
    id: str
    name: str
    state: State
    step: str | None
    detail: str
    exit_code: int | None
    seconds: float | None
    node_seconds: float | None
    node_share: float
    recoveries: list[Recovered]
    finished: bool
    slurm_id: int | None
    submitted_at: str
    workdir: str
    """None in a request that names none."""
    mounts: dict[str, str]
    built_for: BuiltFor | None
    pool: str
    hosts: list[str]
    command: str | None
    nodes: int
    ranks_per_node: int
    ranks: int | None
    threads_per_rank: int
    params: dict[str, str]
    hourly_usd: float | None
    inputs: list[str]
    download: list[str]
    buckets: list[str]
    apart: bool
    sweep: str | None
    stored: bool
    stored_note: str
    missing: list[str]
    share: Shared | None
    offered: list[int | None]
    """The Slurm id in each pool that the job was offered to so far. None where Slurm refused it."""
    first_id: str
    """Of a job that was restored from a backup, the id that it had there."""


class Transfer(TypedDict):
    """Between a bucket and the working folder, by rclone."""

    url: str
    name: str
    remote: str
    env: dict[str, str]


class SpannedPool(TypedDict):
    ranks: int
    """On each node."""
    hourly_usd: float | None


class ShareSettings(TypedDict):
    max_slowdown: float
    memory_mib: int


class ScriptPlan(TypedDict):
    name: str
    arguments: list[str]
    hourly_usd: dict[str, float | None]
    """Of one node, by pool."""


class Plan(TypedDict, total=False):
    """`plan.json`: what the supervisor is to do. The keys from `recovery` on are there only when used."""

    steps: list[str]
    """The user's own scripts, whose syntax is checked first."""
    on_head: list[str]
    in_allocation: list[str]
    hooks: list[HookName]
    time_limit: int | None
    sbatch: list[str]
    fetch: list[Transfer]
    store: list[Transfer]
    recovery: RecoverySettings
    scratch: ScratchPlan
    share: ShareSettings
    span: dict[str, SpannedPool]
    offers: list[Offer]
    """Until it is known which pool runs the job."""
    after: list[str]
    """The ids of this user's jobs that must end first."""
    script: ScriptPlan
    """A user's own batch script, in place of steps."""


class Offer(TypedDict):
    """What differs in one of the pools that a job lists."""

    plan: Plan
    record: StoredStatus


class About(TypedDict, total=False):
    """`about.json`: what the run's record is to say of the job."""

    app: str
    gpus_per_node: int | None
    size: float | None
    params: dict[str, str]
    container: str | None
    hourly_usd: float | None
    partition: str
    span: dict[str, SpannedPool]


class Submission(TypedDict):
    """The first line of the input of `job submit`. The uploads follow as a tar stream."""

    record: StoredStatus
    plan: Plan
    files: dict[str, str]
    """For the job's folder."""
    uploads: int


class StatusAnswer(TypedDict):
    record: StoredStatus


class ListAnswer(TypedDict):
    records: list[StoredStatus]


class NodesAnswer(TypedDict):
    nodes: list[Node]


class FollowMessage(TypedDict, total=False):
    """From `job follow`. An empty one is a heartbeat."""

    output: str
    """In base64."""
    record: StoredStatus
    last: bool


class ResultsHeader(TypedDict):
    """From `job results`. The files follow as a tar stream."""

    missing: list[str]
    overwritten: list[str]


class JournalPage(TypedDict):
    journal: str
    """Tells this cluster's journal from others."""
    lines: list[str]
    position: int
    more: bool


class PairLine(TypedDict):
    """A line of `~/.hpcstack/pairs.jsonl`: how one kind of job fared beside another on the same cores."""

    version: int
    runs: list[str]
    slowdown: float
    job: dict[str, object]
    beside: dict[str, object]
