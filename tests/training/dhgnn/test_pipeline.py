"""Training a classifier from end to end, on synthetic graphs."""

from dataclasses import replace
from itertools import count

import numpy as np
import pytest

from hyperset_core.data.hypergraph import Node, NodeHypergraph
from hyperset_core.data.ragged import Ragged
from hyperset_core.errors import InputError
from hyperset_core.features.vectors import to_features
from hyperset_core.inference.dhgnn.classifier import Classifier
from hyperset_core.options import ColumnType, Device, NodePreset
from hyperset_training.dhgnn import pipeline
from hyperset_training.dhgnn.config import ClassifierConfig
from hyperset_training.features import FittedFeatures
from hyperset_training.run import TrainingRun
from tests.core.inference.dhgnn.test_classifier import make_new_node_queries
from tests.synthetic_graphs import CLASSES, make_node_graph, make_tabular_graph, train_classifier

NO_EDGES = np.empty((0, 2), np.int64)


@pytest.mark.parametrize(
    ("preset", "graph_options"),
    [
        ("default", {"features": False, "hyperedges": False}),
        ("paper", {"features": False, "edges": False}),
        ("static", {"edges": False, "hyperedges": False}),
        ("paper", {"edges": False, "hyperedges": False}),
    ],
)
def test_one_input_source_is_sufficient(preset, graph_options):
    bundle, metrics = train_classifier(make_node_graph(**graph_options), preset, members=6)
    assert metrics.model.accuracy > 0.8
    assert min(metrics.logistic_regression.accuracy, metrics.label_propagation.accuracy) > 0.7
    assert not metrics.weak
    if (
        preset == "paper" and "features" not in graph_options
    ):  # a linear map and a view per modality
        assert bundle.manifest.settings.shape.views == [(0, 32), (32, 64)]
        assert not bundle.arrays["own_dense"][:, 32:].any()
        assert not bundle.arrays["own_sparse"][:, :32].any()


def test_test_labels_affect_only_the_metrics_and_the_audit(classifier):
    graph = make_node_graph()
    for node in graph.nodes:
        if node.split == "test":
            node.label = "other" if node.label == "ash" else "ash"
    relabeled, metrics = train_classifier(graph)
    original, _ = classifier()
    assert metrics.model.accuracy < 0.1
    assert relabeled.graph == original.graph
    assert relabeled.vocabularies == original.vocabularies
    assert relabeled.manifest.calibration == original.manifest.calibration
    relabeled_arrays, original_arrays = (
        {name: array for name, array in bundle.arrays.items() if "audit" not in name}
        for bundle in (relabeled, original)
    )
    np.testing.assert_equal(relabeled_arrays, original_arrays)


def test_tuning_never_reads_a_test_label(monkeypatch):
    """The mocked `monotonic` counts its calls, so both searches run the same trials."""
    graph = make_node_graph()
    settings = []
    for _ in range(2):
        monkeypatch.setattr("hyperset_training.tuner.monotonic", count().__next__)
        run = TrainingRun.from_seed(0, Device.CPU)
        fit = pipeline.train_classifier(graph, ClassifierConfig(epochs=8), run, tuning_minutes=0.15)
        settings.append(fit.settings)
        for node in graph.nodes:
            node.label = "ash" if node.split == "test" else node.label
    assert settings[0].tuning.trials > 2
    assert settings[0] == settings[1]


def test_graph_too_large_for_full_batch_members_trains_and_predicts(monkeypatch):
    monkeypatch.setattr("hyperset_training.dhgnn.config.MAX_PROPAGATION_LINKS", 10)
    monkeypatch.setattr("hyperset_training.dhgnn.member_trainers.tabular_mlp.CHUNK_SIZE", 50)
    bundle, metrics = train_classifier(make_node_graph())
    assert set(bundle.manifest.settings.branches) == {"table", "features alone"}
    assert metrics.model.accuracy > 0.95
    predictions = Classifier(bundle, Device.CPU).predict({"nodes": make_new_node_queries(70)})
    is_correct = [
        prediction["label"] == CLASSES[index % 3] for index, prediction in enumerate(predictions)
    ]
    assert np.mean(is_correct) > 0.9


