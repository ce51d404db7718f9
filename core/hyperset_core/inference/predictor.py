"""The interface of a loaded model, and the sub-batching that its implementations share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from hyperset_core.bundle.format import Bundle
from hyperset_core.bundle.manifest import Manifest
from hyperset_core.data.ragged import Arrays
from hyperset_core.errors import OutOfMemoryError
from hyperset_core.inference.bundle_sessions import BundleSessions
from hyperset_core.inference.chunks import Chunked
from hyperset_core.inference.session import Session
from hyperset_core.inference.vocabulary import Vocabulary

PREDICTION_CHUNK_SIZE = 1_000  # the maximum number of items in a sub-batch


class PredictionStatistics(NamedTuple):
    """The values that the service's metrics record for one request."""

    known_id_count: int
    unknown_id_count: int
    scores: list[float]  # each prediction's score or largest class probability, if it has one


class Predictor[Request = Any, Item = Any, Prediction = Any](ABC):
    """A loaded model. This class has no implementation, so a frozen format can implement it.

    Each request is prepared into items on its own. The items of several requests can then be
    predicted in one batch.
    """

    bundle: Bundle
    manifest: Manifest
    arrays: Arrays
    vocabularies: dict[str, Vocabulary]
    sessions: BundleSessions
    session: Session  # of the main graph

    @abstractmethod
    def prepare_in_chunks(self, request: Request) -> Chunked[list[Item]]:
        """Return one item for each entry of `request`. Every `InputError` is raised here."""

    @abstractmethod
    def predict_in_chunks(self, items: list[Item]) -> Chunked[list[Prediction]]:
        """Return one prediction for each of `items`, independent of the other items."""

    @abstractmethod
    def prepare_items(self, request: Request) -> list[Item]:
        """Return the result of `prepare_in_chunks(request)`, without yielding."""

    @abstractmethod
    def predict_items(self, items: list[Item]) -> list[Prediction]:
        """Return the result of `predict_in_chunks(items)`, without yielding."""

    @abstractmethod
    def predict(self, request: Request) -> list[Prediction]:
        """Prepare `request` and return its predictions, without yielding."""

    @abstractmethod
    def estimate_cost(self, items: list[Item]) -> float:
        """Return the approximate CPU microseconds that `items` add to a batch.

        The cost is infinite if predicting them reads the database.
        """

    @abstractmethod
    def summarize_predictions(
        self, items: list[Item], predictions: list[Prediction]
    ) -> PredictionStatistics:
        """Return the id counts of `items` and the scores of their `predictions`."""

    @abstractmethod
    def check_tables(self) -> None:
        """Raise if a table has an out-of-range row index that SciPy would not detect."""

    @abstractmethod
    def build_example_requests(self) -> dict[str, Any]:
        """Return a valid request for each operation name. The first is a prediction request."""

    @abstractmethod
    def warm_up(self) -> None:
        """Run the main graph once."""


def predict_sub_batches[Item, Prediction](
    predict_sub_batch: Callable[[list[Item]], Chunked[list[Prediction]]], items: list[Item]
) -> Chunked[list[Prediction]]:
    """Return the predictions of `items`, from `predict_sub_batch` on bounded slices of them.

    A sub-batch for which the device runs out of memory is retried once, as two halves.
    """
    predictions: list[Prediction] = []
    for start in range(0, len(items), PREDICTION_CHUNK_SIZE):
        if start:
            yield
        sub_batch = items[start : start + PREDICTION_CHUNK_SIZE]
        try:
            predictions += yield from predict_sub_batch(sub_batch)
            continue
        except OutOfMemoryError:
            if len(sub_batch) < 2:
                raise
        # Outside the handler, whose traceback keeps the failed run's inputs alive.
        midpoint = len(sub_batch) // 2
        predictions += yield from predict_sub_batch(sub_batch[:midpoint])
        predictions += yield from predict_sub_batch(sub_batch[midpoint:])
    return predictions
