"""Co-occurrence counts of node pairs, in a cuckoo hash table that an ONNX graph can read.

The count for rows i and j is in slot `first_slots[i] + j` or `second_slots[i] + j`, if
`slot_owners` is i at that slot. A row's two ranges never overlap, so a slot and i determine j, and
a lookup is exact.
"""

import numpy as np
from scipy import sparse

from hyperset_core.data.ragged import Arrays, Floats, Ints
from hyperset_core.inference.catsetmat.batch import PairBatch
from hyperset_training.catsetmat.models.pair_features import MAX_ATTENDED_MEMBERS
from hyperset_training.matrices import build_incidence_matrix, to_compact_csr

SLOTS_PER_ENTRY = 2.3
MAX_INSERTION_ROUNDS = 200
MAX_COUNTED_MEMBERS = 4 * MAX_ATTENDED_MEMBERS  # per set, which bounds the table for any set size
MAX_COUNT = 60_000  # within the range of float16


def count_cooccurrences(
    pairs: PairBatch, weights: Floats, node_counts: list[int], layers: str
) -> sparse.csr_array:
    """Return the co-occurrence counts of `pairs`, weighted by `weights`, as [nodes, nodes].

    Left nodes come first, and `node_counts` has the number on each side. An "x" in `layers` fills
    the left-right block, and an "s" the strict lower triangle of each side's diagonal block.
    """
    pair_weights = sparse.diags_array(weights.astype(np.float32))

    def build_incidence_matrices(max_members: int) -> list[sparse.csr_array]:
        return [
            to_compact_csr(build_incidence_matrix(sets.truncate_rows(max_members), node_count))
            for sets, node_count in zip(pairs.sides, node_counts, strict=True)
        ]

    sources = build_incidence_matrices(MAX_COUNTED_MEMBERS)
    targets = build_incidence_matrices(MAX_ATTENDED_MEMBERS)

    def count_block(source_side: int, target_side: int, layer_type: str) -> sparse.sparray:
        if layer_type not in layers:
            return sparse.coo_array((node_counts[source_side], node_counts[target_side]))
        return (pair_weights @ sources[source_side]).T @ targets[target_side]

    left_block = sparse.tril(count_block(0, 0, "s"), -1)
    right_block = sparse.tril(count_block(1, 1, "s"), -1)
    cross_block = count_block(0, 1, "x")
    return to_compact_csr(sparse.block_array([[left_block, cross_block], [None, right_block]]))


def build_count_tables(channels: list[sparse.csr_array], rng: np.random.Generator) -> Arrays:
    """Return the hash table's arrays for `channels`, non-negative matrices [nodes, nodes]."""
    entries = sum(channels[1:], channels[0]).tocoo()
    node_count = entries.shape[0]
    hash_range = int(SLOTS_PER_ENTRY * entries.nnz) + 2 * node_count
    while True:
        first_slots = rng.integers(hash_range, size=node_count)
        distances = rng.integers(node_count, hash_range - node_count + 1, size=node_count)
        second_slots = (first_slots + distances) % hash_range
        slot_entries = _assign_slots(
            np.stack([first_slots, second_slots]), entries.row, entries.col, hash_range + node_count
        )
        if slot_entries is not None:
            break
        hash_range += hash_range // 4 + 1
    # An empty slot has the entry -1, which selects the sentinel appended to the rows and counts.
    counts = np.zeros((entries.nnz + 1, len(channels)), np.float16)
    if len(channels) == 1:
        counts[:-1, 0] = entries.data.clip(max=MAX_COUNT)
    elif entries.nnz:
        for index, channel in enumerate(channels):
            # With sorted indices, a lookup is a binary search.
            counts[:-1, index] = channel.sorted_indices()[entries.coords].clip(max=MAX_COUNT)
    rows = np.concatenate([entries.row, [node_count]]).astype(np.int32)
    return {
        "first_slots": first_slots,
        "second_slots": second_slots,
        "slot_owners": rows[slot_entries],
        "slot_counts": counts[slot_entries],
    }


def _assign_slots(range_starts: Ints, rows: Ints, columns: Ints, slot_count: int) -> Ints | None:
    """Return the entry index in each slot, with -1 for empty, or None if insertion fails.

    Entry e may use the slots `range_starts[:, rows[e]] + columns[e]`. In each round, all pending
    entries are written at once, and those evicted or overwritten switch to their other slot.
    """
    slot_entries = np.full(slot_count, -1, np.int32)
    choices = np.zeros(len(rows), np.int8)
    pending = np.arange(len(rows), dtype=np.int32)
    for _ in range(MAX_INSERTION_ROUNDS):
        if not len(pending):
            return slot_entries  # type: ignore[return-value]
        slots = range_starts[choices[pending], rows[pending]] + columns[pending]
        evicted = slot_entries[slots]
        slot_entries[slots] = pending
        is_inserted = slot_entries[slots] == pending
        pending = np.append(pending[~is_inserted], evicted[is_inserted & (evicted >= 0)])
        choices[pending] ^= 1
    return None
