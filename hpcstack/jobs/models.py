"""The job file."""

import math
from collections.abc import Mapping
from itertools import product
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainValidator,
    TypeAdapter,
    WithJsonSchema,
    model_validator,
)

from hpcstack.economics.rank_rules import RankRule
from hpcstack.economics.size_formula import evaluate_size
from hpcstack.jobs.option_models import Recovery, Scratch, Share
from hpcstack.spec.models import MAX_NODES, Name
from hpcstack.spec.values import AnyCase, Duration, Model, Size, Text, Version, invalid, matching, shown

IDENTIFIER = r"[A-Za-z_][A-Za-z0-9_]{0,63}"
MAX_TEXT = 100_000
MAX_RUNS = 1000
GPU_APP = "{}+gpu"
"""The app in the records of a `gpu_command`. It is another program, so it trains another model."""
_SCALAR = ["string", "number", "boolean"]


def _text(value: str) -> str:
    if "\0" in value or len(value.encode()) > MAX_TEXT:
        raise invalid("text-illegal", f"Text here holds at most {MAX_TEXT:,} bytes, and no NUL character.")
    return value


JobName = Annotated[
    str,
    matching(
        r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}",
        "name-illegal",
        "a legal name",
        "Use at most 63 letters, digits, _ . and -, and start with a letter or digit.",
    ),
]
Variable = Annotated[
    str,
    matching(
        IDENTIFIER, "variable-illegal", "a legal name", "Use letters, digits and _; start without a digit."
    ),
]
Value = Annotated[Text, AfterValidator(_text)]
Values = Annotated[
    list[Value],
    Field(min_length=1),
    BeforeValidator(lambda given: given if isinstance(given, list) else [given]),
    WithJsonSchema({"type": [*_SCALAR, "array"], "items": {"type": _SCALAR}, "minItems": 1}),
]
Entry = Annotated[
    str, matching(r"[^\0\r\n]{1,4000}", "path-illegal", "a path", "Give one path in each item.")
]
Account = Annotated[
    str,
    matching(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}", "project-illegal", "a project's name", "Give one name."),
]
Count = Annotated[int, Field(ge=1, le=MAX_NODES)]


def _pools(given: object) -> Any:
    """By its shape, since a union would report one mistake once for each shape."""
    if given is None:
        return None
    if isinstance(given, str) and "," in given:
        raise invalid(
            "name-illegal", f"{shown(given)} is not a pool's name.", "Put a list in brackets: [a, b]."
        )
    shapes: dict[type, Any] = {list: list[Name], dict: dict[Name, Count]}
    shape = shapes.get(type(given))
    wanted: Any = Annotated[shape, Field(min_length=1)] if shape else Name
    pools = TypeAdapter(wanted).validate_python(given)
    if isinstance(pools, list) and len(set(pools)) < len(pools):
        hint = "For so many nodes of each pool, write `pool: {a: 2, b: 1}`."
        raise invalid("pool-repeated", "The list names a pool twice.", hint)
    return pools


PoolChoice = Annotated[
    str | list[str] | dict[str, int] | None,
    PlainValidator(_pools),
    WithJsonSchema(
        {
            "type": ["string", "array", "object"],
            "items": {"type": "string"},
            "additionalProperties": {"type": "integer", "minimum": 1},
        }
    ),
]


