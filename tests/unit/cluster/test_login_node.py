"""What a login node means for rules, prices, rendering and SSH, judged without a cluster."""

import shlex
from pathlib import Path

import pytest
import yaml

from hpcstack.economics.job_cost import price_cluster
from hpcstack.economics.pricing import check_budget, estimate
from hpcstack.errors import HpcstackError
from hpcstack.providers.rehearsal import rehearsal
from hpcstack.render.resolved import resolve
from hpcstack.spec.applied import AppliedSpec
from hpcstack.spec.lock import Lock
from hpcstack.spec.models import Spec
from hpcstack.tools.inventory import ssh_config
from hpcstack.tools.ssh import Ssh
from tests.support import LOCAL_SPEC
from tests.support.mock_cloud import CLUSTER_ID, changed, found, variables

AWS = """
version: 1
name: lab
provider: {name: aws, region: us-east-1}
access: {allowed_cidrs: [93.184.216.0/24]}
head: {instance_type: c6i.large}
pools: {compute: {instance_type: c6i.2xlarge}}
"""
VULTR = changed(
    AWS,
    "{provider: {name: vultr, region: ewr}, head: {instance_type: vc2-2c-4gb}}",
    "pools: {compute: {instance_type: vc2-2c-4gb}}",
)
HOSTS = """
version: 1
name: lab
provider: {name: existing, user: admin}
head: {host: one}
pools: {compute: {hosts: [two]}}
"""
LOGIN = "login: {instance_type: c6i.xlarge}"
POOL_NAMED_LOGIN = "pools: {login: {instance_type: c6i.xlarge}}"


def spec_of(*texts):
    return Spec.model_validate(yaml.safe_load(changed(*texts)))


@pytest.mark.parametrize(
    ("base", "change", "problem"),
    [
        (AWS, LOGIN, None),
        (AWS, POOL_NAMED_LOGIN, None),
        (LOCAL_SPEC, "login: {}", None),
        (HOSTS, "login: {host: three}", None),
        (AWS, f"{LOGIN}\n{POOL_NAMED_LOGIN}", "name-reserved pools.login"),
        (AWS, "login: {}", "field-required login.instance_type"),
        (AWS, "login: {instance_type: c6i.xlarg}", "type-unknown login.instance_type"),
        (AWS, "login: {instance_type: c7g.large}", "mixed-architectures login.instance_type"),
        (AWS, "login: {instance_type: c6i.large, disk: 5GiB}", "disk-too-small login.disk"),
        (LOCAL_SPEC, LOGIN, "field-unsupported login.instance_type"),
        (HOSTS, "login: {}", "field-required login.host"),
        (HOSTS, "login: {host: one}", "host-duplicate login.host"),
        (VULTR, "login: {instance_type: vbm-6c-32gb}", "login-bare-metal login.instance_type"),
    ],
)
def test_it_is_held_to_the_heads_rules(base, change, problem):
    new = found(changed(base, change)) - found(base)
    assert [f"{rule} {path}" for _, rule, path in new] == ([problem] if problem else [])


def test_it_has_a_part_of_the_price_that_a_pool_of_its_name_has_not():
    without, with_node, with_pool = (estimate(spec_of(AWS, one)) for one in ("{}", LOGIN, POOL_NAMED_LOGIN))
    assert [item.kind for item in with_node.items if item.part == "login"] == ["node", "disk"]
    assert "login" not in {item.part for item in with_pool.items}
    assert without.hourly_usd < with_node.hourly_usd == with_pool.hourly_usd
    with pytest.raises(HpcstackError, match="max_hourly"):
        check_budget(spec_of(AWS, LOGIN, f"budget: {{max_hourly: {without.hourly_usd}}}"), with_node)


def test_a_jobs_cost_counts_it_with_the_head():
    without, with_node = (price_cluster(spec_of(AWS, one)).parts(3600) for one in ("{}", LOGIN))
    assert with_node["head"] > without["head"] and with_node["nodes"] == without["nodes"]


def test_it_is_public_behind_nat_and_changes_no_other_node():
    private = changed(AWS, "network: {egress: nat}")
    nodes = variables(changed(private, LOGIN))["nodes"]
    assert nodes.pop("login") == nodes["head"] | {"pool": "login", "instance_type": "c6i.xlarge"}
    assert nodes == variables(private)["nodes"]


def test_it_shares_the_heads_image():
    cluster = resolve(spec_of(AWS, LOGIN), Lock(cluster_id=CLUSTER_ID))
    assert [image.groups for image in cluster.images] == [("head", "login", "compute")]


def test_a_rehearsal_has_one_and_its_state_remembers_that():
    record = AppliedSpec(cluster_id=CLUSTER_ID, spec=rehearsal(spec_of(AWS, LOGIN))[0], configuration="")
    assert list(AppliedSpec.parse(record.text()).spec.non_pool_machines) == ["head", "login"]


@pytest.mark.parametrize(("user", "jump"), [("bob", "bob@lab-login"), (None, "admin@lab-head")])
def test_users_jump_through_it_and_hpcstack_through_the_head(user, jump):
    hosts = {"head": "head.invalid", "login": "login.invalid", "compute-1": None}
    nodes = {name: {"id": name, "ssh_host": host, "private_address": "x"} for name, host in hosts.items()}
    text = ssh_config({"nodes": nodes, "login_user": "admin"}, Path("/"), [], user=user, prefix="lab")
    assert [line.split()[1] for line in text.splitlines() if "ProxyJump" in line] == [jump]


def test_a_command_for_the_head_is_relayed_whole_when_only_the_login_node_is_known():
    argv = ["echo", "it's $HOME"]
    node, line = Ssh(Path("/"), {"login": "login.invalid"}, "bob")._route("head", argv)
    *_, target, relayed = shlex.split(line)
    assert (node, target, shlex.split(relayed)) == ("login", "head", argv)
