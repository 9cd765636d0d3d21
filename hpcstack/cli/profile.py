"""hpcstack profile"""

import math
import re
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from hpcstack.cli.common import (
    DEFAULT_SPEC,
    Host,
    JobNodes,
    JobPool,
    JobRanks,
    Json,
    Local,
    Params,
    SpecFile,
    User,
    Yes,
    confirm,
    connect,
    parse_params,
    print_json,
)
from hpcstack.cli.job_output import INTERRUPTED, JobOutput, cluster_flags
from hpcstack.cli.watch import watching


def _limits(budgets: list[str]) -> tuple[float, float]:
    """Seconds and USD."""
    from hpcstack.spec.values import parse_duration

    seconds = usd = math.inf
    for text in budgets:
        money = re.fullmatch(r"(?i)\$?([0-9]*\.?[0-9]+) ?(?:usd)?", text.strip())
        try:
            if money and float(money[1]):
                usd = min(usd, float(money[1]))
            else:
                seconds = min(seconds, parse_duration(text))
        except ValueError:
            message = "Write a time such as 5m, or dollars such as 2.50usd."
            raise typer.BadParameter(message, param_hint="--budget") from None
    return seconds, usd


def profile(
    job_file: Annotated[Path, typer.Argument(metavar="JOB", help="The job file, at its real size.")],
    budget: Annotated[
        list[str] | None,
        typer.Option(metavar="LIMIT", help="A time (5m) or dollars (2usd). May be repeated. By default 10m."),
    ] = None,
    vary: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="The parameter to scale down. May be repeated.")
    ] = None,
    param: Params = None,
    pool: JobPool = None,
    nodes: JobNodes = None,
    ranks_per_node: JobRanks = None,
    yes: Yes = False,
    file: SpecFile = DEFAULT_SPEC,
    local: Local = False,
    user: User = None,
    host: Host = None,
    as_json: Json = False,
) -> None:
    """Run a few small trials of a job, so that its time and cost can be predicted."""
    from hpcstack.cli.job_runner import JobRunner
    from hpcstack.jobs.loading import Shape

    seconds, usd = _limits(budget or ["10m"])
    shown = JobOutput(cluster_flags(file, local, user, host), as_json)
    reach = partial(connect, file, local, user=user, host=host)
    runner = JobRunner(
        job_file,
        parse_params(param),
        reach,
        shown,
        scaled_down=True,
        shape=Shape(pool, nodes, ranks_per_node),
    )

    from hpcstack.cli.profiling import Profiler  # It brings statsmodels, which a mistake need not wait for.

    profiler = Profiler(runner, vary or [], seconds, usd)
    shown.say(profiler.plan())
    if profiler.price != 0 or runner.job.workdir:
        confirm("Run the trials?", yes)
    try:
        with watching(runner.spec, file, local, not (user or host)):
            profiler.run()
    except KeyboardInterrupt:
        profiler.stop()
        shown.say("Stopped. The trials that ended are on record.")
        raise typer.Exit(INTERRUPTED) from None
    result = profiler.result()
    if as_json:
        print_json(result)
    else:
        typer.echo(profiler.describe(result))
