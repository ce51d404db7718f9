"""The order of nodes in time, and the members of a hyperedge that precede a given time.

Times are compared as ranks: the rank of a time is the number of distinct stored times before it.
Training and serving both select members here, so they read the same nodes with the same weights.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from hyperset_core.data.ragged import Arrays, Floats, Ints, Ragged, compute_offsets, concat_ranges

# A stored node with no time follows every timed node, and a new node with no time follows that.
MISSING_STORED_TIME = float(np.finfo(np.float64).max)
MISSING_NEW_TIME = np.inf
MEMBER_DECAY = 0.9  # the weight of a member, relative to the next more recent one
RANK_BITS = 32


def compute_hyperedge_weight(size: Any) -> Any:
    """Return the weight for each member of a hyperedge of `size` members. An edge has weight 1."""
    return size**-0.5


def pack_time_keys(set_rows: Ints, time_ranks: Ints) -> Ints:
    """Return keys that sort by `set_rows`, and then by `time_ranks`."""
    return (set_rows.astype(np.int64) << RANK_BITS) + time_ranks


def compute_recency_weights(ages: Any, counts: Any) -> Any:
    """Return the link weight of a member that `ages` others follow, among `counts` that are read.

    The weights of a hyperedge sum to `compute_hyperedge_weight` of those members and their reader.
    """
    totals = (1 - MEMBER_DECAY**counts) / (1 - MEMBER_DECAY)
    return compute_hyperedge_weight(counts + 1.0) * MEMBER_DECAY**ages / totals


class Timeline(NamedTuple):
    """The times of the stored nodes."""

    distinct_times: Floats  # ascending
    ranks: Ints  # [nodes]: indices into `distinct_times`
    window_size: int  # the maximum number of members that a node reads from one hyperedge

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self | None:
        """Return the timeline in a bundle's `arrays`, or None if its nodes have no times."""
        if "time_ranks" not in arrays:
            return None
        return cls(arrays["distinct_times"], arrays["time_ranks"], int(arrays["window_size"][0]))

    def to_arrays(self) -> Arrays:
        """Return the arrays that `from_arrays` reads."""
        return {
            "distinct_times": self.distinct_times,
            "time_ranks": self.ranks,
            "window_size": np.array([self.window_size]),
        }

    def get_time(self, row: int) -> float:
        """Return the time of the stored node at `row`."""
        return float(self.distinct_times[self.ranks[row]])

    def compute_ranks(self, times: Floats) -> Ints:
        """Return the rank of each of `times`. A stored node is earlier if its rank is lower."""
        return self.distinct_times.searchsorted(times).astype(np.int64)


class WeightedMembers(NamedTuple):
    query_indices: Ints  # [links]
    rows: Ints  # [links]: stored nodes
    weights: Floats  # [links]


class TimedHyperedges(NamedTuple):
    """Hyperedges whose members are in time order. Members with equal times are in row order."""

    members: Ragged
    keys: Ints  # [memberships]: `pack_time_keys` of the hyperedge and the member's rank, ascending

    @classmethod
    def from_sets(cls, sets: Ragged, time_ranks: Ints) -> Self:
        """Return the hyperedges `sets`, whose members have `time_ranks` [nodes]."""
        keys = pack_time_keys(sets.segment_ids, time_ranks[sets.values])
        order = np.lexsort((sets.values, keys))
        return cls(Ragged(sets.offsets, sets.values[order]), keys[order])

    def select_recent_members(
        self, hyperedge_rows: Ints, time_ranks: Ints, window_size: int
    ) -> WeightedMembers:
        """Return, for each query, the latest `window_size` members strictly before its time.

        Query `i` reads the hyperedge `hyperedge_rows[i]` at `time_ranks[i]`.
        """
        stops = self.keys.searchsorted(pack_time_keys(hyperedge_rows, time_ranks))
        counts = np.minimum(stops - self.members.offsets[hyperedge_rows], window_size)
        windows = Ragged(compute_offsets(counts), concat_ranges(stops - counts, counts))
        query_indices = windows.segment_ids
        ages = stops[query_indices] - 1 - windows.values
        weights = compute_recency_weights(ages, counts[query_indices])
        return WeightedMembers(query_indices, self.members.values[windows.values], weights)
