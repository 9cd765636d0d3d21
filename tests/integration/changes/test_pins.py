"""Package versions on a real cluster."""

import shlex
from pathlib import Path

import pytest
import yaml

from hpcstack.files import asset
from tests.support.changes.lab import NODES

pytestmark = [pytest.mark.nodes, pytest.mark.slow]


@pytest.fixture
def lock(lab):
    path = lab.spec.with_suffix(".lock")
    before = path.read_text()
    yield path
    path.write_text(before)


def pins(lock):
    return yaml.safe_load(lock.read_text())["packages"]["debian-13/host"]


def versions(lab, *packages):
    line = f"dpkg-query -Wf '${{Version}} ' {' '.join(packages)}"
    return {version for node in NODES for version in lab.as_user("ada", line, node).split()}


def as_root(lab, script, node="head", status=0):
    return lab.as_user("ada", f"sudo bash -ec {shlex.quote(script)}", node, status=status)


def test_the_lock_has_the_versions_of_mpi_slurm_and_munge(lab, lock):
    assert list(pins(lock)) == [
        "libopenmpi-dev",
        "munge",
        "openmpi-bin",
        "slurm-client",
        "slurmctld",
        "slurmd",
    ]
    assert all(versions(lab, name) == {version} for name, version in pins(lock).items())


def test_a_newer_package_waits_for_lock_update_and_an_older_lock_brings_the_old_one_back(lab, lock):
    before, old = lock.read_text(), pins(lock)["munge"]
    source = "/etc/apt/sources.list.d/newer.list"
    as_root(lab, Path(__file__).with_name("newer_munge.sh").read_text())
    try:
        for node in NODES:
            as_root(lab, f"echo 'deb [trusted=yes] file:/shared/repository ./' > {source}", node)
        assert "munge" not in as_root(lab, "apt-get -qq update; apt-get -s dist-upgrade", "compute-1")
        assert lab.json("apply", "--yes")["changed_tasks"] == 0

        daemon = as_root(lab, "pgrep -x munged")
        lab.run("lock", "--update")
        lab.apply()
        assert versions(lab, "munge", "libmunge2") == {pins(lock)["munge"]} == {f"{old}+new1"}
        assert as_root(lab, "pgrep -x munged") != daemon

        lock.write_text(before)
        lab.apply()
        assert versions(lab, "munge", "libmunge2") == {old}
    finally:
        for node in NODES:
            as_root(lab, f"rm -rf {source} /shared/repository", node)


def test_a_pin_that_cannot_be_had_fails_and_nothing_drifts(lab, lock):
    old = pins(lock)["munge"]
    lock.write_text(lock.read_text().replace(f"munge: {old}", "munge: 0.5.1-1"))
    printed = " ".join(lab.apply(status=1).stderr.split())
    assert "pins munge at 0.5.1-1, which the repository no longer has" in printed
    assert "hpcstack lock --update" in printed
    assert (versions(lab, "munge"), pins(lock)["munge"]) == ({old}, "0.5.1-1")


@pytest.mark.parametrize("script", ["preinst", "postinst"])
def test_an_installation_that_was_killed_is_finished_by_the_next_run(lab, script):
    interrupted = f"set -- {script}\n" + Path(__file__).with_name("killed_install.sh").read_text()
    installer = shlex.join(["bash", "-c", asset("ansible_roles/packages/files/apt.sh").read_text()])
    try:
        as_root(lab, interrupted, "compute-1")
        assert "victim" in as_root(lab, "dpkg --audit", "compute-1")
        assert as_root(lab, f"{installer} install 60 munge; dpkg --audit; hello", "compute-1") == (
            "changed\nHello, world!\n"
        )
    finally:
        tidy = "rm /etc/apt/sources.list.d/victim.list; dpkg --force-all --purge victim hello; rm /run/killed"
        as_root(lab, tidy, "compute-1")
