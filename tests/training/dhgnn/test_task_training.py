"""Training and exporting multilabel and regression models."""

from dataclasses import replace

import numpy as np
import onnxruntime as ort
import pytest

import hyperset
from hyperset_core.bundle.manifest import MANIFEST_ADAPTER
from hyperset_core.inference.dhgnn.classifier import Classifier
from hyperset_core.options import Device, Task
from hyperset_core.store.database import open_database
from hyperset_core.store.models import publish_bundle
from hyperset_training.dhgnn import pipeline
from hyperset_training.dhgnn.config import ClassifierConfig
from hyperset_training.dhgnn.member_trainers.linear import PENALTIES, LinearTrainer
from hyperset_training.dhgnn.member_trainers.task import create_training_task
from hyperset_training.dhgnn.splits import split_labels
from hyperset_training.dhgnn.training_graph import TrainingGraph
from hyperset_training.run import TrainingRun
from tests.event_table import make_event_graph, make_event_rows
from tests.synthetic_graphs import make_tabular_graph, train_classifier


def make_queries():
    return [{"features": row["features"]} for row in make_event_rows()[-8:]]


def export_and_run(run, local, bundle, output_name):
    """Return the output `output_name` of the export of `bundle`, for `make_queries`."""
    publish_bundle(open_database(local), "events", bundle)
    run("models export events plain --onnx")
    session = ort.InferenceSession("plain/model.onnx", providers=["CPUExecutionProvider"])
    inputs = hyperset.NodeClassifier("events").graph_inputs(make_queries())
    feed = {entry.name: inputs[entry.name] for entry in session.get_inputs()}
    return session.run([output_name], feed)[0]


def test_an_exported_regression_model_gives_the_values_and_intervals(run, local, event_model):
    bundle, _ = event_model("regression")
    predictions = Classifier(bundle, Device.CPU).predict({"nodes": make_queries()})
    expected = np.array([[entry["value"], *entry["interval"]] for entry in predictions])
    assert export_and_run(run, local, bundle, "estimates") == pytest.approx(expected, abs=1e-3)
    assert bundle.manifest.settings.split_by == "time"


def test_an_exported_multilabel_model_gives_the_labels(run, local, event_model):
    bundle, _ = event_model("multilabel")
    predictions = Classifier(bundle, Device.CPU).predict({"nodes": make_queries()})
    probabilities = export_and_run(run, local, bundle, "probabilities")
    classes = np.array(bundle.vocabularies["classes"])
    actual = [set(classes[mask]) for mask in probabilities >= np.load("plain/thresholds.npy")]
    assert actual == [set(entry["labels"]) for entry in predictions]


def test_the_paper_preset_trains_on_timed_numbers():
    """Its input layer averages a node with its neighbors, so it explains little of this table."""
    graph = make_event_graph(Task.REGRESSION)
    settings = {"epochs": 12, "hidden": 16, "members": 4, "neighbours": 4}
    _, metrics = train_classifier(graph, "paper", refit=False, **settings)
    assert metrics.model.estimates["R²"].value > 0


@pytest.mark.parametrize("is_timed", [True, False])
def test_intervals_cover_the_nodes_of_an_unseen_group(event_model, is_timed):
    graph = make_event_graph(Task.REGRESSION)
    untimed_graph = replace(graph, schema=graph.schema.model_copy(update={"time_column": None}))
    bundle, _ = event_model("regression") if is_timed else train_classifier(untimed_graph)
    rows = make_event_rows()
    queries = [{"features": row["features"] | {"team": "new", "tags": []}} for row in rows]
    predictions = Classifier(bundle, Device.CPU).predict({"nodes": queries})
    values, lows, highs = np.array([[item["value"], *item["interval"]] for item in predictions]).T
    scores = np.array([row["score"] for row in rows])
    assert abs(np.mean(scores - values)) < 1  # a team's effect is ±2
    assert np.mean((lows <= scores) & (scores <= highs)) > 0.8


def test_the_first_member_of_a_group_has_one_prediction_by_id_and_by_features(event_model):
    classifier = Classifier(event_model("regression")[0], Device.CPU)
    row = make_event_rows()[0]
    stored, new = classifier.predict({"nodes": [{"id": row["id"]}, {"features": row["features"]}]})
    assert stored["value"] == pytest.approx(new["value"], abs=1e-4)
    assert stored["interval"] == pytest.approx(new["interval"], abs=1e-4)


def test_a_model_with_some_missing_times_has_a_valid_manifest():
    graph = make_event_graph()
    for node in graph.nodes[::9]:
        del node.features["time"]
    bundle, metrics = train_classifier(graph, refit=False, epochs=2, deep_steps=2)
    assert metrics.period_difficulty is None
    manifest = MANIFEST_ADAPTER.validate_json(bundle.manifest.model_dump_json())
    assert manifest.table_schema.time_column == "time"


def test_the_group_column_that_chose_the_split_affects_no_prediction():
    config = ClassifierConfig(epochs=8, deep_steps=10)
    run = TrainingRun.from_seed(0, Device.CPU)
    fit = pipeline.train_classifier(make_event_graph(), config, run, refit=False, by_group="team")
    rows = make_event_rows()
    teams = sorted({row["features"]["team"] for row in rows})[:2]
    queries = [{"features": rows[-1]["features"] | {"team": team}} for team in teams]
    first, second = Classifier(fit.bundle, Device.CPU).predict({"nodes": queries})
    assert first["probabilities"] == pytest.approx(second["probabilities"], abs=1e-6)


def test_the_linear_member_equals_ridge_regression():
    rng = np.random.default_rng(0)
    columns = {name: rng.normal(size=200) for name in "abc"}
    graph = make_tabular_graph(columns, columns["a"] - columns["b"] + rng.uniform(size=200))
    graph = replace(graph, schema=graph.schema.model_copy(update={"task": Task.REGRESSION}))
    split = split_labels(graph.nodes, task=Task.REGRESSION)
    run = TrainingRun.from_seed(0, Device.CPU)
    task = create_training_task(TrainingGraph(graph, 0), split, False, run)
    trainer = LinearTrainer(task, ClassifierConfig(), uses_links=False)
    trainer.fit("", val=None, step_count=2)

    features = task.graph.features.encoded.matrix.toarray()[split.train.nodes]
    features -= features.mean(0)
    gram = features.T @ features + PENALTIES[1] * np.eye(features.shape[1])
    expected = features @ np.linalg.solve(gram, features.T @ task.label_inputs)
    assert trainer.compute_logits(split.train.nodes).numpy() == pytest.approx(expected, abs=1e-3)
