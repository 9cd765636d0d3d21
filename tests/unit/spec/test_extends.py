"""Specs that extend a base."""

import json
from pathlib import Path

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from hpcstack import api
from hpcstack.cluster.registry import written_name
from hpcstack.cluster.workspace import Workspace
from hpcstack.spec.applied import AppliedSpec
from hpcstack.spec.document import parse_document
from hpcstack.spec.extends import MAX_FILES, merge_layers, read_layers
from hpcstack.spec.lock import Lock, write_lock
from hpcstack.spec.paths import written_paths
from hpcstack.spec.schema import spec_schema

BASE = """version: 1
provider: {name: local}
pools:
  compute: {count: 2, smt: true}
  big: {count: 1}
software: {packages: [git, tmux], mpi: mpich}
"""
DEV = "extends: base.yaml\nname: dev\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("base.yaml", BASE)


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)
    return Path(name)


def found(text):
    return [(p.rule, p.file, p.line) for p in api.validate(write("dev.yaml", text))]


def test_mappings_merge_and_lists_replace_and_null_removes():
    own = "pools: {new: {count: 3}, compute: {count: 1}, big: null}\nsoftware: {packages: [vim]}\n"
    spec = api.load(write("dev.yaml", DEV + own))
    assert [(name, pool.count, pool.smt) for name, pool in spec.pools.items()] == [
        ("compute", 1, True),
        ("new", 3, False),
    ]
    assert (spec.software.packages, spec.software.mpi) == (["vim"], "mpich")


def test_moving_keys_into_a_base_leaves_the_applied_spec_as_it_was():
    flat, split = api.load(write("flat.yaml", BASE + "name: dev\n")), api.load(write("dev.yaml", DEV))
    texts = {AppliedSpec(cluster_id="a", spec=spec, configuration="").text() for spec in (flat, split)}
    assert len(texts) == 1


def test_each_problem_is_at_the_file_and_line_that_holds_it():
    write("base.yaml", BASE.replace("count: 1", "count: many") + "oss: x\nversion: 1\n")
    assert found(DEV + "pools:\n  compute: {smt: maybe}\n") == [
        ("wrong-type", "dev.yaml", 4),
        ("wrong-type", "base.yaml", 5),
        ("unknown-key", "base.yaml", 7),
        ("duplicate-key", "base.yaml", 8),
    ]


def test_a_credential_in_the_base_is_found_though_it_is_overridden():
    write("base.yaml", BASE + "tags: {password: hunter2}\n")
    assert found(DEV + "tags: null\n") == [("secret-in-spec", "base.yaml", 7)]


@pytest.mark.parametrize(
    ("own", "rule"), [("pools:\n  big:\n", "empty-value"), ("pools:\n  bigg: null\n", "extends-remove")]
)
def test_a_slip_neither_removes_a_pool_nor_passes_for_a_removal(own, rule):
    assert found(DEV + own) == [(rule, "dev.yaml", 4)]


