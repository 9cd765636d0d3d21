"""Makes a node's accounts agree with the spec's users."""

from __future__ import annotations

import os
import pwd
from pathlib import Path

from hpcstack.node.protocol.users import Answer, Request
from hpcstack.node.services.users import access, accounts, homes, sessions
from hpcstack.node.services.users.changes import Changes


def _prepare_shared_storage(changes: Changes, request: Request, accepted: dict[str, int]) -> list[str]:
    """The head's part. Returns the problems."""
    home_folder = Path(request["homes"])
    mounts = map(Path, request["mounts"] if request["users"] else [])
    problems = [homes.prepare_mount(changes, mount, mount in home_folder.parents) for mount in mounts]
    for name, uid in accepted.items():
        homes.make_home(changes, home_folder / name, uid)
        homes.make_node_key(changes, Path(request["node_keys"], name), uid)
    return [problem for problem in problems if problem]


def apply_request(request: Request) -> Answer:
    os.umask(0o022)
    changes, head = Changes(), request["head"]
    home_folder, node_keys = Path(request["homes"]), Path(request["node_keys"])
    wanted = {user["name"]: user["uid"] for user in request["users"]}
    ours, owners = accounts.list_our_accounts(), homes.read_home_owners(home_folder)
    leaving = ours.keys() - wanted.keys()

    problems, accepted = [], {}
    for name, uid in wanted.items():
        conflict = accounts.find_account_conflict(name, uid, ours, leaving)
        if conflict := conflict or accounts.find_home_conflict(name, uid, home_folder, owners):
            problems.append(conflict)
        elif head is None or name in head["accepted"]:
            accepted[name] = uid
    if head is None:
        problems += _prepare_shared_storage(changes, request, accepted)
        node_public_keys = {path.stem: path.read_text().strip() for path in node_keys.glob("*.pub")}
    else:
        node_public_keys = head["node_public_keys"]

    # A refusal changes no account, but never holds up the withdrawal of a key or of sudo.
    active = [user for user in request["users"] if user["name"] in accepted or user["name"] in ours]
    access.write_authorized_keys(changes, request, active, node_public_keys)
    access.write_sudoers(changes, active)
    access.write_ssh_config(changes, request, active)
    sessions.end_withdrawn_sessions(changes, access.list_grants(request, active), request["login"])

    for name, account in ours.items():
        if name in leaving or (name in accepted and account.pw_uid != accepted[name]):
            accounts.close_account(changes, account, is_head=head is None)
    if head is None:
        for key in node_keys.glob("*"):
            if key.name.removesuffix(".pub") not in wanted:
                changes.run("rm", key)
    for name, uid in accepted.items():
        accounts.open_account(changes, name, uid, home_folder / name)

    return Answer(
        changes=changes.log,
        problems=problems,
        accepted=list(accepted),
        node_public_keys=node_public_keys,
        former_uids=sorted({uid for uid in owners.values() if not accounts.look_up(pwd.getpwuid, uid)}),
    )
