"""Fitting the weights of `HistoryPrior`, by a conditional logit on held-out events.

Each event gives two choices. One is among all training sets and the outcome that the partner is
none of them. The other is among candidates, which are distinct held-out sets.
"""

from collections.abc import Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from hyperset_core.bundle.manifest import Calibration
from hyperset_core.data.hypergraph import SIDES, Pairs, Side
from hyperset_core.data.ragged import Floats, Ints
from hyperset_core.evaluation.negatives import MIN_REPEAT_FRACTION
from hyperset_core.inference.catsetmat.batch import PairBatch
from hyperset_core.inference.retrieval.records import TrainingRecords, build_record_arrays
from hyperset_core.inference.retrieval.set_history import (
    SetHistory,
    build_history_arrays,
    find_set_indices,
)
from hyperset_core.inference.retrieval.set_prior import (
    KNOWN_SET_TERMS,
    NEW_CANDIDATE_TERMS,
    OTHER_SETS_TERMS,
)
from hyperset_training.catsetmat.fitted_model import Fold

MAX_QUERIES = 800  # per side
MIN_QUERIES = 200
MAX_QUERY_MEMBERS = 8_000  # in the events of a side's queries, so large sets get fewer queries
MIN_KNOWN_PARTNERS = 20  # queries whose partner is a training set
LIKELY_SET_COUNT = 16
SAMPLED_SET_COUNT = 24  # they stand for the other training sets
CANDIDATE_COUNT = 16
QUERIES_PER_BATCH = 64
WEIGHT_PENALTY = 4  # of the squared distance from Bayes' rule
MIN_LOGIT_SCALE = 0.05

TERM_NAMES = [*KNOWN_SET_TERMS, *OTHER_SETS_TERMS, *NEW_CANDIDATE_TERMS]
KNOWN_SET_COLUMNS = slice(len(KNOWN_SET_TERMS))
OTHER_SETS_COLUMNS = slice(len(KNOWN_SET_TERMS), -len(NEW_CANDIDATE_TERMS))
NEW_CANDIDATE_COLUMNS = slice(-len(NEW_CANDIDATE_TERMS), None)


class Choice(NamedTuple):
    """Mutually exclusive outcomes, of which one occurred."""

    terms: Floats  # [outcomes, `TERM_NAMES`]
    log_counts: Floats  # [outcomes] of the sets that each outcome stands for
    observed_index: int


class _Query(NamedTuple):
    """One side of a held-out event, and the sets that it is scored with."""

    event: int
    history: SetHistory
    set_indices: Ints  # of training sets, starting with the partner if it is one
    log_counts: Floats  # of the training sets that each of `set_indices` stands for
    candidate_events: Ints  # whose sets are the candidates, starting with `event`


def fit_rank_weights(
    folds: list[Fold], pairs: Pairs, calibration: Calibration, rng: np.random.Generator
) -> dict[Side, dict[str, float]]:
    """Return `Calibration.rank_weights`, fitted on the held-out `pairs` of the first `folds`.

    `calibration` maps the folds' logits to the published ones. The result omits a side whose sets
    seldom recur, and is empty for pairs with no times and almost no repeats.
    """
    left_codes, right_codes = (sets.factorize_rows() for sets in pairs.sides)
    repeat_count = len(pairs) - len(np.unique(left_codes * len(pairs) + right_codes))
    if folds[0].fitted.record_ages is None and repeat_count < MIN_REPEAT_FRACTION * len(pairs):
        return {}

    mean_pair_size = sum(len(sets.values) for sets in pairs.sides) / len(pairs)
    remaining_count = int(np.clip(MAX_QUERY_MEMBERS / mean_pair_size, MIN_QUERIES, MAX_QUERIES))
    queries = []
    for fold in folds:
        if remaining_count > 0:
            queries.append((fold, rng.permutation(fold.holdout_indices)[:remaining_count]))
            remaining_count -= len(fold.holdout_indices)
    sides = [
        side
        for side, codes in enumerate((left_codes, right_codes))
        if _count_known_partners(queries, codes) >= MIN_KNOWN_PARTNERS
    ]
    if not sides:
        return {}

    choices: dict[int, list[Choice]] = {side: [] for side in sides}
    for fold, indices in queries:
        sampler = ChoiceSampler(fold, pairs, pairs.take(indices), calibration, rng)
        for side in sides:
            choices[side] += sampler.sample_choices(side)
    return {SIDES[side]: fit_conditional_logit(choices[side]) for side in sides}


