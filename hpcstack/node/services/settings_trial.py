"""Usage, as root on the head: hpcstack-node try-settings <SLURM.CONF

Starts a second slurmctld on that file, with a network and a state of its own, and fails with its complaints.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from hpcstack.node.errors import NodeError

_SECONDS = 60
# What would reach the running cluster, or needs files that are not installed yet.
_LEFT_OUT = re.compile(
    r"(?mi)^(SlurmctldHost|StateSaveLocation|SlurmctldPidFile|JobSubmitPlugins|JobComp\w+"
    r"|AccountingStorage(Type|Host|Enforce|TRES)|AccountingStoreFlags)=.*\n| TRESBillingWeights=\S+"
)


def find_complaints(conf: str, folder: Path) -> str | None:
    own = f"SlurmctldHost=head(127.0.0.1)\nStateSaveLocation={folder}\nSlurmctldPidFile={folder}/pid\n"
    (folder / "slurm.conf").write_text(own + _LEFT_OUT.sub("", conf) + "\n")
    (folder / "slurm.conf").chmod(0o644)
    shutil.chown(folder, "slurm")
    # getaddrinfo offers no IPv4 on a machine that has only 127.0.0.1.
    script = "ip link set lo up && ip address add 127.0.0.2/8 dev lo && "
    script += 'exec setpriv --reuid=slurm --regid=slurm --init-groups "$@"'
    isolated, log = ["unshare", "--net", "sh", "-c", script, "trial"], folder / "log"
    env = {**os.environ, "SLURM_CONF": str(folder / "slurm.conf")}
    with log.open("w") as stream:
        trial = subprocess.Popen(
            [*isolated, "/usr/sbin/slurmctld", "-D"], env=env, stdout=stream, stderr=stream
        )
    ping = ["nsenter", f"--net=/proc/{trial.pid}/ns/net", "timeout", "2", "scontrol", "ping"]
    try:
        deadline = time.monotonic() + _SECONDS
        while trial.poll() is None and time.monotonic() < deadline:
            time.sleep(0.2)
            own_network = "slurmctld" in Path(f"/proc/{trial.pid}/comm").read_text()
            if own_network and b"is UP" in subprocess.run(ping, env=env, capture_output=True).stdout:
                return None
    finally:
        trial.kill()
        trial.wait()
    lines = [line for line in log.read_text(errors="replace").splitlines() if re.search("error|fatal", line)]
    lines = [line for line in lines if "PrologFlags=Contain" not in line]  # said of any local cluster
    return "\n".join(dict.fromkeys(lines[-10:])) or "slurmctld did not answer."


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="hpcstack-trial-") as folder:
        if complaints := find_complaints(sys.stdin.read(), Path(folder)):
            raise NodeError(f"Slurm refuses slurm.settings, so it keeps its earlier ones:\n{complaints}")
