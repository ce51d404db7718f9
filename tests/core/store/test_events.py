"""Event identity across imports, appends, exports and the migration, on SQLite and Postgres."""

import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
import sqlalchemy as sa

from hyperset_core.data.statistics import compute_statistics
from hyperset_core.errors import ConflictError, InputError
from hyperset_core.io.export import export_hypergraph
from hyperset_core.io.importer import HypergraphImporter
from hyperset_core.io.options import ImportOptions
from hyperset_core.io.records import write_records
from hyperset_core.io.source import Source
from hyperset_core.store import tables
from hyperset_core.store.database import Database, open_database
from hyperset_core.store.pairs import load_pairs


def make_event(**fields):
    return {"left": ["a", "b"], "right": ["x"], **fields}


EVENTS = [
    make_event(),
    make_event(left=["b", "a"], weight=2),
    make_event(label=0),
    make_event(id="1"),
    make_event(id="1", time="2024-01-02"),
    make_event(id="1", time="2023-05-06"),
    make_event(id="1", time="2023-05-06"),
    make_event(right=["y"]),
]


def prepare_append(database, data, name="p", input_name="pairs", **read_options):
    """Return an importer that has read `data`, the graph, and the summary that saving updates."""
    importer = HypergraphImporter(database, name, append=True, replace=False)
    sources = {input_name: Source(data, **read_options)}
    return importer, *importer.read_graph(sources, ImportOptions())


def append_events(database, data, **options):
    importer, graph, summary = prepare_append(database, data, **options)
    importer.save_graph(graph)
    return summary


def load_events(database, name="p"):
    graph = load_pairs(database, name).graph
    sets = [(set(pair["left"]), set(pair["right"])) for pair in graph.decode_pairs(graph.pairs)]
    return list(zip(graph.ids, sets, graph.times, graph.labels, graph.weights, strict=True))


def read_column(database, column_name):
    query = sa.select(tables.pairs.c[column_name]).order_by("number")
    with database.begin_read() as connection:
        return connection.scalars(query).all()


def test_append_adds_only_occurrences_that_are_not_stored(database):
    assert append_events(database, EVENTS).already_stored == 0
    assert append_events(database, EVENTS).already_stored == 8
    assert load_pairs(database, "p").entry.revision == 1

    new_events = [make_event(id="2"), make_event(id="1", label=0), make_event(time="2024-01-02")]
    assert append_events(database, [make_event()] * 3 + new_events).already_stored == 2
    assert not write_records(database, "p", {"pairs": [make_event()] * 3})["changed"]
    assert write_records(database, "p", {"pairs": [make_event()] * 4})["revision"] == 3
    assert read_column(database, "revision") == [1] * 8 + [2] * 4 + [3]
    assert read_column(database, "weight") == [1, 2] + [1] * 11

    summary = append_events(database, [make_event(weight=5), make_event(weight=2)])
    assert (summary.already_stored, summary.updated_weights) == (2, 1)
    assert read_column(database, "weight") == [5, 2] + [1] * 11


def test_concurrent_appends_store_each_occurrence_once(database):
    append_events(database, [make_event(right=["y"])])
    with ThreadPoolExecutor(4) as executor:
        list(
            executor.map(lambda count: append_events(database, [make_event()] * count), [3, 5] * 2)
        )
    assert len(load_events(database)) == 1 + 5


def test_concurrent_append_of_another_time_type_is_rejected(database):
    importer, graph, _ = prepare_append(database, [make_event(time=7)])
    append_events(database, [make_event(time="2024-01-02")])
    with pytest.raises(ConflictError, match="stored times that are dates"):
        importer.save_graph(graph)
    with pytest.raises(
        InputError, match=r"pairs\[1\]: time is '7', but the earlier times are dates"
    ):
        write_records(database, "p", {"pairs": [make_event(), make_event(time=7)]})
    assert len(load_events(database)) == 1


@pytest.mark.parametrize(
    ("stored_time", "equal_times", "other_time"),
    [
        ("13/02/2024", ["2024-02-13T00:00Z", "2024-02-12 19:00-05:00"], "2024-02-13T00:00+01:00"),
        (1000, ["1e3", "+01000.00", 1000.0, "1 000"], 1000.5),
        (0, ["-0.0"], 1),
        (1700000000000000001, ["1700000000000000001"], 1700000000000000002),
    ],
)
def test_spellings_of_one_instant_are_one_time(local, stored_time, equal_times, other_time):
    database = open_database(local)
    append_events(database, [make_event(time=stored_time)])
    for time in equal_times:
        assert append_events(database, [make_event(time=time)]).already_stored == 1
    assert append_events(database, [make_event(time=other_time)]).already_stored == 0


