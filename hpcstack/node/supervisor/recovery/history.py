"""What a job's events and losses come to: its recoveries, and its time in allocations."""

from __future__ import annotations

import json
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path

from hpcstack.node.protocol.recovery import Event, Recovered


class EventLog:
    """The file to which the library appends. It is read in whole lines, each once."""

    def __init__(self, path: Path) -> None:
        self.path, self.position = path, 0
        self.checkpoints: deque[Event] = deque(maxlen=50)
        self.others: list[Event] = []

    def read(self) -> bool:
        """Whether anything happened but a checkpoint."""
        known = len(self.others)
        with self.path.open("rb") as stream:
            stream.seek(self.position)
            lines = [line for line in stream if line.endswith(b"\n")]
        self.position += sum(map(len, lines))
        for line in lines:
            # A node that died as it wrote leaves half a line, which the next writer's continues.
            with suppress(ValueError):
                event = json.loads(line[line.rfind(b"{") :])
                if {"event", "time", "attempt"} <= event.keys():
                    (self.checkpoints if event["event"] == "checkpoint" else self.others).append(event)
        return len(self.others) > known

    def append(self, event: Event) -> None:
        with self.path.open("a") as stream:
            stream.write(json.dumps(event) + "\n")


@dataclass
class _Recovery:
    event: Event
    cause: str
    source: str | None = None
    seconds: float | None = None
    redone_seconds: float = 0

    def priced(self, hourly_usd: float | None) -> Recovered:
        seconds = redone = cost = None
        if self.seconds is not None:
            seconds, redone = round(self.seconds, 3), round(self.redone_seconds, 3)
            cost = hourly_usd and round(hourly_usd * (seconds + redone) / 3600, 6)
        return Recovered(
            at=datetime.fromtimestamp(self.event["time"], timezone.utc).isoformat(timespec="seconds"),
            cause=self.cause,
            nodes=self.event.get("nodes", []),
            source=self.source,
            seconds=seconds,
            redone_seconds=redone,
            cost_usd=cost,
        )


def recoveries(events: list[Event], hourly_usd: float | None) -> list[Recovered]:
    """From the library's events, and the supervisor's own: `interrupted`, and `started` without a library."""
    starts = {event["attempt"]: event for event in events if event["event"] == "started"}
    events = [event for event in events if event["event"] != "started"] + list(starts.values())
    found: list[_Recovery] = []
    kept: list[tuple[float, float]] = []  # the computing that still counts
    since = None
    # By attempt first, since a node's clock and the head's differ a little.
    for event in sorted(events, key=lambda e: (e["attempt"], e["event"] == "interrupted", e["time"])):
        name, now = event["event"], event["time"]
        waiting = found[-1] if found and found[-1].seconds is None else None
        if waiting and name in ("started", "interrupted"):
            waiting.seconds = max(0, now - waiting.event["time"])
        if name == "started":
            saved = event.get("saved_at") or 0
            redone = sum(max(0, end - max(start, saved)) for start, end in kept)
            kept, since = [(start, min(end, saved)) for start, end in kept if start < saved], now
            if waiting:
                waiting.source, waiting.redone_seconds = event["source"], redone
        elif name == "interrupted":
            kept, since = [*kept, (since or now, now)], None
            found.append(_Recovery(event, event["cause"]))
        elif name == "left":
            found.append(_Recovery(event, "revoked", "handover", event["seconds"]))
        elif name == "repaired":
            redone = max(0, now - event["seconds"] - (event["saved_at"] or since or now))
            found.append(_Recovery(event, "rank", event["source"], event["seconds"], redone))
        elif name == "joined" and found:
            found[-1].seconds = (found[-1].seconds or 0) + event["seconds"]
    return [each.priced(hourly_usd) for each in found]
