"""The request types of the operations, and their parsing from JSON.

They are typed dicts, which pydantic validates without building objects. Their names, docstrings
and field descriptions are published in the OpenAPI document.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, NotRequired, Required, TypedDict

from pydantic import (
    ConfigDict,
    Discriminator,
    Field,
    StrictBool,
    StrictInt,
    StrictStr,
    Tag,
    TypeAdapter,
    ValidationError,
    with_config,
)
from pydantic_core import from_json

from hyperset_core.data.hypergraph import Side
from hyperset_core.data.ids import (
    MAX_ID_LENGTH,
    MAX_SET_SIZE,
    Pair,
    RawId,
    RawSet,
    format_error_details,
    format_validation_error,
    get_first_error,
)
from hyperset_core.errors import InputError
from hyperset_core.features.vectors import FiniteFloat, RawFeatures
from hyperset_core.inference.chunks import Chunked

MAX_BATCH_SIZE = 10_000
SHORT_BODY_BYTES = 64 * 2**10  # a body of this size takes about a millisecond to parse
MAX_FIELDS = 1_000
BATCH_FIELDS = "pairs", "nodes", "candidates"  # the lists that are validated in chunks
RECORDS_PER_CHUNK = 16

BATCH_SIZE_LIMIT = Field(min_length=1, max_length=MAX_BATCH_SIZE, fail_fast=True)
SET_SIZE_LIMIT = Field(max_length=MAX_SET_SIZE, fail_fast=True)
ResultCount = Annotated[
    int, Field(ge=1, le=MAX_BATCH_SIZE, strict=True, description="Left out, it is 10.")
]
Prior = Annotated[
    float | None,
    Field(
        gt=0,
        lt=1,
        strict=True,
        allow_inf_nan=False,
        description="The share of pairs expected to be real. Left out, it is 0.5.",
    ),
]


@with_config(ConfigDict(extra="forbid"))
class ModelChoice(TypedDict, total=False):
    model: Annotated[
        str | None, Field(max_length=100, description="May be left out where there is only one.")
    ]
    version: Annotated[
        int | None,
        Field(ge=1, lt=2**31, strict=True, description="Left out, the live version answers."),
    ]


class BipartiteRequest(ModelChoice):
    pairs: Annotated[list[Pair], BATCH_SIZE_LIMIT]
    prior: NotRequired[Prior]


class RankRequest(ModelChoice, total=False):
    left: RawSet | None
    right: RawSet | None
    k: Annotated[int, Field(ge=1, strict=True, description="Left out, it is 10.")]
    candidates: Annotated[
        Annotated[list[RawSet], BATCH_SIZE_LIMIT] | None,
        Field(description="Sets of the other side. Left out, those that training saw."),
    ]
    exclude_known: Annotated[
        StrictBool, Field(description="Leave out the sets that training paired with this one.")
    ]
    prior: Prior


class SuggestRequest(ModelChoice, total=False):
    left: RawSet | None
    right: RawSet | None
    side: Annotated[Side | None, Field(description="To suggest for. Left out, the empty one.")]
    candidates: Annotated[RawSet | None, Field(description="Suggest only from these nodes.")]
    exclude: Annotated[list[RawId], SET_SIZE_LIMIT] | None
    k: ResultCount


class ExplainPairRequest(ModelChoice):
    left: RawSet
    right: RawSet
    prior: NotRequired[Prior]


EventTime = Annotated[
    Annotated[StrictStr, Field(max_length=MAX_ID_LENGTH), Tag("<text>")]
    | Annotated[float, Field(strict=True, allow_inf_nan=False), Tag("<number>")],
    Discriminator(lambda raw: "<text>" if isinstance(raw, str) else "<number>"),
]


class LabelledPair(Pair):
    label: NotRequired[Annotated[bool | None, Field(description="False for a false pair.")]]
    time: NotRequired[
        Annotated[
            EventTime | None,
            Field(description="A training pair counts only with a time after the model's latest."),
        ]
    ]


class EvaluatePairsRequest(ModelChoice):
    pairs: Annotated[list[LabelledPair], BATCH_SIZE_LIMIT]
    seed: NotRequired[Annotated[int, Field(ge=0, lt=2**32, strict=True)]]


@with_config(ConfigDict(extra="forbid"))
class NewHyperedge(TypedDict):
    nodes: RawSet
    type: NotRequired[Annotated[StrictStr | None, Field(max_length=MAX_ID_LENGTH)]]


HyperedgeQuery = Annotated[
    Annotated[RawId, Tag("<id>")] | Annotated[NewHyperedge, Tag("<new>")],
    Discriminator(lambda raw: "<new>" if isinstance(raw, dict) else "<id>"),
]


@with_config(ConfigDict(extra="forbid"))
class Edge(TypedDict, total=False):
    id: Required[RawId]
    type: Annotated[StrictStr | None, Field(description="Left out, none, or else the commonest.")]
    weight: Annotated[float, Field(gt=0, le=1e30, strict=True)] | None
    direction: Annotated[Literal["out", "in"] | None, Field(description="Left out, it is out.")]


NeighborQuery = Annotated[
    Annotated[RawId, Tag("<id>")] | Annotated[Edge, Tag("<edge>")],
    Discriminator(lambda raw: "<edge>" if isinstance(raw, dict) else "<id>"),
]


@with_config(ConfigDict(extra="forbid"))
class NodeQuery(TypedDict, total=False):
    """With only an `id`, a stored node. With features or links, a new one, which is not stored."""

    id: RawId | None
    time: Annotated[
        EventTime | None,
        Field(description="The model's time feature. Left out, it is after every stored node's."),
    ]
    features: RawFeatures | None
    neighbors: Annotated[list[NeighborQuery], SET_SIZE_LIMIT] | None
    hyperedges: Annotated[list[HyperedgeQuery], SET_SIZE_LIMIT] | None


class NodesRequest(ModelChoice):
    nodes: Annotated[list[NodeQuery], BATCH_SIZE_LIMIT]


class ExplainNodeRequest(ModelChoice):
    node: NodeQuery
    label: NotRequired[
        Annotated[
            StrictStr | StrictInt | StrictBool | None,
            Field(description="The label to explain. Left out, the most probable one."),
        ]
    ]


LabelList = Annotated[list[StrictStr | StrictInt], SET_SIZE_LIMIT]


class LabelledNode(NodeQuery):
    label: Annotated[
        StrictStr | StrictInt | StrictBool | FiniteFloat | LabelList,
        Field(description="A class, a list of labels or a number, by the model's task."),
    ]


class EvaluateNodesRequest(ModelChoice):
    nodes: Annotated[list[LabelledNode], BATCH_SIZE_LIMIT]


class SearchRequest(ModelChoice, total=False):
    text: Required[Annotated[str, Field(max_length=MAX_ID_LENGTH)]]
    side: Side | None
    k: ResultCount


class AuditRequest(ModelChoice, total=False):
    k: ResultCount


def parse_request[Request](schema: TypeAdapter[Request], body: bytes) -> Request:
    """Return the JSON `body` validated by `schema`. Raise `InputError` for its first error."""
    if len(body) > SHORT_BODY_BYTES:
        return _validate_content(schema, _decode_json(body))
    try:
        return schema.validate_json(body)
    except ValidationError as error:
        raise InputError(format_validation_error(error)) from None


def parse_request_in_chunks[Request](schema: TypeAdapter[Request], body: bytes) -> Chunked[Request]:
    """Like `parse_request`, but decode `body` in one chunk and validate its batch in many."""
    content = _decode_json(body)
    yield
    batch_field = _find_batch_field(content)
    if batch_field is None:
        return _validate_content(schema, content)
    records = content[batch_field]
    valid_records: list[Any] = []
    request: Any
    for start in range(0, len(records), RECORDS_PER_CHUNK):
        chunk = {batch_field: records[start : start + RECORDS_PER_CHUNK]}
        try:
            request = schema.validate_python(chunk)
        except ValidationError:
            # With the other fields, whose errors may precede this one in the schema's order.
            request = _validate_content(schema, content | chunk, {batch_field: start})
        valid_records += request[batch_field]
        yield
    request = _validate_content(schema, content | {batch_field: records[:1]})
    request[batch_field] = valid_records
    return request


def _decode_json(body: bytes) -> Any:
    """Return the decoded `body`, or raise `InputError` if a record has over `MAX_FIELDS` fields.

    A long body is decoded before it is validated, because `validate_json` copies the input into
    each error. Validation also builds one error for each unknown field, in a single chunk.
    """
    try:
        content = from_json(body, cache_strings="keys")
    except ValueError as error:
        raise InputError(f"Invalid JSON: {error}.") from None
    records = [content]
    if isinstance(content, dict) and len(content) <= MAX_FIELDS:
        records.append(content.get("node"))
        for value in content.values():
            if isinstance(value, list):
                records += value
    if any(type(record) is dict and len(record) > MAX_FIELDS for record in records):
        raise InputError(f"A record has over {MAX_FIELDS:,} fields. Put features under `features`.")
    return content


def _find_batch_field(content: Any) -> str | None:
    """Return the name of the list in `content` that can be validated in chunks, if it has one.

    A list whose length is out of range must be validated at once, for the error to be reported.
    """
    if isinstance(content, dict):
        for name in BATCH_FIELDS:
            records = content.get(name)
            if isinstance(records, list) and RECORDS_PER_CHUNK < len(records) <= MAX_BATCH_SIZE:
                return name
    return None


def _validate_content[Request](
    schema: TypeAdapter[Request], content: Any, index_offsets: Mapping[str, int] | None = None
) -> Request:
    """Return `content` validated by `schema`. Raise `InputError` for its first error.

    `index_offsets` gives, for a list field that holds a slice, the slice's start in the request.
    """
    try:
        return schema.validate_python(content)
    except ValidationError as error:
        details = get_first_error(error)
    match details["loc"]:
        case [field, int(index), *inner_location] if index_offsets and field in index_offsets:
            details["loc"] = [field, index + index_offsets[field], *inner_location]
    raise InputError(format_error_details(details))
