"""The hook of a job with `share`: pairs the user's jobs while they wait, and judges each pair afterwards."""

from __future__ import annotations

import fcntl
import json
import os
import pwd
import threading
import time
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from hpcstack.node import slurm
from hpcstack.node.errors import NodeError
from hpcstack.node.protocol import check_version, records
from hpcstack.node.protocol.cluster import read_link_speeds
from hpcstack.node.protocol.jobs import ABOUT, About, PairLine, Shared
from hpcstack.node.protocol.records import JournalEntry
from hpcstack.node.supervisor.folder import TICK, JobFolder, jobs_folder, pause
from hpcstack.node.supervisor.hooks import Hook
from hpcstack.node.supervisor.journal import PAGE, WRITER_SECONDS
from hpcstack.node.supervisor.pairing import (
    Candidate,
    Change,
    Entry,
    Pool,
    Slowdowns,
    decide,
    exclusive_memory,
    fits_half,
    obstacle,
    profile,
)

VERSION = 1
TROUBLE = (NodeError, OSError, ValueError, LookupError)


def ledger() -> Path:
    return jobs_folder().with_name("pairs.jsonl")


def parse_lines(lines: list[bytes]) -> list[Any]:
    """Without the lines that are cut short."""
    found = []
    for line in lines:
        with suppress(ValueError):
            found.append(json.loads(line))
    return [each for each in found if isinstance(each, dict)]


def read_slowdowns() -> Slowdowns:
    worst: dict[tuple[str, str], float] = {}
    lines: list[PairLine] = parse_lines(ledger().read_bytes().splitlines() if ledger().exists() else [])
    for line in lines:
        check_version(line["version"], VERSION, ledger())
        pair = (json.dumps(line["job"], sort_keys=True), json.dumps(line["beside"], sort_keys=True))
        worst[pair] = max(worst.get(pair, 0), line["slowdown"])
    return worst


def read_pool(name: str) -> Pool:
    sizes = [node.memory_mib for node in slurm.nodes() if node.is_in(name)]
    return Pool(min(sizes, default=0), max(sizes, default=0), read_link_speeds().get(name, 0) * 1e6 or None)


def read_queue(pool: str) -> list[tuple[Entry, JobFolder | None]]:
    """In the order in which Slurm would start them, each with its folder if it is this user's."""
    columns = "OverSubscribe JobID State MinMemory NodeList ReqNodes UserID Comment"
    queue = []
    for row in slurm.queue_table(columns, "--noconvert", f"--partition={pool}", "--sort=-p,i"):
        if row["OverSubscribe"] == "YES":
            nodes = frozenset(
                slurm.expand_hostlist(row["ReqNodes" if row["State"] == "PENDING" else "NodeList"])
            )
            managed, folder = row["Comment"].startswith(slurm.COMMENT), Path(row["Comment"].partition(":")[2])
            entry = Entry(int(row["JobID"]), row["State"], int(row["MinMemory"].rstrip("M")), nodes, managed)
            own = managed and int(row["UserID"]) == os.getuid() and folder.parent == jobs_folder()
            queue.append((entry, JobFolder(int(folder.name)) if own else None))
    return queue


def kind_of(run: Mapping[str, object], about: Mapping[str, object]) -> str:
    """Runs of one size count as alike, so that a sweep over seeds needs one record."""
    facts = {name: run[name] for name in ("pool", "instance_type", "nodes", "ranks", "threads_per_rank")}
    facts |= {name: about[name] for name in ("app", "container", "size" if about["size"] else "params")}
    return json.dumps(facts, sort_keys=True)


