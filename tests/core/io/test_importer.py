"""Importing and exporting each format through the CLI."""

import gzip
import json
import sqlite3
from contextlib import closing
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xgi
import xlsxwriter

from hyperset_core.data.hypergraph import PairHypergraph
from hyperset_core.errors import ConflictError, InputError, NotFoundError
from hyperset_core.features.vectors import to_raw_feature
from hyperset_core.io.importer import HypergraphImporter
from hyperset_core.io.options import ImportOptions
from hyperset_core.io.source import Source
from hyperset_core.store import hypergraphs
from hyperset_core.store.catalog import load_graph
from hyperset_core.store.database import open_database
from tests.support import write_jsonl


@pytest.fixture
def load_stored(local):
    """A function that loads a stored hypergraph, with ids in place of indices."""

    def load_by_name(name):
        graph, _ = load_graph(open_database(local), name)
        if isinstance(graph, PairHypergraph):
            sets = [map(set, pair.values()) for pair in graph.decode_pairs(graph.pairs)]
            return [(i, *s, t) for i, s, t in zip(graph.ids, sets, graph.times, strict=True)]
        names = [node.name for node in graph.nodes]
        groups = zip(graph.hyperedge_names, graph.hyperedges, strict=True)
        return {
            "nodes": {
                v.name: (v.label, v.split, {k: to_raw_feature(f) for k, f in v.features.items()})
                for v in graph.nodes
            },
            "kinds": graph.column_types,
            "edges": {frozenset((names[a], names[b])) for a, b in graph.edges},
            "hyperedges": [(key, {names[n] for n in members}) for key, members in groups],
        }

    return load_by_name


def write_table(name, rows):
    """Write `rows` in the format of the file `name`, and return the CLI arguments for it."""
    header, *body = rows
    path = Path(name.removesuffix(".gz"))
    if path.suffix == ".xlsx":
        with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yyyy"}) as book:
            book.add_worksheet("Notes").write(0, 0, "Nothing here")
            sheet = book.add_worksheet("Data")
            for number, row in enumerate([["A title"], [], *rows]):
                sheet.write_row(number, 1, row)
    elif path.suffix == ".parquet":
        pq.write_table(pa.table(list(map(list, zip(*body, strict=True))), header), path)
    elif path.suffix == ".db":
        with closing(sqlite3.connect("own.db")) as db, db:
            db.execute(f"CREATE TABLE {path.stem} ({', '.join(map(repr, header))})")
            cells = [[str(c) if isinstance(c, date) else c for c in row] for row in body]
            db.executemany(f"INSERT INTO {path.stem} VALUES ({','.join('?' * len(header))})", cells)
        return f"'SELECT * FROM {path.stem}' --from sqlite:///own.db"
    else:
        delimiter = "\t" if path.suffix == ".tsv" else ","
        lines = (delimiter.join("" if cell is None else str(cell) for cell in row) for row in rows)
        path.write_text("\n".join(lines))
    if name.endswith(".gz"):
        Path(name).write_bytes(gzip.compress(path.read_bytes()))
    return name


FORMATS = ["csv", "tsv.gz", "xlsx", "xlsx.gz", "parquet", "parquet.gz", "db"]
PAIRS = [("7", {"007", "NA"}, {"null"}, "2019-03-31"), ("8", {"a"}, {"x", "y"}, None)]


@pytest.mark.parametrize("suffix", FORMATS)
def test_wide_and_long_tables_give_the_same_pairs(run, load_stored, suffix):
    day = date(2019, 3, 31)
    wide = [["ID", " Cast", "crew", "time"], [7.0, "007|NA", "null", day], [8.0, "a", "x|y", None]]
    wide_file = write_table(f"w.{suffix}", wide)
    run(f"import w --pairs {wide_file} --column left=cast --column right=Crew")
    cast = [
        ["film", "cast", "time"],
        [7, "007", day],
        [8, "a", None],
        [7, "NA", day],
        [9, "b", day],
    ]
    crew = [["crew", "film"], ["null", 7.0], ["x", 8.0], ["y", 8.0]]
    files = f"--left {write_table(f'l.{suffix}', cast)} --right {write_table(f'r.{suffix}', crew)}"
    summary = run(f"import l {files} --column record=film")
    assert load_stored("w") == load_stored("l") == PAIRS
    assert summary["changes"]["one_sided"] == ["9"]
    swapped = (
        files.replace("--left", "--was").replace("--right", "--left").replace("--was", "--right")
    )
    with pytest.raises(InputError, match="Swap yours"):
        run(f"import l {swapped} --column record=film --append")
    description = run("show l")
    assert (description["left"]["name"], description["right"]["name"]) == ("cast", "crew")
    assert description["left"]["set_size"] == {"min": 1, "median": 1, "mean": 1.5, "max": 2}


