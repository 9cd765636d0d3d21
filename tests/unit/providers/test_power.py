"""Stopping and starting machines on Azure and Google, against stand-ins for their APIs."""

import pytest

from hpcstack.errors import HpcstackError
from hpcstack.providers import get_provider, power
from hpcstack.spec.lock import Lock
from tests.support.stores.clouds import Cloud, refusal

LOCK = Lock(cluster_id="0123456789ab", project="lab", account="sub")


class Machines(Cloud):
    """`things` has each machine's state by name. A machine that is changing refuses requests."""

    def route(self, method, path, query, _):
        name, _, action = path.partition(f"{self.FOLDER}/")[2].partition("/")
        if name not in self.things:
            return refusal(404, "not found")
        if method == "GET":
            return self.describe(self.things[name])
        passing, final = self.ACTIONS[action]
        if self.things[name] in [passing for passing, _ in self.ACTIONS.values()]:
            return refusal(409, "another operation is under way")
        if action == "stop" and "discardLocalSsd" not in query:
            return refusal(400, "VM has a Local SSD attached but an undefined value for `discard-local-ssd`")
        if not self.failing:
            self.things[name] = passing
            self.later(lambda: self.things.update({name: final}))
        return self.ACCEPTED

    def switch(self, names, on):
        nodes = [{"id": f"{self.FOLDER}/{name}"} for name in names]
        get_provider(self.PROVIDER).set_power(LOCK, nodes, on)


class Azure(Machines):
    PROVIDER, ACCEPTED = "azure", (202, {}, "")
    FOLDER = "/subscriptions/sub/resourceGroups/lab/providers/Microsoft.Compute/virtualMachines"
    ACTIONS = {"start": ("starting", "running"), "deallocate": ("deallocating", "deallocated")}  # noqa: RUF012

    def describe(self, state):
        return {"statuses": [{"code": "ProvisioningState/succeeded"}, {"code": f"PowerState/{state}"}]}


class Google(Machines):
    PROVIDER, ACCEPTED = "gcp", (200, {}, {"kind": "compute#operation"})
    FOLDER = "projects/lab/zones/us-central1-a/instances"
    ACTIONS = {"start": ("STAGING", "RUNNING"), "stop": ("STOPPING", "TERMINATED")}  # noqa: RUF012

    def describe(self, state):
        return {"status": state}


@pytest.fixture(autouse=True)
def _signed_in(monkeypatch):
    monkeypatch.setattr(power, "POLL_SECONDS", 0)
    for name in ("AZURE_ACCESS_TOKEN", "GOOGLE_OAUTH_ACCESS_TOKEN"):
        monkeypatch.setenv(name, "given")


@pytest.mark.parametrize("kind", [Azure, Google])
def test_machines_in_any_state_are_stopped_and_started_and_one_that_is_gone_is_passed_over(api, kind):
    cloud = kind(api)
    (starting, on), (_, off) = kind.ACTIONS.values()
    cloud.things.update(a=on, b=off, c=starting)
    cloud.later(lambda: cloud.things.update(c=on), requests=10)
    cloud.switch(["a", "b", "c", "gone"], on=False)
    assert cloud.things == dict.fromkeys("abc", off)
    cloud.switch(["a", "b", "c", "gone"], on=True)
    assert cloud.things == dict.fromkeys("abc", on)


def test_an_azure_machine_that_powered_itself_off_is_still_deallocated(api):
    cloud = Azure(api)
    cloud.things["a"] = "stopped"
    cloud.switch(["a"], on=False)
    assert cloud.things == {"a": "deallocated"}


def test_a_start_that_the_cloud_drops_is_reported(api, monkeypatch):
    monkeypatch.setattr(power, "LAG_SECONDS", 0)
    cloud = Azure(api)
    cloud.things["a"], cloud.failing = "deallocated", True
    with pytest.raises(HpcstackError, match="to start a, and did not"):
        cloud.switch(["a"], on=True)
