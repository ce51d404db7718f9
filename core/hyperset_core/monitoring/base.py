"""The interface of monitoring that differs between set matchers and node classifiers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from hyperset_core.data.ragged import Ints
from hyperset_core.evaluation.metrics import Estimate
from hyperset_core.monitoring.batches import PredictionBatch
from hyperset_core.monitoring.drift import FeatureDrift


@dataclass(frozen=True)
class Measurement:
    """The metrics of `record_count` positive pairs or labeled nodes."""

    record_count: int
    estimates: dict[str, Estimate]  # by metric name; empty if none is defined
    null_error: float = 0  # of the manifest's `ranking_metric`, on shuffled labels


class RecordScorer(ABC):
    """Scores and measures the records of one hypergraph. A row is a record's index in it."""

    @abstractmethod
    def find_rows_since(self, revision: int) -> Ints:
        """Return the rows of the records that were written after `revision`."""

    @abstractmethod
    def compute_digests(self, rows: Ints) -> Ints:
        """Return a hash of the record at each of `rows`, which changes if its inputs do."""

    @abstractmethod
    def predict_new_records(self) -> PredictionBatch | None:
        """Return predictions for a sample of the records that the predictor's tables lack.

        Returns None if there are no such records.
        """

    @abstractmethod
    def measure_batch(self, batch: PredictionBatch, row_by_digest: dict[int, int]) -> Measurement:
        """Return the metrics of `batch` against current labels, found through `row_by_digest`."""

    @abstractmethod
    def measure_drift(self) -> list[FeatureDrift]:
        """Return the drift of each feature between the training records and the later ones."""
