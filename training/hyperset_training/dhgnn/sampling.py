"""Mini-batches of stored nodes, with a fixed-size sample of each node's hyperedges."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from hyperset_core.data.ragged import Floats, Ints, Ragged, compute_offsets


class SampledEntries(NamedTuple):
    row_indices: Ints  # [entries], ascending: indices into the requested rows
    columns: Ints  # [entries]
    weights: Floats  # [entries]


class RowSampler:
    """Draws unbiased samples of the positive entries in the rows of `matrix`."""

    def __init__(self, matrix: sparse.csr_array) -> None:
        is_positive = matrix.data > 0
        self._offsets = compute_offsets(is_positive.astype(np.int64))[matrix.indptr]
        self._columns = matrix.indices[is_positive]
        self._weights = matrix.data[is_positive]
        self._cumulative_weights = np.append(0, self._weights.cumsum(dtype=np.float64))

    def sample_entries(
        self, rows: Ints, max_counts: Ints | int, rng: np.random.Generator
    ) -> SampledEntries:
        """Return at most `max_counts` entries of each of `rows`, with the row's total weight.

        A row within its `max_counts` is returned whole. A longer one is sampled systematically, in
        proportion to its weights, so a column may repeat.
        """
        starts = self._offsets[rows]
        stops = self._offsets[rows + 1]
        counts = np.minimum(stops - starts, max_counts)
        row_indices = np.arange(len(rows)).repeat(counts)
        ranks = np.arange(len(row_indices)) - compute_offsets(counts)[row_indices]
        entries = starts[row_indices] + ranks
        weights = self._weights[entries]

        is_sampled = (counts < stops - starts)[row_indices]
        sampled_rows = row_indices[is_sampled]
        lower_bounds = self._cumulative_weights[starts]
        strides = (self._cumulative_weights[stops] - lower_bounds) / counts.clip(1)
        first_positions = lower_bounds + rng.random(len(rows)) * strides
        positions = first_positions[sampled_rows] + ranks[is_sampled] * strides[sampled_rows]
        sampled_entries = self._cumulative_weights.searchsorted(positions, "right") - 1
        # Rounding can move a position to the end of its row.
        entries[is_sampled] = np.minimum(sampled_entries, stops[sampled_rows] - 1)
        weights[is_sampled] = strides[sampled_rows]
        return SampledEntries(row_indices, self._columns[entries], weights)


class Subgraph(NamedTuple):
    """The sampled receptive field of a mini-batch."""

    rows: Ints  # [nodes] stored rows: the targets, and then the nodes that each hop adds
    # For each layer, [output nodes * relations, input nodes]. Both are prefixes of `rows`.
    mean_operators: list[sparse.csr_array]


class SubgraphSampler:
    """Samples at most about `sample_size` members of each node's hyperedge in each relation.

    Args:
        mean_operator: [nodes * relations, nodes + stored hyperedges], as in `StoredGraph`.
        hyperedges: The members of each stored hyperedge.
        sample_size: k. Once the samples reach every node, a batch is the whole graph.
    """

    def __init__(
        self, mean_operator: sparse.csr_array, hyperedges: Ragged, sample_size: int
    ) -> None:
        self._node_count = mean_operator.shape[1] - len(hyperedges)
        self._relation_count = mean_operator.shape[0] // self._node_count
        self._sample_size = sample_size
        self._links = RowSampler(mean_operator)
        member_weights = (1 / hyperedges.sizes[hyperedges.segment_ids]).astype(np.float32)
        arrays = member_weights, hyperedges.values, hyperedges.offsets
        self._members = RowSampler(sparse.csr_array(arrays, (len(hyperedges), self._node_count)))

    def sample_subgraph(
        self, target_rows: Ints, layer_count: int, rng: np.random.Generator
    ) -> Subgraph:
        """Return the subgraph that `layer_count` layers read for the distinct `target_rows`."""
        local_indices = np.full(self._node_count, -1, np.int32)
        local_indices[target_rows] = np.arange(len(target_rows))
        rows = frontier = target_rows
        slot_sizes = np.empty(0, np.int64)
        columns = np.empty(0, np.int32)
        weights = np.empty(0, np.float32)
        operators: list[sparse.csr_array] = []
        for _ in range(layer_count):
            if not len(frontier):
                operators.append(operators[-1])
                continue
            members = self._sample_members(frontier, rng)
            slot_count = len(frontier) * self._relation_count
            is_reached = np.zeros(self._node_count, bool)
            is_reached[members.columns] = True
            frontier = np.flatnonzero(is_reached & (local_indices < 0))
            local_indices[frontier] = len(rows) + np.arange(len(frontier))
            rows = np.append(rows, frontier)
            new_sizes = np.bincount(members.row_indices, minlength=slot_count)
            slot_sizes = np.append(slot_sizes, new_sizes)
            columns = np.append(columns, local_indices[members.columns])
            weights = np.append(weights, members.weights)
            arrays = weights, columns, compute_offsets(slot_sizes)
            operators.append(sparse.csr_array(arrays, (len(slot_sizes), len(rows))))
        return Subgraph(rows, operators[::-1])

    def _sample_members(self, rows: Ints, rng: np.random.Generator) -> SampledEntries:
        """Return stored nodes for each relation of each of `rows`, in node-major order.

        A node's stored hyperedges of one relation divide the sample among them.
        """
        relation_count = self._relation_count
        slots = (rows[:, None] * relation_count + np.arange(relation_count)).ravel()
        links = self._links.sample_entries(slots, self._sample_size, rng)
        is_hyperedge = links.columns >= self._node_count
        if not is_hyperedge.any():
            return links
        slot_indices = links.row_indices[is_hyperedge]
        member_counts = -(-self._sample_size // np.bincount(slot_indices)[slot_indices])
        hyperedges = links.columns[is_hyperedge] - self._node_count
        members = self._members.sample_entries(hyperedges, member_counts, rng)
        member_slots = slot_indices[members.row_indices]
        member_weights = members.weights * links.weights[is_hyperedge][members.row_indices]
        is_other = members.columns != rows[member_slots // relation_count]
        slot_indices = np.append(links.row_indices[~is_hyperedge], member_slots[is_other])
        order = slot_indices.argsort(kind="stable")
        return SampledEntries(
            slot_indices[order],
            np.append(links.columns[~is_hyperedge], members.columns[is_other])[order],
            np.append(links.weights[~is_hyperedge], member_weights[is_other])[order],
        )