def test_append_applies_the_stored_date_order(local):
    database = open_database(local)
    for time in ("02/13/2024", "03/04/2024"):
        append_events(database, [make_event(time=time)])
    assert read_column(database, "time") == ["2024-02-13", "2024-03-04"]


@pytest.mark.parametrize("file_name", ["x.jsonl", "x.csv", "x.parquet", "x.hif.json"])
def test_export_imports_as_the_same_events(local, tmp_path, file_name):
    database = open_database(local)
    append_events(database, EVENTS)
    input_name = "hif" if "hif" in file_name else "pairs"
    path = tmp_path / file_name
    export_hypergraph(load_pairs(database, "p").graph, {input_name: path})
    append_events(database, path, name="copy", input_name=input_name)
    assert load_events(database, "copy") == load_events(database)
    assert append_events(database, path, input_name=input_name).already_stored == len(EVENTS)


def test_export_of_decimal_comma_times_is_already_stored(local, tmp_path):
    database = open_database(local)
    (tmp_path / "in.csv").write_text("left;right;time\na;x;1,125\na;x;1.000,5\n")
    append_events(database, tmp_path / "in.csv")
    assert read_column(database, "time") == ["1.125", "1000.5"]
    export_hypergraph(load_pairs(database, "p").graph, {"pairs": tmp_path / "out.jsonl"})
    assert append_events(database, tmp_path / "out.jsonl").already_stored == 2


def test_statistics_count_events_and_distinct_pairs(local):
    _, graph, _ = prepare_append(open_database(local), EVENTS)
    statistics = compute_statistics(graph)
    assert (statistics["events"], statistics["distinct_pairs"]) == (8, 2)
    assert statistics["time"] == {"first": "2023-05-06", "last": "2024-01-02", "missing": 5}


def create_schema_4_store(settings, times):
    """Store the hypergraph `p`, whose pair `i` is {a} x {x`i`}, with the id `i` and `times[i]`."""
    database = Database(settings)
    database.upgrade("0004")
    node_rows = [{"number": 0, "name": "a", "side": "left"}]
    pair_rows = []
    for index, time in enumerate(times):
        members = struct.pack("<2i", 0, index + 1)
        digest = zlib.crc32(members) >> 1
        node_rows.append({"number": index + 1, "name": f"x{index}", "side": "right"})
        pair_rows.append(
            {
                "number": index,
                "name": str(index),
                "digest": digest,
                "time": time,
                "members": members,
            }
        )
    details = {"sides": ["left", "right"]}
    entry = {"id": 1, "name": "p", "kind": "pairs", "revision": 1, "details": details, "uid": "u"}
    with database.begin_write() as connection:
        connection.execute(tables.hypergraphs.insert(), entry | {"updated_at": datetime.now(UTC)})
        for table, rows in ((tables.nodes, node_rows), (tables.pairs, pair_rows)):
            connection.execute(table.insert().values(hypergraph_id=1), rows)
    return database


def test_append_to_a_migrated_store_adds_only_the_merged_repeats(settings, tmp_path):
    stored_times = ["01/02/2024", "2024-03-01 02:00+02:00", "NA", "week 3"]
    database = create_schema_4_store(settings, stored_times)
    database.upgrade()
    graph = load_pairs(database, "p").graph
    assert graph.times == stored_times
    assert compute_statistics(graph)["time"]["missing"] == 3
    export_hypergraph(graph, {"pairs": tmp_path / "export.csv"})
    assert "week 3" in (tmp_path / "export.csv").read_text("utf-8")
    with pytest.raises(InputError, match="the earlier times are dates"):
        append_events(database, [make_event(time=7)])

    path = tmp_path / "source.csv"
    rows = ["0,a,x0,01/02/2024", "1,a,x1,2024-03-01", "2,a,x2,NA", "3,a,x3,"]
    merged_rows = ["0,a,x0,01/02/2024", "4,a,x0,05/02/2024"]
    path.write_text("\n".join(["id,left,right,time", *rows, *merged_rows]))
    for expected_count in (4, 6):
        assert append_events(database, path, date_order="dmy").already_stored == expected_count
    assert read_column(database, "time") == [*stored_times, "2024-02-01", "2024-02-05"]
    assert read_column(database, "revision") == [0] * 4 + [2] * 2
    database.engine.dispose()
