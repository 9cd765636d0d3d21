"""The spec's `projects`, `partitions` and `slurm`."""

from typing import Annotated

from pydantic import ConfigDict, Field

from hpcstack.spec.names import Name, UserName
from hpcstack.spec.values import Duration, Model, Text, matching

MAX_BUDGET_USD = 10**9


class ProjectBudget(Model):
    """What a project's jobs may cost."""

    monthly: float = Field(ge=0, le=MAX_BUDGET_USD)
    """USD in a calendar month. A job waits unless what is left covers its whole time limit."""


class Project(Model):
    """A Slurm account."""

    users: list[UserName] = Field(default=[], max_length=1000)
    """Who may charge jobs to it. A job that names no project goes to the first that lists its user."""
    share: int = Field(default=1, ge=1, le=1_000_000)
    """Its weight in fair share: with a full queue, a project with 2 gets twice the use of one with 1."""
    max_nodes: int | None = Field(default=None, ge=1)
    """The most nodes that its jobs may be on at once."""
    budget: ProjectBudget | None = None
    """By default there is no limit."""


class Partition(Model):
    """Another queue over the nodes of some pools."""

    pools: list[Name] = Field(min_length=1, max_length=200)
    """The pools whose nodes it has."""
    max_time: Duration | None = None
    """The longest that a job may run. By default the shortest `max_time` of those pools."""


class Mail(Model):
    """How Slurm's mail about jobs is sent."""

    model_config = ConfigDict(serialize_by_alias=True)

    relay: Annotated[
        str,
        matching(
            r"[A-Za-z0-9][A-Za-z0-9.-]{0,252}(?::[1-9][0-9]{0,4})?",
            "relay-illegal",
            "a mail relay",
            "Write HOST:PORT, such as smtp.example.org:587.",
        ),
    ]
    """`HOST:PORT` of an SMTP server that the head can reach. By default the port is 587."""
    sender: Annotated[
        str, matching(r"[A-Za-z0-9._+-]{1,64}@[A-Za-z0-9.-]{1,253}", "address-illegal", "a mail address", "")
    ] = Field(alias="from")
    """The address that mail comes from."""


class Slurm(Model):
    """Slurm's own settings."""

    settings: dict[str, Text] = Field(default={}, max_length=300)
    """Lines for `slurm.conf`, but for those that hpcstack must own."""
    prolog: str | None = None
    """A script, relative to the spec, that runs as root on each of a job's nodes before the job."""
    epilog: str | None = None
    """The same, after the job."""
    mail: Mail | None = None
    """Without it, no mail is sent."""
