"""Ids unlike those in the data: a threshold that detects them, and synthetic ones to train on.

No held-out pair has a placeholder or a word from another domain, so without these the network
extrapolates, and takes any two equal strings for a match.
"""

import numpy as np
from scipy import sparse

from hyperset_core.data.hypergraph import Pairs
from hyperset_core.data.ragged import Bools, Floats, Ragged, compute_cross_indices, compute_offsets
from hyperset_core.features.tfidf import build_trigram_matrix
from hyperset_training.catsetmat.content_encoder import NodeContent

COVERAGE_QUANTILE = 0.01
COVERAGE_MARGIN = 2 / 3  # multiplies that quantile, as later ids drift
SIMILARITY_QUANTILE = 0.98
MAX_COMPARED_PAIRS = 500
MAX_COMPARED_MEMBERS = 24  # of a set
MAX_OUTLIER_TRIGRAMS = 16
COPIED_ID_FRACTION = 0.25  # of the outlier pairs, which have one real id on both sides


def compute_coverage_threshold(trigram_matrix: sparse.csr_array, names: list[str]) -> float:
    """Return the minimum fraction of a new id's trigrams that must occur in the ids `names`.

    `trigram_matrix` is [`names`, trigrams]. The threshold is below the leave-one-out fraction of
    nearly all of `names`, so it is near 0 where they have few trigrams in common.
    """
    entries = sparse.coo_array(trigram_matrix)
    lengths = np.array([max(1, len(name.lower())) for name in names])  # in trigrams
    is_shared = np.bincount(entries.col)[entries.col] > 1
    coverages = np.bincount(entries.row, is_shared, len(names)) / lengths
    return float(COVERAGE_MARGIN * np.quantile(coverages, COVERAGE_QUANTILE))


def compute_similarity_limit(content: NodeContent, pairs: Pairs) -> float:
    """Return a trigram cosine between a left and a right id that few of `pairs` have members to
    exceed. It is 1 where the sides share ids."""
    pairs = pairs.take(np.arange(min(len(pairs), MAX_COMPARED_PAIRS)))
    left_sets = pairs.left.truncate_rows(MAX_COMPARED_MEMBERS)
    right_sets = pairs.right.truncate_rows(MAX_COMPARED_MEMBERS)
    left_indices, right_indices = compute_cross_indices(left_sets, right_sets)
    cosines = _compute_row_cosines(
        content.trigram_matrices[0][left_sets.values[left_indices]],
        content.trigram_matrices[1][right_sets.values[right_indices]],
    )
    max_cosines = np.zeros(len(pairs))
    np.maximum.at(max_cosines, left_sets.segment_ids[left_indices], cosines)
    return float(np.quantile(max_cosines, SIMILARITY_QUANTILE))


def sample_outlier_trigrams(
    content: NodeContent, similarity_limit: float, count: int, rng: np.random.Generator
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Return the [`count`, trigrams] TF-IDF weights of synthetic left ids and right ids.

    The two ids of a row are equal or nearly so, if their cosine then exceeds `similarity_limit`.
    Otherwise they are independent, as real matches are spelled that much alike.
    """
    common = _sample_trigram_rows(content, count, rng)
    independent = [_sample_trigram_rows(content, count, rng) for _ in range(2)]
    nodes = sparse.vstack(
        [matrix[rng.integers(matrix.shape[0], size=count)] for matrix in content.trigram_matrices],
        format="csr",
    )
    is_copied = rng.random(count) < COPIED_ID_FRACTION
    common = _select_rows(is_copied, nodes[rng.permutation(2 * count)[:count]], common)
    similar = []
    for noise in independent:
        noise_weights = rng.uniform(-1, 1.5, count).clip(min=0)
        similar.append(_normalize_rows(common + sparse.diags_array(noise_weights) @ noise))
    is_outlier = _compute_row_cosines(*similar) > similarity_limit + 1e-3
    return (
        _select_rows(is_outlier, similar[0], independent[0]),
        _select_rows(is_outlier, similar[1], independent[1]),
    )


def _sample_trigram_rows(
    content: NodeContent, count: int, rng: np.random.Generator
) -> sparse.csr_array:
    """Return [`count`, trigrams] weights of ids that consist of random trigrams of `content`."""
    sizes = np.exp(rng.uniform(0, np.log(MAX_OUTLIER_TRIGRAMS), count)).astype(np.int64)
    idf = content.trigram_idf
    frequencies = np.exp(-idf.astype(float) / 2)  # the square roots of the trigrams' counts
    trigrams = rng.choice(len(idf), sizes.sum(), p=frequencies / frequencies.sum())
    return build_trigram_matrix(Ragged(compute_offsets(sizes), trigrams), idf)


def _compute_row_cosines(first: sparse.csr_array, second: sparse.csr_array) -> Floats:
    """Return the dot product of each row of `first` with that of `second`. Both are normalized."""
    return first.multiply(second).sum(1)


def _normalize_rows(matrix: sparse.csr_array) -> sparse.csr_array:
    norms = np.sqrt(matrix.multiply(matrix).sum(1))
    return sparse.csr_array(sparse.diags_array(1 / norms.clip(min=1e-6)) @ matrix)


def _select_rows(
    mask: Bools, true_rows: sparse.csr_array, false_rows: sparse.csr_array
) -> sparse.csr_array:
    """Return the row of `true_rows` where `mask` is true, and otherwise that of `false_rows`."""
    stacked = sparse.vstack([false_rows, true_rows], format="csr")
    return stacked[np.arange(len(mask)) + np.where(mask, len(mask), 0)]
