"""The links of timed nodes, as matrices in which no node reads a later node."""

import numpy as np
from scipy import sparse

from hyperset_core.data.ragged import Bools, Floats, Ints, Ragged
from hyperset_core.inference.dhgnn.timeline import MISSING_STORED_TIME, TimedHyperedges, Timeline
from hyperset_training.matrices import to_compact_csr

MIN_WINDOW_SIZE = 2
MAX_WINDOW_SIZE = 16
MAX_WINDOW_LINKS = 16_000_000  # over all memberships, which narrows the window on large data


def build_timeline(times: Floats, membership_count: int) -> Timeline:
    """Return the timeline of `times` [nodes], which is NaN for a node with no time."""
    known_times = np.where(np.isnan(times), MISSING_STORED_TIME, times)
    distinct_times, ranks = np.unique(known_times, return_inverse=True)
    window_size = MAX_WINDOW_LINKS // max(1, membership_count)
    window_size = min(MAX_WINDOW_SIZE, max(MIN_WINDOW_SIZE, window_size))
    return Timeline(distinct_times, ranks.astype(np.int64), window_size)


def compute_rank_differences(adjacency: sparse.csr_array, time_ranks: Ints) -> Ints:
    """Return, for each entry of `adjacency`, the time rank of its row less that of its column."""
    return time_ranks.repeat(np.diff(adjacency.indptr)) - time_ranks[adjacency.indices]


def filter_entries(adjacency: sparse.csr_array, keep_mask: Bools) -> sparse.csr_array:
    """Return a copy of `adjacency` with only the entries where `keep_mask` is true."""
    filtered = adjacency.copy()
    filtered.data[~keep_mask] = 0
    filtered.eliminate_zeros()
    return filtered


def build_window_adjacency(hyperedges: Ragged, timeline: Timeline) -> sparse.csr_array:
    """Return [nodes, nodes] weights from each member of `hyperedges` to recent earlier members."""
    readers = hyperedges.values
    timed_hyperedges = TimedHyperedges.from_sets(hyperedges, timeline.ranks)
    query_indices, rows, weights = timed_hyperedges.select_recent_members(
        hyperedges.segment_ids, timeline.ranks[readers], timeline.window_size
    )
    node_count = len(timeline.ranks)
    coordinates = readers[query_indices], rows
    return to_compact_csr(sparse.coo_array((weights, coordinates), (node_count, node_count)))
