"""The definition of an operation."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NotRequired, Required, TypedDict, get_args, get_origin, get_type_hints

from pydantic import TypeAdapter

from hyperset_core.inference import requests
from hyperset_core.inference.chunks import Chunked, run_to_completion
from hyperset_core.inference.predictor import Predictor
from hyperset_core.operations.access import AdminAccess
from hyperset_core.operations.tables import TableMapping


@dataclass(frozen=True, kw_only=True)
class Operation[Request = Any]:
    """All that is particular to one operation.

    Attributes:
        path: The HTTP route.
        model_type: "catsetmat" or "dhgnn", or None for both.
        request_type: The `TypedDict` that validates a request.
        response_type: The `TypedDict` of the response.
        run: Computes the response from a predictor and a request. It may be a `Chunked` generator.
        description: The route's text in the OpenAPI document.
        admin_access: What needs the admin key. It has no default, so each operation declares it.
        batch_field: The request field that lists the items of a batch, if there is one. Only HTTP
            limits its length.
        table_mapping: How to run on the rows of a frame or a file, or None if that does not apply.
    """

    path: str
    model_type: str | None
    request_type: type[Request]
    response_type: type
    run: Callable[[Any, Request], Mapping[str, Any] | Chunked[Mapping[str, Any]]]
    description: str
    admin_access: AdminAccess
    batch_field: str | None = None
    table_mapping: TableMapping | None = None

    @cached_property
    def request_adapter(self) -> TypeAdapter[Request]:
        return TypeAdapter(self.request_type)

    @cached_property
    def shared_field_types(self) -> dict[str, Any]:
        """The request fields that a caller may set for all rows of a table, with their types."""
        assert self.table_mapping
        input_fields = self.table_mapping.input_columns.required_request_fields
        excluded_names = {"model", "version", self.batch_field, *input_fields}
        required_names: frozenset[str] = self.request_type.__required_keys__  # type: ignore[attr-defined]
        field_types: dict[str, Any] = {}
        for name, annotation in get_type_hints(self.request_type, include_extras=True).items():
            if name in excluded_names:
                continue
            is_qualified = get_origin(annotation) in (Required, NotRequired)
            field_type = get_args(annotation)[0] if is_qualified else annotation
            field_types[name] = field_type if name in required_names else NotRequired[field_type]
        return field_types

    @cached_property
    def _shared_fields_adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(TypedDict("SharedFields", self.shared_field_types))  # type: ignore[operator]

    def run_in_chunks(self, predictor: Predictor, request: Request) -> Chunked[Any]:
        """Compute the response to `request`, yielding after each bounded chunk of work."""
        return (yield from to_chunked(self.run(predictor, request)))

    def execute(self, predictor: Predictor, request: Request) -> Any:
        """Return the response to `request`."""
        return run_to_completion(self.run_in_chunks(predictor, request))

    def parse_request(self, body: bytes) -> Request:
        """Return the request in the JSON `body`, or raise `InputError`."""
        return requests.parse_request(self.request_adapter, body)

    def parse_shared_fields(self, body: bytes) -> dict[str, Any]:
        """Return the JSON `body`, validated against `shared_field_types`, or raise `InputError`."""
        return requests.parse_request(self._shared_fields_adapter, body)


def to_chunked(result: Any) -> Chunked[Any]:
    """Run `result` if it is a `Chunked` generator, and otherwise return it."""
    if isinstance(result, Generator):
        return (yield from result)
    return result


def predict_batch[Request](
    predictor: Predictor[Request], request: Request
) -> Chunked[dict[str, Any]]:
    """Return a response with one prediction for each item of `request`."""
    items = yield from predictor.prepare_in_chunks(request)
    predictions = yield from predictor.predict_in_chunks(items)
    return {"predictions": predictions}
