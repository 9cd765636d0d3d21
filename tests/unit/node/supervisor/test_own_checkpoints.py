"""Keeping an app's own checkpoints, and signalling its ranks, without a cluster."""

import json
import signal
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hpcstack.node.supervisor.recovery.copies import Copies
from hpcstack.node.supervisor.recovery.own_checkpoints import OwnCheckpoints
from hpcstack.node.supervisor.recovery.storage import AllocationFolder
from tests.support.recovery.lab import until

FILES = st.dictionaries(
    st.sampled_from(["s.1", "s.2", "s.d/a", "s.d/e/b", "s.[x]"]), st.text("ab", max_size=9)
)
APP = """import pathlib, signal, time
held = open("held", "w")
signal.signal(signal.SIGUSR1, lambda *_: print("saved", flush=True))
print("ready", flush=True)
while not pathlib.Path("end").exists(): time.sleep(0.02)
"""


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_text() for path in folder.rglob("*")}


@settings(max_examples=40)
@given(first=FILES, second=FILES, torn=FILES)
def test_a_restart_finds_the_last_whole_set_and_nothing_newer(tmp_path_factory, first, second, torn):
    work, kept = tmp_path_factory.mktemp("work"), tmp_path_factory.mktemp("kept")
    for marks, files in enumerate((first, second)):
        put(work, {name: text + "." * 10 * marks for name, text in files.items()})
        copies = Copies(kept, work, ["s.*"])
        assert copies.take(copies.scan(), 1.0)
    whole = contents(work)
    put(work, {name: text + "!" * 20 for name, text in torn.items()} | {"log": "stays"})
    Copies(kept, work, ["s.*"]).restore()
    assert contents(work) == whole | {"log": "stays"}


def test_files_that_change_while_they_are_copied_are_not_a_checkpoint(tmp_path):
    copies = Copies(tmp_path / "kept", tmp_path, ["s.*"])
    put(tmp_path, {"s.1": "whole"})
    assert copies.take(copies.scan(), 1.0)
    put(tmp_path, {"s.1": "ha"})
    seen = copies.scan()
    put(tmp_path, {"s.1": "half"})
    assert not copies.take(seen, 2.0)
    copies.restore()
    assert (tmp_path / "s.1").read_text() == "whole"


def test_a_checkpoint_that_cannot_be_read_warns_while_the_program_runs_and_bars_a_restart(tmp_path):
    def refuse():
        raise PermissionError(13, "Permission denied", "s.1")

    asked = {"files": ["s.*"], "signal": None, "settle": 1, "restart": True, "exit_status": None}
    own = OwnCheckpoints(asked, tmp_path / "kept", tmp_path)
    own.copies.scan = refuse
    assert own.attend(SimpleNamespace(faults=[]), AllocationFolder(tmp_path), 2, 60) is None
    assert own.warning == "Its checkpoint could not be kept: [Errno 13] Permission denied: 's.1'"
    own.keep_last(False)
    assert "Permission denied" in own.facts().restore_error


def test_a_checkpoint_behind_a_link_to_other_storage_is_rolled_back_too(tmp_path):
    put(tmp_path, {"big/state": "whole", "work/input": ""})
    (tmp_path / "work/saved").symlink_to(tmp_path / "big")
    copies = Copies(tmp_path / "kept", tmp_path / "work", ["saved"])
    assert copies.take(copies.scan(), 1.0)
    put(tmp_path, {"big/state": "ha", "big/more": ""})
    copies.restore()
    assert contents(tmp_path / "big") == {"state": "whole"}
    assert (tmp_path / "work/saved").is_symlink()


@contextmanager
def rank(folder, line):
    AllocationFolder(folder).create("")
    (folder / "app.py").write_text(APP)
    code = "import sys, hpcstack.node.supervisor.keepers.ranks as r\n"
    code += "r.HANDLER_SECONDS = 1; r.keep_rank(*sys.argv[1:])"
    argv = [sys.executable, "-c", code, folder, "null", "bash", "-c", line.replace("PYTHON", sys.executable)]
    with subprocess.Popen(argv, cwd=folder, stdout=subprocess.PIPE, text=True) as keeper:
        try:
            assert keeper.stdout.readline() == "ready\n"
            yield keeper
        finally:
            (folder / "end").touch()


def ask(keeper, folder, name):
    (folder / "request").write_text(f"1 {name}\n")
    keeper.send_signal(signal.SIGURG)
    return json.loads(until(lambda: list(folder.glob("answers/*.json")), 30)[0].read_text())


@pytest.mark.parametrize("line", ["PYTHON app.py; exit 4", "(timeout 60 PYTHON app.py | cat); exit 4"])
def test_the_signal_reaches_the_program_once_and_the_shells_around_it_survive(tmp_path, line):
    with rank(tmp_path, line) as keeper:
        answer = ask(keeper, tmp_path, "USR1")
        assert answer["arrived"]
        assert str(tmp_path / "held") in answer["writing"]
        assert keeper.stdout.readline() == "saved\n"
        (tmp_path / "end").touch()
        assert (keeper.stdout.read(), keeper.wait()) == ("", 4)


def test_a_program_with_no_handler_is_not_killed_by_the_signal(tmp_path):
    with rank(tmp_path, "PYTHON app.py; exit $?") as keeper:
        assert not ask(keeper, tmp_path, "USR2")["arrived"]
        (tmp_path / "end").touch()
        assert keeper.wait() == 0
