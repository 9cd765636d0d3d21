"""The launchers of the node program, with a folder in place of /usr/local/bin."""

import os
import subprocess
import sys
import time

import pytest

from hpcstack.files import asset
from hpcstack.tools import node_program


@pytest.fixture
def activate(tmp_path):
    script = asset("ansible_roles/node/files/activate.sh").read_text()
    script = script.replace("/usr/local/bin", str(tmp_path)).replace("/usr/bin/python3", sys.executable)

    def run(name, *commands):
        if not (tmp_path / name).exists():
            (tmp_path / name).write_bytes(node_program.archive())
        return subprocess.check_output(
            ["sh", "-c", script, "activate", tmp_path / name, *commands], text=True
        )

    return run


def test_a_launcher_takes_the_place_of_a_released_script_and_is_written_once(activate, tmp_path):
    (tmp_path / "hpcstack-container").write_text("#!/usr/bin/python3 -I\n")
    assert "changed" in activate("a.pyz", "container")
    assert activate("a.pyz", "container") == ""
    done = subprocess.run(
        [tmp_path / "hpcstack-container", "check", "no such"], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr.partition(" is ")[0]) == (1, "hpcstack-container: no such")


def test_a_launcher_hands_on_exported_functions_and_runs_no_start_up_file(activate, tmp_path):
    (tmp_path / "a.pyz").write_text("import os; print(os.environ['BASH_FUNC_solve%%'], os.environ['a.b'])")
    (tmp_path / "start").write_text("echo started")
    activate("a.pyz", "container")
    given = {"BASH_FUNC_solve%%": "() { :; }", "a.b": "c", "BASH_ENV": str(tmp_path / "start")}
    assert subprocess.check_output([tmp_path / "hpcstack-container"], env=given) == b"() { :; } c\n"


def test_an_old_version_goes_only_once_it_has_long_been_out_of_use(activate, tmp_path):
    for name in ("unused.pyz", "running.pyz", "recent.pyz", "previous.pyz"):
        activate(name)
    for name, days in {"unused.pyz": 100, "running.pyz": 100, "recent.pyz": 80, "previous.pyz": 400}.items():
        os.utime(tmp_path / name, (time.time() - days * 86400,) * 2)
    with subprocess.Popen(["sh", "-c", "read -r line", tmp_path / "running.pyz"], stdin=subprocess.PIPE):
        activate("new.pyz")
    assert {path.stem for path in tmp_path.glob("*.pyz")} == {"running", "recent", "previous", "new"}
