"""Planning again after idle nodes were removed, since a Terraform plan holds for one state."""

from dataclasses import replace
from functools import partial

from hpcstack.cluster.changes import BY_REQUEST, Change, label
from hpcstack.cluster.plan import Plan, make_plan
from hpcstack.cluster.state import PROVIDER_MODULE, RECORD, SPEND
from hpcstack.errors import HpcstackError
from hpcstack.spec.problems import list_names


def plan_again(approved: Plan) -> Plan:
    """The new plan does nothing that `approved` would not have done, or is refused."""
    workspace, log, progress = approved.workspace, approved.terraform.log, approved.terraform.progress
    nodes = workspace.state().named("node")
    renewed = [c.stops_node for c in approved.changes if BY_REQUEST in c.reasons and c.stops_node in nodes]
    # The nodes' ttl has been put off during the wait, which the state does not say.
    make = partial(make_plan, workspace, approved.spec, log, progress, renewed, as_of=approved.made_at)
    plan = make(rename=True)
    if approved.spec.modules and _find_unapproved(approved, plan):
        # What a user's module makes for each node waits for the next apply, as it does after `watch`.
        plan = make(
            rename=True, target=[PROVIDER_MODULE, RECORD, SPEND, *(c.address for c in approved.changes)]
        )
    if beyond := _find_unapproved(approved, plan):
        raise HpcstackError(
            f"Idle nodes went during the wait, and a new plan would also change {list_names(beyond)}.",
            "The plan was not applied. Run `hpcstack apply` again.",
        )
    return replace(plan, disruptions=approved.disruptions, jobs=approved.jobs)


def _find_unapproved(approved: Plan, plan: Plan) -> list[str]:
    allowed = set(map(_effect, approved.changes))
    beyond = [label(c.address) for c in plan.changes if c.address != RECORD and _effect(c) not in allowed]
    if plan.record.digest != approved.record.digest:
        beyond.append("roles, scripts or modules")
    if plan.workspace.lock != approved.workspace.lock:
        beyond.append("the lock")
    return beyond


def _effect(change: Change) -> tuple[str, str, str | None]:
    return change.action, change.address, change.stops_node
