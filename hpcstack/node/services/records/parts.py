"""A job with `recovery` is several Slurm jobs. Their entries wait in one file until the last has ended."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from hpcstack.node.attempts import SlurmJob, list_jobs
from hpcstack.node.lines import append_entry
from hpcstack.node.protocol.records import JournalEntry
from hpcstack.node.services.records.entries import read_notes
from hpcstack.node.spans import covered


def save_part(steps_folder: Path, job: SlurmJob, entry: JournalEntry) -> None:
    """The notes will have changed by the end, so a part says only where they are."""
    part = entry.copy()
    part["said"] = {"UserID": job.uid, "Comment": job.comment}
    append_entry(steps_folder / _name_parts_file(job), part)


def find_finished_parts(steps_folder: Path) -> list[Path]:
    """The files of parts whose job has nothing left in the queue."""
    names = {file.name for file in steps_folder.glob("parts-*")}
    if names:
        names -= set(map(_name_parts_file, list_jobs().values()))
    return [steps_folder / name for name in sorted(names)]


def _name_parts_file(job: SlurmJob) -> str:
    key = json.dumps([job.uid, job.name, job.comment])
    return f"parts-{hashlib.sha256(key.encode()).hexdigest()}"


def join_parts(saved: Sequence[JournalEntry]) -> JournalEntry:
    """One entry, for the time in which any part ran. It is priced by the nodes that each part had."""
    parts = sorted({part["slurm_id"]: part for part in saved}.values(), key=lambda part: part["started_at"])
    first, last = parts[0], parts[-1]
    seconds = covered((part["started_at"], part["started_at"] + part["seconds"]) for part in parts)
    whole = max(parts, key=lambda part: part["nodes"]).copy()
    whole["slurm_id"] = first["slurm_id"]
    whole["submitted_at"], whole["started_at"] = first["submitted_at"], first["started_at"]
    whole["outcome"], whole["exit_code"] = last["outcome"], last["exit_code"]
    whole["seconds"] = round(seconds, 3)
    whole["node_seconds"] = sum(part["seconds"] * part["nodes"] for part in parts)
    whole["said"] = read_notes(first["said"]["UserID"], first["said"]["Comment"])
    if timed := [part["cpu_seconds"] for part in parts if "cpu_seconds" in part]:
        whole["cpu_seconds"] = sum(timed)
    if metered := [part for part in parts if "counters" in part]:
        whole["sent_bytes"] = sum(part["sent_bytes"] for part in metered)
        whole["memory_bytes"] = max(part["memory_bytes"] for part in metered)
        whole["most_sent_bytes"] = max(part["most_sent_bytes"] for part in metered)
        whole["counters"] = sum((Counter(part["counters"]) for part in metered), Counter())
        shares = [(part["seconds"], part["waiting_share"]) for part in metered if part["waiting_share"]]
        whole["waiting_share"] = max(shares)[1] if shares else None
    return whole
