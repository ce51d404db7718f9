import asyncio
from types import SimpleNamespace

from starlette.requests import ClientDisconnect

from hyperset_service.batching import MAX_BATCH_COST, Batcher


class ReciprocalPredictor:
    def __init__(self):
        self.batches = []

    def predict_items(self, items):
        self.batches.append(items)
        return [1 / item for item in items]


def submit_concurrently(*requests):
    """Return the predictions or the error of each `(predictor, items, cost)` in `requests`."""

    async def submit_all():
        batcher = Batcher()
        futures = [batcher.submit(*request) for request in requests]
        return await asyncio.gather(*futures, return_exceptions=True)

    return asyncio.run(submit_all())


def test_queued_requests_share_one_batch_for_each_predictor():
    first, second = ReciprocalPredictor(), ReciprocalPredictor()
    predictions = submit_concurrently((first, [1, 2], 1), (second, [4], 1), (first, [5], 1))
    assert predictions == [[1, 0.5], [0.25], [0.2]]
    assert (first.batches, second.batches) == ([[1, 2, 5]], [[4]])


def test_batch_size_is_bounded_by_cost():
    predictor = ReciprocalPredictor()
    submit_concurrently(*[(predictor, [item], MAX_BATCH_COST / 2) for item in (1, 2, 3, 4, 5)])
    assert predictor.batches == [[1, 2], [3, 4], [5]]


def test_failing_request_does_not_fail_the_rest_of_its_batch():
    predictor = ReciprocalPredictor()
    first, error, last = submit_concurrently(*[(predictor, [item], 1) for item in (1, 0, 2)])
    assert (first, type(error), last) == ([1], ZeroDivisionError, [0.5])


def test_queued_request_is_dropped_when_its_client_disconnects():
    predictor = ReciprocalPredictor()
    disconnected_request = SimpleNamespace(receive=lambda: asyncio.sleep(0))

    async def run_scenario():
        batcher = Batcher()
        futures = [batcher.submit(predictor, [1], MAX_BATCH_COST) for _ in range(20)]
        dropped = batcher.predict(disconnected_request, predictor, [2], MAX_BATCH_COST)
        results = await asyncio.gather(*futures, dropped, return_exceptions=True)
        await batcher.submit(predictor, [4], MAX_BATCH_COST)
        return results[-1]

    assert isinstance(asyncio.run(run_scenario()), ClientDisconnect)
    assert predictor.batches == [[1]] * 20 + [[4]]
