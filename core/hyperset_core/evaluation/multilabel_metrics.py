"""The metrics of the multilabel task, in which a node has any number of labels."""

import math
from dataclasses import dataclass

import numpy as np

from hyperset_core.data.ragged import Bools, Floats
from hyperset_core.evaluation.metrics import (
    Estimate,
    compute_calibration_error,
    compute_placement_values,
)

RESAMPLE_COUNT = 50
MAX_RESAMPLED_CELLS = 500_000  # nodes times labels; errors are rescaled from a sample of that size
MIN_RESAMPLED_NODES = 2_000


@dataclass(frozen=True)
class LabelMetrics:
    """The metrics of one label. Precision, recall and F1 are at `threshold`."""

    nodes: int  # the number that have the label
    average_precision: float
    auc: float | None  # None if every node has the label
    threshold: float
    precision: float
    recall: float
    f1: float


@dataclass(frozen=True)
class MultilabelMetrics:
    """Macro averages are over the labels that occur. An `_error` is one standard error."""

    mean_average_precision: float
    mean_average_precision_error: float
    micro_f1: float
    micro_f1_error: float
    macro_f1: float
    macro_f1_error: float
    auc: float | None  # None if no label varies among the nodes
    auc_error: float | None
    calibration_error: float  # the mean over the labels
    labels: dict[str, LabelMetrics]

    @property
    def estimates(self) -> dict[str, Estimate]:
        """The mAP and, if defined, the macro AUC, with their standard errors."""
        mean_precision = Estimate(self.mean_average_precision, self.mean_average_precision_error)
        if self.auc is None:
            return {"mAP": mean_precision}
        return {"mAP": mean_precision, "AUC": Estimate(self.auc, self.auc_error or 0)}


def compute_multilabel_metrics(
    probabilities: Floats, targets: Floats, label_names: list[str], thresholds: Floats
) -> MultilabelMetrics:
    """Return the metrics of `probabilities` against the multi-hot `targets`, both [nodes, labels].

    A label is predicted where its probability is at least its entry of `thresholds`. A row of NaN
    is a missing prediction, and counts as probabilities of 0.
    """
    probabilities = np.nan_to_num(probabilities)
    label_mask = targets > 0
    predicted_mask = probabilities >= thresholds
    unit_weights = np.ones((1, len(targets)))
    label_values, summaries = _compute_weighted_metrics(
        probabilities, label_mask, predicted_mask, unit_weights
    )
    mean_precision, auc, macro_f1, micro_f1 = summaries[:, 0].tolist()
    errors = _estimate_standard_errors(probabilities, label_mask, predicted_mask).tolist()
    labels = {}
    calibration_errors = []
    for index in np.flatnonzero(label_mask.any(0)).tolist():
        average_precision, label_auc, f1 = label_values[:, 0, index].tolist()
        positive_count = int(label_mask[:, index].sum())
        true_positive_count = int((label_mask[:, index] & predicted_mask[:, index]).sum())
        labels[label_names[index]] = LabelMetrics(
            nodes=positive_count,
            average_precision=average_precision,
            auc=None if math.isnan(label_auc) else label_auc,
            threshold=float(thresholds[index]),
            precision=true_positive_count / max(1, int(predicted_mask[:, index].sum())),
            recall=true_positive_count / positive_count,
            f1=f1,
        )
        calibration_errors.append(
            compute_calibration_error(probabilities[:, index], label_mask[:, index])
        )
    return MultilabelMetrics(
        mean_average_precision=mean_precision if labels else 0.0,
        mean_average_precision_error=errors[0],
        micro_f1=micro_f1,
        micro_f1_error=errors[3],
        macro_f1=macro_f1 if labels else 0.0,
        macro_f1_error=errors[2],
        auc=None if math.isnan(auc) else auc,
        auc_error=None if math.isnan(auc) else errors[1],
        calibration_error=sum(calibration_errors) / max(1, len(labels)),
        labels=labels,
    )


