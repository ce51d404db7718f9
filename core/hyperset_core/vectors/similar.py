"""Nearest nodes by cosine similarity."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from hyperset_core.data.ragged import Floats
from hyperset_core.inference.retrieval.records import select_top_k
from hyperset_core.inference.vocabulary import StringTable


class SimilarNode(TypedDict):
    node: str
    similarity: float  # cosine similarity


def find_most_similar(
    vector: Floats, pool: Floats, names: StringTable, k: int, excluded_rows: Sequence[int]
) -> list[SimilarNode]:
    """Return the `k` rows of `pool` nearest to `vector`, with their `names`, nearest first.

    `vector` is [dim] and `pool` is [nodes, dim], both L2-normalized. The `excluded_rows` and rows
    with NaN are omitted.
    """
    similarities = np.nan_to_num(pool @ vector, nan=-np.inf)
    similarities[list(excluded_rows)] = -np.inf
    return [
        {"node": names[row], "similarity": float(similarities[row])}
        for row in select_top_k(similarities, k).tolist()
        if np.isfinite(similarities[row])
    ]
