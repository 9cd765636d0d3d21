"""Scratch on real nodes, through `hpcstack run`."""

import json
import shutil
import uuid

import pytest

from tests.support import ROOT
from tests.support.changes.lab import eventually

pytestmark = [pytest.mark.nodes, pytest.mark.slow]
IN_SCRATCH = 'cd "$HPCSTACK_SCRATCH" && '
WRITE = IN_SCRATCH + "echo result >out/$SLURMD_NODENAME"


@pytest.fixture
def run(lab, tmp_path):
    """The job's record and all that was printed."""

    def run(*options, status=0, **fields):
        job = {"version": 1, "name": "s", "ranks_per_node": 1, "scratch": {"outputs": ["out/"]}, **fields}
        (tmp_path / "job.yaml").write_text(json.dumps(job))
        done = lab.run("run", tmp_path / "job.yaml", "--json", *options, status=status, timeout=200)
        return json.loads(done.stdout), done.stderr

    return run


@pytest.fixture
def data(lab):
    path = f"/shared/{uuid.uuid4().hex}"
    lab.shell(f"echo data >{path}")
    return path


def test_the_sample_runs_and_its_second_run_finds_the_input_cached(lab, tmp_path):
    shutil.copytree(ROOT / "samples/scratch", tmp_path, dirs_exist_ok=True)
    lab.shell("rm -f /shared/table.txt")
    for word in ("staged to", "cached in"):
        assert f"is {word} memory [compute-1, compute-2]" in lab.run("run", tmp_path / "job.yaml").stdout
    assert len((tmp_path / "result.txt").read_text().splitlines()) == 10
    runs = lab.json("runs", "list")
    assert any({"stage", "unstage"} <= run["phases"].keys() for run in runs["runs"])


def test_slurm_does_not_give_jobs_the_memory_of_the_tier(lab):
    line = "sinfo -hN -n compute-1 -o %m; df -m --output=size /var/lib/hpcstack/scratch/memory | tail -n 1"
    jobs, tier, total = map(
        int, lab.shell(f"{line}; free -m | awk '/Mem/ {{print $2}}'", "compute-1").split()
    )
    assert 0.9 * total < jobs + tier < total


def test_a_later_job_prefers_the_node_with_its_input_but_does_not_wait_for_it(lab, run, data):
    def where(**fields):
        said = run(
            command="echo on $SLURMD_NODENAME. $HPCSTACK_SCRATCH", scratch={"inputs": [data]}, **fields
        )[1]
        return next(name for name in ("compute-1", "compute-2") if f"on {name}." in said)

    def occupy(options):
        job = lab.shell(f"sbatch --parsable -o /dev/null {options} --wrap 'sleep 300'").strip()
        eventually(lambda: lab.shell(f"squeue -h -j {job} -o %T").strip() == "RUNNING")
        return job

    job = occupy("-w compute-1 --exclusive")
    assert where() == "compute-2"
    lab.shell(f"scancel {job}; while squeue -h | grep -q .; do sleep 0.2; done")
    assert where() == "compute-2"
    # It has a free CPU, so it is asked for, but no memory.
    job = occupy("-w compute-2 -n 1 --mem=0")
    try:
        assert where() == "compute-1"
    finally:
        lab.shell(f"scancel {job}")


@pytest.mark.parametrize(
    ("ending", "fields", "status"),
    [
        ("exit 3", {}, 3),
        ("sleep 100", {"time_limit": "8s"}, 124),
        ("scancel $SLURM_JOB_ID; sleep 100", {}, 143),
    ],
)
def test_outputs_come_back_from_every_node_however_the_job_ends(run, tmp_path, ending, fields, status):
    run(script=f"srun bash -c '{WRITE}'; {ending}", nodes=2, download=["out"], status=status, **fields)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["compute-1", "compute-2"]


def test_a_node_is_not_idle_while_a_failed_jobs_outputs_are_fetched_from_it(lab, run):
    # Whoever holds the folder's lock makes the copy wait, as a large output would.
    wait = f"until test -e {(release := f'/shared/{uuid.uuid4().hex}')}; do sleep 0.2; done"
    hold = f"""sudo systemd-run --quiet --uid=hpc flock "$HPCSTACK_SCRATCH/../lock" sh -c '{wait}'"""
    held = 'while flock --nonblock "$HPCSTACK_SCRATCH/../lock" true; do sleep 0.1; done'
    record, _ = run("--detach", script=f"{WRITE}; {hold}; {held}; exit 3")
    try:
        eventually(lambda: lab.shell("squeue -h -t running -n hpcstack-scratch-save -o %N"), 120)
        (name,) = lab.shell("squeue -h -o %N").split()
        assert lab.shell(f"sinfo -hN -n {name} -o %T").split()[0] in ("mixed", "allocated")
        touched = lab.json("plan", "--replace", name)["jobs"]
        assert {job["name"]: job["fate"] for job in touched}[record["id"]] == "awaited"
    finally:
        lab.shell(f"touch {release}")
    lab.run("logs", record["id"], "--follow", status=None)
    assert lab.shell(f"cat {record['workdir']}/out/{name}") == "result\n"
    eventually(lambda: not lab.shell("squeue -h"))
    assert "hpcstack-scratch-save" not in {each["app"] for each in lab.json("runs", "list")["runs"]}


def test_a_failed_copy_fails_the_job_and_the_output_can_still_be_had(lab, run):
    record, said = run(command=f"mkdir -m 500 out; {WRITE}", after="echo reached", status=1)
    assert (record["step"], "reached" in said) == ("unstage", False)
    name = record["detail"].split("Its outputs on ")[1].split()[0]
    folder = lab.shell("hpcstack-scratch status", name).split()[-1]
    out = f"{record['workdir']}/out"
    assert lab.shell(f"chmod 700 {out}; hpcstack-scratch save {folder} >&2; cat {out}/*", name) == "result\n"


def test_two_nodes_that_write_one_name_fail_the_job_and_lose_nothing(run, tmp_path):
    run(command=IN_SCRATCH + "echo $SLURMD_NODENAME >out/log", nodes=2, download=["out"], status=1)
    assert sorted(path.read_text() for path in (tmp_path / "out").iterdir()) == ["compute-1\n", "compute-2\n"]


def test_a_user_gets_a_copy_of_their_own_and_cannot_open_anothers(lab, run, data, tmp_path):
    command = 'echo "copy $(readlink -f $HPCSTACK_SCRATCH/*)"'
    said = run(command=command, nodes=2, scratch={"inputs": [data]})[1]
    copies = " ".join(line.split()[1] for line in said.splitlines() if line.startswith("copy "))
    assert "Permission denied" in lab.as_user("bob", f"srun -w compute-1 sh -c 'cat {copies}'", status=1)
    config = tmp_path / "config"
    config.write_text(f"IdentityFile {lab.key('bob')}\n{(lab.folder / 'ssh_config').read_text()}")
    bob = type(lab)(tmp_path, {"HPCSTACK_SSH_CONFIG": str(config)})
    assert (
        "is staged to memory [compute-1, compute-2]"
        in bob.run("run", "job.yaml", "--host", "bob@lab-head").stdout
    )
    job = {"version": 1, "name": "s", "command": f"{WRITE}; exit 3", "ranks_per_node": 1, "download": ["out"]}
    (tmp_path / "job.yaml").write_text(json.dumps(job | {"scratch": {"outputs": ["out/"]}}))
    bob.run("run", "job.yaml", "--host", "bob@lab-head", status=3)
    assert [path.read_text() for path in (tmp_path / "out").iterdir()] == ["result\n"]
