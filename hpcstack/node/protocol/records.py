"""The files through which a Slurm job that has ended becomes a line of the cluster's journal.

Below the `folder` of SETTINGS_PATH, on shared storage:

    journal.jsonl            a JournalEntry for each job
    steps/JOB/NODE           a StepUsage for each step, until the job has its entry
    steps/parts-DIGEST       the entries of a job with `recovery`, until its last Slurm job has ended
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import NamedTuple, TypedDict

from hpcstack.node.protocol import check_version

VERSION = 1
SETTINGS_PATH = Path("/etc/hpcstack/records.json")
SPOOL = Path("/var/spool/hpcstack-records")
JOURNAL_NAME = "journal.jsonl"
BATCH_STEP = 0xFFFFFFFB
NOTE_NAMES = ("about.json", "phases", "outcome", "stop", "recovery.json")
"""The files of a job's folder that its entry holds under `said`."""


class PoolFacts(TypedDict, total=False):
    """What a pool's jobs ran on. A play that hpcstack did not start knows only `fabric`."""

    cluster: str
    provider: str
    region: str | None
    instance_type: str
    market: str
    fabric: str
    node_hourly_usd: float | None


class RecordsSettings(TypedDict):
    """SETTINGS_PATH, on the head. The role `records` writes it; the writer and supervisors read it."""

    version: int
    folder: str
    pools: dict[str, PoolFacts]


class SpoolName(NamedTuple):
    """The name of an empty file in SPOOL, joined by dots.

    slurmctld's `job-ended` script makes one for each attempt of a job, and the writer removes it. Its
    start tells the attempts apart. Fields may only be added as a new kind of name.
    """

    job_id: str
    start: str
    end: str
    node_count: str
    """0 for a job that never started."""
    state: str
    partition: str

    @classmethod
    def parse(cls, name: str) -> SpoolName:
        return cls(*name.split(".", len(cls._fields) - 1))


class StepUsage(TypedDict):
    """One step on one node. native/meter/meter.c writes it, and the writer reads it."""

    step: int
    tasks: int
    began: float
    seconds: float
    memory: int
    """Bytes, at the peak."""
    sent: list[int]
    """The node's counter of bytes sent, as the step began and as it ended."""
    waited: int
    lived: int
    """Nanoseconds that the ranks spent in MPI calls, and in all."""
    counters: dict[str, int]


class Usage(TypedDict, total=False):
    """A job's steps added up. What was not measured is left out."""

    cpu_seconds: float
    """From accounting. The rest is from the meter."""
    memory_bytes: int
    """Of the node that held most."""
    sent_bytes: int
    most_sent_bytes: int
    """By one node."""
    waiting_share: float | None
    counters: dict[str, int]


class Placement(PoolFacts, total=False):
    """For a job in several pools, each text joins their values with `+`, and the price is the mean."""

    pool: str
    partition: str
    pools: dict[str, int]
    """Nodes by pool. Only a job in several pools has this, and `partition`."""


class Sharing(TypedDict, total=False):
    shared_with: str
    """The names of the jobs that were on its cores, separated by spaces."""
    shared_seconds: int


class _Recovery(TypedDict, total=False):
    node_seconds: float
    """Only a job with `recovery` has it: the sum over its Slurm jobs."""


class JournalEntry(Placement, Usage, Sharing, _Recovery):
    """The writer appends it as root; `jobs.sync` and supervisors that pair jobs read it.

    After a crash a line may be cut short, or be there twice.
    """

    version: int
    slurm_id: str
    job: str
    user: str
    project: str
    nodes: int
    node_share: float
    """Of each node's price. Entries of 0.1.0 have neither this nor `project`."""
    ranks: int
    threads_per_rank: int | None
    outcome: str
    exit_code: int | None
    submitted_at: int
    started_at: int
    seconds: float
    said: dict[str, str]
    """The text of each of NOTE_NAMES. The job's user wrote it, so nothing else here depends on it."""


def read_settings() -> RecordsSettings:
    settings: RecordsSettings = json.loads(SETTINGS_PATH.read_bytes())
    check_version(settings["version"], VERSION, SETTINGS_PATH)
    return settings
