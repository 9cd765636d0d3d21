"""What users need on shared storage: a home, a key for logins between nodes, and a place to work."""

from __future__ import annotations

import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

from hpcstack.node.services.users.changes import Changes

# `ssh head COMMAND` reads no profile, only .bashrc, and the usual .bashrc returns early.
_READ_PROFILE = "[ ! -r /etc/profile.d/hpcstack.sh ] || . /etc/profile.d/hpcstack.sh\n"


def read_home_owners(homes: Path) -> dict[str, int]:
    return {home.name: home.lstat().st_uid for home in homes.iterdir() if not home.name.startswith(".")}


def make_home(changes: Changes, home: Path, uid: int) -> None:
    """Root works only on a draft that the user cannot enter, and never inside a home that exists."""
    if home.exists():
        return
    draft = home.with_name(f".{home.name}.new")
    shutil.rmtree(draft, ignore_errors=True)
    shutil.copytree("/etc/skel", draft, symlinks=True, copy_function=shutil.copy)
    draft.chmod(0o700)
    with (draft / ".bashrc").open("a+") as bashrc:
        bashrc.seek(0)
        usual = bashrc.read()
        bashrc.truncate(0)
        bashrc.write(_READ_PROFILE + usual)
    changes.run("chown", "--recursive", f"{uid}:{uid}", draft)
    draft.rename(home)


def make_node_key(changes: Changes, key: Path, uid: int) -> None:
    if not (key.exists() and Path(f"{key}.pub").exists() and key.stat().st_uid == uid):
        key.parent.mkdir(exist_ok=True)
        key.unlink(missing_ok=True)
        changes.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "hpcstack-nodes", "-f", key)
        os.chown(key, uid, uid)


def prepare_mount(changes: Changes, mount: Path, holds_homes: bool) -> str | None:
    """A file system that had data keeps its permissions, so it may need a folder that all can write to.

    Returns the problem, if those permissions are unsafe.
    """
    mode = mount.stat().st_mode
    if holds_homes and mode & stat.S_IWOTH and not mode & stat.S_ISVTX:
        return f"Any user could move the homes and secrets in {mount}. Run `sudo chmod +t {mount}`."
    if not mode & stat.S_IWOTH:
        with suppress(OSError):  # The folder is there already, or the file system is not ours to write to.
            (mount / "work").mkdir()
            changes.run("chmod", "1777", mount / "work")
    return None
