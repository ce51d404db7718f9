"""Synthetic data in which a single signal determines the class."""

import numpy as np
import pytest

from hyperset_core.errors import InputError
from hyperset_core.inference.audit import iterate_audit_examples
from hyperset_core.inference.dhgnn.classifier import Classifier
from hyperset_core.operations import OPERATIONS
from hyperset_core.options import ColumnType, Device
from hyperset_training.dhgnn import pipeline
from hyperset_training.dhgnn.config import ClassifierConfig
from hyperset_training.report.verdict import build_verdict
from hyperset_training.run import TrainingRun
from tests.synthetic_graphs import make_tabular_graph, train_classifier


def predict_labels(model, queries):
    return [prediction["label"] for prediction in model.predict({"nodes": queries})]


@pytest.mark.parametrize("signal", ["weight", "type", "direction"])
def test_classifier_uses_edge_attribute(signal):
    """Each labeled node has a neighbor with x = -1 and one with x = 1.

    The neighbor whose edge is marked by the `signal` attribute determines the class.
    """
    rng = np.random.default_rng(0)
    labeled_count = 400
    labels = rng.integers(2, size=labeled_count)
    pair_starts = labeled_count + 2 * rng.integers(20, size=(labeled_count, 2))
    neighbors = pair_starts + np.column_stack([labels, 1 - labels])
    edges = np.column_stack([np.arange(labeled_count).repeat(2), neighbors.ravel()])
    is_marked = np.tile([1, 0], labeled_count)
    edges = np.where(is_marked[:, None], edges, edges[:, ::-1])
    edge_attributes = {
        "weight": {"weights": 1.0 + 9 * is_marked},
        "type": {"types": is_marked, "type_names": ["knows", "pays"]},
        "direction": {"is_directed": True},
    }[signal]
    marked_value, unmarked_value = {
        "weight": (10, 1),
        "type": ("pays", "knows"),
        "direction": ("out", "in"),
    }[signal]

    def train_with_attributes(**attributes):
        columns = {"x": [0.0] * labeled_count + [-1.0, 1.0] * 20}
        graph = make_tabular_graph(columns, [*labels, *[0] * 40], edges, **attributes)
        for node in graph.nodes[labeled_count:]:
            node.label = None
        return train_classifier(graph)

    bundle, metrics = train_with_attributes(**edge_attributes)
    assert metrics.model.accuracy > 0.97
    if signal == "weight":
        _, control_metrics = train_with_attributes()
        assert control_metrics.model.accuracy < 0.65
    model = Classifier(bundle, Device.CPU)
    low_id = f"n{labeled_count}"
    high_id = f"n{labeled_count + 1}"
    queries = [
        {
            "features": {"x": 0},
            "neighbors": [
                {"id": marked_id, signal: marked_value},
                {"id": unmarked_id, signal: unmarked_value},
            ],
        }
        for marked_id, unmarked_id in ((low_id, high_id), (high_id, low_id))
    ]
    assert predict_labels(model, queries) == ["0", "1"]
    if signal == "type":
        with pytest.raises(InputError, match=r"edge types are: knows, pays\. Not 'owes'"):
            model.predict({"nodes": [{"neighbors": [{"id": low_id, "type": "owes"}]}]})


@pytest.fixture(scope="module")
def fraud_fit():
    """5% of the nodes are fraud, in a narrow range of amounts. No probability exceeds 0.5."""
    rng = np.random.default_rng(0)
    amount = rng.lognormal(4, 1, 8_000)
    noise = rng.normal(size=8_000)
    is_fraud = rng.random(8_000) < np.where((amount > 60) & (amount < 80), 0.38, 0.008)
    labels = np.where(is_fraud, "fraud", "fine")
    graph = make_tabular_graph({"amount": amount, "noise": noise}, labels)
    run = TrainingRun.from_seed(0, Device.CPU)
    return pipeline.train_classifier(graph, ClassifierConfig(), run)


