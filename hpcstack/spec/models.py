"""The spec. What depends on the provider is checked by rules, not here."""

import zlib
from collections.abc import Iterator
from ipaddress import IPv4Network
from typing import Annotated, Any, Literal

from pydantic import Field, WrapValidator

from hpcstack.spec.problems import KeyPath
from hpcstack.spec.values import (
    GIB,
    AnyCase,
    Cidr,
    Duration,
    Model,
    PublicKey,
    Size,
    Text,
    Version,
    invalid,
    matching,
    shown,
)

HEAD = "head"
RESERVED_POOLS = {HEAD: "the head node", "default": "Slurm", "all": "Slurm"}
"""Names that no pool can have, each with its owner."""
MAX_FALLBACKS = 10
MAX_NODES = 50_000
# Above the accounts of images, and within the 65,536 ids that rootless local nodes have.
_OWN_UIDS = range(10_000, 60_000)

ProviderName = Literal["local", "aws", "vultr", "azure", "gcp", "existing"]
System = Literal["debian-13", "debian-12", "ubuntu-22.04", "ubuntu-24.04", "rocky-9"]
Fabric = Literal["auto", "tcp", "efa", "infiniband", "rdma"]
Market = Literal["on-demand", "spot", "reserved"]
Egress = Literal["auto", "public", "nat", "none"]
StorageKind = Literal["nfs", "managed", "lustre"]

Name = Annotated[
    str,
    matching(
        r"[a-z](?:[a-z0-9-]{0,61}[a-z0-9])?",
        "name-illegal",
        "a legal name",
        "Use lower-case letters, digits and hyphens, at most 63. Start with a letter; end without a hyphen.",
    ),
]
Identifier = Annotated[
    str, matching(r"[\w/][\w.:/@+=()-]{0,999}", "id-illegal", "an id", "An id has no spaces or quotes.")
]
Place = Annotated[
    str,
    AnyCase,
    matching(
        r"[a-z0-9][a-z0-9-]{0,62}",
        "location-illegal",
        "a region or zone",
        "Use the provider's code for it, such as us-east-1.",
    ),
]
Host = Annotated[
    str, AnyCase, matching(r"[a-z0-9][a-z0-9._-]{0,252}", "host-illegal", "a host name or IPv4 address", "")
]
Mount = Annotated[
    str,
    matching(
        r"(?:/[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}){1,8}",
        "mount-illegal",
        "a path to mount at",
        "Use an absolute path of letters, digits, _ . and -, with no slash at the end, such as /shared.",
    ),
]
Package = Annotated[
    str,
    matching(
        r"[A-Za-z0-9][A-Za-z0-9+._-]*(?::[a-z0-9]+)?(?:=[A-Za-z0-9+.:~_-]+)?",
        "package-illegal",
        "a package name",
        "Give each package an item of its own: [gfortran, libfftw3-dev].",
    ),
]
BucketUrl = Annotated[
    str,
    matching(
        r"(?:s3|gs|az)://[a-z0-9][a-z0-9._-]{1,220}(?:/[A-Za-z0-9._=+-]+)*/?",
        "bucket-url",
        "a bucket URL",
        "Write s3://BUCKET, gs://BUCKET or az://ACCOUNT/CONTAINER, with a prefix after it if you like.",
    ),
]


class Location(Model):
    """A provider, and a place in it."""

    name: Annotated[ProviderName, AnyCase]
    """The provider."""
    region: Place | None = None
    """Required on a cloud."""
    zone: Place | None = None
    """By default the first plan chooses one, and the lock keeps it."""
    project: Identifier | None = None
    """Google Cloud's project id."""
    user: Annotated[str, matching(r"[a-z_][\w.-]{0,31}", "user-illegal", "a user name", "")] | None = None
    """On existing hosts: the account to log in as. It needs sudo without a password."""


