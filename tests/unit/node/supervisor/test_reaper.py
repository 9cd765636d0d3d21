"""A build's processes end with it, and with its supervisor."""

import subprocess
import sys
import time
from pathlib import Path

import pytest

SUPERVISOR = """
import os, sys
from hpcstack.node.supervisor.reaper import run_contained
sys.exit(run_contained(["bash", "-c", sys.argv[1]], sys.stdout, lambda: os.path.exists(sys.argv[2])))
"""
DAEMON = "(setsid sh -c 'sleep 60 & echo $!; wait' &); sleep 0.1"


@pytest.mark.parametrize(("ending", "status"), [("exit", 3), ("stop", 137), ("kill", -9)])
def test_a_daemon_does_not_outlive_the_step(tmp_path, ending, status):
    step = f"{DAEMON}; {'exit 3' if ending == 'exit' else 'sleep 60'}"
    command = [sys.executable, "-c", SUPERVISOR, step, tmp_path / "stop"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as supervisor:
        daemon = Path("/proc", supervisor.stdout.readline().decode().strip())
        if ending == "stop":
            (tmp_path / "stop").touch()
        elif ending == "kill":
            supervisor.kill()
        began = time.monotonic()
        supervisor.stdout.read()  # It ends once no process holds the pipe.
    assert (supervisor.returncode, daemon.exists()) == (status, False)
    assert time.monotonic() - began < 30
