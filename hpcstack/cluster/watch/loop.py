"""Polling Slurm, deciding and acting, round after round."""

import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from threading import Lock

from hpcstack.cluster import admin
from hpcstack.cluster.access import lock_head, require_running, ssh_for
from hpcstack.cluster.watch.change import FleetChange
from hpcstack.cluster.watch.decide import Actions, decide
from hpcstack.cluster.watch.view import View, poll_slurm
from hpcstack.cluster.watch.waiting import describe_waits
from hpcstack.cluster.workspace import Workspace
from hpcstack.errors import Busy, HpcstackError, Interrupted
from hpcstack.node.slurm import OURS
from hpcstack.providers import get_provider
from hpcstack.spec.fleet import is_fixed
from hpcstack.spec.models import NON_POOL_NODES, Spec
from hpcstack.tools.progress import Progress

_POLL_SECONDS = 15
_STATE_SECONDS = 60
_STANDING_SECONDS = 60
_SETTLE_SECONDS = 60
_LONGEST_SLEEP_SECONDS = 60
_LONGEST_BUSY_SECONDS = 900


@dataclass(frozen=True)
class Event:
    time: str
    event: str
    nodes: list[str]
    message: str


def can_watch(spec: Spec) -> bool:
    return "max_count" in get_provider(spec.provider.name).capabilities.fields


def needs_watching(spec: Spec) -> bool:
    """Whether anything is expected to happen that nothing else would answer."""
    return any(pool.limit > pool.size or pool.market == "spot" for pool in spec.pools.values())


