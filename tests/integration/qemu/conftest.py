import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from hpcstack.tools.ansible import strategy_environment
from hpcstack.tools.inventory import inventory
from tests.support import LOCAL_SPEC, Project
from tests.support.fabrics.vendors import EFA_VERSION, Signer, publish_efa, publish_nvidia
from tests.support.qemu.image import SYSTEM, build_image
from tests.support.qemu.machines import CIDR, NAMES, Machine, boot

# What each library needs on soft-RoCE alone. docs/internals/development.md says why.
SOFT_ROCE = "FI_UNIVERSE_SIZE=8 UCX_UD_VERBS_ETH_DGID_CHECK=n"


@dataclass
class Ansible:
    """The rendered ansible/ folder, run with ansible-playbook."""

    folder: Path

    def playbook(self, name, *options, fails=False):
        command = [Path(sys.executable).with_name("ansible-playbook"), name, "--timeout=180", *options]
        with (self.folder / "output.log").open("w+") as log:
            status = subprocess.call(
                [*command, "-i", "hosts.json", "-e", "@machines.json"],
                cwd=self.folder,
                env=os.environ | strategy_environment(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
            log.seek(0)
            output = log.read()
        assert bool(status) == fails, output[-6000:]
        return output

    def role(self, name, hosts, fails=False, **variables):
        facts = ["!all", "!min", "distribution", "platform", "virtual", "local"]
        play = {"hosts": hosts, "become": True, "gather_subset": facts}
        play["tasks"] = [{"include_role": {"name": name}, "vars": variables}]
        (self.folder / "role.yml").write_text(json.dumps([play]))
        return self.playbook("role.yml", fails=fails)

    @staticmethod
    def changes(output):
        """The tasks that changed something."""
        return [task.partition("]")[0] for task in output.split("TASK [") if re.search("(?m)^changed:", task)]


@pytest.fixture(scope="session")
def machines(tmp_path_factory):
    """HPCSTACK_TEST_MACHINES names the folder of machines that are up already."""
    if running := os.environ.get("HPCSTACK_TEST_MACHINES"):
        yield {name: Machine(name, Path(running)) for name in NAMES}
        return
    missing = [tool for tool in ("qemu-system-x86_64", "mmdebstrap", "gpg") if not shutil.which(tool)]
    assert not missing, "Run: apt-get install qemu-system-x86 mmdebstrap gnupg"
    with boot(build_image(), tmp_path_factory.mktemp("machines")) as booted:
        yield booted


@pytest.fixture(scope="session")
def vendors(machines, tmp_path_factory):
    """Copies the stand-ins to every machine, and gives the variables that point the roles at them."""
    folder = tmp_path_factory.mktemp("vendors")
    folder.chmod(0o755)
    defaults = Path(__file__).parents[3] / "ansible_roles/nvidia/vars/main.yml"
    nvidia = yaml.safe_load(defaults.read_text())["nvidia_systems"][SYSTEM]
    with closing(Signer(tmp_path_factory.mktemp("gpg"))) as signer:
        publish_efa(folder / "efa", signer)
        publish_nvidia(folder / nvidia["repository"] / "x86_64", signer, nvidia["key"])
    for name, machine in machines.items():
        ssh = f"ssh -F {machine.folder / 'ssh_config'}"
        copy = ["rsync", "-a", "-e", ssh, "--rsync-path=sudo rsync", f"{folder}/", f"{name}:/srv/vendors"]
        subprocess.run(copy, check=True)
    return {
        "efa_url": "file:///srv/vendors/efa",
        "efa_version": EFA_VERSION,
        "efa_key_fingerprint": signer.fingerprint,
        "nvidia_url": "file:///srv/vendors",
        "nvidia_branch": "1",
        "nvidia_key_fingerprint": signer.fingerprint,
    }


@pytest.fixture(scope="session")
def ansible(machines, vendors, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("project"))
    users = [{"name": "ada.lee", "ssh_keys": [(build_image() / "key.pub").read_text()]}]
    project.write(f"{LOCAL_SPEC}os: {SYSTEM}\nusers: {json.dumps(users)}\n")
    project.run("render", "--out", "out")
    folder = project.folder / "out/ansible"
    head = machines["head"]
    outputs = {
        "nodes": {
            name: {"ssh_host": name, "private_address": machine.address, "pool": name.partition("-")[0]}
            for name, machine in machines.items()
        },
        "login_user": "admin",
        "cidr": CIDR,
        "storage": {
            "shared": {"type": "export", "source": None, "options": None, "devices": ["by-id/virtio-shared"]}
        },
        "ssh_public_keys": [(build_image() / "key.pub").read_text()],
    }
    (folder / "hosts.json").write_text(json.dumps(inventory(outputs, head.folder / "ssh_config")))
    # What a cloud's provider would have rendered.
    pool = json.loads((folder / "group_vars/all/spec.json").read_text())["hpcstack_pools"]["compute"]
    capabilities = {
        "hpcstack_containers": False,
        "hpcstack_pools": {"compute": pool | {"fabric": "rdma", "gpus": 2, "gpu_type": "h100", "smt": False}},
        "hpcstack_fabrics": ["rdma"],
        "packages_pinned": [],  # there is no repository to ask for the newest
    }
    (folder / "machines.json").write_text(json.dumps(capabilities | vendors))
    return Ansible(folder)


@pytest.fixture(scope="session")
def site(ansible, machines):
    """The head and both nodes, after the whole of site.yml."""
    ansible.playbook("site.yml", "--skip-tags=health")
    for machine in machines.values():
        machine.run(f"echo export {SOFT_ROCE} > /etc/profile.d/soft-roce.sh")
        # Emulated, a user's systemd starts so slowly that the health check's logins can time out.
        machine.run("loginctl enable-linger admin hpc")
        # This unit has a limit of its own, which the kernel's command line does not raise.
        drop_in = "/etc/systemd/system/systemd-modules-load.service.d/emulated.conf"
        machine.run(f"printf '[Service]\\nTimeoutSec=600\\n' | install -D -m 644 /dev/stdin {drop_in}")
    return tuple(machines.values())
