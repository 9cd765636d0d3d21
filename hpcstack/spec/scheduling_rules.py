"""Mistakes in `projects` and `partitions`."""

from collections.abc import Iterator

from hpcstack.node.protocol.accounting import DEFAULT_ACCOUNT
from hpcstack.spec.models import RESERVED_POOLS, Spec
from hpcstack.spec.problems import Problem, suggest

_RESERVED_PROJECTS = {"root": "Slurm", DEFAULT_ACCOUNT: "the jobs that are in no project"}


def check_projects(spec: Spec) -> Iterator[Problem]:
    users = [user.name for user in spec.users]
    for name, project in spec.projects.items():
        if owner := _RESERVED_PROJECTS.get(name):
            yield Problem("name-reserved", ("projects", name), f"The name {name} belongs to {owner}.")
        for index, user in enumerate(project.users):
            if user not in users:
                hint = suggest(user, users) if users else "Add them to `users`."
                path = ("projects", name, "users", index)
                yield Problem("project-user", path, f"{user} is not one of `users`.", hint)
    if any(project.budget for project in spec.projects.values()):
        for name in (name for name in spec.slurm.settings if name.lower() == "overtimelimit"):
            message = "A budget covers a job only up to its time limit."
            yield Problem("setting-owned", ("slurm", "settings", name), message, "Remove one of the two.")
        members = {user for project in spec.projects.values() for user in project.users}
        for index, user in enumerate(users):
            if user not in members:
                message = f"{user} is in no project, so no budget limits their jobs."
                yield Problem(
                    "user-no-project", ("users", index, "name"), message, "Add them to one.", "warning"
                )


def check_partitions(spec: Spec) -> Iterator[Problem]:
    for name, partition in spec.partitions.items():
        if owner := RESERVED_POOLS.get(name) or (name in spec.pools and "the pool's own partition"):
            yield Problem("name-reserved", ("partitions", name), f"The name {name} belongs to {owner}.")
        for index, pool in enumerate(partition.pools):
            if pool not in spec.pools:
                path = ("partitions", name, "pools", index)
                yield Problem(
                    "partition-pool", path, f"There is no pool {pool}.", suggest(pool, list(spec.pools))
                )