class Watcher:
    def __init__(self, file: Path, local: bool, progress: Progress, show: Callable[[Event], None]) -> None:
        self.file, self.local, self.progress, self.show = file, local, progress, show
        self.at_work = Lock()
        """Held while anything is being changed."""
        self.view = View({})
        self._busy_since, self._told_busy = 0.0, False
        self._waits: list[str] = []
        """What it last said it was waiting for, unless an event has been reported since."""
        self._read_state()

    def _read_state(self) -> None:
        self.workspace = Workspace.find(self.file, self.local)
        self.state, self.record = require_running(self.workspace)
        self.ssh, self._read_at = ssh_for(self.workspace, self.state, admin=True), time.monotonic()

    def _report(self, kind: str, nodes: Collection[str], message: str) -> None:
        self._waits = []
        self.show(
            Event(datetime.now().astimezone().isoformat(timespec="seconds"), kind, list(nodes), message)
        )

    def _announce_waits(self) -> None:
        """These are lines for a person, and no events: nothing has happened."""
        waits = describe_waits(self.record.spec, self.state, self.view, time.time())
        for wait in waits:
            if wait not in self._waits:
                self.progress.say(f"{datetime.now():%H:%M:%S} {wait}")
        self._waits = waits

    def _decide(self, leaving: bool, seconds: int = 0, standing: bool = False) -> Actions:
        ended = self.state.ends is not None and self.state.ends <= time.time()
        try:
            if not self.state.knows_head or self.state.configured is None:
                raise HpcstackError("The cluster is not set up yet.", "`hpcstack apply` does that.")
            self.view = poll_slurm(self.ssh, self.view.digest, seconds, standing)
        except HpcstackError:
            # The budget must hold even when the head does not answer.
            self.view = View({})
            if not ended or self.state.named("node").keys() <= NON_POOL_NODES:
                raise
        actions = decide(self.record, self.state, self.view, time.time(), leaving)
        if not actions:
            self._busy_since, self._told_busy = 0.0, False
        return actions

    def _act(self, leaving: bool) -> None:
        """Another watcher or a person may have been at work, so all is read again under the locks."""
        with self.at_work, self.workspace.working("watch", self.progress) as log:
            self._read_state()
            with lock_head(self.workspace, self.state, "watch"):
                if self.workspace.lock.state:
                    self._read_state()
                actions = self._decide(leaving)
                admin.update_nodes(self.ssh, actions.resume, "RESUME")
                admin.update_nodes(self.ssh, actions.power_down, "POWER_DOWN")
                admin.update_nodes(
                    self.ssh, actions.force_power_down, "POWER_DOWN_FORCE", f"{OURS}it is gone"
                )
                for name in actions.report_boot:
                    try:
                        admin.report_boot(self.ssh, name)
                    except HpcstackError:
                        actions.create[name] = "it does not wake"
                if actions.changes_machines or actions.fetch_host_keys:
                    change = FleetChange(
                        self.workspace, self.state, self.record, log, self.progress, self._report
                    )
                    try:
                        change.carry_out(actions, self.view)
                    except (Interrupted, Busy):
                        raise
                    except HpcstackError as error:
                        log.write(f"{error.message}\n")
                        raise HpcstackError(error.message, f"Log: {log.name}") from None
                    self._read_state()
        self._busy_since, self._told_busy = 0.0, False

    def settle(self, leaving: bool = False) -> None:
        """Do all that is due now, and return."""
        last, since = Actions(), time.monotonic()
        while actions := self._decide(leaving, 2 if last and not last.changes_machines else 0):
            if actions != last:
                last, since = actions, time.monotonic()
            elif time.monotonic() > since + _SETTLE_SECONDS:
                raise HpcstackError("Slurm has not followed a change to its nodes.", "See `hpcstack status`.")
            try:
                self._act(leaving)
            except Busy as error:
                if self._wait_for_lock(error) > _LONGEST_BUSY_SECONDS:
                    raise
                since = time.monotonic()

    def _wait_for_lock(self, busy: Busy) -> float:
        """Returns how long the cluster has been in others' hands. A short turn of theirs is no news."""
        self._busy_since = self._busy_since or time.monotonic()
        before = time.monotonic() - self._busy_since
        time.sleep(min(1 + before / 10, _LONGEST_SLEEP_SECONDS))
        if (waited := time.monotonic() - self._busy_since) >= _LONGEST_SLEEP_SECONDS and not self._told_busy:
            self._told_busy = True
            self._report("error", [], f"Waiting. {busy.message} {busy.hint.partition(chr(10))[0]}")
        return waited

    def leave(self) -> list[str]:
        """Unless a standing watcher will, give up idle nodes. Returns those above `count` that stay."""
        self._read_state()
        self._decide(leaving=True)
        if (ago := self.view.watched_seconds_ago) is not None and ago < _STANDING_SECONDS:
            return []
        self.settle(leaving=True)
        pool_nodes = (name for name in self.state.named("node") if name not in NON_POOL_NODES)
        return [name for name in pool_nodes if not is_fixed(self.record.spec, name)]

    def forever(self, standing: bool) -> None:
        """Ends only when interrupted, or when the cluster is gone."""
        failures, last_error, seconds = 0, "", 0
        try:
            while True:
                try:
                    if failures or time.monotonic() > self._read_at + _STATE_SECONDS:
                        if Workspace.find(self.file, self.local).state().record is None:
                            return self._report("ended", [], "The cluster is gone.")
                        self._read_state()
                    if actions := self._decide(False, seconds, standing):
                        self._act(False)
                    if standing and not actions.changes_machines:
                        self._announce_waits()
                    failures, last_error = 0, ""
                    seconds = self._poll_seconds(actions)
                except Interrupted:
                    raise
                except Busy as error:
                    self._wait_for_lock(error)
                except HpcstackError as error:
                    if error.message != last_error:
                        self._report("error", [], f"{error.message} {error.hint}".strip())
                    failures, last_error, seconds = failures + 1, error.message, 0
                    time.sleep(min(2 ** min(failures, 10), _LONGEST_SLEEP_SECONDS))
        finally:
            if standing:
                with suppress(HpcstackError):
                    admin.attempt(self.ssh, "end-watch")

    def _poll_seconds(self, done: Actions) -> int:
        """How long the next poll may wait for news."""
        if done:
            return 0 if done.changes_machines else 2
        times = [self.state.ends or 0, *(pause.until for pause in self.state.pauses.values())]
        return min([_POLL_SECONDS, *(int(at - time.time()) + 1 for at in times if at > time.time())])