@pytest.mark.parametrize("suffix", FORMATS)
def test_node_columns_get_their_types(run, load_stored, suffix):
    nodes = [
        ["id", "Label", "Age", "zip", "Note", "grade", "leak"],
        [1.0, "NA", 1.5, "007", "the cat sat down", 1, "x"],
        [2.0, None, None, "120", "a dog ran off", 2, "y"],
    ]
    np.save("image.npy", [[0.5, 0], [np.nan, np.nan]])
    files = {"nodes": nodes, "edges": [["source", "target"], [2, 1]]}
    files["hyperedges"] = [["hyperedge", "node"], ["e", 1], ["e", 2]]
    input_options = " ".join(
        f"--{role} {write_table(f'{role}.{suffix}', rows)}" for role, rows in files.items()
    )
    run(f"import n {input_options} --categorical Grade --ignore leak --vectors image=image.npy")
    first = {"age": 1.5, "zip": "007", "note": "the cat sat down", "grade": "1", "image": [0.5, 0]}
    assert load_stored("n") == {
        "nodes": {
            "1": ("NA", None, first),
            "2": (None, None, {"zip": "120", "note": "a dog ran off", "grade": "2"}),
        },
        "kinds": {"age": "numeric", "zip": "categorical", "note": "text", "grade": "categorical"},
        "edges": {frozenset("12")},
        "hyperedges": [("e", {"1", "2"})],
    }


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("id,a,b\nx,1234.5,1.234\ny,#DIV/0!,-2\n", ""),
        ('id,a,b\nx,"1,234.5",1.234\ny,,-2\n', ""),
        ("\ufeffPrices\r\n\r\n ID ; A ;B\r\nx;1.234,5;1,234\r\n;;\r\ny;n/a;−2\r\n", "--decimal ,"),
        ("id;b;a\nx;1,234;1 234,5\ny;-2;\n", "--decimal ,"),
    ],
)
def test_numbers_are_read_however_they_are_written(run, load_stored, content, options):
    Path("n.csv").write_text(content, "utf-8")
    run(f"import n --nodes n.csv {options}")
    assert [v[2] for v in load_stored("n")["nodes"].values()] == [
        {"a": 1234.5, "b": 1.234},
        {"b": -2},
    ]


@pytest.mark.parametrize("name", ["n.csv", "n.jsonl", "n.parquet"])
def test_nodes_are_read_as_pandas_saves_them(run, load_stored, name):
    frame = pd.DataFrame({"key": ["a", "b"], "label": ["x", "NA"], "n": [1, 2]}, index=[5, 3])
    frame["v"] = list(np.array([[0.5, 1], [2, 3]]))
    frame.to_csv("n.csv"), frame.to_parquet("n.parquet", index=True)
    frame.to_json("n.jsonl", orient="records", lines=True)
    run(f"import n --nodes {name} --column id=key --unlabelled NA")
    assert load_stored("n")["nodes"] == {
        "a": ("x", None, {"n": 1, "v": [0.5, 1]}),
        "b": (None, None, {"n": 2, "v": [2, 3]}),
    }


def test_a_version_number_is_not_read_as_an_integer(run, load_stored):
    Path("n.csv").write_text("id\n1.0\n1.1\n")
    Path("e.csv").write_text("source,target\n1.0,1.1\n")
    run("import n --nodes n.csv --edges e.csv")
    assert load_stored("n")["edges"] == {frozenset(["1.0", "1.1"])}


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("id;a\nx;1,234\n", "", r"line 2: a is 1,234, which could be 1234 or 1.234.*--decimal"),
        ("id,a\n" + "x,1\n" * 10 + "y,12kg\n", "", "line 12: a holds numbers.*--categorical"),
        ("id\ta\nx\t1,234\n", "", "could be 1234 or 1.234"),
        ("id,label\nx,a\ny,NA\n", "", "line 3: is the label NA a class.*--unlabelled"),
        ("id,v\nx,[1. 2. ... 9.]\n", "", "cut short"),
        ("id,a\nx,1e99\n", "", "line 2: features.a: Values should be within"),
        ("id,a,A\nx,1,2\n", "", "two columns named 'a'"),
        ("id,a\nx,1\n", "--text b", "no feature 'b', only: a"),
        ("id,a\nx,1\n", "--column label=b", "no column 'b', only: id, a"),
        ("id,a\nx,1\n", "--column colour=a", "'colour' is not one of"),
        ("id,a\n,1\n", "", "line 2: the id is empty"),
        ("id,a\nx,1\n", "--vectors v=two.npy", "has 2 rows, and there are 1 nodes"),
        ("id,a\nx,1\n", "--vectors v=pickled.npy", "Cannot read pickled.npy"),
        ("id,a\nx,1\n", "--pairs n.csv", "Give one of"),
    ],
)
def test_an_invalid_table_is_rejected_and_stores_nothing(run, content, options, message):
    Path("n.csv").write_text(content)
    np.save("two.npy", np.ones((2, 3)))
    np.save("pickled.npy", np.array([[{}]]))
    with pytest.raises(InputError, match=message):
        run(f"import n --nodes n.csv {options}")
    assert run("list")["hypergraphs"] == []


