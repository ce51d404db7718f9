"""Suggestion candidates and ranker features for event logs: counts, recency and shared ids.

The partner set is the query's set opposite the target side. Its neighbor records are found on its
own side and, where the sides share ids, on the target side too: an earlier event's right set is
often a later one's left set. Each neighbor adds its time-decayed weight to its members' scores.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hyperset_core.data.hypergraph import SIDES
from hyperset_core.data.ragged import Arrays, Floats, Ints, Ragged
from hyperset_core.inference.retrieval.node_scores import NodeScores
from hyperset_core.inference.retrieval.records import SparseWeights, TrainingRecords, select_top_k

HALF_LIVES = np.array([np.inf, 1 / 4, 1 / 16, 1 / 64], np.float32)  # fractions of the record count
COSINE_EXPONENT = 3
MAX_SAMPLED_RECORDS = 256
SCORED_CANDIDATE_COUNT = 20  # selected by each table of scores
POPULAR_CANDIDATE_COUNT = 20
POPULAR_HALF_LIFE_INDEX = 2  # selects the popular candidates
MAX_SHARED_CANDIDATES = 256


def compute_decays(record_ages: Floats, record_count: int) -> Floats:
    """Return the [records, half-lives] weights of records with `record_ages`, of `record_count`."""
    return np.exp2(record_ages[:, None] / (-record_count * HALF_LIVES))


def build_event_arrays(sides: tuple[Ragged, Ragged], record_ages: Floats | None) -> Arrays:
    """Return the bundle arrays that `EventRetriever` reads, for the records' sets in `sides`.

    A node's popularity is the time-decayed fraction of the records that contain it, as
    [nodes, half-lives]. If `record_ages` is None, no record decays.
    """
    record_count = len(sides[0])
    ages = np.zeros(record_count) if record_ages is None else record_ages
    decays = compute_decays(ages, record_count)
    decays /= decays.sum(0)
    arrays: Arrays = {}
    for side_name, sets in zip(SIDES, sides, strict=True):
        columns = [np.bincount(sets.values, weights.repeat(sets.sizes)) for weights in decays.T]
        arrays[f"{side_name}_popularity"] = np.column_stack(columns).astype(np.float32)
        arrays[f"{side_name}_popular_rows"] = select_top_k(
            columns[POPULAR_HALF_LIFE_INDEX], POPULAR_CANDIDATE_COUNT
        )
    return arrays


def has_event_arrays(arrays: Arrays) -> bool:
    """Return whether `arrays` include those of `build_event_arrays`."""
    return "left_popularity" in arrays


def sample_by_weight(weights: Floats, max_count: int) -> tuple[Ints, Floats]:
    """Return up to `max_count` indices of the positive `weights`, and 1 / their probabilities.

    The sample is systematic, and so deterministic, and has every weight above a `max_count`-th of
    the total. Unlike the largest weights, it is not filled by the repeats of a single pair.
    """
    if len(weights) <= max_count:
        return np.arange(len(weights)), np.ones(len(weights))
    cumulative_weights = weights.cumsum()
    interval = cumulative_weights[-1] / max_count
    indices = np.unique(cumulative_weights.searchsorted((np.arange(max_count) + 0.5) * interval))
    return indices, np.maximum(1, interval / weights[indices])


class _Neighborhood(NamedTuple):
    """The weights of a set's neighbor records, summed for each of `HALF_LIVES`."""

    total_weights: Floats  # [half-lives]
    target_scores: NodeScores  # over the neighbors' members on the target side
    shared_scores: NodeScores  # over their members on the other side, by target-side row


_NO_SCORES = NodeScores(np.empty(0, np.int64), np.empty((0, len(HALF_LIVES)), np.float32))
_EMPTY_NEIGHBORHOOD = _Neighborhood(np.zeros(len(HALF_LIVES)), _NO_SCORES, _NO_SCORES)


