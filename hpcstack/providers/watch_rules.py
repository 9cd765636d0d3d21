"""Rules for `head.watch`, which runs Terraform and Ansible on a cloud's head."""

import re
from collections.abc import Iterator

from hpcstack.catalog import find_type
from hpcstack.spec.models import Spec
from hpcstack.spec.paths import written_paths
from hpcstack.spec.problems import KeyPath, Problem

_WATCH_MEMORY_GIB = 2
# Settings of Terraform's backends that name a file or a sign-in of the machine that applies.
_OWN_MACHINE = re.compile(r"profile|shared_.*files?|.*_(file_)?path|custom_ca_bundle|use_(cli|oidc)")


def check_watch(spec: Spec, has_role: bool = True) -> Iterator[Problem]:
    if not spec.head.watch:
        return
    path: KeyPath = ("head", "watch")
    if not spec.remote_state:
        message = "The head cannot reach a state that is a file on this machine."
        yield Problem("watch-state", path, message, "Keep it in a bucket: set state.backend.")
    for key in filter(_OWN_MACHINE.fullmatch, spec.state.config):
        message = f"`watch` on the head reads the state with these settings too, and has no such {key}."
        yield Problem("watch-state", ("state", "config", key), message, "Give it in your environment.")
    for where, folder in written_paths(spec.model_dump(mode="json")):
        if folder.startswith(("/", "~")):
            message = "`watch` on the head gets a copy of this, and cannot put it at that path."
            yield Problem("watch-path", where, message, "Write the path relative to the spec.")
    known = find_type(spec.provider.name, spec.head.instance_type or "")
    if known and known.memory_gib < _WATCH_MEMORY_GIB:
        message = f"Terraform and Ansible may run out of memory in the {known.memory_gib:g} GiB of this head."
        hint = f"Choose a type with {_WATCH_MEMORY_GIB} GiB or more."
        yield Problem("watch-memory", ("head", "instance_type"), message, hint, "warning")
    if has_role and spec.access.buckets and not all(user.admin for user in spec.users):
        message = "Users who are not admins are kept from the head's identity, and so from buckets there."
        hint = (
            "Their jobs cannot name bucket URLs in `upload` or `download`, but can run rclone on the nodes."
        )
        yield Problem("watch-buckets", path, message, hint, "warning")
