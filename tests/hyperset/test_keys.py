"""`hyperset keys`."""

import shlex
import subprocess

import pytest
from typer.testing import CliRunner

from hyperset.cli.main import app


def run_command(*arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize("name", ["keys", "my keys/it's $HOME", "-keys", "."])
def test_keys_are_ignored_by_git_and_the_printed_command_shows_them(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    subprocess.run(["git", "init", "--quiet"], check=True)
    directory = tmp_path / name
    directory.mkdir(parents=True, exist_ok=True)
    (directory / ".gitignore").write_text("*.log")
    for file_name in ("notes.txt", "debug.log"):
        (directory / file_name).touch()
    stdout = run_command("keys", "--", name)
    [command] = [line for line in stdout.splitlines() if line.startswith("To see them: hyperset")]
    admin_key = (directory / "HYPERSET_ADMIN_KEY").read_text()
    assert f"HYPERSET_ADMIN_KEY={admin_key}" in run_command(*shlex.split(command)[4:])
    untracked = subprocess.check_output(
        ["git", "ls-files", "-o", "--exclude-standard"], cwd=directory
    )
    assert untracked.split() == [b".gitignore", b"notes.txt"]
    assert (directory / ".gitignore").read_text().count("HYPERSET_ADMIN_KEY") == 1
