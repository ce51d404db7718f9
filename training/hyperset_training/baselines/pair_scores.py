"""Set-matching baselines that use no negative examples. An unscored query gets NaN."""

from functools import cached_property

import numpy as np
from scipy import sparse

from hyperset_core.data.hypergraph import Pairs
from hyperset_core.data.ragged import Floats, Ints, Ragged, compute_cross_indices
from hyperset_core.inference.nearest_neighbors import l2_normalize
from hyperset_training.catsetmat.config import Node2VecConfig
from hyperset_training.catsetmat.fitted_model import KnownNodes
from hyperset_training.catsetmat.node2vec import train_node2vec
from hyperset_training.matrices import build_incidence_matrix
from hyperset_training.run import TrainingRun

MAX_BLOCK_ELEMENTS = 2**23
MAX_POOLED_MEMBERS = 32  # a larger set keeps its most frequent members
POOLING_FUNCTIONS = {"min": np.minimum, "max": np.maximum, "mean": np.add}


def score_set_novelty(training: Pairs, queries: Pairs) -> Floats:
    """Return, per query, minus the number of its two sets that also occur in `training`."""
    scores = np.zeros(len(queries), np.float32)
    for training_sets, query_sets in zip(training.sides, queries.sides, strict=True):
        set_ids = training_sets.concat(query_sets).factorize_rows()
        scores -= np.isin(set_ids[len(training_sets) :], set_ids[: len(training_sets)])
    return scores


class NodePairScorer:
    """Baselines that score pairs of nodes, and pool over each set's most frequent members."""

    def __init__(self, training: Pairs, run: TrainingRun) -> None:
        self._known_nodes = KnownNodes(training)
        self._run = run
        self._left_count = len(self._known_nodes.nodes[0])
        self._training_sets = self._index_sets(training)

    def _index_sets(self, pairs: Pairs) -> tuple[Ragged, Ragged]:
        """Return the truncated sets of `pairs`, with right indices offset by the left count."""
        batch = self._known_nodes.to_row_indices(pairs)
        left = batch.left.truncate_rows(MAX_POOLED_MEMBERS)
        right = batch.right.truncate_rows(MAX_POOLED_MEMBERS)
        return left, Ragged(right.offsets, right.values + self._left_count)

    @cached_property
    def _embeddings(self) -> Floats:
        """[nodes, dimensions] unit node2vec embeddings, with each pair's union as a hyperedge."""
        embeddings = train_node2vec(
            _merge_sets(*self._training_sets), Node2VecConfig(), self._run, "node2vec"
        )
        node_count = self._left_count + len(self._known_nodes.nodes[1])
        return np.pad(
            l2_normalize(embeddings.cpu().numpy()), ((0, node_count - len(embeddings)), (0, 0))
        )

    def score_node2vec(self, include_same_side: bool, pooling: str, queries: Pairs) -> Floats:
        """Return, per query, the `pooling` of the cosine similarities across its two sets.

        If `include_same_side`, pairs of members of the same set are included.
        """
        left, right = self._index_sets(queries)
        covered_mask = (left.sizes > 0) & (right.sizes > 0)
        first_sets, second_sets = left, right
        if include_same_side:
            first_sets = second_sets = _merge_sets(left, right)
        i, j = compute_cross_indices(first_sets, second_sets)
        if include_same_side:
            i, j = i[i < j], j[i < j]
        chunks = np.array_split(np.arange(len(i)), len(i) // 2**18 + 1)
        cosines = [
            np.vecdot(
                self._embeddings[first_sets.values[i[chunk]]],
                self._embeddings[second_sets.values[j[chunk]]],
            )
            for chunk in chunks
        ]
        return np.where(
            covered_mask,
            _pool_segments(
                np.concatenate(cosines), first_sets.segment_ids[i], len(first_sets), pooling
            ),
            np.nan,
        )

    def score_common_neighbors(self, adamic_adar: bool, pooling: str, queries: Pairs) -> Floats:
        """Return, per query, the `pooling` of its member pairs' common neighbor counts.

        For a pair (u, v) in the bipartite co-occurrence graph, these are the neighbors of v that
        are two hops from u. If `adamic_adar`, each has the weight 1 / log(1 + its degree).
        """
        node_count = self._left_count + len(self._known_nodes.nodes[1])
        adjacency = build_incidence_matrix(
            self._training_sets[0], self._left_count
        ).T @ build_incidence_matrix(self._training_sets[1], node_count)
        adjacency = sparse.csr_array(adjacency > 0, dtype=np.float32)
        weights = (
            1 / np.log1p(adjacency.sum(1).clip(1))
            if adamic_adar
            else np.ones(self._left_count, "f")
        )
        left, right = self._index_sets(queries)
        i, j = compute_cross_indices(left, right)
        left_nodes, inverse_indices = np.unique(left.values[i], return_inverse=True)
        scores = np.empty(len(i), np.float32)
        block_size = max(1, MAX_BLOCK_ELEMENTS // node_count)
        for start in range(0, len(left_nodes), block_size):
            two_hop_mask = (
                adjacency @ adjacency[left_nodes[start : start + block_size]].toarray().T > 0
            )
            neighbor_counts = adjacency.T @ (two_hop_mask * weights[:, None])
            member_pairs = np.flatnonzero(
                (inverse_indices >= start) & (inverse_indices < start + block_size)
            )
            scores[member_pairs] = neighbor_counts[
                right.values[j[member_pairs]], inverse_indices[member_pairs] - start
            ]
        return _pool_segments(scores, left.segment_ids[i], len(left), pooling)


def _merge_sets(left: Ragged, right: Ragged) -> Ragged:
    """Return the row-wise union of `left` and `right`."""
    segment_ids = np.append(left.segment_ids, right.segment_ids)
    values = np.append(left.values, right.values)
    return Ragged.from_entries(segment_ids, values, len(left))


def _pool_segments(scores: Floats, segment_ids: Ints, segment_count: int, pooling: str) -> Floats:
    """Return the `pooling` of `scores` by sorted `segment_ids`, with NaN for an empty segment."""
    nonempty_segments, starts, sizes = np.unique(segment_ids, return_index=True, return_counts=True)
    pooled = np.full(segment_count, np.nan, np.float32)
    pooled[nonempty_segments] = POOLING_FUNCTIONS[pooling].reduceat(scores, starts) / (
        sizes if pooling == "mean" else 1
    )
    return pooled
