"""Carrying out a plan: Terraform, then the roles, then the health check."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial

from hpcstack.cluster import head_watch
from hpcstack.cluster.access import lock_head, ssh_for
from hpcstack.cluster.apply_timers import ApplyTimers
from hpcstack.cluster.backups.last import LastBackups
from hpcstack.cluster.changes import show_event
from hpcstack.cluster.configure import Unhealthy, check_health, run_roles
from hpcstack.cluster.draining import drained, refuse_blocking, undrain
from hpcstack.cluster.failures import explain_failures, failure
from hpcstack.cluster.host_keys import fetch_host_keys
from hpcstack.cluster.idle_nodes import IdleNodes
from hpcstack.cluster.impact import Fate
from hpcstack.cluster.pinning import with_packages
from hpcstack.cluster.plan import Plan
from hpcstack.cluster.power import power_on
from hpcstack.cluster.replanning import plan_again
from hpcstack.cluster.stamps import find_work_left
from hpcstack.cluster.state import LEARNT, learnt_text
from hpcstack.cluster.state_migration import move_state
from hpcstack.errors import HpcstackError
from hpcstack.node.protocol.health import HealthReport
from hpcstack.spec.lock import Lock
from hpcstack.spec.models import HEAD
from hpcstack.tools.progress import Stopwatch
from hpcstack.tools.ssh import Unreachable


@dataclass(frozen=True)
class Options:
    infra_only: bool = False
    stop_jobs: bool = False
    locked: bool = False
    full: bool = False
    """Whether to run every task on every node, whatever its stamps say."""
    last_backups: LastBackups | None = None
    start: bool = False
    """Whether to power on every machine, even if the state does not say that the cluster is stopped."""


@dataclass(frozen=True)
class Outcome:
    changed_tasks: int
    configured: list[str]
    """The nodes that the roles ran on."""
    health: HealthReport
    """What `hpcstack-health` reported."""


def apply_infrastructure(plan: Plan) -> None:
    """Terraform gets the saved plan, and refuses it if the state has moved since."""
    with explain_failures(plan.workspace, plan.provider, plan.terraform.log):
        plan.carry_out(partial(show_event, plan.terraform.progress))


def refuse_harming_jobs(plan: Plan) -> None:
    if plan.jobs is not None:
        refuse_blocking(plan.jobs)
    elif causes := [each.because for each in plan.disruptions if each.holds_up and not each.of_head]:
        raise HpcstackError(
            f"Slurm cannot be asked whether this would break a job ({'; '.join(dict.fromkeys(causes))}).",
            "Add --stop-jobs to go ahead whatever is running or queued.",
        )


def apply(plan: Plan, options: Options, clock: Stopwatch) -> Outcome | None:
    workspace, outcome = plan.workspace, None
    if not options.infra_only:
        head_watch.require_credentials(plan.spec, workspace.lock)
    timers = ApplyTimers(plan, options.infra_only)
    powers_on = options.start or plan.state.stop_phase is not None
    with ExitStack() as held:
        clock.start("drain" if any(each.fate >= Fate.AWAITED for each in plan.jobs or ()) else "terraform")
        held.enter_context(lock_head(workspace, plan.state, "apply"))
        head_watch.close_metadata(plan)
        applied_lock = workspace.written_lock() or workspace.lock
        workspace.save(workspace.lock)
        with explain_failures(workspace, plan.provider, plan.terraform.log, timers.notes), timers.running():
            with _out_of_service(plan, applied_lock, options.stop_jobs) as current:
                plan = timers.plan = current
                clock.start("terraform")
                if options.last_backups:
                    options.last_backups.take("With --no-backup too, the storage is deleted with no backup.")
                timers.apply_infrastructure()
                if powers_on:
                    power_on(plan)
            if options.infra_only and _drains(plan) and (state := workspace.state()).knows_head:
                undrain(ssh_for(workspace, state, admin=True), but=plan.stopped_nodes)
            if not options.infra_only:
                outcome = _bring_into_service(plan, options, held, timers, clock)
            else:
                stored = workspace.state()
                timers.finish(replace(stored, stop_phase=None) if powers_on else stored, stored)
            if plan.moves_state:
                clock.start("terraform")
                move_state(replace(workspace, lock=workspace.written_lock() or workspace.lock), plan.spec)
                plan.terraform.progress.finished("state", f"Moved the state to {plan.spec.state.place}")
            if not options.infra_only:
                head_watch.deploy(plan, clock)
    return outcome


def _drains(plan: Plan) -> bool:
    return plan.jobs is not None and plan.state.knows_head and any(each.holds_up for each in plan.disruptions)


@contextmanager
def _out_of_service(plan: Plan, applied_lock: Lock, stop_jobs: bool) -> Iterator[Plan]:
    """Gives the plan to carry out."""
    if not _drains(plan):
        yield plan
        return
    ssh, progress = ssh_for(plan.workspace, plan.state, admin=True), plan.terraform.progress
    idle = IdleNodes(plan, ssh, applied_lock)
    with drained(ssh, plan.disruptions, plan.stopped_nodes, stop_jobs, progress, idle.remove_timed_out):
        yield plan_again(plan) if idle.outdated_plan else plan


def _bring_into_service(
    plan: Plan, options: Options, held: ExitStack, timers: ApplyTimers, clock: Stopwatch
) -> Outcome:
    workspace, progress = plan.workspace, plan.terraform.progress
    clock.start("ssh")
    stored = workspace.state()
    fetched = fetch_host_keys(workspace, stored, plan.provider.capabilities.billed, progress)
    state = replace(stored, host_keys=fetched.keys)
    try:
        _require_answers(plan, fetched.unreachable)
        state = replace(state, stop_phase=None)
        if not plan.state.knows_head or state.named("node")[HEAD] != plan.state.named("node")[HEAD]:
            held.close()
            held.enter_context(lock_head(workspace, state, "apply"))
        if stored.stop_phase:
            # Only now, with the head locked against its own `watch`. Timers are renewed from here on.
            stored = replace(stored, stop_phase=None)
            plan.terraform.store(LEARNT, learnt=learnt_text(stored))
        stamps, lock, changed = {} if options.full else fetched.stamps, workspace.lock, 0
        admin, user = ssh_for(workspace, state, admin=True), ssh_for(workspace, state, admin=False)
        while True:
            work = find_work_left(plan.cluster.with_lock(lock), plan.record, state.outputs, stamps)
            played = run_roles(plan, state, admin, work, clock)
            changed += played.changed
            if not options.locked:
                workspace.save(with_packages(lock, work.packages(played.packages)))
            state = replace(state, configured=plan.record.digest)
            clock.start("health")
            try:
                health = check_health(plan, state, user)
                return Outcome(changed, [n for n in work.digests if n not in work.configured], health)
            except Unhealthy:
                if not work.installed:
                    raise
            progress.say("Running every task on every node, which may repair it.")
            stamps = {}
    finally:
        clock.start("terraform")
        timers.finish(state, stored, sys.exception())


def _require_answers(plan: Plan, unreachable: list[Unreachable]) -> None:
    if unreachable:
        hints = [error.hint for error in unreachable if error.key_changed][:1]
        if not hints and unreachable[0].node == HEAD and plan.spec.access.allowed_cidrs:
            hints = ["Check that this machine's public address is in access.allowed_cidrs."]
        hints = hints or ["Start a node that was stopped, or make it anew with --replace NODE."]
        raise failure("Not every node answers.", ((e.node, "SSH", e.reason) for e in unreachable), hints[0])
