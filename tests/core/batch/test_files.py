"""Scoring and classifying files."""

import csv
import json
from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hyperset
from hyperset.datasets import synthetic_tickets
from hyperset_core.batch import job
from hyperset_core.data.hypergraph import Node, NodeHypergraph
from hyperset_core.data.ragged import Ragged
from hyperset_core.features.columns import CATEGORICAL_MODALITY, NUMERIC_MODALITY, ColumnVectorizer
from hyperset_core.options import ColumnType
from hyperset_core.store.appender import save_hypergraph
from hyperset_core.store.database import open_database
from hyperset_core.store.models import publish_bundle
from tests.core.inference.catsetmat.test_matcher import (
    NEGATIVE_PAIR,
    POSITIVE_PAIR,
    sample_random_pairs,
)
from tests.support import write_jsonl
from tests.synthetic_graphs import train_classifier

COLUMN_TYPES = {
    "subject": ColumnType.TEXT,
    "plan": ColumnType.CATEGORICAL,
    "minutes": ColumnType.NUMERIC,
}


@pytest.fixture
def matcher(run, local, trained, monkeypatch):
    monkeypatch.setattr(job, "CHUNK_ROWS", 2)
    publish_bundle(open_database(local), "dishes", trained()[0])
    return hyperset.SetMatcher()


def read_rows(name):
    if name.endswith(".parquet"):
        return pq.read_table(name).to_pylist()
    lines = Path(name).read_text().splitlines()
    return list(csv.DictReader(lines) if name.endswith(".csv") else map(json.loads, lines))


@pytest.mark.parametrize("output", ["out.csv", "out.jsonl", "out.parquet"])
def test_scoring_keeps_the_columns_and_the_order(matcher, run, output):
    Path("in.csv").write_text(
        "Note,left,right,score\n=1+1,tomato|pasta,basil|oregano,-5\n007,pasta,,\n"
        "b,tomato|pasta,miso|wasabi,\nc,=evil(),basil,\n"
    )
    summary = run(f"score --pairs in.csv -o {output}")
    assert (summary["rows"], summary["unanswered"]) == (4, 2)
    rows = read_rows(output)
    is_csv = output.endswith("csv")
    assert list(rows[0]) == [
        "Note",
        "left",
        "right",
        "score",
        "score_",
        "unknown_left",
        "unknown_right",
        "basis",
        "in_training",
    ]
    assert [row["Note"] for row in rows] == ["'=1+1" if is_csv else "=1+1", "007", "b", "c"]
    assert rows[0]["score"] == "-5"
    assert rows[3]["unknown_left"] == ("'=evil()" if is_csv else ["=evil()"])
    expected = [prediction["score"] for prediction in matcher.score([POSITIVE_PAIR, NEGATIVE_PAIR])]
    assert [float(rows[index]["score_"]) for index in (0, 2)] == pytest.approx(expected, abs=1e-5)
    assert not rows[1]["score_"]
    if is_csv:
        run("score --pairs out.csv -o again.csv")
        assert read_rows("again.csv")[0]["Note"] == "'=1+1"


def test_helper_processes_preserve_rows_and_order(matcher, trained):
    pairs = sample_random_pairs(trained()[0], 101)
    matcher.score_file(write_jsonl(Path("in.jsonl"), pairs), "out.jsonl", prior=0.2, helpers=2)
    expected = [prediction["score"] for prediction in matcher.score(pairs, prior=0.2)]
    assert [row["left"] for row in read_rows("out.jsonl")] == [pair["left"] for pair in pairs]
    assert [row["score"] for row in read_rows("out.jsonl")] == pytest.approx(expected, abs=1e-5)


def test_typed_inputs_keep_their_types(matcher):
    records = [POSITIVE_PAIR, POSITIVE_PAIR, {**POSITIVE_PAIR, "day": date(2020, 1, 2), "n": 3}]
    schema = pa.unify_schemas([pa.Table.from_pylist(records[2:]).schema])
    pq.write_table(pa.Table.from_pylist(records, schema), "in.parquet")
    matcher.score_file("in.parquet", "out.parquet")
    assert pq.read_table("out.parquet").select(schema.names) == pq.read_table("in.parquet")
    write_jsonl(
        Path("in.jsonl"), [POSITIVE_PAIR, POSITIVE_PAIR, {**POSITIVE_PAIR, "late": {"a": [1]}}]
    )
    matcher.score_file("in.jsonl", "out.jsonl")
    assert read_rows("out.jsonl")[2]["late"] == {"a": [1]}


