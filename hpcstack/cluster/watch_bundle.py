"""The files with which `watch` runs on the head: this program, the spec, the lock and credentials."""

import json
import os
import re
import shlex
import tomllib
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import yaml

import hpcstack
from hpcstack.cluster.state import State
from hpcstack.cluster.workspace import Workspace
from hpcstack.files import asset, data_dir
from hpcstack.providers.credentials import for_head
from hpcstack.render.modules import PROTECTED, module_files
from hpcstack.render.tree import read_tree, under
from hpcstack.spec.applied import AppliedSpec
from hpcstack.spec.lock import lock_path
from hpcstack.spec.models import Spec
from hpcstack.spec.paths import locate_path, written_paths

_ASSETS = ("native", "terraform_modules", "ansible_roles", "packer", "samples")


def bundle(workspace: Workspace, record: AppliedSpec, state: State, home: Path) -> dict[str, bytes]:
    """All that the service needs, by path below `home`. It holds credentials, so it is never stored here."""
    spec, spec_dir, nodes = record.spec, workspace.spec_path.parent, state.outputs["nodes"]
    path = bundled_spec_path(spec)
    files: dict[str, bytes] = {}
    for key, given in written_paths(spec.model_dump(mode="json", by_alias=True)):
        source, target = locate_path(spec_dir, given), os.path.normpath(path.parent / given)
        if key[0] != "modules":
            files |= under(target, read_tree(source)) if source.is_dir() else {target: source.read_bytes()}
    # As they are rendered, which leaves out any state or variable file that lies among them.
    for name, content in module_files(spec, spec_dir).items():
        if name.startswith("modules/") and f"/{PROTECTED}" not in name:
            _, module, inner = name.split("/", 2)
            files[os.path.normpath(path.parent / spec.modules[module].source / inner)] = content
    # Without this machine's prices, its plan could cost something else.
    prices = data_dir() / "catalog"
    environment = {
        **for_head(spec, workspace.lock, [resource.attributes for resource in state.resources]),
        **{f"XDG_{name.upper()}_HOME": f"{home}/{name}" for name in ("cache", "data", "state")},
        "HOME": str(home),
        "LC_ALL": "C.UTF-8",
        "HPCSTACK_FILE": str(home / path),
        "HPCSTACK_SSH_KEY": "/etc/hpcstack/node_key",
        "HPCSTACK_SSH_CONFIG": f"{home}/ssh_config",
    }
    texts = {
        str(path): yaml.safe_dump(json.loads(record.text())["spec"], sort_keys=False),
        "environment": "".join(
            f"{name}={shlex.quote(value)}\n" for name, value in sorted(environment.items())
        ),
        # Its own public address is not among access.allowed_cidrs.
        "ssh_config": "".join(
            f"Host {nodes[name]['ssh_host']}\n  HostName {nodes[name]['private_address']}\n"
            for name in spec.non_pool_machines
        ),
        "requirements.txt": "".join(f"{line}\n" for line in _requirements("hpcstack")),
        "constraints.txt": _constraints(),
    }
    return {
        **files,
        **{name: text.encode() for name, text in texts.items()},
        str(lock_path(path)): lock_path(workspace.spec_path).read_bytes(),
        **under("data/hpcstack/catalog", read_tree(prices) if prices.is_dir() else {}),
        **under("code/hpcstack", _program_files()),
    }


def bundled_spec_path(spec: Spec) -> Path:
    """Deep enough for the roles, modules and scripts that lie above it."""
    paths = written_paths(spec.model_dump(mode="json", by_alias=True))
    depth = max((Path(os.path.normpath(given)).parts.count("..") for _, given in paths), default=0)
    return Path("project", *["_"] * depth, "hpcstack.yaml")


def _program_files() -> dict[str, bytes]:
    """This very hpcstack, laid out as in its wheel."""
    files = read_tree(Path(hpcstack.__file__).parent)
    for name in _ASSETS:
        files |= under(f"assets/{name}", read_tree(asset(name)))
    return files


def _requirements(package: str) -> list[str]:
    # In a checkout, what pip noted may be older than the code.
    if package == "hpcstack" and (project := asset("pyproject.toml")).exists():
        return list(tomllib.loads(project.read_text())["project"]["dependencies"])
    return [line for line in metadata.requires(package) or [] if not re.search(r"\bextra\s*==", line)]


def _constraints() -> str:
    """The versions that this machine has, as far as the head's Python can take them."""
    pins, queue = {}, _requirements("hpcstack")
    while queue:
        with suppress(metadata.PackageNotFoundError):  # for another system
            found = metadata.distribution(re.split(r"[^\w.-]", queue.pop())[0])
            if found.name not in pins:
                oldest = re.search(r">=\s*(3\.\d+)", " ".join(found.metadata.get_all("Requires-Python", [])))
                marker = f'; python_version >= "{oldest[1]}"' if oldest else ""
                pins[found.name] = f"{found.name}=={found.version.partition('+')[0]}{marker}\n"
                queue += _requirements(found.name)
    return "".join(sorted(pins.values()))
