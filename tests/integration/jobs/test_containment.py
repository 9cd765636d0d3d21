"""A job gets the memory that it asked for, and nothing of it outlives it."""

import pytest

from tests.support.changes.lab import NODES, eventually

pytestmark = pytest.mark.nodes


@pytest.mark.parametrize(("case", "status"), [("orphans-completed", 0), ("orphans-timeout", 124)])
def test_no_process_is_left(cluster, cases, case, status):
    cluster.run("run", cases / f"{case}.yaml", status=status)
    look = f"for node in {' '.join(NODES)}; do ssh $node ps -eo args; done | grep '^sleep 100[1-7]$' || true"
    eventually(lambda: cluster.shell(look) == "", seconds=10)


def test_a_job_that_takes_more_than_it_asked_for_ends_out_of_memory(cluster, cases):
    ended = cluster.json("run", cases / "memory.yaml", status=137)
    assert ended["state"] == "out-of-memory"
    assert "held 600MiB" not in cluster.run("logs", ended["id"]).stdout


def test_pages_that_forked_processes_share_count_once(cluster, job):
    forks = "import os, time; a = bytearray(b'x') * (150 << 20); os.fork(); os.fork(); time.sleep(1.5)"
    cluster.run("run", job(command=f'python3 -c "{forks}"', memory_per_node="300MiB"))


def test_without_projects_any_account_is_accepted_and_mail_is_said_not_to_come(cluster):
    said = cluster.shell("sbatch --test-only -A anything --mail-type=END --wrap true 2>&1")
    assert "No mail will be sent" in said and "to start at" in said
