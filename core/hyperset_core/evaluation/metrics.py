"""Classification and calibration metrics, for pair scores and for node class probabilities."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from hyperset_core.data.ragged import Bools, Floats, Ints

IMBALANCE_THRESHOLD = 0.7  # the majority class fraction at which accuracy becomes uninformative
THRESHOLDS = (0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)  # on the rare class's probability
RELIABILITY_BIN_COUNT = 10
WEAK_ERROR_FRACTION = 2 / 3  # a weak model retains more than this of the trivial baseline's error


@dataclass(frozen=True)
class PairMetrics:
    auc: float
    auc_error: float  # one standard error
    average_precision: float
    calibration_error: float
    coverage: float  # the fraction of positive pairs that have a score


@dataclass(frozen=True)
class RankMetrics:
    """Where a left set's real partner comes, among it and other held-out right sets."""

    queries: int
    candidates: int
    hit_at_1: float
    hit_at_5: float
    hit_at_10: float
    mrr: float


@dataclass(frozen=True)
class Threshold:
    """What comes of flagging the nodes whose probability of the rare class is at least this."""

    threshold: float
    precision: float
    recall: float
    flagged: int


@dataclass(frozen=True)
class NodeMetrics:
    accuracy: float
    accuracy_error: float  # one standard error
    macro_f1: float
    calibration_error: float
    recalls: dict[str, float]  # for the classes that occur in the holdout nodes
    # One-vs-rest, weighted by class size. With two classes, only the positive class counts. With
    # more, a majority class that reaches `IMBALANCE_THRESHOLD` is excluded.
    auc: float | None = None
    auc_error: float | None = None
    average_precision: float | None = None
    # The positive class. Unless one is named, the minority of two, or a class under a third of the
    # mean size.
    rare_class: str | None = None
    thresholds: list[Threshold] = field(default_factory=list)

    @property
    def estimates(self) -> dict[str, Estimate]:
        """The accuracy and, if defined, the AUC, with their standard errors."""
        estimates = {"accuracy": Estimate(self.accuracy, self.accuracy_error)}
        if self.auc is not None:
            estimates["AUC"] = Estimate(self.auc, self.auc_error or 0)
        return estimates


@dataclass(frozen=True)
class Estimate:
    value: float
    error: float  # one standard error


class NodeOutputs(NamedTuple):
    """One method's predictions. A row of NaN is a missing prediction."""

    values: Floats  # probabilities [nodes, classes], or value, lower and upper bound [nodes, 3]
    thresholds: Floats | None = None  # [classes], for the multilabel task


class ReliabilityBins(NamedTuple):
    """For each non-empty bin: its weight fraction, mean probability and positive rate."""

    fractions: Floats
    predicted: Floats
    observed: Floats


def fill_missing_scores(scores: Floats) -> Floats:
    """Return `scores` with each missing prediction (NaN) replaced by 0.5."""
    return np.nan_to_num(scores, nan=0.5)


def compute_balanced_weights(labels: Bools) -> Floats:
    """Return a weight per element of `labels`, such that each class's weights sum to 0.5."""
    return (0.5 / np.bincount(labels, minlength=2)[labels.astype(int)]).astype(np.float32)


def compute_pair_metrics(
    scores: Floats, labels: Bools, cluster_ids: Ints | None = None
) -> PairMetrics:
    """Return the metrics of `scores` against `labels`, both of shape [pairs].

    A score is a probability, or NaN for a missing prediction. The AUC's error is DeLong's. Pairs
    with equal `cluster_ids` ([pairs]) are copies, and count toward it as one weighted observation.
    """
    if cluster_ids is None:
        cluster_ids = np.arange(len(labels))
    coverage = 1 - np.isnan(scores[labels]).mean()
    scores = fill_missing_scores(scores)
    positive_scores = scores[labels]
    negative_scores = scores[~labels]
    positive_placements = compute_placement_values(positive_scores, negative_scores)
    negative_placements = compute_placement_values(negative_scores, positive_scores)
    auc_variance = sum(
        _compute_variance_of_mean(placements, cluster_ids[mask])
        for placements, mask in ((positive_placements, labels), (negative_placements, ~labels))
    )
    true_positive_counts = count_at_or_above(positive_scores, positive_scores)
    precisions = true_positive_counts / count_at_or_above(scores, positive_scores)
    return PairMetrics(
        auc=float(positive_placements.mean()),
        auc_error=float(np.sqrt(auc_variance)),
        average_precision=float(np.mean(precisions)),
        calibration_error=compute_calibration_error(
            scores, labels, compute_balanced_weights(labels)
        ),
        coverage=float(coverage),
    )


def _compute_variance_of_mean(values: Floats, cluster_ids: Ints) -> float:
    """Return the cluster-robust variance of the mean of `values`, grouped by `cluster_ids`."""
    cluster_indices = np.unique(cluster_ids, return_inverse=True)[1]
    residual_sums = np.bincount(cluster_indices, values - values.mean())
    return float(residual_sums @ residual_sums) / len(values) ** 2


