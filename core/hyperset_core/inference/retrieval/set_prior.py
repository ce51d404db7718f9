"""The terms of a set's probability of being a query's partner, other than the pair's logit.

A training set's unnormalized probability, or weight, is `exp(logit_scale * logit + log prior)`.
One more weight stands for all other sets. Nothing here depends on how the sets are searched.
"""

from typing import Protocol

import numpy as np

from hyperset_core.bundle.manifest import Calibration
from hyperset_core.data.hypergraph import SIDES
from hyperset_core.data.ragged import Arrays, Floats, Ints, Ragged
from hyperset_core.inference.retrieval.records import TrainingRecords, Weights, select_top_k
from hyperset_core.inference.retrieval.set_history import (
    QUERY_FEATURE_NAMES,
    SET_FEATURE_NAMES,
    SetHistory,
    find_set_indices,
)

FREQUENT_SET_COUNT = 32  # scored whatever their cosine

# The keys of `Calibration.rank_weights`, by the outcome whose log weight they are terms of.
KNOWN_SET_TERMS = ["logit", *SET_FEATURE_NAMES]
OTHER_SETS_TERMS = ["other_bias", *(f"other_{name}" for name in QUERY_FEATURE_NAMES)]
NEW_CANDIDATE_TERMS = ["new_logit", "new_bias", *(f"new_{name}" for name in QUERY_FEATURE_NAMES)]


class SetPrior(Protocol):
    """The prior over the partners of one query. Set indices are those of distinct training sets."""

    logit_scale: float
    log_other_weight: float  # of all sets that are not training sets

    def compute_log_priors(self, set_indices: Ints) -> Weights:
        """Return the log prior of each of `set_indices`."""

    def find_likely_sets(self, excluded_indices: Ints) -> Ints:
        """Return the sets, other than `excluded_indices`, that a shortlist must contain because
        their prior can outweigh a low cosine."""

    def compute_candidate_log_weights(self, sets: Ragged, sizes: Ints, logits: Floats) -> Weights:
        """Return the log weights of a request's candidates, given their `logits`.

        `sets` has their known members' rows, and `sizes` also counts their unknown members.
        """


class CountPrior:
    """Bayes' rule with a prior proportional to a set's count, and a uniform one for candidates.

    `arrays` and `calibration` are the model's, and `side` is that of the ranked sets. Format 1 has
    no `rank_scale`, and a uniform prior.
    """

    def __init__(self, arrays: Arrays, calibration: Calibration, side: int) -> None:
        self._arrays = arrays
        self._side_name = SIDES[side]
        self._is_uniform = not calibration.rank_scale
        self._known_fraction = calibration.known_shares[side]
        self.logit_scale = calibration.rank_scale or 1.0
        self.log_other_weight = float(np.log1p(-self._known_fraction))

    def compute_log_priors(self, set_indices: Ints) -> Weights:
        if self._is_uniform:
            return np.zeros(len(set_indices))
        record_count = len(self._arrays[f"{self._side_name}_set_numbers"])
        fractions = self._arrays[f"{self._side_name}_set_counts"][set_indices] / record_count
        return np.log(self._known_fraction * fractions)

    def find_likely_sets(self, excluded_indices: Ints) -> Ints:
        set_counts = self._arrays[f"{self._side_name}_set_counts"]
        repeated = np.flatnonzero(set_counts > 1)
        repeated = repeated[~np.isin(repeated, excluded_indices)]
        return repeated[select_top_k(set_counts[repeated], FREQUENT_SET_COUNT)]

    def compute_candidate_log_weights(self, sets: Ragged, sizes: Ints, logits: Floats) -> Weights:
        return self.logit_scale * logits


class HistoryPrior:
    """A log-linear model of the features of `history`, with `weights` by the name of their term.

    `arrays` are the model's, and `side` is that of the ranked sets.
    """

    def __init__(
        self, arrays: Arrays, weights: dict[str, float], side: int, history: SetHistory
    ) -> None:
        self._arrays = arrays
        self._side = side
        self._history = history
        query_terms = np.append(1, history.query_features)
        self.logit_scale, *self._set_weights = (weights[name] for name in KNOWN_SET_TERMS)
        self.log_other_weight = float(query_terms @ [weights[name] for name in OTHER_SETS_TERMS])
        self._new_logit_scale, *new_weights = (weights[name] for name in NEW_CANDIDATE_TERMS)
        self._new_log_prior = query_terms @ new_weights

    def compute_log_priors(self, set_indices: Ints) -> Weights:
        return self._history.compute_set_features(set_indices) @ self._set_weights

    def find_likely_sets(self, excluded_indices: Ints) -> Ints:
        return self._history.find_likely_sets(FREQUENT_SET_COUNT, excluded_indices)

    def compute_candidate_log_weights(self, sets: Ragged, sizes: Ints, logits: Floats) -> Weights:
        set_indices = find_set_indices(self._arrays, self._side, sets, sizes)
        is_known = set_indices >= 0
        log_weights = self._new_logit_scale * logits + self._new_log_prior
        log_priors = self.compute_log_priors(set_indices[is_known])
        log_weights[is_known] = self.logit_scale * logits[is_known] + log_priors
        return log_weights


def create_set_prior(
    records: TrainingRecords,
    arrays: Arrays,
    calibration: Calibration,
    query_side: int,
    member_rows: Ints,
    query_size: int,
) -> SetPrior:
    """Return the prior over the partners of a query, from a model's `records`, `arrays` and
    `calibration`. The other parameters are those of `SetHistory`."""
    side = 1 - query_side
    if weights := calibration.rank_weights.get(SIDES[side]):
        history = SetHistory(records, arrays, query_side, member_rows, query_size)
        return HistoryPrior(arrays, weights, side, history)
    return CountPrior(arrays, calibration, side)