@dataclass(frozen=True)
class EventScores:
    """One query's scores of the nodes on its target side."""

    neighborhoods: list[_Neighborhood]  # of the partner set on its own side, then the target side
    shared_rows: Ints  # of the partner set's ids
    popularity: Floats  # [nodes, half-lives]
    popular_rows: Ints

    def select_candidates(self) -> Ints:
        """Return the rows of the shared, popular and highest-scoring nodes, with duplicates."""
        candidates = [self.shared_rows[:MAX_SHARED_CANDIDATES], self.popular_rows]
        for _, *tables in self.neighborhoods:
            candidates += [table.select_nodes(SCORED_CANDIDATE_COUNT) for table in tables]
        return np.concatenate(candidates)

    def compute_features(self, nodes: Ints) -> Floats:
        """Return the [nodes, features] input for `nodes`, whose rows are independent of each other.

        The constants bring the features to a similar scale.
        """
        direct_scores = self.neighborhoods[0].target_scores
        columns = [
            2 * np.isin(nodes, self.shared_rows),
            2 + np.log(self.popularity[nodes] + 1e-4) / 2,
            2
            * direct_scores.gather_scores(nodes)
            / (direct_scores.scores.max(0, initial=0) + 1e-6),
        ]
        for total_weights, *tables in self.neighborhoods:
            columns.append(np.tile(_scale_log(total_weights), (len(nodes), 1)))
            columns += [_scale_log(table.gather_scores(nodes)) for table in tables]
        return np.column_stack(columns)


class EventRetriever:
    """Scores nodes by the time-decayed `records` similar to a query. `arrays` are a bundle's."""

    def __init__(self, records: TrainingRecords, arrays: Arrays) -> None:
        self._records = records
        self._record_ages = arrays.get("record_ages")
        self._shared_rows = arrays.get("shared_rows")
        self._popularity = [arrays[f"{side}_popularity"] for side in SIDES]
        self._popular_rows = [arrays[f"{side}_popular_rows"] for side in SIDES]

    def score_nodes(self, side: int, cosines: SparseWeights, shared_rows: Ints) -> EventScores:
        """Return the scores of the nodes on `side` for a partner set.

        `cosines` are between that set and the records' sets on the other side. `shared_rows` are
        the rows that its ids have on `side`.
        """
        neighborhoods = [self._build_neighborhood(side, cosines), _EMPTY_NEIGHBORHOOD]
        if len(shared_rows):
            shared_cosines = self._records.compute_bounded_cosines(side, shared_rows)
            neighborhoods[1] = self._build_neighborhood(side, shared_cosines)
        return EventScores(
            neighborhoods, shared_rows, self._popularity[side], self._popular_rows[side]
        )

    def _build_neighborhood(self, side: int, cosines: SparseWeights) -> _Neighborhood:
        """Return the scores of the nodes on `side`, from the records that have `cosines`."""
        if not len(cosines.indices):
            return _EMPTY_NEIGHBORHOOD
        ages = np.zeros(1) if self._record_ages is None else self._record_ages[cosines.indices]
        decays = compute_decays(ages, len(self._records))
        weights = cosines.weights[:, None] ** COSINE_EXPONENT * decays
        total_weights = weights.sum(0)
        indices, scales = sample_by_weight(weights @ (1 / total_weights), MAX_SAMPLED_RECORDS)
        records = cosines.indices[indices]
        weights = weights[indices] * scales[:, None]
        target_scores = NodeScores.from_sets(self._records.members[side].take(records), weights)
        if self._shared_rows is None:
            return _Neighborhood(total_weights, target_scores, _NO_SCORES)
        other_sets = self._records.members[1 - side].take(records)
        first_index = len(self._popularity[0]) if side == 0 else 0
        rows = self._shared_rows[first_index + other_sets.values]
        shared_sets = Ragged(other_sets.offsets, rows).filter_values(rows >= 0)
        return _Neighborhood(
            total_weights, target_scores, NodeScores.from_sets(shared_sets, weights)
        )


def _scale_log(weights: Floats) -> Floats:
    """Return a smoothed logarithm of the non-negative `weights`, of about unit scale."""
    return 1 + np.log(weights + 0.01) / 3
