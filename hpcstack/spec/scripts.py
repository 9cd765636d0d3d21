"""The user's scripts that a spec names: Slurm's prolog and epilog, and `software.scripts`."""

import re
from collections.abc import Iterator
from pathlib import Path

from hpcstack.spec.models import Spec
from hpcstack.spec.paths import locate_path
from hpcstack.spec.problems import KeyPath, Problem
from hpcstack.spec.secrets import find_secrets

MAX_SCRIPT_BYTES = 1 << 20


def list_scripts(spec: Spec) -> Iterator[tuple[KeyPath, str, str]]:
    """Each one's place in the spec, its path as written, and its path among the rendered scripts."""
    for hook, given in (("prolog", spec.slurm.prolog), ("epilog", spec.slurm.epilog)):
        if given is not None:
            yield ("slurm", hook), given, hook
    taken: set[str] = set()
    for index, given in enumerate(spec.software.scripts):
        # By its own name where it can be, since a node remembers under that name what it has run.
        name = re.sub(r"[^A-Za-z0-9._-]", "_", Path(given).name)
        taken.add(name := f"{index + 1}-{name}" if name in taken else name)
        yield ("software", "scripts", index), given, f"setup/{name}"


def read_script(path: Path) -> bytes:
    """As Linux can run it, however it was saved. One that names no interpreter is Bash."""
    text = path.read_text(encoding="utf-8-sig")
    return (text if text.startswith("#!") else f"#!/bin/bash\n{text}").encode()


def check_scripts(spec: Spec, spec_dir: Path) -> Iterator[Problem]:
    for place, given, _ in list_scripts(spec):
        try:
            path = locate_path(spec_dir, given)
            if not path.is_file():
                yield Problem(
                    "script-missing", place, f"{given} is not a file.", "Paths are relative to the spec."
                )
            elif path.stat().st_size > MAX_SCRIPT_BYTES:
                yield Problem("script-too-large", place, f"{given} is over the limit of 1 MiB.")
            elif any(find_secrets(read_script(path).decode())):
                message = f"{given} seems to hold a credential, which would be among the rendered files."
                yield Problem("secret-in-script", place, message, "Have it read the secret on the node.")
        except UnicodeDecodeError:
            yield Problem("script-encoding", place, f"{given} is not UTF-8 text.", "Save it as UTF-8.")
        except (OSError, ValueError) as error:
            yield Problem("script-missing", place, f"Cannot read {given!r}: {error}.")
