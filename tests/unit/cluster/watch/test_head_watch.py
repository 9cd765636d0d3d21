"""What is sent to the head for `watch`, and the rules about it. AWS's test_elastic.py runs it."""

import json
import subprocess
import sys
import tomllib
from importlib.metadata import version
from types import SimpleNamespace

import pytest

from hpcstack.cluster import head_watch, watch_bundle
from hpcstack.cluster.workspace import Workspace
from hpcstack.errors import HpcstackError
from hpcstack.providers.check import load_spec
from hpcstack.providers.credentials import for_head
from hpcstack.render.cluster import render_cluster
from hpcstack.render.resolved import resolve
from hpcstack.render.tree import write_tree
from hpcstack.spec.lock import Lock, write_lock
from hpcstack.spec.models import Spec
from tests.support import ROOT
from tests.support.mock_cloud import KEY, changed, found

BASE = """
version: 1
name: lab
provider: {name: vultr, region: ewr}
access: {allowed_cidrs: [93.184.216.0/24]}
head: {instance_type: vc2-2c-4gb, watch: true}
pools: {compute: {instance_type: vc2-2c-4gb, count: 0, max_count: 4}}
budget: {ttl: 8h}
state: {backend: s3, config: {bucket: lab-state, key: lab, region: us-east-1}}
"""
AWS = """
provider: {name: aws, region: us-east-1}
head: {instance_type: c6i.large}
pools: {compute: {instance_type: c6i.large}}
"""
BUCKETS = "access: {buckets: [{url: 's3://lab-data'}]}"
LOCK = Lock(cluster_id="0123456789ab", account="sub")
SECRETS = {"VULTR_API_KEY": "vultr-9", "AWS_ACCESS_KEY_ID": "id-9", "AWS_SECRET_ACCESS_KEY": "a'b $(c)\n`d`"}


@pytest.mark.parametrize(
    ("changes", "problems"),
    [
        ([], set()),
        (["state: {backend: local, config: null}"], {("error", "watch-state", "head.watch")}),
        (["state: {config: {profile: mine}}"], {("error", "watch-state", "state.config.profile")}),
        (["head: {instance_type: vc2-1c-1gb}"], {("warning", "watch-memory", "head.instance_type")}),
        ([AWS, BUCKETS, f"users: [{{name: ada, admin: true, ssh_keys: [{KEY}]}}]"], set()),
        (
            [AWS, BUCKETS, f"users: [{{name: ada, ssh_keys: [{KEY}]}}]"],
            {("warning", "watch-buckets", "head.watch")},
        ),
    ],
)
def test_what_would_keep_the_service_from_working_is_found_offline(changes, problems):
    assert found(changed(BASE, *changes).replace("  config: null\n", "")) == problems


def test_a_role_at_an_absolute_path_is_refused(tmp_path):
    (tmp_path / "site/tasks").mkdir(parents=True)
    (tmp_path / "site/tasks/main.yml").write_text("[]")
    text = changed(BASE, f"software: {{roles: [{tmp_path}/site]}}")
    assert found(text) == {("error", "watch-path", "software.roles[0]")}


def environment(monkeypatch, provider, backend, made=(), **given):
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    spec = Spec(version=1, name="a", provider={"name": provider}, pools={"a": {}}, state={"backend": backend})
    return for_head(spec, LOCK, made)


@pytest.mark.parametrize(("provider", "backend"), [("aws", "s3"), ("gcp", "gcs")])
def test_a_head_whose_role_reaches_the_state_gets_no_credentials(monkeypatch, provider, backend):
    assert environment(monkeypatch, provider, backend, GOOGLE_CREDENTIALS="{}", **SECRETS) == {}


def test_on_azure_the_service_signs_in_as_the_heads_identity(monkeypatch):
    made = [
        {"id": f"/x/userAssignedIdentities/{name}", "client_id": name, "tenant_id": "t"}
        for name in ("nodes", "watch")
    ]
    assert environment(monkeypatch, "azure", "azurerm", made, ARM_CLIENT_SECRET="mine") == {
        "ARM_USE_MSI": "true",
        "ARM_USE_AZUREAD": "true",
        "ARM_SUBSCRIPTION_ID": "sub",
        "ARM_TENANT_ID": "t",
        "ARM_CLIENT_ID": "watch",
    }