def _count_known_partners(queries: list[tuple[Fold, Ints]], set_codes: Ints) -> int:
    """Return how many of the pair indices in `queries` have a set code that their fold has seen."""
    return sum(
        int(np.isin(set_codes[indices], set_codes[fold.fitted.pair_indices]).sum())
        for fold, indices in queries
    )


class ChoiceSampler:
    """Builds the choices of `events`, which `fold` holds out of the hypergraph's `pairs`."""

    def __init__(
        self,
        fold: Fold,
        pairs: Pairs,
        events: Pairs,
        calibration: Calibration,
        rng: np.random.Generator,
    ) -> None:
        fitted = fold.fitted
        self._fitted = fitted
        self._events = events
        self._calibration = calibration
        self._rng = rng
        arrays = build_record_arrays(
            fitted.known_nodes.build_batch(pairs.take(fitted.pair_indices))
        )
        if fitted.record_ages is not None:
            arrays["record_ages"] = fitted.record_ages
        self._arrays = arrays | build_history_arrays(arrays)
        self._records = TrainingRecords(arrays)
        self._batch = fitted.build_batch(events)

    def sample_choices(self, side: int) -> list[Choice]:
        """Return two choices of a partner on `side` for each event whose query can be scored."""
        batch = self._batch
        query_side = 1 - side
        query_sets = batch.sides[query_side]
        partner_indices = find_set_indices(
            self._arrays, side, batch.sides[side], batch.sizes[side::2]
        )
        set_codes = self._events.sides[side].factorize_rows()
        _, distinct_events = np.unique(set_codes, return_index=True)
        queries = []
        for event, partner_index in enumerate(partner_indices.tolist()):
            query_size = batch.sizes[2 * event + query_side]
            history = SetHistory(
                self._records, self._arrays, query_side, query_sets.get_row(event), query_size
            )
            set_indices, log_counts = self._sample_known_sets(side, history, partner_index)
            other_events = self._rng.permutation(np.delete(distinct_events, set_codes[event]))
            candidate_events = np.append(event, other_events[: CANDIDATE_COUNT - 1])
            queries.append(_Query(event, history, set_indices, log_counts, candidate_events))

        choices = []
        for chunk in batched(queries, QUERIES_PER_BATCH, strict=False):
            for query, logits in zip(chunk, self._compute_logits(side, chunk), strict=True):
                set_logits, candidate_logits = np.split(logits, [len(query.set_indices)])
                if np.isnan(set_logits).any():
                    continue
                candidate_indices = partner_indices[query.candidate_events]
                choices += [
                    _build_search_choice(query, set_logits, partner_indices[query.event] >= 0),
                    _build_candidate_choice(query.history, candidate_indices, candidate_logits),
                ]
        return choices

    def _sample_known_sets(
        self, side: int, history: SetHistory, partner_index: int
    ) -> tuple[Ints, Floats]:
        """Return training sets on `side`, and the log of the number that each stands for.

        They are `partner_index` unless it is -1, the likely sets of `history`, and a uniform sample
        of the rest.
        """
        partners = np.array([partner_index] if partner_index >= 0 else [], np.int64)
        exact_indices = np.append(partners, history.find_likely_sets(LIKELY_SET_COUNT, partners))
        set_count = len(self._records.first_occurrence_indices[side])
        draw_count = min(set_count, SAMPLED_SET_COUNT + len(exact_indices))
        drawn_indices = self._rng.choice(set_count, draw_count, replace=False)
        sampled_indices = drawn_indices[~np.isin(drawn_indices, exact_indices)][:SAMPLED_SET_COUNT]
        counts = np.ones(len(exact_indices) + len(sampled_indices))
        if len(sampled_indices):
            counts[len(exact_indices) :] = (set_count - len(exact_indices)) / len(sampled_indices)
        return np.append(exact_indices, sampled_indices), np.log(counts)

    def _compute_logits(self, side: int, queries: Sequence[_Query]) -> list[Floats]:
        """Return the calibrated logits of each of `queries` with its training sets, and then with
        its candidates. Both are on `side`."""
        records = self._records
        set_indices = np.unique(np.concatenate([query.set_indices for query in queries]))
        sets = records.members[side].take(records.first_occurrence_indices[side][set_indices])
        batch = self._batch.join(PairBatch.from_sets(side, sets))
        rows_by_query = [
            np.append(
                len(self._batch) + set_indices.searchsorted(query.set_indices),
                query.candidate_events,
            )
            for query in queries
        ]
        row_counts = [len(rows) for rows in rows_by_query]
        partner_rows = np.concatenate(rows_by_query)
        query_rows = np.repeat([query.event for query in queries], row_counts)
        if side == 0:
            pairs = batch.combine_sides(partner_rows, query_rows)
        else:
            pairs = batch.combine_sides(query_rows, partner_rows)
        logits = self._fitted.compute_batch_logits(pairs)
        calibrated_logits = self._calibration.scale * logits + self._calibration.shift
        return np.split(calibrated_logits, np.cumsum(row_counts)[:-1])


