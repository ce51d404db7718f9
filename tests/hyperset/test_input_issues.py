"""Values that a model does not know are reported, and predictions have the labels' type."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hyperset
from hyperset.cli.bulk import print_summary
from hyperset_core.batch import issue_counts
from hyperset_core.batch.files import write_job_output
from hyperset_core.batch.job import create_job, run_with_one_blas_thread
from hyperset_core.inference.chunks import run_to_completion
from hyperset_core.inference.loader import create_predictor
from hyperset_core.io.source import Source
from hyperset_core.io.table import InputTable
from hyperset_core.operations import OPERATIONS
from hyperset_core.options import Device

ISSUE_COLUMNS = ["unseen_categories", "missing_features", "out_of_range"]
NEW_NODES = pd.DataFrame(
    {"plan": ["pro", "gold", "gold", None, "free"], "size": [5.0, 5.0, 5.0, 5.0, 1e9]}
)
EXPECTED_ISSUES = [
    [[], [], []],
    [["plan"], [], []],
    [["plan"], [], []],
    [[], ["plan"], []],
    [[], [], ["size"]],
]


@pytest.fixture(scope="module")
def model():
    indices = np.arange(60)
    nodes = pd.DataFrame(
        {
            "id": [f"account{index}" for index in indices],
            "plan": np.array(["free", "pro"])[indices % 2],
            "size": indices / 6,
            "label": np.array([2, 10])[indices % 2],
        }
    )
    return hyperset.NodeClassifier.fit(nodes, progress=False)


@pytest.fixture
def matcher(trained):
    return create_predictor(trained()[0], Device.CPU)


def run_file_job(operation_name, predictor, content, directory, **options):
    """Return the summary of `operation_name` on a CSV file of `content`."""
    input_path = directory / "in.csv"
    input_path.write_text(content)
    job = create_job(OPERATIONS[operation_name], predictor, Source(input_path), options)
    return run_with_one_blas_thread(write_job_output(job, directory / "out.csv", int))


def test_a_frame_lists_feature_issues_and_warns_once(model):
    with pytest.warns(UserWarning, match="never saw, in: plan. .*range, in: size") as caught:
        output_frame = model.classify(NEW_NODES)
    assert [warning.filename for warning in caught] == [__file__]
    assert list(output_frame.columns[-4:]) == ["unknown_hyperedges", *ISSUE_COLUMNS]
    assert output_frame[ISSUE_COLUMNS].to_numpy().tolist() == EXPECTED_ISSUES


def test_a_response_lists_feature_issues_and_warns_once(model):
    nodes = [{"features": row.dropna().to_dict()} for _, row in NEW_NODES.iterrows()]
    with pytest.warns(UserWarning, match="never saw, in: plan. .*range, in: size") as caught:
        predictions = model.classify(nodes)
    assert len(caught) == 1
    assert [[entry[name] for name in ISSUE_COLUMNS] for entry in predictions] == EXPECTED_ISSUES
    assert model.classify(nodes[3:4])[0]["missing_features"] == ["plan"]  # with no warning


def test_a_summary_counts_feature_issues_by_column(model, tmp_path, capsys):
    summary = model.classify_file(NEW_NODES, tmp_path / "out.csv")
    assert summary.unseen_categories == {"plan": 2}
    assert summary.missing_values == {"plan": 1}
    assert summary.out_of_range == {"size": 1}
    print_summary(model, summary, False, "")
    assert "never saw, in: plan (2 rows)." in capsys.readouterr().out
    summary = model.classify_file(NEW_NODES[["size"]], tmp_path / "out.csv")
    assert summary.missing_features == ["plan"]
    assert summary.missing_values == {}


def test_a_summary_counts_unknown_nodes_and_links(model, tmp_path, capsys):
    nodes = pd.DataFrame({"id": ["a", "b", "acount12"], "neighbors": ["acount31", "acount31", ""]})
    summary = model.classify_file(nodes, tmp_path / "out.csv")
    assert summary.unknown_ids == 3
    assert summary.frequent_unknown_ids == [
        {"id": "acount31", "column": "neighbors", "rows": 2, "nearest": "account31"},
        {"id": "acount12", "column": "id", "rows": 1, "nearest": "account12"},
    ]
    print_summary(model, summary, False, "")
    assert "in neighbors, 2 rows. Did you mean 'account31'?" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("operation_name", "options"),
    [
        ("score_pairs", {}),
        ("explain_pair", {}),
        ("rank_sets", {"side": "right"}),
        ("suggest_nodes", {"side": "right"}),
    ],
)
def test_an_unknown_member_counts_once_per_input_row(matcher, tmp_path, operation_name, options):
    content = "left,right\npasta|tomatto,basil\ntomatto|zzz|pasta,basil\n"
    summary = run_file_job(operation_name, matcher, content, tmp_path, **options)
    assert summary.unknown_ids == 3
    assert summary.frequent_unknown_ids == [
        {"id": "tomatto", "column": "left", "rows": 2, "nearest": "tomato"},
        {"id": "zzz", "column": "left", "rows": 1, "nearest": None},
    ]


def test_a_frequent_id_is_reported_among_more_ids_than_are_counted(matcher, monkeypatch):
    monkeypatch.setattr(issue_counts, "MAX_COUNTED_IDS", 10)
    monkeypatch.setattr(issue_counts, "RETAINED_ID_COUNT", 2)
    counter = issue_counts.IssueCounter(matcher)
    for chunk_index in range(5):
        responses = [{"unknown_left": [f"{chunk_index}-{row}", "tomatto"]} for row in range(20)]
        counter.add_responses([{}] * len(responses), responses)
    entries = run_to_completion(counter.find_frequent_unknown_ids())
    assert counter.unknown_id_count == 200
    assert len(entries) == 2
    assert entries[0] == {"id": "tomatto", "column": "left", "rows": 100, "nearest": "tomato"}


@pytest.mark.parametrize("operation_name", ["score_pairs", "rank_sets", "classify_nodes"])
def test_a_job_yields_for_each_empty_batch(matcher, model, tmp_path, monkeypatch, operation_name):
    empty_batch_count = 50
    iter_batches = InputTable.iter_batches

    def iter_with_empty_batches(table):
        for batch in iter_batches(table):
            yield from [batch.slice_rows(slice(0, 0))] * empty_batch_count
            yield batch

    monkeypatch.setattr(InputTable, "iter_batches", iter_with_empty_batches)
    input_path = tmp_path / "in.csv"
    input_path.write_text("id,left,right\naccount1,tomato,basil\n")
    predictor = model._predictor if operation_name == "classify_nodes" else matcher
    options = {"side": "right", "k": 1} if operation_name == "rank_sets" else {}
    job = create_job(OPERATIONS[operation_name], predictor, Source(input_path), options)
    step_count = sum(1 for _ in write_job_output(job, tmp_path / "out.parquet", int))
    assert step_count >= empty_batch_count
    assert pq.read_table(tmp_path / "out.parquet").num_rows == 1


def test_integer_labels_keep_their_type_in_frames_and_parquet(model, tmp_path):
    nodes = pa.table({"id": ["account0", "account1", "absent"]})
    assert model.classes == ("2", "10")
    with pytest.warns(UserWarning, match="No row has these features"):
        assert model.classify(nodes)["prediction"].to_pylist() == [2, 10, None]
    assert set(model.explain(nodes[:1])["prediction"].to_pylist()) == {2}
    model.classify_file(nodes, tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet")["prediction"].to_pylist() == [2, 10, None]


def test_json_has_labels_as_text(model, tmp_path):
    assert model.classify(["account1"])[0]["label"] == "10"
    model.classify_file(pa.table({"id": ["account1"]}), tmp_path / "out.jsonl")
    assert json.loads((tmp_path / "out.jsonl").read_text())["prediction"] == "10"