class Network(Model):
    """A new network, or a subnet that exists."""

    cidr: Cidr = Field(default=IPv4Network("10.0.0.0/16"))
    """The range that nodes get their addresses from."""
    subnet: Identifier | None = None
    """The id of a subnet that you already have, in place of a new network. It is never destroyed."""
    egress: Annotated[Egress, AnyCase] = "auto"
    """How pool nodes reach the internet. `auto` is the cheapest way that works, and the lock keeps it."""


class Bucket(Model):
    """A bucket that nodes reach through an identity of their own."""

    url: BucketUrl
    """`s3://BUCKET`, `gs://BUCKET` or `az://ACCOUNT/CONTAINER`, and optionally a prefix."""
    mode: Annotated[Literal["read", "write"], AnyCase] = "read"
    """`write` includes reading."""


class Access(Model):
    """The ways in and out."""

    allowed_cidrs: list[Cidr] = Field(default=[], max_length=50)
    """The addresses that may reach the head over SSH. Required on a cloud."""
    buckets: list[Bucket] = Field(default=[], max_length=20)
    """Buckets that nodes may use."""
    cluster_key: bool = True
    """Whether the key that hpcstack made at the first apply may log in. If false, only `users` may."""


class User(Model):
    """An account on every node, with its home on shared storage."""

    name: Annotated[
        str,
        matching(
            r"[a-z][a-z0-9_-]{0,31}",
            "user-illegal",
            "a user name",
            "Use up to 32 lower-case letters, digits, _ and -, with a letter first.",
        ),
    ]
    """Removing a user closes the account and keeps the files."""
    admin: bool = False
    """An admin has sudo, and their keys can plan, apply and log in as `hpc`."""
    ssh_keys: list[PublicKey] = Field(default=[], max_length=20)
    """Public keys, each a line of a `.pub` file."""
    uid: int | None = Field(default=None, ge=1000, le=60_000)
    """By default derived from the name, so that no other edit ever changes it."""

    @property
    def number(self) -> int:
        return self.uid or _OWN_UIDS[zlib.crc32(self.name.encode()) % len(_OWN_UIDS)]


class Machine(Model):
    """What the head and the pools have in common."""

    instance_type: Identifier | None = None
    """The provider's machine type. Required on a cloud."""
    disk: Size | None = None
    """The root disk. By default 50GiB, where the provider lets it be chosen."""
    image: Identifier | None = None
    """An image of `os` for new nodes. By default the one in the lock."""


class Head(Machine):
    """The login node and Slurm controller. It runs no jobs and is never spot."""

    host: Host | None = None
    """On existing hosts: the head's address, or its name in your SSH configuration."""
    watch: bool = False
    """Whether `watch` runs there as a service, with a cloud role of its own. It needs remote `state`."""


class Fallback(Model):
    """What to take when a pool's own machines cannot be had. What it leaves out is as in the pool."""

    instance_type: Identifier | None = None
    """A type with at least the CPUs, memory and GPUs of the pool's own. Jobs are given no more than those."""
    market: Annotated[Literal["on-demand", "spot"], AnyCase] | None = None
    """`on-demand` is not held to `max_price`."""


class Spot(Model):
    """Terms for spot machines."""

    max_price: float | None = Field(default=None, gt=0)
    """The most to pay for one node, in USD an hour. By default the on-demand price."""
    fallback: list[Fallback] = Field(default=[], max_length=MAX_FALLBACKS)
    """What `watch` tries next, in this order, when there is no capacity or quota for a node."""


