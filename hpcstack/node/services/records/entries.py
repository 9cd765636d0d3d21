"""The journal's entry for one Slurm job.

Who ran a job, where, for how long and with what result comes from Slurm and from the nodes' meters. What only
its user knows is read with that user's rights, and is kept apart under `said`.
"""

from __future__ import annotations

import os
import pwd
import subprocess
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import cast

from hpcstack.node import sacct, slurm
from hpcstack.node.attempts import SlurmJob, list_attempts, list_jobs
from hpcstack.node.lines import read_lines
from hpcstack.node.prices import find_node_share
from hpcstack.node.protocol.accounting import NodePrice
from hpcstack.node.protocol.cluster import ALL_POOLS
from hpcstack.node.protocol.jobs import STATE_BY_SLURM
from hpcstack.node.protocol.records import (
    NOTE_NAMES,
    VERSION,
    JournalEntry,
    Placement,
    PoolFacts,
    Sharing,
    StepUsage,
)
from hpcstack.node.services.records.usage import find_batch_seconds, sum_usage

_MAX_NOTE_BYTES = 200_000
_PRINT_NOTES = 'cd "$1" && shift && for name; do [ ! -f "$name" ] || head -c "$0" "$name"; printf "\\0"; done'


def make_entry(
    job: SlurmJob, pools: Mapping[str, PoolFacts], prices: Mapping[str, NodePrice], steps_folder: Path
) -> JournalEntry:
    nodes = max(1, int(job.node_count))
    steps: list[list[StepUsage]] = [read_lines(file) for file in (steps_folder / job.id).glob("*")]
    seconds = find_batch_seconds(steps)
    entry: JournalEntry = {
        "version": VERSION,
        "slurm_id": job.id,
        "job": job.name,
        "user": job.user,
        "project": "" if job.account == "(null)" else job.account,
        "nodes": nodes,
        "node_share": find_node_share(job.resources, job.hostlist, prices),
        "ranks": max(nodes, int(job.task_count) if job.task_count.isdigit() else 0),
        "threads_per_rank": int(job.cpus_per_task) or None if job.cpus_per_task.isdigit() else None,
        "outcome": STATE_BY_SLURM[job.state],
        "exit_code": slurm.parse_exit_code(job.exit_code) if job.exit_code else None,
        "submitted_at": int(job.submitted),
        "started_at": int(job.start),
        "seconds": max(0, int(job.end) - int(job.start)) if seconds is None else seconds,
        "said": read_notes(job.uid, job.comment),
    }
    if job.cpu_time:
        entry["cpu_seconds"] = sacct.cpu_seconds(job.cpu_time)
    sharing = _find_partners(job)
    return cast(JournalEntry, {**describe_placement(job, pools), **entry, **sum_usage(steps), **sharing})


def read_notes(uid: str, comment: str) -> dict[str, str]:
    """The notes that `hpcstack run` keeps in the job's folder, as text that nothing here interprets."""
    if not comment.startswith(f"{slurm.COMMENT}/"):
        return {}
    folder = comment.removeprefix(slurm.COMMENT)
    command = ["timeout", "--signal=KILL", "5", "sh", "-c", _PRINT_NOTES, str(_MAX_NOTE_BYTES), folder]
    try:
        account = pwd.getpwuid(int(uid))
        done = subprocess.run(
            [*command, *NOTE_NAMES],
            user=account.pw_uid,
            group=account.pw_gid,
            extra_groups=[],
            env={"PATH": os.defpath},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            timeout=10,
        )
    except (KeyError, OSError, subprocess.TimeoutExpired):
        return {}
    return dict(zip(NOTE_NAMES, done.stdout.decode(errors="replace").split("\0")))


def describe_placement(job: SlurmJob, pools: Mapping[str, PoolFacts]) -> Placement:
    """A job is described, and priced, by the nodes that it got."""
    counts = Counter(sorted(host.rpartition("-")[0] for host in slurm.expand_hostlist(job.hostlist)))
    if job.partition != ALL_POOLS and len(counts) <= 1:
        pool = job.partition if job.partition in pools else next(iter(counts), job.partition)
        return cast(Placement, {**pools.get(pool, {}), "pool": pool})
    names = list(counts.elements()) or [ALL_POOLS]
    nodes: list[dict[str, object]] = [{**pools.get(pool, {}), "pool": pool} for pool in names]
    texts = {
        key: "+".join(dict.fromkeys(str(node.get(key)) for node in nodes))
        for key, value in nodes[0].items()
        if isinstance(value, str)
    }
    prices = [pools.get(pool, {}).get("node_hourly_usd") for pool in names]
    price = None if None in prices else sum(filter(None, prices)) / len(prices)
    return cast(Placement, {**texts, "node_hourly_usd": price, "partition": job.partition, "pools": counts})


def _find_partners(job: SlurmJob) -> Sharing:
    """The other jobs on its cores. The controller's word is the newer, and accounting's goes further back."""
    if not (job.shares_cores and job.is_from_run):
        return {}
    others: dict[tuple[str, str], SlurmJob] = {}
    with suppress(slurm.SlurmError):
        earlier = list_attempts("--allocations", f"--nodelist={job.hostlist}", *sacct.since(int(job.start)))
        others = {(other.id, other.start): other for other in earlier}
    for other in list_jobs("--states=all", f"--nodelist={job.hostlist}").values():
        others[other.id, other.start] = other
    partners = []
    for other in sorted(others.values(), key=lambda other: int(other.id)):
        if other.id != job.id and other.shares_cores and other.state != "PENDING" and other.start.isdigit():
            end = min(int(each.end) for each in (job, other) if each.end.isdigit())
            if (seconds := end - max(int(job.start), int(other.start))) > 0:
                partners.append((other.name, seconds))
    if not partners:
        return {}
    names, spans = zip(*partners)
    return {"shared_with": " ".join(names), "shared_seconds": sum(spans)}
