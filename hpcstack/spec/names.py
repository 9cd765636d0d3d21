"""The spec's fixed choices, and the forms of its names, ids and paths."""

from typing import TYPE_CHECKING, Annotated, Literal

from hpcstack.spec.values import (
    AnyCase,
    matching,
)
from hpcstack.spec.vocabulary import BACKEND_KINDS, BUCKET_KINDS, PROVIDER_NAMES, one_of

# The clouds' vocabularies give these choices, so no code can depend on one of them.
if TYPE_CHECKING:
    ProviderName = str
    BackendName = str
else:
    ProviderName, BackendName = Literal[PROVIDER_NAMES], Literal[tuple(BACKEND_KINDS)]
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
UserName = Annotated[
    str,
    matching(
        r"[a-z](?:[a-z0-9._-]{0,30}[a-z0-9_-])?",
        "user-illegal",
        "a user name",
        "Use up to 32 lower-case letters, digits, _ . and -, with a letter first and no dot last.",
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
        rf"(?:{'|'.join(BUCKET_KINDS)})://[a-z0-9][a-z0-9._-]{{1,220}}(?:/[A-Za-z0-9._=+-]+)*/?",
        "bucket-url",
        "a bucket URL",
        f"Write {one_of(kind.form for kind in BUCKET_KINDS.values())}, with a prefix after it if you like.",
    ),
]
