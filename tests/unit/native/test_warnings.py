"""All of native/ builds without a warning.

Nodes build it without -Werror: a new warning from a compiler that we have not seen must not fail an apply.
"""

import subprocess

import pytest

from tests.support import ROOT
from tests.support.library.rig import SOURCES, WARNINGS

NATIVE = ROOT / "native"
PLAIN = {
    "finalize.c": ["-shared", "-fPIC"],
    "weigh.c": ["-fopenmp"],
    "probes/container.c": ["-shared", "-fPIC", "-nostdlib", "-fno-stack-protector"],
}


def build(*command, folder=NATIVE):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_no_source_is_left_out():
    sources = {path for pattern in ("*.c", "*.f90") for path in NATIVE.rglob(pattern)}
    alone = {path for path in sources if path.parent not in (SOURCES, NATIVE / "meter")}
    assert alone == {NATIVE / name for name in (*PLAIN, "probes/health.c")}
    assert {path.name for path in (NATIVE / "meter").glob("*.c")} == {
        "containment.c",
        "meter.c",
        "waits.c",
        "world.c",
    }


@pytest.mark.parametrize("source", PLAIN)
def test_a_program_without_mpi_builds(source, tmp_path):
    build("gcc", "-O2", *WARNINGS, *PLAIN[source], source, "-o", tmp_path / "built")


def test_the_meter_builds(tmp_path):
    build("bash", "build.sh", "24.11.5", tmp_path, *WARNINGS, folder=NATIVE / "meter")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["containment.so", "meter.so", "waits.so"]


def test_the_fortran_module_builds(tmp_path):
    build(
        "gfortran", "-O1", *WARNINGS, "-J", tmp_path, "-c", SOURCES / "hpcstack.f90", "-o", tmp_path / "built"
    )


@pytest.mark.parametrize("name", ["openmpi", "mpich"])
def test_the_library_and_the_health_probe_build_with_each_mpi(name, request, tmp_path):
    mpi = request.getfixturevalue(name)  # It builds the library with WARNINGS.
    mpi.check(
        [mpi.prefix / "bin/mpicc", "-O1", *WARNINGS, "probes/health.c", "-o", tmp_path / "probe"], NATIVE
    )
    assert (mpi.built / "libhpcstack.so.1").is_file() and (tmp_path / "probe").is_file()
