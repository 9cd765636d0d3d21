"""Whether a queued job that Slurm could run today would still fit the pools of an edited spec."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from hpcstack.catalog import find_type
from hpcstack.cluster.survey import Request
from hpcstack.node.protocol.cluster import ALL_POOLS
from hpcstack.node.slurm import Node
from hpcstack.spec.fleet import pool_name
from hpcstack.spec.models import Pool, Spec

# As the role `slurm` keeps them from jobs.
_SYSTEM_SHARE, _SCRATCH_SHARE = 0.05, 0.25


@dataclass(frozen=True)
class Capacity:
    """A pool at its largest, and what one of its nodes offers."""

    nodes: int
    cpus: int
    memory_mib: float
    gpus: int


def capacity_now(nodes: Iterable[Node]) -> dict[str, Capacity]:
    pools: dict[str, Capacity] = {}
    for node in nodes:
        name = pool_name(node.name)
        count = pools[name].nodes if name in pools else 0
        pools[name] = Capacity(count + 1, node.cpus, node.memory_mib, node.gpus)
    return pools


def capacity_after(nodes: Iterable[Node], before: Spec, after: Spec) -> dict[str, Capacity]:
    """Of the pools that stay. A type that the catalog lacks is taken to offer nothing."""
    pools = {}
    for name, node in {pool_name(node.name): node for node in nodes}.items():
        if not (new := after.pools.get(name)):
            continue
        old = before.pools.get(name, new)
        if new.instance_type == old.instance_type:
            cpus = node.cpus if new.smt == old.smt else node.cores * (node.threads_per_core if new.smt else 1)
            memory = node.memory_mib * (_job_share(new) / _job_share(old))
            pools[name] = Capacity(new.limit, cpus, memory, node.gpus)
        elif facts := find_type(after.provider.name, new.instance_type or ""):
            memory = facts.memory_gib * 1024 * _job_share(new)
            pools[name] = Capacity(new.limit, facts.cpus(new.smt), memory, facts.gpus)
    return pools


def _job_share(pool: Pool) -> float:
    return 1 - _SYSTEM_SHARE - (_SCRATCH_SHARE if "memory" in pool.scratch else 0)


def pools_in(partition: str, spec: Spec) -> list[str]:
    if partition == ALL_POOLS:
        return list(spec.pools) if len(spec.pools) > 1 else []
    return spec.partitions[partition].pools if partition in spec.partitions else [partition]


def fits(request: Request, pools: Mapping[str, Capacity], spec: Spec) -> bool:
    choices = [pools_in(name, spec) for name in request.partitions]
    return any(_fits_in(request, {n: pools[n] for n in names if n in pools}) for names in choices)


def _fits_in(request: Request, pools: Mapping[str, Capacity]) -> bool:
    # A node's one feature is the name of its pool.
    counts = {
        name: int(count or 0) for name, count in re.findall(r"([\w-]+)(?:\*(\d+))?", request.constraint)
    }
    usable = {
        name: replace(pool, nodes=pool.nodes - _excluded(request, name, pool))
        for name, pool in pools.items()
        if name in counts or not counts
        if pool.cpus >= request.cpus_per_node and pool.memory_mib >= request.memory_mib
        if pool.gpus >= request.gpus
    }
    for name, _, number in (node.rpartition("-") for node in request.required_nodes):
        if name not in usable or int(number) > pools[name].nodes:
            return False
    return (
        all((usable[name].nodes if name in usable else 0) >= count for name, count in counts.items())
        and sum(pool.nodes for pool in usable.values()) >= max(request.nodes, 1)
        and sum(pool.nodes * pool.cpus for pool in usable.values()) >= request.cpus
        and sum(pool.nodes * pool.gpus for pool in usable.values()) >= request.total_gpus
    )


def _excluded(request: Request, name: str, pool: Capacity) -> int:
    nodes = (node.rpartition("-") for node in request.excluded_nodes)
    return sum(prefix == name and int(number) <= pool.nodes for prefix, _, number in nodes)
