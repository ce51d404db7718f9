"""An inverted index of the records, or positive pairs, that a model trained on.

A `side` is 0 for left and 1 for right. `nodes` are rows of that side's vocabulary.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hyperset_core.data.hypergraph import SIDES
from hyperset_core.data.ragged import Arrays, Ints, Ragged
from hyperset_core.features.tfidf import compute_idf
from hyperset_core.inference.catsetmat.batch import PairBatch

type Weights = NDArray[np.float64]

MAX_RETRIEVED_RECORDS = 15_000  # read for one set, over all of its members


class SparseWeights(NamedTuple):
    """A sparse vector over records or nodes."""

    indices: Ints  # distinct and ascending
    weights: Weights

    @classmethod
    def from_entries(cls, indices: Ints, weights: Weights) -> SparseWeights:
        """Return the vector with `weights` at `indices`, summed where an index repeats."""
        unique_indices, inverse = np.unique(indices, return_inverse=True)
        sums = np.bincount(inverse, weights, len(unique_indices))
        return cls(unique_indices, sums.astype(float, copy=False))

    @classmethod
    def from_sum(cls, vectors: Sequence[SparseWeights]) -> SparseWeights:
        """Return the elementwise sum of `vectors`."""
        indices, weights = zip(*vectors, strict=True)
        return cls.from_entries(np.concatenate(indices), np.concatenate(weights))

    def gather_weights(self, indices: Ints) -> Weights:
        """Return the weights at `indices`, with 0 for an index that has no entry."""
        if not len(self.indices):
            return np.zeros(len(indices))
        positions = self.indices.searchsorted(indices)
        match_mask = self.indices.take(positions, mode="clip") == indices
        return self.weights.take(positions, mode="clip") * match_mask

    def select_largest(self, k: int) -> tuple[Ints, Weights]:
        """Return the indices and weights of up to `k` positive entries, largest first."""
        positions = select_top_k(self.weights, k)
        positions = positions[self.weights[positions] > 0]
        return self.indices[positions], self.weights[positions]


def build_record_arrays(batch: PairBatch) -> Arrays:
    """Return the bundle arrays that index the pairs of `batch`, which `TrainingRecords` reads."""
    arrays: Arrays = {}
    for side, sets in zip(SIDES, batch.sides, strict=True):
        by_node = Ragged.from_entries(sets.values, sets.segment_ids, int(sets.values.max()) + 1)
        set_indices = sets.factorize_rows()
        squared_idf = compute_idf(by_node.sizes, len(sets))[sets.values] ** 2
        arrays |= {
            f"{side}_lengths": np.sqrt(np.add.reduceat(squared_idf, sets.offsets[:-1])),
            f"{side}_members_offsets": sets.offsets,
            f"{side}_members": sets.values,
            f"{side}_records_offsets": by_node.offsets,
            f"{side}_records": by_node.values,
            f"{side}_set_numbers": set_indices,
            f"{side}_set_counts": np.bincount(set_indices).astype(np.int32),
            f"{side}_firsts": np.unique(set_indices, return_index=True)[1],
        }
    return arrays


class TrainingRecords:
    """The training records, by record and by node. Each attribute is a list indexed by side."""

    def __init__(self, arrays: Arrays) -> None:
        self.members = [_load_ragged(arrays, f"{side}_members") for side in SIDES]  # of each record
        self.by_node = [_load_ragged(arrays, f"{side}_records") for side in SIDES]  # of each node
        # Each record's distinct set, and each distinct set's first record.
        self.set_indices = [arrays[f"{side}_set_numbers"] for side in SIDES]
        self.first_occurrence_indices = [arrays[f"{side}_firsts"] for side in SIDES]
        self._tfidf_norms = [arrays[f"{side}_lengths"] for side in SIDES]

    def __len__(self) -> int:
        return len(self.members[0])

    def propagate_to_records(
        self, side: int, nodes: Ints, weights: Any, max_records_per_node: int | None = None
    ) -> SparseWeights:
        """Return, for each record, the sum of the `weights` of the `nodes` that it contains.

        `max_records_per_node` keeps the first records: the newest if they have times, and otherwise
        a random sample.
        """
        return _scatter_add(self.by_node[side].take(nodes, max_records_per_node), weights)

    def propagate_to_nodes(self, side: int, records: Ints, weights: Any) -> SparseWeights:
        """Return, for each node, the sum of the `weights` of the `records` that contain it."""
        return _scatter_add(self.members[side].take(records), weights)

    def compute_walk_probabilities(
        self, side: int, nodes: Ints, start_probabilities: Any
    ) -> SparseWeights:
        """Return each record's probability after one random-walk step from a node to one of its
        records. The walk starts at `nodes`, with `start_probabilities` (or one for all)."""
        max_records_per_node = max(1, MAX_RETRIEVED_RECORDS // max(1, len(nodes)))
        degrees = self.by_node[side].get_row_sizes(nodes).clip(max=max_records_per_node)
        step_probabilities = start_probabilities / degrees
        return self.propagate_to_records(side, nodes, step_probabilities, max_records_per_node)

    def compute_idf(self, side: int, nodes: Ints) -> Weights:
        """Return the inverse document frequency of each of `nodes`, with records as documents."""
        return compute_idf(self.by_node[side].get_row_sizes(nodes), len(self))

    def compute_gram_matrix(self, side: int, records: Ints) -> Weights:
        """Return the [records, records] TF-IDF cosines between the sets of `records` on `side`."""
        sets = self.members[side].take(records)
        nodes, inverse, counts = np.unique(sets.values, return_inverse=True, return_counts=True)
        is_shared_node = counts > 1  # the other nodes contribute only to the diagonal
        keep_mask = is_shared_node[inverse]
        column_indices = is_shared_node.cumsum()[inverse[keep_mask]] - 1
        vectors = np.zeros((len(records), is_shared_node.sum()), np.float32)
        vectors[sets.segment_ids[keep_mask], column_indices] = 1
        vectors *= self.compute_idf(side, nodes[is_shared_node])
        vectors /= self._tfidf_norms[side][records, None]
        gram = vectors @ vectors.T
        np.fill_diagonal(gram, 1)
        return gram

    def compute_cosines(
        self, side: int, nodes: Ints, max_records_per_node: int | None = None
    ) -> SparseWeights:
        """Return the TF-IDF cosine between the set `nodes` and each record's set on `side`.

        `max_records_per_node` is as for `propagate_to_records`.
        """
        squared_idf = self.compute_idf(side, nodes) ** 2
        records, dot_products = self.propagate_to_records(
            side, nodes, squared_idf / np.sqrt(squared_idf.sum()), max_records_per_node
        )
        return SparseWeights(records, dot_products / self._tfidf_norms[side][records])

    def compute_bounded_cosines(self, side: int, nodes: Ints) -> SparseWeights:
        """Return `compute_cosines` of `nodes` on `side`, within `MAX_RETRIEVED_RECORDS`."""
        return self.compute_cosines(side, nodes, MAX_RETRIEVED_RECORDS // max(1, len(nodes)))

    def find_records_with_set(self, side: int, nodes: Sequence[int]) -> Ints:
        """Return the records whose set on `side` is exactly `nodes`, which must be ascending."""
        records = self.by_node[side].get_row(nodes[-1])  # the last node is the least frequent
        records = records[self.members[side].get_row_sizes(records) == len(nodes)]
        members = self.members[side].take(records).values.reshape(-1, len(nodes))
        return records[(members == nodes).all(1)]


def _load_ragged(arrays: Arrays, name: str) -> Ragged:
    return Ragged(arrays[f"{name}_offsets"], arrays[name])


def _scatter_add(rows: Ragged, weights: Any) -> SparseWeights:
    """Add each row's weight at every index in that row. `weights` is [rows] or a scalar."""
    return SparseWeights.from_entries(
        rows.values, np.broadcast_to(weights, len(rows)).repeat(rows.sizes)
    )


def gather_rows(keys: Ints, table: NDArray[Any], requested_keys: Ints) -> NDArray[Any]:
    """Return the row of `table` for each of `requested_keys`, or zeros where it has none.

    `table` is [keys, columns], and `keys` are ascending.
    """
    row_numbers = SparseWeights(keys, np.arange(1.0, len(keys) + 1))  # 0 is the row of zeros
    padded_table = np.vstack([np.zeros(table.shape[1], np.float32), table])
    return padded_table[row_numbers.gather_weights(requested_keys).astype(int)]


def select_top_k(scores: NDArray[Any], k: int) -> Ints:
    """Return the indices of the `k` largest `scores`, descending. Ties go to the lower index."""
    threshold = np.partition(scores, -k)[-k] if k < len(scores) else -np.inf
    indices = np.flatnonzero(scores >= threshold)
    return indices[np.argsort(-scores[indices], kind="stable")[:k]]
