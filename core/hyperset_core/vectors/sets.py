"""A set matcher's embeddings, and its scores for every pair from two lists of sets."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from hyperset_core.data.hypergraph import SIDES
from hyperset_core.data.ragged import Floats
from hyperset_core.errors import InputError, NotFoundError
from hyperset_core.inference.catsetmat.batch import PairBatch
from hyperset_core.inference.catsetmat.encoding import has_usable_input
from hyperset_core.inference.catsetmat.interface import SetMatcher
from hyperset_core.inference.catsetmat.matcher import Matcher
from hyperset_core.inference.catsetmat.predictions import compute_prior_log_odds
from hyperset_core.inference.catsetmat.ranker import compute_query_logits, encode_one_side
from hyperset_core.inference.chunks import run_to_completion
from hyperset_core.inference.nearest_neighbors import l2_normalize
from hyperset_core.vectors.similar import SimilarNode, find_most_similar

EMBEDDING_CHUNK_SIZE = 1_000
MAX_QUOTED_CHARACTERS = 200  # of the ids in an error message


def compute_score_matrix(
    matcher: SetMatcher, left_sets: Sequence[Any], right_sets: Sequence[Any], prior: float | None
) -> Floats:
    """Return the [left_sets, right_sets] scores at `prior`, with NaN for an unscorable pair.

    Each set is encoded once, and each set of the shorter list is scored against the longer list.
    """
    sets_by_side = (left_sets, right_sets)
    query_side = 1 if len(right_sets) < len(left_sets) else 0
    other_side = 1 - query_side
    queries, _ = run_to_completion(encode_one_side(matcher, query_side, sets_by_side[query_side]))
    others, _ = run_to_completion(encode_one_side(matcher, other_side, sets_by_side[other_side]))
    logits = np.empty((len(queries), len(others)))
    for index in range(len(queries)):
        query = queries.slice(index, index + 1)
        logits[index] = run_to_completion(compute_query_logits(matcher, query_side, query, others))
    if query_side == 1:
        logits = logits.T
    return special.expit(logits + compute_prior_log_odds(prior))


class SetEmbedder:
    """Unit-length retrieval embeddings of sets and nodes. Format 1 has none."""

    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher
        self._node_embeddings: dict[int, Floats] = {}  # by side, computed on first use

    def embed_sets(self, side: int, sets: Sequence[Any]) -> Floats:
        """Return [sets, dim] embeddings of `sets` on `side`, with NaN for a set that has neither
        a known node nor usable content."""
        if not sets:  # one node's embedding gives the width
            return self._embed_batch(side, PairBatch.from_nodes(side, np.zeros(1, np.int64)))[:0]
        batch, _ = run_to_completion(encode_one_side(self._matcher, side, sets))
        return self._embed_batch(side, batch)

    def find_similar_nodes(
        self, side: int | None, members: Sequence[Any], k: int
    ) -> list[SimilarNode]:
        """Return the `k` nodes of `side` most similar to the set `members`, excluding those.

        If `side` is None, it is the one side that knows any of `members`.
        """
        quoted_members = str(members)[:MAX_QUOTED_CHARACTERS]
        vocabularies = list(self._matcher.vocabularies.values())
        rows_by_side = [vocabulary.look_up_ids(members)[0] for vocabulary in vocabularies]
        if side is None:
            if all(rows_by_side):
                raise InputError(
                    "side: Required when both sides know these nodes. Set it to left or right."
                )
            if not any(rows_by_side):
                raise NotFoundError(f"The model knows none of {quoted_members}. Try search.")
            side = 1 if rows_by_side[1] else 0
        [query_embedding] = self.embed_sets(side, [members])
        if np.isnan(query_embedding).any():
            raise NotFoundError(
                f"The model knows none of {quoted_members} on the {SIDES[side]}. Try search."
            )
        vocabulary = vocabularies[side]
        if side not in self._node_embeddings:
            all_nodes = PairBatch.from_nodes(side, np.arange(len(vocabulary)))
            self._node_embeddings[side] = self._embed_batch(side, all_nodes)
        return find_most_similar(
            query_embedding, self._node_embeddings[side], vocabulary.names, k, rows_by_side[side]
        )

    def _embed_batch(self, side: int, batch: PairBatch) -> Floats:
        """Return the result of `embed_sets` for the encoded sets on `side` of `batch`."""
        chunks = []
        for start in range(0, len(batch), EMBEDDING_CHUNK_SIZE):
            sub_batch = batch.slice(start, min(start + EMBEDDING_CHUNK_SIZE, len(batch)))
            outputs = run_to_completion(self._matcher.embed_sets(sub_batch))
            chunks.append(outputs["blend"][side::2])
        embeddings = l2_normalize(np.concatenate(chunks))
        for index in np.flatnonzero(batch.sets.sizes[side::2] == 0).tolist():
            if not has_usable_input(self._matcher, batch.slice(index, index + 1), side):
                embeddings[index] = np.nan
        return embeddings