class History:
    """This user's latest lines in the head's journal."""

    def __init__(self) -> None:
        settings = records.read_settings()
        self.pools, self.path = settings["pools"], Path(settings["folder"], records.JOURNAL_NAME)
        self.position = max(0, self.path.stat().st_size - PAGE)
        self.user = pwd.getpwuid(os.getuid()).pw_name
        self.by_id: dict[str, JournalEntry] = {}
        self.by_kind: dict[str, list[tuple[JournalEntry, About]]] = defaultdict(list)
        self.candidates: dict[Path, Candidate] = {}

    def refresh(self) -> None:
        with self.path.open("rb") as stream:
            stream.seek(self.position)
            lines = [line for line in stream if line.endswith(b"\n")]
        self.position += sum(map(len, lines))
        for run in parse_lines(lines):
            with suppress(ValueError, LookupError, TypeError):  # A plain Slurm job says nothing of itself.
                if run["user"] == self.user and "node_seconds" not in run:  # Nor one with `recovery`.
                    about = json.loads(run["said"][ABOUT])
                    self.by_kind[kind_of(run, about)].append((run, about))
                    self.by_id[run["job"]] = run
                    self.candidates.clear()

    def candidate(self, job: JobFolder) -> Candidate:
        if job.path not in self.candidates:
            status, about = job.read(), json.loads(job.read_file(ABOUT))
            ranks = status["nodes"] * status["ranks_per_node"]
            kind = kind_of({**status, "ranks": ranks, **self.pools[status["pool"]]}, about)
            alike = [(run, its) for run, its in self.by_kind[kind] if run["job"] != job.id]
            known = profile([run for run, its in alike if its["params"] == about["params"]])
            known = known or profile([run for run, _ in alike])
            asked = job.read_plan()["share"]
            self.candidates[job.path] = Candidate(
                job.id, kind, status["nodes"], asked["max_slowdown"], asked["memory_mib"], known
            )
        return self.candidates[job.path]


def by_id(job_id: str) -> JobFolder:
    return JobFolder(int(job_id.rpartition("-")[2]))


def explain(job: JobFolder, why: str) -> None:
    if job.read_marker("unshared") != why:
        job.write_marker("unshared", why)


def is_settled(job: JobFolder, pending: set[str]) -> bool:
    """Until its last partner has been judged, a pair that went wrong could be made again."""
    partner = job.read_marker("partner")
    if not partner or partner in pending or not by_id(partner).path.exists():
        return True
    record = by_id(partner).read()
    return bool(record["finished"] or record.get("share"))


def carry_out(change: Change, jobs: dict[int, JobFolder]) -> None:
    guest, host = change.entry, change.host
    nodes = ",".join(sorted(host.nodes)) if host else ""
    pinned = [f"ReqNodeList={nodes}"] if nodes or guest.nodes else []
    slurm.update_job(guest.number, f"MinMemoryNode={change.memory}", *pinned)
    if host and host.job and guest.job:
        for number, partner in ((guest.number, host.job.id), (host.number, guest.job.id)):
            jobs[number].write_marker("partner", partner)
            explain(jobs[number], f"it was paired with {partner}, but Slurm did not run them at one time")
    elif guest.nodes:
        jobs[guest.number].write_marker("partner", "")


def match(pool: str, history: History) -> list[Entry]:
    """One round, for all of this user's jobs in the pool."""
    found = read_queue(pool)
    history.refresh()
    jobs = {entry.number: job for entry, job in found if job}
    queue = [entry._replace(job=history.candidate(job) if job else None) for entry, job in found]
    pending = {entry.job.id for entry in queue if entry.job and entry.state == "PENDING"}
    if not pending or not any(entry.nodes for entry in queue):
        return queue
    for place, entry in enumerate(queue):
        if entry.job and entry.state == "RUNNING":
            queue[place] = entry._replace(settled=is_settled(jobs[entry.number], pending))
    changes, reasons = decide(queue, read_pool(pool), read_slowdowns())
    for number, why in reasons.items():
        explain(jobs[number], why)
    for change in changes:
        try:
            carry_out(change, jobs)
        except NodeError:
            # If it has just started, the rest was decided on a queue that is no more.
            if slurm.jobs("--states=pending", f"--jobs={change.entry.number}"):
                raise
            break
    return queue


