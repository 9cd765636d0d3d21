"""Stopping and starting instances. Terraform's provider cannot stop one that has local SSDs."""

from collections.abc import Mapping, Sequence
from typing import Any

from hpcstack.providers.gcp.client import COMPUTE, access_token, last_part
from hpcstack.providers.leftovers import reading_answers_of
from hpcstack.providers.power import Standing, switch_power


@reading_answers_of("Google Cloud")
def set_power(nodes: Sequence[Mapping[str, Any]], on: bool) -> None:
    token = access_token()
    paths = {last_part(node["id"]): f"/compute/v1/{node['id']}" for node in nodes}
    # TERMINATED is Google's word for stopped.
    standings: dict[str, Standing] = {"RUNNING": "done", "TERMINATED": "due"}
    if not on:
        standings = {"RUNNING": "due", "SUSPENDED": "due", "TERMINATED": "done"}

    def read() -> dict[str, Standing]:
        found = {name: COMPUTE.get(path, token) for name, path in paths.items()}
        return {name: standings.get(one["status"], "changing") for name, one in found.items() if one}

    def request(due: list[str]) -> None:
        for name in due:
            if on:
                COMPUTE.send("POST", f"{paths[name]}/start", token)
            else:
                # Local SSDs hold only scratch, and keeping their content is billed.
                COMPUTE.send("POST", f"{paths[name]}/stop", token, discardLocalSsd="true")

    switch_power(read, request, on)