def test_the_users_own_postgres_is_read_and_never_written(run, load_stored, create_database):
    url = create_database("users_own")
    with psycopg.connect(url) as db:
        db.execute("CREATE TABLE t AS SELECT 7.0 AS id, ARRAY['a', 'b'] AS l, '5%|x' AS r")
    columns = f"--from '{url}' --column left=l --column right=r"
    run(f"import p --pairs \"SELECT * FROM t WHERE r LIKE '5%'\" {columns}")
    assert load_stored("p") == [("7", {"a", "b"}, {"5%", "x"}, None)]
    with pytest.raises(InputError, match="Cannot run the query"):
        run(f"import q --pairs 'DELETE FROM t RETURNING *' {columns}")
    with psycopg.connect(url) as db:
        assert db.execute("SELECT count(*) FROM t").fetchone() == (1,)


SPECIAL_IDS = [
    "=1+1",
    "'=quoted",
    "a|b",
    "[x",
    "Li, B",
    'say "hi"',
    "two\nlines",
    "-5",
    "猫",
    "7.5",
]


@pytest.mark.parametrize("file", ["x.jsonl.gz", "x.csv", "x.tsv", "x.parquet", "x.hif.json"])
def test_pairs_round_trip(run, load_stored, file):
    records = [{"id": name, "left": [name], "right": [name, "7.0"]} for name in SPECIAL_IDS]
    records += [{"id": "-5", "left": ["7.0"], "right": ["z"], "time": 2019}]
    write_jsonl(Path("in.jsonl"), [*records, {"left": SPECIAL_IDS, "right": ["z"]}])
    role = "--hif" if "hif" in file else "--pairs"
    for line in ("import a --pairs in.jsonl", f"export a {role} {file}", f"import b {role} {file}"):
        run(line)
    assert load_stored("b") == load_stored("a")


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet", "hif"])
def test_nodes_round_trip(run, load_stored, suffix):
    sparse = {"dim": 50, "indices": [3], "values": [0.1]}
    features = {"n": 0.1, "c": "3", "t": "=a b c", "d": [1e-9, 0], "s": sparse}
    nodes = [{"id": n, "label": n, "split": "val", "features": features} for n in SPECIAL_IDS]
    write_jsonl(Path("n.jsonl"), [*nodes, {"id": "alone"}])
    write_jsonl(Path("h.jsonl"), [{"id": "@e", "nodes": SPECIAL_IDS}, {"id": "f", "nodes": ["-5"]}])
    Path("e.csv").write_text("source,target\n-5,猫\n", "utf-8")
    run("import a --nodes n.jsonl --hyperedges h.jsonl --edges e.csv --text t")
    files = f"--nodes n2.{suffix} --hyperedges h2.{suffix} --edges e2.{suffix}".replace(
        "e2.jsonl", "e2.tsv"
    )
    files, type_options = (
        ("--hif x.json", "") if suffix == "hif" else (files, "--categorical c --text t")
    )
    run(f"export a {files}")
    run(f"import b {files} {type_options}")
    assert load_stored("b") == load_stored("a")
    assert load_stored("a")["nodes"]["-5"][2] == features


def test_hif_round_trips_through_xgi(run, load_stored):
    reactions = xgi.DiHypergraph({"r1": (["a", "b"], ["c"]), "r2": (["c"], ["a", 4])})
    xgi.write_hif(reactions, "d.json")
    run("import d --hif d.json")
    assert load_stored("d") == [("r1", {"a", "b"}, {"c"}, None), ("r2", {"c"}, {"a", "4"}, None)]
    run("export d --hif d2.json")
    assert xgi.read_hif("d2.json").edges.dimembers("r2") == ({"c"}, {"a", "4"})

    clubs = xgi.Hypergraph({"e": [1, 2]})
    clubs.add_node(3, club="x", age=30, nested={"a": 1})
    xgi.write_hif(clubs, "u.json")
    run("import u --hif u.json --column label=club")
    assert load_stored("u")["nodes"]["3"] == ("x", None, {"age": 30})
    run("export u --hif u2.json")
    exported = xgi.read_hif("u2.json")
    assert (exported.edges.members("e"), exported.nodes["3"]["label"]) == ({"1", "2"}, "x")


