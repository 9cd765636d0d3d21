"""Bringing a cloud's machines into one power state, from whichever state each is in."""

import time
from collections.abc import Callable, Mapping
from typing import Literal

from hpcstack.errors import HpcstackError
from hpcstack.providers.polling import wait_for
from hpcstack.spec.problems import list_names

Standing = Literal["done", "changing", "due"]
"""Of one machine. A cloud refuses a request for one that is `changing`."""
POLL_SECONDS = 3
# A cloud can show the old state for a while after it has taken a request.
LAG_SECONDS = 90


def switch_power(
    read: Callable[[], Mapping[str, Standing]], request: Callable[[list[str]], object], on: bool
) -> None:
    """`read` leaves out the machines that are gone. Each machine is asked once."""
    asked: dict[str, float] = {}
    verb = "start" if on else "stop"

    def is_done() -> bool:
        machines = read()
        due = [name for name, standing in machines.items() if standing == "due"]
        if stuck := [name for name in due if name in asked and time.monotonic() > asked[name] + LAG_SECONDS]:
            raise HpcstackError(
                f"The cloud took the request to {verb} {list_names(stuck)}, and did not carry it out.",
                "It may lack capacity for now. Its console gives the reason.",
            )
        if new := [name for name in due if name not in asked]:
            request(new)
            asked.update(dict.fromkeys(new, time.monotonic()))
        return all(standing == "done" for standing in machines.values())

    wait_for(is_done, f"the machines to {verb}", POLL_SECONDS)
