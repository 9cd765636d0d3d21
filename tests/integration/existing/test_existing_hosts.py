"""The whole life of a cluster on hosts that hpcstack did not make. Bare local nodes stand for them."""

import shutil

import pytest

from tests.support import ROOT
from tests.support.local.bare import BareNodes

pytestmark = [pytest.mark.nodes, pytest.mark.terraform, pytest.mark.slow]

THEIRS = "/mnt/hpcstack/shared"
SPEC = """version: 1
name: lab
provider: {name: existing, user: admin}
head: {host: login.invalid}
pools:
  compute: {hosts: [%s]}
storage:
  shared: {kind: managed, id: /mnt/hpcstack/shared}
"""


@pytest.fixture
def hosts(tmp_path):
    nodes = BareNodes(tmp_path / "hosts").render("{box: {count: 2}}")
    try:
        nodes.apply()
        yield nodes
    finally:
        nodes.destroy()


def test_hosts_become_a_cluster_run_a_job_and_keep_their_data(hosts, project):
    address = hosts.nodes["box-2"]["private_address"]
    names = {"head": "login.invalid", "box-1": "first.invalid", "box-2": address}
    config = project.folder / "their ssh config"
    # The last entry keeps a mistake here from ever reaching a real machine with that address.
    config.write_text("".join(map(hosts.ssh_config, names, names.values())) + "Host *\n ProxyCommand false\n")
    project.env["HPCSTACK_SSH_CONFIG"] = str(config)
    hosts.ssh("head", f"echo theirs | sudo tee {THEIRS}/data")

    project.write(SPEC % f"first.invalid, {address}").run("apply", "--yes")
    assert sorted(project.shell("srun -N2 hostname").split()) == ["compute-1", "compute-2"]
    assert project.json("plan")["changes"] == []
    shutil.copytree(ROOT / "samples/heat", project.folder / "heat")
    assert project.json("run", "heat/job.yaml")["state"].lower() == "completed"

    project.write(SPEC % address).run("apply", "--yes", "--replace", "compute-1")
    assert project.shell("srun hostname -I").split() == [address]
    assert hosts.ssh("box-1", "systemctl is-active slurmd; sudo ls /etc/munge") == "inactive"

    project.write(SPEC % address + "login: {host: first.invalid}\n").run("apply", "--yes")
    on_login = "hostname; srun hostname; pgrep slurmd || true"
    assert project.run("ssh", "--", on_login).stdout.split() == ["login", "compute-1"]

    assert THEIRS in project.run("destroy", "--yes").stdout
    assert hosts.ssh("head", f"systemctl is-active slurmctld; cat {THEIRS}/data") == "inactive\ntheirs"
    assert hosts.ssh("head", f"sudo find {THEIRS} -name heat.c")
    assert hosts.ssh("box-2", "cat .ssh/authorized_keys") == hosts.key
