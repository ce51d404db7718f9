"""Explaining a pair's score by cross-attention, member ablations and similar training records."""

from collections.abc import Iterable
from typing import Annotated, Any, TypedDict

import numpy as np
from pydantic import Field

from hyperset_core.data.hypergraph import SIDES, Side
from hyperset_core.errors import TooLargeError
from hyperset_core.inference.catsetmat.batch import PairBatch
from hyperset_core.inference.catsetmat.encoding import look_up_batch
from hyperset_core.inference.catsetmat.interface import PairPrediction, SetMatcher
from hyperset_core.inference.catsetmat.predictions import (
    compute_prior_log_odds,
    convert_logit_to_score,
    flatten_pairs,
)
from hyperset_core.inference.chunks import Chunked
from hyperset_core.inference.requests import ExplainPairRequest
from hyperset_core.inference.retrieval.records import SparseWeights

MAX_EXPLAINED_MEMBERS = 1_000
SUPPORTING_RECORD_COUNT = 5


class Attention(TypedDict):
    """The weight that each member (a row) gives each of the other side's, averaged over heads."""

    left: list[str]
    right: list[str]
    left_to_right: list[list[float]]
    right_to_left: list[list[float]]


class MemberEffect(TypedDict):
    side: str
    node: str
    effect: Annotated[float | None, Field(description="The score, less the score without it.")]
    log_odds: Annotated[
        float | None, Field(description="The same in log-odds, which still differ near 0 and 1.")
    ]


class Support(TypedDict):
    """A training pair that shares members with both sets."""

    id: str | None
    left: list[str]
    right: list[str]
    shared_left: list[str]
    shared_right: list[str]


class PairExplanation(PairPrediction):
    attention: Attention | None
    effects: list[MemberEffect]
    support: Annotated[list[Support], Field(description="Empty without the admin key.")]


def explain_pair(matcher: SetMatcher, request: ExplainPairRequest) -> Chunked[PairExplanation]:
    """Return the prediction for the pair in `request`, with its cross-attention, the effect of
    removing each member, and the most similar training records."""
    pair, unknown_ids = yield from look_up_batch(matcher, flatten_pairs([request]))
    member_count = int(pair.sizes.sum())
    if member_count > MAX_EXPLAINED_MEMBERS:
        raise TooLargeError(
            f"A pair to explain may have at most {MAX_EXPLAINED_MEMBERS:,} members in total, "
            f"got {member_count:,}."
        )
    prior_log_odds = compute_prior_log_odds(request.get("prior"))
    item = (request["left"], request["right"], prior_log_odds)
    [prediction] = yield from matcher.predict_in_chunks([item])
    score = prediction["score"]
    if score is None:
        return {**prediction, "attention": None, "effects": [], "support": []}

    ablations = yield from _build_ablations(matcher, pair, unknown_ids)
    logits = yield from matcher.compute_logits(ablations)
    members = [
        (side_name, node)
        for side, side_name in enumerate(SIDES)
        for node in _decode_rows(matcher, side, pair.sets.get_row(side)) + unknown_ids[side]
    ]
    effects = _compute_effects(members, logits.tolist(), score, prior_log_odds)
    attention = _compute_attention(matcher, ablations.slice(0, 1))
    yield
    support = _find_supporting_records(matcher, pair)
    return {**prediction, "attention": attention, "effects": effects, "support": support}


def _decode_rows(matcher: SetMatcher, side: int, rows: Iterable[Any]) -> list[str]:
    """Return the ids of `rows` in the vocabulary of `side`."""
    names = matcher.vocabularies[SIDES[side]].names
    return [names[row] for row in rows]


