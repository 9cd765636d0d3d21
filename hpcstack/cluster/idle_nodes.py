"""Removing idle elastic nodes while a command waits for jobs, and so keeps `watch` from doing it."""

from collections.abc import Collection

from hpcstack.cluster import admin
from hpcstack.cluster.access import require_applied
from hpcstack.cluster.plan import Plan
from hpcstack.cluster.survey import Survey
from hpcstack.cluster.watch.change import FleetChange
from hpcstack.cluster.watch.decide import Actions
from hpcstack.cluster.watch.view import View
from hpcstack.errors import HpcstackError, Interrupted
from hpcstack.node.protocol.admin import DRAINED_FOR_APPLY
from hpcstack.spec.fleet import is_fixed
from hpcstack.spec.models import NON_POOL_NODES
from hpcstack.tools.ssh import Ssh


class IdleNodes:
    def __init__(self, plan: Plan, ssh: Ssh) -> None:
        self._plan, self._ssh = plan, ssh
        pool_nodes = plan.state.named("node").keys() - NON_POOL_NODES
        self._elastic = {name for name in pool_nodes if not is_fixed(plan.spec, name)}

    def remove(self, found: Survey) -> None:
        """Each node is tried once. One that fails to go is left to the command itself."""
        busy = {name for job in found.jobs for name in job.shown.on if job.phase == "running"}
        busy |= {name for name, node in found.nodes.items() if node.busy}
        if not (idle := sorted(self._elastic - busy)):
            return
        self._elastic -= set(idle)
        workspace, terraform = self._plan.workspace, self._plan.terraform
        # Slurm first, or after a Ctrl-C it would give a job a node that is gone.
        admin.update_nodes(self._ssh, idle, "POWER_DOWN_FORCE", DRAINED_FOR_APPLY)
        try:
            state, record = require_applied(workspace)
            change = FleetChange(workspace, state, record, terraform.log, terraform.progress, self._report)
            change.carry_out(Actions(remove=dict.fromkeys(idle, "it is idle")), View({}))
        except Interrupted:
            raise
        except HpcstackError as error:
            terraform.progress.say(f"Idle nodes bill until the jobs have ended. {error.message}")

    def _report(self, kind: str, nodes: Collection[str], message: str) -> None:
        self._plan.terraform.progress.say(message)
