"""Mistakes in `users`."""

from collections.abc import Iterator

from hpcstack.spec.models import Spec
from hpcstack.spec.problems import Problem
from hpcstack.spec.vocabulary import CLOUDS

_LOGINS = ["admin", "almalinux", "debian", "rocky", "ubuntu"]
_LOGINS += [login for cloud in CLOUDS.values() for login in cloud.logins]
# Groups too, since each user gets a group of the same name.
_SYSTEM = """adm audio backup bin cdrom crontab daemon dbus dialout dip disk fax floppy ftp games halt input
irc kmem kvm list lock lp lxd mail man mem messagebus netdev news nobody nogroup operator plugdev polkitd
proxy rdma render root rpc sasl sgx shadow shutdown src ssh sshd staff statd sudo sync sys syslog tape tty
users utmp uucp video voice wheel www-data"""
_RESERVED = {
    **dict.fromkeys(_SYSTEM.split(), "the system"),
    **dict.fromkeys(_LOGINS, "the account that images log in with"),
    **dict.fromkeys(("hpc", "hpcstack-users", "munge", "prometheus", "slurm"), "the cluster itself"),
}
_RESERVED_IDS = {4700: "hpc", 4701: "the group hpcstack-users"}


def check_users(spec: Spec) -> Iterator[Problem]:
    for rule in (_check_names, _check_uids, _check_keys, _check_admin_key):
        yield from rule(spec)


def _check_names(spec: Spec) -> Iterator[Problem]:
    reserved = _RESERVED | {spec.provider.user or "": "the account that hpcstack logs in with"}
    seen = set()
    for index, user in enumerate(spec.users):
        path = ("users", index, "name")
        if owner := reserved.get(user.name) or (user.name.startswith("systemd-") and "the system"):
            message = f"The name {user.name} belongs to {owner}."
            yield Problem(
                "user-reserved", path, message, "Choose another. `admin: true` gives any user sudo."
            )
        elif user.name.endswith(".pub"):
            message = "The files of this user's key would be mistaken for another user's."
            yield Problem("user-reserved", path, message, "Choose a name that does not end in .pub.")
        elif user.name in seen:
            hint = "List each user once, with all of their keys."
            yield Problem("user-duplicate", path, f"{user.name} is listed twice.", hint)
        seen.add(user.name)


def _check_uids(spec: Spec) -> Iterator[Problem]:
    owners = dict(_RESERVED_IDS)
    for index, user in enumerate(spec.users):
        if (owner := owners.setdefault(user.number, user.name)) != user.name:
            message = f"{user.name} would have the id {user.number}, which {owner} has."
            hint = "Set another uid for whichever of them has no files yet."
            yield Problem("uid-duplicate", ("users", index, "uid" if user.uid else "name"), message, hint)


def _check_keys(spec: Spec) -> Iterator[Problem]:
    owners: dict[str, str] = {}
    for index, user in enumerate(spec.users):
        if not user.ssh_keys:
            message, hint = f"{user.name} has no key, and cannot log in.", "Add their public key to ssh_keys."
            yield Problem("user-no-keys", ("users", index, "name"), message, hint, "warning")
        for place, key in enumerate(user.ssh_keys):
            if (owner := owners.setdefault(key, user.name)) != user.name:
                message = (
                    f"This key is also {owner}'s, so removing either user would not lock its holder out."
                )
                path = ("users", index, "ssh_keys", place)
                yield Problem("key-shared", path, message, "Give each user keys of their own.")


def _check_admin_key(spec: Spec) -> Iterator[Problem]:
    if not spec.access.cluster_key and not any(user.admin and user.ssh_keys for user in spec.users):
        message = "Without the cluster's key, and with no admin who has a key, nobody could manage the nodes."
        hint = "Add a user with `admin: true` and ssh_keys."
        yield Problem("no-admin-key", ("access", "cluster_key"), message, hint)
