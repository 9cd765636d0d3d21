"""Usage, on the head: hpcstack-node accounting SUBCOMMAND

apply     make the accounts that the settings on standard input ask for
settle    once slurmctld is up, close the other accounts and note the pools' prices
annotate  write into each job that waits for its budget what it would cost
dump      write the jobs to a file, for backups
spend     answer the SpendRequest on standard input. It alone needs no root
"""

from __future__ import annotations

import json
import sys

from hpcstack.node import budgets, prices
from hpcstack.node.errors import NodeError
from hpcstack.node.protocol import send
from hpcstack.node.protocol.accounting import SETTINGS_PATH, read_settings
from hpcstack.node.services.accounting import accounts, history, spending


def main(subcommand: str = "") -> None:
    if subcommand == "apply":
        text = sys.stdin.read()
        SETTINGS_PATH.write_text(text)
        SETTINGS_PATH.chmod(0o644)
        accounts.open_accounts(read_settings())
    elif subcommand == "settle":
        settings = read_settings()
        accounts.close_accounts(settings)
        prices.note_prices(settings)
        history.take_in_earlier(settings)
        budgets.schedule_notes(settings)
    elif subcommand == "annotate":
        budgets.annotate_waiting()
    elif subcommand == "dump":
        history.dump(read_settings())
    elif subcommand == "spend":
        send(spending.answer(json.load(sys.stdin)))
    else:
        raise NodeError(__doc__)
