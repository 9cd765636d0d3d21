"""Smaller versions of a job, for `profile` to choose from."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from hpcstack.economics.size_formula import named_as_steps, names_in
from hpcstack.errors import HpcstackError
from hpcstack.jobs.models import Job
from hpcstack.jobs.params import names_used

# Shares of the job's size.
LARGEST = 1 / 15
LARGEST_FOR_MEMORY = 1 / 2
SMALL_ENOUGH = 1 / 128
SMALLEST = 1 / 2**14
_MOST_REDUCTIONS = 12


def _work(job: Job) -> float:
    """0 where the size's formula breaks down."""
    try:
        return job.work or 0
    except HpcstackError:
        return 0


def largest(job: Job) -> Job:
    """The run that a job file is profiled for."""
    if not job.size:
        hint = "Add `size:` with arithmetic over `params`, such as n**2 * steps, so that trials can be small."
        raise HpcstackError("The job does not say how much work it is.", hint)
    return max(job.points(), key=_work)


def _power(job: Job, name: str) -> float:
    """The size goes as the parameter to this power."""
    half = _work(job.with_params({name: str(float(job.values[name]) / 2)}))
    return math.log2(_work(job) / half) if half else 0


def _shrunk(job: Job, name: str) -> Iterator[Job]:
    """Each about half the size of the last. Whole numbers stay whole, and a side that is 2**k stays so."""
    value, whole = float(job.values[name]), job.values[name].isdecimal()
    binary = whole and value > 0 and math.log2(value).is_integer() and 0 < _power(job, name) <= 4
    for _ in range(60):
        if abs(power := _power(job, name)) < 0.1:
            return
        step = value * (0.5 if binary else 0.5 ** (1 / power)) - value
        value += math.copysign(max(1, abs(round(step))), step) if whole else step
        smaller = job.with_params({name: f"{value:.0f}" if whole else f"{value:.6g}"})
        if value <= 0 or not 0 < _work(smaller) < _work(job):
            return
        yield (job := smaller)


def _knobs(job: Job, vary: Sequence[str]) -> list[str]:
    """The parameters to scale down, in that order.

    A count of steps goes first, or else the lowest power, which usually is one. Fewer steps on the same grid
    use the memory, the caches and the network as the real run will.
    """
    knobs = [name for name in names_in(job.size or "") if name in names_used(job)]
    if unknown := [name for name in vary if name not in knobs]:
        hint = f"Those are: {', '.join(knobs)}." if knobs else ""
        raise HpcstackError(f"{unknown[0]} is not a parameter that both `size` and the steps use.", hint)
    return list(vary) or sorted(knobs, key=lambda name: (not named_as_steps(name), abs(_power(job, name))))


def _ladder(job: Job, knobs: list[str]) -> list[Job]:
    found: list[Job] = []
    for name in knobs:
        if not found or _work(found[-1]) > SMALL_ENOUGH * _work(job):
            found += _shrunk(found[-1] if found else job, name)
    return found[:3] + [trial for trial in found[3:] if _work(trial) >= SMALLEST * _work(job)]


def _reduced(job: Job, name: str) -> Job | None:
    """With half the value, or a quarter where the size is only in proportion to it."""
    found, enough = None, _work(job) / max(4, 2 ** abs(_power(job, name)))
    for found in _shrunk(job, name):
        if _work(found) <= 1.2 * enough:
            break
    return found


def _probes(target: Job, ladder: list[Job], knobs: list[str]) -> Iterator[Job]:
    """The smallest of a ladder with one parameter changed, and never beyond its value in the job."""
    for name in knobs if len(knobs) > 1 else ():
        if lower := _reduced(ladder[-1], name):
            yield lower
        full = ladder[-1].with_params({name: target.values[name]})
        yield from (job for job in (full, *_shrunk(full, name)) if 1 < _work(job) / _work(ladder[-1]) <= 8)


class Option(NamedTuple):
    job: Job
    probe: bool
    long: bool = False
    """See the predictor's Trial."""


def trials(
    job: Job, vary: Sequence[str], most_nodes: int, too_large: Callable[[Job], bool] = lambda _: False
) -> list[Option]:
    """A sweep's other points, or else the job with its parameters scaled down, on several node counts.

    Results are not kept, so none goes to a bucket.
    """
    target = largest(job)
    whole, knobs = _work(target), _knobs(target, vary)
    counts = {min(max(1, count), most_nodes) for count in (1, 2, job.nodes // 4, job.nodes // 2, job.nodes)}

    def spread(jobs: Iterable[Job]) -> list[Job]:
        changes = {"pool": job.pools or None, "download": [], "repeats": 1}
        return [one.model_copy(update=changes | {"nodes": count}) for one in jobs for count in sorted(counts)]

    def is_small(trial: Job, share: float = LARGEST) -> bool:
        return _work(trial) <= share * whole * min(1, trial.nodes / job.nodes)

    def sizes(jobs: Iterable[Job]) -> int:
        return len(set(map(_work, jobs)))

    points = [] if vary else [point for point in job.points() if _work(point) < whole]
    if not (ladder := points or _ladder(target, knobs)):
        hint = "`size` must depend on a number in `params` that the job's steps use."
        raise HpcstackError("The job cannot be made smaller.", hint)
    # By the work on each node, unless that leaves too few sizes to draw a line through.
    allowed = is_small if sizes(filter(is_small, spread(ladder))) >= 3 else lambda trial: _work(trial) < whole
    options: dict[object, Option] = {}
    base, enough = target, min(3, sizes(ladder))
    data = [name for name in reversed(knobs) if not named_as_steps(name)] or knobs
    for turn in range(1 if points else _MOST_REDUCTIONS):
        probes = [] if points else _probes(target, ladder, knobs)
        for probe, jobs in ((False, ladder), (True, probes)):
            for trial in spread(jobs):
                key = (trial.nodes, *trial.values.items())
                long = not allowed(trial)
                if (long and not is_small(trial, LARGEST_FOR_MEMORY)) or (probe and key in options):
                    continue
                if not too_large(trial):
                    options[key] = Option(trial, probe or long, long)
        if points or sizes(option.job for option in options.values() if not option.probe) >= enough:
            break
        # The real grid does not fit, or takes too long even for one step.
        base = _reduced(base, data[turn % len(data)]) or base
        ladder = [base, *_ladder(base, knobs)]
    return list(options.values())
