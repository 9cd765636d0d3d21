"""Powering a cluster's machines off and on. The head serves the others, so it goes last and comes first."""

from collections.abc import Collection

from hpcstack.cluster.plan import Plan
from hpcstack.local import cluster as local
from hpcstack.spec.models import HEAD
from hpcstack.spec.problems import list_names


def power_off(plan: Plan, workers: Collection[str]) -> None:
    for nodes in (sorted(workers), [HEAD]):
        _set_power(plan, nodes, on=False)


def power_on(plan: Plan) -> None:
    """After Terraform, which has started those whose power it can set, local nodes among them."""
    if not plan.provider.capabilities.containers:
        for nodes in ([HEAD], sorted(plan.workspace.state().named("node").keys() - {HEAD})):
            _set_power(plan, nodes, on=True)


def _set_power(plan: Plan, nodes: list[str], on: bool) -> None:
    if not nodes:
        return
    progress, lock = plan.terraform.progress, plan.workspace.lock
    doing, done = ("Starting", "Started") if on else ("Shutting down", "Shut down")
    progress.working("power", f"{doing} {list_names(nodes)}")
    if plan.provider.capabilities.containers:
        local.power_off(lock.cluster_id, nodes)
    else:
        made = plan.workspace.state().named("node")
        plan.provider.set_power(lock, [made[name].attributes for name in nodes], on)
    progress.finished("power", f"{done} {list_names(nodes)}")
