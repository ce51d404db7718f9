"""The multilabel and regression objectives: calibration, thresholds and intervals."""

import numpy as np
import pytest
import torch
from scipy import special

from hyperset_core.errors import InputError
from hyperset_core.options import Task
from hyperset_training.dhgnn.objectives.factory import create_objective
from hyperset_training.dhgnn.objectives.multilabel import MultilabelObjective, tune_thresholds
from hyperset_training.dhgnn.objectives.regression import RegressionObjective

TARGET_FUNCTIONS = {
    "normal": lambda values: 1e6 + 1e4 * values,
    "right-skewed": np.exp,
    "left-skewed": lambda values: 100 - np.exp(values),
    "outliers": lambda values: np.where(np.arange(len(values)) % 53 == 0, 9_999, values),
}


def fit_regression(target_function, node_count=6_000):
    """Return the targets and predictions of the half of the nodes that calibration did not see.

    The only member predicts a signal that explains 80% of the variance before `target_function`.
    """
    rng = np.random.default_rng(0)
    signals = rng.normal(size=node_count)
    values = target_function(signals + 0.5 * rng.normal(size=node_count))
    targets = values[:, None].astype(np.float32)
    half = node_count // 2
    objective = RegressionObjective(targets[:half])
    logits = signals[:, None, None].astype(np.float32)
    calibration = objective.fit_calibration(logits[:half], targets[:half])
    return values[half:], calibration.compute_predictions(logits[half:])


@pytest.mark.parametrize("distribution", TARGET_FUNCTIONS)
def test_intervals_cover_new_nodes(distribution):
    targets, predictions = fit_regression(TARGET_FUNCTIONS[distribution])
    values, lower_bounds, upper_bounds = predictions.T
    assert ((lower_bounds <= values) & (values <= upper_bounds)).all()
    is_covered = (lower_bounds <= targets) & (targets <= upper_bounds)
    assert is_covered.mean() == pytest.approx(0.91, abs=0.02)


def test_skewed_targets_get_their_mean_and_intervals_that_grow_with_the_value():
    targets, predictions = fit_regression(np.exp)
    values, lower_bounds, upper_bounds = predictions.T
    assert values.mean() == pytest.approx(targets.mean(), rel=0.04)
    is_covered = (lower_bounds <= targets) & (targets <= upper_bounds)
    assert is_covered[values > np.quantile(values, 0.8)].mean() == pytest.approx(0.9, abs=0.05)


def test_outliers_do_not_affect_other_predictions():
    targets, predictions = fit_regression(TARGET_FUNCTIONS["outliers"])
    errors = (targets - predictions[:, 0])[targets < 9_999]
    assert np.sqrt(np.square(errors).mean()) == pytest.approx(0.5, abs=0.05)


def test_transfer_preserves_the_values_and_intervals_of_rescaled_logits():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(400, 2, 1))
    targets = np.exp(logits.sum(1) / 2 + rng.normal(size=(400, 1)) / 4)
    calibration = RegressionObjective(targets).fit_calibration(logits, targets)
    logits_after_refit = logits * [[3], [0.5]] + 2
    transferred = calibration.transfer_calibration(logits, logits_after_refit)
    expected = calibration.compute_predictions(logits)
    assert transferred.compute_predictions(logits_after_refit) == pytest.approx(
        expected, rel=0.01, abs=0.001
    )


def test_multilabel_calibration_recovers_each_probability():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(8_000, 1, 3))
    expected = special.expit(2 * logits[:, 0] + [0, -2, -4])
    targets = (rng.random(expected.shape) < expected).astype(np.float32)
    calibration = MultilabelObjective(targets).fit_calibration(logits, targets)
    assert calibration.compute_predictions(logits) == pytest.approx(expected, abs=0.04)


def test_multilabel_loss_sums_the_binary_cross_entropies():
    targets = np.array([[1, 0]], np.float32)
    logits = torch.tensor([[np.log(3), 0]])
    [loss] = MultilabelObjective(targets).compute_losses(logits, torch.as_tensor(targets))
    assert loss.item() == pytest.approx(-np.log(0.75 * 0.5))


def test_a_rare_labels_threshold_is_shrunk_toward_the_shared_one():
    """Labels 0 and 1 separate at 0.7 and 0.3. Label 2 has no positive."""
    targets = np.zeros((1_000, 3), np.float32)
    targets[:500, 0] = 1
    targets[:10, 1] = 1
    probabilities = np.array([0.69, 0.29, 0]) + 0.02 * targets
    assert tune_thresholds(probabilities, targets) == pytest.approx([0.7, 0.5, 0.7])


@pytest.mark.parametrize("task", [Task.MULTILABEL, Task.REGRESSION])
def test_balanced_class_weights_need_the_multiclass_task(task):
    with pytest.raises(InputError, match="only to the multiclass task"):
        create_objective(task, np.eye(2, dtype=np.float32), 2, balanced=True)
