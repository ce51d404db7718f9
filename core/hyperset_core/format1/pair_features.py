"""The default model's inputs: training statistics of each pair, node and member pair.

A member pair is one (node, node) combination within a pair, which the graph calls a cell. Pairs are
concatenated, with no padding. No input depends on the basis of the embeddings, so one network
serves any fit of the tables.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from hyperset_core.data.hypergraph import SIDES
from hyperset_core.data.ragged import (
    Arrays,
    Floats,
    Ints,
    Ragged,
    compute_cross_indices,
    compute_offsets,
    split_by_budget,
)
from hyperset_core.inference.catsetmat.batch import PairBatch
from hyperset_core.inference.nearest_neighbors import l2_normalize

# Attention and co-occurrence counts read this many of a set's most frequent members, which bounds
# the cost and the table for any set size. The pooled embeddings read all members.
MAX_ATTENDED_MEMBERS = 32
PAIR_FEATURE_COUNT = 8
NODE_FEATURE_COUNT = 7
CROSS_SET_FEATURE_COUNT = 7  # of a left member with a right member
WITHIN_SET_FEATURE_COUNT = 6  # of two members of one set

BLOCK_NODE_COUNT = 64
COSINE_SCALE = 3  # brings cosines near the spread of the other inputs


@dataclass(frozen=True)
class FeatureTables:
    """A bundle's statistics. Each node table has the left nodes and then the right nodes."""

    node_counts: Ints  # [sides]
    embeddings: Floats  # [nodes, dim], unit length
    id_signatures: NDArray[np.uint64]  # [nodes, words] of random sign bits, similar for similar ids
    pooling_weights: Floats  # [nodes], a node's weight in its set's pooled embedding
    content_embeddings: Floats  # [nodes, dim or 0], of ids and features, over `pooling_weights`
    degrees: Floats  # [nodes]
    mean_log_sizes: Floats  # [nodes, sides], of the sets in the node's pairs
    cooccurrence_keys: Ints  # ascending `row * nodes + row` that co-occur, then a sentinel
    cooccurrence_counts: Floats  # [keys]

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Return the tables that release 0.1.0 stored in `arrays`."""
        return cls(
            node_counts=arrays["counts_by_side"],
            embeddings=arrays["directions"],
            id_signatures=arrays["spellings"],
            pooling_weights=arrays["weights"],
            content_embeddings=arrays["descriptions"],
            degrees=arrays["degrees"],
            mean_log_sizes=arrays["usual_sizes"],
            cooccurrence_keys=arrays["keys"],
            cooccurrence_counts=arrays["counts"],
        )

    def to_table_rows(self, sets: Ragged, side: int) -> Ragged:
        """Convert `sets` from rows of the vocabulary of `side` to rows of these tables."""
        return Ragged(sets.offsets, sets.values + side * self.node_counts[0])

    def pool_sets(
        self, sets: Ragged, unknown_embeddings: Floats | None = None
    ) -> tuple[Floats, Floats | None]:
        """Return the unit-length [sets, dim] trained and content embeddings of `sets`.

        `unknown_embeddings` is [sets, dim], summed over unknown members, and is added to the
        content embeddings. Those are None if the model has none.
        """
        pooling_matrix = sparse.csr_array(
            (self.pooling_weights[sets.values], sets.values, sets.offsets),
            (len(sets), len(self.pooling_weights)),
        )
        trained_embeddings = l2_normalize(pooling_matrix @ self.embeddings)
        if not self.content_embeddings.size:
            return trained_embeddings, None
        content_embeddings = pooling_matrix @ self.content_embeddings
        if unknown_embeddings is not None:
            content_embeddings += unknown_embeddings
        return trained_embeddings, l2_normalize(content_embeddings)


@dataclass(slots=True)
class _AttendedMembers:
    """The attended members of one side's sets. Each array has one row for each member."""

    sets: Ragged
    embeddings: Floats
    degrees: Floats
    features: Floats