@pytest.mark.parametrize(
    ("given", "content", "rule"),
    [
        ("none.yaml", None, "extends-missing"),
        (".", None, "extends-missing"),
        ("x" * 5000, None, "extends-missing"),
        ("~no-such-user/a.yaml", None, "extends-missing"),
        ("[a.yaml, b.yaml]", None, "extends-path"),
        ("", None, "extends-path"),
        ('"a\\0"', None, "extends-path"),
        ("https://example.org/a.yaml", None, "extends-path"),
        ("./dev.yaml", None, "extends-cycle"),
        ("other.yaml", "", "extends-wrong-kind"),
        ("other.yaml", "- a\n", "extends-wrong-kind"),
        ("other.yaml", "version: 1\nname: a\ncommand: a\n", "extends-wrong-kind"),
        ("other.yaml", "Region: a\n", "extends-wrong-kind"),
        ("other.lock", "version: 1\ncluster_id: a\nprovider: local\n", "extends-wrong-kind"),
        ("dev.yml", BASE, "extends-same-lock"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_base_that_cannot_be_one_is_refused_at_extends(given, content, rule):
    if content is not None:
        write(given, content)
    assert found(f"name: dev\nextends: {given}\n") == [(rule, "dev.yaml", 2)]


def test_chains_end_at_a_cycle_or_at_the_limit():
    write("1.yaml", "extends: base.yaml\n")
    for number in range(2, MAX_FILES):
        write(f"{number}.yaml", f"extends: {number - 1}.yaml\n")
    assert found(f"name: dev\nextends: {MAX_FILES - 2}.yaml\n") == []
    assert found(f"name: dev\nextends: {MAX_FILES - 1}.yaml\n") == [("extends-too-deep", "1.yaml", 1)]
    write("1.yaml", "extends: 2.yaml\n")
    assert found("name: dev\nextends: 2.yaml\n") == [("extends-cycle", "1.yaml", 1)]


def test_a_misspelt_extends_gets_the_right_word():
    assert "Did you mean extends?" in [p.hint for p in api.validate(write("dev.yaml", "extend: base.yaml"))]


def paths_of(file):
    data = merge_layers(read_layers(parse_document(Path(file).read_bytes(), file))).data()
    return [given for _, given in written_paths(data)]


def test_paths_are_relative_to_the_file_that_wrote_them():
    write("site/common/root.yaml", "software: {roles: [r, /abs, ~/r], scripts: [../s.sh]}\n")
    write("site/mid.yaml", "extends: common/root.yaml\nslurm: {prolog: p.sh, epilog: e.sh}\n")
    write("envs/dev.yaml", "extends: ../site/mid.yaml\nslurm: {epilog: e.sh}\nmodules: {m: {source: ./m}}\n")
    expected = ["../site/common/r", "/abs", "~/r", "../site/s.sh", "../site/p.sh", "e.sh", "./m"]
    assert paths_of("envs/dev.yaml") == expected


def test_paths_follow_a_linked_folder():
    write("far/away/base.yaml", "software: {roles: [r, ../s]}\n")
    Path("link").symlink_to("far/away")
    write("dev.yaml", "extends: link/base.yaml\n")
    assert paths_of("dev.yaml") == ["link/r", "far/s"]


def test_what_would_tie_two_clusters_together_is_not_inherited():
    write("base.yaml", BASE + "name: lab\nstate: {backend: s3, config: {bucket: b, key: k, region: r}}\n")
    assert found("extends: base.yaml\nstate: {config: {region: s}}\n") == [
        ("extends-name", "base.yaml", 7),
        ("extends-state", "base.yaml", 8),
    ]
    assert found(DEV + "state: {config: {key: dev}}\n") == []
    hosts = "head: {host: 10.0.0.%d}\npools: {a: {hosts: [10.0.1.%d]}}\n"
    write("base.yaml", "version: 1\nprovider: {name: existing, user: me}\n" + hosts % (1, 1))
    assert found(DEV) == [("extends-hosts", "base.yaml", 3), ("extends-hosts", "base.yaml", 4)]
    assert found(DEV + hosts % (2, 2)) == []


def test_a_spec_takes_a_name_from_its_base_but_never_the_lock():
    write("base.yaml", BASE + "name: lab\n")
    write_lock(Path("base.lock"), Lock(cluster_id="0123456789ab"))
    dev = write("dev.yaml", "extends: base.yaml\n")
    assert written_name(dev) == "lab"
    assert Workspace.find(dev).lock.cluster_id != "0123456789ab"
    assert written_name(write("dev.yaml", "extends: gone.yaml\nname: dev\n")) == "dev"


def test_the_schema_takes_a_part_of_a_spec_only_with_extends():
    fits = jsonschema.Draft202012Validator(spec_schema()).is_valid
    part = {"provider": {"region": "a"}, "pools": {"big": None, "compute": {"count": 1}}}
    assert fits({"extends": "base.yaml", **part})
    assert not fits(part)
    assert not fits({"extends": "base.yaml", "pools": {"compute": {"cuont": 1}}})
    assert fits(yaml.safe_load(BASE + "name: dev\n"))


_TREES = st.dictionaries(
    st.sampled_from("abc"),
    st.recursive(
        st.sampled_from(["x", "y", ["z"]]), lambda inner: st.dictionaries(st.sampled_from("abc"), inner)
    ),
)


def _patch(old, new):
    changed = {
        key: _patch(old[key], value) if isinstance(old.get(key), dict) and isinstance(value, dict) else value
        for key, value in new.items()
        if old.get(key) != value
    }
    return changed | dict.fromkeys(old.keys() - new.keys())


@given(_TREES, _TREES)
def test_any_spec_can_be_written_as_changes_to_any_other(old, new):
    merged = merge_layers([parse_document(json.dumps(one).encode(), "a") for one in (_patch(old, new), old)])
    assert (merged.data(), merged.problems) == (new, [])
