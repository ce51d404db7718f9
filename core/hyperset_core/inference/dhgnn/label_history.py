"""Sums of the labels that a node may read in each relation. Training and serving share this code.

On timed data a sum covers strictly earlier labels, and decays once for each distinct time at which
the set has a label. Untimed data is one time, rank 0, which every query follows.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from hyperset_core.data.ragged import Arrays, Floats, Ints, Ragged
from hyperset_core.inference.dhgnn.timeline import RANK_BITS, pack_time_keys


class HyperedgeQueries(NamedTuple):
    """Memberships of nodes in stored hyperedges."""

    node_indices: Ints
    relations: Ints
    hyperedge_rows: Ints


class MemberQueries(NamedTuple):
    """Links to individual stored nodes. The links with one `set_ids` value decay as one set."""

    node_indices: Ints
    relations: Ints
    set_ids: Ints
    rows: Ints
    weights: Floats


class LabelHistory(NamedTuple):
    """The labels of the stored nodes, and each hyperedge's decayed sum after each of its times."""

    labels: Floats  # [nodes, label columns + 1]; the last column is 1 where a node has a label
    time_ranks: Ints  # [nodes]
    decays: Floats  # [decays]
    keys: Ints  # [states], ascending: `pack_time_keys` of a hyperedge and a time
    sums: Floats  # [states, decays, label columns + 1]

    @classmethod
    def build(cls, labels: Floats, time_ranks: Ints, decays: Floats, hyperedges: Ragged) -> Self:
        """Return the history of `hyperedges`. The other arguments become its fields."""
        labeled_sets = hyperedges.filter_values(labels[hyperedges.values, -1] > 0)
        rows = labeled_sets.values
        member_keys = pack_time_keys(labeled_sets.segment_ids, time_ranks[rows])
        keys, states = np.unique(member_keys, return_inverse=True)
        totals = _sum_rows(labels, rows, states, 1, len(keys))
        sums = totals[:, None].repeat(len(decays), 1)
        # A parallel prefix scan: after the pass with `shift`, a state covers `2 * shift` times.
        positions = np.arange(len(keys)) - keys.searchsorted(keys >> RANK_BITS << RANK_BITS)
        shift = 1
        while len(indices := np.flatnonzero(positions >= shift)):
            sums[indices] += (decays[:, None] ** shift).astype(np.float32) * sums[indices - shift]
            shift *= 2
        return cls(labels, time_ranks, decays, keys, sums)

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self | None:
        """Return the history in a bundle's `arrays`, or None if the model reads no label sums."""
        if "history_keys" not in arrays:
            return None
        return cls._make(arrays[f"history_{name}"] for name in cls._fields)

    def to_arrays(self) -> Arrays:
        """Return the arrays that `from_arrays` reads."""
        return {f"history_{name}": array for name, array in self._asdict().items()}

    def compute_sums(
        self,
        query_ranks: Ints,
        relation_count: int,
        hyperedges: HyperedgeQueries,
        members: MemberQueries,
    ) -> Floats:
        """Return the label sums as [nodes, relation_count * decays, label columns + 1].

        Args:
            query_ranks: [nodes]. A node reads only the labels whose time rank is lower.
            relation_count: The number of relations.
            hyperedges: The nodes' stored hyperedges.
            members: The nodes' edges and listed hyperedges.
        """
        slot_count = len(query_ranks) * relation_count
        keys = pack_time_keys(hyperedges.hyperedge_rows, query_ranks[hyperedges.node_indices])
        stops = self.keys.searchsorted(keys)
        has_state = stops > self.keys.searchsorted(keys >> RANK_BITS << RANK_BITS)
        slots = hyperedges.node_indices * relation_count + hyperedges.relations
        table = self.sums.reshape(len(self.keys), len(self.decays) * self.labels.shape[1])
        sums = _sum_rows(table, stops[has_state] - 1, slots[has_state], 1, slot_count)
        sums = sums.reshape(slot_count, *self.sums.shape[1:])

        is_earlier = self.time_ranks[members.rows] < query_ranks[members.node_indices]
        is_readable = is_earlier & (self.labels[members.rows, -1] > 0)
        if is_readable.any():
            members = MemberQueries._make(column[is_readable] for column in members)
            ages = _count_later_times(members.set_ids, self.time_ranks[members.rows])
            slots = members.node_indices * relation_count + members.relations
            for index, decay in enumerate(self.decays):
                weights = members.weights * decay**ages
                sums[:, index] += _sum_rows(self.labels, members.rows, slots, weights, slot_count)
        return sums.reshape(len(query_ranks), relation_count * len(self.decays), sums.shape[2])


def _count_later_times(set_ids: Ints, time_ranks: Ints) -> Ints:
    """Return, for each element, the number of distinct later `time_ranks` in its set."""
    keys, key_indices = np.unique(pack_time_keys(set_ids, time_ranks), return_inverse=True)
    set_stops = keys.searchsorted(pack_time_keys(set_ids + 1, np.zeros_like(set_ids)))
    return set_stops - 1 - key_indices


def _sum_rows(
    table: Floats, rows: Ints, slots: Ints, weights: Floats | float, slot_count: int
) -> Floats:
    """Return [slot_count, width], with `weights[i] * table[rows[i]]` added to row `slots[i]`."""
    values = np.full(len(rows), weights, np.float32)
    return sparse.csr_array((values, (slots, rows)), (slot_count, len(table))) @ table
