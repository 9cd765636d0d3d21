"""Queueing each run of a job file, waiting for the runs, and downloading their results."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol

from hpcstack.errors import HpcstackError
from hpcstack.jobs.downloads import Downloaded
from hpcstack.jobs.earlier import Earlier
from hpcstack.jobs.head import Head
from hpcstack.jobs.runner import Runner
from hpcstack.jobs.status import JobStatus
from hpcstack.node.protocol.jobs import Until


class ResultListener(Protocol):
    def job_output(self, job_id: str, data: bytes) -> None: ...
    def changed(self, record: JobStatus) -> None: ...
    def disconnected(self) -> None: ...
    def downloaded(self, record: JobStatus, folder: Path, downloaded: Downloaded) -> None: ...
    def collected(self, record: JobStatus) -> None: ...


class Follower:
    """Passes on one job's output and statuses. A wait that is cut short leaves the `latest` status."""

    def __init__(self, record: JobStatus, listener: ResultListener) -> None:
        self.latest, self._listener = record, listener

    def follow(self, head: Head, until: Until) -> None:
        self.changed(head.follow(self.latest.id, until, self))

    def output(self, data: bytes) -> None:
        self._listener.job_output(self.latest.id, data)

    def changed(self, record: JobStatus) -> None:
        self.latest = record
        self._listener.changed(record)

    def disconnected(self) -> None:
        self._listener.disconnected()


class Downloader:
    """Downloads into one folder. All the files that it replaces there are kept together."""

    def __init__(self, head: Head, folder: Path, listener: ResultListener) -> None:
        self._head, self._folder, self._listener, self._earlier = head, folder, listener, Earlier(folder)
        self.done: dict[str, Downloaded] = {}
        """By job id."""

    def download(self, record: JobStatus, apart: bool) -> Downloaded:
        """With `apart`, into a folder that is named by the job's id."""
        folder = self._folder / record.id if apart else self._folder
        downloaded = self.done[record.id] = self._head.download(record, folder, self._earlier)
        self._listener.downloaded(record, folder, downloaded)
        return downloaded

    def require_results(self, record: JobStatus, apart: bool) -> None:
        """Download what the job has written so far. It is an error if that is nothing."""
        if not record.finished:
            record = self._head.record(record.id)
        self._listener.changed(record)
        if not record.download or not self.download(record, apart).files:
            reason = "has no results" if record.download else "lists nothing under `download`"
            hint = f"`hpcstack cp head:{record.workdir} .` copies its whole working folder."
            raise HpcstackError(f"{record.id} {reason}.", hint)


class Sweep:
    """A job of one run is a sweep of one. `runner.sent` holds each run's latest status."""

    def __init__(self, runner: Runner, folder: Path, listener: ResultListener) -> None:
        self._runner, self._listener = runner, listener
        self.downloader = Downloader(runner.head, folder, listener)

    def queue(self, detach: bool) -> None:
        """In turn, so that the head builds one at a time."""
        for index, record in enumerate(self._runner.submit_runs()):
            self._listener.changed(record)
            if detach or record.sweep:
                self._follow(index, "queued")

    def collect(self, detach: bool) -> None:
        """With `detach`, only the runs that have ended already."""
        sent = self._runner.sent
        with ThreadPoolExecutor(1) as meanwhile:
            for index in range(len(sent)):
                if not (detach or sent[index].finished):
                    self._follow(index, "finished")
                record = sent[index]
                if not detach and record is sent[-1] and any(each.slurm_id for each in sent):
                    meanwhile.submit(self._runner.fetch_records)
                if record.finished and record.slurm_id:
                    if record.download and not record.buckets:
                        self.downloader.download(record, record.apart)
                    self._listener.collected(record)

    def _follow(self, index: int, until: Until) -> None:
        follower = Follower(self._runner.sent[index], self._listener)
        try:
            follower.follow(self._runner.head, until)
        finally:
            self._runner.sent[index] = follower.latest
