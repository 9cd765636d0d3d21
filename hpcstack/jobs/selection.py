"""Which jobs a user means by ids and names."""

from collections.abc import Sequence

from hpcstack.errors import HpcstackError
from hpcstack.jobs.status import JobStatus


def select_jobs(records: Sequence[JobStatus], words: Sequence[str], whole_sweeps: bool) -> list[JobStatus]:
    """`records` is oldest first. A name means its latest sweep or run; no word means the latest job."""
    if not records:
        raise HpcstackError("No job has been run on this cluster.")
    by_id = {record.id: record for record in records}
    chosen: dict[str, JobStatus] = {}
    for word in words or [records[-1].id]:
        if word in by_id:
            found = _sweep_of(by_id[word], records) if whole_sweeps else [by_id[word]]
        elif named := [record for record in records if record.name == word]:
            found = _sweep_of(named[-1], records if whole_sweeps else named)
        elif numbered := [record for record in records if str(record.slurm_id) == word]:
            found = _sweep_of(numbered[-1], records) if whole_sweeps else [numbered[-1]]
        else:
            latest = ", ".join(record.id for record in records[:-6:-1])
            raise HpcstackError(f"There is no job {word}. The latest are: {latest}.")
        chosen |= {record.id: record for record in found}
    return list(chosen.values())


def _sweep_of(run: JobStatus, records: Sequence[JobStatus]) -> list[JobStatus]:
    """An earlier release did not tell sweeps apart, so all of its with one name count as one."""
    if not run.apart:
        return [run]
    return [each for each in records if each.apart and (each.sweep or each.name) == (run.sweep or run.name)]
