"""The latency of each operation through the Python API, as JSON.

Usage: python -m benchmarks.latencies MODEL [PAIRS_FILE]
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import hyperset
from benchmarks.queries import (
    QUERY_COUNT,
    make_one_sided_queries,
    sample_mismatched_pairs,
    sample_new_nodes,
)
from hyperset_core.settings import load_settings
from hyperset_core.store import tables
from hyperset_core.store.database import open_database
from hyperset_core.store.hypergraphs import find_entry
from hyperset_core.store.nodes import read_matching_nodes

AGREEMENT_QUERY_COUNT = 10
MAX_RANK_K = 100_000  # the largest k that `rank` allows


def measure_latency(call: Callable[[Any], object], queries: list[Any]) -> str:
    """Return the median and p95 milliseconds of `call` over `queries`, as a table cell."""
    call(queries[0])
    durations_ms = []
    for query in queries:
        start = time.perf_counter()
        call(query)
        durations_ms.append(1_000 * (time.perf_counter() - start))
    percentiles = np.percentile(durations_ms, [50, 95])
    return " / ".join(f"{ms:.1f}" if ms > 0.1 else f"{ms:.2f}" for ms in percentiles) + " ms"


def compute_rank_agreement(model: hyperset.SetMatcher, query: dict[str, Any]) -> list[float]:
    """Return the fraction of the top ten whose probability is within 1% of the tenth in a search
    of up to 400,000 candidates, and the fraction that are in that search's top ten."""
    top, reference = (
        np.array([match["probability"] for match in model.rank(**query, k=k)["matches"]])
        for k in (10, MAX_RANK_K)
    )
    return [float(np.mean(top >= reference[9] * (1 - margin))) for margin in (0.01, 1e-7)]


def measure_matcher(name: str, path: Path) -> dict[str, str]:
    model = hyperset.SetMatcher(name)
    pairs = [
        pair
        for pair in sample_mismatched_pairs(path, QUERY_COUNT)
        if len(pair["left"] + pair["right"]) <= 1_000
    ]
    queries = make_one_sided_queries(pairs)
    agreements = np.mean(
        [compute_rank_agreement(model, query) for query in queries[:AGREEMENT_QUERY_COUNT]], 0
    )
    return {
        "score one pair": measure_latency(lambda pair: model.score([pair]), pairs),
        "rank": measure_latency(lambda query: model.rank(**query), queries),
        "rank's agreement": " / ".join(f"{fraction:.0%}" for fraction in agreements),
        "suggest": measure_latency(lambda query: model.suggest(**query), queries),
        "explain": measure_latency(lambda pair: model.explain(**pair), pairs),
        "search": measure_latency(model.search, [pair["left"][0][:5] for pair in pairs[:20]]),
    }


def measure_classifier(name: str) -> dict[str, str]:
    model = hyperset.NodeClassifier(name)
    with open_database(load_settings()).begin_read() as connection:
        key = find_entry(connection, name).key
        node_indices = range(0, 20 * QUERY_COUNT, 20)
        nodes = list(
            read_matching_nodes(connection, key, tables.nodes.c.number, node_indices).values()
        )
    return {
        "a stored node": measure_latency(lambda node: model.classify([node.name]), nodes),
        "a new node": measure_latency(
            lambda node: model.classify([node]), sample_new_nodes(nodes, QUERY_COUNT)
        ),
        "explain": measure_latency(model.explain, sample_new_nodes(nodes, 20)),
    }


if __name__ == "__main__":
    model_name, *file = sys.argv[1:]
    with threadpool_limits(1):  # as in a worker
        latencies = (
            measure_matcher(model_name, Path(*file)) if file else measure_classifier(model_name)
        )
    print(json.dumps(latencies))
