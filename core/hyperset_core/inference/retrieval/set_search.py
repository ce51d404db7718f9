"""Searching the training sets of one side for a query's most probable partners.

A set's unnormalized probability, or weight, combines its logit with its prior: see `set_prior`.

Where scoring every set costs too much, a shortlist is scored in rounds. After each round, a ridge
regression from cheap features to the logits so far selects the next round's sets. The total weight
of the remaining sets is then estimated by importance sampling. None of this depends on `k`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from hyperset_core.bundle.manifest import MatcherManifest
from hyperset_core.data.hypergraph import SIDES
from hyperset_core.data.ragged import Arrays, Floats, Ints, Ragged
from hyperset_core.inference.chunks import Chunked
from hyperset_core.inference.nearest_neighbors import InvertedFileIndex
from hyperset_core.inference.retrieval.records import TrainingRecords, Weights, select_top_k
from hyperset_core.inference.retrieval.set_prior import SetPrior

MAX_EXHAUSTIVE_COST = 16_000  # microseconds, as `SearchQuery.estimate_cost` returns
SHORTLIST_COST = 8_000  # cheaper pairs get a longer shortlist
ROUND_COUNT = 4
MIN_ROUND_SIZE = 36
RIDGE_PENALTY = 5
SCANNED_SET_COUNT = 60_000  # from the index lists nearest to the query
POOL_SIZE = 6_000  # of the scanned sets, by cosine; the rounds select from these
SAMPLE_SIZE = 32  # of the unscored sets, both inside and outside the pool
MAX_COOCCURRENCE_RECORDS = 3_000
MAX_COOCCURRENCE_MEMBERS = 32


@dataclass(frozen=True)
class SearchQuery:
    """A query set, and the model's functions for pairing it with sets of the other side."""

    side: int
    member_rows: Ints  # its known members, ascending
    size: int  # including unknown members
    compute_vector: Callable[[], Floats]  # its [dim] embedding, in the space of the set index
    compute_logits: Callable[[Ragged], Chunked[Weights]]  # of its pair with each of some sets
    estimate_cost: Callable[[float], float]  # microseconds to score it with a set of some size
    prior: SetPrior


@dataclass(frozen=True)
class SearchResult:
    """The top sets, most probable first."""

    set_indices: Ints
    logits: Weights
    probabilities: Weights | None  # None for format 1, which is ordered by logit
    is_exhaustive: bool  # whether every set that is not excluded was scored