@pytest.mark.parametrize(
    ("document", "outcome"),
    [
        ({"incidences": []}, 0),
        ({"network-type": "directed", "incidences": [{"edge": 1, "node": 2}]}, 1),
        ({}, "incidences: Field required"),
        ({"incidences": [], "test": 1}, "test: Extra inputs"),
        ({"incidences": [], "metadata": []}, "metadata: Input should be an object"),
        ({"incidences": [], "nodes": [{"node": 1.5}]}, r"nodes\[0\].node: An id should"),
        ({"incidences": [{"edge": 1, "node": 2, "weight": "1"}]}, "weight: Input should be"),
        ({"incidences": [{"edge": 1, "node": 2, "direction": "up"}]}, "'head' or 'tail'"),
    ],
)
def test_hif_is_validated_against_its_schema(run, document, outcome):
    Path("x.json").write_text(json.dumps(document))
    if isinstance(outcome, int):
        assert run("import x --hif x.json")["nodes"] == run("show x")["nodes"] == outcome
    else:
        with pytest.raises(InputError, match=outcome):
            run("import x --hif x.json")


def test_appending_merges_and_is_idempotent(run, load_stored):
    Path("a.csv").write_text("id,label,n\na,x,1\nb,,2\n")
    Path("b.csv").write_text("id,label\nb,y\nc,\n")
    write_jsonl(Path("h.jsonl"), [{"nodes": ["a", "c"]}, {"id": "e", "nodes": ["b"]}])
    run("import g --nodes a.csv --append")
    assert run("import g --nodes b.csv --append --dry-run")["nodes"] == 3
    assert len(load_stored("g")["nodes"]) == 2
    for updated in (1, 0):
        summary = run("import g --nodes b.csv --hyperedges h.jsonl --append")
        assert summary["changes"]["updated_nodes"] == updated
        assert load_stored("g")["nodes"]["b"] == ("y", None, {"n": 2})
        assert load_stored("g")["hyperedges"] == [(None, {"a", "c"}), ("e", {"b"})]

    for name, rows in (("p", "a,x\nb,y\n"), ("q", "b,y\nc,x\n")):
        Path(f"{name}.csv").write_text(f"left,right\n{rows}")
        run(f"import p --pairs {name}.csv --append")
    assert [pair[1] for pair in load_stored("p")] == [{"a"}, {"b"}, {"c"}]
    with pytest.raises(InputError, match="holds nodes, not pairs"):
        run("import g --pairs p.csv --append")
    run("delete g --yes")
    assert [(g["name"], g["hyperedges"]) for g in run("list")["hypergraphs"]] == [("p", 3)]
    with pytest.raises(NotFoundError):
        run("show g")


def prepare_append(database, directory, row):
    (directory / "p.csv").write_text(f"left,right\n{row}\n")
    importer = HypergraphImporter(database, "p", append=True, replace=False)
    return importer, importer.read_graph(
        {"pairs": Source(directory / "p.csv")}, ImportOptions()
    ).graph


def test_concurrent_appends_are_merged(database, tmp_path):
    HypergraphImporter.save_graph(*prepare_append(database, tmp_path, "a,x"))
    pending_append, concurrent_append = (
        prepare_append(database, tmp_path, rows) for rows in ("b,x\nc,x", "c,x")
    )
    HypergraphImporter.save_graph(*concurrent_append)
    assert HypergraphImporter.save_graph(*pending_append)["hyperedges"] == 3
    assert load_graph(database, "p").graph.node_names == (["a", "c", "b"], ["x"])


def test_an_append_to_a_deleted_hypergraph_is_rejected(database, tmp_path):
    HypergraphImporter.save_graph(*prepare_append(database, tmp_path, "old,x"))
    pending_append = prepare_append(database, tmp_path, "more,x")
    hypergraphs.delete_stored_hypergraph(database, "p")
    with pytest.raises(ConflictError, match="deleted during this import"):
        HypergraphImporter.save_graph(*pending_append)
    HypergraphImporter.save_graph(*prepare_append(database, tmp_path, "new,x"))
    with pytest.raises(ConflictError, match="deleted during this import"):
        HypergraphImporter.save_graph(*pending_append)
    assert load_graph(database, "p").graph.node_names[0] == ["new"]


def test_records_whose_digests_collide_are_not_merged(database, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "hyperset_core.store.appender.compute_event_digests", lambda graph, _: [0] * len(graph.ids)
    )
    for rows in ("a,x", "b,x\na,x", "a|b,x\nb,x"):
        totals = HypergraphImporter.save_graph(*prepare_append(database, tmp_path, rows))
    assert totals["hyperedges"] == 3


def test_an_appended_link_to_no_node_names_its_line(run):
    Path("n.csv").write_text("id\na\nb\n")
    Path("e.csv").write_text("source,target\na,b\nb,z\n")
    run("import g --nodes n.csv")
    with pytest.raises(InputError, match=r"e\.csv, line 3: the node 'z' is not in"):
        run("import g --edges e.csv --append")
    assert run("show g")["edges"] == 0
