"""Bringing the records in a head's journal into the user's store."""

import json
from collections import Counter
from contextlib import suppress
from typing import Any

from hpcstack.economics.pricing import node_hourly
from hpcstack.errors import HpcstackError
from hpcstack.jobs.head import Head
from hpcstack.providers import get_provider
from hpcstack.providers.base import Layout
from hpcstack.runs import store
from hpcstack.runs.run import Run, paid_seconds, type_name
from hpcstack.spec.models import Spec
from hpcstack.tools.inventory import CLUSTER_USER
from hpcstack.tools.ssh import Ssh

VERSION = 1
_MOMENT = 5
_PHASES = (
    "upload",
    "build",
    "setup",
    "container",
    "stage",
    "weigh",
    "before",
    "command",
    "script",
    "after",
    "unstage",
)


def describe_pools(spec: Spec, layout: Layout | None = None) -> dict[str, dict[str, Any]]:
    """What the head notes in the record of each job, by pool."""
    groups = (layout or get_provider(spec.provider.name).layout(spec)).groups
    return {
        name: {
            "cluster": spec.name,
            "provider": spec.provider.name,
            "region": spec.provider.region,
            "instance_type": type_name(pool.instance_type, spec.provider.name, name),
            "market": pool.market,
            "fabric": groups[name].fabric,
            "node_hourly_usd": node_hourly(spec, name),
        }
        for name, pool in spec.pools.items()
    }


def sync(source: Ssh | Head) -> int:
    """Returns how many records were new."""
    head, added = Head(source) if isinstance(source, Ssh) else source, 0
    while True:
        answer = head.journal(store.journal_positions())
        if not answer["lines"]:
            return added
        runs = filter(None, map(parse_entry, answer["lines"]))
        added += store.add_runs(runs, (answer["journal"], answer["position"]))
        if not answer["more"]:
            return added


def parse_entry(line: str) -> Run | None:
    """None for a line that a crash cut short, which the head has then written again."""
    try:
        entry = json.loads(line)
    except ValueError:
        return None
    if entry["version"] != VERSION:
        raise HpcstackError(
            "The cluster's run records were written by a newer hpcstack.", "Upgrade this one."
        )
    price = entry.get("node_hourly_usd")
    facts = {"instance_type": type_name(None, "unknown", entry["pool"])} | entry
    facts |= {
        "app": entry["job"] or "unnamed",
        "project": entry.get("project") or None,
        "hourly_usd": price and price * entry["nodes"],
        "phases": {"queue": max(0, entry["started_at"] - entry["submitted_at"])},
    }
    if "node_seconds" in entry and entry["outcome"] == "completed":
        facts["outcome"] = "cancelled"  # One part ended well. Only the supervisor knows that all did.
    # The job's own user wrote this part. Where it makes no sense, the record stands without it.
    with suppress(ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError):
        if not _outrun(facts):
            return _priced(facts | _said(facts))
        if facts["seconds"] <= _MOMENT:
            return None
        facts["outcome"] = "cancelled"
    with suppress(ValueError):  # One odd line must not hold up all that come after it.
        return _priced(facts)
    return None


def _outrun(facts: dict[str, Any]) -> bool:
    """Whether the job waited in several pools, and another started it first."""
    partition = facts.get("partition", facts["pool"])
    return bool(dict(json.loads(facts["said"]["about.json"])).get("partition", partition) != partition)


def _said(facts: dict[str, Any]) -> dict[str, Any]:
    said = facts["said"]
    about, phases = json.loads(said["about.json"]), dict(facts["phases"])
    for name, microseconds in map(str.split, said["phases"].splitlines()):
        if name in _PHASES:
            phases[name] = round(phases.get(name, 0) + int(microseconds) / 1e6, 3)
    fields = {name: about[name] for name in ("app", "size", "params", "container")} | {"phases": phases}
    fields["gpus_per_node"] = about.get("gpus_per_node")
    # What `run` printed leaves out the login shell's start. It stands if the nodes' own figure bears it out.
    if said["outcome"] and 0 <= facts["seconds"] - (own := int(said["outcome"].split()[2]) / 1e6) <= 2:
        fields["seconds"] = own
        if "node_seconds" in facts:
            fields["node_seconds"] = facts["node_seconds"] * own / (facts["seconds"] or 1)
    if span := about.get("span"):
        nodes = [span[pool] for pool in Counter(facts["pools"]).elements()]
        prices = [node["hourly_usd"] for node in nodes]
        fields["ranks"] = sum(node["ranks"] for node in nodes)
        about["hourly_usd"] = None if None in prices else sum(prices)
    if facts["outcome"] == "cancelled" and said["stop"] == "timeout":
        fields["outcome"] = "timeout"
    if "node_seconds" in facts:
        summary = json.loads(said["recovery.json"])
        fields["recoveries"] = summary["recoveries"]
        if "state" in summary:
            fields |= {"outcome": summary["state"], "exit_code": summary["exit_code"]}
    # Others pay the price that the last apply left on the head, so that nobody sets their own spend.
    if facts["user"] == CLUSTER_USER and about["hourly_usd"] is not None:
        fields["hourly_usd"] = about["hourly_usd"]
    return fields


def _priced(fields: dict[str, Any]) -> Run:
    run = Run(**fields)
    seconds = fields["node_seconds"] / run.nodes if "node_seconds" in fields else run.seconds
    hours = paid_seconds(seconds, run.shared_seconds) / 3600
    cost = run.hourly_usd and round(run.hourly_usd * (run.node_share or 1) * hours, 6)
    # Through JSON, as the store will take it: this refuses text that is not Unicode.
    return Run.model_validate_json(run.model_copy(update={"cost_usd": cost}).model_dump_json())
