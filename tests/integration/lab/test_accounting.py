"""The history outlives faults, and nothing depends on the database being up."""

import pytest

from tests.support.changes.lab import eventually
from tests.support.lab.site import PROJECTS, SLURM, USD_PER_NODE_HOUR

pytestmark = [pytest.mark.nodes, pytest.mark.slow]


def has_history(site, name):
    columns = "-o JobName%30,User,State,MaxRSS"
    return f"{name}|bob|COMPLETED" in site.shell(f"sacct -aDnP -S 2000-01-01 {columns}")


def test_jobs_run_while_the_database_is_down_and_are_accounted_afterwards(site):
    site.shell("sudo systemctl stop slurmdbd hpcstack-database && sudo systemctl restart slurmctld")
    try:
        eventually(lambda: "is UP" in site.shell("scontrol ping || true"))
        job = site.as_user("bob", "sbatch --parsable --wait -J unseen --wrap true").strip()
        assert "Invalid account" in site.as_user("cy", "sbatch -A genome --wrap true", status=1)
        eventually(lambda: any(run["job"] == "unseen" for run in site.json("runs", "list")["runs"]))
        assert "accounting" in site.run("spend", status=1).stderr
    finally:
        site.shell("sudo systemctl start slurmdbd")
    eventually(lambda: "COMPLETED" in site.shell(f"sacct -anX -j {job} || true"))


def test_a_pool_grows_though_the_database_cannot_start(site):
    launcher = "/usr/local/lib/hpcstack/start-database"
    site.shell(f"sudo chmod -x {launcher} && sudo systemctl stop slurmdbd hpcstack-database")
    try:
        site.edit(pools={"compute": {"count": 3, "price": USD_PER_NODE_HOUR, "max_time": "48h"}}).apply()
        assert site.as_user("bob", "srun -w compute-3 hostname") == "compute-3\n"
    finally:
        site.shell(f"sudo chmod +x {launcher} && sudo systemctl restart hpcstack-database slurmdbd")
        site.edit().apply()


def test_a_database_that_is_killed_comes_back(site):
    site.shell("sudo systemctl kill --signal=KILL hpcstack-database")
    job = site.submit("bob", "", "true")
    eventually(lambda: "COMPLETED" in site.shell(f"sacct -anX -j {job} || true"))


@pytest.mark.parametrize("setting", [{"KillWait": "soon"}, {"SchedulerType": "sched/none"}])
def test_a_setting_that_slurm_refuses_leaves_the_controller_as_it_was(site, setting):
    look = "systemctl show slurmctld -P MainPID; sha256sum /etc/slurm/slurm.conf"
    before = site.shell(look)
    refusal = site.edit(slurm=SLURM | {"settings": setting}).apply(status=1).stderr
    assert "Slurm refuses slurm.settings" in refusal and next(iter(setting.values())) in refusal
    assert site.shell(look) == before
    site.as_user("bob", "sbatch --wait --wrap true")
    site.edit().apply()
    assert site.shell("cat /var/tmp/set-up") == "head\n"


def test_start_does_not_repeat_an_apply_that_failed_and_has_been_undone(site):
    site.edit(slurm=SLURM | {"settings": {"KillWait": "soon"}}).apply(status=1)
    site.edit().run("stop", "--yes")
    assert "Run `hpcstack apply --start`" in site.run("start", "--yes", status=1).stderr
    site.apply("--start")


def test_nodes_that_a_prolog_drained_come_back_once_it_is_mended(site):
    (site.folder / "prolog.sh").write_text("mkdri /tmp/typo\n")
    assert "`journalctl -u slurmd` on the node" in site.apply(status=1).stderr
    site.edit().apply()
    site.as_user("bob", "sbatch --wait -N 2 --wrap true")


def test_a_partition_is_not_taken_from_a_job_that_waits_in_it(site):
    site.submit("bob", "-H -p debug -t 20", "true")
    for partitions in ({}, {"debug": {"pools": ["compute"], "max_time": "10m"}}):
        assert "partitions.debug" in site.edit(partitions=partitions).apply(status=1).stderr


