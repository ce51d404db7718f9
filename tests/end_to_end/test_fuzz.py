"""Fuzzing: any file or request gives a result or an input error, never a crash."""

import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hyperset_core.data.statistics import compute_statistics
from hyperset_core.errors import InputError
from hyperset_core.io.importer import HypergraphImporter
from hyperset_core.io.options import ImportOptions
from hyperset_core.io.source import Source
from hyperset_core.store.appender import save_hypergraph
from hyperset_core.store.catalog import load_graph
from hyperset_core.store.database import open_database
from hyperset_core.store.models import publish_bundle
from tests.support import ADMIN_KEY, start_server
from tests.synthetic_graphs import make_node_graph

CELL_FRAGMENTS = [
    "a",
    "7.0",
    "1,5",
    "1e999",
    "NA",
    "[1, 2]",
    "['a']",
    "[",
    "{",
    '"',
    "|",
    "\0",
    " ",
    "'=",
    "é",
]
CELLS = st.lists(st.sampled_from(CELL_FRAGMENTS), max_size=2).map("".join)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | CELLS
KEYS = ["id", "label", "split", "features", "v", "dim", "indices", "values"]
VALUES = st.recursive(
    SCALARS,
    lambda children: (
        st.lists(children, max_size=3)
        | st.dictionaries(st.sampled_from(KEYS), children, max_size=3)
    ),
)


def generate_csv_text(*header):
    rows = st.lists(st.lists(CELLS, min_size=len(header), max_size=len(header)), max_size=4)
    return st.builds(
        lambda delimiter, body_rows: "\n".join(map(delimiter.join, [header, *body_rows])),
        st.sampled_from(",;\t"),
        rows,
    )


def generate_jsonl_text(required, **optional):
    record = st.fixed_dictionaries(required, optional=optional)
    return st.lists(record.map(json.dumps), max_size=3).map("\n".join)


SETS = st.lists(CELLS | st.integers(), max_size=2) | VALUES
FEATURES = st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=2)
HIF_NODES = st.lists(st.fixed_dictionaries({"node": CELLS, "attrs": FEATURES}), max_size=3)
FILES = [
    (["pairs"], ".csv", generate_csv_text("left", "right", "time")),
    (["left", "right"], ".csv", generate_csv_text("record", "member")),
    (
        ["nodes", "edges", "hyperedges"],
        ".csv",
        generate_csv_text("id", "label", "source", "target", "hyperedge", "node"),
    ),
    (["nodes"], ".csv", generate_csv_text("id", "label", "v")),
    (
        ["pairs"],
        ".jsonl",
        generate_jsonl_text({"left": SETS, "right": SETS}, id=SCALARS, time=SCALARS),
    ),
    (
        ["nodes"],
        ".jsonl",
        generate_jsonl_text({"id": CELLS}, label=SCALARS, features=FEATURES, v=VALUES),
    ),
    (["hif"], ".json", HIF_NODES.map(lambda nodes: json.dumps({"incidences": [], "nodes": nodes}))),
    *((["pairs"], suffix, st.binary()) for suffix in (".csv", ".csv.gz", ".xlsx", ".parquet")),
]


@pytest.mark.parametrize(("roles", "suffix", "contents"), FILES, ids=range(len(FILES)))
@settings(max_examples=150, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_fuzzed_file_is_stored_completely_or_rejected(
    local, tmp_path, roles, suffix, contents, data
):
    content = data.draw(contents)
    path = tmp_path / f"file{suffix}"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    database = open_database(local)
    importer = HypergraphImporter(database, "g", append=False, replace=True)
    graph = None
    with suppress(InputError):
        graph, _ = importer.read_graph(dict.fromkeys(roles, Source(path)), ImportOptions())
    if graph:
        importer.save_graph(graph)
        assert compute_statistics(load_graph(database, "g")[0]) == compute_statistics(graph)
    database.engine.dispose()


CONFIG = """
[[operations]]
include-path-regex = "^/models/"
exclude-method = "DELETE"
parameters = { name = "dishes" }

[[operations]]
include-path-regex = "^/hypergraphs/"
exclude-method = "DELETE"
parameters = { name = "trees" }
"""


@pytest.mark.parametrize("settings", ["postgres"], indirect=True)
def test_schemathesis_finds_no_500(settings, database, trained, classifier, dishes, tmp_path):
    save_hypergraph(database, "trees", make_node_graph())
    save_hypergraph(database, "dishes", dishes)
    publish_bundle(database, "dishes", trained()[0])
    publish_bundle(database, "trees", classifier()[0])
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    with start_server(settings, is_admin=True) as client:
        command = [
            Path(sys.executable).with_name("schemathesis"),
            "run",
            f"{client.base_url}/openapi.json",
        ]
        command += ["--checks=not_a_server_error,response_schema_conformance", "--seed=0"]
        command += [f"--header=X-API-Key: {ADMIN_KEY}"]
        command += ["--max-examples=15", "--phases=examples,coverage,fuzzing"]
        result = subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, env={"NO_PROXY": "*"}
        )
        paths = client.get("/openapi.json").json()["paths"]
    assert result.returncode == 0, result.stdout[-6_000:]
    assert f"Tested: {sum(map(len, paths.values()))}" in result.stdout, result.stdout[-1_000:]
