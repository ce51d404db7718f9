import re
import subprocess
import sys

import pytest

from hyperset_core.errors import InputError
from hyperset_core.inference.session import is_cuda_available
from hyperset_core.io.importer import HypergraphImporter
from hyperset_core.io.options import ImportOptions
from hyperset_core.io.source import Source
from hyperset_core.store.database import open_database
from hyperset_core.store.models import read_model_states
from tests.support import HYPERSET_EXECUTABLE, ROOT, build_environment, run_cli, start_server


def test_import_prints_its_changes_and_does_not_interpret_markup(local, tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("left,right\n[bold]a|b,x\nb|[bold]a|b,x\nc,\n")
    stdout = run_cli(local, "import", "mine", "--pairs", path).stdout
    assert "Read 3 records" in stdout
    assert "Merged 1 repeated member" in stdout
    assert "2, of 1 distinct pair" in stdout
    assert "1 record with an empty side (line 4)" in stdout
    assert "2 nodes, most often '[bold]a'" in stdout


def test_import_with_an_invalid_line_stores_nothing(local, tmp_path):
    path = tmp_path / "a.jsonl"
    path.write_text('{"left": ["a"], "right": ["x"]}\nbroken\n')
    result = run_cli(local, "import", "a", "--pairs", path, expected_exit_code=1)
    assert "a.jsonl, line 2" in result.stderr
    assert "No hypergraph" in run_cli(local, "train", "catsetmat", "a", expected_exit_code=1).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("import a --pairs absent.csv", "Cannot read absent.csv"),
        ("import a/b --pairs absent.csv", "cannot be a name"),
        ("train catsetmat a --model a/b", "cannot be a name"),
    ],
)
def test_invalid_arguments_print_an_error_message(local, arguments, message):
    assert message in run_cli(local, *arguments.split(), expected_exit_code=1).stderr


def test_killed_training_process_publishes_nothing(local, dishes_file):
    run_cli(local, "import", "a", "--pairs", dishes_file)
    command = [HYPERSET_EXECUTABLE, "train", "catsetmat", "a"]
    with subprocess.Popen(command, env=build_environment(local), stderr=subprocess.PIPE) as process:
        assert process.stderr.readline().startswith(b"Training on")
        process.kill()
    assert read_model_states(open_database(local)) == {}


@pytest.mark.parametrize("arguments", [["--help"], ["train", "dhgnn", "--help"]])
def test_help_imports_no_slow_modules(arguments):
    script = f"""
import sys
from hyperset.cli.main import app
app({arguments}, standalone_mode=False)
print({{"numpy", "sqlalchemy", "torch"}} & set(sys.modules))
"""
    stdout = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "Usage:" in stdout
    assert stdout.endswith("\nset()\n")


def test_samples_does_not_overwrite_a_different_file(local, tmp_path):
    (tmp_path / "ingredients.csv").write_text("mine")
    assert "is not the sample" in run_cli(local, "samples", tmp_path, expected_exit_code=1).stderr
    assert (tmp_path / "ingredients.csv").read_text() == "mine"


@pytest.mark.skipif(is_cuda_available(), reason="needs a host with no GPU")
def test_cuda_without_a_gpu_fails_and_doctor_reports_the_cause(local, dishes_file):
    run_cli(local, "import", "a", "--pairs", dishes_file)
    for command in (["serve"], ["train", "catsetmat", "a"]):
        result = run_cli(local, *command, "--device=cuda", expected_exit_code=1)
        assert "needs an NVIDIA GPU" in result.stderr
    assert "missing  serving on a GPU: No NVIDIA driver" in run_cli(local, "doctor").stdout


def test_error_formats_an_option_for_each_front_end(local, tmp_path):
    file = tmp_path / "n.csv"
    file.write_text("id,a b\n" + "x,1\n" * 10 + "y,12kg\n")
    stderr = run_cli(local, "import", "n", "--nodes", file, expected_exit_code=1).stderr
    assert stderr.endswith("with --categorical 'a b'.\n")
    with pytest.raises(InputError, match=r"with types=\{'a b': 'categorical'\}\.$"):
        HypergraphImporter(open_database(local), "n", False, False).read_graph(
            {"nodes": Source(file)}, ImportOptions()
        )
    nodes = [{"id": index, "features": {"a b": index or "12kg"}} for index in range(11)]
    with start_server(local, is_admin=True) as client:
        response = client.put("/hypergraphs/n", json={"kind": "nodes", "nodes": nodes})
    assert response.json()["detail"].endswith('with "types": {"a b":"categorical"}.')


def test_import_note_names_flags(run, tmp_path):
    rows = [f"{index},{label},1" for index, label in enumerate(["a+b", "a", "b"] * 3)]
    (tmp_path / "nodes.csv").write_text("\n".join(["id,label,x", *rows]))
    notes = " ".join(run("import tags --nodes nodes.csv")["notes"])
    assert "pass --task multilabel and --separator label=+." in notes


def test_no_library_message_names_a_flag():
    source_paths = (
        path
        for package in ("core", "training", "service")
        for path in (ROOT / package).rglob("*.py")
    )
    assert [path for path in source_paths if re.search(r"\B--[a-z]", path.read_text())] == []


def test_training_prints_nothing_after_its_result(local, dishes_file):
    run_cli(local, "import", "a", "--pairs", dishes_file)
    result = run_cli(local, "train", "catsetmat", "a", "--preset", "pooled")
    assert "This model is not measurably different from counting" in result.stdout
    assert result.stdout.endswith("Serve it with: hyperset serve\n")
    assert not re.search("nanobind|Warning", result.stderr)
