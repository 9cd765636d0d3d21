"""How far other parameters take a job beyond what its file was written for."""

from collections.abc import Sequence
from pathlib import Path

from hpcstack.economics.work import Work
from hpcstack.errors import HpcstackError
from hpcstack.jobs.models import MAX_RUNS, Job
from hpcstack.spec.loading import load


def data_growth(path: Path, asked: Sequence[Job], size: float | None = None) -> float:
    """The largest data of these runs, as a multiple of the largest in the file. 1 where nothing tells."""
    if not (asked[0].size and asked[0].memory_per_node):
        return 1
    written = load(path, Job, lambda _: (), stand_ins={"version": 1, "name": "job"}).value
    if written.runs > MAX_RUNS:
        return 1
    try:
        before = [Work.of(job.size, job.work, job.values) for job in written.points()]
    except HpcstackError:
        return 1
    after = [Work.of(job.size, size or job.work, job.values) for job in asked]
    shares = after[0].shares([*before, *after])
    return max(shares[len(before) :]) / max(shares[: len(before)])
