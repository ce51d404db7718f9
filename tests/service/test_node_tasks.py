"""Models with groups and times, for each task, through HTTP and Python."""

import csv

import numpy as np
import pyarrow as pa
import pytest
from pydantic import SecretStr

from hyperset import NodeClassifier
from hyperset_core.errors import InputError
from hyperset_core.settings import Settings
from hyperset_core.store.database import open_database
from hyperset_core.store.models import publish_bundle
from tests.event_table import ROW_COUNT, UNLABELED_COUNT, make_event_rows
from tests.support import start_server

PREDICTION_FIELDS = {
    "multiclass": ["label", "probabilities"],
    "multilabel": ["labels", "probabilities"],
    "regression": ["value", "interval"],
}
FEATURES = {"size": 1.0, "team": "t1", "tags": [3, 4]}  # whose expected score is 107
USER_HEADERS = {"X-API-Key": "k"}


@pytest.fixture(scope="module")
def client(tmp_path_factory, event_model):
    home = tmp_path_factory.mktemp("home")
    settings = Settings(home=home, database_url=None, api_key=SecretStr("k"))
    database = open_database(settings)
    for task in PREDICTION_FIELDS:
        publish_bundle(database, task, event_model(task)[0])
    with start_server(settings, is_admin=True) as client:
        yield client


@pytest.fixture(scope="module")
def load_model(tmp_path_factory, event_model):
    def load(task):
        path = tmp_path_factory.mktemp("model") / "model.zip"
        with path.open("wb") as file:
            event_model(task)[0].pack(file)
        return NodeClassifier.load(path)

    return load


def get_outputs(prediction):
    if "value" in prediction:
        return [prediction["value"], *prediction["interval"]]
    return list(prediction["probabilities"].values())


def test_http_returns_the_fields_of_each_task(client):
    nodes = [{"time": "2030-01-01", "features": FEATURES}, {"id": "n300"}, {"id": "unknown"}]
    predictions = {}
    for task, fields in PREDICTION_FIELDS.items():
        response = client.post("/classify/nodes", json={"model": task, "nodes": nodes})
        new, stored, unknown = response.json()["predictions"]
        assert list(stored) == ["id", *fields]
        assert list(unknown) == ["id", *fields, "reason"]
        assert [unknown[field] for field in fields] == [None, None]
        assert new["out_of_range"] == new["missing_features"] == new["unseen_categories"] == []
        predictions[task] = new
    assert predictions["multiclass"]["label"] == "high"
    assert sorted(predictions["multilabel"]["labels"]) == ["high", "large", "odd"]
    value, low, high = get_outputs(predictions["regression"])
    assert low < value < high
    assert value == pytest.approx(107, abs=1.5)


@pytest.mark.parametrize("task", PREDICTION_FIELDS)
def test_a_row_has_one_prediction_in_requests_uploads_and_frames(client, load_model, task):
    model = load_model(task)
    row = FEATURES | {"time": "2020-10-01"}
    top_level, nested = model.classify(
        [{"time": row["time"], "features": FEATURES}, {"features": row}]
    )
    expected = pytest.approx(get_outputs(top_level), abs=1e-4)
    assert get_outputs(nested) == expected
    if task == "regression":
        names = ["prediction", "interval_low", "interval_high"]
    else:
        names = [f"probability_{name}" for name in model.classes]
    [frame_row] = model.classify(pa.Table.from_pylist([row])).to_pylist()
    assert [frame_row[name] for name in names] == expected
    assert frame_row["prediction"] == top_level[PREDICTION_FIELDS[task][0]]
    content = b"id,time,size,team,tags\nnew,2020-10-01,1,t1,4|3\n"
    query = {"model": task, "name": "new.csv"}
    response = client.post("/predict/file", params=query, content=content, headers=USER_HEADERS)
    [file_row] = csv.DictReader(response.text.splitlines())
    assert [float(file_row[name]) for name in names] == expected


def test_a_row_that_repeats_a_stored_node_gets_its_prediction(load_model):
    model = load_model("regression")
    row = make_event_rows()[200]
    frame = model.classify(pa.Table.from_pylist([{"id": row["id"], **row["features"]}]))
    assert frame["prediction"].to_pylist() == [model.classify([row["id"]])[0]["value"]]


def test_a_time_that_contradicts_its_feature_is_rejected(load_model):
    node = {"time": "2020-10-01", "features": {"time": "2020-10-02"}}
    with pytest.raises(InputError, match=r"nodes\[0\]\.time: Differs from features\.time"):
        load_model("multiclass").classify([node])


@pytest.mark.parametrize(("task", "label"), [("multilabel", "odd"), ("regression", None)])
def test_a_groups_effect_is_the_change_without_its_id(load_model, task, label):
    model = load_model(task)
    explanation = model.explain({"features": FEATURES}, label=label)
    assert (explanation["explained_label"], explanation["neighbors"]) == (label, [])
    [entry] = [entry for entry in explanation["features"] if entry["name"] == "team"]
    [ablated] = model.classify([{"features": FEATURES | {"team": None}}])
    column = model.classes.index(label) if label else 0
    expected_effect = get_outputs(explanation)[column] - get_outputs(ablated)[column]
    assert entry["word"] == "t1"
    assert entry["effect"] == pytest.approx(expected_effect, abs=1e-4)
    assert entry["effect"] > 0
    frame = model.explain(pa.Table.from_pylist([FEATURES]), label=label)
    assert frame["word"].to_pylist() == [entry["word"] for entry in explanation["features"]]


@pytest.mark.parametrize("task", PREDICTION_FIELDS)
def test_a_stored_nodes_groups_and_labels_need_the_admin_key(client, task):
    query = {"model": task, "node": {"id": "n300"}}
    assert client.post("/explain/nodes", json=query).json()["features"]
    redacted = client.post("/explain/nodes", json=query, headers=USER_HEADERS).json()
    assert redacted["features"] == redacted["neighbors"] == redacted["hyperedges"] == []
    assert client.post("/audit", json={"model": task}, headers=USER_HEADERS).status_code == 403


def test_a_regression_audit_lists_the_imported_labels(load_model):
    scores = {row["id"]: row["score"] for row in make_event_rows()}
    examples = load_model("regression").audit()
    assert all(example["label"] == scores[example["id"]] for example in examples)
    errors = [abs(example["label"] - example["prediction"]) for example in examples]
    assert np.mean(errors[:20]) > 3 * np.mean(errors[-20:])


@pytest.mark.parametrize(("task", "prediction_type"), [("multilabel", list), ("regression", float)])
def test_label_next_selects_unlabeled_nodes(load_model, task, prediction_type):
    unlabeled_ids = {f"n{index}" for index in range(ROW_COUNT - UNLABELED_COUNT, ROW_COUNT)}
    candidates = load_model(task).label_next(3)
    assert len({candidate["id"] for candidate in candidates} & unlabeled_ids) == 3
    assert {type(candidate["prediction"]) for candidate in candidates} == {prediction_type}
