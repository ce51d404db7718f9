"""Features of a side's training sets for a query: how often and how recently each set occurred,
overall and opposite sets that resemble the query.

A record's age is the number of records with a later time. Half-lives are fractions of the record
count, so the features mean the same for a fold's records as for all of them.
"""

import numpy as np

from hyperset_core.data.hypergraph import SIDES
from hyperset_core.data.ragged import Arrays, Floats, Ints, Ragged
from hyperset_core.evaluation.repeats import hash_sets
from hyperset_core.inference.retrieval.records import (
    MAX_RETRIEVED_RECORDS,
    TrainingRecords,
    Weights,
    gather_rows,
    select_top_k,
)

HALF_LIFE_FRACTIONS = {"all": np.inf, "long": 1 / 4, "short": 1 / 32}
# A record's vote is a power of its cosine with the query. The highest counts only equal sets.
COSINE_EXPONENTS = {"similar": 2, "near": 6, "equal": 200}
COUNT_SMOOTHING = 0.1  # added to a decayed count before its logarithm
VOTE_SMOOTHING = 0.1  # the same for a sum of votes

VOTE_NAMES = [f"{kernel}_{decay}" for kernel in COSINE_EXPONENTS for decay in HALF_LIFE_FRACTIONS]
SET_FEATURE_NAMES = [
    *(f"frequency_{decay}" for decay in HALF_LIFE_FRACTIONS),
    *(f"votes_{name}" for name in VOTE_NAMES),
    "set_size",
    "set_size_by_query_size",
]
QUERY_FEATURE_NAMES = ["query_size", *(f"total_{name}" for name in VOTE_NAMES)]


def build_history_arrays(arrays: Arrays) -> Arrays:
    """Return the bundle arrays that `SetHistory` reads, given the record arrays in `arrays` and,
    for timed data, its `record_ages`."""
    records = TrainingRecords(arrays)
    decay_weights = _compute_decay_weights(arrays, np.arange(len(records)), len(records))
    history_arrays: Arrays = {}
    for side, side_name in enumerate(SIDES):
        counts = [np.bincount(records.set_indices[side], weights) for weights in decay_weights.T]
        smoothed_counts = np.column_stack(counts) + COUNT_SMOOTHING
        log_frequencies = np.log(smoothed_counts / smoothed_counts.sum(0))
        distinct_sets = records.members[side].take(records.first_occurrence_indices[side])
        digests = hash_sets(distinct_sets).view(np.uint64)  # a bundle's signed arrays are indices
        order = digests.argsort()
        history_arrays |= {
            f"{side_name}_set_log_frequencies": log_frequencies.astype(np.float32),
            f"{side_name}_set_frequency_order": np.argsort(-log_frequencies.sum(1), kind="stable"),
            f"{side_name}_set_digests": digests[order],
            f"{side_name}_set_digest_order": order,
        }
    return history_arrays


def find_set_indices(arrays: Arrays, side: int, sets: Ragged, sizes: Ints) -> Ints:
    """Return the index of each of `sets` among the distinct training sets on `side`, or -1.

    `sets` has the known members' rows, and `sizes` also counts the unknown members.
    """
    known_digests = arrays[f"{SIDES[side]}_set_digests"]
    digests = hash_sets(sets).view(np.uint64)
    positions = known_digests.searchsorted(digests).clip(max=len(known_digests) - 1)
    is_known = (known_digests[positions] == digests) & (sets.sizes == sizes)
    return np.where(is_known, arrays[f"{SIDES[side]}_set_digest_order"][positions], -1)


class SetHistory:
    """The features of the training sets opposite one query."""

    def __init__(
        self,
        records: TrainingRecords,
        arrays: Arrays,
        query_side: int,
        member_rows: Ints,
        query_size: int,
    ) -> None:
        """`records` and `arrays` are the model's. `member_rows` are the query's known members, and
        `query_size` also counts its unknown ones."""
        self._records = records
        self._side = 1 - query_side
        self._log_query_size = np.log(query_size)
        self._log_frequencies = arrays[f"{SIDES[self._side]}_set_log_frequencies"]
        self._frequency_order = arrays[f"{SIDES[self._side]}_set_frequency_order"]

        max_records_per_node = max(1, MAX_RETRIEVED_RECORDS // max(1, len(member_rows)))
        record_indices, cosines = records.compute_cosines(
            query_side, member_rows, max_records_per_node
        )
        cosines = cosines * np.sqrt(len(member_rows) / query_size)  # unknown members match nothing
        kernels = cosines[:, None] ** np.array(list(COSINE_EXPONENTS.values()))
        decay_weights = _compute_decay_weights(arrays, record_indices, len(records))
        votes = (kernels[:, :, None] * decay_weights[:, None]).reshape(-1, len(VOTE_NAMES))
        self._voted_indices, inverse = np.unique(
            records.set_indices[self._side][record_indices], return_inverse=True
        )
        vote_sums = np.column_stack([np.bincount(inverse, column) for column in votes.T])
        self._log_votes = np.log1p(vote_sums / VOTE_SMOOTHING)
        log_totals = np.log1p(votes.sum(0) / VOTE_SMOOTHING)
        self.query_features: Weights = np.append(self._log_query_size, log_totals)

    def compute_set_features(self, set_indices: Ints) -> Weights:
        """Return the [`set_indices`, `SET_FEATURE_NAMES`] features of distinct training sets."""
        record_indices = self._records.first_occurrence_indices[self._side][set_indices]
        log_sizes = np.log(self._records.members[self._side].get_row_sizes(record_indices))
        return np.column_stack(
            [
                self._log_frequencies[set_indices],
                gather_rows(self._voted_indices, self._log_votes, set_indices),
                log_sizes,
                log_sizes * self._log_query_size,
            ]
        )

    def find_likely_sets(self, count: int, excluded_indices: Ints) -> Ints:
        """Return the `count` sets with the most votes and the `count` most frequent and recent
        ones, distinct and ascending, leaving out `excluded_indices`."""
        search_count = count + len(excluded_indices)
        rankings = [
            self._voted_indices[select_top_k(self._log_votes.sum(1), search_count)],
            self._frequency_order[:search_count],
        ]
        top_indices = [indices[~np.isin(indices, excluded_indices)][:count] for indices in rankings]
        return np.unique(np.concatenate(top_indices))


def _compute_decay_weights(arrays: Arrays, record_indices: Ints, record_count: int) -> Floats:
    """Return [`record_indices`, half-lives] weights, all 1 if `arrays` has no `record_ages`."""
    if "record_ages" not in arrays:
        return np.ones((len(record_indices), len(HALF_LIFE_FRACTIONS)))
    half_lives = record_count * np.array(list(HALF_LIFE_FRACTIONS.values()))
    return 0.5 ** (arrays["record_ages"][record_indices, None] / half_lives)
