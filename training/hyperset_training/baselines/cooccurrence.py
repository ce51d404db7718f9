"""The co-occurrence baseline, which is reported beside a matcher's held-out metrics."""

import numpy as np
from scipy import sparse

from hyperset_core.data.hypergraph import Pairs
from hyperset_core.data.ragged import Bools, Floats, Ragged, compute_cross_indices, split_by_budget
from hyperset_training.catsetmat.fitted_model import KnownNodes
from hyperset_training.matrices import build_incidence_matrix, compute_tf_idf

MAX_CHUNK_MEMBER_PAIRS = 2**22
# A training pair with a larger set is compared with each query directly.
MAX_AGGREGATED_SET_SIZE = 24


def score_cooccurrence(training: Pairs, queries: Pairs) -> Floats:
    """Return, per query, how far its two sets resemble the sides of the same `training` pairs.

    The score is the cosine of a = q·Lᵀ and b = r·Rᵀ, for query sets q and r and TF-IDF matrices L
    and R. Because a·b = q·LᵀR·r, the training pairs of a frequent node are summed once instead of
    once per query. The score is NaN if either set has no known node.
    """
    known_nodes = KnownNodes(training)
    training_batch = known_nodes.to_row_indices(training)
    query_batch = known_nodes.to_row_indices(queries)
    large_pair_mask = (
        np.maximum(training_batch.left.sizes, training_batch.right.sizes) > MAX_AGGREGATED_SET_SIZE
    )
    left = _SideSimilarities(training_batch.left, query_batch.left, large_pair_mask)
    right = _SideSimilarities(training_batch.right, query_batch.right, large_pair_mask)
    norm_products = np.sqrt(left.compute_dot_products(left) * right.compute_dot_products(right))
    covered_mask = (query_batch.left.sizes > 0) & (query_batch.right.sizes > 0)
    return np.where(
        covered_mask, left.compute_dot_products(right) / np.maximum(norm_products, 1e-12), np.nan
    )


def score_log_cooccurrence(training: Pairs, queries: Pairs) -> Floats:
    """Return the smoothed logarithm of `score_cooccurrence`, which suits Platt scaling."""
    return np.log(score_cooccurrence(training, queries) + 0.003)


class _SideSimilarities:
    """One side's similarities between query sets and training sets.

    They are explicit ([queries, large pairs]) for `large_pair_mask`, and factored for the rest.
    """

    def __init__(self, training_sets: Ragged, query_sets: Ragged, large_pair_mask: Bools) -> None:
        tf_idf, idf = compute_tf_idf(build_incidence_matrix(training_sets))
        self.small_pair_tf_idf = tf_idf[~large_pair_mask]
        self.query_sets = query_sets
        self.member_idf = idf[query_sets.values]
        self.large_pair_similarities = (
            build_incidence_matrix(query_sets, len(idf))
            @ sparse.diags_array(idf)
            @ tf_idf[large_pair_mask].T
        )

    def compute_dot_products(self, other: _SideSimilarities) -> Floats:
        """Return, per query, the dot product of this side's similarities with `other`'s."""
        cooccurrences = (
            (self.small_pair_tf_idf.T @ other.small_pair_tf_idf).tocsr().sorted_indices().tocoo()
        )
        # The final sentinel keeps every `searchsorted` index in bounds.
        keys = np.append(
            cooccurrences.row.astype(np.int64) * cooccurrences.shape[1] + cooccurrences.col, 2**62
        )
        values = np.append(cooccurrences.data, np.float64(0))
        totals = self.large_pair_similarities.multiply(other.large_pair_similarities).sum(1)
        for start, stop in split_by_budget(
            self.query_sets.sizes * other.query_sets.sizes, MAX_CHUNK_MEMBER_PAIRS
        ):
            chunk = self.query_sets.slice(start, stop)
            other_chunk = other.query_sets.slice(start, stop)
            i, j = compute_cross_indices(chunk, other_chunk)
            query_keys = chunk.values[i] * cooccurrences.shape[1] + other_chunk.values[j]
            key_indices = keys.searchsorted(query_keys)
            terms = np.where(keys[key_indices] == query_keys, values[key_indices], 0)
            terms *= self.member_idf[self.query_sets.offsets[start] + i]
            terms *= other.member_idf[other.query_sets.offsets[start] + j]
            totals[start:stop] += np.bincount(chunk.segment_ids[i], terms, stop - start)
        return totals
