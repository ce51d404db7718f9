"""Class priors, and the calibration of an ensemble."""

import numpy as np
import pytest
from scipy import special

from hyperset_training.dhgnn.objectives.multiclass import (
    SoftmaxCalibration,
    compute_class_prior,
    fit_ensemble_calibration,
)

UNIFORM_BINARY_PRIOR = np.array([0.5, 0.5])


def test_class_prior_removes_only_imbalance_within_sampling_noise():
    assert compute_class_prior(np.array([1, 4, 7]), balanced=False) == pytest.approx([1 / 3] * 3)
    class_sizes = np.array([1_900, 100])
    prior = compute_class_prior(class_sizes, balanced=False)
    assert prior == pytest.approx([0.95, 0.05], abs=0.005)
    assert compute_class_prior(class_sizes, balanced=True) == pytest.approx([0.5, 0.5])


def test_calibration_recovers_member_weights():
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(8_000, 3, 4))
    true_weights = [0.3, 1.5, 0]
    classes = rng.multinomial(1, special.softmax(true_weights @ logits, 1)).argmax(1)
    calibration = fit_ensemble_calibration(logits, classes, False, np.full(4, 0.25))
    assert calibration.weights == pytest.approx(true_weights, abs=0.06)


def test_calibration_recovers_the_base_rate():
    """The member was trained with a uniform prior, and 5% of the nodes are of class 1."""
    rng = np.random.default_rng(0)
    classes = (rng.random(4_000) < 0.05).astype(int)
    logits = np.outer(rng.normal(classes - 0.5), [0, 1])[:, None]
    calibration = fit_ensemble_calibration(logits, classes, False, UNIFORM_BINARY_PRIOR)
    predicted_rate = calibration.compute_predictions(logits)[:, 1].mean()
    assert predicted_rate == pytest.approx(classes.mean(), abs=0.003)


def test_few_correct_predictions_give_bounded_confidence():
    classes = np.arange(6) % 2
    logits = 20 * np.eye(2)[classes][:, None]
    calibration = fit_ensemble_calibration(logits, classes, False, UNIFORM_BINARY_PRIOR)
    confidences = calibration.compute_predictions(logits).max(1)
    assert confidences == pytest.approx([6.5 / 7] * 6, abs=0.01)


def test_transfer_preserves_probabilities_of_scaled_and_shifted_logits():
    logits_before_refit = np.random.default_rng(0).normal(size=(500, 2, 3))
    logits_after_refit = logits_before_refit * [[3], [0.5]] + [2, 0, -1]
    calibration = SoftmaxCalibration(np.array([0.7, 0.4]), np.array([1.0, 0, -2]))
    transferred = calibration.transfer_calibration(logits_before_refit, logits_after_refit)
    expected = calibration.compute_predictions(logits_before_refit)
    actual = transferred.compute_predictions(logits_after_refit)
    assert actual == pytest.approx(expected, abs=2e-3)
