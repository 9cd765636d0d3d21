"""Bringing the nodes that Terraform has made into service."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from hpcstack.cluster import admin, node_timers
from hpcstack.cluster.access import ssh_for
from hpcstack.cluster.apply_timers import is_stalled, leases_ending, renewing
from hpcstack.cluster.configure import run_roles
from hpcstack.cluster.host_keys import fetch_host_keys
from hpcstack.cluster.new_nodes import put_in_service, set_poweroff
from hpcstack.cluster.pinning import with_packages
from hpcstack.cluster.plan import Plan
from hpcstack.cluster.stamps import find_work_left
from hpcstack.cluster.state import State
from hpcstack.cluster.watch.view import View, poll_slurm
from hpcstack.errors import HpcstackError
from hpcstack.node.slurm import OURS
from hpcstack.spec.models import HEAD, LOGIN
from hpcstack.spec.problems import list_names
from hpcstack.tools.progress import Stopwatch


class RetryNextRound(HpcstackError):
    """No fault of the new nodes, which stay for the next round."""


def release_leases(plan: Plan, state: State, nodes: Collection[str]) -> State:
    """The state in which `nodes` have no lease any more."""
    state, failed = put_in_service(plan, state, nodes)
    if failed:
        raise RetryNextRound(f"The lease of {list_names(failed)} could not be released.")
    set_poweroff(plan, state, nodes)
    return state


def join_nodes(plan: Plan, state: State, expected: Collection[str]) -> State:
    """The state with the new nodes' host keys. After any error but `RetryNextRound`, no job is on them."""
    workspace = plan.workspace
    fetched = fetch_host_keys(
        workspace, state, plan.provider.capabilities.billed, plan.terraform.progress, try_known_once=True
    )
    new = [name for name in fetched.stamps if not state.knows(name)]
    state = replace(state, host_keys=fetched.keys)
    ssh = ssh_for(workspace, state, admin=True)
    if error := next((error for error in fetched.unreachable if error.node in expected), None):
        raise error
    unreachable = {error.node for error in fetched.unreachable}
    # The roles take the address of an absent node from Slurm, which would end any job on it.
    view = poll_slurm(ssh) if unreachable and HEAD not in unreachable else View({})
    absent = sorted(unreachable - {LOGIN})
    if needed := [name for name in absent if view.node(name).busy or not view.node(name).reason]:
        raise RetryNextRound(f"{list_names(needed)} does not answer, so no node can join yet.")
    outputs = state.outputs | {
        "nodes": {n: o for n, o in state.outputs["nodes"].items() if n not in unreachable}
    }
    work = find_work_left(plan.cluster.with_lock(workspace.lock), plan.record, outputs, fetched.stamps)
    if HEAD not in work.installed and not workspace.rehearsal:
        raise HpcstackError("The lock's package versions are not the head's. Run `hpcstack apply`.")

    def renew() -> None:
        if not is_stalled(plan.terraform.log):
            node_timers.renew(ssh, set(leases_ending(state)).intersection(new), ["lease"])

    renew()
    with renewing(renew):
        played = run_roles(plan, replace(state, outputs=outputs), ssh, work, Stopwatch())
    state = release_leases(plan, state, new)
    try:
        workspace.save(with_packages(workspace.lock, work.packages(played.packages)))
        view = poll_slurm(ssh)
        admin.update_nodes(ssh, [name for name in new if view.node(name).reason.startswith(OURS)], "RESUME")
    except HpcstackError as error:
        raise RetryNextRound(error.message) from None
    for name in new:
        if view.node(name).powering_up:
            with suppress(HpcstackError):  # the next round tries again
                admin.report_boot(ssh, name)
    return state
