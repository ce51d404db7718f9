"""Ranking the other side's sets for a query: the request's candidates, or the training sets."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Annotated, Any, Literal, NotRequired, TypedDict

import numpy as np
from pydantic import Field
from scipy import special

from hyperset_core.data.hypergraph import SIDES
from hyperset_core.data.ids import normalize_id
from hyperset_core.data.ragged import Ints, split_by_budget
from hyperset_core.errors import InputError, TooLargeError
from hyperset_core.inference.catsetmat.batch import PairBatch
from hyperset_core.inference.catsetmat.encoding import (
    encode_sets,
    has_usable_input,
    pad_with_empty_sets,
)
from hyperset_core.inference.catsetmat.interface import SetMatcher
from hyperset_core.inference.catsetmat.predictions import (
    compute_prior_log_odds,
    convert_logit_to_score,
    estimate_pair_cost,
)
from hyperset_core.inference.chunks import Chunked
from hyperset_core.inference.requests import RankRequest
from hyperset_core.inference.retrieval.records import select_top_k
from hyperset_core.inference.retrieval.set_prior import SetPrior, create_set_prior
from hyperset_core.inference.retrieval.set_search import SearchQuery, SetSearch

DEFAULT_MATCH_COUNT = 10
MAX_MATCHES = 100_000
MATCHES_PER_CHUNK = 16  # a match can have thousands of members to decode
MAX_CHUNK_MEMBERS = 500_000  # in the pairs that are built at once
MIN_PAIR_MEMBERS = 250  # counted for a smaller pair, which bounds a chunk's content embeddings

type OneSidedBatch = tuple[PairBatch, list[str]]  # with the distinct unknown ids of all its sets


class Match(TypedDict):
    nodes: list[str]
    score: Annotated[float | None, Field(description="As for the pair alone.")]
    probability: Annotated[
        float | None, Field(description="The chance that this is the query's real partner.")
    ]
    index: NotRequired[Annotated[int, Field(description="Its place in `candidates`.")]]
    basis: NotRequired[Literal["description"]]


class Ranking(TypedDict):
    matches: Annotated[list[Match], Field(description="Ordered by `probability`, descending.")]
    exhaustive: Annotated[
        bool, Field(description="False if only a shortlist of the known sets was scored.")
    ]
    unknown: list[str]
    unknown_candidates: NotRequired[
        Annotated[list[str], Field(description="Their unknown members.")]
    ]


def rank_partner_sets(
    matcher: SetMatcher, request: RankRequest, sets: OneSidedBatch | None = None
) -> Chunked[Ranking]:
    """Return the `k` most probable partners of the `left` or `right` set of `request`.

    They come from its `candidates`, or else from the training sets. Where many requests share
    their candidates, pass the result of `encode_one_side` for them as `sets`.
    """
    query_sides = [side for side, side_name in enumerate(SIDES) if request.get(side_name)]
    if len(query_sides) != 1:
        raise InputError("Give one set: left or right.")
    [side] = query_sides
    query, unknown_ids = yield from encode_one_side(matcher, side, [request.get(SIDES[side]) or []])
    excluded_records = np.empty(0, np.int64)
    if request.get("exclude_known") and not unknown_ids:
        excluded_records = matcher.records.find_records_with_set(side, query.sets.values.tolist())

    if candidates := request.get("candidates"):
        if sets is None:
            sets = yield from encode_one_side(matcher, 1 - side, candidates)
        candidate_batch, unknown_candidate_ids = sets
        matches = yield from _rank_candidates(
            matcher, request, side, query, candidates, candidate_batch, excluded_records
        )
        return {
            "matches": matches,
            "exhaustive": True,
            "unknown": unknown_ids,
            "unknown_candidates": unknown_candidate_ids,
        }
    if not has_usable_input(matcher, query, side):  # no set has a score, so none can be missed
        return {"matches": [], "exhaustive": True, "unknown": unknown_ids}
    matches, is_exhaustive = yield from _rank_training_sets(
        matcher, request, side, query, excluded_records
    )
    return {"matches": matches, "exhaustive": is_exhaustive, "unknown": unknown_ids}


def encode_one_side(matcher: SetMatcher, side: int, sets: Sequence[Any]) -> Chunked[OneSidedBatch]:
    """Return a batch with each of `sets` on `side` opposite an empty set, and their unknown ids."""
    batch, unknown_ids = yield from encode_sets(matcher, pad_with_empty_sets(side, sets))
    return batch, list(dict.fromkeys(chain.from_iterable(unknown_ids)))


def compute_query_logits(
    matcher: SetMatcher, side: int, query: PairBatch, sets: PairBatch
) -> Chunked[Any]:
    """Return [sets] logits of the one set on `side` of `query` with each opposite set of `sets`."""
    logit_chunks = [np.empty(0)]
    member_counts = np.diff(sets.sets.offsets[::2]) + len(query.sets.values)
    for start, stop in split_by_budget(member_counts.clip(min=MIN_PAIR_MEMBERS), MAX_CHUNK_MEMBERS):
        joined = query.join(sets.slice(start, stop))
        query_indices = np.zeros(len(joined) - 1, np.int64)
        set_indices = np.arange(1, len(joined))
        if side == 0:
            pairs = joined.combine_sides(query_indices, set_indices)
        else:
            pairs = joined.combine_sides(set_indices, query_indices)
        yield
        logits = yield from matcher.compute_logits(pairs)
        logit_chunks.append(logits)
    return np.concatenate(logit_chunks)


def _create_prior(matcher: SetMatcher, side: int, query: PairBatch) -> SetPrior:
    """Return the prior over the partners of the one set on `side` of `query`."""
    return create_set_prior(
        matcher.records,
        matcher.arrays,
        matcher.manifest.calibration,
        side,
        query.sets.values,
        query.sizes[side],
    )


def _build_match(
    nodes: list[str], logit: float, probability: float | None, is_cold_start: bool
) -> Match:
    """Return a response entry. `is_cold_start` means that one of its sets has no known node."""
    match: Match = {
        "nodes": nodes,
        "score": convert_logit_to_score(logit),
        "probability": probability,
    }
    if is_cold_start and match["score"] is not None:
        match["basis"] = "description"
    return match


def _find_eligible_candidates(
    matcher: SetMatcher, side: int, candidate_batch: PairBatch, excluded_records: Ints
) -> Ints:
    """Return the indices of the sets on `side` of `candidate_batch` that equal the set of none of
    `excluded_records`."""
    if not len(excluded_records):
        return np.arange(len(candidate_batch))
    excluded_sets = set(matcher.records.members[side].take(excluded_records).pack_rows())
    known_members = candidate_batch.sides[side]
    has_only_known_members = known_members.sizes == candidate_batch.sizes[side::2]
    is_excluded = has_only_known_members & [
        packed_set in excluded_sets for packed_set in known_members.pack_rows()
    ]
    return np.flatnonzero(~is_excluded)


def _rank_candidates(
    matcher: SetMatcher,
    request: RankRequest,
    side: int,
    query: PairBatch,
    candidates: Sequence[Any],
    candidate_batch: PairBatch,
    excluded_records: Ints,
) -> Chunked[list[Match]]:
    """Return the top `candidates`, assuming that exactly one of them is the partner of `query`.

    A candidate with no score has a logit of 0. Format 1 has no probabilities, and lists it last.
    """
    other_side = 1 - side
    eligible_indices = _find_eligible_candidates(
        matcher, other_side, candidate_batch, excluded_records
    )
    yield
    eligible_batch = candidate_batch.take(eligible_indices)
    logits = yield from compute_query_logits(matcher, side, query, eligible_batch)

    probabilities = None
    sort_keys = np.nan_to_num(logits, nan=-np.inf)
    if matcher.manifest.calibration.rank_scale and len(eligible_indices):
        sort_keys = _create_prior(matcher, side, query).compute_candidate_log_weights(
            eligible_batch.sides[other_side],
            eligible_batch.sizes[other_side::2],
            np.nan_to_num(logits),
        )
        probabilities = special.softmax(sort_keys)
    prior_log_odds = compute_prior_log_odds(request.get("prior"))
    is_query_cold = not len(query.sets.values)
    is_cold_start = (eligible_batch.sets.sizes[other_side::2] == 0) | is_query_cold
    matches = []
    for index in select_top_k(sort_keys, request.get("k", DEFAULT_MATCH_COUNT)):
        candidate_index = int(eligible_indices[index])
        nodes = list(dict.fromkeys(map(normalize_id, candidates[candidate_index])))
        probability = None if probabilities is None else float(probabilities[index])
        logit = logits[index] + prior_log_odds
        match = _build_match(nodes, logit, probability, is_cold_start[index])
        match["index"] = candidate_index
        matches.append(match)
        if len(matches) % MATCHES_PER_CHUNK == 0:
            yield
    return matches


def _rank_training_sets(
    matcher: SetMatcher, request: RankRequest, side: int, query: PairBatch, excluded_records: Ints
) -> Chunked[tuple[list[Match], bool]]:
    """Return the top training sets opposite `side`, and whether all of them were scored."""
    other_side = 1 - side
    records = matcher.records
    record_indices = records.first_occurrence_indices[other_side]
    excluded_indices = np.unique(records.set_indices[other_side][excluded_records])
    k = min(request.get("k", DEFAULT_MATCH_COUNT), len(record_indices) - len(excluded_indices))
    if k > MAX_MATCHES:
        raise TooLargeError(f"k: Must be at most {MAX_MATCHES:,}, got {request['k']:,}.")
    if k == 0:
        return [], True
    search_query = SearchQuery(
        side=side,
        member_rows=query.sets.values,
        size=query.sizes[side],
        compute_vector=partial(matcher.compute_search_vector, query, side),
        compute_logits=lambda sets: compute_query_logits(
            matcher, side, query, PairBatch.from_sets(other_side, sets)
        ),
        estimate_cost=partial(estimate_pair_cost, matcher.cost_model, len(query.sets.values)),
        prior=_create_prior(matcher, side, query),
    )
    search = SetSearch(records, matcher.arrays, matcher.manifest, search_query, excluded_indices)
    result = yield from search.find_top_sets(k)

    names = matcher.vocabularies[SIDES[other_side]].names
    prior_log_odds = compute_prior_log_odds(request.get("prior"))
    is_cold_start = not len(query.sets.values)
    top_sets = records.members[other_side].take(record_indices[result.set_indices])
    matches = []
    for index, members in enumerate(top_sets):
        nodes = [names[row] for row in members]
        probability = None if result.probabilities is None else float(result.probabilities[index])
        logit = result.logits[index] + prior_log_odds
        matches.append(_build_match(nodes, logit, probability, is_cold_start))
        if len(matches) % MATCHES_PER_CHUNK == 0:
            yield
    return matches, result.is_exhaustive