def test_a_late_error_preserves_the_existing_output(matcher, tmp_path):
    write_jsonl(Path("in.jsonl"), [*[POSITIVE_PAIR] * 5, {"left": [1.5], "right": ["x"]}])
    Path("out.csv").write_text("old")
    with pytest.raises(hyperset.InputError, match="line 6"):
        matcher.score_file("in.jsonl", "out.csv")
    with pytest.raises(hyperset.InputError, match="is the input"):
        matcher.score_file("in.jsonl", "./in.jsonl")
    assert Path("out.csv").read_text() == "old"
    assert {path.name for path in tmp_path.iterdir()} == {"home", "in.jsonl", "out.csv"}


@pytest.fixture(scope="module")
def tickets():
    nodes = [
        Node(
            ticket["ticket"],
            ticket["team"] if index % 3 else None,
            None,
            {name: ticket[name] for name in COLUMN_TYPES},
        )
        for index, ticket in enumerate(synthetic_tickets(240))
    ]
    graph = NodeHypergraph(nodes, np.empty((0, 2), int), Ragged.from_rows([]), [], COLUMN_TYPES)
    return graph, train_classifier(graph, refit=False)[0]


@pytest.fixture
def model(run, local, tickets):
    uid = save_hypergraph(open_database(local), "t", tickets[0]).uid
    publish_bundle(open_database(local), "t", tickets[1], hypergraph_uid=uid)
    return hyperset.NodeClassifier()


def test_all_unlabeled_nodes_are_classified(model, run):
    run("classify -o out.jsonl")
    rows = read_rows("out.jsonl")
    unlabeled_tickets = synthetic_tickets(240)[::3]
    assert [row["id"] for row in rows] == [ticket["ticket"] for ticket in unlabeled_tickets]
    assert (
        np.mean(
            [
                row["prediction"] == ticket["team"]
                for row, ticket in zip(rows, unlabeled_tickets, strict=True)
            ]
        )
        > 0.85
    )
    assert all(row["probability"] == row[f"probability_{row['prediction']}"] for row in rows)


def test_a_row_is_the_stored_node_only_if_its_features_are_the_same(model, run):
    stored_features = {key: synthetic_tickets()[0][key] for key in COLUMN_TYPES}
    new_features = {"subject": "Password RESET", "plan": "free", "minutes": 2.5}
    minutes = str(stored_features["minutes"]).replace(".", ",")
    Path("in.csv").write_text(
        "id;Subject;plan;minutes;extra;neighbors\n"
        f"T0-0;{stored_features['subject']};{stored_features['plan']};{minutes};x;\n"
        "T0-0;Password RESET;free;2,5;x;\nnew;;;;x;T0-1|T0-2\nnew;unheard words;;;x;\n"
    )
    assert run("classify --nodes in.csv -o out.parquet")["unanswered"] == 1
    *rows, unpredicted_row = read_rows("out.parquet")
    predictions = model.classify(
        ["T0-0", {"features": new_features}, {"neighbors": ["T0-1", "T0-2"]}]
    )
    expected = [prediction["probabilities"]["access"] for prediction in predictions]
    assert [row["probability_access"] for row in rows] == pytest.approx(expected, abs=1e-6)
    assert "no feature or link" in unpredicted_row["reason"]


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ({"minutes": "soon"}, "minutes: Should be a number"),
        ({"minutes": 10**400}, "minutes: Values should be within"),
        ({"subject": [1, 2]}, "subject: Should be text"),
        ({"colour": "red"}, "modalities are: subject, plan, minutes"),
    ],
)
def test_a_feature_of_the_wrong_type_is_rejected(model, features, message):
    with pytest.raises(hyperset.InputError, match=message):
        model.classify([{"features": features}])


def test_raw_columns_encode_to_the_expected_values():
    column_types = COLUMN_TYPES | {"age": ColumnType.NUMERIC, "size": ColumnType.CATEGORICAL}
    vocabularies = {
        "column subject": ["a", "b", "猫"],
        "column plan": ["pro"],
        "column size": ["2", "3"],
    }
    scaling = {"numeric_centres": np.array([10.0, 0]), "numeric_spreads": np.array([2.0, 1])}
    columns = ColumnVectorizer(column_types, {}, vocabularies, scaling)
    row = columns.parse_row(
        {"subject": "B, b? 黒猫 z", "Plan": "PRO", "size": 3.0, "minutes": "14", "age": "NA"}
    )
    matrices = {name: block.values for name, block in columns.build_blocks([row]).items()}
    assert matrices["subject"].indices.tolist() == [1, 2]
    assert matrices["subject"].data == pytest.approx([1 + np.log(2), 1])
    assert matrices[CATEGORICAL_MODALITY].indices.tolist() == [0, 2]
    assert matrices[NUMERIC_MODALITY][0] == pytest.approx([np.arcsinh(2), 0, 0, 1])
