"""The manual leads only to pages that exist, and shows only commands and flags that exist."""

import re
import subprocess

import pytest
import typer

from hpcstack.cli.main import app
from tests.support import ROOT
from tests.support.docs.markdown import MANUAL, anchors, code_blocks, code_spans, relative_links

# Of Apptainer, rclone, Slurm, venv, the health check and a benchmark.
OTHER_PROGRAMS_FLAGS = {
    *("--tmp", "--acctg-freq", "--mail-type", "--mail-user"),
    *("--ignore-subuid", "--nv", "--azureblob-use-msi", "--no-requeue", "--ntasks", "--mem", "--gres"),
    *("--gpus-per-node", "--system-site-packages", "--timeout"),
    *("--account", "--array", "--clusters", "--comment", "--constraint", "--nodelist", "--output"),
    *("--partition", "--quiet", "--requeue", "--test-only", "--time", "--wait", "--wrap"),
}


def flags_by_command(command, words=()):
    context = typer.Context(command, help_option_names=["-h", "--help"])
    options = [option for option in command.get_params(context) if option.param_type_name == "option"]
    found = {words: {flag for option in options for flag in option.opts}}
    for name in command.list_commands(context) if hasattr(command, "list_commands") else []:
        found |= flags_by_command(command.get_command(context, name), (*words, name))
    return found


@pytest.fixture(scope="module")
def commands():
    return flags_by_command(typer.main.get_command(app))


def flags_in(line):
    """Up to a remote command, a comment, a pipe or the next command."""
    return re.findall(r"(?<![^\s\[])--?[a-z][a-z-]*", re.split(r" (?:--|#|\||&&|>>?) |;", line)[0])


def unknown_in_call(line, commands):
    """`line` is what follows `hpcstack`. A word in capitals stands for any command."""
    path = ()
    for word in line.split():
        if word.startswith("-") or not any(len(c) > len(path) and c[: len(path)] == path for c in commands):
            break
        if word.isupper():
            return []
        if (path := (*path, word)) not in commands:
            return [" ".join(path)]
    return [" ".join([*path, flag]) for flag in flags_in(line) if flag not in commands[path]]


def unknown_in_page(text, commands):
    spans = code_spans(text)
    lines = [
        line for kind in ("sh", "console", "yaml") for b in code_blocks(text, kind) for line in b.split("\n")
    ]
    calls = [
        call
        for line in [*spans, *lines]
        for call in re.findall(r"(?:^|\$ |&& |run: |=\S+ )hpcstack (?=(.*))", line)
    ]
    # Prose leaves the program's name out, as in `apply --full`, and also names a flag by itself.
    calls += [span for span in spans if (span.split()[0],) in commands and flags_in(span)]
    known = OTHER_PROGRAMS_FLAGS.union(*commands.values())
    lone = [flag for span in spans if span.startswith("--") for flag in flags_in(span) if flag not in known]
    return [unknown for call in calls for unknown in unknown_in_call(call, commands)] + lone


def leads_somewhere(link, page):
    file, _, anchor = link.partition("#")
    target = page.parent / file if file else page
    return target.exists() and (not anchor or anchor in anchors(target.read_text(encoding="utf-8")))


def test_every_link_and_anchor_resolves():
    broken = [
        f"{page.relative_to(ROOT)}: {link}"
        for page in [*MANUAL, ROOT / "CHANGELOG.md"]
        for link in relative_links(page.read_text(encoding="utf-8"))
        if not leads_somewhere(link, page)
    ]
    assert not broken, "\n".join(broken)


def test_every_page_is_linked_from_another():
    linked = {
        (page.parent / link.partition("#")[0]).resolve()
        for page in MANUAL
        for link in relative_links(page.read_text(encoding="utf-8"))
    }
    assert [page for page in MANUAL[1:] if page.resolve() not in linked] == []


def test_every_page_that_the_code_names_exists():
    search = ["git", "grep", "-oE", r"\bdocs/[a-z/-]+\.md", "--", ":!*.md"]
    found = subprocess.run(search, cwd=ROOT, capture_output=True, text=True)
    if found.returncode > 1:
        pytest.skip("this is not a checkout")
    assert [line for line in found.stdout.split() if not (ROOT / line.rpartition(":")[2]).exists()] == []


def test_every_command_and_flag_in_the_manual_exists(commands):
    unknown = [
        f"{page.relative_to(ROOT)}: {name}"
        for page in MANUAL
        for name in unknown_in_page(page.read_text(encoding="utf-8"), commands)
    ]
    assert not unknown, "\n".join(unknown)


@pytest.mark.parametrize(
    ("text", "unknown"),
    [
        ("```sh\ncd lab && hpcstack aply\n```", ["aply"]),
        ("```console\n$ hpcstack backup undo\n```", ["backup undo"]),
        ("Run `hpcstack plan\n--full`.", ["plan --full"]),
        ("Run `destroy --force`, or add `--hard`.", ["destroy --force", "--hard"]),
        ("Run `hpcstack ssh -- srun -n2 hostname`.", []),
    ],
)
def test_a_wrong_command_or_flag_is_noticed(commands, text, unknown):
    assert unknown_in_page(text, commands) == unknown
