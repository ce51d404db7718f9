"""The pair score baselines that every training run reports beside the model."""

from functools import partial

import numpy as np

from hyperset_core.bundle.manifest import COOCCURRENCE, FREQUENCY_LOOKUP, NEAREST_NEIGHBORS
from hyperset_core.data.hypergraph import Pairs
from hyperset_core.data.ragged import Floats, Ints
from hyperset_core.evaluation.metrics import PairMetrics, compute_pair_metrics
from hyperset_core.evaluation.negatives import NegativeSampler
from hyperset_core.evaluation.repeats import hash_pairs
from hyperset_core.options import Negatives
from hyperset_training.baselines.cooccurrence import score_log_cooccurrence
from hyperset_training.baselines.frequency import score_frequency
from hyperset_training.baselines.neighbors import NeighborIndex
from hyperset_training.catsetmat.calibration import (
    calibrate_baseline,
    compute_probabilities,
    fit_platt_scaling,
)
from hyperset_training.catsetmat.splits import (
    MIN_PAIRS,
    TEST_FRACTION,
    compute_record_ages,
    split_tail,
)

REPORTED_BASELINES = COOCCURRENCE, FREQUENCY_LOOKUP, NEAREST_NEIGHBORS


def score_baseline(
    name: str, pairs: Pairs, times: Floats | None, train_indices: Ints, queries: Pairs
) -> Floats:
    """Return the uncalibrated scores of `queries` by baseline `name`, fitted on `train_indices`.

    With `times` [pairs], `train_indices` must be newest first.
    """
    training = pairs.take(train_indices)
    if name == FREQUENCY_LOOKUP:
        return score_frequency(training, queries)
    if name == NEAREST_NEIGHBORS:
        ages = compute_record_ages(train_indices, times)
        return NeighborIndex(training, ages).score_pairs(queries)
    return score_log_cooccurrence(training, queries)


def compute_baseline_probabilities(
    sampler: NegativeSampler, train_indices: Ints, times: Floats | None, queries: Pairs, seed: int
) -> dict[str, Floats]:
    """Return, by name, each baseline's probabilities for `queries` after a fit on `train_indices`.

    All are calibrated on the same validation examples, which `sampler` draws with `seed`.
    """
    return {
        name: calibrate_baseline(
            sampler.with_rng(np.random.default_rng(seed)),
            train_indices,
            partial(score_baseline, name, sampler.pairs, times),
            times,
        )(queries)
        for name in REPORTED_BASELINES
    }


def evaluate_distinct_split_baseline(
    pairs: Pairs, negatives: Negatives, seed: int
) -> PairMetrics | None:
    """Return `evaluate_random_split_baseline` on the distinct `pairs`, so that none is a repeat.

    Return None if there are fewer than `MIN_PAIRS` of them.
    """
    distinct_rows = np.sort(np.unique(hash_pairs(pairs), return_index=True)[1])
    if len(distinct_rows) < MIN_PAIRS:
        return None
    sampler = NegativeSampler(pairs.take(distinct_rows), np.random.default_rng(seed), negatives)
    return evaluate_random_split_baseline(sampler, seed)


def evaluate_random_split_baseline(sampler: NegativeSampler, seed: int) -> PairMetrics | None:
    """Return the co-occurrence baseline's metrics on a random split of the pairs of `sampler`.

    Beside its metrics on a split by time, they show how much harder that split is. Return None if
    the test pairs that `seed` selects have no mismatch.
    """
    rng = np.random.default_rng(seed)
    sampler = sampler.with_rng(rng)
    train_indices, test_indices = split_tail(rng.permutation(len(sampler.pairs)), TEST_FRACTION)
    test = sampler.sample_examples(test_indices)
    if test.labels.all():
        return None
    logits = score_log_cooccurrence(sampler.pairs.take(train_indices), test.pairs)
    # For the AUC, the scaling only sets the rank of unscored pairs, so it needs no second fit.
    scores = compute_probabilities(logits, fit_platt_scaling(logits, test.labels))
    return compute_pair_metrics(scores, test.labels, hash_pairs(test.pairs))
