"""Jobs in containers and with modules, as an ordinary user runs them."""

import shlex
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from hpcstack.local.image import ensure_image
from hpcstack.local.users import as_root
from tests.support import ROOT
from tests.support.changes.lab import eventually

pytestmark = [pytest.mark.nodes, pytest.mark.slow]

IMAGES = "/shared/home/bob/images"
ACROSS = "nodes 2\nranks 2\n"
MAKING = "Making an image"
REGISTRY = "version: 0.1\nstorage: {inmemory: {}}\nhttp: {addr: '127.0.0.1:5055'}\n"


@pytest.fixture(scope="module")
def images(lab):
    """Small images of the heat solver with each MPI, and the root file systems that they were made of."""
    for path in (
        ROOT / "samples/heat/heat.c",
        ROOT / "benchmarks/rootfs.sh",
        Path(__file__).with_name("push.py"),
    ):
        command = lab.ssh("bob", f"mkdir -p {IMAGES} && cat > {IMAGES}/{path.name}")
        subprocess.run(command, input=path.read_bytes(), check=True, timeout=60)
    for mpi in ("openmpi", "mpich"):
        make = f"mpicc.{mpi} -O2 heat.c -o heat -lm && bash rootfs.sh {mpi} heat"
        lab.as_user("bob", f"cd {IMAGES}; test -e {mpi}.sif || ({make} && apptainer build {mpi}.sif {mpi})")


@contextmanager
def registry(lab):
    serve = f'echo "{REGISTRY}" > registry.yml; docker-registry serve registry.yml >/dev/null 2>&1 & echo $!'
    pid = lab.as_user("bob", serve).strip()
    try:
        eventually(lambda: lab.as_user("bob", "ss -Hlt sport = 5055"))
        yield
    finally:
        lab.as_user("bob", f"kill {pid}")


def test_the_sample_is_built_once_and_runs_across_nodes(lab, bob):
    """The nodes' own Debian 13 takes the place of the one in a public registry."""
    root = ensure_image("debian-13") / "root"
    unpack = shlex.join(map(str, lab.ssh("bob", "mkdir -p /shared/debian && tar -x -C /shared/debian")))
    with as_root() as privileged:
        pack = shlex.join(map(str, [*privileged, "tar", "-c", "-C", root, "--exclude=./dev/*", "."]))
        subprocess.run(f"{pack} | {unpack}", shell=True, check=True, timeout=600)
    sample, header = (bob.folder / "heat.def").read_text(), "Bootstrap: docker\nFrom: debian:13\n"
    assert header in sample
    local = sample.replace(header, "Bootstrap: localimage\nFrom: /shared/debian\n")
    (bob.folder / "heat.def").write_text(local)
    assert ACROSS in bob.submit("container.yaml")
    assert "check passed" in (bob.folder / "result.txt").read_text()
    again = bob.submit("container.yaml")
    assert ACROSS in again
    assert MAKING not in again


def test_a_sif_file_is_uploaded_once_and_runs_across_nodes(lab, bob, images):
    with (bob.folder / "my heat.sif").open("wb") as file:
        subprocess.run(lab.ssh("bob", f"cat {IMAGES}/openmpi.sif"), stdout=file, check=True, timeout=300)
    for _ in range(2):
        assert ACROSS in bob.job(container="my heat.sif", command="heat 64", after="! ls -A | grep sif")


def test_an_image_from_a_registry_runs_across_nodes_and_outlives_the_registry(lab, bob, images):
    job = {"container": "docker://127.0.0.1:5055/heat:1", "command": "heat 64"}
    with registry(lab):
        lab.as_user("bob", f"cd {IMAGES} && tar -C openmpi -cf layer.tar . && python3 push.py layer.tar heat")
        assert ACROSS in bob.job(**job)
        missing = bob.job(status=1, container="docker://127.0.0.1:5055/heat:2", command="heat 64")
    assert "could not make an image from docker://127.0.0.1:5055/heat:2" in missing
    assert ACROSS in bob.job(**job)


def test_a_definition_from_windows_is_built_again_when_a_file_of_its_changes(bob, images):
    text = f"\ufeffBootstrap: localimage\nFrom: {IMAGES}/openmpi\n"
    text += "%files\n word /opt/word\n%post\n id -u >/opt/id\n"
    (bob.folder / "word.def").write_text(text, newline="\r\n")
    assert "Add it to `upload`" in bob.job(status=1, container="word.def", command="true")
    for word in ("one", "two"):
        (bob.folder / "word").write_text(word)
        output = bob.job(container="word.def", upload=["word"], command="cat /opt/word /opt/id; heat 64")
        assert f"{word}0\n" in output
        assert ACROSS in output


def test_mpich_inside_and_open_mpi_outside_is_refused_before_any_rank_starts(bob, images):
    job = {"container": f"{IMAGES}/mpich.sif", "command": "heat 64"}
    output = bob.job(status=1, **job)
    assert "The image has MPICH" in output
    assert "this cluster has Open MPI" in output
    assert "ranks 1" not in output
    assert "ranks 1" in bob.job(nodes=1, **job)


