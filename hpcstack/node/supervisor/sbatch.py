"""Submitting a job so that its user reads what sbatch has to say."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress

from hpcstack.node import slurm
from hpcstack.node.supervisor.folder import JobFolder

# The NUL parts what a login shell's profile prints from what sbatch does.
_SUBMIT = 'printf "\\0"; cd "$1" && exec sbatch --parsable "${@:2}"'
_WITH_ERRORS = ("sh", "-c", 'exec "$@" 2>&1', "sh")


def submit_job(job: JobFolder, arguments: Sequence[str], login: bool = False) -> int:
    """From its working folder. Warnings, such as that mail cannot be sent, go to the job's output."""
    shell = ["bash", "-lc" if login else "-c", _SUBMIT, "bash", str(job.workdir)]
    try:
        printed = slurm.run(*_WITH_ERRORS, *shell, *arguments)
    except slurm.SlurmError as error:
        raise slurm.SlurmError(str(error).rpartition("\0")[2]) from None
    lines = printed.rpartition("\0")[2].splitlines()
    numbers = [line for line in lines if re.fullmatch(r"\d+(;.*)?", line)]
    said = "".join(f"{line}\n" for line in lines if line not in numbers)
    if not numbers:
        raise slurm.SlurmError(said.strip() or "sbatch gave no job id.")
    with suppress(OSError), job.output.open("a") as log:
        log.write(said)
    return int(numbers[-1].partition(";")[0])
