"""Calibration of logits into probabilities."""

from collections.abc import Callable

import numpy as np
from scipy import special
from scipy.optimize import minimize, minimize_scalar

from hyperset_core.bundle.manifest import Calibration
from hyperset_core.data.hypergraph import Pairs
from hyperset_core.data.ragged import Bools, Floats, Ints
from hyperset_core.evaluation.metrics import compute_balanced_weights, compute_pair_metrics
from hyperset_core.evaluation.negatives import NegativeSampler
from hyperset_training.catsetmat.splits import VALIDATION_FRACTION, split_tail

MAX_TIMED_CORRECTION_SCALE = 1.5
RANK_SCALE_PENALTY = 20  # weight of the squared distance from a scale of 1


def fit_platt_scaling(
    logits: Floats, labels: Bools, smooth_targets: bool = True, max_scale: float | None = None
) -> Calibration:
    """Return the Platt scaling of `logits` for equal class priors, shrunk toward the identity.

    Examples with a NaN logit count toward the class weights, and are then excluded.
    `smooth_targets` replaces the 0 and 1 of `labels` by Platt's smoothed targets. `max_scale`
    bounds the scale.
    """
    is_scored = ~np.isnan(logits)
    weights = compute_balanced_weights(labels)[is_scored].astype(float)
    logits = logits[is_scored].astype(float)
    labels = labels[is_scored]
    if labels.all() or not labels.any():
        return Calibration()
    positive_count = labels.sum()
    negative_count = (~labels).sum()
    weights /= weights.sum()
    if smooth_targets:
        denominator = positive_count + 2
        targets = np.where(labels, (positive_count + 1) / denominator, 1 / denominator)
    else:
        targets = labels.astype(float)

    def compute_loss(parameters: Floats) -> float:
        scaled_logits = parameters[0] * logits + parameters[1]
        return weights @ (np.logaddexp(0, scaled_logits) - targets * scaled_logits)

    identity = np.array([1.0, 0.0])
    optimum = minimize(compute_loss, identity, bounds=[(0.01, max_scale), (None, None)]).x
    # James-Stein shrinkage: with two parameters, the likelihood ratio statistic has a mean of 2
    # under the null hypothesis that the identity is correct.
    loss_reduction = compute_loss(identity) - compute_loss(optimum)
    statistic = 2 * loss_reduction * 4 / (1 / positive_count + 1 / negative_count)
    scale, shift = identity + (1 - 2 / max(statistic, 2)) * (optimum - identity)
    return Calibration(scale=scale, shift=shift)


def refit_calibration(
    calibration: Calibration, calibrated_logits: Floats, labels: Bools, is_timed: bool = False
) -> Calibration:
    """Return `calibration` composed with a Platt scaling of its outputs, `calibrated_logits`.

    The targets are not smoothed: a second smoothing would make a confident model underconfident.
    With `is_timed`, the examples are from one period. If nothing changed in it, their classes can
    be separable, unlike the next period's, so the correction's scale is bounded.
    """
    max_scale = MAX_TIMED_CORRECTION_SCALE if is_timed else None
    correction = fit_platt_scaling(
        calibrated_logits, labels, smooth_targets=False, max_scale=max_scale
    )
    return Calibration(
        scale=correction.scale * calibration.scale,
        shift=correction.scale * calibration.shift + correction.shift,
    )


def fit_rank_scale(logits: Floats) -> float:
    """Return the inverse softmax temperature for `logits` [queries, candidates].

    The positive candidate of each query must be in column 0.
    """

    def compute_loss(scale: float) -> float:
        log_likelihood = special.log_softmax(scale * logits, 1)[:, 0].sum()
        return RANK_SCALE_PENALTY * (scale - 1) ** 2 - log_likelihood

    return float(minimize_scalar(compute_loss, bounds=(0.05, 3)).x)


def compute_probabilities(logits: Floats, calibration: Calibration) -> Floats:
    """Return sigmoid(scale * `logits` + shift), with the parameters of `calibration`."""
    return special.expit(calibration.scale * logits.astype(float) + calibration.shift)


def compute_calibrated_auc(logits: Floats, labels: Bools) -> float:
    """Return the AUC of `logits` after a Platt scaling fitted on them and `labels`.

    The scaling keeps the order of the scored examples, but sets the rank of those with NaN.
    """
    probabilities = compute_probabilities(logits, fit_platt_scaling(logits, labels))
    return compute_pair_metrics(probabilities, labels).auc


def calibrate_baseline(
    sampler: NegativeSampler,
    train_indices: Ints,
    score_pairs: Callable[[Ints, Pairs], Floats],
    times: Floats | None = None,
) -> Callable[[Pairs], Floats]:
    """Return a function from pairs to the probabilities of a baseline fitted on `train_indices`.

    `score_pairs(indices, queries)` returns the raw scores of `queries` after a fit on `indices`.
    The calibration is fitted on a validation split of `train_indices`, with `sampler`'s negatives.
    With `times` [pairs], that split is the latest pairs.
    """
    fit_indices, validation_indices = split_tail(train_indices, VALIDATION_FRACTION, times)
    validation = sampler.sample_examples(validation_indices)
    calibration = fit_platt_scaling(score_pairs(fit_indices, validation.pairs), validation.labels)
    return lambda queries: compute_probabilities(score_pairs(train_indices, queries), calibration)
