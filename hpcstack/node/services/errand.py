"""Usage, on the head: sudo -u hpc hpcstack-errand NODE save-scratch|remove PATH

A user cannot log in to a node once their job there has ended. So `hpc` logs in, and with that user's rights
does one of the two things that a job's supervisor has left to do there.
"""

from __future__ import annotations

import os
import re
import shlex

from hpcstack.node.errors import NodeError
from hpcstack.node.protocol import scratch

LAUNCHER = "/usr/local/bin/hpcstack-errand"
_SSH = ("ssh", "-n", "-oBatchMode=yes", "-oConnectTimeout=10", "-oServerAliveInterval=10", "-oLogLevel=error")
_ERRANDS = {"save-scratch": (scratch.COMMAND, "save"), "remove": ("rm", "-rf")}


def errand_command(node: str, errand: str, path: str) -> list[str]:
    """Until an apply has installed the launcher, every user can log in to every node."""
    if os.access(LAUNCHER, os.X_OK):
        return ["sudo", "--non-interactive", "--user=hpc", LAUNCHER, node, errand, path]
    return [*_SSH, node, shlex.join([*_ERRANDS[errand], path])]


def main(node: str = "", errand: str = "", path: str = "") -> None:
    user = os.environ.get("SUDO_USER")
    if not (
        user and re.fullmatch(r"[a-z][a-z0-9-]*-[0-9]+", node) and errand in _ERRANDS and path[:1] == "/"
    ):
        raise NodeError(__doc__)
    as_user = ["sudo", "--non-interactive", f"--user={user}", "--", "env", "--chdir=/"]
    os.execvp(_SSH[0], [*_SSH, node, shlex.join([*as_user, *_ERRANDS[errand], path])])
