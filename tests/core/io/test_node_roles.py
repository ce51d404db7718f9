"""Group columns, node times and hyperedge types, in imports, appends and posted records."""

import pyarrow as pa
import pytest

import hyperset
from hyperset_core.data.groups import format_group_ids, parse_group_ids
from hyperset_core.errors import ConflictError, InputError
from hyperset_core.io.importer import HypergraphImporter
from hyperset_core.io.list_cells import parse_list_cell
from hyperset_core.io.options import ImportOptions
from hyperset_core.io.records import write_records
from hyperset_core.io.source import Source
from hyperset_core.store.nodes import load_nodes, lookup_linked_nodes

GROUP_OPTIONS = {"group_columns": ["Cast"]}


def list_feature_values(graph, name):
    return [node.features.get(name) for node in graph.nodes]


@pytest.mark.parametrize(
    "nodes",
    [
        "id,cast\na,1|2\nb,2\nc,[]\nd,\n",
        "id,cast\na,1 | 2|1|\nb,2.0\nc,{}\nd,\\N\n",
        'id,cast\na,"[1, 2]"\nb,[2.0]\nc,[]\nd,\n',
        "id,cast\na,\"['1', '2']\"\nb,{2}\nc,[]\nd,\n",
        [
            {"id": name, "cast": cell}
            for name, cell in [("a", [1, "2", None]), ("b", 2), ("c", []), ("d", None)]
        ],
        pa.table({"id": list("abcd"), "cast": [[1, 2], [2], [], None]}),
    ],
)
def test_group_cell_formats_are_equivalent(reader, nodes):
    graph = reader(options=GROUP_OPTIONS, nodes=nodes)
    assert list_feature_values(graph, "cast") == ['["1", "2"]', "2", "[]", None]
    assert graph.schema.group_columns == ["cast"]
    assert graph.column_types == {"cast": "categorical"}


@pytest.mark.parametrize("group_id", ["a|b", "a;b", "[a]", "{a}", "c(1)", "\\N", "007", 'a "b"'])
def test_stored_group_text_reads_as_itself(group_id):
    text = format_group_ids([group_id], ";")
    assert parse_group_ids(text) == [group_id]
    assert parse_list_cell(text, ";") == [group_id]


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("id,cast\na,x;y\nb,x\nc,y\n", "line 2: the values of cast look joined by ';'"),
        ("id,cast\na,1\nb,1.2E+17\n", "line 3: cast has the id 1.2E"),
        ([{"id": "a", "cast": [["x"]]}], "cast: expected text, an integer or a list"),
        ("id,crew\na,x\n", "no feature 'Cast', only: crew"),
    ],
)
def test_invalid_group_column_is_rejected(reader, nodes, message):
    with pytest.raises(InputError, match=message):
        reader(options=GROUP_OPTIONS, nodes=nodes)


def test_probable_keys_and_lists_suggest_group(reader):
    rows = "".join(f"n{i},s{i % 25},{i % 5},{i % 2}x,{i % 30}\n" for i in range(100))
    reader(nodes=f"id,shop,user_id,color,age\n{rows}")
    assert "pass groups=['shop', 'user_id']." in reader.notes
    reader(nodes=[{"id": "a", "cast": ["x", "y"]}, {"id": "b", "cast": []}])
    assert "pass groups=['cast']" in reader.notes
    with pytest.raises(InputError, match=r"groups=\['cast'\]"):
        reader(nodes=[{"id": "a", "cast": [1, 2]}, {"id": "b", "cast": [3]}])