def test_a_library_of_the_right_family_that_misses_the_launcher_is_caught_by_the_trial(bob, images):
    """MPICH under Open MPI's file name stands for one: it is real, and does not hear this launcher."""
    rename = 'cd "$APPTAINER_ROOTFS"/usr/lib/*-linux-gnu && mv libmpich.so.12 libmpi.so.40'
    text = f"Bootstrap: localimage\nFrom: {IMAGES}/mpich\n%setup\n{rename}\n"
    (bob.folder / "deaf.def").write_text(text)
    output = bob.job(status=1, container="deaf.def", command="heat 64")
    assert "of 2 processes, each saw 1" in output
    assert "ranks 1" not in output


def test_lone_ranks_in_an_image_fail_the_job_even_without_the_trial(bob, images):
    job = {
        "container": f"{IMAGES}/mpich.sif",
        "command": "heat 64",
        "env": {"HPCSTACK_CONTAINER_CHECK": "no"},
    }
    output = bob.job(status=1, **job)
    assert "did not form one MPI world" in output.partition("failed in its command step")[2]
    assert "ranks 1" not in output


@pytest.mark.parametrize("launcher", ["srun", "mpiexec"])
def test_ranks_on_one_node_pass_large_messages_through_shared_memory(bob, images, launcher):
    env = {"OMPI_MCA_btl": "self,vader", "HPCSTACK_LAUNCHER": launcher}
    job = {"container": f"{IMAGES}/openmpi.sif", "command": "heat 5000 3", "env": env}
    assert "nodes 1\nranks 2\n" in bob.job(nodes=1, ranks_per_node=2, **job)


def test_steps_see_shared_storage_the_nodes_mpi_settings_and_the_jobs_own_text(bob, images):
    inside = 'test -d /.singularity.d -a -d /shared/spack; echo "$(id -un) $OMPI_MCA_pml $TEXT"'
    steps = dict.fromkeys(("build", "before", "command", "after"), inside)
    output = bob.job(container=f"{IMAGES}/openmpi.sif", env={"TEXT": "$(id) `id`"}, **steps)
    assert output.count("bob ob1 $(id) `id`\n") == 5


def test_a_function_from_setup_reaches_bash_in_an_image(bob, images):
    inside = f"hpcstack-container exec {IMAGES}/openmpi.sif bash -c greet"
    assert bob.job(setup="greet() { echo hello; }", command=inside).count("hello\n") == 2


def test_ranks_read_staged_inputs_and_their_outputs_come_back(bob, images):
    (bob.folder / "mesh").write_text("points\n")
    output = bob.job(
        container=f"{IMAGES}/openmpi.sif",
        upload=["mesh"],
        scratch={"inputs": ["mesh"], "outputs": ["out.*"]},
        command='cd "$HPCSTACK_SCRATCH"; test -d /.singularity.d && cat mesh >out.$SLURM_PROCID',
        after="cat out.0 out.1",
    )
    assert "points\npoints\n" in output


def test_a_node_with_an_rdma_device_lends_its_verbs_and_libfabric(lab, images):
    """The device is an empty file, so this shows which libraries load, and no transfer."""
    lab.shell("sudo mkdir /dev/infiniband && sudo touch /dev/infiniband/uverbs0")
    try:
        line = "LD_PRELOAD=libfabric.so.1:libibverbs.so.1 cat /proc/self/maps"
        maps = lab.as_user("bob", f"hpcstack-container exec {IMAGES}/mpich.sif sh -c '{line}'")
    finally:
        lab.shell("sudo rm -r /dev/infiniband")
    assert "/.singularity.d/libs/libfabric.so.1" in maps
    assert "/.singularity.d/libs/libibverbs.so.1" in maps
    assert "/.singularity.d/libs/libc.so" not in maps


def test_modules_of_both_stacks_load_in_setup_and_reach_the_ranks(lab, bob):
    module = "#%%Module\\nsetenv FFTW_ROOT /there\\n"
    lab.shell(f"cd /shared/spack/modules && mkdir -p fftw && printf '{module}' > fftw/3.3.10-abcdefg")
    output = bob.job(setup="module load EESSI/2023.06 fftw", command="echo $EESSI_VERSION $FFTW_ROOT")
    assert output.count("2023.06 /there\n") == 2
    assert "unknown" in bob.job(status=1, setup="module load nothing", command="true")


def test_spack_is_told_to_build_on_the_clusters_mpi(lab, bob):
    packages = yaml.safe_load(lab.shell("cat /etc/spack/packages.yaml", "compute-1"))["packages"]
    version = lab.shell("mpirun --version").split()[3]
    assert packages["openmpi"]["externals"] == [{"spec": f"openmpi@{version}", "prefix": "/usr"}]
    assert "shell support in /shared/spack: load x" in bob.job(setup="spack load x", command="true")


def test_a_second_apply_changes_nothing(lab):
    assert lab.json("apply", "--yes", "--full")["changed_tasks"] == 0
