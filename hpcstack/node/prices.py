"""The prices that the pools have had, and the share of them that a job pays."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from hpcstack.node import slurm
from hpcstack.node.lines import append_entry, read_lines
from hpcstack.node.protocol import check_version, records
from hpcstack.node.protocol.accounting import (
    PRICES_NAME,
    SETTINGS_PATH,
    VERSION,
    AccountingSettings,
    NodePrice,
    PriceList,
    read_settings,
)
from hpcstack.node.sacct import parse_tres


def read_prices(settings: AccountingSettings) -> list[PriceList]:
    path = Path(settings["folder"], PRICES_NAME)
    lists: list[PriceList] = read_lines(path) if path.exists() else []
    for each in lists:
        check_version(each["version"], VERSION, path)
    return sorted(lists, key=lambda each: each["since"])


def find_share(resources: Mapping[str, float], nodes: Sequence[NodePrice]) -> float:
    """A job's largest share of its nodes' CPUs, memory or GPUs. Accounting has only the totals."""
    asked = (resources.get(name, 0) for name in ("cpu", "mem", "gres/gpu"))
    offered = map(sum, zip(*((node["cpus"], node["memory_mib"], node["gpus"]) for node in nodes)))
    return min(1.0, max(part / whole for part, whole in zip(asked, offered) if whole))


def current_prices() -> Mapping[str, NodePrice]:
    """By pool. Empty until an apply has set up accounting."""
    lists = read_prices(read_settings()) if SETTINGS_PATH.exists() else []
    return lists[-1]["pools"] if lists else {}


def find_node_share(resources: str, hostlist: str, prices: Mapping[str, NodePrice]) -> float:
    """From Slurm's words for a job. It pays for whole nodes where one of them is not known."""
    pools = [name.rpartition("-")[0] for name in slurm.expand_hostlist(hostlist)]
    if not (pools and resources and prices.keys() >= set(pools)):
        return 1
    return round(find_share(parse_tres(resources), [prices[pool] for pool in pools]), 6)


def note_prices(settings: AccountingSettings) -> None:
    facts = records.read_settings()["pools"]
    pools = {
        pool: NodePrice(
            hourly_usd=facts[pool].get("node_hourly_usd"),
            cpus=node.cpus,
            memory_mib=node.memory_mib,
            gpus=node.gpus,
        )
        for node in slurm.nodes()
        if (pool := node.name.rpartition("-")[0]) in facts
    }
    earlier = read_prices(settings)
    if not earlier or earlier[-1]["pools"] != pools:
        path = Path(settings["folder"], PRICES_NAME)
        append_entry(path, PriceList(version=VERSION, since=int(time.time()), pools=pools))
        path.chmod(0o644)
        print("Noted the pools' prices")
