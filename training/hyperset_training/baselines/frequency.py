"""The frequency lookup baseline, which counts the training events of exactly the query's sets."""

import numpy as np

from hyperset_core.data.hypergraph import Pairs
from hyperset_core.data.ragged import Floats, Ints
from hyperset_core.evaluation.repeats import hash_pairs, hash_sets

MAX_COUNTED_EVENTS = 1_000  # per suggestion query


def score_frequency(training: Pairs, queries: Pairs) -> Floats:
    """Return, per query, log(1 + the number of `training` pairs that are equal to it)."""
    training_hashes = np.sort(hash_pairs(training))
    query_hashes = hash_pairs(queries)
    starts = training_hashes.searchsorted(query_hashes)
    return np.log1p(training_hashes.searchsorted(query_hashes, "right") - starts)


def suggest_by_frequency(training: Pairs, queries: Pairs, side: int, k: int) -> list[Ints]:
    """Return, per query, up to `k` nodes of `side` that are not in it, most frequent first.

    Nodes are counted in the first `MAX_COUNTED_EVENTS` pairs of `training` whose set on the other
    side is equal to the query's.
    """
    partner_hashes = hash_sets(training.sides[1 - side])
    suggestions = []
    for index, query_hash in enumerate(hash_sets(queries.sides[1 - side])):
        rows = np.flatnonzero(partner_hashes == query_hash)[:MAX_COUNTED_EVENTS]
        members = training.sides[side].take(rows).values
        members = members[~np.isin(members, queries.sides[side].get_row(index))]
        nodes, counts = np.unique(members, return_counts=True)
        suggestions.append(nodes[np.argsort(-counts, kind="stable")[:k]])
    return suggestions