def test_balanced_weights_increase_recall_of_a_rare_class():
    rng = np.random.default_rng(0)
    nodes = [
        Node(
            str(index), str(label), None, to_features({"v": (rng.normal(size=2) + label).tolist()})
        )
        for index, label in enumerate([1] * 200 + [0] * 1_800)
    ]
    graph = NodeHypergraph(nodes, NO_EDGES, Ragged.from_rows([]), [])
    _, unweighted = train_classifier(graph, "static", refit=False, balanced=False)
    _, balanced = train_classifier(graph, "static", refit=False, balanced=True)
    assert balanced.model.recalls["1"] > 0.6
    assert unweighted.model.recalls["1"] < 0.4


def test_group_column_is_excluded_from_features():
    shops = np.arange(400) % 40
    columns = {"size": shops % 2 + np.random.default_rng(0).normal(size=400) / 4}
    columns["shop"] = [f"s{shop}" for shop in shops]
    graph = make_tabular_graph(columns, shops % 2, column_types={"shop": ColumnType.CATEGORICAL})
    for node in graph.nodes:
        node.split = None
    fit = pipeline.train_classifier(
        graph, ClassifierConfig(epochs=8), TrainingRun.from_seed(0, Device.CPU), by_group="shop"
    )
    nodes = [{"features": {"size": 0.5, "shop": shop}} for shop in ("s0", "s1")]
    even, odd = Classifier(fit.bundle, Device.CPU).predict({"nodes": nodes})
    assert even["probabilities"] == pytest.approx(odd["probabilities"], abs=1e-6)
    assert fit.metrics.model.accuracy > 0.9


def test_random_edges_do_not_reduce_accuracy():
    graph = make_node_graph(600, edges=False, hyperedges=False)
    endpoints = np.sort(np.random.default_rng(0).integers(600, size=(4_000, 2)))
    _, metrics = train_classifier(
        replace(graph, edges=np.unique(endpoints[endpoints[:, 0] < endpoints[:, 1]], axis=0))
    )
    assert metrics.model.accuracy > metrics.logistic_regression.accuracy - 0.02


def test_random_labels_are_reported_as_weak():
    graph = make_node_graph()
    rng = np.random.default_rng(0)
    for node in graph.nodes:
        node.label = str(rng.choice(CLASSES))
    assert train_classifier(graph, "static")[1].weak


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("vector", [[0, 0], [0.1] * 20])
def test_degenerate_graph_trains(preset, vector):
    """Fewer nodes than k or hyperedges, constant features, a class of one, and an isolated node."""
    nodes = [
        Node(str(index), label, None, to_features({"v": vector}))
        for index, label in enumerate("aaabbbc")
    ]
    hyperedges = [[0], [0, 1, 2], [0, 1, 2], *[[3, 4, 5]] * 7]
    graph = NodeHypergraph(
        [*nodes, Node("isolated")],
        np.array([[0, 1]]),
        Ragged.from_rows(hyperedges),
        [None] * len(hyperedges),
    )
    bundle, metrics = train_classifier(graph, preset, epochs=12, neighbours=12)
    assert metrics.refitted
    queries = [{"id": "0"}, {"id": "3"}, {"features": {"v": vector}}, {"id": "isolated"}]
    *predictions, isolated = Classifier(bundle, Device.CPU).predict({"nodes": queries})
    totals = [sum(prediction["probabilities"].values()) for prediction in predictions]
    assert totals == pytest.approx([1] * 3)
    assert isolated["label"] is None


def test_one_outlier_does_not_distort_column_scaling():
    nodes = [Node("", features=to_features({"v": [value]})) for value in [*range(100), 1e9]]
    graph = NodeHypergraph(nodes, NO_EDGES, Ragged.from_rows([]), [])
    low, high = FittedFeatures(graph).encoded.dense[[10, 90], 0]
    assert high - low == pytest.approx(80 / np.std(range(100)), rel=0.03)


@pytest.mark.parametrize("node_count", [0, 30])
def test_graph_without_features_or_links_is_rejected(node_count):
    with pytest.raises(InputError, match="no features, edges or hyperedges"):
        train_classifier(make_node_graph(node_count, features=False, edges=False, hyperedges=False))


@pytest.mark.gpu
@pytest.mark.parametrize("preset", list(NodePreset))
def test_classifier_trains_on_cuda(preset):
    assert train_classifier(make_node_graph(), preset, device=Device.CUDA)[1].model.accuracy > 0.9
