"""Running the roles on the nodes that need them, and proving that the cluster works."""

import base64
import json
import re

from hpcstack.cluster.admin import return_to_service
from hpcstack.cluster.failures import failure
from hpcstack.cluster.plan import Plan
from hpcstack.cluster.role_progress import RoleProgress, roles_in_order
from hpcstack.cluster.stamps import Work
from hpcstack.cluster.state import State
from hpcstack.errors import HpcstackError, Interrupted
from hpcstack.files import write_atomically
from hpcstack.jobs.sync import describe_pools
from hpcstack.node.protocol.health import HealthReport, Problem
from hpcstack.spec.fleet import is_fixed
from hpcstack.spec.models import HEAD, LOGIN
from hpcstack.tools.ansible import PlayResult, Task, run_playbook
from hpcstack.tools.inventory import inventory
from hpcstack.tools.package_counts import PackageProgress
from hpcstack.tools.progress import Stopwatch
from hpcstack.tools.ssh import Ssh

_HEALTH_SECONDS = 1800
_NO_SUCH_PACKAGE = re.compile("Unable to locate package|has no installation candidate|Unable to find a match")
# Each takes a login through the head, beside Ansible's own.
_MAX_FOLLOWED_NODES = 3


class Unhealthy(HpcstackError):
    pass


def run_roles(plan: Plan, state: State, ssh: Ssh, work: Work, clock: Stopwatch) -> PlayResult:
    progress, folder = plan.terraform.progress, plan.workspace.folder
    if work.done:
        progress.finished("ansible", "Every node is set up as the spec says. `--full` checks each task")
        return PlayResult()
    hosts = folder / "inventory.json"
    listing = inventory(state.outputs, ssh.config)
    # Prices change from day to day, so they are not among the rendered files.
    priced = json.dumps(describe_pools(plan.spec, plan.cluster.layout)).encode()
    listing["all"]["vars"]["hpcstack_machines"] = base64.b64encode(priced).decode()
    write_atomically(hosts, json.dumps(work.mark(listing)))
    roles = RoleProgress(progress, clock, roles_in_order(folder / "ansible"))
    packages = PackageProgress(ssh, _nodes_to_follow(state, work), roles.show)

    def on_task(task: Task) -> None:
        roles.start_task(task)
        packages.start_task(task)

    clock.start("ansible")
    with packages:
        result = run_playbook(folder / "ansible", hosts, plan.terraform.log, on_task, "health", packages.poll)
    roles.finish(ok=not (result.failures or result.interrupted))
    if result.interrupted:
        raise Interrupted("Interrupted while configuring the nodes.")
    if result.failures:
        failures = ((f.node or "this machine", f.step, f.error) for f in result.failures)
        hint = ""
        if any(_NO_SUCH_PACKAGE.search(one.error) for one in result.failures):
            hint = f"Check the names in software.packages: they must be those of {plan.spec.os}."
        elif work.installed:
            hint = "Tasks were skipped on nodes that have had them. `apply --full` checks and repairs those."
        raise failure("Ansible failed.", failures, hint)
    return result


def _nodes_to_follow(state: State, work: Work) -> list[str]:
    """Of the nodes that lack their software, one in each pool, since the others install the same."""
    nodes = state.outputs["nodes"]
    by_pool = {nodes[name]["pool"]: name for name in work.digests if name not in work.installed}
    return list(by_pool.values())[:_MAX_FOLLOWED_NODES]


def check_health(plan: Plan, state: State, ssh: Ssh) -> HealthReport:
    """What `hpcstack-health` reports. Raises Unhealthy unless every node passes."""
    progress = plan.terraform.progress
    progress.working("health", "Health check")
    return_to_service(ssh, state.outputs["nodes"])
    done = ssh.run(HEAD, ["hpcstack-health"], timeout=_HEALTH_SECONDS)
    printed = (done.stdout + done.stderr).decode(errors="replace")
    plan.terraform.log.write(printed)
    try:
        report: HealthReport = json.loads(done.stdout)
    except ValueError:
        problem = Problem(node=HEAD, step="health check", message=printed.strip())
        report = HealthReport(ok=False, nodes=[], problems=[problem], pools=[], notes=[])
    problems = [(p["node"] or "cluster", p["step"], p["message"]) for p in report["problems"]]
    if not problems:
        checked = {HEAD, *report["nodes"]}
        unchecked = (name for name in state.outputs["nodes"] if name not in checked)
        absent = (name for name in unchecked if name == LOGIN or is_fixed(plan.spec, name))
        problems = [(name, "health check", "It took no part.") for name in absent]
    progress.finished("health", "Health check", ok=not problems)
    if problems:
        raise failure("The cluster is not healthy.", problems, kind=Unhealthy)
    return report
