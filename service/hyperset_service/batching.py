"""Dynamic batching of short predictions, which run on the event loop."""

import asyncio
from collections import deque
from typing import Any, NamedTuple

from fastapi import Request

from hyperset_core.inference.predictor import Predictor
from hyperset_service import metrics
from hyperset_service.time_slicing import cancel_on_disconnect

# Costs are in microseconds, as `Predictor.estimate_cost` returns them.
MAX_BATCH_COST = 3_000  # the longest that one batch may block the event loop
# Below any run of a graph, as for reading a stored prediction. Batching it would save nothing.
MIN_QUEUED_COST = 4
MAX_QUEUE_COST = 250_000


class _QueuedRequest(NamedTuple):
    predictor: Predictor
    items: list[Any]
    cost: float
    future: asyncio.Future[list[Any]]


class Batcher:
    """Predicts the requests that arrived in one iteration of the event loop as one batch.

    There is no timer, so a single request is not delayed. Handing work this short to a thread
    would cost more than doing it.
    """

    def __init__(self) -> None:
        self._queue: deque[_QueuedRequest] = deque()
        self._queue_cost = 0.0
        self._depth_gauge = metrics.queue_depth.labels("short")

    @property
    def is_full(self) -> bool:
        return self._queue_cost >= MAX_QUEUE_COST

    async def predict(
        self, request: Request, predictor: Predictor, items: list[Any], cost: float
    ) -> list[Any]:
        """Return the predictions of `items`, whose `cost` is at most `MAX_BATCH_COST`.

        They are dropped if the client of `request` disconnects while earlier batches run.
        """
        if cost < MIN_QUEUED_COST:
            return predictor.predict_items(items)  # a lookup, which is no batch
        is_in_next_batch = self._queue_cost < MAX_BATCH_COST
        future = self.submit(predictor, items, cost)
        if is_in_next_batch:
            return await future
        return await cancel_on_disconnect(request, future)

    def submit(
        self, predictor: Predictor, items: list[Any], cost: float
    ) -> asyncio.Future[list[Any]]:
        """Queue `items`, and return the future of their predictions."""
        loop = asyncio.get_running_loop()
        if not self._queue:
            loop.call_soon(self._flush)
        future = loop.create_future()
        self._queue.append(_QueuedRequest(predictor, items, cost, future))
        self._queue_cost += cost
        return future

    def _flush(self) -> None:
        """Dequeue requests up to `MAX_BATCH_COST`, and run one batch for each predictor."""
        batches: dict[Predictor, list[_QueuedRequest]] = {}
        total_cost = 0.0
        while self._queue and total_cost < MAX_BATCH_COST:
            request = self._queue.popleft()
            self._queue_cost -= request.cost
            if not request.future.cancelled():
                batches.setdefault(request.predictor, []).append(request)
                total_cost += request.cost
        self._depth_gauge.set(len(self._queue))
        if self._queue:
            asyncio.get_running_loop().call_soon(self._flush)
        for batch in batches.values():
            _run_batch(batch)


def _predict_items(predictor: Predictor, items: list[Any]) -> list[Any]:
    metrics.batch_size.observe(len(items))
    return predictor.predict_items(items)


def _run_batch(batch: list[_QueuedRequest]) -> None:
    """Resolve the future of each request in `batch`. They all have the same predictor."""
    items = [item for request in batch for item in request.items]
    try:
        predictions = _predict_items(batch[0].predictor, items)
    except Exception as error:
        if len(batch) == 1:
            batch[0].future.set_exception(error)
        else:  # retry separately, so that only the request that caused the error fails
            for request in batch:
                _run_batch([request])
        return
    start = 0
    for request in batch:
        stop = start + len(request.items)
        request.future.set_result(predictions[start:stop])
        start = stop
