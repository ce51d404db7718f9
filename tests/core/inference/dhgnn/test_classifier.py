import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest

import hyperset
from hyperset_core.data.hypergraph import Node, NodeHypergraph
from hyperset_core.data.ragged import Ragged
from hyperset_core.features.vectors import to_features
from hyperset_core.inference.chunks import run_to_completion
from hyperset_core.inference.dhgnn.classifier import Classifier
from hyperset_core.inference.nearest_neighbors import l2_normalize
from hyperset_core.options import Device
from hyperset_core.store.database import open_database
from hyperset_core.store.models import publish_bundle
from hyperset_training.dhgnn import trainer
from hyperset_training.features import FittedFeatures
from tests.support import write_jsonl
from tests.synthetic_graphs import CLASSES, make_node_graph, make_raw_features, train_classifier

MODELS = [("default", None), ("static", None), ("paper", 2)]


def make_new_node_queries(count):
    """Return `count` queries. Query `i` is of class `i % 3`, and has 1 to 3 types of input."""
    rng = np.random.default_rng(1)

    def sample_same_class_ids(prefix, index):
        return [f"{prefix}{3 * offset + index % 3}" for offset in rng.integers(80, size=3)]

    queries = []
    for index in range(count):
        input_bits = index % 7 + 1
        query = {}
        if input_bits & 1:
            query["features"] = make_raw_features(index, rng)
        if input_bits & 2:
            query["neighbors"] = sample_same_class_ids("n", index)
        if input_bits & 4:
            query["hyperedges"] = sample_same_class_ids("e", index)
            query["hyperedges"] += [{"nodes": sample_same_class_ids("n", index)} for _ in range(3)]
        queries.append(query)
    return queries


def predict_probabilities(model, queries):
    predictions = model.predict({"nodes": queries})
    return np.array([list(prediction["probabilities"].values()) for prediction in predictions])


def predict_individually(model, queries):
    return np.vstack([predict_probabilities(model, [query]) for query in queries])


def select_ensemble_member(bundle, name):
    """Return a classifier whose ensemble gives all its weight to the member `name`."""
    member_mask = [member == name for member in bundle.manifest.settings.branches]
    ensemble_arrays = {
        "mix_weights": np.float32([member_mask] * 3),
        "mix_biases": np.zeros((3, 3), np.float32),
    }
    return Classifier(replace(bundle, arrays=bundle.arrays | ensemble_arrays), Device.CPU)


@pytest.mark.parametrize(("preset", "layers"), MODELS)
def test_predict_classifies_stored_and_new_nodes(classifier, preset, layers):
    bundle, report = classifier(preset, layers)
    model = Classifier(bundle, Device.CPU)
    test_nodes = [node for node in make_node_graph().nodes if node.split == "test"]
    predictions = model.predict({"nodes": [{"id": node.name} for node in test_nodes]})
    labels = np.array([prediction["label"] for prediction in predictions])
    assert np.mean(labels == [node.label for node in test_nodes]) == report.model.accuracy > 0.95
    predictions = model.predict({"nodes": make_new_node_queries(70)})
    labels = np.array([prediction["label"] for prediction in predictions])
    assert np.mean(labels == [CLASSES[index % 3] for index in range(70)]) > 0.9


@pytest.mark.parametrize(("preset", "layers"), MODELS)
def test_prediction_is_independent_of_link_order_and_batch(classifier, preset, layers):
    model = Classifier(classifier(preset, layers)[0], Device.CPU)
    queries = make_new_node_queries(70)
    reversed_queries = [
        {key: value[::-1] if isinstance(value, list) else value for key, value in query.items()}
        for query in queries
    ]
    expected = predict_individually(model, reversed_queries)
    assert predict_probabilities(model, queries) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("name", ["table", "smoothing", "deep"])
def test_each_ensemble_member_is_accurate_and_independent_of_batch(every_branch, name):
    model = select_ensemble_member(every_branch()[0], name)
    queries = make_new_node_queries(70)[6::7]
    probabilities = predict_probabilities(model, queries)
    assert probabilities.argmax(1).tolist() == [index % 3 for index in range(6, 70, 7)]
    assert probabilities == pytest.approx(predict_individually(model, queries), abs=1e-5)


@pytest.mark.parametrize(
    ("name", "settings"),
    [("table", {"smoothing": False}), ("deep", {"layers": 3}), ("paper", {"preset": "paper"})],
)
def test_copy_of_stored_node_gets_the_stored_embedding(monkeypatch, name, settings):
    """Training computes all nodes at once, whereas the graph computes one from the tables."""
    get_factories = trainer.get_trainer_factories
    monkeypatch.setattr(
        trainer, "get_trainer_factories", lambda *args: {name: get_factories(*args)[name]}
    )
    if name == "paper":  # a copy's nearest neighbors would include the stored node
        settings = settings | {"dynamic": False, "graph_from": 0, "neighbours": 6, "epochs": 12}
    bundle = train_classifier(make_node_graph(hyperedges=name != "paper"), **settings)[0]
    model = Classifier(bundle, Device.CPU)
    rows = [model.nodes.find_row(f"n{index}") for index in range(2, 80, 4)]
    copies = [model.encoder.copy_stored_node(row) for row in rows]
    actual = run_to_completion(model.backend.compute_outputs(copies))["embedding"]
    expected = model.arrays["embeddings"][rows]
    if name == "table":  # at two hops, a copy's hyperedges exclude the node itself
        assert np.vecdot(l2_normalize(actual), l2_normalize(expected.astype(float))).min() > 0.99
    else:
        assert actual == pytest.approx(expected, abs=2e-3, rel=2e-3)


