"""This code takes over a busy cluster that a release made. The tests of each release run in order."""

import pytest

from tests.support import LOCAL_SPEC, Project
from tests.support.changes.lab import NODES, eventually
from tests.support.upgrade.lab import GATE, fill_queue, start
from tests.support.upgrade.releases import RELEASES, check_out

pytestmark = [pytest.mark.nodes, pytest.mark.slow]
FILES = "sudo sh -c 'for f in ~bob/thesis /archive/bob/a; do stat -c \"%u %g %a\" $f; sha256sum < $f; done'"


def machines(lab):
    """Each node's id in the state, and when its first process started."""
    nodes = lab.state()["outputs"]["nodes"]["value"]
    return {name: (nodes[name]["id"], lab.shell("cut -d ' ' -f 22 /proc/1/stat", name)) for name in NODES}


@pytest.fixture(scope="module", params=RELEASES)
def lab(request, tmp_path_factory):
    folder, own = tmp_path_factory.mktemp("lab"), {"XDG_STATE_HOME": str(tmp_path_factory.mktemp("state"))}
    released = own | check_out(request.param, tmp_path_factory.mktemp("release"))
    try:
        made = start(folder, released)
        made.run("runs", "export", "before.csv")
        made.runs, made.files = made.json("runs", "list")["runs"], made.shell(FILES)
        fill_queue(made)
        made.machines, made.env, made.released = machines(made), own, released
        yield made
    finally:
        Project(folder, own).run("destroy", "--yes", "--allow-data-loss", status=None)
        Project(folder, released).run("destroy", "--yes", status=None)


def result_of(lab, job):
    lab.run("download", job["id"], "--out", f"out-{job['id']}")
    (result,) = (lab.folder / f"out-{job['id']}").rglob("result.txt")
    return result.read_text()


def test_the_cluster_can_be_used_before_any_apply(lab):
    (listed,) = lab.json("list")["clusters"]
    assert (listed["name"], listed["file"], listed["nodes"]) == ("lab", str(lab.spec), 3)
    assert len(lab.json("status")["jobs"]) == 3
    assert lab.json("logs", lab.running["id"])["state"] == "running"
    assert result_of(lab, lab.finished) == "sum 3\n"


def test_an_old_saved_plan_is_read_and_found_stale(lab):
    assert "Since this plan was saved" in lab.run("apply", "--yes", "--plan", "saved.plan", status=1).stderr


def test_apply_replaces_and_restarts_no_node(lab):
    plan = lab.json("plan")
    assert not [change for change in plan["changes"] if change["stops_node"] or change["loses_data"]]
    lab.run("apply", "--yes")
    assert machines(lab) == lab.machines
    assert lab.shell(FILES) == lab.files
    assert lab.as_user("bob", "id -u") == "2001\n"  # with the SSH settings saved earlier
    assert lab.as_user("ada", "id -u bob", "compute-2") == "2001\n"
    queue = [lab.running["slurm_id"], lab.plain, lab.queued["slurm_id"]]
    eventually(lambda: {*map(str, queue)} <= {*lab.shell("sacct -anX -o JobIDRaw").split()})
    assert len(lab.shell(f"srun --overlap --jobid {queue[0]} hostname").split()) == 2
    assert lab.job_state(lab.running["slurm_id"]) == "RUNNING"
    assert lab.job_state(lab.plain) == lab.job_state(lab.queued["slurm_id"]) == "PENDING"


def test_the_release_still_works_for_another_project_on_this_machine(lab, tmp_path):
    assert Project(tmp_path, lab.released).write(LOCAL_SPEC).json("status")["name"] is None


def test_a_second_plan_is_empty(lab):
    lab.run("plan", "--check", "--locked")


def test_the_running_and_the_queued_jobs_finish_with_the_right_answer(lab):
    lab.shell(f"touch {GATE}")
    for job in (lab.running, lab.queued):
        assert lab.json("logs", job["id"], "--follow")["state"] == "completed"
        assert lab.run("logs", job["id"]).stdout.count("ranks are up") == 1
        assert result_of(lab, job) == "sum 3\n"
    eventually(lambda: not lab.json("status")["jobs"])
    assert sorted(lab.as_user("bob", "cat plain.out").split()) == ["compute-1", "compute-2"]


def test_accounting_has_the_jobs_that_ran_across_the_upgrade(lab):
    ended = f"sacct -anXP -o User,State -j {lab.running['slurm_id']},{lab.plain}"
    eventually(lambda: lab.shell(ended).split() == ["hpc|COMPLETED", "bob|COMPLETED"])
    assert lab.json("spend")["rows"][0]["core_hours"] > 0


def test_old_jobs_keep_their_logs_and_results_and_new_ones_run(lab):
    assert "gave up" in lab.run("logs", lab.failed["id"]).stdout
    assert lab.json("logs", lab.failed["id"])["exit_code"] == 3
    assert result_of(lab, lab.finished) == "sum 3\n"
    new = lab.json("run", "job.yaml")
    assert new["id"] not in [job["id"] for job in (lab.finished, lab.running, lab.queued)]
    assert result_of(lab, new) == "sum 3\n"


def test_run_records_are_whole(lab, tmp_path):
    eventually(lambda: len(lab.json("runs", "list")["runs"]) >= 6)
    runs = {run["id"]: run for run in lab.json("runs", "list")["runs"]}
    assert sorted(run["outcome"] for run in runs.values()) == ["completed"] * 5 + ["failed"]
    for old in lab.runs:
        assert old.items() <= runs[old["id"]].items()
    elsewhere = Project(tmp_path, {"XDG_STATE_HOME": str(tmp_path / "state")})
    elsewhere.run("runs", "import", lab.folder / "before.csv")
    assert {run["id"] for run in elsewhere.json("runs", "list")["runs"]} == {run["id"] for run in lab.runs}


def test_its_data_outlives_a_destroy_and_is_restored(lab):
    lab.run("backup", "create")
    lab.run("destroy", "--yes")
    listed = lab.json("list")
    assert listed["clusters"] == [] and {one["storage"] for one in listed["backups"]} == {"shared", "archive"}
    lab.run("apply", "--yes")
    lab.run("backup", "restore", "--yes")
    assert lab.shell(FILES) == lab.files
