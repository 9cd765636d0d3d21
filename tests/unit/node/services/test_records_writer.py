"""From spool files and Slurm's queue to the journal, without a cluster."""

import hashlib
import json
import os

import pytest

from hpcstack.node import sacct, slurm
from hpcstack.node.protocol.records import BATCH_STEP
from hpcstack.node.services.records import writer
from hpcstack.node.services.records.writer import write_records

POOLS = {
    "cpu": {"instance_type": "c", "fabric": "tcp", "node_hourly_usd": 1.0},
    "big": {"instance_type": "b", "fabric": "tcp", "node_hourly_usd": 4.0},
}
ROW = {
    **{"State": "COMPLETED", "UserID": str(os.getuid()), "UserName": "ada", "Partition": "cpu"},
    **{"NumNodes": "2", "NumTasks": "4", "cpus-per-task": "1", "NodeList": "cpu-[1-2]", "exit_code": "0"},
    **{"SubmitTime": "90", "StartTime": "100", "EndTime": "160"},
    **{"OverSubscribe": "NO", "Name": "heat-1", "Comment": "(null)"},
    **{"Account": "climate", "tres-alloc": "cpu=4,mem=1000M,node=2"},
}
IN_ACCOUNTING = {"JobIDRaw": "JobID", "UID": "UserID", "User": "UserName", "NNodes": "NumNodes"}
IN_ACCOUNTING |= {"Submit": "SubmitTime", "Start": "StartTime", "End": "EndTime", "ExitCode": "exit_code"}
IN_ACCOUNTING |= {"JobName": "Name", "AllocTRES": "tres-alloc"}
NODE = {"hourly_usd": 1.0, "cpus": 8, "memory_mib": 4000, "gpus": 0}
needs_root = pytest.mark.skipif(os.getuid() != 0, reason="the writer reads notes as the job's user")


class Head:
    def __init__(self, folder):
        self.folder, self.spool, self.queue = folder, folder / "spool", {}
        self.accounting = []
        self.spool.mkdir()
        (folder / "steps").mkdir()
        (folder / "journal.jsonl").touch()

    def queue_table(self, columns, *options):
        rows = self.queue.values()
        return [row for row in rows if "--states=all" in options or row["State"] not in slurm.END_STATES]

    def table(self, columns, *options, timeout):
        if self.accounting is None:
            raise slurm.SlurmError("Problem talking to the database")
        for row in self.accounting:
            more = {
                "SubmitLine": "sbatch --oversubscribe" * (row["OverSubscribe"] == "YES"),
                "TotalCPU": "01:03.500",
            }
            yield row | more | {name: row[other] for name, other in IN_ACCOUNTING.items()}

    def end(self, number, **fields):
        """As Slurm and `job-ended` leave it."""
        row = self.queue[number] = ROW | {"JobID": str(number)} | fields
        if self.accounting is not None:
            self.accounting.append(dict(row))
        words = ("JobID", "StartTime", "EndTime", "NumNodes", "State", "Partition")
        (self.spool / ".".join(row[word] for word in words)).touch()

    def write(self):
        write_records({"version": 1, "folder": str(self.folder), "pools": POOLS}, self.spool)
        return [json.loads(line) for line in (self.folder / "journal.jsonl").read_text().splitlines()]


@pytest.fixture
def head(tmp_path, monkeypatch):
    made = Head(tmp_path)
    monkeypatch.setattr(slurm, "queue_table", made.queue_table)
    monkeypatch.setattr(sacct, "table", made.table)
    monkeypatch.setattr(writer, "current_prices", lambda: {"cpu": NODE})
    return made


def test_a_job_that_has_ended_gets_one_entry_and_leaves_no_files(head):
    step = {"step": BATCH_STEP, "began": 100, "seconds": 59.5, "memory": 7, "sent": [5, 9]}
    (head.folder / "steps/4").mkdir()
    (head.folder / "steps/4/cpu-1").write_text(
        json.dumps(step | {"waited": 1, "lived": 4, "counters": {"cycles": 2}}) + '\n{"step": 0, "ta'
    )
    head.end(4, State="FAILED", exit_code="768")
    assert (
        head.write()
        == head.write()
        == [
            {"version": 1, **POOLS["cpu"], "pool": "cpu", "slurm_id": "4", "job": "heat-1", "user": "ada"}
            | {"nodes": 2, "ranks": 4, "threads_per_rank": 1, "outcome": "failed", "exit_code": 3}
            | {"submitted_at": 90, "started_at": 100, "seconds": 59.5, "cpu_seconds": 63.5, "memory_bytes": 7}
            | {"project": "climate", "node_share": 0.25}
            | {
                "sent_bytes": 4,
                "most_sent_bytes": 4,
                "waiting_share": 0.25,
                "counters": {"cycles": 2},
                "said": {},
            }
        ]
    )
    assert [*head.spool.iterdir(), *(head.folder / "steps").iterdir()] == []


