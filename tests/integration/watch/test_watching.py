"""`watch` on local nodes."""

import json
import os
import signal
import subprocess
import time
from contextlib import contextmanager
from random import Random

import pytest

from hpcstack.cluster.workspace import Workspace
from tests.support import Project

pytestmark = pytest.mark.nodes
THREE = "count: 2, max_count: 3, idle_timeout: 20s"
JOB = "version: 1\nname: where\npool: burst\ncommand: uname -n\nranks_per_node: 1\n"


def spec(pool="count: 0, max_count: 2", more=""):
    return f"version: 1\nname: lab\nprovider: {{name: local}}\npools:\n  burst: {{{pool}}}\n{more}"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("elastic")).write(spec())
    (project.folder / "job.yaml").write_text(JOB)
    try:
        yield project.bake()
    finally:
        project.run("destroy", "--yes")


def applied(project, *settings):
    project.write(spec(*settings)).run("apply", "--yes")
    return project


def machines(project):
    blocks = (block for block in project.state()["resources"] if block["name"] == "node")
    found = {one["index_key"]: one["attributes"]["id"] for block in blocks for one in block["instances"]}
    return {name: machine for name, machine in found.items() if name != "head"}


def until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(1)


@contextmanager
def watch(project):
    command = project.command("watch", "--yes", "--json")
    with subprocess.Popen(command, cwd=project.folder, stdout=subprocess.PIPE, start_new_session=True) as it:
        try:
            yield it
        finally:
            it.terminate()
            it.wait(120)


def test_a_job_on_an_empty_pool_starts_a_node_and_the_pool_returns_to_zero(made):
    lab = applied(made)
    assert "--yes" in lab.run("watch", "--once", status=1).stderr
    assert lab.run("run", "job.yaml").stdout.split() == ["burst-1"]
    assert not machines(lab)
    lab.run("plan", "--check")


@pytest.mark.slow
@pytest.mark.parametrize("system", ["debian-13", "debian-12"])
def test_a_standing_watch_serves_plain_slurm_jobs_and_removes_idle_nodes(tmp_path, system):
    lab = Project(tmp_path).write(spec("count: 1, max_count: 3, idle_timeout: 20s", f"os: {system}\n")).bake()
    try:
        lab.run("apply", "--yes")
        first = machines(lab)
        with watch(lab) as watcher:
            assert sorted(lab.shell("srun -N3 uname -n").split()) == ["burst-1", "burst-2", "burst-3"]
            assert lab.json("status")["watched_seconds_ago"] is not None
            until(lambda: machines(lab) == first)
            time.sleep(5)
            watcher.send_signal(signal.SIGINT)
            events = [event["event"] for event in json.load(watcher.stdout)["events"]]
        assert events[:3] == ["making", "made", "removing"]
        assert "error" not in events
        lab.run("plan", "--check")
    finally:
        lab.run("destroy", "--yes")


@pytest.mark.slow
def test_plan_stays_clean_and_apply_keeps_the_nodes_that_watch_added(made):
    lab = applied(made)
    lab.shell("sbatch --wrap 'sleep 900'")
    until(lambda: "CONFIGURING" in lab.shell("squeue -ho %T"))
    lab.run("watch", "--once", "--yes")
    grown = machines(lab)
    assert list(grown) == ["burst-1"]
    lab.run("plan", "--check")
    until(lambda: "RUNNING" in lab.shell("squeue -ho %T"))
    # The second node is one that Slurm has powered down.
    applied(lab, "count: 2, max_count: 3")
    assert machines(lab).items() > grown.items()
    lab.shell("scancel --me")
    assert len(lab.shell("srun -N2 uname -n").split()) == 2
    assert not machines(applied(lab, "count: 0, max_count: 2"))
    lab.run("watch", "--once", "--yes")
    assert len(lab.shell("sinfo -hN -p burst -t powered_down").splitlines()) == 2


def occupy_three(lab):
    for number in (1, 2, 3):
        lab.shell(f"sbatch -w burst-{number} --wrap 'sleep 900'")
    until(lambda: lab.run("watch", "--once", "--yes") and lab.shell("squeue -ho %T") == "RUNNING\n" * 3)


@contextmanager
def waiting_apply(lab):
    """It waits for a job to replace burst-1, and has removed burst-3, whose job has ended."""
    lab.run("plan", "--out", "plan.zip", "--replace", "burst-1")
    before, command = machines(lab), lab.command("apply", "--yes", "--plan", "plan.zip")
    with subprocess.Popen(command, cwd=lab.folder, stderr=subprocess.PIPE, text=True) as applying:
        try:
            assert any("waiting for job" in line for line in applying.stderr)
            lab.shell("scancel -w burst-3")
            assert "Removed burst-3" in next(line for line in applying.stderr if "idle" in line.lower())
            assert machines(lab) == {name: before[name] for name in ("burst-1", "burst-2")}
            yield applying
        finally:
            lab.shell("scancel --me")
            applying.said = applying.communicate()[1]


