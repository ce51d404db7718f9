"""The handler of every operation's route, from the request's bytes to the response's bytes.

There are two execution paths. A short prediction is batched on the event loop (`batching`), and
everything else runs in time slices (`time_slicing`).
"""

from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fastapi import Request, Response
from pydantic_core import to_json

from hyperset_core.errors import OverloadedError, TooLargeError
from hyperset_core.inference.chunks import Chunked
from hyperset_core.inference.dhgnn.interface import NodePredictor
from hyperset_core.inference.requests import SHORT_BODY_BYTES, parse_request_in_chunks
from hyperset_core.operations import Operation, predict_batch
from hyperset_service import metrics
from hyperset_service.access import Role, authorize_request, get_role
from hyperset_service.batching import MAX_BATCH_COST, Batcher
from hyperset_service.bodies import SMALL_BODY_BYTES, BodyReader
from hyperset_service.model_cache import ModelCache, ServedModel
from hyperset_service.redaction import redact_response
from hyperset_service.time_slicing import TimeSlicer, cancel_on_disconnect

MAX_LONG_REQUESTS = 64
MAX_RESPONSE_BYTES = 48 * 2**20  # building a response takes about five times its size in memory
PROBABILITY_BYTES = 22  # a float as text, with its separator
PREDICTION_BYTES = 260  # the fields of a typical prediction, without its probabilities
ENTRIES_PER_CHUNK = 128  # of a list in a response, when it is redacted or serialized
JSON_MEDIA_TYPE = "application/json"

type Handler = Callable[[Request], Coroutine[Any, Any, Response]]


class PredictionService:
    """Runs operations on `models`, with one batcher and one time slicer for all the routes."""

    def __init__(self, models: ModelCache) -> None:
        self._models = models
        self._batcher = Batcher()
        self._time_slicer = TimeSlicer("long", MAX_LONG_REQUESTS)

    def create_handler(self, operation: Operation) -> Handler:
        """Return the handler of POST requests for `operation`."""

        async def handle_request(request: Request) -> Response:
            with BodyReader(request) as reader:
                content = await self._compute_response(operation, await reader.read(), request)
            return Response(content, 200, None, JSON_MEDIA_TYPE)

        return handle_request

    async def _compute_response(self, operation: Operation, body: bytes, request: Request) -> bytes:
        """Return the JSON response of `operation` to `body`, which was read from `request`."""
        if self._batcher.is_full or (len(body) > SMALL_BODY_BYTES and self._time_slicer.is_full):
            raise OverloadedError  # before any time is spent on parsing
        is_short_body = len(body) <= SHORT_BODY_BYTES
        if is_short_body:
            query = operation.parse_request(body)
        else:
            parsing = parse_request_in_chunks(operation.request_adapter, body)
            query = await self._run_time_sliced(request, parsing)
        role = get_role(request)
        authorize_request(role, operation, query)
        served = await self._models.get_model(
            operation.model_type, query.get("model"), query.get("version")
        )
        predictor = served.predictor
        responder = _Responder(operation, served, role)

        items = None
        if is_short_body and operation.run is predict_batch:
            items = predictor.prepare_items(query)
            cost = predictor.estimate_cost(items)
            if cost <= MAX_BATCH_COST:
                predictions = await self._batcher.predict(request, predictor, items, cost)
                return responder.render_predictions(items, predictions)
        return await self._run_time_sliced(request, responder.run_in_chunks(query, items))

    def _run_time_sliced[Result](
        self, request: Request, work: Chunked[Result]
    ) -> Awaitable[Result]:
        return cancel_on_disconnect(request, self._time_slicer.run(work))