def test_links_between_new_nodes_apply_in_files_but_not_in_requests(run, local, classifier):
    """Of each three linked rows, only the first has features."""
    publish_bundle(open_database(local), "trees", classifier()[0])
    rng = np.random.default_rng(0)
    rows = []
    expected_labels = {}
    for index in range(12):
        class_index = (5 * index + 1) % 3
        rows += [
            {
                "id": f"a{index}",
                "features": make_raw_features(5 * index + 1, rng),
                "neighbors": [f"n{class_index}", f"b{index}", "x"],
                "hyperedges": [f"h{index}"],
            },
            {"id": f"b{index}", "neighbors": ["x"]},
            {"id": f"c{index}", "hyperedges": [f"h{index}"]},
        ]
        expected_labels[index] = CLASSES[class_index]

    def classify_file(input_rows):
        run(f"classify --nodes {write_jsonl(Path('new.jsonl'), input_rows)} --output out.jsonl")
        records = map(json.loads, Path("out.jsonl").read_text().splitlines())
        return {record["id"]: record for record in records}

    records = classify_file(rows)
    for prefix in "abc":
        correct_count = sum(
            records[f"{prefix}{index}"]["prediction"] == label
            for index, label in expected_labels.items()
        )
        assert correct_count >= 10  # of 12, where a random guess gets 4
    reversed_records = classify_file(rows[::-1])
    assert [record["probability"] for record in records.values()] == pytest.approx(
        [record["probability"] for record in reversed_records.values()][::-1], abs=1e-5
    )
    first, *others = Classifier(classifier()[0], Device.CPU).predict({"nodes": rows[:3]})
    assert first["unknown_neighbors"] == ["b0", "x"]
    assert first["unknown_hyperedges"] == ["h0"]
    assert [prediction["label"] for prediction in others] == [None, None]


def test_portable_graph_runs_in_plain_onnx_runtime(run, local, classifier):
    publish_bundle(open_database(local), "trees", classifier()[0])
    run("models export trees plain --onnx")
    model = Classifier(classifier()[0], Device.CPU)
    queries = make_new_node_queries(14)
    session = ort.InferenceSession("plain/model.onnx", providers=["CPUExecutionProvider"])
    inputs = hyperset.NodeClassifier("trees").graph_inputs(queries)
    feed = {entry.name: inputs[entry.name] for entry in session.get_inputs()}
    [probabilities] = session.run(["probabilities"], feed)
    assert probabilities == pytest.approx(predict_probabilities(model, queries), abs=1e-5)


def test_unknown_ids_are_listed_and_do_not_affect_predictions(classifier):
    model = Classifier(classifier()[0], Device.CPU)
    unknown_links = {"neighbors": ["who"], "hyperedges": ["what", {"nodes": [404]}]}
    queries = [
        {"id": "who"},
        {},
        {"features": {"words": [0] * 60}},
        unknown_links,
        {**unknown_links, "neighbors": ["n1", " n1", "who"]},
        {"neighbors": ["n1"]},
    ]
    *null_predictions, partly_known, known = model.predict({"nodes": queries})
    assert [(entry["label"], entry["probabilities"]) for entry in null_predictions] == [
        (None, None)
    ] * 4
    assert "No stored node" in null_predictions[0]["reason"]
    assert partly_known["unknown_neighbors"] == ["who", "404"]
    assert partly_known["unknown_hyperedges"] == ["what"]
    assert partly_known["probabilities"] == pytest.approx(known["probabilities"])
    assert "reason" not in partly_known


def test_feature_scaling_matches_a_manual_computation():
    words = {"dim": 100, "indices": [3, 50], "values": [1, 2_000]}
    raw_rows = [{"d": [1, 5], "s": words}, {"d": [3, 5], "s": {**words, "indices": [3, 60]}}, {}]
    nodes = [Node("", features=to_features(features)) for features in raw_rows]
    graph = NodeHypergraph(nodes, np.empty((0, 2), int), Ragged.from_rows([]), [])
    actual = FittedFeatures(graph).matrix.toarray()
    common, rare = np.array([1, 1 + np.log(1.5)]) / np.hypot(1, 1 + np.log(1.5))
    expected = [[-1, 0.5, common, rare, 0], [1, 0.5, common, 0, rare], [0] * 5]
    assert actual == pytest.approx(np.array(expected))


def assert_cuda_matches_cpu(bundle):
    queries = make_new_node_queries(70)
    expected = predict_probabilities(Classifier(bundle, Device.CPU), queries)
    actual = predict_probabilities(Classifier(bundle, Device.CUDA), queries)
    assert actual == pytest.approx(expected, abs=1e-4)


@pytest.mark.gpu
@pytest.mark.parametrize(("preset", "layers"), MODELS)
def test_cuda_matches_cpu(classifier, preset, layers):
    assert_cuda_matches_cpu(classifier(preset, layers)[0])


@pytest.mark.gpu
def test_cuda_matches_cpu_for_every_ensemble_member(every_branch):
    assert_cuda_matches_cpu(every_branch()[0])
