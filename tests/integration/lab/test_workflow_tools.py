"""Programs that drive Slurm themselves, with their default settings and as an ordinary user."""

import pytest

pytestmark = [pytest.mark.nodes, pytest.mark.slow]

SNAKEFILE = """
rule all:
    input: expand("{n}.square", n=[2, 3])
    output: "total"
    shell: "cat {input} | paste -sd+ > {output}"

rule square:
    output: "{n}.square"
    envmodules: "mpi"
    shell: "echo $(({wildcards.n} ** 2))@$SLURMD_NODENAME$MPICC > {output}"
"""
DASK = """
import socket
from dask.distributed import Client
from dask_jobqueue import SLURMCluster

if __name__ == "__main__":
    with SLURMCluster(cores=1, memory="1GB") as cluster, Client(cluster) as client:
        cluster.scale(jobs=2)
        client.wait_for_workers(2, timeout=200)
        squares = client.gather(client.map(pow, range(10), [2] * 10))
        print(sum(squares), *client.run(socket.gethostname).values())
"""


def test_snakemake_runs_a_workflow(site):
    site.pip_install("bob", "snakemake", "snakemake-executor-plugin-slurm")
    site.put("bob", "Snakefile", SNAKEFILE)
    site.as_user(
        "bob", "rm -f total *.square; . tools/bin/activate; snakemake --executor slurm -j 2 --use-envmodules"
    )
    parts = [part.split("@") for part in site.as_user("bob", "cat total").strip().split("+")]
    assert [square for square, _ in parts] == ["4", "9"]
    assert {where for _, where in parts} <= {"compute-1/usr/bin/mpicc", "compute-2/usr/bin/mpicc"}


def test_dask_gets_its_workers_from_slurm(site):
    site.pip_install("bob", "dask-jobqueue")
    site.put("bob", "workers.py", DASK)
    total, *hosts = site.as_user("bob", "tools/bin/python workers.py").split()
    assert total == "285" and len(hosts) == 2 and set(hosts) <= {"compute-1", "compute-2"}
    site.await_empty_queue()