class SetSearch:
    """One query's search. Each set is scored at most once."""

    def __init__(
        self,
        records: TrainingRecords,
        arrays: Arrays,
        manifest: MatcherManifest,
        query: SearchQuery,
        excluded_indices: Ints,
    ) -> None:
        """`records`, `arrays` and `manifest` are the model's. `excluded_indices` are distinct
        indices of sets on the side opposite `query`."""
        self._records = records
        self._arrays = arrays
        self._query = query
        self._excluded_indices = excluded_indices
        self._side = 1 - query.side
        self._record_indices = records.first_occurrence_indices[self._side]
        self._logits = np.zeros(len(self._record_indices))
        self._is_scored = np.zeros(len(self._record_indices), bool)
        self._eligible_count = len(self._record_indices) - len(excluded_indices)
        self._has_probabilities = bool(manifest.calibration.rank_scale)
        self._prior = query.prior

    def find_top_sets(self, k: int) -> Chunked[SearchResult]:
        """Return the `k` sets with the highest weight among those that the search scores."""
        mean_set_size = len(self._records.members[self._side].values) // len(self._records)
        pair_cost = self._query.estimate_cost(mean_set_size)
        round_size = max(MIN_ROUND_SIZE, int(SHORTLIST_COST / pair_cost / ROUND_COUNT))
        is_affordable = self._eligible_count * pair_cost <= MAX_EXHAUSTIVE_COST
        if is_affordable or self._should_score_all(round_size):
            eligible_indices = yield from self._score_all()
            log_total = float(np.logaddexp.reduce(self._compute_log_weights(eligible_indices)))
        else:
            pool, log_estimates = yield from self._score_shortlist(round_size)
            log_total = 0.0  # format 1 needs no normalizer
            if self._has_probabilities:
                log_total = yield from self._estimate_log_total(pool, log_estimates)
        log_normalizer = np.logaddexp(log_total, self._prior.log_other_weight)

        # A large k extends the search. The normalizer is already fixed, so no probability changes.
        if k > round_size:
            if self._should_score_all(k):
                yield from self._score_all()
            else:
                yield from self._score_shortlist(k)

        scored_indices = np.flatnonzero(self._is_scored)
        log_weights = self._compute_log_weights(scored_indices)
        top = select_top_k(log_weights, k)
        probabilities = np.exp((log_weights[top] - log_normalizer).clip(max=0))
        return SearchResult(
            scored_indices[top],
            self._logits[scored_indices[top]],
            probabilities if self._has_probabilities else None,
            len(scored_indices) == self._eligible_count,
        )

    def _should_score_all(self, round_size: int) -> bool:
        """Return whether the model has no set index, or the rounds would score every set."""
        has_index = f"{SIDES[self._side]}_traits" in self._arrays
        return not has_index or ROUND_COUNT * round_size >= self._eligible_count

    def _score_sets(self, set_indices: Ints) -> Chunked[Weights]:
        """Return the logits of `set_indices`, computing only those that are not cached."""
        new_indices = np.unique(set_indices[~self._is_scored[set_indices]])
        sets = self._records.members[self._side].take(self._record_indices[new_indices])
        self._logits[new_indices] = yield from self._query.compute_logits(sets)
        self._is_scored[new_indices] = True
        return self._logits[set_indices]

    def _score_all(self) -> Chunked[Ints]:
        """Score every set that is not excluded, and return their indices."""
        eligible_indices = np.delete(np.arange(len(self._logits)), self._excluded_indices)
        yield from self._score_sets(eligible_indices)
        return eligible_indices

    @property
    def _set_counts(self) -> Ints:
        """The number of training records that have each distinct set."""
        return self._arrays[f"{SIDES[self._side]}_set_counts"]

    def _compute_log_weights(self, set_indices: Ints) -> Weights:
        log_priors = self._prior.compute_log_priors(set_indices)
        return self._prior.logit_scale * self._logits[set_indices] + log_priors

    @cached_property
    def _query_vector(self) -> Floats:
        return self._query.compute_vector()

    def _retrieve_pool(self, pool_size: int) -> tuple[Ints, Weights]:
        """Return the indices and cosines of up to `pool_size` sets nearest to the query."""
        index = InvertedFileIndex.from_arrays(self._arrays, f"{SIDES[self._side]}_sets")
        scanned_count = max(SCANNED_SET_COUNT, pool_size + len(self._excluded_indices))
        set_indices, cosines = index.scan_nearest_lists(self._query_vector, scanned_count)
        selected = np.flatnonzero(~np.isin(set_indices, self._excluded_indices))
        if len(selected) > pool_size:
            nearest = np.argpartition(-cosines[selected], pool_size)[:pool_size]
            selected = selected[np.sort(nearest)]
        return set_indices[selected], cosines[selected]

    def _compute_features(self, pool: Ints, cosines: Weights) -> Weights:
        """Return standardized [pool, features], of which the first is the cosine."""
        set_statistics = self._arrays[f"{SIDES[self._side]}_traits"].take(pool, 0)
        size_mismatch = (set_statistics[:, 0] - np.log(self._query.size)) ** 2
        features = np.column_stack(
            [cosines, cosines**2, self._count_cooccurrences(pool), size_mismatch, set_statistics]
        )
        return (features - features.mean(0)) / (features.std(0) + 1e-6)

    def _count_cooccurrences(self, pool: Ints) -> Weights:
        """Return, log-scaled, how many members of each set were paired with a query member."""
        records = self._records
        nodes = self._query.member_rows[:MAX_COOCCURRENCE_MEMBERS]
        node_count = max(1, len(nodes))
        record_indices = records.by_node[self._query.side].take(
            nodes, MAX_COOCCURRENCE_RECORDS // node_count
        )
        is_partner = np.zeros(len(records.by_node[self._side]), bool)
        is_partner[records.members[self._side].take(record_indices.values).values] = True
        sets = records.members[self._side].take(self._record_indices[pool])
        counts = np.add.reduceat(is_partner[sets.values], sets.offsets[:-1], dtype=np.int64)
        return np.log1p(counts / np.sqrt(sets.sizes * node_count))

    def _score_shortlist(self, round_size: int) -> Chunked[tuple[Ints, Weights]]:
        """Score `ROUND_COUNT` rounds of `round_size` sets. Return the pool that they were selected
        from, and the estimated log weight of each of its sets."""
        pool, cosines = self._retrieve_pool(max(POOL_SIZE, ROUND_COUNT * round_size))
        yield
        features = self._compute_features(pool, cosines)
        yield
        initial_logits = features[:, 0] / 2
        features = np.column_stack([features, np.full(len(pool), 10)])  # a barely shrunk intercept
        log_priors = self._prior.compute_log_priors(pool)
        log_estimates = self._prior.logit_scale * initial_logits + log_priors
        selected = np.empty(0, np.int64)
        for _ in range(ROUND_COUNT):
            log_estimates[selected] = -np.inf
            selected = np.append(selected, select_top_k(log_estimates, round_size))
            logits = yield from self._score_sets(pool[selected])
            residuals = logits - initial_logits[selected]
            upper_bounds = initial_logits + _predict_upper_bounds(features, selected, residuals)
            log_estimates = self._prior.logit_scale * upper_bounds + log_priors
        return pool, log_estimates

    def _estimate_log_total(self, pool: Ints, log_estimates: Weights) -> Chunked[float]:
        """Return the log of the eligible sets' total weight: exact for the scored sets and the
        prior's likely ones, and estimated from a systematic sample for the rest."""
        yield from self._score_sets(self._prior.find_likely_sets(self._excluded_indices))
        log_terms = [self._compute_log_weights(np.flatnonzero(self._is_scored))]
        is_unscored = ~self._is_scored[pool]
        quantiles = (np.arange(SAMPLE_SIZE) + 0.5) / SAMPLE_SIZE

        # Outside the pool, sampling records selects each set in proportion to its count.
        records = self._records
        outside = records.set_indices[self._side][(quantiles * len(records)).astype(np.int64)]
        is_counted = self._is_scored[outside] | np.isin(outside, pool)
        outside = outside[~is_counted & ~np.isin(outside, self._excluded_indices)]
        outside_probabilities = self._set_counts[outside] / len(records)
        outside_terms = yield from self._score_sample(outside, outside_probabilities)
        log_terms.append(outside_terms)

        if is_unscored.any():
            proposal = special.softmax(log_estimates[is_unscored])
            sampled = proposal.cumsum().searchsorted(quantiles)
            sampled_indices = pool[is_unscored][sampled]
            pool_terms = yield from self._score_sample(sampled_indices, proposal[sampled])
            log_terms.append(pool_terms)
        return float(np.logaddexp.reduce(np.concatenate(log_terms)))

    def _score_sample(self, set_indices: Ints, sampling_probabilities: Weights) -> Chunked[Weights]:
        """Score sampled sets, and return the log of each one's term in the importance estimate."""
        yield from self._score_sets(set_indices)
        return self._compute_log_weights(set_indices) - np.log(SAMPLE_SIZE * sampling_probabilities)


def _predict_upper_bounds(features: Weights, train_indices: Ints, targets: Weights) -> Weights:
    """Return a ridge regression's prediction for each row of `features`, plus one standard
    deviation, so that rows unlike those at `train_indices` are explored too."""
    train_features = features[train_indices]
    gram = train_features.T @ train_features + RIDGE_PENALTY * np.eye(features.shape[1])
    projections = features @ np.linalg.inv(gram)
    return projections @ (train_features.T @ targets) + np.sqrt(np.vecdot(projections, features))