class PairFeaturizer:
    """Builds the graph's inputs from `FeatureTables`, and normalizes its attention outputs."""

    def __init__(self, tables: FeatureTables, layers: str) -> None:
        """`layers` is a variant such as "sx", or "" for a model with no attention."""
        self.tables = tables
        self._layers = layers
        word_count = tables.id_signatures.shape[1]
        self._bit_weights = np.full(word_count, 2 * COSINE_SCALE / (64 * word_count), np.float32)

    def normalize_attention(self, pair: PairBatch, outputs: Arrays) -> tuple[Floats, Floats] | None:
        """Return the [left, right] and [right, left] attention weights in the graph's `outputs`
        for one `pair`, averaged over heads. Return None if the model has no attention."""
        if not self._layers:
            return None
        member_counts = [min(len(sets.values), MAX_ATTENDED_MEMBERS) for sets in pair.sides]
        left_scores = outputs["left_attention"].reshape(*member_counts, -1)
        right_scores = outputs["right_attention"].reshape(*member_counts, -1)
        left_weights = left_scores / (1 + left_scores.sum(1, keepdims=True))
        right_weights = right_scores / (1 + right_scores.sum(0))
        return left_weights.mean(2), right_weights.mean(2).T

    def build_inputs(self, batch: PairBatch) -> Arrays:
        """Return the graph's inputs by name. Every set of `batch` must have a known member."""
        left_sets, right_sets = batch.sides
        sets = left_sets.concat(self.tables.to_table_rows(right_sets, 1))  # all left, all right
        unknown_embeddings = batch.content_embeddings
        if unknown_embeddings is not None:
            unknown_embeddings = np.vstack([unknown_embeddings[::2], unknown_embeddings[1::2]])
        pooled, contents = self.tables.pool_sets(sets, unknown_embeddings)
        log_sizes = np.log(batch.sizes.reshape(-1, 2), dtype=np.float32)

        pair_count = len(batch)
        left_rows = slice(pair_count)
        right_rows = slice(pair_count, None)
        features = np.zeros((pair_count, PAIR_FEATURE_COUNT), np.float32)
        features[:, 0] = COSINE_SCALE * np.vecdot(pooled[left_rows], pooled[right_rows])
        features[:, 1:3] = log_sizes
        features[:, 3:5] = np.log1p(sets.sizes).reshape(2, pair_count).T
        if contents is not None:
            features[:, 5] = np.vecdot(contents[left_rows], pooled[right_rows])
            features[:, 6] = np.vecdot(pooled[left_rows], contents[right_rows])
            features[:, 7] = np.vecdot(contents[left_rows], contents[right_rows])
            features[:, 5:] *= COSINE_SCALE
        inputs: Arrays = {"pairs": features}
        if self._layers:
            inputs |= self._build_attention_inputs(sets, pooled, log_sizes)
        return inputs

    def _build_attention_inputs(self, sets: Ragged, pooled: Floats, log_sizes: Floats) -> Arrays:
        """Return the features of the attended members and member pairs, by input name.

        `sets` are all left sets and then all right sets, `pooled` is their [sets, dim] embeddings,
        and `log_sizes` is [pairs, sides].
        """
        tables = self.tables
        pair_count = len(log_sizes)
        attended = sets.truncate_rows(MAX_ATTENDED_MEMBERS)
        embeddings = tables.embeddings.take(attended.values, 0)
        degrees = tables.degrees[attended.values]
        segment_ids = attended.segment_ids
        opposite_segment_ids = segment_ids - pair_count  # a negative index wraps to the right sets
        pair_indices = segment_ids % pair_count
        features = np.empty((len(segment_ids), NODE_FEATURE_COUNT), np.float32)
        features[:, 0] = np.log(degrees) / 2
        features[:, 1] = COSINE_SCALE * np.vecdot(embeddings, pooled.take(segment_ids, 0))
        features[:, 2] = COSINE_SCALE * np.vecdot(embeddings, pooled.take(opposite_segment_ids, 0))
        features[:, 3:5] = log_sizes.take(pair_indices, 0)
        features[:, 5:7] = tables.mean_log_sizes.take(attended.values, 0) - features[:, 3:5]

        def slice_side(first_set: int, rows: slice) -> _AttendedMembers:
            side_sets = attended.slice(first_set, first_set + pair_count)
            return _AttendedMembers(side_sets, embeddings[rows], degrees[rows], features[rows])

        left_rows = slice(attended.offsets[pair_count])
        right_rows = slice(attended.offsets[pair_count], None)
        left = slice_side(0, left_rows)
        right = slice_side(pair_count, right_rows)
        cross_features, left_indices, right_indices = _compute_member_pair_features(
            tables, left, right, CROSS_SET_FEATURE_COUNT
        )
        signatures = tables.id_signatures.take(attended.values, 0)
        differing_bits = np.bitwise_count(
            signatures.take(left_indices, 0) ^ signatures[right_rows].take(right_indices, 0)
        )
        cross_features[:, 6] = COSINE_SCALE - differing_bits.astype(np.float32) @ self._bit_weights
        inputs: Arrays = {
            "left_nodes": left.features,
            "left_pair": pair_indices[left_rows],
            "right_nodes": right.features,
            "right_pair": pair_indices[right_rows],
            "cross_cells": cross_features,
            "cross_i": left_indices,
            "cross_j": right_indices,
        }
        if "s" in self._layers:
            for side, members in zip(SIDES, (left, right), strict=True):
                within_features, first_indices, second_indices = _compute_member_pair_features(
                    tables, members, members, WITHIN_SET_FEATURE_COUNT
                )
                inputs[f"{side}_cells"] = within_features
                inputs[f"{side}_i"] = first_indices
                inputs[f"{side}_j"] = second_indices
        return inputs


