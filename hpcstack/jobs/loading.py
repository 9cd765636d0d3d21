"""Reading a job file."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from hpcstack.errors import HpcstackError
from hpcstack.jobs.models import MAX_RUNS, Job
from hpcstack.jobs.rules import check_file, check_sweep
from hpcstack.jobs.script_file import is_script
from hpcstack.spec.loading import Loaded, load
from hpcstack.spec.problems import InvalidFile, Problem, suggest

Rules = Callable[[Job], Iterable[Problem]]


class Shape(NamedTuple):
    """What the command line sets in place of the job file."""

    pool: str | None = None
    nodes: int | None = None
    ranks_per_node: int | None = None

    def of(self, job: Job) -> Job:
        changes = {name: value for name, value in self._asdict().items() if value}
        if self.nodes and job.memory_per_node and self.nodes < job.nodes:
            # Fewer nodes hold the same data.
            changes["memory_per_node"] = job.memory_per_node * job.nodes // self.nodes
        return job.model_copy(update=changes)


AS_WRITTEN = Shape()


@dataclass(frozen=True)
class LoadedJob(Loaded[Job]):
    written: Job
    """As its file has it."""


def load_sweep(
    path: Path,
    overrides: Mapping[str, str] | None = None,
    more_rules: Rules = lambda _: (),
    shape: Shape = AS_WRITTEN,
) -> LoadedJob:
    """Raises InvalidFile. `overrides` replace the values of parameters that the file has."""
    if is_script(path):
        message = "This is a batch script, and a job file is needed here."
        hint = "Only `hpcstack run` takes a script. A job file can call it, under `script`."
        raise InvalidFile([Problem("file-wrong-kind", (), message, hint, file=str(path))])
    values = dict(overrides or {})

    def rules(job: Job) -> Iterator[Problem]:
        job = shape.of(job).with_params({name: value for name, value in values.items() if name in job.params})
        yield from check_sweep(job)
        said: set[object] = set()
        for point in job.points() if job.runs <= MAX_RUNS else [job]:
            new = [
                p
                for p in (*check_file(point, path.parent), *more_rules(point))
                if (p.rule, p.path) not in said
            ]
            said.update((problem.rule, problem.path) for problem in new)
            yield from new

    loaded = load(path, Job, rules, stand_ins={"version": 1, "name": "job"})
    known = loaded.value.params
    for name in values:
        if name not in known:
            hint = suggest(name, known) if known else "Give it a default under `params:`."
            raise HpcstackError(f"{path} has no parameter {name}.", hint)
    return LoadedJob(shape.of(loaded.value).with_params(values), loaded.warnings, loaded.value)


def load_job(
    path: Path, overrides: Mapping[str, str] | None = None, more_rules: Rules = lambda _: ()
) -> LoadedJob:
    """As load_sweep, for a command that needs one value of each parameter."""
    loaded = load_sweep(path, overrides, more_rules)
    if swept := {name: values for name, values in loaded.value.params.items() if len(values) > 1}:
        choice = " ".join(f"--param {name}={values[-1]}" for name, values in swept.items())
        raise HpcstackError(f"{path} is a sweep over {', '.join(swept)}.", f"Choose one run: {choice}")
    return loaded