def test_append_applies_stored_groups_and_time(store, tmp_path):
    (tmp_path / "first.csv").write_text("id,day,cast,size\na,1,x;y,1\nb,2,x,2\n")
    (tmp_path / "second.csv").write_text("id,day,cast\nb,2,[]\nc,3,y;z\n")
    options = {"groups": "cast", "separator": ";", "columns": {"time": "day"}}
    summary = hyperset.import_data("g", nodes=tmp_path / "first.csv", **options)
    size = {"min": 1, "median": 1, "mean": 1.5, "max": 2}
    assert summary["groups"] == {"cast": {"groups": 2, "nodes": 2, "size": size}}
    assert summary["time"] == {"column": "day", "first": "1", "last": "2", "missing": 0}
    hyperset.import_data("g", nodes=tmp_path / "second.csv", append=True)
    write_records(store, "g", {"nodes": [{"id": "d", "time": 4, "features": {"cast": [7]}}]})
    graph = load_nodes(store, "g").graph
    assert list_feature_values(graph, "cast") == ['["x", "y"]', "[]", '["y", "z"]', "7"]
    assert list_feature_values(graph, "day") == [1, 2, 3, 4]

    nodes = [{"id": "e", "size": 3}]
    with pytest.raises(InputError, match="size is stored as a feature that is not a group"):
        hyperset.import_data("g", nodes=nodes, groups="size", append=True)
    with pytest.raises(InputError, match="stored time column is day"):
        hyperset.import_data("g", nodes=nodes, columns={"time": "size"}, append=True)


def test_concurrent_change_of_groups_is_a_conflict(store):
    hyperset.import_data("g", nodes=[{"id": "a"}])
    importer = HypergraphImporter(store, "g", append=True, replace=False)
    sources = {"nodes": Source([{"id": "b", "cast": "[x"}])}
    graph = importer.read_graph(sources, ImportOptions()).graph
    hyperset.import_data("g", nodes=[{"id": "c", "cast": "x"}], groups="cast", append=True)
    with pytest.raises(ConflictError, match="changed the task or the groups"):
        importer.save_graph(graph)


def test_only_dates_named_time_have_the_role_by_default(reader):
    assert reader(nodes="id,Time\na,2024-01-02\n").schema.time_column == "time"
    assert reader(nodes="id,time\na,12.5\n").schema.time_column is None
    assert "pass columns={'time': 'time'}" in reader.notes
    assert reader(nodes="id,day\na,2024-01-02\n").schema.time_column is None
    read_options = {"columns": {"time": "time"}}
    assert reader(read_options, nodes="id,time\na,12.5\n").schema.time_column == "time"
    with pytest.raises(InputError, match="must have dates or numbers"):
        reader(read_options, nodes="id,time\na,noon\n")


def test_time_is_read_at_the_top_level_and_among_features(reader):
    nodes = [
        {"id": "a", "time": "2024-01-02", "features": {"size": 1}},
        {"id": "b", "features": {"size": 2, "time": "2024-01-03"}},
    ]
    graph = reader(nodes=nodes)
    assert list_feature_values(graph, "time") == ["2024-01-02", "2024-01-03"]
    assert graph.schema.time_column == "time"


def test_hyperedge_types_are_stored_and_looked_up(store):
    hyperedges = [
        {"id": "h", "nodes": ["a", "b"], "type": "team"},
        {"id": "u", "nodes": ["b", "c"]},
        {"nodes": ["a", "c"], "type": "city"},
    ]
    hyperset.import_data("g", nodes=[{"id": name} for name in "abc"], hyperedges=hyperedges)
    assert not write_records(store, "g", {"hyperedges": hyperedges})["changed"]
    additions = [{"nodes": ["a", "c"], "type": "team"}, {"id": "u", "nodes": ["b"], "type": "club"}]
    write_records(store, "g", {"hyperedges": additions})
    graph, entry = load_nodes(store, "g")
    assert graph.list_hyperedge_types() == ["team", "club", "city", "team"]
    node = lookup_linked_nodes(store, entry.uid, ["b"], {"h"})["b"]
    assert node.hyperedges == ["h", ["b", "c"]]
    assert node.hyperedge_types == {0: "team", 1: "club"}
    with pytest.raises(InputError, match="stored with the type 'team', not 'city'"):
        write_records(store, "g", {"hyperedges": [{"id": "h", "nodes": ["c"], "type": "city"}]})


def test_hyperedge_with_two_types_is_rejected(reader):
    hyperedges = "hyperedge,node,type\n1,a,team\n1,b,\n1,b,city\n"
    with pytest.raises(InputError, match="line 4: the hyperedge '1' has the type 'city' here"):
        reader(nodes="id\na\nb\n", hyperedges=hyperedges)
