"""Scoring the records that a version's tables lack, before a refresh adds them."""

from dataclasses import dataclass

from hyperset_core.bundle.manifest import Manifest
from hyperset_core.data.hypergraph import Hypergraph, PairHypergraph
from hyperset_core.inference.catsetmat.interface import SetMatcher
from hyperset_core.inference.dhgnn.interface import NodePredictor
from hyperset_core.inference.predictor import Predictor
from hyperset_core.monitoring.base import RecordScorer
from hyperset_core.monitoring.batches import PredictionBatch, store_batch
from hyperset_core.monitoring.degradation import explain_corruption
from hyperset_core.monitoring.nodes import NodeScorer
from hyperset_core.monitoring.pairs import PairScorer
from hyperset_core.store.database import Database


@dataclass(frozen=True)
class BatchVerdict:
    record_count: int  # the number that were scored
    reason: str | None = None  # why the batch is corrupt

    @property
    def is_corrupt(self) -> bool:
        return self.reason is not None


def score_new_records(
    database: Database, model_name: str, predictor: Predictor, graph: Hypergraph
) -> BatchVerdict:
    """Score the records of the stored `graph` that are newer than the tables of `predictor`.

    Stores the predictions under `model_name`, and returns whether the records are corrupt.
    """
    scorer = create_scorer(predictor, graph)
    batch = scorer.predict_new_records()
    if batch is None:
        return BatchVerdict(record_count=0)
    manifest = predictor.manifest
    store_batch(database, model_name, manifest, batch)
    row_by_digest = index_records(scorer, manifest.revision)
    reason = find_corruption(scorer, manifest, batch, row_by_digest)
    return BatchVerdict(len(batch.record_digests), reason)


def create_scorer(predictor: Predictor, graph: Hypergraph) -> RecordScorer:
    """Return the scorer for the type of the stored `graph`, which `predictor` must match."""
    if isinstance(graph, PairHypergraph):
        assert isinstance(predictor, SetMatcher)
        return PairScorer(predictor, graph)
    assert isinstance(predictor, NodePredictor)
    return NodeScorer(predictor, graph)


def index_records(scorer: RecordScorer, revision: int) -> dict[int, int]:
    """Return the row of each record of `scorer` that was written after `revision`, by digest."""
    rows = scorer.find_rows_since(revision)
    return dict(zip(scorer.compute_digests(rows).tolist(), rows.tolist(), strict=True))


def find_corruption(
    scorer: RecordScorer, manifest: Manifest, batch: PredictionBatch, row_by_digest: dict[int, int]
) -> str | None:
    """Return why `batch` is corrupt for the version with `manifest`, or None if it is not.

    Examples whose ids are mostly unknown are ignored, because a refresh adds those ids. `scorer`
    reads the labels through `row_by_digest`.
    """
    covered_batch = batch.filter_examples(batch.coverage_mask)
    return explain_corruption(manifest, scorer.measure_batch(covered_batch, row_by_digest))
