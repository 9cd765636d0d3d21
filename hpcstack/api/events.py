"""What a `progress` callback receives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from hpcstack.spec.problems import Problem

if TYPE_CHECKING:
    from hpcstack.api.planned import Plan
    from hpcstack.jobs.downloads import Downloaded
    from hpcstack.jobs.status import JobStatus
    from hpcstack.placement.summary import Placement
    from hpcstack.providers.backups import Backup
    from hpcstack.providers.base import Leftover

Level = Literal["hint", "info", "warning", "error"]


class Event:
    """The base of all events. Later versions may add kinds, so a callback should ignore unknown ones."""


OnEvent = Callable[[Event], object]


def ignore(event: Event) -> None:
    """The default `progress`."""


@dataclass(frozen=True)
class Notice(Event):
    """A sentence for the user. The level `error` is for one part that failed while the rest goes on."""

    text: str
    level: Level = "info"


@dataclass(frozen=True)
class FileWarnings(Event):
    """A spec, job file or batch file is valid, but has warnings."""

    problems: Sequence[Problem]


@dataclass(frozen=True)
class StepUpdated(Event):
    """A step has begun, or has news. Several steps can be under way at once, each with its own `key`."""

    key: str
    text: str


@dataclass(frozen=True)
class StepEnded(Event):
    """A step has ended. `text` is None if its end is not worth a line."""

    key: str
    text: str | None
    ok: bool


@dataclass(frozen=True)
class Planned(Event):
    """`apply` or `destroy` has its plan, and has changed nothing yet."""

    plan: "Plan"


@dataclass(frozen=True)
class BackupsPlanned(Event):
    """`apply` will delete storage. The lines say which volumes get a last backup, and which cannot."""

    lines: Sequence[str]


@dataclass(frozen=True)
class BackupsTaken(Event):
    """`apply` has taken these last backups. They are reported even if it then fails."""

    backups: "Sequence[Backup]"


@dataclass(frozen=True)
class Destroyed(Event):
    """`destroy` has removed what it could find in the state, and goes on to search the cloud."""

    plan: "Plan | None"
    kept_storage: Sequence[str]
    notes: Sequence[str]


@dataclass(frozen=True)
class LeftoversFound(Event):
    """After a change that failed or was cut off, the cloud has resources that the state lacks."""

    leftovers: "Sequence[Leftover]"


@dataclass(frozen=True)
class WatchReport(Event):
    """While `run` or `profile` waits, nodes were added, replaced or removed, or could not be."""

    time: str
    kind: str
    nodes: Sequence[str]
    message: str


@dataclass(frozen=True)
class Uploading(Event):
    """A job's input files are about to be sent."""

    files: int
    size_bytes: int


@dataclass(frozen=True)
class JobChanged(Event):
    """A job's latest status, which may repeat the one before."""

    job: "JobStatus"


@dataclass(frozen=True)
class OutputReceived(Event):
    """More output of a job. It may end within a line or a character."""

    job_id: str
    data: bytes


@dataclass(frozen=True)
class JobDownloaded(Event):
    """A job's results have been written to `folder`."""

    job: "JobStatus"
    folder: Path
    downloaded: "Downloaded"


@dataclass(frozen=True)
class JobCollected(Event):
    """`run` is done with a job: it has ended, and its results are here or in their bucket."""

    job: "JobStatus"


@dataclass(frozen=True)
class JobsDetached(Event):
    """These jobs have not ended, and go on without this process."""

    jobs: "Sequence[JobStatus]"


@dataclass(frozen=True)
class Placed(Event):
    """`submit` has its placement, and has sent nothing yet."""

    placement: "Placement"


@dataclass(frozen=True)
class BatchSent(Event):
    """A cluster has taken jobs of a batch. It is reported even if `submit` then fails."""

    cluster: str
    file: Path
    last_job_id: str
