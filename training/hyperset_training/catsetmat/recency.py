"""Exponential decay of old records, and the selection of its half-life on validation pairs.

Ages and half-lives are counted in records, so they do not depend on the unit of the times.
"""

import math

import numpy as np
from scipy import sparse

from hyperset_core.data.hypergraph import Pairs
from hyperset_core.data.ragged import Floats, Ints
from hyperset_training.catsetmat.splits import Split, compute_record_ages
from hyperset_training.matrices import build_incidence_matrix, compute_tf_idf, normalize_sparse_rows

HALF_LIFE_FRACTIONS = 1 / 2, 1 / 4, 1 / 8, 1 / 16, 1 / 32  # of the number of training pairs
MAX_SELECTION_FOLDS = 3
MAX_SELECTION_RECORDS = 20_000  # per fold, evenly spaced in time
MAX_SELECTION_QUERIES = 400  # per fold
SIMILARITY_EXPONENT = 3


def compute_decay_weights(ages: Floats, half_life: float) -> Floats:
    """Return 2^(-`ages` / `half_life`), as float32."""
    return np.exp2(-ages / half_life).astype(np.float32)


def select_half_life(pairs: Pairs, times: Floats, splits: list[Split]) -> float | None:
    """Return the half-life with which nearest neighbors best predict the holdouts of `splits`.

    `splits` index `pairs` and their `times`, with the latest holdout first. The result is None
    unless that half-life outperforms no decay by more than one standard error.
    """
    pair_count = sum(map(len, splits[0]))
    half_lives = [math.inf, *(fraction * pair_count for fraction in HALF_LIFE_FRACTIONS)]
    scores = np.hstack(
        [
            _score_half_lives(pairs, times, split, half_lives)
            for split in splits[:MAX_SELECTION_FOLDS]
        ]
    )
    best_index = int(scores.mean(1).argmax())
    gains = scores[best_index] - scores[0]
    if gains.mean() <= gains.std() / math.sqrt(len(gains)):
        return None
    return half_lives[best_index]


def _score_half_lives(pairs: Pairs, times: Floats, split: Split, half_lives: list[float]) -> Floats:
    """Return the cosine of each holdout right set with its prediction, [`half_lives`, queries].

    A prediction is the sum of the training right sets, weighted by decay and by the similarity of
    the left sets. The cosine is the spherical scoring rule, which is proper.
    """
    train_indices, holdout_indices = split
    stride = math.ceil(len(train_indices) / MAX_SELECTION_RECORDS)
    ages = compute_record_ages(train_indices, times)
    assert ages is not None
    ages = ages[::stride]
    indices: Ints = np.append(train_indices[::stride], holdout_indices[:MAX_SELECTION_QUERIES])
    left, right = map(build_incidence_matrix, pairs.take(indices).sides)
    left, _ = compute_tf_idf(left)
    similarities = (left[len(ages) :] @ left[: len(ages)].T).power(SIMILARITY_EXPONENT)
    targets = normalize_sparse_rows(right[len(ages) :])
    scores = []
    for half_life in half_lives:
        decay = sparse.diags_array(compute_decay_weights(ages, half_life))
        predictions = normalize_sparse_rows(similarities @ (decay @ right[: len(ages)]))
        scores.append(predictions.multiply(targets).sum(1))
    return np.array(scores)
