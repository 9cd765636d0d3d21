"""Hosts that the user has already, reached over SSH."""

import re
from collections.abc import Iterator
from ipaddress import IPv4Address
from pathlib import PurePosixPath
from typing import Any, get_args

from hpcstack.providers.base import Capabilities, Group, Layout, Provider, Verified
from hpcstack.spec.lock import Lock
from hpcstack.spec.models import HEAD, LOGIN, Egress, Machine, Pool, Spec, System
from hpcstack.spec.problems import KeyPath, Problem

_SOURCE_HINT = "Give an NFS export as SERVER:/PATH, or a /PATH that is shared on every host already."


class Existing(Provider):
    name = "existing"
    title = "existing hosts"
    capabilities = Capabilities(
        systems=get_args(System),
        fields=frozenset({"provider.user", "host", "hosts", "network.cidr", "storage.id"}),
        required=frozenset({"provider.user", "host", "hosts"}),
        fabrics=("tcp", "infiniband", "rdma"),
        storage=("nfs", "managed"),
        egress=(),
        billed=False,
    )
    terraform_providers = ()
    verified = Verified(
        "run",
        {
            "validated": ("nfs", "network.cidr"),
            "written": ("debian-12", "ubuntu-22.04", "ubuntu-24.04", "rocky-9", "infiniband", "rdma"),
        },
    )

    def rules(self, spec: Spec) -> Iterator[Problem]:
        yield from _check_hosts(spec)
        yield from _check_sources(spec)

    def group(self, spec: Spec, machine: Machine, egress: Egress) -> Group:
        return Group(
            fabric=machine.fabric if isinstance(machine, Pool) and machine.fabric != "auto" else "tcp"
        )

    def left_behind(self, spec: Spec) -> list[str]:
        places = [v.id or f"{spec.head.host}:{spec.mount_of(name)}" for name, v in spec.storage.items()]
        return [
            f"No data was deleted. It is still in {', '.join(places)}.",
            "The hosts keep their packages, mounts, exports, new host names and the account hpc.",
            "On each host that answered, Slurm is stopped and the cluster's keys no longer log in. "
            "On one that was down, run `sudo systemctl disable --now slurmd` (on the head, slurmctld).",
        ]

    def settings(self, spec: Spec, lock: Lock, layout: Layout) -> dict[str, Any]:
        # The default range is for networks that hpcstack makes, and says nothing about this one.
        return {"user": spec.provider.user, "use_cidr": "cidr" in spec.network.model_fields_set}


def _listed_hosts(spec: Spec) -> Iterator[tuple[KeyPath, str, str]]:
    for name, machine in spec.non_pool_machines.items():
        if machine.host:
            yield (name, "host"), name, machine.host
    for name, pool in spec.pools.items():
        for index, host in enumerate(pool.hosts):
            yield ("pools", name, "hosts", index), f"{name}-{index + 1}", host


def _check_hosts(spec: Spec) -> Iterator[Problem]:
    owners: dict[str, str] = {}
    for path, node, host in _listed_hosts(spec):
        if (owner := owners.setdefault(host.rstrip("."), node)) != node:
            hint = "The head runs no jobs." if owner == HEAD and node != LOGIN else "List each host once."
            yield Problem("host-duplicate", path, f"{host} is {owner} already.", hint)
        if re.fullmatch(r"[\d.]+", host):
            try:
                IPv4Address(host)
            except ValueError:
                # SSH would read 010.0.0.1 as octal and 10.1 as 10.0.0.1, and reach another machine.
                hint = "Write four numbers from 0 to 255, with no zeros in front."
                yield Problem("host-address", path, f"{host} is not an IPv4 address.", hint)


def _check_sources(spec: Spec) -> Iterator[Problem]:
    for name, volume in spec.storage.items():
        path, mount = ("storage", name, "id"), PurePosixPath(spec.mount_of(name))
        if volume.kind != "managed":
            continue
        if not volume.id:
            message = "On existing hosts, managed storage is a file system that you have, so it needs an id."
            yield Problem("storage-source", path, message, _SOURCE_HINT)
        elif not re.fullmatch(r"(?:[\w.-]+:)?/.*", volume.id) or ".." in volume.id.split("/"):
            yield Problem("storage-source", path, f"{volume.id} is not an export or a path.", _SOURCE_HINT)
        elif (source := PurePosixPath(volume.id)) != mount and source.is_relative_to(mount):
            message = f"Mounting at {mount} would hide {source}."
            yield Problem("storage-source", path, message, f"Set mount to {source}, or to another folder.")


PROVIDER: Provider = Existing()
