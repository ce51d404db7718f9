"""Runs every command in the guides, and checks the reference pages against the code."""

import re
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import typer

import hyperset
from hyperset.cli.main import app
from tests.support import HYPERSET_EXECUTABLE, ROOT, build_environment, start_server


@pytest.mark.parametrize(
    ("guide", "expected"),
    [
        ("analyst", ["ingredient: 50 nodes", "oregano", "rice noodles", "Wrote 200 rows", "AUC"]),
        ("engineer", ["subject: text", "Wrote 200 rows", '"label":"billing"', "\naccess\n"]),
    ],
)
def test_guide_commands_run_and_print_expected_output(local, tmp_path, guide, expected):
    env = build_environment(local)
    env |= {"PATH": f"{Path(HYPERSET_EXECUTABLE).parent}:{env['PATH']}", "NO_PROXY": "127.0.0.1"}
    page = (ROOT / f"docs/guide-{guide}.md").read_text()
    stdout = ""
    with ExitStack() as stack:
        for language, code in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
            if code == "hyperset serve\n":
                port = stack.enter_context(start_server(local)).base_url.port
                continue
            if ":8000" in code:
                code = code.replace(":8000", f":{port}")
            program = ["bash", "-ec"] if language == "sh" else [sys.executable, "-c"]
            stdout += "\n" + subprocess.check_output(
                [*program, code], cwd=tmp_path, env=env, text=True
            )
    assert [text for text in expected if text not in stdout] == []


def iter_commands(group, prefix=""):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from iter_commands(command, f"{prefix}{name} ")
        else:
            yield prefix + name, command


def test_references_document_every_command_option_and_method():
    page = (ROOT / "docs/cli.md").read_text()
    documented_flags = set(re.findall(r"`(-[\w-]+)", page))
    for name, command in iter_commands(typer.main.get_command(app)):
        assert f"`{name}" in page
        for option in command.params:
            if option.opts[0].startswith("-"):
                assert documented_flags & {*option.opts, *option.secondary_opts}, (
                    name,
                    option.opts,
                )
    page = (ROOT / "docs/python.md").read_text()
    methods = {*dir(hyperset.SetMatcher), *dir(hyperset.NodeClassifier)} - {"kind"}
    public_names = [name for name in (*methods, *hyperset.__all__) if not name.startswith("_")]
    assert [name for name in public_names if f"`{name}" not in page] == []


def test_doc_links_and_anchors_resolve():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                slugs = [
                    re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles
                ]
                assert anchor in slugs, (page, anchor)
