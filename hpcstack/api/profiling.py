"""Profiling a job with small trials."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from hpcstack.api.access import connect
from hpcstack.api.events import Notice, OnEvent, ignore
from hpcstack.api.guards import (
    Approval,
    Params,
    Question,
    api_call,
    as_list,
    params_as_text,
    require_approval,
    require_positive,
)
from hpcstack.api.reporting import JobEvents
from hpcstack.api.specs import DEFAULT_SPEC
from hpcstack.api.watching import watching
from hpcstack.jobs.loading import Shape
from hpcstack.jobs.runner import JobRunner
from hpcstack.jobs.trial_command import PROFILE_SECONDS

if TYPE_CHECKING:
    from hpcstack.jobs.profiling import Profile


@api_call
def profile(
    job_file: str | Path,
    file: str | Path = DEFAULT_SPEC,
    *,
    approve: Approval = False,
    seconds: float | None = None,
    usd: float | None = None,
    vary: str | Sequence[str] = (),
    params: Params | None = None,
    pool: str | None = None,
    nodes: int | None = None,
    ranks_per_node: int | None = None,
    local: bool = False,
    user: str | None = None,
    host: str | None = None,
    progress: OnEvent = ignore,
) -> "Profile":
    """Run a few small trials of a job, so that its time and cost can be predicted.

    The trials keep within `seconds` and `usd`, or within 10 minutes if neither is given. They need `approve`
    unless the nodes are free and the job has no `workdir`. `vary` names the parameters to scale down.
    Ctrl-C cancels the trial in hand.
    """
    require_positive(seconds=seconds, usd=usd, nodes=nodes, ranks_per_node=ranks_per_node)
    if seconds is None and usd is None:
        seconds = PROFILE_SECONDS
    reach = partial(connect, file, local=local, user=user, host=host, progress=progress)
    listener, shape = JobEvents(progress), Shape(pool, nodes, ranks_per_node)
    runner = JobRunner(Path(job_file), params_as_text(params), reach, listener, scaled_down=True, shape=shape)

    from hpcstack.jobs.profiling import Profiler  # It brings statsmodels, which a mistake need not wait for.

    profiler = Profiler(runner, as_list(vary), seconds or math.inf, usd or math.inf)
    progress(Notice(profiler.describe_plan()))
    if profiler.price != 0 or runner.job.workdir:
        require_approval(approve, Question("Run the trials?"))
    try:
        with watching(runner.spec, Path(file), local, not (user or host), progress):
            profiler.run_trials()
    except KeyboardInterrupt:
        profiler.cancel_trial()
        progress(Notice("Stopped. The trials that ended are on record."))
        raise
    return profiler.result()
