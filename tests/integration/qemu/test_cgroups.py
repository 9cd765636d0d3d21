"""Slurm's own cgroup plugins, on a kernel with cgroup v2. Only compute-1 has two cores."""

import json

import pytest

from tests.support.qemu.machines import wait_for

pytestmark = pytest.mark.slow
USER = "ada.lee"


def submit(head, options, script):
    return head.run(f"sbatch --parsable -w compute-1 {options} <<'END'\n#!/bin/sh\n{script}\nEND", user=USER)


def test_the_kernel_ends_a_job_that_takes_more_memory_than_it_asked_for(site):
    head, first, _ = site
    assert "containment.so" not in first.run("cat /etc/slurm/plugstack.conf")
    job = submit(head, "--mem=100M", "python3 -c \"a = bytearray(b'x') * (600 << 20)\"")
    wait_for(lambda: head.run(f"sacct -anX -j {job} -o End")[:1].isdigit(), "the job's end")
    assert head.run(f"sacct -anXP -j {job} -o State") == "OUT_OF_MEMORY"
    head.run("srun --mem=300M python3 -c \"a = bytearray(b'x') * (200 << 20)\"", user=USER)


def test_a_job_whose_rank_the_kernel_ends_is_recorded_as_out_of_memory(site):
    head = site[0]
    job = submit(head, "--mem=100M", "srun python3 -c \"a = bytearray(b'x') * (600 << 20)\"")
    find = f"""grep -sE '"slurm_id": ?"{job}"' /shared/.hpcstack/*/records/journal.jsonl"""
    wait_for(lambda: head.attempt(find).stdout, "the job's record")
    assert json.loads(head.run(find))["outcome"] == "out-of-memory"


def test_a_job_cannot_take_a_core_that_it_did_not_ask_for(site):
    widen = "taskset -c 0,1 nproc"
    assert [site[0].run(f"srun -w compute-1 -c {cpus} {widen}", user=USER) for cpus in (1, 2)] == ["1", "2"]


@pytest.mark.parametrize(("options", "allowed"), [("", 0), ("--gres=gpu:h100:1", 1), ("--gpus=2", 2)])
def test_a_job_can_open_only_the_gpus_that_it_asked_for(site, options, allowed):
    # The stand-ins have no driver, so a device that the job may open answers "No such device".
    said = site[0].attempt(f"srun {options} cat /dev/nvidia0 /dev/nvidia1", user=USER).stderr
    assert (said.count("No such device"), said.count("not permitted")) == (allowed, 2 - allowed)


def test_a_login_joins_its_users_job_and_nothing_outlives_that(site):
    head, first, _ = site
    assert "no active jobs" in head.attempt("ssh compute-1 true", user=USER).stderr
    job = submit(head, "-c 1", "setsid sleep 1001 & touch started; sleep 3000")
    wait_for(lambda: not head.attempt("test -e started", user=USER).returncode, "the job's start")
    seen = head.run(
        "ssh compute-1 'cat /proc/self/cgroup; nproc; setsid sleep 1002 >/dev/null 2>&1 &'", user=USER
    )
    assert f"/job_{job}/step_extern/" in seen and seen.endswith("\n1")
    assert "no active jobs" in head.attempt("ssh compute-2 true", user=USER).stderr
    head.run(f"scancel {job}")
    wait_for(lambda: USER not in first.run("ps -eo user"), "its processes to end", 120)


def test_one_login_on_the_head_cannot_take_all_its_memory(site):
    head = site[0]
    limit = int(head.run("cat /sys/fs/cgroup/user.slice/user-$(id -u admin).slice/memory.max"))
    assert limit == pytest.approx(0.7 * int(head.run("free -b | awk '/^Mem/ { print $2 }'")), rel=0.01)
    assert site[1].run("findmnt -no FSTYPE --target /tmp") == "ext4"
