"""Label types, rows named like totals, and missing pair labels."""

import json

import pandas as pd
import pyarrow as pa
import pytest

from hyperset_core.data.labels import LabelConverter, parse_label, sort_classes
from hyperset_core.errors import InputError
from hyperset_core.io.importer import HypergraphImporter
from hyperset_core.io.options import ImportOptions
from hyperset_core.io.records import write_records
from hyperset_core.io.source import Source
from hyperset_core.store.pages import read_page


@pytest.fixture
def read_frame(empty_store):
    def read_graph(**frames):
        importer = HypergraphImporter(empty_store, "read", False, False)
        sources = {input_name: Source(frame) for input_name, frame in frames.items()}
        return importer.read_graph(sources, ImportOptions())[0]

    return read_graph


def format_csv(labels):
    return "id,label\n" + "".join(f"n{index},{label}\n" for index, label in enumerate(labels))


def get_labels(graph):
    return [node.label for node in graph.nodes]


def build_pair_frame(labels):
    return pa.table({"left": list("abc"), "right": list("xyz"), "label": labels})


@pytest.mark.parametrize(
    ("cells", "options", "label_type", "expected"),
    [
        (["True", "FALSE", "true", ""], {}, "boolean", ["true", "false", "true", None]),
        (["1", "2.0", "1.0"], {}, "integer", ["1", "2", "1"]),
        (["1.0", "NA", "-1.0"], {"unlabelled": ["NA", "-1"]}, "integer", ["1", None, None]),
        (["007", "1"], {}, "string", ["007", "1"]),
        (["1.0", "1.5"], {}, "string", ["1.0", "1.5"]),
        (["True", "maybe"], {}, "string", ["True", "maybe"]),
        (["True", "true"], {"labels": "exact"}, "string", ["True", "true"]),
        (["", ""], {}, None, [None, None]),
    ],
)
def test_label_type_is_inferred_from_a_text_column(reader, cells, options, label_type, expected):
    graph = reader(None, options, nodes=format_csv(cells))
    assert (graph.schema.label_type, get_labels(graph)) == (label_type, expected)


@pytest.mark.parametrize(
    ("column", "label_type", "expected"),
    [
        ([True, False, None], "boolean", ["true", "false", None]),
        ([10.0, 2.0, None], "integer", ["10", "2", None]),
        (pd.Categorical([1, 2, 1]), "integer", ["1", "2", "1"]),
        ([[1], [2], []], "integer", ["1", "2", None]),
        (["1", "2", None], "string", ["1", "2", None]),
        (pd.Categorical(["True", "False", "True"]), "string", ["True", "False", "True"]),
    ],
)
def test_declared_label_type_is_kept(read_frame, column, label_type, expected):
    graph = read_frame(nodes=pd.DataFrame({"id": list("abc"), "label": column}))
    assert (graph.schema.label_type, get_labels(graph)) == (label_type, expected)


@pytest.mark.parametrize(
    ("classes", "label_type", "label", "expected"),
    [
        (["false", "true"], "boolean", "TRUE", "true"),
        (["false", "true"], "boolean", "0", "false"),
        (["false", "true"], "boolean", "2", None),
        (["0", "1"], "integer", "True", "1"),
        (["1", "2"], "integer", "True", None),
        (["1", "2"], "integer", "3.0", "3"),
        (["1", "1.5"], "string", "1.0", "1"),
        (["1", "1.0"], "string", "1.0", "1.0"),
        (["False", "True"], None, "true", "True"),
    ],
)
def test_label_is_converted_to_a_known_spelling(classes, label_type, label, expected):
    assert LabelConverter(classes, label_type).convert_label(label) == expected


def test_classes_are_sorted_and_parsed_by_type():
    assert sort_classes(["10", "-1", "2"]) == ["-1", "2", "10"]
    assert sort_classes(["b", "10", "2"]) == ["10", "2", "b"]
    values = [parse_label("false", "boolean"), parse_label("7", "integer"), parse_label("7", None)]
    assert json.dumps(values) == '[false, 7, "7"]'


def test_posted_labels_use_the_stored_type(database):
    write_records(database, "g", {"nodes": [{"id": "a", "label": True}]}, "nodes")
    write_records(database, "g", {"nodes": [{"id": "b", "label": 0}, {"id": "c", "label": "TRUE"}]})
    with pytest.raises(InputError, match=r"nodes\[0\]: .*'cat' is not of the stored type, boolean"):
        write_records(database, "g", {"nodes": [{"id": "d", "label": "cat"}]})
    records = read_page(database, "g", "nodes", None, 10)["records"]
    assert [record["label"] for record in records] == ["true", "false", "true"]


def test_labeled_rows_named_like_totals_are_kept(reader):
    graph = reader(nodes="id,label,sales\na,x,1\nb,y,3\nmean,x,2\nFuel Total,y,4\n")
    assert [node.name for node in graph.nodes] == ["a", "b", "mean", "Fuel Total"]


@pytest.mark.parametrize(
    "content", ["id,label,x\na,p,1\nb,q,2\nSubtotal,,3\nc,p,4\n", "id,x\na,1\nb,2\nTotal,3\n"]
)
def test_unlabeled_total_row_is_rejected_unless_confirmed(reader, content):
    with pytest.raises(InputError, match=r"line 4: .* looks like a row of totals.*unlabelled"):
        reader(nodes=content)
    assert reader(None, {"unlabelled": [""]}, nodes=content).nodes[2].features == {"x": 3}


def test_inner_row_of_a_table_without_labels_is_kept_with_a_note(reader):
    assert len(reader(nodes="id,x\na,1\nall,1\nb,2\n").nodes) == 3
    assert "'all' on line 3 is read as a node" in reader.notes


def test_typed_tables_have_no_total_rows(reader, read_frame, tmp_path):
    frame = pd.DataFrame({"id": ["a", "b", "Total"], "label": ["x", "y", None], "n": [1, 2, 3]})
    frame.to_parquet(tmp_path / "nodes.parquet")
    assert len(read_frame(nodes=frame).nodes) == 3
    assert len(reader(nodes=tmp_path / "nodes.parquet").nodes) == 3
    assert len(reader(nodes=("nodes.json", frame.to_json(orient="records"))).nodes) == 3


@pytest.mark.parametrize("labels", [[1, 0, None], [1.0, 0.0, float("nan")], [True, False, None]])
def test_missing_pair_label_among_zeros_and_ones_is_rejected(read_frame, labels):
    with pytest.raises(InputError, match="row 2: label is null or NaN"):
        read_frame(pairs=build_pair_frame(labels))


def test_unambiguous_empty_pair_label_is_a_match(reader, read_frame):
    lines = [{"left": ["a"], "right": [str(label)], "label": label} for label in (1, 0, None)]
    for graph in (
        read_frame(pairs=build_pair_frame([None, 0, None])),
        reader(pairs="left,right,label\na,x,1\nb,y,0\nc,z,\n"),
        reader(pairs=("pairs.json", json.dumps(lines))),
    ):
        assert graph.labels.tolist() == [True, False, True]
