"""Finding equal sets and pairs among events, and the metrics of repeated and of new pairs."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hyperset_core.data.hypergraph import Pairs
from hyperset_core.data.ragged import Bools, Floats, Ints, Ragged
from hyperset_core.evaluation.metrics import compute_pair_metrics


@dataclass(frozen=True)
class SubsetMetrics:
    """The metrics of a subset of the positive pairs, against all negative pairs."""

    pairs: int
    auc: float
    auc_error: float  # one standard error
    coverage: float  # the fraction of `pairs` that have a score


def hash_sets(sets: Ragged) -> Ints:
    """Return a 64-bit hash of each of `sets`, which does not depend on the order of its members."""
    prefix_sums = np.zeros(len(sets.values) + 1, np.uint64)
    _mix_bits(sets.values.astype(np.uint64)).cumsum(out=prefix_sums[1:])
    return np.diff(prefix_sums[sets.offsets]).view(np.int64)


def hash_pairs(pairs: Pairs) -> Ints:
    """Return a 64-bit hash of each of `pairs`. Equal pairs have equal hashes."""
    return _mix_bits(hash_sets(pairs.left).view(np.uint64)).view(np.int64) ^ hash_sets(pairs.right)


def _mix_bits(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Return the SplitMix64 hash of each of `values`."""
    values = values + 0x9E3779B97F4A7C15
    values = (values ^ (values >> 30)) * 0xBF58476D1CE4E5B9
    values = (values ^ (values >> 27)) * 0x94D049BB133111EB
    return values ^ (values >> 31)


def compute_recurrence_metrics(
    scores: Floats, labels: Bools, pair_hashes: Ints, repeat_mask: Bools
) -> dict[str, SubsetMetrics]:
    """Return the metrics of the "repeated" and the "new" positives, or none if none is repeated.

    All arguments are [examples]. `repeat_mask` is true where training had the example's pair. The
    overall AUC is the mean of the two AUCs, weighted by their `pairs`.
    """
    if not repeat_mask[labels].any():
        return {}
    metrics_by_subset = {}
    for name, subset_mask in (("repeated", repeat_mask), ("new", ~repeat_mask)):
        if positive_count := int(subset_mask[labels].sum()):
            mask = subset_mask | ~labels
            metrics = compute_pair_metrics(scores[mask], labels[mask], pair_hashes[mask])
            metrics_by_subset[name] = SubsetMetrics(
                positive_count, metrics.auc, metrics.auc_error, metrics.coverage
            )
    return metrics_by_subset
