"""Removing idle elastic nodes while a command waits for jobs, and so keeps `watch` from doing it."""

from dataclasses import replace

from hpcstack.cluster import admin
from hpcstack.cluster.access import require_applied
from hpcstack.cluster.changes import key_of, label
from hpcstack.cluster.failures import explain_failures
from hpcstack.cluster.fleet_plan import plan_fleet
from hpcstack.cluster.plan import Plan
from hpcstack.cluster.state import RECORD
from hpcstack.cluster.survey import Survey
from hpcstack.errors import HpcstackError, Interrupted
from hpcstack.node.protocol.admin import DRAINED_FOR_APPLY
from hpcstack.render.resolved import resolve
from hpcstack.spec.fleet import is_fixed, pool_name
from hpcstack.spec.lock import Lock
from hpcstack.spec.models import NON_POOL_NODES
from hpcstack.spec.problems import list_names
from hpcstack.tools.ssh import Ssh


class IdleNodes:
    """Each node is tried once. One that fails to go is left to the command itself."""

    def __init__(self, plan: Plan, ssh: Ssh, applied_lock: Lock) -> None:
        self._plan, self._ssh = plan, ssh
        self._lock = applied_lock.model_copy(update={"state": plan.workspace.lock.state})
        specs = [plan.spec, *([plan.state.record.spec] if plan.state.record else [])]
        self._elastic = {
            name
            for name in plan.state.named("node").keys() - NON_POOL_NODES
            if not any(pool_name(name) in spec.pools and is_fixed(spec, name) for spec in specs)
        }
        self.outdated_plan = False
        """Whether Terraform has been run, after which the command's own plan no longer holds."""

    def remove_all(self, found: Survey) -> None:
        if idle := self._find_idle(found):
            # Slurm first, or after a Ctrl-C it would give a job a node that is gone.
            admin.update_nodes(self._ssh, idle, "POWER_DOWN_FORCE", DRAINED_FOR_APPLY)
            self._remove(idle)

    def remove_timed_out(self, found: Survey) -> None:
        """Those that Slurm has powered down, after their pool's `idle_timeout`."""
        if idle := [n for n in self._find_idle(found) if n in found.nodes and found.nodes[n].powered_down]:
            self._remove(idle)

    def _find_idle(self, found: Survey) -> list[str]:
        """Slurm has let go of a job whose scratch outputs the head is still fetching."""
        busy = {name for job in found.jobs for name in job.shown.on if job.phase == "running"}
        busy |= {name for name, node in found.nodes.items() if node.busy}
        return sorted(self._elastic - busy)

    def _remove(self, idle: list[str]) -> None:
        self._elastic -= set(idle)
        self.outdated_plan = True
        progress = self._plan.terraform.progress
        try:
            removal = self._plan_removal(idle)
            with explain_failures(removal.workspace, removal.provider, removal.terraform.log):
                removal.carry_out(lambda _: None)
            progress.say(f"Removed {list_names(idle)}, which stood idle.")
        except Interrupted:
            raise
        except HpcstackError as error:
            progress.say(f"Idle nodes bill until the jobs have ended. {error.message}")

    def _plan_removal(self, idle: list[str]) -> Plan:
        state, record = require_applied(self._plan.workspace)
        spec, terraform = record.spec, self._plan.terraform
        workspace = replace(self._plan.workspace, lock=self._lock.for_spec(spec))
        recorded = {name for pool in spec.pools for name in record.fleet.nodes(spec, pool)}
        going = {name for name in idle if pool_name(name) in spec.pools}
        going |= recorded - state.named("node").keys()
        record = record.model_copy(update={"fleet": record.fleet.changed(spec, {}, going)})
        cluster = resolve(spec, workspace.lock)
        plan = plan_fleet(workspace, cluster, state, record, terraform.log, terraform.progress, stopped=False)
        keys = {*idle, *going, *map(pool_name, going)}
        if beyond := [
            label(change.address)
            for change in plan.changes
            if change.address != RECORD
            if change.action != "delete" or change.loses_data or key_of(change.address) not in keys
        ]:
            raise HpcstackError(f"Removing them would also change {list_names(beyond)}.")
        return plan
