"""The objective for one class per node."""

import numpy as np
from scipy import special
from torch import Tensor, nn

from hyperset_core.data.ragged import Floats, Ints
from hyperset_core.evaluation.metrics import IMBALANCE_THRESHOLD
from hyperset_core.options import Task
from hyperset_core.tasks.base import Targets
from hyperset_training.dhgnn.calibration import (
    TEMPERATURES,
    EnsembleCalibration,
    Float64s,
    fit_member_weights,
    smooth_targets,
)
from hyperset_training.dhgnn.models.heads import SoftmaxHead
from hyperset_training.dhgnn.objectives.base import Objective

INVERSE_TEMPERATURE = 3  # of the consistency targets
MIN_PRIOR_RATIO = 0.75  # of a class's mean consistency target to its prior


class SoftmaxCalibration(EnsembleCalibration):
    def compute_predictions(self, logits: Floats) -> Floats:
        return special.softmax(self.combine_logits(logits), 1)

    def _compute_spreads(self, logits: Floats) -> Floats:
        return super()._compute_spreads(logits - logits.mean(2, keepdims=True))

    def _compute_link_means(self, logits: Floats) -> Floats:
        return np.log(self.compute_predictions(logits).mean(0) + 1e-6)


class MulticlassObjective(Objective):
    """Softmax cross-entropy. With `balanced`, all classes have the same total weight."""

    task = Task.MULTICLASS

    def __init__(self, targets: Targets, class_count: int, balanced: bool) -> None:
        self._balanced = balanced
        class_sizes = np.bincount(targets, minlength=class_count).clip(1)
        self.prior = compute_class_prior(class_sizes, balanced)
        self.initial_bias = np.log(self.prior).astype(np.float32)
        self._class_weights = (len(targets) * self.prior / class_sizes).astype(np.float32)

    def encode_labels(self, targets: Targets) -> Floats:
        return np.equal.outer(targets, np.arange(self.output_count)).astype(np.float32)

    def append_presence_column(self, label_inputs: Floats) -> Floats:
        return label_inputs  # a one-hot row is never 0

    def compute_sample_weights(self, targets: Targets) -> Floats:
        return self._class_weights.take(targets)

    def compute_losses(self, logits: Tensor, label_inputs: Tensor) -> Tensor:
        return -(logits.log_softmax(-1) * label_inputs).sum(-1)

    def compute_validation_score(self, logits: Floats, targets: Targets) -> float:
        return compute_validation_score(logits, targets, self._balanced)

    def compute_curve_metric(self, logits: Floats, targets: Targets) -> float:
        return float(np.mean(logits.argmax(1) == targets))

    def compute_consistency_targets(self, logits: Floats) -> Floats:
        """Return low-temperature probabilities of `logits` [nodes, classes].

        A class whose mean falls far below its prior is scaled up, or it would collapse to 0.
        """
        targets = special.softmax(INVERSE_TEMPERATURE * logits, 1)
        for _ in range(5):
            factors = MIN_PRIOR_RATIO * self.prior / (targets.mean(0) + 1e-6)
            targets *= np.maximum(1, factors).astype(np.float32)
            targets /= targets.sum(1, keepdims=True)
        return targets

    def fit_calibration(
        self, logits: Floats, targets: Targets, default_member: int = 0
    ) -> SoftmaxCalibration:
        return fit_ensemble_calibration(logits, targets, self._balanced, self.prior, default_member)

    def create_head(self) -> nn.Module:
        return SoftmaxHead()


def compute_sample_weights(classes: Ints, balanced: bool) -> Floats:
    """Return a weight for each label in `classes`, with a mean of 1.

    With `balanced`, all classes have the same total weight.
    """
    weights = 1 / np.bincount(classes)[classes] if balanced else np.ones(len(classes))
    return (weights / weights.mean()).astype(np.float32)


def compute_class_prior(class_sizes: Ints, balanced: bool) -> Floats:
    """Return each class's fraction of the training weight, which is uniform with `balanced`.

    Otherwise the fractions of `class_sizes` are shrunk toward uniform, as far as sampling noise
    could explain by a chi-squared test. Without that, a class that drew one label of forty would
    be absorbed by the neighboring classes.
    """
    mean_size = class_sizes.mean()
    shrinkage = 1
    if not balanced:
        critical_value = special.chdtri(len(class_sizes) - 1, 0.001)
        chi_squared = np.square(class_sizes - mean_size).sum() / mean_size
        shrinkage = critical_value / max(chi_squared, critical_value)
    return (class_sizes + shrinkage * (mean_size - class_sizes)) / class_sizes.sum()


def fit_ensemble_calibration(
    logits: Floats, classes: Ints, balanced: bool, class_prior: Floats, default_member: int = 0
) -> SoftmaxCalibration:
    """Return the result of `fit_member_weights` for the softmax cross-entropy.

    Args:
        logits: [nodes, members, classes].
        classes: [nodes], the true classes.
        balanced: Whether all classes have the same total weight.
        class_prior: [classes], the prior that the members were trained with.
        default_member: As in `fit_member_weights`.
    """
    sample_weights = compute_sample_weights(classes, balanced)
    targets = smooth_targets(np.eye(len(class_prior))[classes], class_prior)

    def compute_loss(combined_logits: Float64s) -> tuple[float, Float64s]:
        log_probabilities = special.log_softmax(combined_logits, 1)
        errors = (np.exp(log_probabilities) - targets) * sample_weights[:, None]
        return -sample_weights @ np.vecdot(log_probabilities, targets), errors

    return SoftmaxCalibration(
        *fit_member_weights(logits, np.log(class_prior), compute_loss, default_member)
    )


def compute_validation_score(logits: Floats, classes: Ints, balanced: bool) -> float:
    """Return a score of `logits` [nodes, classes] against the true `classes`. Higher is better.

    It is half the mean log likelihood at the best temperature. The accuracy is added where there
    are more than two classes, and they are not imbalanced or are weighted by `balanced`.
    """
    weights = compute_sample_weights(classes, balanced)
    label_count = len(classes)
    log_probabilities = special.log_softmax(TEMPERATURES[:, None, None] * logits, 2)
    log_likelihoods = log_probabilities[:, np.arange(label_count), classes]
    score = (log_likelihoods @ weights).max() / 2
    if logits.shape[1] > 2 and (
        balanced or np.bincount(classes).max() < IMBALANCE_THRESHOLD * label_count
    ):
        score = score + weights @ (logits.argmax(1) == classes)
    return float(score) / label_count
