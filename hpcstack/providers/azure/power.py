"""Deallocating and starting virtual machines. One that is only stopped goes on billing."""

from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

from hpcstack.providers.azure.client import API, sign_in
from hpcstack.providers.leftovers import reading_answers_of
from hpcstack.providers.power import Standing, switch_power
from hpcstack.spec.lock import Lock

_VERSION = {"api-version": "2024-07-01"}
_CHANGING = {
    *("PowerState/starting", "PowerState/stopping", "PowerState/deallocating"),
    "ProvisioningState/updating",
}


@reading_answers_of("Azure")
def set_power(lock: Lock, nodes: Sequence[Mapping[str, Any]], on: bool) -> None:
    _, token = sign_in(lock)
    paths = {PurePosixPath(node["id"]).name: node["id"] for node in nodes}
    action, wanted = ("start", "PowerState/running") if on else ("deallocate", "PowerState/deallocated")

    def read() -> dict[str, Standing]:
        standings: dict[str, Standing] = {}
        for name, path in paths.items():
            if view := API.get(f"{path}/instanceView", token, **_VERSION):
                codes = {status["code"] for status in view["statuses"]}
                standings[name] = "changing" if codes & _CHANGING else "done" if wanted in codes else "due"
        return standings

    def request(due: list[str]) -> None:
        for name in due:
            API.send("POST", f"{paths[name]}/{action}", token, **_VERSION)

    switch_power(read, request, on)
