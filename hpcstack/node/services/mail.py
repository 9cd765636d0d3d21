"""Usage, as Slurm's MailProg: hpcstack-mail -s SUBJECT ADDRESS[,ADDRESS...]"""

from __future__ import annotations

import json
import os
import smtplib
import ssl
import syslog
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formatdate, make_msgid
from pathlib import Path

from hpcstack.node.errors import NodeError
from hpcstack.node.protocol import check_version
from hpcstack.node.protocol.accounting import MAIL_PATH, VERSION, MailSettings, Relay

_TLS_PORT = 465
_SECONDS = 30
_FACTS = {"Job": "ID", "Name": "NAME", "State": "STATE", "Nodes": "NODELIST", "Folder": "WORK_DIR"}


def compose(relay: Relay, subject: str, addresses: str) -> EmailMessage:
    message = EmailMessage(policy=SMTP.clone(max_line_length=998))
    message["From"], message["To"] = relay["sender"], " ".join(addresses.split())
    message["Subject"] = " ".join(subject.split())  # It holds the job's name.
    message["Date"], message["Message-ID"] = (
        formatdate(),
        make_msgid(domain=relay["sender"].partition("@")[2]),
    )
    facts = ((label, os.environ.get(f"SLURM_JOB_{name}")) for label, name in _FACTS.items())
    message.set_content("".join(f"{label}: {value}\n" for label, value in facts if value))
    return message


def deliver(relay: Relay, login: Path, message: EmailMessage) -> None:
    context, address = ssl.create_default_context(), (relay["host"], relay["port"])
    encrypted = relay["port"] == _TLS_PORT
    with (
        smtplib.SMTP_SSL(*address, timeout=_SECONDS, context=context)
        if encrypted
        else smtplib.SMTP(*address, timeout=_SECONDS)
    ) as server:
        server.ehlo()
        # With a password, a relay that offers no encryption is an error.
        if not encrypted and (server.has_extn("starttls") or login.exists()):
            server.starttls(context=context)
        if login.exists():
            user, password = login.read_text().strip().splitlines()
            server.login(user, password)
        server.send_message(message)


def main(*arguments: str) -> None:
    settings: MailSettings = json.loads(MAIL_PATH.read_bytes())
    check_version(settings["version"], VERSION, MAIL_PATH)
    if len(arguments) != 3 or arguments[0] != "-s" or not settings["relay"]:
        raise NodeError(__doc__)
    if "@" not in arguments[2]:
        return  # Its user was told at submission.
    try:
        deliver(settings["relay"], Path(settings["login"]), compose(settings["relay"], *arguments[1:]))
    except (OSError, ValueError) as error:
        problem = f"No mail could be sent through {settings['relay']['host']}: {error}"
        syslog.syslog(syslog.LOG_ERR, problem)
        raise NodeError(problem) from None
