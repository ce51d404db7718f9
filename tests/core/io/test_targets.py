"""The labels of each task, in imports, appends, posted records and exports."""

import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse

import hyperset
from hyperset.inputs import build_node_table
from hyperset_core.errors import InputError
from hyperset_core.io.export import get_import_keywords
from hyperset_core.io.records import write_records
from hyperset_core.options import Task
from hyperset_core.store.nodes import load_nodes

MULTILABEL = {"task": Task.MULTILABEL}
REGRESSION = {"task": Task.REGRESSION}


def list_labels(graph):
    return [node.label for node in graph.nodes]


def build_nodes(labels):
    return [{"id": index, "label": label} for index, label in enumerate(labels)]


@pytest.mark.parametrize(
    "nodes",
    [
        "id,label\n0,y|x\n1,x\n2,[]\n3,\n",
        "id,label\n0,\"['y', 'x']\"\n1,{x}\n2,[]\n3,\\N\n",
        build_nodes([["y", "x", "x"], "x", [], None]),
        pa.table({"id": range(4), "label": [["y", "x"], ["x"], [], None]}),
    ],
)
def test_empty_list_is_a_label_and_empty_cell_is_not(reader, nodes):
    graph = reader(options=MULTILABEL, nodes=nodes)
    assert list_labels(graph) == ['["x", "y"]', '["x"]', "[]", None]


def test_note_reports_empty_cells_unless_the_table_has_an_empty_list(reader):
    reader(options=MULTILABEL, nodes="id,label\n0,y|x\n1,\n2,x\n3,\n")
    assert "label is empty in 2 of 4 rows" in reader.notes
    for nodes in ("id,label\n0,y|x\n1,[]\n2,x\n3,\n", "id,label\n0,y|x\n1,x\n"):
        reader(options=MULTILABEL, nodes=nodes)
        assert "label is empty" not in reader.notes


def test_label_lists_are_validated_by_element(reader):
    nodes = "id,label\n0,x;y\n1,X\n2,?\n3,y\n4,x\n"
    with pytest.raises(InputError, match="line 2: the values of label look joined by ';'"):
        reader(options=MULTILABEL, nodes=nodes)
    options = MULTILABEL | {"unlabelled": ["?"]}
    with pytest.raises(InputError, match="line 3: the labels 'X' and 'x' differ only"):
        reader({"separator": ";"}, options, nodes=nodes)
    graph = reader({"separator": ";"}, options | {"labels": "fold"}, nodes=nodes)
    assert list_labels(graph) == ['["x", "y"]', '["x"]', None, '["y"]', '["x"]']


def test_regression_labels_use_the_number_parser(reader):
    nodes = "id;label\na;1.234,5\nb;0\nc;NA\nd;-99,0\ne;tbd\n"
    with pytest.raises(InputError, match="line 6: label holds numbers, and 'tbd' is not one"):
        reader(options=REGRESSION, nodes=nodes)
    graph = reader(options=REGRESSION | {"unlabelled": ["tbd", "-99"]}, nodes=nodes)
    assert list_labels(graph) == ["1234.5", "0", None, None, None]


@pytest.mark.parametrize(
    ("labels", "expected_task"),
    [([1, 2, 3, 4, 5], "regression"), (["a+b", "a", "b"], "multilabel")],
)
def test_note_suggests_a_task_unless_one_is_set(reader, labels, expected_task):
    reader(nodes=build_nodes(labels * 3))
    assert f"task={expected_task!r}" in reader.notes
    reader(options={"task": Task.MULTICLASS}, nodes=build_nodes(labels * 3))
    assert "task=" not in reader.notes


