"""Files on local nodes, through a destroy and back. The tests run in order, on one cluster."""

import shlex

import pytest

from hpcstack.tools.ssh import ensure_key
from tests.support import Project

pytestmark = [pytest.mark.terraform, pytest.mark.nodes]

SPEC = """version: 1
name: lab
provider: {name: local}
pools: {compute: {count: 1}}
storage: {shared: {}, data: {}}
users: [{name: ada, ssh_keys: ["KEY"]}]
"""
JOB = "version: 1\nname: study\nnodes: 1\nranks_per_node: 1\nscript: {}\n"
FILES = "/shared/home/ada/thesis /shared/home/ada/.bashrc /shared/home/hpc/notes /data/table"
DESCRIBE = f"sudo sha256sum {FILES} && sudo stat -c '%n %U %G %a %y' {FILES}"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("backups")
    lab = Project(folder, {"HPCSTACK_SSH_KEY": str(folder / "key"), "XDG_STATE_HOME": str(folder / "state")})
    lab.write(SPEC.replace("KEY", ensure_key(folder / "key")))
    try:
        lab.bake().run("apply", "--yes")
        yield lab
    finally:
        lab.run("destroy", "--yes", "--allow-data-loss")


def submit(lab, script, *options):
    (lab.folder / "job.yaml").write_text(JOB.format(shlex.quote(script)))
    return lab.json("run", "job.yaml", *options)["id"]


def ids(lab, *options):
    return {backup["id"]: backup["storage"] for backup in lab.json("backup", "list", *options)["backups"]}


def test_files_outlive_a_destroy_with_their_checksums_owners_and_modes(lab):
    as_ada = (
        "head -c 1M /dev/urandom >thesis; chmod 640 thesis; echo 'alias l=ls' >>.bashrc; date >/data/table"
    )
    lab.run("ssh", "--user", "ada", "--", as_ada)
    lab.shell("date >notes; chmod 600 notes")
    submit(lab, "echo first | tee answer")
    before = lab.shell(DESCRIBE)
    assert "thesis ada ada 640" in before

    said = lab.run("destroy", "--yes").stdout
    backups = ids(lab)
    assert sorted(backups.values()) == ["data", "shared"]
    assert all(words in said for words in [*backups, "at no charge", "backup restore", "backup delete"])

    lab.run("apply", "--yes")
    submit(lab, "echo second | tee answer")
    restores = lab.json("backup", "restore")["restores"]
    assert lab.shell(DESCRIBE) == before
    assert [one["notes"]["kept"] for one in restores] == [[], []]
    assert lab.shell("srun cat jobs/study-1/answer jobs/study-2/answer").split() == ["second", "first"]
    assert lab.run("logs", "study-2").stdout.strip() == "first"
    assert lab.run("logs").stdout.strip() == "second"
    assert lab.json("leftovers")["leftovers"] == []


@pytest.mark.slow
def test_a_newer_file_is_named_and_replaced_only_when_asked(lab):
    lab.shell("echo monday >/data/plan; echo x >/data/lost")
    (backup,) = lab.json("backup", "create", "data")["backups"]
    lab.shell("echo friday >/data/plan; rm /data/lost")
    assert "/data/plan: it is newer" in lab.run("backup", "restore").stdout
    assert lab.shell("cat /data/plan /data/lost").split() == ["friday", "x"]
    (restore,) = lab.json("backup", "restore", backup["id"], "--overwrite")["restores"]
    assert lab.shell(f"sudo cat /data/plan {restore['aside']}/plan").split() == ["monday", "friday"]

    assert "Add --yes" in lab.run("backup", "delete", backup["id"], status=1).stderr
    assert lab.json("backup", "delete", backup["id"], "--yes") == {"deleted": [backup["id"]]}
    assert "There is no backup" in lab.run("backup", "restore", backup["id"], status=1).stderr


@pytest.mark.slow
def test_a_dropped_volume_has_a_last_backup_that_goes_into_a_folder(lab):
    table = lab.shell("date | sudo tee /data/table")
    lab.write(lab.spec.read_text().replace(", data: {}", ""))
    assert "--allow-data-loss" in lab.run("apply", "--yes", status=1).stderr
    (backup,) = lab.json("apply", "--yes", "--allow-data-loss")["backups"]
    assert "--into /shared/data" in lab.run("backup", "restore", backup["id"], status=1).stderr
    assert "shared storage" in lab.run("backup", "restore", backup["id"], "--into", "/etc", status=1).stderr
    lab.run("backup", "restore", backup["id"], "--into", "/shared/data")
    assert lab.shell("cat /shared/data/table") == table


@pytest.mark.slow
def test_another_cluster_takes_a_backup_by_id_with_its_jobs_ended_and_its_users_by_name(lab):
    lab.run("ssh", "--user", "ada", "--", "date >>thesis")
    job = submit(lab, "sleep 600", "--detach")
    (busy,) = lab.json("backup", "create", "shared")["backups"]
    lab.run("destroy", "--yes", "--keep-storage")
    earlier = ids(lab)
    kept = lab.json("destroy", "--yes")["backups"]
    assert ("shared", "last") in [(one["storage"], one["origin"]) for one in kept if one["id"] not in earlier]

    lab.write(
        lab.spec.read_text().replace("name: lab", "name: other").replace("name: ada", "name: ada, uid: 2345")
    )
    lab.run("lock", "--new")
    lab.run("apply", "--yes")
    assert ids(lab) == {} and busy["id"] in ids(lab, "--all")
    assert "list --all" in lab.run("backup", "restore", status=1).stderr
    lab.run("backup", "restore", busy["id"])
    assert lab.shell("sudo stat -c %u /shared/home/ada/thesis").strip() == "2345"
    assert lab.json("logs", job, status=None)["state"] == "lost"
    assert lab.shell("squeue --noheader") == ""
    assert lab.json("destroy", "--yes", "--allow-data-loss")["backups"] == []
