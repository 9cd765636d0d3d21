"""Edits that once killed jobs or the cluster, carried through on real nodes."""

import pytest

from tests.support import LOCAL_SPEC
from tests.support.changes.lab import eventually
from tests.support.edits.busy import HERE, Busy, fates

pytestmark = [pytest.mark.nodes, pytest.mark.slow]


@pytest.fixture
def lab(tmp_path):
    made = Busy(tmp_path).write(LOCAL_SPEC)
    try:
        made.bake().apply()
        yield made
    finally:
        made.run("destroy", "--yes", "--allow-data-loss")


def test_a_mount_moves_once_its_job_has_ended_and_old_results_still_download(lab):
    job = lab.gated(2)
    lab.await_start(job)
    with lab.write(LOCAL_SPEC + "storage: {shared: {mount: /data}}\n").applying():
        eventually(lab.draining)
        lab.let_go(job)
    assert lab.ending(job) == ("completed", "4")
    assert lab.shell("srun -N2 pwd; test ! -e /shared") == "/data/home/hpc\n" * 2


def test_a_new_range_waits_for_the_running_job_and_keeps_the_queued_one(lab):
    running, queued = lab.gated(2), lab.detach(HERE / "long.yaml", "-p", "s=1")
    plan = lab.write(LOCAL_SPEC + "network: {cidr: 10.9.0.0/16}\n").json("plan")
    assert fates(plan) == {running: "awaited", queued: "delayed"} and "not running" not in str(plan)
    with lab.applying():
        eventually(lab.draining)
        lab.let_go(running)
    assert (lab.ending(running), lab.ending(queued)) == (("completed", "4"), ("completed", "done"))
    assert "prohibit 10.0.0.0/24" in lab.shell("ip route", "compute-1")


def test_an_edit_that_only_terraform_has_seen_still_guards_the_queue(lab):
    lab.write(LOCAL_SPEC + "software: {mpi: mpich, packages: [bc]}\n").apply("--infra-only")
    running, queued = lab.gated(2), lab.detach(HERE / "sum.yaml")
    assert f"{queued} of hpc" in lab.apply(status=1).stderr
    lab.let_go(running)
    assert lab.ending(queued) == ("completed", "sum over ranks = 4")
    lab.apply()
    assert lab.ending(lab.detach(HERE / "sum.yaml")) == ("completed", "sum over ranks = 4")

    (note,) = [n for n in lab.write(LOCAL_SPEC).json("plan")["notes"] if "Out of the spec" in n]
    assert note.endswith("names the node: bc.")


def test_another_os_replaces_every_node_and_keeps_the_files(lab):
    old = lab.detach(HERE / "sum.yaml")
    assert lab.ending(old)[0] == "completed"
    last = lab.shell("sbatch --parsable -W -J earlier --wrap true").strip()
    eventually(lambda: "COMPLETED" in lab.shell(f"sacct -anX -j {last}"))
    plan = lab.write(LOCAL_SPEC + "os: debian-12\n").bake().json("plan")
    replaced = {change["stops_node"] for change in plan["changes"] if change["action"] == "replace"}
    assert replaced == {"head", "compute-1", "compute-2"}
    lab.apply()
    assert lab.shell("sacct -anXP -S 2000-01-01 --name earlier -o JobID,State") == f"{last}|COMPLETED\n"
    assert int(lab.shell("srun printenv SLURM_JOB_ID")) > int(last)
    assert lab.shell("srun -N2 cut -d. -f1 /etc/debian_version") == "12\n" * 2
    for job in (old, lab.detach(HERE / "sum.yaml")):
        assert lab.ending(job) == ("completed", "sum over ranks = 4")
