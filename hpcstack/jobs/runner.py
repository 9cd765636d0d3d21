"""A job file that has been checked against its cluster, and the way to send it."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, Protocol

from hpcstack.errors import HpcstackError
from hpcstack.jobs import containers
from hpcstack.jobs.head import Head
from hpcstack.jobs.loading import AS_WRITTEN, Shape, load_sweep
from hpcstack.jobs.models import Job
from hpcstack.jobs.request import Request, make_request
from hpcstack.jobs.rules import check_cluster
from hpcstack.jobs.status import JobStatus
from hpcstack.jobs.sync import sync
from hpcstack.spec.models import Spec
from hpcstack.spec.problems import Problem
from hpcstack.tools.ssh import Ssh


class Cluster(Protocol):
    """A running cluster, and its spec as it was last applied."""

    @property
    def ssh(self) -> Ssh: ...
    @property
    def spec(self) -> Spec: ...


class RunListener(Protocol):
    def disconnected(self) -> None: ...
    def say(self, text: str, level: Literal["info", "warning", "error"] = "info") -> None: ...
    def file_warnings(self, problems: Sequence[Problem]) -> None: ...
    def uploading(self, paths: Iterable[Path]) -> None: ...


def new_sweep_id() -> str:
    return secrets.token_hex(8)


class Runner(ABC):
    """Sends the runs of one file to a cluster. `sent` holds the latest status of each."""

    def __init__(self, cluster: Cluster, listener: RunListener) -> None:
        self.head, self.spec, self.listener = Head(cluster.ssh), cluster.spec, listener
        self.sent: list[JobStatus] = []

    @property
    def runs(self) -> int:
        return 1

    @abstractmethod
    def submit_runs(self) -> Iterator[JobStatus]:
        """Each run is sent as it is asked for."""

    def send(self, request: Request) -> JobStatus:
        if not self.sent:
            self.listener.uploading(request.uploads.values())
        record, mended = self.head.submit(request)
        self.sent.append(record)
        if mended and len(self.sent) == 1:
            self.listener.say(f"Uploaded without Windows line ends or byte-order marks: {', '.join(mended)}")
        return record

    def fetch_records(self) -> None:
        """A job's status does not depend on this."""
        try:
            sync(self.head)
        except (HpcstackError, OSError) as error:
            self.listener.say(f"The run's record stays on the head for now. {error}", "warning")


class JobRunner(Runner):
    def __init__(
        self,
        file: Path,
        overrides: Mapping[str, str],
        connect: Callable[[], Cluster],
        listener: RunListener,
        scaled_down: bool = False,
        as_sent: Callable[[Job], Job] = lambda job: job,
        shape: Shape = AS_WRITTEN,
    ) -> None:
        """A job that will be `scaled_down` may ask for more nodes than the pool has.

        `as_sent` gives the job as the caller will submit it, which is what the cluster must suit.
        """
        try:
            super().__init__(connect(), listener)
            self.pools = self.head.pools()
        except HpcstackError:
            load_sweep(file, overrides)  # Its mistakes are best mended before a cluster is paid for.
            raise

        def rules(job: Job) -> Iterator[Problem]:
            asked = job.model_copy(update={"nodes": 1}) if scaled_down else as_sent(job)
            return check_cluster(asked, self.spec, self.pools)

        loaded = load_sweep(file, overrides, rules, shape)
        listener.file_warnings(loaded.warnings)
        self.file, self.job = file, loaded.value
        self._images: dict[str, str] = {}

    @property
    def runs(self) -> int:
        return self.job.runs

    def submit_runs(self) -> Iterator[JobStatus]:
        """Repeats come in rounds, so that drift hits all points alike."""
        job = self.job
        swept = [name for name, values in job.params.items() if len(values) > 1]
        sweep_id = new_sweep_id() if job.runs > 1 else None
        for number, point in enumerate(job.points() * job.repeats, start=1):
            record = self.submit(point, sweep_id)
            if sweep_id:
                values = "".join(f", {name}={record.params[name]}" for name in swept)
                self.listener.say(f"Run {number} of {job.runs} is {record.id}{values}.")
            yield record

    def _stage_image(self, entry: str, folder: Path) -> tuple[str, dict[str, Path]]:
        """An image that the cluster has is not read again for each run."""
        if entry in self._images:
            return self._images[entry], {}
        image, files = containers.stage(entry, folder, self.head.has_image)
        if not files:
            self._images[entry] = image
        return image, files

    def submit(
        self, job: Job, sweep_id: str | None = None, sbatch: Sequence[str] = (), after: Sequence[str] = ()
    ) -> JobStatus:
        """The runs of a sweep or a batch share a `sweep_id`, and each gets a folder for its results.

        The job starts only once the jobs whose ids are in `after` have ended.
        """
        request = make_request(job, self.file, self.spec, self.pools, bool(sweep_id), self._stage_image)
        request.plan["sbatch"] += sbatch
        if after:
            request.plan["after"] = list(after)
        request.record.sweep = sweep_id
        return self.send(request)