@dataclass(slots=True)
class _Responder:
    """Builds the body of one response, with only the fields that `role` may read."""

    operation: Operation
    served: ServedModel
    role: Role

    def render_predictions(self, items: list[Any], predictions: list[Any]) -> bytes:
        """Return the JSON response for the `predictions` of a few `items`, without yielding."""
        self._record_and_redact(items, predictions)
        body = to_json(self._add_model_version({"predictions": predictions}))
        _check_response_size(len(body))
        return body

    def run_in_chunks(self, query: Mapping[str, Any], items: list[Any] | None) -> Chunked[bytes]:
        """Return the JSON response to `query`. `items` are its prepared items, if they exist."""
        if self.operation.run is predict_batch:
            response = yield from self._predict_batch(query, items)
        else:
            response = yield from self._run_operation(query)
        return (yield from serialize_in_chunks(self._add_model_version(response)))

    def _predict_batch(self, query: Mapping[str, Any], items: list[Any] | None) -> Chunked[Any]:
        predictor = self.served.predictor
        if items is None:
            items = yield from predictor.prepare_in_chunks(query)
        if isinstance(predictor, NodePredictor):
            _check_node_count(predictor.classes, len(items))
        metrics.batch_size.observe(len(items))
        predictions = yield from predictor.predict_in_chunks(items)
        for start in range(0, len(items), ENTRIES_PER_CHUNK):
            chunk = slice(start, start + ENTRIES_PER_CHUNK)
            self._record_and_redact(items[chunk], predictions[chunk])
            yield
        return {"predictions": predictions}

    def _run_operation(self, query: Mapping[str, Any]) -> Chunked[Any]:
        predictor = self.served.predictor
        response = yield from self.operation.run_in_chunks(predictor, query)
        if self.role < Role.ADMIN:
            item = None
            if isinstance(predictor, NodePredictor) and "node" in query:
                item = predictor.encode_query(query["node"])
            redact_response(self.operation, response, item)
        return response

    def _record_and_redact(self, items: list[Any], predictions: list[Any]) -> None:
        """Count `predictions` in the metrics, then redact their admin-only fields in place."""
        statistics = self.served.predictor.summarize_predictions(items, predictions)
        self.served.metrics.record_predictions(*statistics)
        if self.role < Role.ADMIN:
            for item, prediction in zip(items, predictions, strict=True):
                redact_response(self.operation, prediction, item)

    def _add_model_version(self, response: Mapping[str, Any]) -> dict[str, Any]:
        version = self.served.version
        return {"model": version.model, "version": version.version, **response}


def serialize_in_chunks(response: Mapping[str, Any]) -> Chunked[bytes]:
    """Return `to_json(response)`, serializing each of its long lists a slice at a time.

    Raises `TooLargeError` as soon as the output exceeds `MAX_RESPONSE_BYTES`.
    """
    output = bytearray(b"{")
    for field_index, (name, value) in enumerate(response.items()):
        if field_index:
            output += b","
        output += to_json(name) + b":"
        if not isinstance(value, list) or len(value) <= ENTRIES_PER_CHUNK:
            output += to_json(value)
            continue
        for start in range(0, len(value), ENTRIES_PER_CHUNK):
            output += b"," if start else b"["
            output += to_json(value[start : start + ENTRIES_PER_CHUNK])[1:-1]  # without brackets
            _check_response_size(len(output))
            yield
        output += b"]"
    output += b"}"
    _check_response_size(len(output))
    return bytes(output)


def _check_response_size(byte_count: int) -> None:
    if byte_count > MAX_RESPONSE_BYTES:
        raise TooLargeError(
            f"The response exceeds the limit of {MAX_RESPONSE_BYTES >> 20} MiB. Send fewer "
            "items or a smaller `k`."
        )


def _check_node_count(classes: Sequence[str], node_count: int) -> None:
    """Reject a request before inference if its probabilities would exceed the response limit."""
    bytes_per_node = PREDICTION_BYTES + len(to_json(classes)) + PROBABILITY_BYTES * len(classes)
    max_node_count = MAX_RESPONSE_BYTES // bytes_per_node
    if node_count > max_node_count:
        raise TooLargeError(
            f"nodes: The response for {node_count:,} nodes with {len(classes):,} classes would "
            f"exceed the limit of {MAX_RESPONSE_BYTES >> 20} MiB. Send at most "
            f"{max_node_count:,} nodes per request, or use `hyperset classify`."
        )
