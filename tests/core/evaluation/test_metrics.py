import numpy as np
import pytest
from sklearn.metrics import f1_score, roc_auc_score

from hyperset_core.evaluation.metrics import compute_node_metrics, compute_pair_metrics


def test_pair_metrics_match_expected_values():
    metrics = compute_pair_metrics(
        np.array([0.95, np.nan, 0.75, 0.15]), np.array([True, True, False, False])
    )
    assert metrics.auc == 0.75
    assert metrics.auc_error == pytest.approx(0.25)
    assert metrics.average_precision == pytest.approx((1 + 2 / 3) / 2)
    assert metrics.calibration_error == pytest.approx((0.05 + 0.5 + 0.75 + 0.15) / 4)
    assert metrics.coverage == 0.5


def test_node_metrics_match_expected_values():
    probabilities = np.array([[0.95, 0.05], [0.95, 0.05], [0.25, 0.75], [0.25, 0.75], [np.nan] * 2])
    metrics = compute_node_metrics(probabilities, np.array([0, 1, 1, -1, 0]), ["a", "b"])
    assert (metrics.accuracy, metrics.recalls) == (0.4, {"a": 0.5, "b": 0.5})
    expected = f1_score([0, 1, 1, -1, 0], [0, 0, 1, 1, -2], labels=[0, 1], average="macro")
    assert metrics.macro_f1 == pytest.approx(expected)
    assert metrics.calibration_error == pytest.approx((0.45 + 0.25) / 2)


def test_node_auc_matches_scikit_learn_weighted_one_vs_rest_auc():
    rng = np.random.default_rng(0)
    probabilities = rng.dirichlet([1, 1, 3], 200)
    classes = rng.multinomial(1, probabilities).argmax(1)
    expected = roc_auc_score(classes, probabilities, multi_class="ovr", average="weighted")
    assert compute_node_metrics(probabilities, classes, list("abc")).auc == pytest.approx(expected)
