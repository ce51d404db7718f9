"""Scoring new pairs, against negatives that are sampled as in training."""

from collections import Counter
from typing import override

import numpy as np

from hyperset_core.data.hypergraph import SIDES, PairHypergraph, Pairs
from hyperset_core.data.ragged import Ints
from hyperset_core.evaluation.holdout_evaluation import compute_scores
from hyperset_core.evaluation.metrics import (
    Estimate,
    compute_pair_metrics,
    compute_pair_null_error,
)
from hyperset_core.evaluation.negatives import NEGATIVES_PER_POSITIVE, NegativeSampler
from hyperset_core.evaluation.repeats import hash_sets
from hyperset_core.inference.catsetmat.interface import SetMatcher
from hyperset_core.inference.chunks import run_to_completion
from hyperset_core.monitoring.base import Measurement, RecordScorer
from hyperset_core.monitoring.batches import PredictionBatch, compute_digest, sample_rows
from hyperset_core.monitoring.drift import MIN_RECORD_COUNT, FeatureDrift, measure_feature_drift


class PairScorer(RecordScorer):
    """Scores the events of the stored `graph` with `matcher`."""

    def __init__(self, matcher: SetMatcher, graph: PairHypergraph) -> None:
        assert graph.revisions is not None
        self._matcher = matcher
        self._graph = graph
        self._revisions = graph.revisions

    @override
    def find_rows_since(self, revision: int) -> Ints:
        return np.flatnonzero(self._revisions > revision)

    @override
    def compute_digests(self, rows: Ints) -> Ints:
        graph = self._graph
        occurrence_counts = Counter[int]()
        digests = []
        for row, pair_digest in zip(
            rows.tolist(), self._compute_pair_digests(graph.pairs.take(rows)), strict=True
        ):
            event = pair_digest, graph.ids[row], bool(graph.labels[row]), int(self._revisions[row])
            digest = compute_digest(event)
            occurrence_counts[digest] += 1
            digests.append(digest ^ occurrence_counts[digest])
        return np.array(digests, np.int64)

    def _compute_pair_digests(self, pairs: Pairs) -> list[int]:
        """Return a hash of the ids of each of `pairs`. A deletion can change node indices."""
        return [
            compute_digest([sorted(map(str, pair[side])) for side in SIDES])
            for pair in self._graph.decode_pairs(pairs)
        ]

    @override
    def predict_new_records(self) -> PredictionBatch | None:
        graph, manifest = self._graph, self._matcher.manifest
        rows = self.find_rows_since(manifest.revision)
        if not (manifest.metrics and manifest.metrics.test_non_matches):
            rows = rows[graph.labels[rows]]  # so that the AUC is comparable with training's
        if not len(rows):
            return None
        rows = sample_rows(rows)
        record_digests = self.compute_digests(rows)
        positive_mask = graph.labels[rows]
        negatives = self._sample_negatives(rows[positive_mask])
        negative_digests = _find_source_digests(
            negatives, graph.pairs.take(rows[positive_mask]), record_digests[positive_mask]
        )
        examples = graph.pairs.take(rows).concat(negatives)
        scores = run_to_completion(compute_scores(self._matcher, graph.decode_pairs(examples)))
        sizes = np.column_stack([sets.sizes for sets in examples.sides])
        unknown_counts = self._count_unknown_ids(examples)
        return PredictionBatch(
            digests=np.vstack([np.column_stack([record_digests] * 2), negative_digests]),
            outputs=scores[:, None],
            record_mask=np.arange(len(examples)) < len(rows),
            cluster_ids=np.array(self._compute_pair_digests(examples), np.int64),
            id_counts=np.column_stack([(sizes - unknown_counts).sum(1), unknown_counts.sum(1)]),
            coverage_mask=~np.isnan(scores) & (2 * unknown_counts < sizes).all(1),
        )

    def _sample_negatives(self, positive_rows: Ints) -> Pairs:
        """Return negatives for the events at `positive_rows`, which are ascending.

        Too few events cannot be mismatched with each other, so the latest others are added.
        """
        if not len(positive_rows):
            return self._graph.pairs.take(positive_rows)
        all_rows = np.flatnonzero(self._graph.labels)
        indices = all_rows.searchsorted(positive_rows)
        if len(indices) < MIN_RECORD_COUNT:
            indices = np.union1d(indices, np.arange(len(all_rows))[-MIN_RECORD_COUNT:])
        rng = np.random.default_rng(self._matcher.manifest.revision)
        strategy = self._matcher.manifest.settings.negatives
        sampler = NegativeSampler(self._graph.pairs.take(all_rows), rng, strategy)
        examples = sampler.sample_examples(indices)
        negative_indices = rng.permutation(np.flatnonzero(~examples.labels))
        return examples.pairs.take(negative_indices[: NEGATIVES_PER_POSITIVE * len(positive_rows)])

    def _count_unknown_ids(self, pairs: Pairs) -> Ints:
        """Return the number of ids that the matcher lacks in each set of `pairs`, [pairs, 2]."""
        counts = []
        for side, names, sets in zip(SIDES, self._graph.node_names, pairs.sides, strict=True):
            vocabulary = self._matcher.vocabularies[side]
            unknown_nodes = [
                node for node in np.unique(sets.values).tolist() if names[node] not in vocabulary
            ]
            counts.append(sets.filter_values(np.isin(sets.values, unknown_nodes)).sizes)
        return np.column_stack(counts)

    @override
    def measure_batch(self, batch: PredictionBatch, row_by_digest: dict[int, int]) -> Measurement:
        rows = [row_by_digest[digest] for digest in batch.record_digests.tolist()]
        labels = np.zeros(len(batch.record_mask), bool)
        labels[batch.record_mask] = self._graph.labels[rows]
        positive_count = int(labels.sum())
        if positive_count in (0, len(labels)):
            return Measurement(positive_count, {})
        scores = batch.outputs[:, 0]
        metrics = compute_pair_metrics(scores, labels, batch.cluster_ids)
        return Measurement(
            positive_count,
            {"AUC": Estimate(metrics.auc, metrics.auc_error)},
            compute_pair_null_error(scores, labels, batch.cluster_ids),
        )

    @override
    def measure_drift(self) -> list[FeatureDrift]:
        graph = self._graph
        new_mask = self._revisions > self._matcher.manifest.trained_revision
        reference_rows = sample_rows(np.flatnonzero(graph.labels & ~new_mask))
        new_rows = sample_rows(np.flatnonzero(graph.labels & new_mask))
        if min(len(reference_rows), len(new_rows)) < MIN_RECORD_COUNT:
            return []
        pairs = graph.pairs.take(np.concatenate([reference_rows, new_rows]))
        return [
            measure_feature_drift(side, list(sets), len(reference_rows))
            for side, sets in zip(SIDES, pairs.sides, strict=True)
        ]


def _find_source_digests(negatives: Pairs, positives: Pairs, positive_digests: Ints) -> Ints:
    """Return, for each set of `negatives`, the digest of one of `positives` with it, [pairs, 2].

    `positive_digests` has one per positive. A set that no positive has gets an arbitrary one.
    """
    default_digests = np.resize(positive_digests, len(negatives)).tolist()
    columns = []
    for negative_sets, positive_sets in zip(negatives.sides, positives.sides, strict=True):
        digest_by_hash = dict(zip(hash_sets(positive_sets), positive_digests, strict=True))
        digests = map(digest_by_hash.get, hash_sets(negative_sets), default_digests, strict=True)
        columns.append(np.array(list(digests), np.int64))
    return np.column_stack(columns)