def test_the_history_outlives_a_new_head_and_kept_storage_and_returns_from_a_backup(site):
    site.accounted(site.submit("bob", "-J remembered", "true"))
    site.apply("--replace", "head")
    assert has_history(site, "remembered")
    site.run("destroy", "--yes", "--keep-storage")
    site.apply()
    assert has_history(site, "remembered")
    site.accounted(latest := site.submit("bob", "-J latest", "true"))
    site.run("destroy", "--yes")
    site.apply()
    site.accounted(site.submit("bob", "-J rebuilt", "true"))
    assert not has_history(site, "remembered")
    dump = "sudo sh -c 'hpcstack-node accounting dump && zcat /shared/.hpcstack/*/accounting/history.sql.gz'"
    assert "remembered" not in site.shell(f"sleep 2; {dump}")
    for _ in range(2):
        site.run("backup", "restore", "--yes")
        assert "remembered" in site.shell(dump)
        assert all(has_history(site, name) for name in ("remembered", "latest", "rebuilt"))
        assert site.shell("sacct -aDnP -S 2000-01-01 --name latest -o JobName").split() == [
            "latest",
            "batch",
            "extern",
        ]
    assert int(job := site.submit("bob", "", "true")) > int(latest)
    assert site.accounted(job, "Account") == "genome"
    assert len({site.shell("sha256sum /etc/slurm/slurm.conf", node) for node in ("head", "compute-1")}) == 1


def test_a_database_that_is_lost_is_made_anew_from_its_dump_and_no_money_is_counted_twice(site):
    site.edit(projects=PROJECTS | {"frugal": {"users": ["cy"], "budget": {"monthly": 100}}}).apply()
    site.accounted(site.submit("cy", "-J paid --exclusive -t 1", "sleep 20"))
    site.accounted(site.submit("bob", "-J dumped", "true"))
    (before,) = site.json("spend")["budgets"]
    assert before["used_usd"] > 0.15
    lose = "hpcstack-node accounting dump; systemctl stop slurmctld slurmdbd hpcstack-database"
    site.shell(f"sudo sh -ec '{lose}; rm -r /shared/.hpcstack/*/accounting/database'")
    site.apply("--full")
    assert has_history(site, "dumped")
    (after,) = site.json("spend")["budgets"]
    assert after == before | {"used_usd": pytest.approx(before["used_usd"], abs=0.03)}
    assert site.accounted(site.submit("bob", "", "true"), "Account") == "genome"
    site.edit().apply()


def test_what_a_project_spent_this_month_counts_against_its_budget_in_a_rebuilt_cluster(site):
    site.run("destroy", "--yes", "--allow-data-loss")
    site.apply()
    seconds = int(site.accounted(site.submit("cy", "--exclusive -t 1", "sleep 45"), "ElapsedRaw"))
    site.run("destroy", "--yes")
    site.apply()
    for step in (
        ["backup", "restore", "--yes"],
        ["backup", "restore", "--yes"],
        ["apply", "--yes", "--full"],
    ):
        site.run(*step)
        (budget,) = site.json("spend")["budgets"]
        assert budget["monthly_usd"] == 1
        assert budget["used_usd"] == pytest.approx(seconds * USD_PER_NODE_HOUR / 3600, abs=0.001)
    job = site.submit("cy", "--exclusive -t 1", "true")
    left = f"frugal has ${1 - budget['used_usd']:.2f} of $1.00 left this month"
    eventually(lambda: left in site.as_user("cy", "hpcstack-spend"))
    # A month passes.
    earlier = "SET time_start = time_start - 32 * 86400, time_end = time_end - 32 * 86400 WHERE time_end > 0"
    client = "sudo mariadb --no-defaults --socket=/run/hpcstack-database/socket slurm_acct_db"
    site.shell(f"{client} -e 'UPDATE hpcstack_job_table {earlier}'")
    site.shell(
        """sudo sh -c 'sed -i -E "s/(month.: )[0-9]+/\\11/" /shared/.hpcstack/*/*/restored-use.jsonl'"""
    )
    assert site.accounted(job) == "COMPLETED"