def _estimate_standard_errors(
    probabilities: Floats, label_mask: Bools, predicted_mask: Bools
) -> Floats:
    """Return the standard errors of the mAP, macro AUC, macro F1 and micro F1.

    They come from a Bayesian bootstrap over the nodes, which preserves the correlation between
    labels and never drops a rare label. All arguments are [nodes, labels].
    """
    node_count, label_count = label_mask.shape
    rng = np.random.default_rng(0)
    sample_size = max(MIN_RESAMPLED_NODES, MAX_RESAMPLED_CELLS // label_count)
    rows = rng.permutation(node_count)[:sample_size]
    weights = rng.exponential(size=(RESAMPLE_COUNT, len(rows)))
    _, summaries = _compute_weighted_metrics(
        probabilities[rows], label_mask[rows], predicted_mask[rows], weights
    )
    return np.nan_to_num(summaries.std(1, ddof=1)) * math.sqrt(len(rows) / node_count)


def _compute_weighted_metrics(
    probabilities: Floats, label_mask: Bools, predicted_mask: Bools, weights: Floats
) -> tuple[Floats, Floats]:
    """Return per-label and summary metrics for each row of node `weights` [resamples, nodes].

    The first result is the average precision, AUC and F1, as [3, resamples, labels]. The second is
    their macro averages and the micro F1, as [4, resamples]. An undefined metric is NaN.
    """
    label_values = np.full((3, len(weights), label_mask.shape[1]), np.nan)
    f1_numerators = 2 * weights @ (label_mask & predicted_mask)
    f1_denominators = weights @ label_mask + weights @ predicted_mask
    for index in np.flatnonzero(label_mask.any(0)):
        label_values[:2, :, index] = _compute_weighted_ranking_metrics(
            probabilities[:, index], label_mask[:, index], weights
        )
        label_values[2, :, index] = f1_numerators[:, index] / f1_denominators[:, index]
    defined_counts = (~np.isnan(label_values)).sum(2)
    macro_values = np.nansum(label_values, 2) / np.where(defined_counts, defined_counts, np.nan)
    micro_f1 = f1_numerators.sum(1) / f1_denominators.sum(1).clip(1e-12)
    return label_values, np.vstack([macro_values, micro_f1])


def _compute_weighted_ranking_metrics(scores: Floats, labels: Bools, weights: Floats) -> Floats:
    """Return the average precision and AUC of `scores` for each row of `weights`, [2, resamples].

    `labels` must have a positive. The AUC is NaN if it has no negative.
    """
    order = np.argsort(-scores)
    sorted_keys = -scores[order]
    positive_keys = sorted_keys[labels[order]]
    positive_weights = weights[:, order[labels[order]]]
    negative_keys = sorted_keys[~labels[order]]
    positive_sums = np.cumulative_sum(positive_weights, axis=1, include_initial=True)
    negative_sums = np.cumulative_sum(
        weights[:, order[~labels[order]]], axis=1, include_initial=True
    )
    true_positives = positive_sums[:, positive_keys.searchsorted(positive_keys, "right")]
    false_positives = negative_sums[:, negative_keys.searchsorted(positive_keys, "right")]
    negatives_above = negative_sums[:, negative_keys.searchsorted(positive_keys)]
    precisions = true_positives / (true_positives + false_positives)
    negative_totals = negative_sums[:, -1:] if len(negative_keys) else np.nan
    placements = 1 - (false_positives + negatives_above) / (2 * negative_totals)
    return np.vecdot(np.stack([precisions, placements]), positive_weights) / positive_sums[:, -1]


def compute_multilabel_null_error(probabilities: Floats, targets: Floats) -> float:
    """Return the standard deviation of the macro AUC over all permutations of `targets`' rows.

    This is Hoeffding's combinatorial variance, which is exact with ties and correlated labels.
    """
    node_count = len(targets)
    label_sizes = (targets > 0).sum(0)
    indices = np.flatnonzero((label_sizes > 0) & (label_sizes < node_count))
    if not len(indices):
        return 0.0
    sizes = label_sizes[indices].astype(float)
    score_columns = np.nan_to_num(probabilities[:, indices]).T
    ranks = np.column_stack([compute_placement_values(column, column) for column in score_columns])
    terms = node_count * (ranks - 0.5) / (len(indices) * sizes * (node_count - sizes))
    centered_targets = (targets[:, indices] > 0) - sizes / node_count
    square_sum = np.sum((terms.T @ terms) * (centered_targets.T @ centered_targets))
    return math.sqrt(max(0, square_sum) / (node_count - 1))