def test_a_job_that_is_still_completing_waits_for_a_later_pass(head):
    head.end(4)
    head.queue[4]["State"] = "COMPLETING"
    assert head.write() == []
    head.queue[4]["State"] = "COMPLETED"
    assert len(head.write()) == 1


def test_a_requeued_job_has_an_entry_for_the_attempt_that_ended(head):
    head.end(4, State="NODE_FAIL")
    head.queue[4] |= {"State": "PENDING", "StartTime": "N/A", "EndTime": "N/A", "SubmitTime": "161"}
    (entry,) = head.write()
    assert (entry["outcome"], entry["seconds"], entry["exit_code"]) == ("node-failure", 60, 0)


def test_a_record_waits_for_a_database_that_lags_but_not_for_one_that_is_down(head):
    head.end(4)
    head.accounting.clear()
    assert head.write() == []
    head.accounting = None
    (entry,) = head.write()
    assert (entry["ranks"], "cpu_seconds" in entry) == (4, False)


def test_a_job_that_the_controller_has_forgotten_gets_its_record_when_the_database_is_back(head):
    head.end(4)
    kept, head.accounting = head.accounting, None
    head.queue.clear()
    os.utime(next(head.spool.iterdir()), (0, 0))
    assert head.write() == []
    head.accounting = []  # It answers before it has caught up.
    assert head.write() == []
    head.accounting = kept
    assert [(entry["user"], entry["seconds"]) for entry in head.write()] == [("ada", 60)]


def test_a_job_that_failed_because_the_kernel_ended_a_rank_ran_out_of_memory(head):
    for number in (4, 5):
        head.end(number, State="FAILED")
    head.accounting.insert(1, ROW | {"JobID": "4.0", "State": "OUT_OF_MEMORY"})
    assert [entry["outcome"] for entry in head.write()] == ["out-of-memory", "failed"]


def test_a_job_in_another_partition_is_recorded_under_its_nodes_pool(head):
    head.end(4, Partition="debug")
    assert [(entry["pool"], entry["node_hourly_usd"]) for entry in head.write()] == [("cpu", 1.0)]


def test_the_health_check_and_an_odd_job_get_no_entry_and_hold_up_no_other(head):
    head.end(4, UserName="hpc", Name="hpcstack-health")
    head.end(5, SubmitTime="Unknown")
    head.end(6, Name="hpcstack-health")
    assert [entry["slurm_id"] for entry in head.write()] == ["6"]
    assert not any(head.spool.iterdir())


def test_a_job_in_several_pools_is_priced_by_the_nodes_that_it_got(head):
    head.end(4, Partition="all_pools", NumNodes="3", NodeList="cpu-[1-2],big-1")
    (entry,) = head.write()
    assert (entry["pool"], entry["instance_type"], entry["fabric"]) == ("big+cpu", "b+c", "tcp")
    assert (entry["pools"], entry["node_hourly_usd"]) == ({"big": 1, "cpu": 2}, 2)


@needs_root
def test_a_job_that_shared_cores_names_a_partner_that_slurm_has_since_forgotten(head):
    shared = {"OverSubscribe": "YES", "Comment": f"hpcstack:{head.folder}"}
    head.queue[5] = ROW | shared | {"JobID": "5", "Name": "b-2", "State": "RUNNING", "EndTime": "NONE"}
    head.end(4, **shared)
    head.write()
    del head.queue[4]
    head.end(5, **shared, Name="b-2", EndTime="900")
    partners = [(entry["shared_with"], entry["shared_seconds"]) for entry in head.write()]
    assert partners == [("b-2", 60), ("heat-1", 60)]


@needs_root
def test_a_recovering_job_whose_first_part_ended_before_an_upgrade_gets_one_entry(head):
    comment = f"hpcstack:{head.folder}"
    (head.folder / "recovery.json").write_text("{}")
    # The name and the line that 0.1.0 wrote.
    digest = hashlib.sha256(f'["{os.getuid()}", "heat-1", "{comment}"]'.encode()).hexdigest()
    first = {"version": 1, "pool": "cpu", "slurm_id": "3", "job": "heat-1", "user": "ada", "nodes": 2}
    first |= {"outcome": "node-failure", "exit_code": 0, "submitted_at": 10, "started_at": 20, "seconds": 30}
    first["said"] = ROW | {"JobID": "3", "Comment": comment}
    (head.folder / f"steps/parts-{digest}").write_text(json.dumps(first) + "\n")

    head.queue[9] = ROW | {"JobID": "9", "State": "PENDING", "Comment": comment}
    head.end(4, Comment=comment, NumNodes="1")
    assert head.write() == []
    head.end(9, State="CANCELLED", NumNodes="0", Comment=comment)
    (entry,) = head.write()
    assert (entry["slurm_id"], entry["outcome"], entry["said"]["recovery.json"]) == ("3", "completed", "{}")
    assert (entry["seconds"], entry["node_seconds"]) == (90, 120)
    assert [*head.spool.iterdir(), *(head.folder / "steps").iterdir()] == []