class Pool(Machine):
    """Like nodes, named POOL-1, POOL-2 and so on, that form a Slurm partition."""

    count: int = Field(default=1, ge=0, le=MAX_NODES)
    """How many nodes always run."""
    max_count: int | None = Field(default=None, ge=0, le=MAX_NODES)
    """Above `count`: `watch` adds nodes up to this many for queued jobs, and removes them when idle."""
    idle_timeout: Duration = Field(default=300, json_schema_extra={"default": "5m"})
    """How long a node above `count` may stand idle."""
    hosts: list[Host] = Field(default=[])
    """On existing hosts, in place of `count`: their addresses, or their names in your SSH configuration."""
    fabric: Annotated[Fabric, AnyCase] = "auto"
    """The network that MPI uses. `auto` is the fastest that the type has."""
    smt: bool = False
    """Whether each hardware thread counts as a CPU. Otherwise each physical core does."""
    market: Annotated[Market, AnyCase] = "on-demand"
    """`reserved` is an on-demand machine at a committed price, given by `catalog import`."""
    spot: Spot | None = None
    """Terms for `market: spot`."""
    reservation: Identifier | None = None
    """The id of a capacity reservation to launch into."""
    scratch: list[Annotated[Literal["memory", "nvme"], AnyCase]] = Field(default=[])
    """What its nodes offer to jobs as scratch space."""

    @property
    def size(self) -> int:
        return len(self.hosts) or self.count

    @property
    def limit(self) -> int:
        """The most nodes that it can have."""
        return max(self.size, self.max_count or 0)

    @property
    def fallbacks(self) -> list[Fallback]:
        return self.spot.fallback if self.spot else []

    def varied(self, how: Fallback) -> "Pool":
        return self.model_copy(update=how.model_dump(exclude_none=True))

    def choices(self) -> list["Pool"]:
        """Its own settings, and then as each fallback makes them."""
        return [self, *map(self.varied, self.fallbacks)]


