"""The objective for any number of labels per node."""

import numpy as np
import torch.nn.functional as F
from scipy import special
from torch import Tensor, nn

from hyperset_core.data.ragged import Floats
from hyperset_core.options import Task
from hyperset_core.tasks.base import Targets
from hyperset_training.dhgnn.calibration import (
    TEMPERATURES,
    EnsembleCalibration,
    Float64s,
    fit_member_weights,
    smooth_targets,
)
from hyperset_training.dhgnn.models.heads import SigmoidHead
from hyperset_training.dhgnn.objectives.base import Objective

THRESHOLD_CANDIDATES = np.linspace(0.05, 0.95, 37)
# At this many held-out positives, a label's own threshold weighs as much as the shared one.
THRESHOLD_PRIOR_COUNT = 10


class SigmoidCalibration(EnsembleCalibration):
    def compute_predictions(self, logits: Floats) -> Floats:
        return special.expit(self.combine_logits(logits))

    def _compute_link_means(self, logits: Floats) -> Floats:
        return special.logit(self.compute_predictions(logits).mean(0).clip(1e-6, 1 - 1e-6))


class MultilabelObjective(Objective):
    """The binary cross-entropy, summed over the labels."""

    task = Task.MULTILABEL

    def __init__(self, targets: Targets) -> None:
        self.prior = (targets.sum(0, dtype=float) + 0.5) / (len(targets) + 1)
        self.initial_bias = special.logit(self.prior).astype(np.float32)

    def encode_labels(self, targets: Targets) -> Floats:
        return targets

    def compute_losses(self, logits: Tensor, label_inputs: Tensor) -> Tensor:
        return (F.softplus(logits) - logits * label_inputs).sum(-1)

    def compute_validation_score(self, logits: Floats, targets: Targets) -> float:
        """Return the mean log likelihood, at the best scale of the deviations from the prior."""
        deviations = logits - self.initial_bias
        losses = (
            _compute_cross_entropy(self.initial_bias + temperature * deviations, targets)
            for temperature in TEMPERATURES
        )
        return -min(losses) / len(targets)

    def compute_curve_metric(self, logits: Floats, targets: Targets) -> float:
        """Return the micro-averaged F1 score at the best threshold for all labels."""
        return float(_compute_f1_scores(special.expit(logits), targets)[1].max())

    def fit_calibration(
        self, logits: Floats, targets: Targets, default_member: int = 0
    ) -> SigmoidCalibration:
        smoothed_targets = smooth_targets(targets, self.prior)

        def compute_loss(combined_logits: Float64s) -> tuple[float, Float64s]:
            errors = special.expit(combined_logits) - smoothed_targets
            return _compute_cross_entropy(combined_logits, smoothed_targets), errors

        weights, bias, loss = fit_member_weights(
            logits, self.initial_bias, compute_loss, default_member
        )
        probabilities = SigmoidCalibration(weights, bias).compute_predictions(logits)
        return SigmoidCalibration(weights, bias, loss, tune_thresholds(probabilities, targets))

    def create_head(self) -> nn.Module:
        return SigmoidHead()


def tune_thresholds(probabilities: Floats, targets: Targets) -> Floats:
    """Return the threshold of `probabilities` [nodes, labels] that maximizes each label's F1.

    It is shrunk toward the best threshold for all labels, the more so the fewer positives
    `targets` has.
    """
    label_scores, micro_scores = _compute_f1_scores(probabilities, targets)
    positive_counts = targets.sum(0)
    weights = positive_counts / (positive_counts + THRESHOLD_PRIOR_COUNT)
    shared_threshold = _select_thresholds(micro_scores[:, None])
    thresholds = weights * _select_thresholds(label_scores) + (1 - weights) * shared_threshold
    return thresholds.astype(np.float32)


def _select_thresholds(scores: Floats) -> Floats:
    """Return the mean of the candidates that tie for the best `scores` [candidates, labels]."""
    is_best = scores == scores.max(0)
    return THRESHOLD_CANDIDATES @ is_best / is_best.sum(0)


def _compute_f1_scores(probabilities: Floats, targets: Targets) -> tuple[Floats, Floats]:
    """Return the F1 at each threshold candidate: [candidates, labels], and micro-averaged."""
    is_positive = targets > 0
    hit_counts = np.empty((len(THRESHOLD_CANDIDATES), targets.shape[1]))
    totals = np.empty_like(hit_counts)
    for index, threshold in enumerate(THRESHOLD_CANDIDATES):
        is_predicted = probabilities >= threshold
        hit_counts[index] = (is_predicted & is_positive).sum(0)
        totals[index] = is_predicted.sum(0)
    totals += is_positive.sum(0)
    return 2 * hit_counts / totals.clip(1), 2 * hit_counts.sum(1) / totals.sum(1).clip(1)


def _compute_cross_entropy(logits: Floats, targets: Floats) -> float:
    return float((np.logaddexp(0, logits) - logits * targets).sum(dtype=float))
