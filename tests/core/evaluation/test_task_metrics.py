"""The metrics of the multilabel and regression tasks, and the positive class."""

from itertools import permutations

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as reference

from hyperset_core.errors import InputError
from hyperset_core.evaluation.metrics import compute_node_metrics
from hyperset_core.evaluation.multilabel_metrics import (
    compute_multilabel_metrics,
    compute_multilabel_null_error,
)
from hyperset_core.evaluation.node_evaluators import create_evaluator
from hyperset_core.evaluation.regression_metrics import compute_regression_metrics

LABEL_NAMES = ["a", "b", "c"]
THRESHOLDS = np.array([0.3, 0.5, 0.6])


def sample_multilabel(rng, node_count=300):
    """Return calibrated probabilities, with ties, and their targets."""
    probabilities = rng.integers(0, 11, (node_count, 3)) / 10
    return probabilities, (rng.random((node_count, 3)) < probabilities).astype(np.float32)


def sample_regression(rng, node_count=300):
    values = rng.normal(size=node_count)
    outputs = values[:, None] + [0, -1.645, 1.645]
    return outputs, (values + rng.normal(size=node_count))[:, None]


def test_multilabel_metrics_match_scikit_learn():
    probabilities, targets = sample_multilabel(np.random.default_rng(0))
    metrics = compute_multilabel_metrics(probabilities, targets, LABEL_NAMES, THRESHOLDS)
    predictions = probabilities >= THRESHOLDS
    row = metrics.labels["b"]
    assert [
        metrics.mean_average_precision,
        metrics.auc,
        metrics.micro_f1,
        metrics.macro_f1,
        row.precision,
        row.recall,
    ] == pytest.approx(
        [
            reference.average_precision_score(targets, probabilities),
            reference.roc_auc_score(targets, probabilities),
            reference.f1_score(targets, predictions, average="micro"),
            reference.f1_score(targets, predictions, average="macro"),
            reference.precision_score(targets[:, 1], predictions[:, 1]),
            reference.recall_score(targets[:, 1], predictions[:, 1]),
        ]
    )


def test_multilabel_metrics_omit_undefined_labels():
    probabilities = np.array([[0.9, 0.9, 0.1], [np.nan] * 3])
    targets = np.array([[1, 0, 0], [1, 0, 0]], np.float32)
    metrics = compute_multilabel_metrics(probabilities, targets, LABEL_NAMES, THRESHOLDS)
    assert (list(metrics.labels), metrics.auc, metrics.labels["a"].recall) == (["a"], None, 0.5)
    assert metrics.micro_f1 == 0.5  # 1 true positive, 1 false positive and 1 false negative


def test_multilabel_null_error_matches_all_permutations():
    probabilities, _ = sample_multilabel(np.random.default_rng(0), 5)
    targets = np.array([[1, 1, 0], [1, 1, 1], [0, 0, 0], [0, 1, 0], [0, 0, 0]], np.float32)
    aucs = [
        compute_multilabel_metrics(probabilities, np.array(rows), LABEL_NAMES, THRESHOLDS).auc
        for rows in permutations(targets)
    ]
    assert compute_multilabel_null_error(probabilities, targets) == pytest.approx(np.std(aucs))


def test_regression_metrics_match_hand_calculation():
    outputs = np.array([[1, 0, 2], [4, 3, 5], [np.nan] * 3, [7, 3, 8]])
    targets = np.array([[2], [6], [1], [7]], np.float32)
    metrics = compute_regression_metrics(outputs, targets)
    # The missing value is 4, so the errors are 1, 2, 3 and 0. The labels' sum of squares is 26.
    assert (metrics.r2, metrics.mae, metrics.rmse) == pytest.approx((1 - 14 / 26, 1.5, 3.5**0.5))
    assert (metrics.interval_coverage, metrics.interval_width) == (0.5, 3)
    expected_correlation = stats.spearmanr([1, 4, 4, 7], targets[:, 0]).statistic
    assert metrics.rank_correlation == pytest.approx(expected_correlation)
    assert compute_regression_metrics(outputs, np.ones((4, 1))).estimates.keys() == {"R²"}


def test_standard_errors_match_the_spread_of_repeated_samples():
    rng = np.random.default_rng(0)
    samples = [
        compute_regression_metrics(*sample_regression(rng)).estimates
        | compute_multilabel_metrics(*sample_multilabel(rng), LABEL_NAMES, THRESHOLDS).estimates
        for _ in range(100)
    ]
    for name in ("R²", "rank correlation", "mAP", "AUC"):
        spread = np.std([sample[name].value for sample in samples])
        assert np.mean([sample[name].error for sample in samples]) == pytest.approx(spread, 0.25)


def test_positive_class_does_not_depend_on_class_sizes():
    scores = np.array([0.9, 0.8, 0.7, 0.1])
    probabilities = np.column_stack([1 - scores, scores])
    classes = np.array([1, 0, 1, 1])
    assert compute_node_metrics(probabilities, classes, ["no", "yes"]).rare_class == "no"
    metrics = compute_node_metrics(probabilities, classes, ["no", "yes"], "yes")
    assert (metrics.rare_class, metrics.thresholds[0].precision) == ("yes", 0.75)
    assert metrics.average_precision == pytest.approx((1 + 2 / 3 + 3 / 4) / 3)


@pytest.mark.parametrize(
    ("task", "label"),
    [
        ("multiclass", ["a"]),
        ("multilabel", "a"),
        *(("regression", label) for label in ("a", True, [1], "nan", 1e300)),
    ],
)
def test_label_of_another_task_is_rejected(task, label):
    with pytest.raises(InputError, match=rf"nodes\[3\]\.label: A {task} model needs"):
        create_evaluator(task, LABEL_NAMES).format_request_label(label, "nodes[3].label")
