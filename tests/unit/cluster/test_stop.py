"""Which nodes a stop keeps, what goes on billing, and how long the state says that a cluster is stopped."""

import json
from dataclasses import replace

import pytest

from hpcstack.cluster.state import Resource, State, learnt_text, parse_state
from hpcstack.cluster.stop import require_stoppable, stopped_fleet
from hpcstack.economics.pricing import estimate, price_stopped
from hpcstack.errors import HpcstackError
from hpcstack.providers import get_provider
from hpcstack.spec.applied import AppliedSpec
from hpcstack.spec.fleet import Fleet
from hpcstack.spec.models import Fallback, Spec
from tests.support.aws.cloud import spec_of
from tests.support.upgrade.stored import STORED

TYPE = {"instance_type": "c6i.xlarge"}


def test_only_fixed_nodes_that_are_in_service_and_not_spot_are_kept():
    spot = {"market": "spot", "spot": {"fallback": [{"market": "on-demand"}]}}
    pools = {"a": TYPE | {"count": 3, "max_count": 4}, "b": TYPE | spot | {"count": 2}}
    spec = Spec(**spec_of(pools=pools))
    fleet = Fleet(made={"a-4": Fallback(), "b-2": Fallback(market="on-demand")})
    made = {name: {} for name in ("head", "a-1", "a-4", "b-1", "b-2")}
    made["a-2"] = {"user_data": "hpcstack-lease/1/1000/3300"}
    resources = [Resource("module.cluster", "machine", "node", name, one, []) for name, one in made.items()]
    record = AppliedSpec(cluster_id="0" * 12, spec=spec, configuration="", fleet=fleet)
    kept = stopped_fleet(State({}, resources, record, {}, None, [], ""), record)
    assert [name for pool in pools for name in kept.nodes(spec, pool)] == ["a-1", "b-2"]
    assert kept.missing == ["a-2", "a-3", "b-1"]


def test_reservations_and_file_systems_go_on_billing_at_their_price():
    pools = {"a": TYPE | {"count": 2}, "held": TYPE | {"count": 3, "reservation": "cr-0123456789abcdef0"}}
    spec = Spec(**spec_of(pools=pools, network={"egress": "nat"}, storage={"shared": {"kind": "managed"}}))
    running = {(item.kind, item.name): item.hourly_usd for item in estimate(spec).items}
    left = price_stopped(spec, get_provider("aws").layout(spec), Fleet()).items
    gone = {("node", "head"), ("node", "a"), ("address", "cluster"), ("nat", "cluster")}
    assert {(item.kind, item.name): item.hourly_usd for item in left} == {
        key: usd for key, usd in running.items() if key not in gone
    }
    assert running["node", "held"] > 0


@pytest.mark.parametrize(
    ("provider", "reason"), [("vultr", "bills a stopped machine in full"), ("existing", "does not make")]
)
def test_a_provider_that_cannot_stop_machines_is_refused(provider, reason):
    with pytest.raises(HpcstackError, match=reason):
        require_stoppable(Spec(version=1, name="lab", provider={"name": provider}, pools={"a": {}}))


def test_a_stop_keeps_commands_from_the_head_and_ends_when_that_is_replaced():
    raw = json.loads((STORED / "1519884/state.json").read_text())
    running = parse_state(raw)
    assert running.knows_head and running.stop_phase is None
    (learnt,) = (block for block in raw["resources"] if block["name"] == "learnt")
    learnt["instances"][0]["attributes"]["input"]["value"] = learnt_text(
        replace(running, stop_phase="stopped")
    )
    stopped = parse_state(raw)
    assert stopped.stop_phase == "stopped" and not stopped.knows_head
    assert stopped.host_keys == running.host_keys
    rebuilt = json.loads(json.dumps(raw).replace(f'"{running.head_id}"', '"another"'))
    assert parse_state(rebuilt).stop_phase is None
