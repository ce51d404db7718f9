"""The steps of pair scoring that every `SetMatcher` shares."""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain, filterfalse
from operator import itemgetter
from typing import Any

import numpy as np

from hyperset_core.bundle.manifest import PairCostModel
from hyperset_core.data.ids import Pair
from hyperset_core.inference.catsetmat.encoding import encode_sets
from hyperset_core.inference.catsetmat.interface import (
    Members,
    PairItem,
    PairPrediction,
    SetMatcher,
)
from hyperset_core.inference.chunks import Chunked
from hyperset_core.inference.predictor import PredictionStatistics, predict_sub_batches
from hyperset_core.inference.requests import BipartiteRequest
from hyperset_core.inference.sentences import estimate_encoding_cost

MAX_EXPONENT = 700  # `math.exp` overflows a little above this
TRIGRAM_COST_PER_CHARACTER = 0.5  # microseconds


def flatten_pairs(pairs: Iterable[Pair]) -> list[Members]:
    """Return the sets of `pairs`, alternating between left and right as in a `PairBatch`."""
    return [members for pair in pairs for members in (pair["left"], pair["right"])]


def compute_prior_log_odds(prior: float | None) -> float:
    """Return the log-odds of the probability `prior`, which defaults to 0.5."""
    prior = prior or 0.5
    return math.log(prior) - math.log1p(-prior)


def convert_logit_to_score(logit: float) -> float | None:
    """Return the sigmoid of `logit`, or None if it is NaN."""
    if math.isnan(logit):
        return None
    return 1 / (1 + math.exp(min(-logit, MAX_EXPONENT)))


def prepare_pair_items(request: BipartiteRequest) -> list[PairItem]:
    """Return an item for each pair of `request`. Ids are looked up later, for a batch at once."""
    prior_log_odds = compute_prior_log_odds(request.get("prior"))
    return [(pair["left"], pair["right"], prior_log_odds) for pair in request["pairs"]]


def estimate_pair_cost(cost_model: PairCostModel, left_size: float, right_size: float) -> float:
    """Return the approximate CPU microseconds to score a pair of sets of these sizes."""
    member_pair_count = min(left_size, cost_model.reach) * min(right_size, cost_model.reach)
    member_cost = cost_model.member * (left_size + right_size)
    return cost_model.pair + member_cost + cost_model.cell * member_pair_count


def estimate_items_cost(
    matcher: SetMatcher, items: list[PairItem], is_text_side: Sequence[bool] = (False, False)
) -> float:
    """Return the approximate CPU microseconds to score `items`, including their unknown ids.

    `is_text_side` is true for each side whose unknown ids go through the sentence encoder.
    """
    cost_model = matcher.cost_model
    cost = sum(estimate_pair_cost(cost_model, len(left), len(right)) for left, right, _ in items)
    if not matcher.manifest.settings.described_by:
        return cost
    for side, vocabulary in enumerate(matcher.vocabularies.values()):
        members = chain.from_iterable(map(itemgetter(side), items))
        uncached_members = filterfalse(vocabulary.id_cache.__contains__, members)
        names = [str(member) for member in uncached_members]
        if is_text_side[side]:
            cost += estimate_encoding_cost(names)
        else:
            cost += TRIGRAM_COST_PER_CHARACTER * sum(map(len, names))
    return cost


def predict_pairs(matcher: SetMatcher, items: list[PairItem]) -> Chunked[list[PairPrediction]]:
    """Return one prediction for each of `items`, independent of the other items."""
    return predict_sub_batches(partial(_predict_sub_batch, matcher), items)


def _predict_sub_batch(matcher: SetMatcher, items: list[PairItem]) -> Chunked[list[PairPrediction]]:
    sets = [members for item in items for members in item[:2]]
    batch, unknown_ids = yield from encode_sets(matcher, sets)
    logits = yield from matcher.compute_logits(batch)
    training_mask = matcher.membership.contains_pairs(batch, unknown_ids)
    columns = logits.tolist(), unknown_ids[::2], unknown_ids[1::2], training_mask.tolist()
    predictions: list[PairPrediction] = [
        {
            "score": convert_logit_to_score(logit + prior_log_odds),
            "unknown_left": unknown_left,
            "unknown_right": unknown_right,
            "in_training": is_in_training,
        }
        for (_, _, prior_log_odds), logit, unknown_left, unknown_right, is_in_training in zip(
            items, *columns, strict=True
        )
    ]
    if batch.content_embeddings is not None:
        for index in np.flatnonzero(~batch.coverage_mask & ~np.isnan(logits)).tolist():
            predictions[index]["basis"] = "description"
    return predictions


def summarize_pair_predictions(
    items: list[PairItem], predictions: list[PairPrediction]
) -> PredictionStatistics:
    """Return the known and unknown id counts of `items`, and the scores of their `predictions`."""
    id_count = sum([len(left) + len(right) for left, right, _ in items])
    unknown_id_count = 0
    scores = []
    for prediction in predictions:
        unknown_id_count += len(prediction["unknown_left"]) + len(prediction["unknown_right"])
        if prediction["score"] is not None:
            scores.append(prediction["score"])
    return PredictionStatistics(id_count - unknown_id_count, unknown_id_count, scores)


def build_pair_example_requests(matcher: SetMatcher) -> dict[str, Any]:
    """Return a valid request for each operation of `matcher`, by name. The first scores a pair."""
    pair = {
        side: vocabulary.names.get_first_strings(2)
        for side, vocabulary in matcher.vocabularies.items()
    }
    unseen_pair = {**pair, "left": [*pair["left"], "a new node"]}
    right_names = matcher.vocabularies["right"].names
    negative_pair = {**unseen_pair, "right": [right_names[len(right_names) - 1]], "label": False}
    requests: dict[str, Any] = {
        "score_pairs": {"pairs": [pair]},
        "rank_sets": {"left": pair["left"], "k": 3},
        "suggest_nodes": {"left": pair["left"], "k": 3},
        "explain_pair": pair,
        "evaluate_pairs": {"pairs": [unseen_pair, negative_pair]},
        "search_nodes": {"text": pair["left"][0][:3]},
    }
    if "audit_scores" in matcher.arrays:
        requests["audit"] = {"k": 3}
    return requests
