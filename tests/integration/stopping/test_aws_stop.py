"""`stop` and `start` against moto, where no node ever answers. The tests run in order."""

import json

import pytest

from tests.support.aws.cloud import mock_aws, spec_of

pytestmark = [pytest.mark.terraform, pytest.mark.slow]

POOLS = {
    "compute": {"instance_type": "c6i.xlarge", "count": 2},
    "cheap": {"instance_type": "c6i.xlarge", "market": "spot"},
}
SPEC = spec_of(pools=POOLS, network={"egress": "nat"})


def answer(cloud, *arguments, **options):
    return json.loads(cloud.hpcstack(*arguments, "--json", **options).stdout)


def power(cloud):
    return {name: instance["State"]["Name"] for name, instance in cloud.instances().items()}


def ids(cloud):
    return {name: instance["InstanceId"] for name, instance in cloud.instances().items()}


def hourly_extras(cloud):
    """How many public addresses and NAT gateways there are."""
    gateways = [one for one in cloud.ec2.describe_nat_gateways()["NatGateways"] if one["State"] != "deleted"]
    return len(cloud.ec2.describe_addresses()["Addresses"]), len(gateways)


@pytest.fixture(scope="module")
def cloud(tmp_path_factory):
    with mock_aws(tmp_path_factory.mktemp("aws")) as cloud:
        cloud.nothing = cloud.everything()
        cloud.write(SPEC)
        cloud.apply()
        cloud.first, cloud.price = ids(cloud), answer(cloud, "cost")
        yield cloud


def test_stop_leaves_only_disks_billing(cloud):
    assert hourly_extras(cloud) == (2, 1)
    stopped = answer(cloud, "stop", "--yes")
    assert power(cloud) == dict.fromkeys(["head", "compute-1", "compute-2"], "stopped")
    assert hourly_extras(cloud) == (0, 0)
    assert stopped["removed"] == ["cheap-1"]
    left = {(item["kind"], item["name"]) for item in stopped["still_billing"]}
    assert left == {("disk", "head"), ("disk", "compute"), ("storage", "shared"), ("backup", "shared")}
    status = answer(cloud, "status")
    assert 0 < status["hourly_usd"] == stopped["hourly_usd"] < cloud.price["hourly_usd"] / 10
    assert {node["name"]: node["state"] for node in status["nodes"]}["cheap-1"] == "removed"


def test_a_stopped_cluster_has_an_empty_plan_and_apply_leaves_it_off(cloud):
    assert cloud.changes() == {}
    assert "is stopped" in cloud.apply(status=1).stderr
    assert set(power(cloud).values()) == {"stopped"}


def test_stop_again_stops_a_machine_that_was_started_by_hand(cloud):
    cloud.ec2.start_instances(InstanceIds=[cloud.first["compute-1"]])
    cloud.hpcstack("stop")
    assert set(power(cloud).values()) == {"stopped"}


def test_a_start_without_capacity_says_so_and_can_be_taken_back(cloud):
    cloud.control(no_capacity=["cheap-1"])
    assert "InsufficientInstanceCapacity" in cloud.hpcstack("start", "--yes", "--infra-only", status=1).stderr
    cloud.control()
    assert answer(cloud, "status")["state"] == "starting"
    cloud.hpcstack("stop", "--yes")
    assert set(power(cloud).values()) == {"stopped"}
    assert hourly_extras(cloud) == (0, 0)


def test_start_brings_back_the_same_machines_and_an_empty_plan(cloud):
    started = answer(cloud, "start", "--yes", "--infra-only")
    assert power(cloud) == dict.fromkeys(cloud.first, "running")
    assert [name for name, one in ids(cloud).items() if one != cloud.first[name]] == ["cheap-1"]
    assert hourly_extras(cloud) == (2, 1)
    assert started["address_changed"] and started["address"] == cloud.output("nodes")["head"]["ssh_host"]
    assert started["hourly_usd"] == cloud.price["hourly_usd"]
    assert cloud.changes() == {}


def test_a_node_that_has_vanished_is_not_made_again_for_the_night(cloud):
    cloud.ec2.terminate_instances(InstanceIds=[cloud.first["compute-2"]])
    assert answer(cloud, "stop", "--yes")["stopped"] == ["head", "compute-1"]
    assert power(cloud) == {"head": "stopped", "compute-1": "stopped"}


def test_a_stopped_cluster_is_destroyed_with_a_last_backup(cloud):
    destroyed = answer(cloud, "destroy", "--yes")
    assert [backup["storage"] for backup in destroyed["backups"]] == ["shared"]
    assert cloud.everything() == cloud.nothing