@pytest.mark.parametrize(
    ("y", "task", "expected"),
    [
        (np.array([[1, 0, 1], [0, 0, 0]]), Task.MULTILABEL, ['["0", "2"]', "[]"]),
        (sparse.csr_array([[1, 0, 1], [0, 1, 0]]), Task.MULTILABEL, ['["0", "2"]', '["1"]']),
        (pa.table({"x": [1, 0], "y": [1, 1]}), Task.MULTILABEL, ['["x", "y"]', '["y"]']),
        ([{"y", "x"}, None], Task.MULTILABEL, ['["x", "y"]', None]),
        (np.array([0.1, np.nan], np.float32), Task.REGRESSION, ["0.1", None]),
    ],
)
def test_matrix_labels_are_read_by_task(reader, y, task, expected):
    nodes = build_node_table(np.zeros((2, 1)), y)
    assert list_labels(reader(options={"task": task}, nodes=nodes)) == expected


def test_task_is_stored_and_applied_to_appends(store):
    summary = hyperset.import_data("g", nodes=build_nodes([["x", "y"], []]), task="multilabel")
    assert (summary["labels"], summary["labelled"]) == ({"x": 1, "y": 1}, 2)
    write_records(store, "g", {"nodes": build_nodes([[], ["z"]])})
    graph, entry = load_nodes(store, "g")
    assert list_labels(graph) == ["[]", '["z"]']
    assert entry.details["classes"] == ["x", "y", "z"]
    with pytest.raises(InputError, match="stored task is multilabel, not regression"):
        hyperset.import_data("g", nodes=build_nodes([1.5]), task="regression", append=True)


def test_posted_measurement_needs_the_task(store):
    records = {"nodes": build_nodes([1.5, 2.5])}
    with pytest.raises(InputError, match='"task": "regression"'):
        write_records(store, "g", records, "nodes")
    write_records(store, "g", records | REGRESSION, "nodes")
    summary = hyperset.show_data("g")
    assert (summary["labels"], summary["values"]["mean"]) == ({}, 2)


def test_positive_class_is_validated_and_can_change(store):
    nodes = build_nodes([True, False])
    with pytest.raises(InputError, match="no class 'maybe', only: false, true"):
        hyperset.import_data("g", nodes=nodes, positive_class="maybe")
    with pytest.raises(InputError, match="needs two classes, and there are 3"):
        hyperset.import_data("g", nodes=build_nodes("abc"), positive_class="a")
    hyperset.import_data("g", nodes=nodes, positive_class="TRUE")
    hyperset.import_data("g", nodes=nodes, append=True)
    assert load_nodes(store, "g").graph.schema.positive_class == "true"
    write_records(store, "g", {"positive_class": False})
    assert load_nodes(store, "g").graph.schema.positive_class == "false"


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet", "hif"])
@pytest.mark.parametrize(
    ("labels", "options"),
    [
        ([["x|y", "z"], [], None], {"task": "multilabel"}),
        ([[10, 2], [2], None], {"task": "multilabel"}),
        ([0, -1.234, None], {"task": "regression"}),
        (["x", "y", None], {"positive_class": "x"}),
    ],
)
def test_export_imports_as_the_same_hypergraph(store, tmp_path, suffix, labels, options):
    cells = [["p|q", "r"], [], ["A, Inc."]]
    nodes = [node | {"day": node["id"], "cast": cells[node["id"]]} for node in build_nodes(labels)]
    hyperedges = [{"id": "h", "nodes": [0, 1], "type": "team"}, {"id": "u", "nodes": [1, 2]}]
    options = options | {"groups": "cast", "columns": {"time": "day"}}
    hyperset.import_data("g", nodes=nodes, hyperedges=hyperedges, **options)
    graph = load_nodes(store, "g").graph
    paths = {name: tmp_path / f"{name}.{suffix}" for name in ("nodes", "hyperedges")}
    keywords = get_import_keywords(graph)
    if suffix == "hif":
        paths, keywords = {"hif": tmp_path / "g.json"}, {}
    hyperset.export_data("g", **paths)
    hyperset.import_data("copy", **paths, **keywords)
    imported_graph = load_nodes(store, "copy").graph
    assert imported_graph.nodes == graph.nodes
    assert imported_graph.list_hyperedge_types() == ["team", ""]
    roles = {"task", "positive_class", "time_column", "group_columns", "label_type"}
    assert imported_graph.schema.model_dump(include=roles) == graph.schema.model_dump(include=roles)
