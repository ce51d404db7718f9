"""The nearest neighbors baseline: similar training events vote, and recent ones weigh more."""

from itertools import pairwise

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from hyperset_core.data.hypergraph import Pairs
from hyperset_core.data.ragged import Floats, Ints, Ragged, concat_ranges, split_by_budget
from hyperset_core.evaluation.repeats import hash_sets
from hyperset_training.matrices import build_incidence_matrix, compute_tf_idf

MAX_INDEXED_EVENTS = 250_000
MAX_EVENTS_PER_NODE = 256  # the length of a posting list
MAX_CHUNK_ENTRIES = 2**22
NEIGHBOR_COUNT = 50
SIMILARITY_EXPONENT = 3
HALF_LIFE_FRACTION = 0.25  # of the number of training events
SCORE_SMOOTHING = 0.003


class NeighborIndex:
    """An inverted index of events. A neighbor's weight is its TF-IDF cosine cubed times its decay.

    It has the first `MAX_INDEXED_EVENTS` events, and each node's first `MAX_EVENTS_PER_NODE`.
    """

    def __init__(self, training: Pairs, ages: Floats | None) -> None:
        """`ages` has the number of later events for each of `training`, which must be newest first.

        If `ages` is None, there is no decay.
        """
        event_count = min(len(training), MAX_INDEXED_EVENTS)
        self._decays = np.ones(event_count)
        if ages is not None:
            self._decays = 0.5 ** (ages[:event_count] / (HALF_LIFE_FRACTION * len(training)))
        self._incidences = [
            build_incidence_matrix(sets.slice(0, event_count)) for sets in training.sides
        ]
        self._tf_idf, self._idf = zip(*map(compute_tf_idf, self._incidences), strict=True)
        self._postings = [_build_postings(tf_idf) for tf_idf in self._tf_idf]

    def score_pairs(self, queries: Pairs) -> Floats:
        """Return, per query, the log cosine of its right set with those of its left's neighbors.

        The score is NaN if either set has no indexed node.
        """
        _, first_rows, set_indices = np.unique(
            hash_sets(queries.left), return_index=True, return_inverse=True
        )
        left, right = self._vectorize_sets(queries.left, 0), self._vectorize_sets(queries.right, 1)
        weights = self._find_neighbors(left[first_rows], self._postings[0])
        profiles = normalize(weights @ self._tf_idf[1])
        cosines = np.empty(len(queries))
        for start, stop in split_by_budget(
            np.diff(profiles.indptr)[set_indices] + 1, MAX_CHUNK_ENTRIES
        ):
            products = profiles[set_indices[start:stop]].multiply(right[start:stop])
            cosines[start:stop] = products.sum(1)
        is_covered = (np.diff(left.indptr) > 0) & (np.diff(right.indptr) > 0)
        return np.where(is_covered, np.log(cosines + SCORE_SMOOTHING), np.nan)

    def suggest_nodes(self, queries: Pairs, side: int, k: int) -> list[Ints]:
        """Return, per query, up to `k` nodes of `side` that are not in it, by descending weight."""
        vectors = [self._vectorize_sets(sets, index) for index, sets in enumerate(queries.sides)]
        weights = self._find_neighbors(
            sparse.hstack(vectors, "csr"), sparse.vstack(self._postings, "csr")
        )
        node_weights = weights @ self._incidences[side]
        suggestions = []
        for index, (start, stop) in enumerate(pairwise(node_weights.indptr)):
            order = np.argsort(-node_weights.data[start:stop], kind="stable")
            nodes = node_weights.indices[start:stop][order]
            suggestions.append(nodes[~np.isin(nodes, queries.sides[side].get_row(index))][:k])
        return suggestions

    def _vectorize_sets(self, sets: Ragged, side: int) -> sparse.csr_array:
        """Return the unit TF-IDF vectors of the indexed members of `sets`, as [sets, nodes]."""
        indexed_nodes = np.flatnonzero(np.diff(self._postings[side].indptr))
        indexed_sets = sets.filter_values(np.isin(sets.values, indexed_nodes))
        idf = self._idf[side]
        return normalize(build_incidence_matrix(indexed_sets, len(idf)) @ sparse.diags_array(idf))

    def _find_neighbors(
        self, vectors: sparse.csr_array, postings: sparse.csr_array
    ) -> sparse.csr_array:
        """Return the [vectors, events] weights of the `NEIGHBOR_COUNT` heaviest events per row."""
        event_blocks, weight_blocks = [], []
        costs = MAX_EVENTS_PER_NODE * np.diff(vectors.indptr).astype(np.int64) + 1
        for chunk_start, chunk_stop in split_by_budget(costs, MAX_CHUNK_ENTRIES):
            cosines = vectors[chunk_start:chunk_stop] @ postings
            weights = cosines.data**SIMILARITY_EXPONENT * self._decays[cosines.indices]
            for start, stop in pairwise(cosines.indptr):
                indices = np.arange(start, stop)
                if len(indices) > NEIGHBOR_COUNT:
                    order = np.argpartition(-weights[start:stop], NEIGHBOR_COUNT)
                    indices = indices[order[:NEIGHBOR_COUNT]]
                event_blocks.append(cosines.indices[indices])
                weight_blocks.append(weights[indices])
        offsets = np.cumsum([0, *map(len, event_blocks)])
        return sparse.csr_array(
            (np.concatenate(weight_blocks), np.concatenate(event_blocks), offsets),
            (len(event_blocks), len(self._decays)),
        )


def _build_postings(tf_idf: sparse.csr_array) -> sparse.csr_array:
    """Return `tf_idf` as [nodes, events], with each node's first `MAX_EVENTS_PER_NODE` events."""
    postings = tf_idf.T.tocsr().sorted_indices()
    sizes = np.minimum(np.diff(postings.indptr), MAX_EVENTS_PER_NODE)
    indices = concat_ranges(postings.indptr[:-1], sizes)
    return sparse.csr_array(
        (postings.data[indices], postings.indices[indices], np.append(0, sizes.cumsum())),
        postings.shape,
    )
