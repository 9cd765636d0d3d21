"""Stopping and starting instances."""

from collections.abc import Mapping, Sequence
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from hpcstack.errors import HpcstackError
from hpcstack.providers.aws.client import connect, list_all
from hpcstack.providers.leftovers import ID_TAG
from hpcstack.providers.power import Standing, switch_power
from hpcstack.spec.lock import Lock


def set_power(lock: Lock, nodes: Sequence[Mapping[str, Any]], on: bool) -> None:
    ids, ec2 = {node["id"] for node in nodes}, connect(lock)("ec2")
    standings: dict[str, Standing] = {"pending": "changing", "stopping": "changing"}
    standings |= {"running": "done", "stopped": "due"} if on else {"running": "due", "stopped": "done"}
    # By tag, since asking for an id that is gone is an error.
    ours = [{"Name": f"tag:{ID_TAG}", "Values": [lock.cluster_id]}]

    def read() -> dict[str, Standing]:
        return {
            instance["InstanceId"]: standings[instance["State"]["Name"]]
            for reservation in list_all(ec2, "describe_instances", "Reservations", Filters=ours)
            for instance in reservation["Instances"]
            if instance["InstanceId"] in ids and instance["State"]["Name"] in standings
        }

    request = ec2.start_instances if on else ec2.stop_instances
    try:
        switch_power(read, lambda due: request(InstanceIds=due), on)
    except (BotoCoreError, ClientError) as error:
        raise HpcstackError(f"AWS: {error}") from None
