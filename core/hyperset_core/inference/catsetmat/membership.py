"""Testing whether a pair was in training, by a digest of its members.

A pair's digest is the sum, modulo 2**64, of a random 64-bit number for each member.
"""

from collections.abc import Sequence
from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray

from hyperset_core.data.ragged import Arrays, Bools
from hyperset_core.inference.catsetmat.batch import PairBatch

type Digests = NDArray[np.uint64]
type UnknownIds = Sequence[Sequence[str]]  # each set's ids that the model does not know


def build_membership_arrays(
    pairs: PairBatch,
    node_counts: Sequence[int],
    non_matches: tuple[PairBatch, UnknownIds] | None = None,
) -> Arrays:
    """Return the arrays of a `TrainingPairIndex` of `pairs` and `non_matches`.

    `node_counts` has each side's vocabulary size. Only a non-match can have unknown ids.
    """
    salts = np.random.default_rng(0).integers(2**64, size=2 * max(node_counts), dtype=np.uint64)
    digests = [_compute_digests(salts, pairs)]
    has_unknown_ids = False
    if non_matches:
        negative_pairs, unknown_ids = non_matches
        digests.append(_compute_digests(salts, negative_pairs, unknown_ids))
        has_unknown_ids = any(unknown_ids)
    return {
        "salts": salts,
        "digests": np.sort(np.concatenate(digests)),
        "digests_named": np.array([has_unknown_ids]),
    }


def _compute_digests(salts: Digests, batch: PairBatch, unknown_ids: UnknownIds = ()) -> Digests:
    """Return [pairs] digests: the sum of the known members' `salts` and of `unknown_ids` hashes."""
    sets = batch.sets
    prefix_sums = np.zeros(len(sets.values) + 1, np.uint64)
    salts[2 * sets.values + (sets.segment_ids & 1)].cumsum(out=prefix_sums[1:])
    boundary_sums = prefix_sums[sets.offsets[::2]]
    digests = boundary_sums[1:] - boundary_sums[:-1]
    for set_index, names in enumerate(unknown_ids):
        for name in names:
            pair_index, side = divmod(set_index, 2)
            name_hash = blake2b(name.encode(), digest_size=8, salt=bytes([side])).digest()
            # A slice wraps around on overflow, where a scalar would warn.
            digests[pair_index : pair_index + 1] += np.frombuffer(name_hash, "<u8")
    return digests


class TrainingPairIndex:
    """The sorted digests of the pairs that a model trained on."""

    def __init__(self, arrays: Arrays) -> None:
        self._salts = arrays["salts"]
        self._digests = arrays["digests"]
        self._has_unknown_ids = bool(arrays["digests_named"][0])

    def contains_pairs(self, batch: PairBatch, unknown_ids: UnknownIds) -> Bools:
        """Return [pairs], true where a pair of `batch`, with its `unknown_ids`, was in training."""
        digests = _compute_digests(self._salts, batch, unknown_ids if self._has_unknown_ids else ())
        is_indexed = self._digests.take(self._digests.searchsorted(digests), mode="clip") == digests
        if self._has_unknown_ids or not any(unknown_ids):
            return is_indexed
        has_only_known_members = (batch.sizes == batch.sets.sizes).reshape(-1, 2).all(1)
        return is_indexed & has_only_known_members