class Job(Model):
    """An hpcstack job. Its steps are Bash, run in the working folder, and stop at the first failure."""

    version: Version
    """The version of this format."""
    name: JobName
    """Runs are named NAME-1, NAME-2 and so on."""
    upload: list[Entry] = Field(default=[], max_length=1000)
    """What to put in the working folder: files, folders and globs relative to this file, or bucket URLs."""
    workdir: Entry | None = None
    """An absolute path on shared storage. By default a new folder under `~/jobs`."""
    setup: Value | None = None
    """Commands whose effect holds for every step, such as `source env.sh` or `module load fftw`."""
    env: dict[Variable, Value] = Field(default={})
    """Environment variables for every step. Values are literal: `$` is not expanded."""
    build: Value | None = None
    """Runs before the job is queued: on the head, unless the pool has another architecture."""
    before: Value | None = None
    """Runs once, on the job's first node, before the ranks start."""
    command: Value | None = None
    """What each rank runs. hpcstack supplies the launcher."""
    gpu_command: Value | None = None
    """What each rank runs in place of `command`, when the job lands in a pool that has GPUs."""
    script: Value | None = None
    """In place of `command`: runs once, on the job's first node, and launches MPI itself."""
    after: Value | None = None
    """Runs once, on the job's first node, if all before it succeeded."""
    params: dict[Variable, Values] = Field(default={})
    """Values for `{NAME}` in the steps, `env`, `upload`, `workdir`, `container` and `download`. Lists make a
    sweep, with a run for each combination."""
    repeats: int = Field(default=1, ge=1, le=MAX_RUNS)
    """How often to run the job, or each combination in a sweep."""
    size: Value | None = None
    """The amount of work, for the predictor: a number, or arithmetic over `params` such as `n**2 * steps`."""
    pool: PoolChoice = None
    """A pool, by default the spec's first. A list, `[a, b]`, takes nodes from any of them, and `{a: 2, b: 1}`
    takes so many from each."""
    nodes: Count = 1
    """How many nodes. Where `pool` gives counts, their sum."""
    gpus_per_node: int = Field(default=0, ge=0, le=1024)
    """How many GPUs on each node. With `gpu_command`: in the pools that have GPUs, and by default 1."""
    memory_per_node: Size | None = None
    """By default the share of the node's memory that goes with the job's CPUs."""
    ranks_per_node: int | None = Field(default=None, ge=1, le=65_535)
    """By default the node's physical cores divided by `threads_per_rank`, or the most that
    `rank_rule` allows."""
    rank_rule: Annotated[RankRule, AnyCase] | None = None
    """What the count of all ranks must be. By default any for `run`, and for advice any rule that all its
    runs obey."""
    threads_per_rank: int = Field(default=1, ge=1, le=65_535)
    """CPUs for each rank. Also sets `OMP_NUM_THREADS`."""
    container: Entry | None = None
    """A SIF file, a definition file or a `docker://` reference, in which `build`, `before`, `command` and
    `after` run. A path is relative to this file, or absolute on shared storage."""
    time_limit: Duration | None = None
    """The job is ended when it has run this long. By default there is no limit."""
    project: Account | None = None
    """The Slurm account that the job is charged to. By default the user's default account."""
    sbatch: list[Value] = Field(default=[], max_length=100)
    """More options for `sbatch`, such as `--constraint=compute`. Those that hpcstack sets are refused."""
    download: list[Entry] = Field(default=[], max_length=1000)
    """Files, folders and globs in the working folder to bring back, also after a failure. With a bucket URL
    among them, they go to that bucket instead."""
    balance: bool = False
    """Whether to measure each node's speed at the launch, and give the ranks `HPCSTACK_WEIGHTS`."""
    recovery: Recovery | None = None
    """How the job survives the loss of a node. By default it does not."""
    share: Share | None = None
    """Lets the job share its cores with another that also waits for the network."""
    scratch: Scratch | None = None
    """What to keep on the nodes' own memory and disks while the job runs."""

    @model_validator(mode="after")
    def _add_up_nodes(self) -> Self:
        if self.counts and "nodes" not in self.model_fields_set:
            object.__setattr__(self, "nodes", sum(self.counts.values()))
        return self

    @property
    def pools(self) -> list[str]:
        """Those that it names."""
        return [self.pool] if isinstance(self.pool, str) else list(self.pool or ())

    @property
    def counts(self) -> dict[str, int]:
        return self.pool if isinstance(self.pool, dict) else {}

    @property
    def spans(self) -> bool:
        """Whether one run may have nodes of several pools. Otherwise each run goes to one of them."""
        return len(self.pools) > 1 and self.nodes > 1 and not self.gpu_command

    def in_pool(self, pool: str, has_gpus: bool = False) -> Self:
        """The job, or its part, as it runs in that pool."""
        changes: dict[str, object] = {"pool": pool, "nodes": self.counts.get(pool, self.nodes)}
        if self.gpu_command:
            gpus = (self.gpus_per_node or 1) * has_gpus
            changes |= {"gpu_command": None, "gpus_per_node": gpus}
            if gpus:
                changes |= {"command": self.gpu_command, "ranks_per_node": self.ranks_per_node or gpus}
        return self.model_copy(update=changes)

    @property
    def work(self) -> float | None:
        """What `size` comes to. Raises HpcstackError."""
        return evaluate_size(self.size, self.values) if self.size else None

    @property
    def values(self) -> dict[str, str]:
        """The parameters of a job that is not a sweep."""
        return {name: values[0] for name, values in self.params.items()}

    @property
    def runs(self) -> int:
        return math.prod(map(len, self.params.values())) * self.repeats

    def with_params(self, values: Mapping[str, str]) -> Self:
        fixed = {name: [value] for name, value in values.items()}
        return self.model_copy(update={"params": self.params | fixed})

    def points(self) -> list[Self]:
        """A job for each combination of parameters. The last parameter changes fastest."""
        combinations = product(*self.params.values())
        return [self.with_params(dict(zip(self.params, values, strict=True))) for values in combinations]


STEPS = ("setup", "build", "before", "command", "gpu_command", "script", "after")
