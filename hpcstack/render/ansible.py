"""The ansible/ folder: the playbooks, roles, C sources and node program, and the spec's values as JSON."""

from pathlib import Path
from typing import Any

from hpcstack.render.resolved import ResolvedCluster
from hpcstack.render.roles import built_in_files, mark_literal, role_variables
from hpcstack.render.scheduling import scheduling_variables
from hpcstack.render.tree import json_file, read_tree, under
from hpcstack.spec.paths import locate_path
from hpcstack.spec.scripts import list_scripts, read_script
from hpcstack.tools import node_program


def ansible_files(cluster: ResolvedCluster, spec_dir: Path) -> dict[str, bytes]:
    """By path below ansible/. Nodes come from the inventory, so their number changes nothing here."""
    spec, lock = cluster.spec, cluster.lock
    files = dict(built_in_files())
    files[f"roles/node/files/{node_program.archive_name()}"] = node_program.archive()
    # They keep their folders' names, by which they may depend on each other.
    user_roles = {folder.name: folder for folder in (locate_path(spec_dir, r) for r in spec.software.roles)}
    for name, folder in user_roles.items():
        files |= under(f"user_roles/{name}", read_tree(folder))
    scripts = {name: read_script(locate_path(spec_dir, given)) for _, given, name in list_scripts(spec)}
    files |= under("user_scripts", scripts)
    variables: dict[str, Any] = {"hpcstack_cluster_id": lock.cluster_id} | role_variables(
        spec, cluster.provider, cluster.layout
    )
    variables |= scheduling_variables(spec)
    variables["hpcstack_recipes"] = cluster.recipes
    variables["hpcstack_node_program"] = f"{node_program.INSTALLED}/{node_program.archive_name()}"
    variables["hpcstack_user_roles"] = [mark_literal(name) for name in user_roles]
    files["group_vars/all/spec.json"] = json_file(variables)
    keys = variables["hpcstack_image_keys"].values()
    pins = {key: dict(sorted(lock.packages[key].items())) for key in keys if key in lock.packages}
    files["pins.json"] = json_file({"hpcstack_pins": pins})
    return files