def test_a_key_file_for_another_clouds_state_is_sent_as_its_content(monkeypatch, tmp_path):
    (key := tmp_path / "key.json").write_text('{"a": 1}')
    sent = environment(monkeypatch, "aws", "gcs", GOOGLE_APPLICATION_CREDENTIALS=str(key), **SECRETS)
    assert sent == {"GOOGLE_BACKEND_CREDENTIALS": '{"a": 1}'}


@pytest.mark.parametrize(
    ("backend", "given", "words"),
    [
        ("http", {}, "Set VULTR_API_KEY"),
        ("s3", {"VULTR_API_KEY": "vultr-9"}, "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"),
        ("s3", SECRETS | {"AWS_SESSION_TOKEN": "token-9"}, "will expire"),
        ("gcs", SECRETS | {"GOOGLE_CREDENTIALS": "mangled-9"}, "neither a key nor a file"),
    ],
)
def test_credentials_that_will_not_do_are_named_and_never_quoted(monkeypatch, backend, given, words):
    with pytest.raises(HpcstackError) as raised:
        environment(monkeypatch, "vultr", backend, **given)
    said = f"{raised.value.message} {raised.value.hint}"
    assert words in said and "-9" not in said


@pytest.fixture
def sent(tmp_path, monkeypatch):
    """The record of a cluster with a role and a module from its base, and the bundle on the head."""
    for name, value in SECRETS.items():
        monkeypatch.setenv(name, value)
    own = "{software: {roles: [../site]}, modules: {extra: {source: b/extra}}, tags: {a: 'no', b: '08'}}"
    files = {
        "site/tasks/main.yml": "[]",
        "a/b/extra/main.tf": 'resource "terraform_data" "it" {}',
        "a/b/extra/terraform.tfstate": "not for the head",
        "a/b/lab.yaml": "{extends: ../base.yaml, name: lab, state: {config: {key: own}}}",
        "a/base.yaml": changed(BASE, own).replace("b: 08", "b: '08'"),
    }
    write_tree(tmp_path / "here", {name: text.encode() for name, text in files.items()})
    path = tmp_path / "here/a/b/lab.yaml"
    write_lock(path.with_suffix(".lock"), LOCK)
    record, _ = render_cluster(resolve(load_spec(path).value, LOCK), path.parent)
    head = {"ssh_host": "192.0.2.1", "private_address": "10.0.0.4"}
    state = SimpleNamespace(outputs={"nodes": {"head": head}}, resources=[])
    bundle = watch_bundle.bundle(Workspace.find(path), record, state, head_watch.HOME)
    write_tree(tmp_path / "head", bundle)
    return record, bundle, tmp_path / "head"


def test_the_copy_on_the_head_renders_the_same_record_by_itself(sent):
    record, _, home = sent
    (path,) = home.glob("project/**/hpcstack.yaml")
    program = (
        f"import sys; sys.path[:0] = [{str(home / 'code')!r}]; from hpcstack.cli.main import main; main()"
    )
    subprocess.run(
        [sys.executable, "-I", "-c", program, "render", "-f", path, "--out", home / "out"], check=True
    )
    assert json.loads((home / "out/terraform/terraform.tfvars.json").read_text())["record"] == record.text()


def test_credentials_are_in_one_file_and_come_out_of_it_as_they_were(sent):
    _, bundle, home = sent
    assert [name for name, content in bundle.items() if b"vultr-9" in content] == ["environment"]
    assert not [name for name in bundle if name.endswith(".tfstate")]
    script = '. ./environment; printf %s "$AWS_SECRET_ACCESS_KEY"'
    printed = subprocess.run(["sh", "-c", script], cwd=home, env={}, capture_output=True, text=True).stdout
    assert printed == SECRETS["AWS_SECRET_ACCESS_KEY"]


def test_every_dependency_is_asked_for_in_the_version_that_is_here(sent):
    wanted = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert sent[1]["requirements.txt"].decode().splitlines() == wanted
    pins = sent[1]["constraints.txt"].decode()
    assert all(f"{name}=={version(name)}" in pins for name in ("ansible-core", "botocore"))