def test_rare_class_is_evaluated_by_auc_and_keeps_its_base_rate(fraud_fit):
    metrics = fraud_fit.metrics
    assert metrics.model.auc > max(0.85, metrics.boosted_trees.auc - 0.02)
    assert metrics.logistic_regression.auc < 0.7
    assert metrics.model.accuracy < metrics.commonest_class + 0.005
    verdict = build_verdict(fraud_fit)
    assert "Do not rely" not in verdict.headline
    assert verdict.warnings == []
    probabilities = fraud_fit.details.outputs["model"][:, 1]
    is_positive = fraud_fit.details.targets == 1
    assert probabilities.mean() == pytest.approx(is_positive.mean(), abs=0.01)
    [row] = (row for row in metrics.model.thresholds if row.threshold == 0.1)
    is_flagged = probabilities >= 0.1
    assert metrics.model.rare_class == "fraud"
    assert row.flagged == is_flagged.sum()
    assert row.precision == pytest.approx(is_positive[is_flagged].mean())
    assert row.recall == pytest.approx(is_flagged[is_positive].mean())


def test_explanation_ranks_the_informative_column_first(fraud_fit):
    model = Classifier(fraud_fit.bundle, Device.CPU)
    request = {"node": {"features": {"amount": 70, "noise": 1}}}
    explanation = OPERATIONS["explain_node"].execute(model, request)
    ablated_features = {"amount": float(model.arrays["numeric_centres"][0]), "noise": 1.0}
    [ablated] = model.predict({"nodes": [{"features": ablated_features}]})
    label = explanation["label"]
    expected_effect = explanation["probabilities"][label] - ablated["probabilities"][label]
    top_feature = explanation["features"][0]
    assert top_feature["name"] == "amount"
    assert top_feature["effect"] == pytest.approx(expected_effect, abs=1e-5)
    assert explanation["neighbors"] == explanation["hyperedges"] == []
    assert len(explanation["similar"]) == 5


def test_audit_ranks_corrupted_labels_first():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=600)
    columns = {f"x{label}": rng.normal(np.where(labels == label, 4, 0)) for label in range(3)}
    labels[:20] = (labels[:20] + 1) % 3
    bundle, _ = train_classifier(make_tabular_graph(columns, labels))
    rows = list(iterate_audit_examples(Classifier(bundle, Device.CPU)))
    assert len(rows) == 600
    corrupted_ids = {f"n{index}" for index in range(20)}
    assert len({row["id"] for row in rows[:20]} & corrupted_ids) >= 18
    assert all(row["prediction"] != row["label"] for row in rows[:15])


def test_sentence_embeddings_generalize_to_unseen_words():
    words_by_topic = {
        "animal": "dog cat horse sheep goat rabbit tiger lion wolf fox "
        "bear deer otter mouse camel zebra",
        "tool": "hammer saw drill wrench chisel pliers spade axe "
        "screwdriver clamp shovel rake file lathe crowbar mallet",
    }
    rows = [
        (f"It is about the {word} again", topic)
        for topic, words in words_by_topic.items()
        for word in words.split()
    ]
    texts, labels = zip(*rows, strict=True)
    graph = make_tabular_graph({"note": texts}, labels, column_types={"note": ColumnType.TEXT})
    run = TrainingRun.from_seed(0, Device.CPU)
    fit = pipeline.train_classifier(
        graph, ClassifierConfig(), run, text_encoder="Xenova/all-MiniLM-L6-v2"
    )
    assert fit.settings.text_encoder.startswith("Xenova/all-MiniLM-L6-v2@")
    assert fit.notes == []
    model = Classifier(fit.bundle, Device.CPU)
    queries = [
        {"features": {"note": f"It is about the {word} again"}} for word in ("giraffe", "trowel")
    ]
    assert predict_labels(model, queries) == ["animal", "tool"]
    explanation = OPERATIONS["explain_node"].execute(model, {"node": queries[0]})
    word_effects = [row for row in explanation["features"] if row["word"]]
    assert word_effects[0]["word"] == "giraffe"
    assert word_effects[0]["effect"] > 0