def compute_placement_values(scores: Floats, reference_scores: Floats) -> Floats:
    """Return the fraction of `reference_scores` below each of `scores`. A tie counts as half."""
    sorted_scores = np.sort(reference_scores)
    below_counts = sorted_scores.searchsorted(scores)
    at_or_below_counts = sorted_scores.searchsorted(scores, "right")
    return (below_counts + at_or_below_counts) / (2 * len(sorted_scores))


def count_at_or_above(scores: Floats, thresholds: Floats) -> Ints:
    """Return the number of `scores` that are at least each of `thresholds`."""
    return len(scores) - np.sort(scores).searchsorted(thresholds)


def compute_node_metrics(
    probabilities: Floats, classes: Ints, class_names: list[str], positive_class: str | None = None
) -> NodeMetrics:
    """Return the metrics of `probabilities` ([nodes, classes]) against `classes` ([nodes]).

    `classes` are indices into `class_names`, or -1 for a class unseen in training. A row of NaN is
    a missing prediction. Both count as errors. The thresholds are for `positive_class`, and so is
    the average precision of two classes. It defaults to a rare class of `classes`.
    """
    has_prediction = ~np.isnan(probabilities[:, 0])
    predicted_classes = probabilities[has_prediction].argmax(1)
    confidences = probabilities[has_prediction].max(1)
    is_correct = predicted_classes == classes[has_prediction]
    accuracy = float(is_correct.sum() / len(classes))

    class_count = len(class_names)
    correct_counts = np.bincount(predicted_classes[is_correct], minlength=class_count)
    predicted_counts = np.bincount(predicted_classes, minlength=class_count)
    class_sizes = np.bincount(classes[classes >= 0], minlength=class_count)
    f1_denominators = predicted_counts + class_sizes
    has_f1 = f1_denominators > 0
    f1_scores = 2 * correct_counts[has_f1] / f1_denominators[has_f1]
    return NodeMetrics(
        accuracy=accuracy,
        accuracy_error=(accuracy * (1 - accuracy) / len(classes)) ** 0.5,
        macro_f1=float(f1_scores.sum() / max(1, len(f1_scores))),
        calibration_error=compute_calibration_error(confidences, is_correct),
        recalls={
            class_names[index]: float(correct_counts[index] / class_sizes[index])
            for index in np.flatnonzero(class_sizes)
        },
        **_compute_ranking_fields(
            np.nan_to_num(probabilities), classes, class_sizes, class_names, positive_class
        ),
    )


def _compute_ranking_fields(
    probabilities: Floats,
    classes: Ints,
    class_sizes: Ints,
    class_names: list[str],
    positive_class: str | None,
) -> dict[str, Any]:
    """Return the optional fields of `NodeMetrics`, or none if `classes` has under two classes."""
    present_classes = np.flatnonzero(class_sizes)
    if len(present_classes) < 2:
        return {}
    fields: dict[str, Any] = {}
    weights = _compute_auc_weights(class_sizes)
    rarest_index = present_classes[class_sizes[present_classes].argmin()]
    is_rare = 3 * class_sizes[rarest_index] * len(present_classes) < class_sizes.sum()
    if positive_class not in class_names and (len(class_names) == 2 or is_rare):
        positive_class = class_names[rarest_index]
    if positive_class in class_names:
        positive_index = class_names.index(positive_class)
        fields["rare_class"] = positive_class
        if class_sizes[positive_index]:
            fields["thresholds"] = _evaluate_thresholds(
                probabilities[:, positive_index], classes == positive_index
            )
        if len(class_names) == 2:
            weights = (np.arange(2) == positive_index).astype(np.int64)
    class_metrics = [
        compute_pair_metrics(probabilities[:, index], classes == index) for index in present_classes
    ]
    auc, auc_error, average_precision = np.average(
        [(metrics.auc, metrics.auc_error, metrics.average_precision) for metrics in class_metrics],
        axis=0,
        weights=weights[present_classes],
    ).tolist()
    return fields | {"auc": auc, "auc_error": auc_error, "average_precision": average_precision}


def _evaluate_thresholds(scores: Floats, labels: Bools) -> list[Threshold]:
    """Return the precision and recall of `scores` at each of `THRESHOLDS` that flags any node."""
    positive_count = int(labels.sum())
    results = []
    for threshold in THRESHOLDS:
        flagged_count = int((scores >= threshold).sum())
        if flagged_count:
            true_positive_count = int((scores[labels] >= threshold).sum())
            precision = true_positive_count / flagged_count
            recall = true_positive_count / positive_count
            results.append(Threshold(threshold, precision, recall, flagged_count))
    return results


def _compute_auc_weights(class_sizes: Ints) -> Ints:
    """Return the weight of each class's one-vs-rest AUC in `NodeMetrics.auc`."""
    if len(class_sizes) == 2:
        return (np.arange(2) == class_sizes.argmin()).astype(np.int64)
    if class_sizes.max() >= IMBALANCE_THRESHOLD * class_sizes.sum():
        return np.where(class_sizes < class_sizes.max(), class_sizes, 0)
    return class_sizes


