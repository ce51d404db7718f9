"""No method or command that writes predictions may overwrite one of its input files."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import hyperset
from hyperset_core.store.database import open_database
from hyperset_core.store.models import publish_bundle

ERROR_PATTERN = "The output .* is the input file"
CONTENT = "id,left,right,candidates,exclude\na,tomato,basil,oregano,miso\n"


@pytest.fixture(autouse=True)
def input_files(run, local, trained, classifier):
    publish_bundle(open_database(local), "dishes", trained()[0])
    publish_bundle(open_database(local), "trees", classifier()[0])
    Path("input.csv").write_text(CONTENT)
    Path("queries.csv").write_text("left\ntomato\n")


@pytest.mark.parametrize(
    "command",
    [
        "score --pairs input.csv",
        "rank --queries input.csv --side right",
        "rank --queries queries.csv --candidates-file input.csv",
        "suggest --queries input.csv --side right",
        "suggest --queries queries.csv --candidates-file input.csv",
        "suggest --queries queries.csv --exclude-file input.csv",
        "classify --nodes input.csv",
    ],
)
def test_a_command_rejects_every_alias_of_an_input(run, command):
    Path("symlink.csv").symlink_to("input.csv")
    Path("hardlink.csv").hardlink_to("input.csv")
    Path("directory").symlink_to(".")
    aliases = "input.csv", "symlink.csv", "hardlink.csv", "directory/input.csv"
    for output in (*aliases, Path("input.csv").absolute()):
        with pytest.raises(hyperset.InputError, match=ERROR_PATTERN):
            run(f"{command} --output {output}")
        assert Path(output).read_text() == CONTENT


@pytest.mark.parametrize("to_argument", [str, Path, hyperset.Source])
def test_a_method_rejects_an_input_but_replaces_an_equal_copy(to_argument):
    matcher, candidates = hyperset.SetMatcher(), to_argument("input.csv")
    for write_predictions in (matcher.rank_file, matcher.suggest_file):
        with pytest.raises(hyperset.InputError, match=ERROR_PATTERN):
            write_predictions([{"left": ["tomato"]}], "input.csv", candidates=candidates)
        shutil.copy("input.csv", "copy.csv")
        assert write_predictions("queries.csv", "copy.csv", candidates=candidates).rows == 1
    assert Path("input.csv").read_text() == CONTENT


def test_a_vectors_file_is_an_input():
    with Path("vectors.txt").open("wb") as file:
        np.save(file, np.ones((1, 4)))
    Path("vectors.npy").symlink_to("vectors.txt")
    with pytest.raises(hyperset.InputError, match=ERROR_PATTERN):
        hyperset.NodeClassifier().classify_file(
            "input.csv", "vectors.txt", vectors={"image": "vectors.npy"}
        )
    assert np.load("vectors.npy").tolist() == [[1] * 4]


def test_the_sqlite_database_of_a_query_is_an_input():
    with closing(sqlite3.connect("database.txt")) as connection:
        connection.execute("CREATE TABLE pairs AS SELECT 'tomato' AS 'left', 'basil' AS 'right'")
    expected = Path("database.txt").read_bytes()
    with pytest.raises(hyperset.InputError, match=ERROR_PATTERN):
        hyperset.SetMatcher().score_file(
            "SELECT * FROM pairs", "database.txt", database="sqlite:///database.txt"
        )
    assert Path("database.txt").read_bytes() == expected
