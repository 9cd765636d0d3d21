"""Usage, on the head: hpcstack-node accounting SUBCOMMAND

apply     make the accounts that the settings on standard input ask for
settle    once slurmctld is up, close the other accounts and note the pools' prices
annotate  write into each job that waits for its budget what it would cost, and in a new month give
          back what restored jobs took from the budgets
dump      write the jobs to a file, for backups
spend     answer the SpendRequest on standard input. It alone needs no root
"""

from __future__ import annotations

import json
import sys
from contextlib import suppress

from hpcstack.node import budgets, prices, restored_use
from hpcstack.node.errors import NodeError
from hpcstack.node.protocol import send
from hpcstack.node.protocol.accounting import SETTINGS_PATH, read_settings
from hpcstack.node.services.accounting import accounts, history, spending
from hpcstack.node.slurm import SlurmError

_START_SECONDS = 300


def _apply(text: str) -> None:
    """With nothing new to store, a database that is down must not keep a node from joining."""
    if SETTINGS_PATH.exists() and SETTINGS_PATH.read_text() == text:
        try:
            accounts.open_accounts(json.loads(text))
        except NodeError as error:
            print(error, file=sys.stderr)
        return
    accounts.open_accounts(json.loads(text), _START_SECONDS)
    SETTINGS_PATH.write_text(text)
    SETTINGS_PATH.chmod(0o644)


def main(subcommand: str = "") -> None:
    if subcommand == "apply":
        _apply(sys.stdin.read())
    elif subcommand == "settle":
        settings = read_settings()
        with suppress(SlurmError):  # The database is down, and `apply` has let that pass.
            accounts.close_accounts(settings)
        prices.note_prices(settings)
        if history.take_in_earlier(settings):
            accounts.open_accounts(settings)
        budgets.schedule_notes(settings)
    elif subcommand == "annotate":
        budgets.annotate_waiting()
        if restored_use.is_outdated(settings := read_settings()):
            accounts.open_accounts(settings)
    elif subcommand == "dump":
        history.dump(read_settings())
    elif subcommand == "spend":
        send(spending.answer(json.load(sys.stdin)))
    else:
        raise NodeError(__doc__)
