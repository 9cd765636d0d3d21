"""What follows when a supervisor fails, with a clock that only sleeping moves."""

import errno
from pathlib import Path
from types import SimpleNamespace

import pytest

from hpcstack.node import slurm
from hpcstack.node.supervisor import lifecycle, process
from hpcstack.node.supervisor.folder import JobFolder, job_command
from hpcstack.node.supervisor.scratch import ScratchHook


@pytest.fixture
def supervise(tmp_path, monkeypatch):
    """Runs a recovering job's supervisor, which raises `error` for so many seconds."""
    monkeypatch.setenv("HOME", str(tmp_path))
    job, clock, cancelled = JobFolder(1), [1e6], []
    job.path.mkdir(parents=True)
    (job.path / "recovery.state").touch()
    job.update(version=1, id="a-1", state="running", exit_code=None, detail="", finished=False, slurm_id=7)
    monkeypatch.setattr(process.time, "monotonic", lambda: sum(clock))
    monkeypatch.setattr(process.time, "sleep", clock.append)
    monkeypatch.setattr(slurm, "cancel", lambda *arguments: cancelled.append(arguments))

    def run(error, seconds, stop=""):
        def carry_on():
            if sum(clock[1:]) < seconds:
                raise error
            job.update(state="completed", exit_code=0, finished=True)

        job.write_marker("stop", stop)
        monkeypatch.setattr(process, "Supervisor", lambda _: SimpleNamespace(run=carry_on))
        process.supervise(job)
        return job.status["state"], bool(cancelled), sum(clock[1:])

    return run


EVICTED = OSError(errno.ESHUTDOWN, "Cannot send after transport endpoint shutdown")


@pytest.mark.parametrize(("error", "seconds"), [(KeyError("x"), 1), (EVICTED, 1800)])
def test_a_failure_that_passes_costs_the_job_nothing(supervise, error, seconds):
    assert supervise(error, seconds)[:2] == ("completed", False)


@pytest.mark.parametrize(
    ("error", "stop", "within"), [(KeyError("x"), "", 10), (EVICTED, "", 3620), (EVICTED, "cancelled", 10)]
)
def test_a_failure_that_lasts_ends_the_job_and_frees_its_nodes(supervise, error, stop, within):
    state, cancelled, waited = supervise(error, float("inf"), stop)
    assert (state, cancelled) == ("lost", True)
    assert waited < within


def failing(error):
    def fail(*arguments):
        raise error

    return fail


@pytest.fixture
def job(supervise):
    """The job of `supervise`, for a real supervisor."""
    made = JobFolder(1)
    made.read()
    made.update(workdir=str(made.path), step="command")
    return made


def test_a_job_that_is_given_up_still_has_its_outputs_fetched_and_stored(job, monkeypatch):
    job.write_plan({"hooks": ["recovery", "scratch"]})
    ran = []
    monkeypatch.setattr(lifecycle.Supervisor, "watch", failing(KeyError("x")))
    monkeypatch.setattr(ScratchHook, "on_end", lambda _: ran.append("fetched"))
    monkeypatch.setattr(lifecycle.Supervisor, "store_results", lambda _: ran.append("stored"))
    process.supervise(job)
    assert ran == ["fetched", "stored"]
    assert (job.read()["state"], job.status["finished"]) == ("lost", True)


def test_results_that_cannot_be_read_are_no_outage_to_wait_out(job, monkeypatch):
    job.write_plan({"store": [{"url": "s3://results"}]})
    job.update(state="completed", exit_code=0)
    monkeypatch.setattr(lifecycle, "find_results", failing(PermissionError(errno.EACCES, "", "/w/closed")))
    began = process.time.monotonic()
    process.supervise(job)
    assert process.time.monotonic() == began
    assert (job.read()["state"], job.status["step"]) == ("failed", "download")
    assert "/w/closed cannot be read" in job.status["detail"]


def test_an_empty_copy_of_the_program_is_made_again(job, tmp_path, monkeypatch):
    (tmp_path / "abc.pyz").write_text("the program")
    monkeypatch.setattr("sys.argv", [str(tmp_path / "abc.pyz")])
    shared = Path(job_command()[2])
    shared.write_text("")
    assert Path(job_command()[2]).read_text() == "the program"