def _compute_member_pair_features(
    tables: FeatureTables, first: _AttendedMembers, second: _AttendedMembers, feature_count: int
) -> tuple[Floats, Ints, Ints]:
    """Return [member pairs, feature_count] features, and each member pair's indices into `first`
    and `second`. Only six columns are filled: the cosine, degrees and co-occurrence counts."""
    first_indices, second_indices = compute_cross_indices(first.sets, second.sets)
    features = np.empty((len(first_indices), feature_count), np.float32)
    features[:, 0] = _compute_scaled_cosines(first, second, first_indices, second_indices)
    features[:, 1] = first.features[:, 0][first_indices]
    features[:, 2] = second.features[:, 0][second_indices]
    key_offsets = first.sets.values * len(tables.degrees)
    keys = key_offsets[first_indices] + second.sets.values[second_indices]
    positions = tables.cooccurrence_keys.searchsorted(keys)
    match_mask = tables.cooccurrence_keys[positions] == keys
    counts = tables.cooccurrence_counts[positions] * match_mask
    features[:, 3] = np.log1p(counts)
    features[:, 4] = counts / first.degrees[first_indices]
    features[:, 5] = counts / second.degrees[second_indices]
    return features, first_indices, second_indices


def _compute_scaled_cosines(
    first: _AttendedMembers, second: _AttendedMembers, first_indices: Ints, second_indices: Ints
) -> Floats:
    """Return `COSINE_SCALE` times the cosine of the members at `first_indices` of `first` with
    those at `second_indices` of `second`.

    One matrix product covers a few pairs, which is faster than gathering two vectors per result.
    """
    if len(first.embeddings) + len(second.embeddings) <= 3 * BLOCK_NODE_COUNT:
        cosines = first.embeddings @ second.embeddings.T
        return COSINE_SCALE * cosines[first_indices, second_indices]
    spans = split_by_budget(first.sets.sizes + second.sets.sizes, BLOCK_NODE_COUNT)
    pair_boundaries = np.array([start for start, _ in spans] + [len(first.sets)])
    row_boundaries = first.sets.offsets[pair_boundaries]
    column_boundaries = second.sets.offsets[pair_boundaries]
    block_ranges = zip(pairwise(row_boundaries), pairwise(column_boundaries), strict=True)
    blocks = [
        (first.embeddings[slice(*rows)] @ second.embeddings[slice(*columns)].T).ravel()
        for rows, columns in block_ranges
    ]
    heights = np.diff(row_boundaries)
    widths = np.diff(column_boundaries)
    # Where each row would start in the concatenated blocks, if its block began at column 0.
    row_starts = compute_offsets(widths.repeat(heights))[:-1]
    row_starts = row_starts - column_boundaries[:-1].repeat(heights)
    return COSINE_SCALE * np.concatenate(blocks)[row_starts[first_indices] + second_indices]
