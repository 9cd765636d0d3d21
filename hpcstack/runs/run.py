"""One finished run: what the predictor learns from, and what the report adds up."""

from datetime import datetime
from typing import Any, Literal, NamedTuple

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt

Outcome = Literal["completed", "failed", "timeout", "cancelled", "node-failure", "out-of-memory"]


class Query(NamedTuple):
    """A run whose time is wanted."""

    app: str
    instance_type: str
    nodes: int
    ranks: int
    size: float | None


class RecoveryRecord(BaseModel):
    """One loss that a job met, and how it went on."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    at: AwareDatetime
    cause: Literal["revoked", "lost", "rank"]
    """A node went with notice or without, or only a rank died."""
    nodes: list[str] = []
    source: Literal["handover", "memory", "disk", "none"] | None = None
    """Where the job's state was restored from. None until the job computes again."""
    seconds: NonNegativeFloat | None = None
    """How long the job made no progress."""
    redone_seconds: NonNegativeFloat | None = None
    """The computing that was thrown away."""
    cost_usd: NonNegativeFloat | None = None
    """Both times, at the price of all the job's nodes."""


class Run(BaseModel):
    """One finished run. What was not measured is None or empty."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    app: str = Field(min_length=1)
    instance_type: str = Field(min_length=1)
    """Where machines have no type: the provider's name and the pool's, as in `local/compute`."""
    nodes: int = Field(ge=1)
    ranks: int = Field(ge=1)
    """Ranks on all nodes together."""
    unknown: Literal["nodes", "ranks"] | None = None
    """The count that an imported file did not give. That field then holds the least that it can be."""
    size: float | None = Field(default=None, gt=0)
    seconds: NonNegativeFloat
    """Time in the allocation, so without the build on the head and the wait in the queue."""
    outcome: Outcome = "completed"
    exit_code: int | None = None
    params: dict[str, str] = {}
    threads_per_rank: int | None = Field(default=None, ge=1)
    gpus_per_node: int | None = Field(default=None, ge=0)
    """GPUs allocated to the job on each node. 0 if it is known to have had none."""

    cluster: str | None = None
    provider: str | None = None
    region: str | None = None
    pool: str | None = None
    fabric: str | None = None
    market: str | None = None
    container: str | None = None

    phases: dict[str, NonNegativeFloat] = {}
    """Seconds, by `upload`, `build`, `queue`, `setup`, `before`, `command` or `script`, and `after`."""
    cpu_seconds: NonNegativeFloat | None = None
    """CPU time on all nodes together."""
    memory_bytes: NonNegativeInt | None = None
    """The peak on the node that needed most."""
    sent_bytes: NonNegativeInt | None = None
    """Bytes sent over the network, by all nodes together."""
    waiting_share: float | None = Field(default=None, ge=0, le=1)
    """The share of the ranks' time that they spent in communication."""
    counters: dict[str, NonNegativeInt] = {}
    """Hardware counters, by the names that `perf` gives them."""

    hourly_usd: NonNegativeFloat | None = None
    """The price of the job's nodes together, on the day that it ran."""
    node_share: float | None = Field(default=None, ge=0, le=1)
    """The share of that price which the job pays: its largest share of the nodes' CPUs, memory or GPUs."""
    cost_usd: NonNegativeFloat | None = None
    shared_with: str | None = None
    """The jobs that were on the same cores, with spaces between."""
    shared_seconds: NonNegativeFloat | None = None
    """How long the job shared its cores. It pays half for that time."""
    recoveries: list[RecoveryRecord] = []

    user: str | None = None
    project: str | None = None
    job: str | None = None
    """As `run` or `squeue` named it, such as `heat-3`."""
    slurm_id: str | None = None
    submitted_at: AwareDatetime | None = None
    started_at: AwareDatetime | None = None
    id: str = ""
    """The same wherever the run is synced or imported to, so that it is never added twice."""

    @property
    def query(self) -> Query:
        return Query(self.app, self.instance_type, self.nodes, self.ranks, self.size)

    def as_json(self) -> dict[str, Any]:
        fields = self.model_dump(mode="json", exclude={"unknown"})
        return fields | {self.unknown: None} if self.unknown else fields

    @property
    def undisturbed(self) -> bool:
        """Whether the run completed on one type without a recovery, and so says how long the job takes."""
        return self.outcome == "completed" and self.seconds > 0 and not (self.recoveries or self.mixed)

    @property
    def mixed(self) -> bool:
        """Whether it spanned pools of several types, so that its time says little about any of them."""
        return "+" in (self.pool or "") and "+" in self.instance_type

    @property
    def when(self) -> datetime | None:
        return self.started_at or self.submitted_at


def paid_seconds(seconds: float, shared_seconds: float | None) -> float:
    """Two jobs on the same nodes split the price."""
    return seconds - min(seconds, shared_seconds or 0) / 2


def type_name(instance_type: str | None, provider: str, pool: str) -> str:
    """What runs in a pool have as their `instance_type`."""
    return instance_type or f"{provider}/{pool}"