def _build_ablations(
    matcher: SetMatcher, pair: PairBatch, unknown_ids: list[list[str]]
) -> Chunked[PairBatch]:
    """Return `pair`, followed by a copy without each member: left then right, known then unknown.

    `pair` has no content embeddings. A set's content embedding is the sum of its unknown members',
    so each of `unknown_ids` is embedded once, and subtracted from the copy that omits it.
    """
    copy_count = 1 + int(pair.sizes.sum())
    copies = pair.take(np.zeros(copy_count, np.int64))
    keep_mask = np.ones(len(copies.sets.values), bool)
    omitted_ids: list[list[str]] = [[] for _ in copies.sizes]
    copy_index = 0
    for side, names in enumerate(unknown_ids):
        known_count = len(pair.sets.get_row(side))
        for member_index in range(known_count + len(names)):
            copy_index += 1
            set_index = 2 * copy_index + side
            copies.sizes[set_index] -= 1
            if member_index < known_count:
                keep_mask[copies.sets.offsets[set_index] + member_index] = False
            else:
                omitted_ids[set_index].append(names[member_index - known_count])
    yield

    embeddings = None
    if any(unknown_ids):
        omitted_embeddings = yield from matcher.compute_content_embeddings(omitted_ids)
        if omitted_embeddings is not None:
            by_copy = omitted_embeddings.reshape(copy_count, 2, -1)
            embeddings = (by_copy.sum(0) - by_copy).reshape(omitted_embeddings.shape)
    return PairBatch(copies.sets.filter_values(keep_mask), copies.sizes, embeddings)


def _compute_effects(
    members: list[tuple[Side, str]], logits: list[float], score: float, prior_log_odds: float
) -> list[MemberEffect]:
    """Return how much removing each (side, id) of `members` lowers `score`, largest change first.

    `logits` are those of `_build_ablations`: the full pair's, and then one for each member.
    """
    full_logit, *ablated_logits = logits
    effects: list[MemberEffect] = []
    for (side_name, node), ablated_logit in zip(members, ablated_logits, strict=True):
        effect: MemberEffect = {"side": side_name, "node": node, "effect": None, "log_odds": None}
        ablated_score = convert_logit_to_score(ablated_logit + prior_log_odds)
        if ablated_score is not None:
            effect["effect"] = score - ablated_score
            effect["log_odds"] = full_logit - ablated_logit
        effects.append(effect)
    effects.sort(key=lambda entry: (-abs(entry["effect"] or 0), -abs(entry["log_odds"] or 0)))
    return effects


def _compute_attention(matcher: SetMatcher, pair: PairBatch) -> Attention | None:
    """Return the cross-attention of one `pair`, or None if the model has none or a set has no
    known member."""
    left_rows, right_rows = pair.sets
    if not left_rows or not right_rows:
        return None
    weights = matcher.compute_attention(pair)
    if weights is None:
        return None
    left_to_right, right_to_left = weights
    return {
        "left": _decode_rows(matcher, 0, left_rows[: len(left_to_right)]),
        "right": _decode_rows(matcher, 1, right_rows[: len(right_to_left)]),
        "left_to_right": left_to_right.tolist(),
        "right_to_left": right_to_left.tolist(),
    }


def _find_supporting_records(matcher: SetMatcher, pair: PairBatch) -> list[Support]:
    """Return the training records with the largest product of left and right TF-IDF cosines with
    one `pair`. Of several equal records, only the first is returned: with times, the newest."""
    records = matcher.records
    left_rows = pair.sets.get_row(0)
    right_rows = pair.sets.get_row(1)
    record_indices, left_cosines = records.compute_cosines(0, left_rows)
    right_cosines = records.compute_cosines(1, right_rows).gather_weights(record_indices)
    left_sets, right_sets = (indices[record_indices] for indices in records.set_indices)
    pair_keys = left_sets.astype(np.int64) * len(records) + right_sets
    is_first = np.zeros(len(pair_keys), bool)
    is_first[np.unique(pair_keys, return_index=True)[1]] = True
    similarities = SparseWeights(record_indices, left_cosines * right_cosines * is_first)
    top_records, _ = similarities.select_largest(SUPPORTING_RECORD_COUNT)
    support: list[Support] = []
    for record_index in top_records.tolist():
        record_left = records.members[0].get_row(record_index)
        record_right = records.members[1].get_row(record_index)
        support.append(
            {
                "id": matcher.record_ids[record_index] or None,
                "left": _decode_rows(matcher, 0, record_left),
                "right": _decode_rows(matcher, 1, record_right),
                "shared_left": _decode_rows(matcher, 0, np.intersect1d(record_left, left_rows)),
                "shared_right": _decode_rows(matcher, 1, np.intersect1d(record_right, right_rows)),
            }
        )
    return support