def lock_of(pool: str) -> Path:
    return jobs_folder().with_name(f"pairs-{pool}.lock")


def keep_matching(job: JobFolder) -> None:
    """While its job waits. Of the supervisors whose jobs wait in one pool, one at a time does it for all."""
    pool, history, last, since = job.status["pool"], None, None, time.monotonic()

    def news(journal: Path) -> list[int]:
        """Changes when a job arrives, ends or has been judged. Looking costs far less than asking Slurm."""
        return [path.stat().st_mtime_ns for path in (lock_of(pool), journal)]

    with lock_of(pool).open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        while job.status["state"] in ("preparing", "pending"):
            try:
                history = history or History()
                before = news(history.path)
                if last != (last := match(pool, history)):
                    since = time.monotonic()
                wake = time.monotonic() + min(10, 0.2 + (time.monotonic() - since) / 2)
                while time.monotonic() < wake and news(history.path) == before:
                    time.sleep(TICK)
                if news(history.path) != before:
                    since = time.monotonic()
            except TROUBLE as error:
                explain(job, f"pairing failed: {error}")
                time.sleep(WRITER_SECONDS)


def measure_slowdown(job: JobFolder) -> Shared:
    history, since = History(), time.monotonic()
    history.refresh()
    while not (run := history.by_id.get(job.id)) or run["slurm_id"] != str(job.status["slurm_id"]):
        if time.monotonic() > since + 3 * WRITER_SECONDS:
            raise NodeError("the head has no record of the run")
        pause(since)
        history.refresh()
    own, partners = history.candidate(JobFolder(int(job.path.name))), (run.get("shared_with") or "").split()
    if not partners:
        default = "nodes were free for it, and no other job with `share` waited while it ran"
        return {"reason": obstacle(own) or job.read_marker("unshared") or default}
    share = Shared(partners=partners, seconds=min(run["shared_seconds"], job.status["seconds"] or 0))
    if not own.profile:
        return share
    slowdown = round(run["seconds"] / own.profile.seconds - 1, 4)
    # A run that was cut short shows only that it would have taken at least this long.
    if slowdown < 0 and run["outcome"] != "completed":
        return share
    for partner in partners:
        with suppress(*TROUBLE), ledger().open("a") as lines:  # It may be no job of hpcstack's.
            beside = history.candidate(by_id(partner))
            kinds = json.loads(own.kind), json.loads(beside.kind)
            line = PairLine(
                version=VERSION, runs=[own.id, beside.id], slowdown=slowdown, job=kinds[0], beside=kinds[1]
            )
            lines.write(json.dumps(line) + "\n")
    share["slowdown"], share["exceeded"] = slowdown, slowdown > own.limit
    return share


class SharingHook(Hook):
    def sbatch_options(self) -> list[str]:
        name = self.job.status["pool"]
        pool = read_pool(name)
        memory = exclusive_memory((entry for entry, _ in read_queue(name)), pool)
        if memory > pool.least:
            why = "the pool's nodes differ too much in memory, or a plain Slurm job has --oversubscribe"
            explain(self.job, why)
            return []
        history = History()
        history.refresh()
        if not fits_half(history.candidate(JobFolder(int(self.job.path.name))), pool):
            memory = pool.least
        self.on_takeover()
        return ["--oversubscribe", f"--mem={memory}M"]

    def on_takeover(self) -> None:
        lock_of(self.job.status["pool"]).touch()
        threading.Thread(target=keep_matching, args=[self.job], daemon=True).start()

    def on_end(self) -> None:
        job = self.job
        if not job.status["seconds"] or job.status.get("share"):
            return
        try:
            share = measure_slowdown(job)
        except TROUBLE as error:
            share = {"reason": f"the run could not be judged: {error}"}
        job.update(share=share)
        lock_of(job.status["pool"]).touch()
