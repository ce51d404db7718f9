"""Request bodies that do not repeat each other."""

import random
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from hyperset_core.batch.request_readers import PairRequestReader
from hyperset_core.data.hypergraph import SIDES, Node
from hyperset_core.features.vectors import to_raw_feature
from hyperset_core.io.source import Source

QUERY_COUNT = 100


def sample_mismatched_pairs(path: Path, count: int) -> list[dict[str, Any]]:
    """Return `count` random combinations of the left and right sets of a file's first pairs."""
    records = islice(PairRequestReader(Source(path)).iter_labeled_pairs(), 50_000)
    pairs = [(record["left"], record["right"]) for record in records if record["label"]]
    rng = random.Random(0)
    return [{"left": rng.choice(pairs)[0], "right": rng.choice(pairs)[1]} for _ in range(count)]


def make_one_sided_queries(pairs: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return alternating left and right queries, from `pairs` of at most 1,000 members."""
    small_pairs = (pair for pair in pairs if len(pair["left"] + pair["right"]) <= 1_000)
    return [{side: pair[side]} for pair, side in zip(small_pairs, cycle(SIDES), strict=False)]


def sample_new_nodes(nodes: list[Node], count: int) -> list[dict[str, Any]]:
    """Return `count` queries, each with a stored node's features and four random neighbors."""
    rng = random.Random(0)
    features = [
        {name: to_raw_feature(value) for name, value in node.features.items()}
        for node in nodes[:5_000]
    ]
    return [
        {
            "features": rng.choice(features),
            "neighbors": [neighbor.name for neighbor in rng.choices(nodes, k=4)],
        }
        for _ in range(count)
    ]


def group_into_requests(key: str, items: list[Any], size: int) -> list[dict[str, Any]]:
    return [{key: items[start : start + size]} for start in range(0, len(items), size)]
