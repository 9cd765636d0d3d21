"""A job file's `project` and `sbatch`, and batch scripts before they are sent."""

from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from hpcstack import api
from hpcstack.api.guards import InvalidArgument
from hpcstack.errors import HpcstackError
from hpcstack.jobs import script_uploads
from hpcstack.jobs.loading import load_job
from hpcstack.jobs.request import make_request
from hpcstack.jobs.rules import check_cluster
from hpcstack.jobs.sbatch_options import parse_options
from hpcstack.jobs.script_file import is_script, load_script
from hpcstack.spec.models import Spec
from hpcstack.spec.problems import InvalidFile
from tests.support.slurm_nodes import pools_from

SPEC = Spec.model_validate(
    {"version": 1, "name": "lab", "provider": {"name": "local"}, "pools": {"a": {}, "b": {}}}
)
POOLS = pools_from("a-1|a,debug,all_pools|4|1|4|9000|(null)|IDLE\nb-1|b,all_pools|4|1|4|9000|(null)|IDLE\n")


@pytest.fixture
def plan(tmp_path):
    def plan(**fields):
        path = tmp_path / "job.yaml"
        path.write_text(yaml.safe_dump({"version": 1, "name": "j", "command": "./a"} | fields))
        job = load_job(path, {}, lambda job: check_cluster(job, SPEC, POOLS)).value
        return make_request(job, path, SPEC, POOLS).plan

    return plan


def test_options_reach_every_pool_that_the_job_is_offered_to_in_their_long_form(plan):
    words = ["-Ca", "-q", "high", "--depend afterok:3", "--exclusive", "--from-a-plugin=$(x) y"]
    offers = plan(pool=["a", "b"], project="climate", sbatch=words)["offers"]
    expected = ["--account=climate", "--constraint=a", "--qos=high", "--dependency=afterok:3", *words[-2:]]
    assert [offer["plan"]["sbatch"][-6:] for offer in offers] == [expected] * 2


def test_a_partition_over_the_pools_own_nodes_takes_the_place_of_the_pool(plan):
    assert [word for word in plan(sbatch=["-p debug"])["sbatch"] if "partition" in word] == [
        "--partition=debug"
    ]


OWNED = ["--output=x", "--out x", "-ox", "-HW", "-J x", "--job=x", "-a1-9", "--requ", "-k", "-A x", "-pb"]


@pytest.mark.parametrize(
    ("word", "more", "rule"),
    [
        *((word, {}, "sbatch-owned") for word in [*OWNED, "--partition=all_pools", "--comm=x"]),
        *((word, {}, "sbatch-format") for word in ["FAIL", ":", "--", "", "--no", "-Z", "--qos", "--hold=1"]),
        ("-w a-1", {"recovery": {"strategy": "restart"}}, "sbatch-conflict"),
        ("--mem-per-c=1G", {"memory_per_node": "1GiB"}, "sbatch-conflict"),
        ("-C a", {"pool": ["a", "b"], "nodes": 2}, "sbatch-conflict"),
    ],
)
def test_an_option_is_refused_however_it_is_spelt(plan, word, more, rule):
    with pytest.raises(InvalidFile) as raised:
        plan(sbatch=["--nice", word], **more)
    assert [(p.rule, p.dotted) for p in raised.value.problems if p.severity == "error"] == [
        (rule, "sbatch[1]")
    ]


@given(st.lists(st.lists(st.sampled_from([*"-= CHoqx\n", "--", "out", "nice", "qos"])).map("".join)))
def test_what_is_passed_on_means_what_was_checked(words):
    options = [option for option in parse_options(words) if not option.mistake]
    assert [each.name for each in parse_options([option.word for option in options])] == [
        option.name for option in options
    ]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a", b"#!/usr/bin/env python3\n", True),
        ("a.py", b"\xef\xbb\xbf#!/usr/bin/python3\r\n", True),
        ("a.txt", "#!/bin/sh\r\n".encode("utf-16"), True),
        ("a.job", b"\n#SBATCH -n 1\n", True),
        ("a.SLURM", b"", True),
        ("a.job", b"version: 1\nscript: |\n  #SBATCH -n 1\n", False),
        ("a", b"#!/usr/bin/env -S hpcstack run\nversion: 1\n", False),
        ("a.yaml", b"#!/bin/sh\n", False),
    ],
)
def test_a_script_is_told_from_a_job_file(tmp_path, name, content, expected):
    (tmp_path / name).write_bytes(content)
    assert is_script(tmp_path / name) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("newline", "command"), [("\n", "tr -d '\r'"), ("\r\n", "tr -d '\r'"), ("\r", "id")])
def test_a_script_reads_the_same_however_it_was_saved(tmp_path, encoding, newline, command):
    text = f"#!/bin/sh\n#SBATCH -J a\n{command}\n"
    (tmp_path / "b.sh").write_bytes(text.replace("\n", newline).encode(encoding))
    script = load_script(tmp_path / "b.sh")
    assert (script.text, script.name) == (text, "a")


@pytest.mark.parametrize(
    ("text", "name", "problems"),
    [
        ("#!/bin/sh\n#SBATCH -J a\n\n#SBATCH --job-name 'b c/d' # -J e\n", "b-c-d", []),
        (
            "#!/bin/sh\n#SBATCH --comment=x\nls\n#SBATCH -J b\n",
            "run",
            ["sbatch-comment 2", "sbatch-ignored 4"],
        ),
        ("#!/bin/sh\nsbatch <<E\n#SBATCH -W\nE\n", "run", []),
        ("#!/bin/sh\n#SBATCH -J 雲\n#SBATCH -o 'a\n", "script", []),
        ("#!/bin/sh\n#SBATCH -HW\n", None, ["sbatch-owned 2"]),
        ("\n#!/bin/sh\n", None, ["script-interpreter 1"]),
    ],
)
def test_a_scripts_name_and_mistakes_are_read_as_slurm_reads_its_lines(tmp_path, text, name, problems):
    (tmp_path / "run.sh").write_text(text)
    try:
        script = load_script(tmp_path / "run.sh")
        found = script.name, script.warnings
    except InvalidFile as error:
        found = None, error.problems
    assert (found[0], [f"{p.rule} {p.line}" for p in found[1]]) == (name, problems)


def test_a_folder_goes_without_credentials_and_environments_and_within_a_limit(tmp_path, monkeypatch):
    for name in ("src/a.py", "src/.env", ".git/HEAD", "env/pyvenv.cfg", "slurm-3_1.out"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("12345")
    (tmp_path / "src/up").symlink_to("..")
    (tmp_path / "gone").symlink_to("nowhere")
    content = script_uploads.list_folder(tmp_path)
    assert (list(content.files), content.left_out) == (
        ["src", "src/a.py"],
        ["env", "gone", "src/.env", "src/up"],
    )
    assert script_uploads.is_catch_all(Path.home())
    monkeypatch.setattr(script_uploads, "MAX_BYTES", 4)
    with pytest.raises(HpcstackError, match="too much to upload"):
        script_uploads.list_folder(tmp_path)


def test_options_of_the_other_kind_of_file_are_refused_before_any_cluster_is_asked(tmp_path):
    (tmp_path / "a.sh").write_text("#!/bin/sh\n")
    with pytest.raises(InvalidArgument, match="no parameters"):
        api.run(tmp_path / "a.sh", params={"n": 1})
    with pytest.raises(InvalidArgument, match="for a batch script"):
        api.run(tmp_path / "job.yaml", arguments=["a"])
    with pytest.raises(HpcstackError, match="not inside"):
        api.run(tmp_path / "a.sh", download="../a")
