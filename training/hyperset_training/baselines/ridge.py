"""The suggestion baseline: ridge regression on a query's members and their character trigrams."""

import numpy as np
from scipy import linalg, sparse
from sklearn.preprocessing import normalize

from hyperset_core.data.hypergraph import Pairs
from hyperset_core.data.ragged import Ints
from hyperset_training.matrices import build_incidence_matrix, compute_tf_idf, to_compact_csr

MAX_KERNEL_PAIRS = 3_000  # above this, the pairs most similar to the queries are kept
MAX_CANDIDATE_PAIRS = 100_000
L2_PENALTY = 3


class RidgeSuggester:
    def __init__(
        self, training: Pairs, queries: Pairs, node_trigrams: list[sparse.csr_array]
    ) -> None:
        """Build each side's kernel over `training`, subsampled by similarity to `queries`.

        `node_trigrams` holds one [nodes, trigrams] matrix per side.
        """
        training = training.take(np.arange(min(len(training), MAX_CANDIDATE_PAIRS)))
        self._node_trigrams = node_trigrams
        self._idf = [compute_tf_idf(self._build_incidence(training, side))[1] for side in (0, 1)]
        if len(training) > MAX_KERNEL_PAIRS:
            similarities = sum(
                (self._build_tf_idf(training, side) @ self._build_tf_idf(queries, side).T)
                .max(1)
                .toarray()
                for side in (0, 1)
            )
            training = training.take(np.argsort(-similarities)[:MAX_KERNEL_PAIRS])
        self._training = training
        self._training_features = [self._build_features(training, side) for side in (0, 1)]
        self._kernels = [_compute_gram_matrix(rows) for rows in self._training_features]

    def _build_incidence(self, pairs: Pairs, side: int) -> sparse.csr_array:
        """Return the [pairs, nodes] incidence matrix of `side`."""
        return to_compact_csr(
            build_incidence_matrix(pairs.sides[side], self._node_trigrams[side].shape[0])
        )

    def _build_tf_idf(self, pairs: Pairs, side: int) -> sparse.csr_array:
        """Return the L2-normalized [pairs, nodes] TF-IDF matrix of `side`."""
        return normalize(self._build_incidence(pairs, side) @ sparse.diags_array(self._idf[side]))

    def _build_features(self, pairs: Pairs, side: int) -> sparse.csr_array:
        """Return the [pairs, nodes + trigrams] regression inputs of `side`."""
        trigrams = normalize(self._build_incidence(pairs, side) @ self._node_trigrams[side])
        return sparse.hstack([self._build_tf_idf(pairs, side), trigrams], "csr")

    def suggest_nodes(self, queries: Pairs, side: int, k: int) -> Ints:
        """Return the [queries, k] indices of the highest-scoring nodes of `side`, unordered.

        A node that is already a member of the query has a score of -inf.
        """
        input_sides = [input_side for input_side in (0, 1) if len(queries.sides[input_side].values)]
        kernel = sum(self._kernels[input_side] for input_side in input_sides)
        kernel[np.diag_indices(len(self._training))] += L2_PENALTY  # type: ignore[index]
        query_kernel = sum(
            (
                self._training_features[input_side] @ self._build_features(queries, input_side).T
            ).toarray()
            for input_side in input_sides
        )
        dual_weights = linalg.cho_solve(linalg.cho_factor(kernel, check_finite=False), query_kernel)
        targets = self._build_incidence(self._training, side)
        nodes = np.unique(targets.indices)
        scores = (targets[:, nodes].T @ dual_weights).T
        scores[self._build_incidence(queries, side)[:, nodes].nonzero()] = -np.inf
        k = min(k, len(nodes))
        return nodes[np.argpartition(-scores, k - 1)[:, :k]]


def _compute_gram_matrix(rows: sparse.csr_array) -> np.ndarray:
    """Return `rows @ rows.T`. Frequent columns use a dense product, which is faster."""
    frequent_mask = np.bincount(rows.indices, minlength=rows.shape[1]) > rows.shape[0] / 30
    frequent_columns, rare_columns = rows[:, frequent_mask].toarray(), rows[:, ~frequent_mask]
    return frequent_columns @ frequent_columns.T + (rare_columns @ rare_columns.T).toarray()
