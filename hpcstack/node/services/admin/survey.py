"""The jobs that a change could harm, from Slurm's queue and from users' job folders, and cancelling them."""

from __future__ import annotations

import fcntl
import json
import os
import pwd
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from hpcstack.node import slurm
from hpcstack.node.processes import as_user
from hpcstack.node.protocol.admin import CancelRequest, JobRecord, SurveyAnswer, SurveyedJob, SurveyRequest
from hpcstack.node.protocol.jobs import JOBS, LOCK, STATUS
from hpcstack.node.protocol.scratch import NOTES
from hpcstack.node.sacct import parse_tres
from hpcstack.node.services.admin.controller import is_off

_JOB_COLUMNS = (
    "JobArrayID UserName Partition State NumNodes TimeUsed TimeLeft NodeList ReqNodes ExcNodes Feature "
    "MinCPUs NumCPUs tres-alloc tres-per-node tres-per-task tres-per-job BatchFlag Comment Name"
)
_MAX_RECORD_BYTES = 1 << 24


def survey(request: SurveyRequest) -> SurveyAnswer:
    # The records come first, or a job that is queued meanwhile would be missed.
    records = list(_read_records()) if request["with_records"] else []
    if is_off():
        return {"records": records, "jobs": [], "spares": [], "nodes": []}
    jobs = [parse_job(row) for row in slurm.queue_table(_JOB_COLUMNS)]
    spares = [job.id for job in slurm.jobs("--states=PENDING") if slurm.is_spare(job)]
    return {"records": records, "jobs": jobs, "spares": spares, "nodes": slurm.nodes()}


def cancel_jobs(request: CancelRequest) -> None:
    """The supervisors are told first, or they would queue their jobs again."""
    for job in request["folders"]:
        account = pwd.getpwnam(job["user"])
        with as_user(account.pw_uid, account.pw_gid), suppress(OSError):  # noqa: SIM117
            with open(Path(job["folder"], "stop"), "w", opener=_open_nonblocking) as stop:
                stop.write("cancelled")
    if request["slurm_ids"]:
        with suppress(slurm.SlurmError):  # the next survey shows what is left
            slurm.cancel(*request["slurm_ids"])


def parse_job(columns: Mapping[str, str]) -> SurveyedJob:
    row = {name: "" if value in ("(null)", "N/A") else value for name, value in columns.items()}
    node_count, memory = _least(row["NumNodes"]), parse_tres(row["tres-alloc"]).get("mem", 0)
    return {
        "id": row["JobArrayID"],
        "user": row["UserName"],
        "partition": row["Partition"],
        "state": row["State"],
        "node_count": node_count,
        "time_used": row["TimeUsed"],
        "time_left": row["TimeLeft"],
        "nodes": slurm.expand_hostlist(row["NodeList"]),
        "name": row["Name"],
        "folder": row["Comment"].partition(":")[2]
        if row["Comment"].startswith(f"{slurm.COMMENT}/")
        else None,
        "interactive": row["BatchFlag"] == "0",
        "resources": {
            "cpus": _least(row["NumCPUs"]),
            "cpus_per_node": _least(row["MinCPUs"]),
            "memory_mib": memory / max(node_count, 1),
            "gpus": max(_requested_gpus(row["tres-per-node"]), _requested_gpus(row["tres-per-task"])),
            "total_gpus": _requested_gpus(row["tres-per-job"]),
            "required_nodes": slurm.expand_hostlist(row["ReqNodes"]),
            "excluded_nodes": slurm.expand_hostlist(row["ExcNodes"]),
            "constraint": row["Feature"],
        },
    }


def _least(text: str) -> int:
    """Of a range, such as 2-4."""
    found = re.match(r"\d+", text)
    return int(found[0]) if found else 1


def _requested_gpus(tres: str) -> int:
    """Unlike a node's Gres, a request may leave out the count."""
    return sum(int(count or 1) for count in re.findall(r"gpu(?::[^\d:,(][^:,(]*)?(?:[:=](\d+))?", tres))


def _open_nonblocking(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK)


def _is_supervised(folder: Path) -> bool:
    with open(folder / LOCK, "rb", opener=_open_nonblocking) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _read_records() -> Iterator[JobRecord]:
    for account in pwd.getpwall():
        if not account.pw_uid or account.pw_shell.endswith(("/nologin", "/false")):
            continue
        with as_user(account.pw_uid, account.pw_gid), suppress(OSError):
            for folder in Path(account.pw_dir, JOBS).iterdir():
                with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
                    yield _read_record(account.pw_name, folder)


def _read_record(user: str, folder: Path) -> JobRecord:
    with open(folder / STATUS, "rb", opener=_open_nonblocking) as file:
        record = json.loads(file.read(_MAX_RECORD_BYTES))
    return {
        "id": record["id"],
        "state": record["state"],
        "slurm_id": record["slurm_id"],
        "pool": record["pool"],
        "nodes": record["nodes"],
        "buckets": record["buckets"],
        "user": user,
        "folder": str(folder),
        "supervised": not record["finished"] and _is_supervised(folder),
        "scratch_nodes": sorted(note.stem for note in folder.glob(f"{NOTES}/*.json")),
    }
