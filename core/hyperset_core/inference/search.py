"""Searching a model's node ids by text."""

from collections.abc import Callable, Mapping
from typing import Any, TypedDict

from hyperset_core.errors import InputError
from hyperset_core.inference.chunks import Chunked
from hyperset_core.inference.predictor import Predictor
from hyperset_core.inference.requests import SearchRequest
from hyperset_core.inference.vocabulary import SearchMatch, Vocabulary


# The names of these two classes are schema names in the OpenAPI document.
class Found(TypedDict):
    node: str
    side: str | None


class Search(TypedDict):
    nodes: list[Found]
    similar: list[Found]


def search_node_ids(predictor: Predictor, request: SearchRequest) -> Chunked[Search]:
    """Return the ids that contain the request's `text`, or else fuzzy matches in `similar`."""
    vocabularies_by_side = {
        None if name == "nodes" else name: vocabulary
        for name, vocabulary in predictor.vocabularies.items()
        if request.get("side") in (None, name)
    }
    if not vocabularies_by_side:
        raise InputError("side: A node classifier has no sides. Leave it out.")
    nodes = yield from _search_sides(Vocabulary.search_substrings, vocabularies_by_side, request)
    if nodes:
        return {"nodes": nodes, "similar": []}
    similar = yield from _search_sides(Vocabulary.search_fuzzy, vocabularies_by_side, request)
    return {"nodes": [], "similar": similar}


def _search_sides(
    search_vocabulary: Callable[[Vocabulary, str, int], Chunked[list[SearchMatch]]],
    vocabularies_by_side: Mapping[str | None, Vocabulary],
    request: SearchRequest,
) -> Chunked[list[Found]]:
    """Return the request's `k` best matches of `search_vocabulary` over all the vocabularies."""
    k = request.get("k", 10)
    keyed_matches: list[tuple[Any, Found]] = []
    for side, vocabulary in vocabularies_by_side.items():
        matches = yield from search_vocabulary(vocabulary, request["text"], k)
        keyed_matches += [(sort_key, Found(node=node, side=side)) for sort_key, node in matches]
    keyed_matches.sort(key=lambda keyed_match: keyed_match[0])
    return [match for _, match in keyed_matches[:k]]
