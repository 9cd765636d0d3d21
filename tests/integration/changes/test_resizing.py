"""Changes to the nodes of a real cluster that is in use."""

import json
import os
import shlex
import subprocess
from dataclasses import replace

import pytest

from tests.support.changes.lab import NODES, eventually

pytestmark = [pytest.mark.nodes, pytest.mark.slow]

WRITE = "mkdir -p /shared/bob && head -c 5M /dev/urandom | tee /shared/bob/data > data"
CHECKSUM = "sha256sum data /shared/bob/data"


def until_told(lab, name, options):
    """A running job with a step, which succeeds once the file `name` is in Bob's home."""
    wait = f'srun sh -c "touch {name}.started; until [ -e {name} ]; do sleep 1; done"'
    lab.as_user("bob", f"rm -f {name} {name}.started")
    job = lab.submit("bob", f"--no-requeue -J {name} {options}", wait)
    eventually(lambda: name in lab.as_user("bob", f"ls {name}.started; true"))
    return job


def identities(lab):
    return [lab.as_user("ada", "cat /etc/machine-id; stat -c %y /run/systemd/system", node) for node in NODES]


def slurm_nodes(lab):
    return dict(line.split() for line in lab.as_user("bob", "sinfo -hN -o '%N %T'").splitlines())


def test_status_shows_each_nodes_load(lab):
    eventually(lambda: all(isinstance(node["load"], float) for node in lab.json("status")["nodes"]))
    assert "Load" in lab.run("status").stdout


def test_a_pool_grows_and_shrinks_around_running_jobs(lab):
    before, job = identities(lab), until_told(lab, "long", "-w compute-1,compute-2")

    # A new node that does not answer takes nothing else with it.
    lab.edit(count=4).apply("--infra-only")
    away = "systemctl stop ssh; until [ -e /mnt/hpcstack/shared/wake ]; do sleep 1; done; systemctl start ssh"
    lab.as_user("admin", f"sudo systemd-run sh -c '{away}'", "compute-4", key="ada")
    impatient = replace(lab, env=lab.env | {"HPCSTACK_SSH_TIMEOUT": "10"})
    assert "compute-4, at SSH" in impatient.apply(status=1).stderr
    assert sorted(lab.as_user("cy", "srun -N2 hostname").split()) == ["compute-1", "compute-2"]

    # The next apply finishes, and everything knows the new nodes.
    lab.as_user("ada", "touch /shared/wake")
    lab.apply()
    lab.as_user("ada", "rm /shared/wake")
    assert list(slurm_nodes(lab)) == [f"compute-{number}" for number in (1, 2, 3, 4)]
    assert lab.as_user("ada", "ssh compute-4 hostname", "compute-1") == "compute-4\n"
    assert lab.as_user("cy", "srun -N4 id -un") == "cy\n" * 4
    assert (identities(lab), lab.job_state(job)) == (before, "RUNNING")

    # Shrinking waits for the job on a node that goes.
    leaving = until_told(lab, "short", "-w compute-4")
    assert [found["id"] for found in lab.edit(count=3).json("plan")["jobs"]] == [leaving]
    command = lab.command("apply", "--yes", "--json")
    with subprocess.Popen(command, cwd=lab.folder, env=os.environ | lab.env, stdout=subprocess.PIPE) as apply:
        try:
            eventually(lambda: slurm_nodes(lab)["compute-4"] == "draining", 600)
            assert (apply.poll(), lab.job_state(leaving)) == (None, "RUNNING")
        finally:
            lab.as_user("bob", "touch short")
        assert json.loads(apply.communicate()[0])["health"]["ok"]
    assert lab.job_state(leaving) == "COMPLETED"

    # Unless it is told not to.
    stopped = until_told(lab, "endless", "-w compute-3")
    lab.edit(count=2).apply("--stop-jobs")
    assert (lab.job_state(stopped), list(slurm_nodes(lab))) == ("CANCELLED", ["compute-1", "compute-2"])
    assert "compute-3" not in lab.as_user("ada", "cat /etc/hosts", "compute-1")

    lab.as_user("bob", "touch long")
    lab.await_job(job, "COMPLETED")
    assert identities(lab) == before


def test_a_new_head_has_the_homes_the_data_the_munge_key_and_the_queue(lab):
    secret = "sudo sha256sum /etc/munge/munge.key"
    sums, key, before = (
        lab.as_user("bob", f"{WRITE}; {CHECKSUM}"),
        lab.as_user("ada", secret),
        identities(lab),
    )
    pending = lab.submit("bob", "--hold", "true")
    lab.apply("--replace", "head")
    after = identities(lab)
    assert after[0] != before[0] and after[1:] == before[1:]
    assert (lab.as_user("bob", CHECKSUM), lab.as_user("ada", secret)) == (sums, key)
    lab.as_user("bob", f"scontrol release {pending}")
    lab.await_job(pending, "COMPLETED")


def test_storage_that_destroy_kept_is_attached_again(lab):
    sums = lab.as_user("bob", f"{WRITE}; {CHECKSUM}")
    assert "but for the storage shared" in lab.run("destroy", "--yes", "--keep-storage").stdout
    assert "node" not in {resource["name"] for resource in lab.state()["resources"] if resource["instances"]}
    lab.apply()
    assert lab.as_user("bob", f"srun -w compute-1 sh -c {shlex.quote(CHECKSUM)}") == sums
