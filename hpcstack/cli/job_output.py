"""What the job commands print: the job's own output, and on standard error what is happening to it."""

import shlex
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer
from rich.filesize import decimal

from hpcstack.api import events
from hpcstack.cli.common import COLOURS, DEFAULT_SPEC, counted, print_event
from hpcstack.jobs.downloads import Downloaded
from hpcstack.jobs.earlier import FOLDER
from hpcstack.jobs.status import JobStatus

INTERRUPTED = 130
_LISTED = 3
JobId = Annotated[
    str | None,
    typer.Argument(
        metavar="[ID]", help="As `run` or `status` shows it, or a name. By default the latest job."
    ),
]


def cluster_flags(file: Path, local: bool, user: str | None, host: str | None) -> list[str]:
    given = {"-f": file != DEFAULT_SPEC and str(file), "--user": user, "--host": host}
    flags = [word for flag, value in given.items() if value for word in (flag, value)]
    return [*flags, "--local"] if local else flags


@dataclass
class JobOutput:
    """Its `show` is the `progress` of a job command."""

    cluster: list[str]
    """The flags that a later command needs to find the same cluster."""
    as_json: bool = False
    folder: Path = Path()
    """Where results go."""
    record: JobStatus | None = None
    mid_line: bool = False

    def show(self, event: events.Event) -> None:
        match event:
            case events.Notice(text, level) if level != "hint":
                self.say(text, COLOURS.get(level))
            case events.Uploading(files, size_bytes):
                self.say(f"Uploading {counted(files, 'file')}, {decimal(size_bytes)}.")
            case events.OutputReceived(_, data):
                self.output(data)
            case events.JobChanged(job):
                self.changed(job)
            case events.JobDownloaded(job, folder, downloaded):
                self._print_download(job, folder, downloaded)
            case events.JobCollected(job):
                self._print_whereabouts(job)
            case events.JobsDetached(jobs):
                self._print_detached(*jobs)
            case _:
                print_event(event)

    def say(self, text: str, colour: str | None = None) -> None:
        with suppress(OSError):  # a closed terminal must not cut a change of nodes short
            typer.secho(f"\n{text}" if self.mid_line else text, err=True, fg=colour, bold=bool(colour))
        self.mid_line = False

    def output(self, data: bytes) -> None:
        stream = (sys.stderr if self.as_json else sys.stdout).buffer
        stream.write(data)
        stream.flush()
        self.mid_line = not data.endswith(b"\n")

    def changed(self, record: JobStatus) -> None:
        told = self.record.news() if self.record and self.record.id == record.id else {}
        for key, line in record.news().items():
            if key not in told:
                self.say(line, "yellow")
        if not self.record or record.describe() != self.record.describe():
            self.say(record.describe(), {None: "cyan", 0: "green"}.get(record.exit_code, "red"))
        self.record = record

    def _print_detached(self, record: JobStatus, *others: JobStatus) -> None:
        ids = [each.id for each in (record, *others)]
        commands = {
            "Follow it:": ["logs", record.id, "--follow"],
            "End them:" if others else "End it:": ["cancel", *ids],
        }
        if record.download and not record.buckets:
            out = ["--out", str(self.folder)] if self.folder != Path() else []
            sweep = ["--sweep"] if record.apart else []
            commands["Get the results:" if others else "Get its results:"] = [
                "download",
                record.id,
                *sweep,
                *out,
            ]
        self.say(f"Detached. {', '.join(ids)} {'do' if others else 'does'} not need this machine.")
        for purpose, words in commands.items():
            self.say(f"  {purpose:17}hpcstack {shlex.join(words + self.cluster)}")

    def _print_whereabouts(self, record: JobStatus) -> None:
        """Of the results that were not downloaded."""
        if record.stored:
            place = ", ".join(record.buckets) + (f", under {record.id}" if record.apart else "")
            self.say(f"The results are in {place}. {record.stored_note}".strip())
        if record.buckets:
            self._print_missing(record.missing, record)
        if record.exit_code or not record.download:
            self.say(f"Its working folder is head:{record.workdir}")

    def _print_download(self, record: JobStatus, folder: Path, done: Downloaded) -> None:
        if len(done.files) > 3:
            self.say(f"Downloaded {counted(len(done.files), 'file')} to {folder.absolute()}")
        elif done.files:
            self.say(f"Downloaded {', '.join(map(str, done.files))}")
        for kept, saved in done.diverted.items():
            self.say(f"{kept} is an input, so the cluster's version is saved as {saved.name}", "yellow")
        for kept, saved in list(done.held_back.items())[:_LISTED]:
            self.say(f"{record.id} has not completed, so {kept} stays and its own is {saved.name}", "yellow")
        if len(done.held_back) > _LISTED:
            self.say(f"{len(done.held_back) - _LISTED:,} more are saved as NAME.{record.id}", "yellow")
        self.print_moved(done.earlier)
        if done.overwritten:
            what = f"{counted(len(done.overwritten), 'file')} of {record.id}, such as {done.overwritten[0]}"
            self.say(f"Left out {what}, which a later job has written in {record.workdir}", "yellow")
        self._print_missing(done.missing, record)

    def print_moved(self, moved: dict[Path, Path]) -> None:
        for path, kept in list(moved.items())[:_LISTED]:
            self.say(f"The earlier {path} is kept as {kept}", "yellow")
        if len(moved) > _LISTED:
            self.say(f"{len(moved) - _LISTED:,} more are kept in {FOLDER}/ too.", "yellow")

    def _print_missing(self, entries: list[str], record: JobStatus) -> None:
        if entries:
            self.say(f"Nothing in {record.workdir} matches {', '.join(entries)}", "yellow")