def compute_node_null_error(probabilities: Floats, classes: Ints) -> float:
    """Return the standard deviation of `NodeMetrics.auc` over all permutations of `classes`.

    The AUC is a sum of one term per node that depends on the node and its label, so Hoeffding's
    combinatorial variance is exact, with ties and with correlated classes. Unlike DeLong's error,
    it does not fall to 0 when a few nodes happen to be ranked perfectly.
    """
    node_count = len(classes)
    class_sizes = np.bincount(classes[classes >= 0], minlength=probabilities.shape[1])
    if np.count_nonzero(class_sizes) < 2:
        return 0.0
    weights = _compute_auc_weights(class_sizes)
    sums = np.zeros(node_count)
    square_sum = 0.0
    for class_index in np.flatnonzero(weights):
        scores = np.nan_to_num(probabilities[:, class_index])
        class_size = class_sizes[class_index]
        centered_ranks = node_count * (compute_placement_values(scores, scores) - 0.5)
        terms = (
            centered_ranks
            * weights[class_index]
            / weights.sum()
            / class_size
            / (node_count - class_size)
        )
        sums += class_size * terms
        square_sum += class_size * (terms @ terms)
    return math.sqrt(max(0, square_sum - sums @ sums / node_count) / (node_count - 1))


def compute_pair_null_error(
    scores: Floats, labels: Bools, cluster_ids: Ints | None = None
) -> float:
    """Return the standard deviation of `PairMetrics.auc` over all permutations of `labels`.

    With `cluster_ids` ([pairs]), it is scaled to the effective sample size of each class.
    """
    scores = fill_missing_scores(scores)
    error = compute_node_null_error(np.column_stack([-scores, scores]), labels.astype(np.int64))
    if cluster_ids is None or not error:
        return error
    clustered_variance = independent_variance = 0.0
    for mask in (labels, ~labels):
        cluster_fractions = np.unique(cluster_ids[mask], return_counts=True)[1] / mask.sum()
        clustered_variance += cluster_fractions @ cluster_fractions
        independent_variance += 1 / mask.sum()
    return error * math.sqrt(clustered_variance / independent_variance)


def is_weak(metrics: NodeMetrics, majority_fraction: float) -> bool:
    """Return whether `metrics` retain over two thirds of the majority-class baseline's error.

    `majority_fraction` is that baseline's accuracy. With imbalanced classes the error is 1 - AUC.
    Otherwise both the accuracy and the mean recall must be weak.
    """
    if majority_fraction >= IMBALANCE_THRESHOLD and metrics.auc is not None:
        return 1 - metrics.auc > WEAK_ERROR_FRACTION * 0.5
    recalls = list(metrics.recalls.values()) or [0]
    mean_recall = sum(recalls) / len(recalls)
    has_weak_accuracy = 1 - metrics.accuracy > WEAK_ERROR_FRACTION * (1 - majority_fraction)
    has_weak_recall = 1 - mean_recall > WEAK_ERROR_FRACTION * (1 - 1 / len(recalls))
    return has_weak_accuracy and has_weak_recall


def compute_reliability_bins(
    predicted: Floats, observed: Bools, weights: Floats | float
) -> ReliabilityBins:
    """Return the non-empty equal-width bins of the probabilities `predicted` ([examples]).

    `observed` is each example's outcome, and `weights` is a scalar or a weight per example.
    """
    bin_indices = np.minimum(
        (RELIABILITY_BIN_COUNT * predicted).astype(int), RELIABILITY_BIN_COUNT - 1
    )
    bin_weights = np.bincount(bin_indices, weights * np.ones(len(predicted)))
    predicted_sums = np.bincount(bin_indices, weights * predicted)
    observed_sums = np.bincount(bin_indices, weights * observed)
    is_nonempty = bin_weights > 0
    return ReliabilityBins(
        fractions=bin_weights[is_nonempty] / bin_weights.sum(),
        predicted=predicted_sums[is_nonempty] / bin_weights[is_nonempty],
        observed=observed_sums[is_nonempty] / bin_weights[is_nonempty],
    )


def compute_calibration_error(
    predicted: Floats, observed: Bools, weights: Floats | float = 1
) -> float:
    """Return the expected calibration error of the probabilities `predicted` against `observed`.

    Both are [examples], and `weights` is a scalar or a weight per example.
    """
    bins = compute_reliability_bins(predicted, observed, weights)
    return float(bins.fractions @ abs(bins.predicted - bins.observed))


def compute_significant_sign(difference: float, *standard_errors: float) -> int:
    """Return the sign of `difference` if it exceeds two combined standard errors, else 0.

    `standard_errors` are assumed to be independent.
    """
    return (
        int(math.copysign(1, difference))
        if abs(difference) > 2 * math.hypot(*standard_errors)
        else 0
    )