class Schedule(Model):
    """How often the cloud backs a volume up, and how many of those backups it keeps."""

    every: Duration = Field(default=86_400, json_schema_extra={"default": "24h"})
    """1h, 2h, 3h, 4h, 6h, 8h, 12h, 24h or 7d."""
    keep: int = Field(default=7, ge=1, le=1000)
    """How many to keep. Where backups expire by age, `every` times `keep` is rounded up to whole days."""

    @property
    def retention_days(self) -> int:
        return -(-self.every * self.keep // 86_400)


def _schedule_or_none(value: Any, _: Any) -> Schedule | Literal["none"]:
    """In place of the union's own validation, which would report each mistake once for each member."""
    if not isinstance(value, str | list):
        return Schedule.model_validate(value)
    if str(value).strip().lower() == "none":
        return "none"
    hint = "Write `none`, or a schedule such as {every: 24h, keep: 7}."
    raise invalid("backup-format", f"{shown(value)} is not a backup schedule.", hint)


class Volume(Model):
    """A file system that every node mounts."""

    kind: Annotated[StorageKind, AnyCase] = "nfs"
    """`nfs` is a volume of its own on the head; `managed` and `lustre` are the provider's services."""
    size: Size | None = None
    """By default 100GiB for `nfs`, and the smallest that the service sells for the others."""
    mount: Mount | None = None
    """By default /NAME."""
    id: Identifier | None = None
    """A file system that you already have. It is mounted, and never destroyed."""
    bucket: BucketUrl | None = None
    """For `lustre`: a bucket whose objects appear as files."""
    backup: Annotated[Schedule | Literal["none"], WrapValidator(_schedule_or_none)] | None = None
    """A schedule of backups, or `none`. By default daily, wherever the cloud can schedule them."""


class Software(Model):
    """MPI, containers, packages and roles."""

    mpi: Annotated[Literal["openmpi", "mpich", "mpich5"], AnyCase] = "openmpi"
    """The MPI library. `mpich5` comes from conda-forge, and alone can carry the `adaptive` strategy."""
    containers: Annotated[Literal["none", "apptainer"], AnyCase] = "none"
    """`apptainer` lets every user run containers, and jobs have a `container`."""
    stacks: list[Annotated[Literal["eessi", "spack"], AnyCase]] = Field(default=[])
    """Sources of scientific software, each with environment modules."""
    packages: list[Package] = Field(default=[])
    """More of the distribution's packages."""
    roles: list[str] = Field(default=[])
    """Folders of your own Ansible roles, relative to the spec. They run last, as root."""
    monitoring: Annotated[Literal["none", "prometheus"], AnyCase] = "none"
    """`prometheus` runs on the head, with node and Slurm metrics."""


class Module(Model):
    """A Terraform module of your own, which is made and destroyed with the cluster."""

    source: str
    """Its folder, relative to the spec."""
    inputs: dict[str, Any] = Field(default={})
    """Values for its variables."""


class Backend(Model):
    """One of Terraform's state backends."""

    backend: Annotated[Literal["local", "s3", "gcs", "azurerm", "http"], AnyCase] = "local"
    """`local` is a file on this machine. After a change, `apply` moves the state."""
    config: dict[str, Any] = Field(default={})
    """The backend's settings, as Terraform names them. Credentials come from the environment."""

    @property
    def place(self) -> str:
        keys = ("address", "bucket", "storage_account_name", "container_name", "prefix", "key")
        where = "/".join(str(self.config[key]) for key in keys if key in self.config)
        return f"{self.backend} ({where})" if where else "a file on this machine"

    def terraform_block(self) -> dict[str, Any]:
        """Terraform takes the strings of a backend block as they are, never as templates."""
        locking = {"use_lockfile": "true"} if self.backend == "s3" else {}
        return {"terraform": {"backend": {self.backend: locking | self.config}}}


class Budget(Model):
    """What the cluster may cost."""

    max_hourly: float | None = Field(default=None, ge=0)
    """A plan that could cost more in USD an hour, or whose price is unknown, is refused."""
    ttl: Duration | None = None
    """The pools' nodes end this long after a person's last apply, whatever they run. The head and the
    storage stay."""


class Spec(Model):
    """An hpcstack cluster."""

    version: Version
    """The version of this format."""
    name: Name
    """The cluster's name."""
    provider: Location
    """Where the cluster runs."""
    os: Annotated[System, AnyCase] = "debian-13"
    """The operating system of every node."""
    network: Network = Field(default_factory=Network)
    """The cluster's private network."""
    access: Access = Field(default_factory=Access)
    """Who can reach the cluster, and what it can reach."""
    users: list[User] = Field(default=[], max_length=1000)
    """People with accounts of their own."""
    head: Head = Field(default_factory=Head)
    """The login node and Slurm controller."""
    pools: dict[Name, Pool] = Field(min_length=1, max_length=200)
    """The nodes that run jobs, by pool name. The first pool is Slurm's default partition."""
    storage: dict[Name, Volume] = Field(
        default_factory=lambda: {"shared": Volume()}, min_length=1, max_length=16
    )
    """Shared file systems by name; by default one named `shared`. Home folders are on `shared`, or else on
    the first."""
    software: Software = Field(default_factory=Software)
    """What is installed on every node."""
    budget: Budget = Field(default_factory=Budget)
    """Limits on spending."""
    state: Backend = Field(default_factory=Backend)
    """Where Terraform's state is kept."""
    modules: dict[Name, Module] = Field(default={}, max_length=50)
    """Your own Terraform modules, by name."""
    tags: dict[str, Text] = Field(default={})
    """Put on everything that is made in a cloud."""

    def machines(self) -> Iterator[tuple[KeyPath, str, Machine]]:
        """The head and then each pool: its path in the spec, its name and its settings."""
        yield (HEAD,), HEAD, self.head
        for name, pool in self.pools.items():
            yield ("pools", name), name, pool

    def node_names(self, group: str) -> list[str]:
        """The nodes of a pool, or of `head`."""
        if group == HEAD:
            return [HEAD]
        return [f"{group}-{number}" for number in range(1, self.pools[group].size + 1)]

    def mount_of(self, volume: str) -> str:
        return self.storage[volume].mount or f"/{volume}"

    @property
    def remote_state(self) -> Backend | None:
        return None if self.state.backend == "local" else self.state

    @property
    def home_volume(self) -> str:
        return "shared" if "shared" in self.storage else next(iter(self.storage))


DEFAULT_DISK = 50 * GIB
DEFAULT_NFS_SIZE = 100 * GIB
