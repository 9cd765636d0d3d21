"""What the commands do, as Python functions.

A function is named as its command is, and its keyword arguments as the command's flags are, so a hint
that says `--stop-jobs` means `stop_jobs=True`. `file` is a spec's path or, where no spec is needed, the
name or id of a cluster from `hpcstack list`. Times are in seconds, and money is in USD.

- Nothing is printed. `progress` is a callable that receives each `Event`, at times from another thread.
  If it raises, the work stops as it does on Ctrl-C, after Terraform has saved its state. What it raises
  during the clean-up after a failure is ignored, and for a `WatchReport` it comes out once the jobs have
  ended and the idle nodes are gone.
- Nothing is asked. Where the command would ask, the function raises unless `approve` is True, or is a
  callable that returns True for the `Question`.
- Every failure that a user can act on is an `HpcstackError`, with a `message` and a `hint`.
- The guards are the commands' own: the budget, the last backup, the cluster's identity and its locks.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hpcstack.api.access import connect as connect
    from hpcstack.api.changes import ApplyResult as ApplyResult
    from hpcstack.api.changes import apply as apply
    from hpcstack.api.changes import plan as plan
    from hpcstack.api.clusters import Backups as Backups
    from hpcstack.api.clusters import backups as backups
    from hpcstack.api.clusters import leftovers as leftovers
    from hpcstack.api.clusters import status as status
    from hpcstack.api.costs import Cost as Cost
    from hpcstack.api.costs import cost as cost
    from hpcstack.api.events import BackupsPlanned as BackupsPlanned
    from hpcstack.api.events import BackupsTaken as BackupsTaken
    from hpcstack.api.events import BatchSent as BatchSent
    from hpcstack.api.events import Destroyed as Destroyed
    from hpcstack.api.events import Event as Event
    from hpcstack.api.events import FileWarnings as FileWarnings
    from hpcstack.api.events import JobChanged as JobChanged
    from hpcstack.api.events import JobCollected as JobCollected
    from hpcstack.api.events import JobDownloaded as JobDownloaded
    from hpcstack.api.events import JobsDetached as JobsDetached
    from hpcstack.api.events import LeftoversFound as LeftoversFound
    from hpcstack.api.events import Notice as Notice
    from hpcstack.api.events import OutputReceived as OutputReceived
    from hpcstack.api.events import Placed as Placed
    from hpcstack.api.events import Planned as Planned
    from hpcstack.api.events import StepEnded as StepEnded
    from hpcstack.api.events import StepUpdated as StepUpdated
    from hpcstack.api.events import Uploading as Uploading
    from hpcstack.api.events import WatchReport as WatchReport
    from hpcstack.api.guards import InvalidArgument as InvalidArgument
    from hpcstack.api.guards import Question as Question
    from hpcstack.api.history import fetch_runs as fetch_runs
    from hpcstack.api.jobs import RunInterrupted as RunInterrupted
    from hpcstack.api.jobs import RunResult as RunResult
    from hpcstack.api.jobs import cancel as cancel
    from hpcstack.api.jobs import download as download
    from hpcstack.api.jobs import logs as logs
    from hpcstack.api.jobs import run as run
    from hpcstack.api.placing import place as place
    from hpcstack.api.placing import submit as submit
    from hpcstack.api.planned import Plan as Plan
    from hpcstack.api.predicting import predict as predict
    from hpcstack.api.predicting import predict_queries as predict_queries
    from hpcstack.api.profiling import profile as profile
    from hpcstack.api.recommending import RecommendResult as RecommendResult
    from hpcstack.api.recommending import recommend as recommend
    from hpcstack.api.recommending import write_spec as write_spec
    from hpcstack.api.specs import load as load
    from hpcstack.api.specs import validate as validate
    from hpcstack.api.spending import BudgetUse as BudgetUse
    from hpcstack.api.spending import Spending as Spending
    from hpcstack.api.spending import spend as spend
    from hpcstack.api.stopping import StartResult as StartResult
    from hpcstack.api.stopping import StopResult as StopResult
    from hpcstack.api.stopping import start as start
    from hpcstack.api.stopping import stop as stop
    from hpcstack.api.teardown import DestroyResult as DestroyResult
    from hpcstack.api.teardown import destroy as destroy
    from hpcstack.cluster.status import Status as Status
    from hpcstack.economics.prediction import Prediction as Prediction
    from hpcstack.economics.recommender import Needs as Needs
    from hpcstack.economics.spending import SpendRow as SpendRow
    from hpcstack.errors import Busy as Busy
    from hpcstack.errors import HpcstackError as HpcstackError
    from hpcstack.errors import Interrupted as Interrupted
    from hpcstack.jobs.predicting import PredictResult as PredictResult
    from hpcstack.jobs.profiling import Profile as Profile
    from hpcstack.jobs.status import JobStatus as JobStatus
    from hpcstack.placement.summary import BatchJob as BatchJob
    from hpcstack.placement.summary import PlacedJob as PlacedJob
    from hpcstack.placement.summary import Placement as Placement
    from hpcstack.placement.summary import Submission as Submission
    from hpcstack.placement.summary import SuggestedTrial as SuggestedTrial
    from hpcstack.spec.models import Spec as Spec
    from hpcstack.spec.problems import InvalidFile as InvalidFile
    from hpcstack.spec.problems import Problem as Problem

# A name is imported on its first use, so that `validate` waits for neither Ansible nor numpy.
_NAMES = {
    "api.specs": "load validate",
    "api.costs": "cost Cost",
    "api.changes": "plan apply ApplyResult",
    "api.planned": "Plan",
    "api.clusters": "status backups leftovers Backups",
    "api.spending": "spend Spending BudgetUse",
    "economics.spending": "SpendRow",
    "api.stopping": "stop start StopResult StartResult",
    "api.teardown": "destroy DestroyResult",
    "api.access": "connect",
    "api.jobs": "run logs cancel download RunResult RunInterrupted",
    "api.history": "fetch_runs",
    "api.profiling": "profile",
    "api.predicting": "predict predict_queries",
    "api.recommending": "recommend write_spec RecommendResult",
    "api.placing": "place submit",
    "spec.models": "Spec",
    "cluster.status": "Status",
    "jobs.status": "JobStatus",
    "jobs.profiling": "Profile",
    "jobs.predicting": "PredictResult",
    "economics.prediction": "Prediction",
    "economics.recommender": "Needs",
    "placement.summary": "Placement PlacedJob BatchJob SuggestedTrial Submission",
    "api.events": (
        "Event Notice FileWarnings StepUpdated StepEnded Planned BackupsPlanned BackupsTaken Destroyed "
        "LeftoversFound WatchReport Uploading JobChanged OutputReceived JobDownloaded JobCollected "
        "JobsDetached Placed BatchSent"
    ),
    "api.guards": "Question InvalidArgument",
    "errors": "HpcstackError Busy Interrupted",
    "spec.problems": "InvalidFile Problem",
}
_MODULES = {name: f"hpcstack.{module}" for module, names in _NAMES.items() for name in names.split()}
__all__ = list(_MODULES)

if not TYPE_CHECKING:  # Otherwise a type checker would accept any name.

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
