"""Round trips of labels, weights, edge types and direction through the store."""

import json
from pathlib import Path

import pytest
import sqlalchemy as sa

from hyperset_core.errors import InputError
from hyperset_core.io.records import write_records
from hyperset_core.store import tables
from hyperset_core.store.pages import read_page

PAIRS = "left,right,label,weight\na,x,1,2.5\na,y,0,1\n"
EDGES = "source,target,type,weight\nb,a,cites,2.5\nb,a,likes,\na,b,cites,1\n"
STORED_EDGES = [
    {"source": "a", "target": "b", "type": "cites"},
    {"source": "b", "target": "a", "type": "cites", "weight": 2.5},
    {"source": "b", "target": "a", "type": "likes"},
]


@pytest.fixture
def run(run, settings, database, monkeypatch):
    if settings.database_url:
        monkeypatch.setenv("HYPERSET_DATABASE_URL", settings.database_url.get_secret_value())
    for name, text in {"p": PAIRS, "e": EDGES, "n": "id,seen\na,3 Feb 2024\nb,\n"}.items():
        Path(f"{name}.csv").write_text(text)
    return run


def read_records(database, name, record_type):
    """Return the stored records, one per page so that every cursor is used."""
    page = {"next": None}
    records = []
    while page["next"] or not records:
        page = read_page(database, name, record_type, page["next"], 1)
        records += page["records"]
    return records


def test_pair_label_and_weight_round_trip_in_every_format(run, database):
    summary = run("import p --pairs p.csv")
    assert (summary["non_matches"], run("show p")["weight"]["max"]) == (1, 2.5)
    expected = [
        {"id": None, "left": ["a"], "right": ["x"], "time": None, "weight": 2.5},
        {"id": None, "left": ["a"], "right": ["y"], "time": None, "label": 0},
    ]
    for file in ("--pairs o.csv", "--pairs o.jsonl", "--pairs o.parquet", "--hif o.json"):
        run(f"export p {file}")
        run(f"import q --replace {file}")
        assert read_records(database, "q", "pairs") == expected
    write_records(database, "r", {"pairs": expected}, "pairs")
    assert read_records(database, "r", "pairs") == expected


def test_append_updates_a_weight_and_adds_an_event_with_another_label(run, database):
    run("import p --pairs p.csv")
    for text, updated, weight in (("left,right\na,x", 0, 2.5), ("left,right,weight\na,x,4", 1, 4)):
        Path("more.csv").write_text(text)
        assert run("import p --append --pairs more.csv")["changes"]["updated_weights"] == updated
        assert read_records(database, "p", "pairs")[0]["weight"] == weight
    write_records(database, "p", {"pairs": [{"left": ["a"], "right": ["y"]}]})
    assert [record.get("label", 1) for record in read_records(database, "p", "pairs")] == [1, 0, 1]


def test_edge_attributes_round_trip_in_every_format(run, database):
    with pytest.raises(InputError, match=r"line 4: .* weight 2.5 on line 2.* --directed"):
        run("import g --nodes n.csv --edges e.csv")
    run("import g --nodes n.csv --edges e.csv --directed")
    summary = run("show g")
    assert (summary["directed"], summary["edge_types"]) == (True, {"cites": 2, "likes": 1})
    for files in (
        *(f"--nodes m.{s} --edges f.{s}" for s in ("csv", "jsonl", "parquet")),
        "--hif o.json",
    ):
        run(f"export g {files}")
        direction_option = "--directed" if "edges" in files else ""
        reimported = run(f"import h --replace {files} {direction_option}")
        assert read_records(database, "h", "edges") == STORED_EDGES
        assert reimported["features"]["seen"]["type"] == "date"
    write_records(
        database,
        "k",
        {"nodes": [{"id": n} for n in "ab"], "edges": STORED_EDGES, "directed": True},
        "nodes",
    )
    assert read_records(database, "k", "edges") == STORED_EDGES


def test_appended_edges_keep_the_stored_direction_and_types(run, database):
    run("import g --nodes n.csv --edges e.csv --directed")
    assert run("import g --append --edges e.csv")["revision"] == 1
    Path("more.csv").write_text("source,target,type,weight\na,b,likes,1\nb,a,cites,7\n")
    assert run("import g --append --edges more.csv")["edges"] == 4
    expected = [
        STORED_EDGES[0],
        STORED_EDGES[0] | {"type": "likes"},
        STORED_EDGES[1] | {"weight": 7},
        STORED_EDGES[2],
    ]
    assert read_records(database, "g", "edges") == expected
    run("import u --nodes n.csv --edges more.csv")
    with pytest.raises(InputError, match="stored edges are undirected"):
        run("import u --append --edges e.csv --directed")


def test_append_keeps_stored_column_types_and_decimal_ids(run, database):
    Path("n.csv").write_text("id,price\n1.0,$5\n1.1,$6\n2.0,$7\n")
    run("import g --nodes n.csv --categorical price")
    Path("m.jsonl").write_text(json.dumps({"id": "z", "price": "$8"}))
    Path("e.csv").write_text("source,target\n1.0,2.0\n")
    run("import g --append --nodes m.jsonl --edges e.csv")
    assert read_records(database, "g", "nodes")[-1]["features"] == {"price": "$8"}
    assert read_records(database, "g", "edges") == [{"source": "1.0", "target": "2.0"}]


def test_large_import_restores_sqlite_indexes(run, database):
    Path("big.csv").write_text("left,right\n" + "".join(f"a{n},b{n}\n" for n in range(21_000)))
    assert run("import p --pairs big.csv")["pairs"] == 21_000
    for table in (tables.nodes, tables.pairs):
        indexes = sa.inspect(database.engine).get_indexes(table.name)
        assert {index["name"] for index in indexes} == {index.name for index in table.indexes}
