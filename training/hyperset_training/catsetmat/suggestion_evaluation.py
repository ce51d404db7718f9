"""The recall of the suggestion ranker and of its baselines on test pairs."""

from collections import defaultdict
from itertools import product
from statistics import fmean

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from hyperset_core.bundle.manifest import SuggestionRecall
from hyperset_core.data.hypergraph import SIDES, PairHypergraph
from hyperset_core.data.ragged import Ints
from hyperset_core.inference.retrieval.candidates import CandidateQuery
from hyperset_core.inference.retrieval.records import (
    SparseWeights,
    TrainingRecords,
    select_top_k,
)
from hyperset_training.baselines.frequency import suggest_by_frequency
from hyperset_training.baselines.neighbors import NeighborIndex
from hyperset_training.baselines.ridge import RidgeSuggester
from hyperset_training.catsetmat.fitted_model import FittedMatcher
from hyperset_training.catsetmat.models.suggestion_ranker import SuggestionRanker
from hyperset_training.catsetmat.suggestion_examples import TOP_K, ExampleBuilder, split_targets

MAX_TEST_QUERIES = 200


@torch.no_grad()
def evaluate_suggestions(
    fitted: FittedMatcher,
    ranker: SuggestionRanker,
    graph: PairHypergraph,
    test_indices: Ints,
    ridge: RidgeSuggester,
    rng: np.random.Generator,
) -> list[SuggestionRecall]:
    """Return the recall at `TOP_K` of `ranker` and of the baselines, on `graph` at `test_indices`.

    There is one result for each side, with none and with half of its set in the query, unless no
    such query is usable.
    """
    builder = ExampleBuilder(fitted, graph, rng, ranker.config.uses_event_features)
    test_pairs = graph.pairs.take(test_indices[:MAX_TEST_QUERIES])
    training = graph.pairs.take(fitted.pair_indices)
    neighbor_index = NeighborIndex(training, fitted.record_ages)
    results = []
    for side, is_partial in product((0, 1), (False, True)):
        queries, targets = split_targets(test_pairs, side, is_partial, rng)
        nodes_by_baseline = {
            "ridge": list(ridge.suggest_nodes(queries, side, TOP_K)),
            "lookup": suggest_by_frequency(training, queries, side, TOP_K),
            "neighbors": neighbor_index.suggest_nodes(queries, side, TOP_K),
        }
        with threadpool_limits(1, "blas"):  # more threads slow down such small products
            examples = list(builder.iter_examples(queries, targets, side))
        recalls_by_method = defaultdict(list)
        for index, example in enumerate(examples):
            if not example:
                continue
            logits = ranker(torch.as_tensor(example.features))[:, side].numpy()
            cooccurring_rows, popular_rows = _suggest_by_counts(
                builder.records, example.query, side
            )
            rows_by_method = {
                "model": example.candidates[select_top_k(logits, TOP_K)],
                "cooccurrence": cooccurring_rows,
                "popularity": popular_rows,
            }
            for name, nodes in nodes_by_baseline.items():
                rows = fitted.known_nodes.get_rows(side, nodes[index])
                rows_by_method[name] = _pad_suggestions(rows, popular_rows)
            for name, rows in rows_by_method.items():
                hit_count = np.isin(example.target_rows, rows).sum()
                recalls_by_method[name].append(hit_count / example.target_count)
        if recalls_by_method:
            result = SuggestionRecall(
                side=SIDES[side],
                partial=is_partial,
                queries=len(recalls_by_method["model"]),
                **{name: fmean(recalls) for name, recalls in recalls_by_method.items()},
            )
            results.append(result)
    return results


def _pad_suggestions(rows: Ints, popular_rows: Ints) -> Ints:
    """Return `rows` followed by the other `popular_rows`, up to `TOP_K` in all."""
    return np.append(rows, popular_rows[~np.isin(popular_rows, rows)])[:TOP_K]


def _suggest_by_counts(
    records: TrainingRecords, query: CandidateQuery, side: int
) -> tuple[Ints, Ints]:
    """Return the `TOP_K` rows on `side` outside `query`, by co-occurrence and by popularity."""
    walk_probabilities = [
        records.compute_walk_probabilities(query_side, rows, 1 / max(1, len(rows)))
        for query_side, rows in enumerate(query.member_rows)
    ]
    query_rows = query.member_rows[side]
    candidate_count = TOP_K + len(query_rows)
    node_weights = records.propagate_to_nodes(side, *SparseWeights.from_sum(walk_probabilities))
    cooccurring_rows = node_weights.select_largest(candidate_count)[0]
    cooccurring_rows = cooccurring_rows[~np.isin(cooccurring_rows, query_rows)]
    popular_rows = np.setdiff1d(np.arange(candidate_count), query_rows)[:TOP_K]
    return _pad_suggestions(cooccurring_rows, popular_rows), popular_rows
