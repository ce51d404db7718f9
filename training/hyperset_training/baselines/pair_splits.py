"""The splits on which set-matching models are compared. No test event reaches their training."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from hyperset_core.data.hypergraph import PairHypergraph, Pairs
from hyperset_core.data.ragged import Floats, Ints
from hyperset_core.evaluation.negatives import (
    NegativeSampler,
    NonMatches,
    PairExamples,
    split_non_matches,
)
from hyperset_core.evaluation.repeats import hash_pairs
from hyperset_core.options import Negatives, SplitBy
from hyperset_training.catsetmat.splits import (
    MAX_HOLDOUT_PAIRS,
    MIN_PAIRS,
    has_constant_side,
    resolve_split_times,
    split_pairs,
    split_rolling_origin,
)

TEST_FRACTION = 0.2
ROLLING_FOLD_COUNT = 3
ROLLING_TEST_FRACTION = 0.3  # over all folds

type SplitMethod = Literal["rolling-origin", "distinct-pairs", "random"]


@dataclass(frozen=True)
class ComparisonSplit:
    graph: PairHypergraph  # the positives
    non_matches: NonMatches | None
    times: Floats | None  # of the positives, for a rolling-origin split
    train_rows: Ints
    test_examples: dict[Negatives, PairExamples]


class ComparisonSplitter:
    """Splits `graph` by rolling origin if its times allow, and otherwise by distinct pair."""

    def __init__(self, graph: PairHypergraph, split_by: SplitBy | None = None) -> None:
        """`split_by` random ignores the times, and time raises `InputError` if it cannot split."""
        self._graph = graph
        self.notes: list[str] = []  # why the times of `graph` are ignored, if they are
        self._event_times = resolve_split_times(graph, split_by, self.notes)

    @property
    def method(self) -> SplitMethod:
        """How the pairs are split. Without repeats, a split by distinct pair is a random one."""
        if self._event_times is not None:
            return "rolling-origin"
        pair_hashes = hash_pairs(self._graph.pairs)[self._graph.labels]
        return "distinct-pairs" if len(np.unique(pair_hashes)) < len(pair_hashes) else "random"

    def build_splits(self, seed: int) -> list[ComparisonSplit]:
        """Return the rolling-origin folds, latest first, or else one split drawn with `seed`.

        A fold is omitted if its test pairs have no mismatch.
        """
        rng = np.random.default_rng(seed)
        graph, non_matches = split_non_matches(self._graph, rng, self._event_times)
        if self._event_times is None or len(graph.pairs) < MIN_PAIRS:  # too few pairs raise there
            return [_split_distinct_pairs(graph, non_matches, rng)]
        times = self._event_times[self._graph.labels]
        folds = split_rolling_origin(
            rng.permutation(len(times)), times, ROLLING_FOLD_COUNT, ROLLING_TEST_FRACTION, rng
        )
        folds = [fold for fold in folds if not has_constant_side(graph.pairs.take(fold[1]))]
        return [
            ComparisonSplit(
                graph,
                non_matches,
                times,
                train_rows,
                _sample_test_examples(graph.pairs, non_matches, rows[:MAX_HOLDOUT_PAIRS], rng),
            )
            for train_rows, rows in folds or [split_pairs(graph, times, rng, TEST_FRACTION)]
        ]


def _split_distinct_pairs(
    graph: PairHypergraph, non_matches: NonMatches | None, rng: np.random.Generator
) -> ComparisonSplit:
    """Return a random split of the distinct pairs of `graph`. Training has every copy of its pairs.

    The test has one copy of each of its pairs, and none of its mismatches is a positive.
    """
    _, first_rows, hash_indices = np.unique(
        hash_pairs(graph.pairs), return_index=True, return_inverse=True
    )
    distinct_rows = np.sort(first_rows)
    distinct_indices = distinct_rows.searchsorted(first_rows[hash_indices])  # for each event
    distinct_graph = graph.take(distinct_rows)
    train_indices, test_indices = split_pairs(distinct_graph, None, rng, TEST_FRACTION)
    train_rows = distinct_rows[train_indices]
    if len(distinct_rows) < len(graph.pairs):
        train_rows = rng.permutation(np.flatnonzero(np.isin(distinct_indices, train_indices)))
    distinct_non_matches = None
    if non_matches:
        distinct_non_matches = replace(non_matches, anchors=distinct_indices[non_matches.anchors])
    examples = _sample_test_examples(distinct_graph.pairs, distinct_non_matches, test_indices, rng)
    return ComparisonSplit(graph, non_matches, None, train_rows, examples)


def _sample_test_examples(
    pairs: Pairs, non_matches: NonMatches | None, test_rows: Ints, rng: np.random.Generator
) -> dict[Negatives, PairExamples]:
    """Return, for each protocol, the positive `pairs` at `test_rows` with their negatives."""
    examples_by_protocol = {}
    for protocol in Negatives:
        sampler = NegativeSampler(pairs, rng, protocol, non_matches)
        examples_by_protocol[protocol] = sampler.sample_evaluation_examples(test_rows)
    return examples_by_protocol
