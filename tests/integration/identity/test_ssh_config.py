"""What `ssh-config` printed once goes on working."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.support import LOCAL_SPEC
from tests.support.identity.machine import move_state
from tests.support.upgrade.releases import RELEASES
from tests.support.upgrade.stored import install


def save(project, around=""):
    config = project.folder / "saved"
    config.write_text(around + project.run("ssh-config").stdout)
    return config


def settings(config, host):
    """What SSH would use. It connects to nothing."""
    shown = subprocess.run(["ssh", "-G", "-F", config, host], capture_output=True, text=True, check=True)
    return dict(line.split(" ", 1) for line in shown.stdout.splitlines())


def test_it_can_follow_other_settings_and_leaves_other_hosts_alone(machine):
    config = save(install(machine, RELEASES[0]), "Host work\n  Port 2222\n")
    head = settings(config, "lab-head")
    assert (head["user"], head["port"], head["stricthostkeychecking"]) == ("hpc", "22", "true")
    (config.parent / "empty").touch()
    for host in ("lab-printer", "localhost"):
        assert settings(config, host) == settings(config.parent / "empty", host)


@pytest.mark.terraform
def test_it_follows_a_head_that_a_colleague_replaced(machine, server):
    lab = install(machine, RELEASES[0])
    move_state(lab, server, "lab")
    config, state = save(lab), json.loads(server.objects["/http/lab"])
    before = settings(config, "lab-head")
    nodes = state["outputs"]["nodes"]["value"]
    nodes["head"] |= {"id": "another", "ssh_host": "127.0.0.2", "ssh_proxy": None}
    nodes["compute-1"] |= {"ssh_host": None, "ssh_proxy": None}
    server.objects["/http/lab"] = json.dumps(state).encode()
    after = settings(config, "lab-head")
    assert after["hostname"] == "127.0.0.2" and after["hostkeyalias"] != before["hostkeyalias"]
    assert settings(config, "lab-compute-1")["proxyjump"] == "admin@lab-head"
    server.refused.add("GET")
    assert settings(config, "lab-head") == after


@pytest.mark.nodes
@pytest.mark.slow
def test_plain_ssh_and_scp_work_through_a_new_head_new_nodes_and_a_new_cluster(machine):
    lab = machine.project("lab", LOCAL_SPEC.replace("count: 2", "count: 0"))

    def ssh(node, line):
        command = ["ssh", "-F", config, "-oBatchMode=yes", f"lab-{node}", line]
        return subprocess.run(command, input="", capture_output=True, text=True)

    def host_key(node):
        assert settings(config, f"lab-{node}")["stricthostkeychecking"] == "true"
        done = ssh(node, "cat /etc/ssh/ssh_host_ed25519_key.pub")
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    try:
        lab.bake().run("apply", "--yes")
        config = save(lab)
        keys = [host_key("head")]
        lab.write(LOCAL_SPEC.replace("count: 2", "count: 1")).run("apply", "--yes", "--replace", "head")
        keys += [host_key("head"), host_key("compute-1")]
        lab.run("destroy", "--yes", "--allow-data-loss")
        assert "hostkeyalias" not in settings(config, "lab-head")
        lab.run("apply", "--yes")
        keys += [host_key("head"), host_key("compute-1")]
        assert len(set(keys)) == 5
        subprocess.run(["scp", "-q", "-F", config, lab.spec, "lab-compute-1:/shared/"], check=True)
        assert ssh("head", "cat /shared/hpcstack.yaml").stdout == lab.spec.read_text()
        ssh("compute-1", "sudo sh -c 'rm /etc/ssh/ssh_host_*; ssh-keygen -A; systemctl restart ssh'")
        assert "Host key verification failed" in ssh("compute-1", "true").stderr
    finally:
        machine.destroy_all()


def test_a_researchers_settings_have_their_account_and_not_the_clusters_key(machine):
    lab = install(machine, RELEASES[0])
    (path,) = Path(lab.env["XDG_STATE_HOME"]).glob("hpcstack/*/terraform.tfstate")
    state = json.loads(path.read_text())
    outputs = state["outputs"]
    record = json.loads(outputs["record"]["value"])
    record["spec"]["users"] = [{"name": "ada"}]
    outputs["record"]["value"] = json.dumps(record)
    outputs["nodes"]["value"]["compute-1"] |= {"ssh_host": None, "ssh_proxy": None}
    path.write_text(json.dumps(state))
    (config := lab.folder / "saved").write_text(lab.run("ssh-config", "--user", "ada").stdout)
    node = settings(config, "lab-compute-1")
    assert (node["user"], node["proxyjump"], node["identitiesonly"]) == ("ada", "ada@lab-head", "no")
    assert str(path.parent) not in node["identityfile"]
    assert "Did you mean ada?" in lab.run("ssh-config", "--user", "adda", status=1).stderr
