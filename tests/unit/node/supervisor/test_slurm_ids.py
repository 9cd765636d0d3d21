"""Which job a Slurm id means, and a script's tasks when Slurm forgets them."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from hpcstack.node.errors import NodeError
from hpcstack.node.protocol.jobs import SCRIPT_FOLDER
from hpcstack.node.supervisor import batch_script, settling, slurm_ids
from hpcstack.node.supervisor.folder import JobFolder
from hpcstack.node.supervisor.slurm_tasks import Task, array_ranges, output_files

ME = str(os.getuid())


@pytest.fixture
def job(tmp_path, monkeypatch):
    """heat-3, which is running as Slurm job 7."""
    monkeypatch.setenv("HOME", str(tmp_path))
    job = JobFolder(3)
    job.path.mkdir(parents=True)
    job.update(version=1, id="heat-3", name="heat", state="running", slurm_id=7, workdir=str(tmp_path))
    job.update(exit_code=None, finished=False, detail="")
    return job


@pytest.fixture
def queue(monkeypatch):
    tasks = []

    def listed(*options):
        return [task for task in tasks if options[0][7:] in (str(task.order[0]), task.number)]

    monkeypatch.setattr(slurm_ids, "queued_tasks", listed)
    monkeypatch.setattr(slurm_ids, "accounted_tasks", lambda _: [])
    return tasks


def test_a_bare_number_never_cancels_the_job_whose_id_ends_in_it(job, queue):
    with pytest.raises(NodeError, match=r"Slurm has no job 3\. For heat-3, give that whole id"):
        slurm_ids.look_up("3", to_cancel=True)
    with pytest.raises(NodeError, match="The latest named heat is heat-3"):
        slurm_ids.look_up("heat", to_cancel=True)
    assert slurm_ids.look_up("heat").id == "heat-3"


def test_a_number_that_slurm_has_given_again_means_the_job_that_has_it_now(job, queue):
    assert slurm_ids.look_up("7").id == "heat-3"
    queue.append(Task("7", uid=ME, state="RUNNING"))
    assert [slurm_ids.look_up("7", to_cancel).id for to_cancel in (True, False)] == ["7", "7"]


def test_a_spare_stands_for_its_whole_job_but_a_scripts_task_only_for_itself(job, queue):
    queue.append(Task("8_1", uid=ME, state="RUNNING", comment=job.comment))
    assert slurm_ids.look_up("8_1", to_cancel=True).id == "heat-3"
    (job.path / SCRIPT_FOLDER).mkdir()
    assert slurm_ids.look_up("8_1", to_cancel=True).id == "8_1"


def test_a_tasks_own_number_is_not_taken_for_an_arrays(job, queue):
    queue.append(Task("4_1", "9", uid=ME, state="RUNNING"))
    with pytest.raises(NodeError, match="Slurm has no job 9_1"):
        slurm_ids.look_up("9_1", to_cancel=True)


def test_a_range_is_read_as_squeue_prints_it():
    assert [list(some) for some in array_ranges("7_[1,4-8:2,11-12%3]")] == [[1], [4, 6, 8], [11, 12]]
    assert array_ranges("7") == []


def test_a_range_names_only_the_tasks_in_it_however_wide_it_is(job, queue):
    queue += [Task("8_0", state="RUNNING"), Task("8_[1-5]")]
    found = slurm_ids.look_up(f"8_[{','.join(['2-9999999:2'] * 500)}]", to_cancel=True)
    assert found._targets(found.tasks) == ["8_[2,4]"]
    with pytest.raises(NodeError, match="There is no job"):
        slurm_ids.look_up("8_[1-3:0]", to_cancel=True)


@pytest.mark.parametrize(
    ("task_id", "pattern", "name"),
    [
        ("7_2", "", "slurm-7_2.out"),
        ("7_2", "%x/%A_%3a.%j.%N.%u.100%%", "a %j/7_002.9.n-1.ada.100%"),
        ("9", "%A_%a", "9_4294967294"),
        ("9", "a\\%j", "a%j"),
    ],
)
def test_an_output_pattern_is_filled_in_as_slurm_does(task_id, pattern, name):
    task = Task(task_id, "9", "a %j", "ada", hostlist="n-[1-2]", workdir="/w", stdout=pattern)
    assert output_files(task) == [Path("/w", name)]


def watch(job, monkeypatch, *polls, accounted=(), step_killed=False):
    """Each poll is the tasks that Slurm has then, as their indices and states."""

    def task(index, state):
        (job.workdir / f"slurm-7_{index}.out").write_text(f"task {index}\n")
        times = {"start": str(index * 100), "end": str(index * 100 + 36), "status": "3:0"}
        where = {"hostlist": "a-1", "tres": "cpu=1,mem=500M,node=1", "workdir": str(job.workdir)}
        return Task(f"7_{index}", state=state, comment=job.comment, **times, **where)

    answers = iter(polls)
    monkeypatch.setattr(batch_script, "requeued_attempts", lambda *_: [])
    attempt = {"end": "9", "comment": job.comment, "state": "OUT_OF_MEMORY" if step_killed else "FAILED"}
    monkeypatch.setattr(settling, "list_attempts", lambda _: [SimpleNamespace(**attempt)])
    monkeypatch.setattr(batch_script, "queued_tasks", lambda _: [task(*each) for each in next(answers)])
    monkeypatch.setattr(batch_script, "accounted_tasks", lambda _: [task(*each) for each in accounted])
    monkeypatch.setattr(
        batch_script, "current_prices", lambda: {"a": {"cpus": 8, "memory_mib": 2000, "gpus": 0}}
    )
    batch_script.ScriptWatcher(job, {"hourly_usd": {"a": 4.0}}).run()
    return job.status["state"], job.status["exit_code"], job.output.read_text()


def test_a_failure_counts_though_slurm_forgets_it_and_tasks_pay_for_their_share(job, monkeypatch):
    ended = watch(job, monkeypatch, [(1, "FAILED"), (2, "RUNNING")], [(2, "COMPLETED")])
    assert ended == ("failed", 3, "task 1\ntask 2\n")
    assert (job.status["seconds"], job.status["hourly_usd"]) == (72, 1.0)


def test_a_script_whose_step_the_kernel_ended_ran_out_of_memory(job, monkeypatch):
    assert watch(job, monkeypatch, [(1, "FAILED")], step_killed=True)[:2] == ("out-of-memory", 137)


@pytest.mark.parametrize(("accounted", "state"), [([], "lost"), ([(1, "TIMEOUT")], "timeout")])
def test_a_task_whose_end_was_missed_is_never_taken_to_have_completed(job, monkeypatch, accounted, state):
    assert watch(job, monkeypatch, [(1, "RUNNING")], [(2, "COMPLETED")], accounted=accounted)[0] == state