def _build_search_choice(query: _Query, logits: Floats, is_partner_known: bool) -> Choice:
    """Return the choice among the training sets of `query`, which have `logits`, and all other
    sets. If `is_partner_known`, the first training set occurred."""
    set_count = len(logits)
    terms = np.zeros((set_count + 1, len(TERM_NAMES)))
    set_features = query.history.compute_set_features(query.set_indices)
    terms[:set_count, KNOWN_SET_COLUMNS] = np.column_stack([logits, set_features])
    terms[set_count, OTHER_SETS_COLUMNS] = np.append(1, query.history.query_features)
    return Choice(terms, np.append(query.log_counts, 0), 0 if is_partner_known else set_count)


def _build_candidate_choice(history: SetHistory, set_indices: Ints, logits: Floats) -> Choice:
    """Return the choice of the first of some candidates, which have `logits`. `set_indices` has
    each one's index among the training sets, or -1."""
    is_known = set_indices >= 0
    logits = np.nan_to_num(logits)
    terms = np.zeros((len(logits), len(TERM_NAMES)))
    terms[is_known, KNOWN_SET_COLUMNS] = np.column_stack(
        [logits[is_known], history.compute_set_features(set_indices[is_known])]
    )
    query_terms = np.tile(np.append(1, history.query_features), (len(logits), 1))
    new_terms = np.column_stack([logits, query_terms])
    terms[~is_known, NEW_CANDIDATE_COLUMNS] = new_terms[~is_known]
    return Choice(terms, np.zeros(len(logits)), 0)


def fit_conditional_logit(choices: list[Choice]) -> dict[str, float]:
    """Return the weights of `TERM_NAMES` that maximize the penalized likelihood of `choices`."""
    terms = np.vstack([choice.terms for choice in choices])
    log_counts = np.concatenate([choice.log_counts for choice in choices])
    outcome_counts = np.array([len(choice.terms) for choice in choices])
    starts = outcome_counts.cumsum() - outcome_counts
    observed_sum = terms[starts + [choice.observed_index for choice in choices]].sum(0)
    is_logit_scale = np.isin(TERM_NAMES, ["logit", "new_logit"])
    default_weights = (is_logit_scale | np.isin(TERM_NAMES, ["frequency_all"])).astype(float)
    penalties = np.where(np.isin(TERM_NAMES, ["other_bias", "new_bias"]), 0.01, WEIGHT_PENALTY)

    def compute_loss_and_gradient(weights: Floats) -> tuple[float, Floats]:
        log_weights = terms @ weights + log_counts
        log_totals = np.logaddexp.reduceat(log_weights, starts)
        probabilities = np.exp(log_weights - log_totals.repeat(outcome_counts))
        deviations = weights - default_weights
        loss = log_totals.sum() - observed_sum @ weights + penalties @ deviations**2
        return loss, probabilities @ terms - observed_sum + 2 * penalties * deviations

    bounds = [(MIN_LOGIT_SCALE if is_scale else None, None) for is_scale in is_logit_scale]
    result = minimize(compute_loss_and_gradient, default_weights, jac=True, bounds=bounds)
    return dict(zip(TERM_NAMES, result.x.tolist(), strict=True))
