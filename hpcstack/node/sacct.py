"""Reading Slurm's accounting database."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from datetime import datetime

from hpcstack.node import slurm

_JOBS_PER_QUERY = 2000
_MIB = {"K": 1 / 1024, "M": 1, "G": 1024, "T": 1024**2, "P": 1024**3}


def table(columns: str, *options: str, timeout: float = slurm.TIMEOUT_SECONDS) -> Iterator[dict[str, str]]:
    """Any columns of `sacct --format`, separated by spaces, for every user and every attempt of a job."""
    names = columns.split()
    # A job's name and comment may hold any byte, so the separator is one that users cannot know.
    mark = f"|{os.urandom(8).hex()}|"
    layout = ("--noheader", "--noconvert", "--parsable", f"--delimiter={mark}", f"--format={','.join(names)}")
    printed = slurm.run("sacct", "--allusers", "--duplicates", *layout, *options, timeout=timeout)
    cells = (cell[1] for cell in re.finditer(f"(?s)(.*?){re.escape(mark)}", printed))
    for row in zip(*[cells] * len(names)):
        yield dict(zip(names, map(str.strip, row)))


def find_launched(job_ids: Sequence[str]) -> set[tuple[str, str]]:
    """The id and start of each attempt that has a step. A job has a start while its nodes are being made."""
    launched, attempt = set(), ("", "")
    for first in range(0, len(job_ids), _JOBS_PER_QUERY):
        for row in table("JobIDRaw Start", f"--jobs={','.join(job_ids[first : first + _JOBS_PER_QUERY])}"):
            if row["JobIDRaw"].isdigit():
                attempt = row["JobIDRaw"], row["Start"]
            else:
                launched.add(attempt)
    return launched


def since(epoch: float) -> tuple[str, str]:
    """The options for all that has run from then on."""
    return f"--starttime={datetime.fromtimestamp(max(epoch, 86400)):%Y-%m-%dT%H:%M:%S}", "--endtime=now"


def parse_tres(text: str) -> dict[str, float]:
    """From `cpu=2,mem=100M,gres/gpu=1`. Memory is in MiB."""
    counts = {}
    for name, number, unit in re.findall(r"([^,=]+)=([0-9.]+)([KMGTP]?)(?:,|$)", text):
        counts[name] = float(number) * (_MIB.get(unit, 1 / 1024**2) if name == "mem" else 1)
    return counts


def cpu_seconds(text: str) -> float:
    """From TotalCPU, which has thousandths while it is under an hour."""
    whole, _, part = text.partition(".")
    return slurm.clock_seconds(whole) + float(f"0.{part or 0}")


def state_of(row: dict[str, str]) -> str:
    """Without the `by UID` of a cancelled job."""
    return row["State"].partition(" ")[0]
