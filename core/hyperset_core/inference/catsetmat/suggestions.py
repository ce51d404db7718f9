"""Suggesting individual nodes to add to one side of a pair."""

from typing import Annotated, NotRequired, TypedDict

import numpy as np
from pydantic import Field

from hyperset_core.data.hypergraph import SIDES, Side
from hyperset_core.errors import InputError
from hyperset_core.inference.catsetmat.encoding import encode_sets, has_usable_input
from hyperset_core.inference.catsetmat.interface import SetMatcher
from hyperset_core.inference.chunks import Chunked
from hyperset_core.inference.requests import SuggestRequest
from hyperset_core.inference.retrieval.records import select_top_k

DEFAULT_SUGGESTION_COUNT = 10


class Suggestion(TypedDict):
    node: str
    score: Annotated[float, Field(description="The chance that the node belongs in the set.")]


class Suggestions(TypedDict):
    side: str
    suggestions: list[Suggestion]
    unknown_left: list[str]
    unknown_right: list[str]
    unknown_candidates: NotRequired[list[str]]


def suggest_members(matcher: SetMatcher, request: SuggestRequest) -> Chunked[Suggestions]:
    """Return the `k` nodes that most probably belong on the `side` of the pair in `request`.

    They come from its `candidates` if it has any, and omit that side's members and `exclude`.
    """
    side_name = _resolve_side(request)
    side = SIDES.index(side_name)
    vocabulary = matcher.vocabularies[side_name]
    sets = [request.get("left") or [], request.get("right") or []]
    query, unknown_ids = yield from encode_sets(matcher, sets)
    response: Suggestions = {
        "side": side_name,
        "suggestions": [],
        "unknown_left": unknown_ids[0],
        "unknown_right": unknown_ids[1],
    }
    excluded_rows, _ = vocabulary.look_up_ids(request.get("exclude") or [])
    candidates = request.get("candidates")
    candidate_ids = None
    if candidates is not None:
        yield
        candidate_rows, response["unknown_candidates"] = vocabulary.look_up_ids(candidates)
        if not candidate_rows:
            return response
        candidate_ids = np.array(candidate_rows, np.int64)
    is_usable = has_usable_input(matcher, query, 0) or has_usable_input(matcher, query, 1)
    if not (is_usable or matcher.suggests_for_any_query):
        return response

    k = request.get("k", DEFAULT_SUGGESTION_COUNT)
    nodes, scores = yield from matcher.score_suggestions(
        query, unknown_ids, side, k + len(excluded_rows), candidate_ids
    )
    yield
    keep_mask = ~np.isin(nodes, [*excluded_rows, *query.sets.get_row(side)])
    nodes = nodes[keep_mask]
    scores = scores[keep_mask]
    response["suggestions"] = [
        {"node": vocabulary.names[nodes[index]], "score": float(scores[index])}
        for index in select_top_k(scores, k)
    ]
    return response


def _resolve_side(request: SuggestRequest) -> Side:
    """Return the side to add nodes to: the `side` of `request`, or else its empty one."""
    empty_sides = [side for side in SIDES if not request.get(side)]
    if len(empty_sides) == len(SIDES):
        raise InputError("Give a left set, a right set or both.")
    if side := request.get("side"):
        return side
    if not empty_sides:
        raise InputError("side: With both sets given, say which to add to: left or right.")
    return empty_sides[0]
