"""An app's own checkpoints: asking for them, keeping a copy of the last whole one, and putting that back.

Nothing in the files says that they are whole. They are taken to be when they have not changed for a while,
every rank is alive and has none of them open for writing, and they have still not changed after the copy.
"""

from __future__ import annotations

import json
import os
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from hpcstack.node import slurm
from hpcstack.node.protocol.recovery import (
    ANSWERS,
    SURVIVES,
    CheckpointSettings,
    KeeperAnswer,
)
from hpcstack.node.supervisor.recovery.copies import Copies, Files
from hpcstack.node.supervisor.recovery.facts import OwnCheckpointFacts
from hpcstack.node.supervisor.recovery.state import Allocation
from hpcstack.node.supervisor.recovery.storage import AllocationFolder


class OwnCheckpoints:
    def __init__(self, settings: CheckpointSettings, folder: Path, workdir: Path) -> None:
        self.copies = Copies(folder, workdir, settings["files"])
        self.signal, self.settle = settings["signal"], settings["settle"]
        self.restarts, self.exits = settings["restart"], settings["exit_status"] is not None
        self.exits |= self.copies.last.get("exits", False)
        self.pool, self.restore_error = ThreadPoolExecutor(1), ""
        self.reset()

    def reset(self) -> None:
        self.seen: Files = self.copies.last["files"]
        self.changed_at = self.due_from = time.time()
        self.signalled_at: float | None = None
        self.scan_at, self.warning = 0.0, ""
        self.probe: str | None = None
        self.signalled: str | None = None
        self.copying: Future[bool] | None = None
        self.warned = self.may_stop = False

    @property
    def busy(self) -> bool:
        return bool(self.probe or self.copying)

    def facts(self) -> OwnCheckpointFacts:
        return OwnCheckpointFacts(self.copies.last.get("saved_at"), self.may_stop, self.restore_error)

    def start(self, folder: AllocationFolder) -> None:
        """Puts the last whole checkpoint in place, if there is one, and lets the ranks start."""
        if self.copying:
            self.copying.exception()
        try:
            if self.copies.last["number"]:
                self.copies.restore()
            while not self.copies.last["number"]:
                self.copies.take(self.copies.scan(), None)
        except OSError as error:
            self.restore_error = str(error)
            return
        self.reset()
        folder.write_marker(
            "go", "restart\n" if self.copies.last["saved_at"] and self.restarts else "command\n"
        )

    def ask(self, allocation: Allocation, folder: AllocationFolder, signal: str = "") -> str:
        """Slurm sends every process a signal that is ignored by default, on which the keepers look."""
        request = f"{time.time_ns()}"
        folder.write_marker("request", f"{request} {signal}\n")
        with suppress(slurm.SlurmError):  # It has just ended. The keepers also look every few seconds.
            # By the step. Given an array's task, scancel sends the signal again and again for 90 s.
            if steps := slurm.steps_of(allocation.id):
                slurm.cancel("--signal=URG", *steps)
        return request

    def answers(self, folder: AllocationFolder, ranks: int, request: str) -> list[KeeperAnswer]:
        """None unless each rank has answered, or has finished its work."""
        finished = folder.succeeded_ranks()
        given = [json.loads(path.read_text()) for path in (folder.path / ANSWERS).glob("*.json")]
        given = [each for each in given if each["request"] == request and each["rank"] not in finished]
        return given if len(given) + len(finished) >= ranks else []

    def attend(
        self, allocation: Allocation, folder: AllocationFolder, ranks: int, interval: float
    ) -> float | None:
        """Gives the seconds that a checkpoint took, when one has just been kept."""
        now = time.time()
        if self.signalled and (answers := self.answers(folder, ranks, self.signalled)):
            self.signalled, arrived = None, any(answer["arrived"] for answer in answers)
            self.warning = (
                "" if arrived else f"No rank handles SIG{self.signal}, so it writes no checkpoints."
            )
            self.may_stop = self.warned and not arrived
        if self.copying:
            return self.collect(folder) if self.copying.done() else None
        if now >= self.scan_at:
            self.look(now)
        if changed := self.copies.changed(self.seen):
            # With fewer files than last time, or at first than ranks, some ranks may not have begun.
            usual = self.copies.last["changed"] or ranks
            if now >= self.changed_at + self.settle * (1 if changed >= usual else 10):
                self.confirm(allocation, folder, ranks)
        elif allocation.faults and not self.warned:
            self.warned, self.may_stop = True, not self.signal
            if self.signal:
                folder.write_marker("stopping", "yes" if self.exits else "")
                self.send(allocation, folder)
        elif (
            self.signal
            and not (self.exits or self.signalled or self.warned)
            and now >= self.due_from + interval
        ):
            self.send(allocation, folder)
        return None

    def look(self, now: float) -> None:
        """A file that the program has closed to its own user is no reason to end the program."""
        try:
            files = self.copies.scan()
        except PermissionError as error:
            files, self.warning = self.copies.last["files"], f"Its checkpoint could not be kept: {error}"
        if files != self.seen:
            self.seen, self.changed_at, self.probe = files, now, None
        self.scan_at = now + min(10, 20 * (time.time() - now))

    def send(self, allocation: Allocation, folder: AllocationFolder) -> None:
        self.signalled_at = self.due_from = time.time()
        self.signalled = self.ask(allocation, folder, self.signal or "")

    def confirm(self, allocation: Allocation, folder: AllocationFolder, ranks: int) -> None:
        if not self.probe:
            # A keeper reads only the latest request, and one for a signal must not be overwritten unread.
            self.probe = None if self.signalled else self.ask(allocation, folder)
        elif answers := self.answers(folder, ranks, self.probe):
            self.probe, writing = None, {path for answer in answers for path in answer["writing"]}
            if held := [
                name for name in self.seen if os.path.realpath(self.copies.workdir / name) in writing
            ]:
                self.changed_at = time.time()
                self.warning = f"{held[0]} is open for writing, so it is not yet a checkpoint."
            else:
                self.copying = self.pool.submit(self.copies.take, self.seen, self.changed_at)

    def collect(self, folder: AllocationFolder) -> float | None:
        assert self.copying
        copying, self.copying = self.copying, None
        try:
            if not copying.result():
                return None
        except OSError as error:
            self.warning, self.changed_at = f"Its checkpoint could not be kept: {error}", time.time() + 30
            return None
        written = max(about[1] for about in [[0, 0], *self.seen.values()] if about) / 1e9
        began, self.signalled_at = self.signalled_at, None
        if began:
            folder.path.with_name(SURVIVES).touch()
        self.due_from, self.warning, self.may_stop = time.time(), "", self.warned and not self.exits
        return began and max(0.001, written - began)

    def keep_last(self, exits_on_signal: bool) -> None:
        """Of a program that has saved and ended."""
        if self.copying:
            self.copying.exception()
        try:
            if (files := self.copies.scan()) != self.copies.last["files"]:
                self.copies.take(files, time.time())
        except PermissionError as error:
            self.restore_error = str(error)
        if exits_on_signal:
            self.exits = True
            self.copies.update_index({"exits": True})