@pytest.mark.slow
def test_an_idle_node_goes_while_apply_waits_and_the_approved_plan_is_still_applied(made):
    """Though the ttl passes meanwhile, a module reads the nodes, and the applied spec's script is gone."""
    (made.folder / "each").mkdir()
    (made.folder / "each/main.tf").write_text(
        'variable "cluster" {}\nresource "terraform_data" "a" { for_each = toset(keys(var.cluster.nodes)) }\n'
    )
    (made.folder / "old.sh").write_text("true\n")
    more = "modules: {each: {source: each}}\nbudget: {ttl: 4m}\n"
    lab = applied(made, THREE, more + "software: {scripts: [old.sh]}\n")
    before = machines(lab)
    occupy_three(lab)
    (lab.write(spec(THREE, more)).folder / "old.sh").unlink()
    with waiting_apply(lab) as applying:
        time.sleep(max(0, Workspace.find(lab.spec).state().ends + 2 - time.time()))
    assert applying.returncode == 0, applying.said
    assert {name: one == before[name] for name, one in machines(lab).items()} == {
        "burst-1": False,
        "burst-2": True,
    }
    with watch(lab):
        assert len(lab.shell("srun -N3 uname -n").split()) == 3
        until(lambda: "burst-3" not in machines(lab))


@pytest.mark.slow
def test_a_script_that_is_edited_while_apply_waits_is_not_applied_unseen(made):
    (made.folder / "setup.sh").write_text("true\n")
    lab = applied(made, THREE, "software: {scripts: [setup.sh]}\n")
    before = machines(lab)
    occupy_three(lab)
    with waiting_apply(lab) as applying:
        (lab.folder / "setup.sh").write_text("false\n")
    assert applying.returncode == 1 and "would also change roles, scripts or modules" in applying.said
    assert machines(lab) == before
    (lab.folder / "setup.sh").write_text("true\n")
    lab.run("plan", "--check")
    assert len(lab.shell("srun -N2 uname -n").split()) == 2


@pytest.mark.slow
def test_a_watch_that_is_killed_at_any_point_goes_on_from_there(made):
    lab, random = applied(made, "count: 1, market: spot"), Random(7)
    for _ in range(4):
        before = machines(lab)
        lab.run("drill", "revoke", "burst-1", "--notice", "1s", "--yes")
        with watch(lab) as watcher:
            time.sleep(random.uniform(1, 16))
            os.killpg(watcher.pid, signal.SIGKILL)
        events = lab.json("watch", "--once", "--yes")["events"]
        assert [event["event"] for event in events] in ([], ["making", "made"])
        assert machines(lab).keys() == before.keys()
        assert machines(lab) != before
        assert lab.shell("timeout 60 srun uname -n").strip() == "burst-1"
        lab.run("plan", "--check")
    assert not lab.json("leftovers")["leftovers"]


@pytest.mark.slow
def test_watch_leaves_alone_an_edit_that_nobody_has_applied(made):
    lab = applied(made).write(spec("count: 2", "storage: {other: {}}\n"))
    assert lab.run("run", "job.yaml").stdout in ("burst-1\n", "burst-2\n")
    assert not machines(lab)
    assert "other" not in lab.shell("ls /").split()


@pytest.mark.slow
def test_the_ttl_ends_nodes_that_nobody_watches_and_apply_renews_it(made):
    lab = applied(made, "count: 1", "budget: {ttl: 20s}\n")
    first = machines(lab)
    assert "budget.ttl ends the pools' nodes" in lab.run("status").stdout
    until(lambda: lab.run("ssh", "burst-1", "--", "true", status=None).returncode, 90)
    applied(lab, "count: 1", "budget: {ttl: 15s}\n")
    assert machines(lab) != first
    with watch(lab):
        until(lambda: not machines(lab))
    assert "budget.ttl passed" in lab.run("status").stdout
    applied(lab, "count: 1")
    assert lab.json("status")["ends_at"] is None
    assert lab.shell("ls /etc/hpcstack", "burst-1").split().count("ends") == 0


@pytest.mark.slow
def test_watch_goes_on_past_a_stopped_node_a_lost_host_key_and_a_module_that_reads_the_nodes(made):
    (made.folder / "names").mkdir()
    (made.folder / "names/main.tf").write_text(
        'variable "cluster" {}\nresource "terraform_data" "names" { input = keys(var.cluster.nodes) }\n'
    )
    lab = applied(made, "count: 1, max_count: 2", "modules: {names: {source: names}}\n")
    lab.shell("sudo scontrol update nodename=burst-1 state=drain reason=firmware")
    lab.run("drill", "cut", "burst-1", "--yes")
    before, state = machines(lab), lab.state()
    lab.shell("sbatch --wrap 'sleep 900'")
    until(lambda: "CONFIGURING" in lab.shell("squeue -ho %T"))
    lab.run("watch", "--once", "--yes")
    until(lambda: "RUNNING" in lab.shell("squeue -ho %T"))
    grown = machines(lab)
    assert grown.items() > before.items()

    # As if that watch had been killed just before it stored the new node's keys.
    path, now = Workspace.find(lab.spec).state_path, lab.state()
    now["resources"] = [block for block in now["resources"] if block["name"] != "learnt"]
    now["resources"] += [block for block in state["resources"] if block["name"] == "learnt"]
    path.write_text(json.dumps(now))
    lab.run("watch", "--once", "--yes")
    assert machines(lab) == grown
    assert "RUNNING" in lab.shell("squeue -ho %T")
    assert Workspace.find(lab.spec).state().knows("burst-2")
