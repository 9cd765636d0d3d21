"""Rehearsing the loss of nodes: with notice, without, and in silence. It needs SSH, and takes no lock."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Literal

from hpcstack.cluster import admin
from hpcstack.cluster.access import Connection
from hpcstack.cluster.queue import QueuedJob, jobs_on
from hpcstack.cluster.scripts import read_script
from hpcstack.errors import HpcstackError
from hpcstack.node.protocol.admin import DrillCheck, DrillRequest, NodeNames
from hpcstack.providers import get_provider
from hpcstack.spec.fleet import pool_name
from hpcstack.spec.models import HEAD, LOGIN
from hpcstack.spec.problems import list_names
from hpcstack.tools.ssh import AT_ONCE, Ssh, Unreachable

Kind = Literal["revoke", "kill", "cut"]

_USUAL_NOTICE = 120


@dataclass(frozen=True)
class Drill:
    kind: Kind
    nodes: list[str]
    notice: int
    """Seconds."""
    jobs: list[QueuedJob]
    not_spot: list[str]
    """Those that the sentinel does not watch."""
    without_agent: list[str]
    billed: bool
    clock_ahead: float
    """By how many seconds the nodes' clocks are ahead of this machine's."""
    reach_seconds: float
    """How long it took to reach them all."""


def plan_drill(connection: Connection, kind: Kind, names: Sequence[str], notice: int | None) -> Drill:
    """Changes nothing, and fails unless every node can be reached."""
    ssh, spec, nodes = connection.ssh, connection.spec, list(dict.fromkeys(names))
    if spec.head.host:
        message = "These are existing hosts, which hpcstack could neither start again nor replace."
        raise HpcstackError(message, "Rehearse on this machine: `hpcstack apply --local`, then add --local.")
    if HEAD in nodes:
        raise HpcstackError(
            "The head runs Slurm and recovers the jobs, so it is never drilled.", "Name pool nodes."
        )
    for node in nodes:
        ssh.destination(node)
    if LOGIN in nodes:
        raise HpcstackError("The login node runs no jobs, so it is never drilled.", "Name pool nodes.")

    def check(node: str) -> tuple[bool, float]:
        found: DrillCheck = _ask(ssh, node, "check-drill")
        return found["has_notice_agent"], found["clock"] - time.time()

    jobs, began = jobs_on(ssh, nodes), time.monotonic()
    with ThreadPoolExecutor(AT_ONCE) as pool:
        seen = dict(zip(nodes, pool.map(check, nodes), strict=True))
    capabilities = get_provider(spec.provider.name).capabilities
    usual = capabilities.notices.seconds if capabilities.notices else _USUAL_NOTICE
    spot = {name for name, pool in spec.pools.items() if pool.market == "spot"}
    return Drill(
        kind,
        nodes,
        0 if kind != "revoke" else usual if notice is None else notice,
        jobs,
        [node for node in nodes if pool_name(node) not in spot],
        [node for node, (agent, _) in seen.items() if not agent],
        capabilities.billed,
        max(ahead for _, ahead in seen.values()),
        time.monotonic() - began,
    )


def run_drill(connection: Connection, drill: Drill, say: Callable[[str], object]) -> int:
    """Returns the epoch second at which the nodes go, once they have gone or been given notice."""
    ssh, spec = connection.ssh, connection.spec
    # Several nodes wait for one moment, by which all of them should have their orders.
    now = time.time() + drill.clock_ahead
    start = math.ceil(now + (1.5 * drill.reach_seconds if len(drill.nodes) > 1 else 0))
    end, mounts = start + drill.notice, list(map(spec.mount_of, spec.storage))
    request = DrillRequest(
        script=read_script("drill.sh"), kind=drill.kind, start=start, end=end, mounts=mounts
    )

    def arm(node: str) -> HpcstackError | None:
        try:
            _ask(ssh, node, "start-drill", request)
        except HpcstackError as error:
            return error
        return None

    with ThreadPoolExecutor(AT_ONCE) as pool:
        errors = dict(zip(drill.nodes, pool.map(arm, drill.nodes), strict=True))
    if failed := next(filter(None, errors.values()), None):
        armed = [node for node, error in errors.items() if not error]
        raise HpcstackError(failed.message, f"The drill goes ahead on {list_names(armed)}." if armed else "")
    time.sleep(max(start - drill.clock_ahead - time.time(), 0) + 0.3)
    told = [node for node in drill.nodes if node not in drill.without_agent]
    if not drill.notice or not told:
        return end
    if waiting := _ask(ssh, HEAD, "await-drain", NodeNames(nodes=told))["nodes"]:
        say(
            f"Slurm does not show {list_names(waiting)} as revoked. "
            "See `journalctl -u hpcstack-notice` there."
        )
    return end


def _ask(ssh: Ssh, node: str, subcommand: str, request: Mapping[str, object] | None = None) -> Any:
    try:
        return admin.ask(ssh, subcommand, request=request, node=node)
    except Unreachable:
        raise
    except HpcstackError as error:
        raise HpcstackError(f"The drill failed on {node}: {error.message}") from None
