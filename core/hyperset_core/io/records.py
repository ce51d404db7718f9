"""Posted records, which are validated and merged by the same readers as files."""

from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Literal, NotRequired, TypedDict

from pydantic import ConfigDict, Field, StrictBool, StrictFloat, StrictInt, StrictStr, with_config

from hyperset_core.data.ids import RawId, RawIds, format_scalar, validate_id
from hyperset_core.errors import ConflictError, InputError, NotFoundError
from hyperset_core.features.vectors import FiniteFloat, RawFeatures
from hyperset_core.inference.requests import MAX_BATCH_SIZE
from hyperset_core.io.options import ImportOptions
from hyperset_core.io.source import Source
from hyperset_core.options import ColumnType, LabelMode, Task
from hyperset_core.store.appender import Appender
from hyperset_core.store.database import Database
from hyperset_core.store.hypergraphs import (
    HypergraphEntry,
    check_graph_type,
    find_entry,
    lock_hypergraph,
)

BATCH_LIMIT_FIELD = Field(max_length=MAX_BATCH_SIZE, fail_fast=True)
NODE_FIELDS = "nodes", "edges", "hyperedges", "directed", "groups", "task"
Weight = Annotated[
    float | None, Field(gt=0, strict=True, allow_inf_nan=False, description="Left out, it is 1.")
]
PostedTime = StrictStr | StrictInt | StrictFloat | None
PostedClass = StrictStr | StrictInt | StrictBool
_forbid_extra_fields = with_config(ConfigDict(extra="forbid"))


@_forbid_extra_fields
class PostedPair(TypedDict):
    left: Annotated[RawIds, Field(min_length=1)]
    right: Annotated[RawIds, Field(min_length=1)]
    id: NotRequired[StrictStr | StrictInt | None]
    time: NotRequired[PostedTime]
    label: NotRequired[
        Annotated[bool | None, Field(description="0 or false for a known non-match.")]
    ]
    weight: NotRequired[Weight]


@_forbid_extra_fields
class PostedNode(TypedDict):
    id: RawId
    label: NotRequired[
        Annotated[
            PostedClass | FiniteFloat | Annotated[list[PostedClass], Field(fail_fast=True)] | None,
            Field(description="By the task: a class, a list of classes or a number."),
        ]
    ]
    time: NotRequired[StrictStr | StrictInt | FiniteFloat | None]
    split: NotRequired[str | None]
    features: NotRequired[RawFeatures | None]


@_forbid_extra_fields
class PostedEdge(TypedDict):
    source: RawId
    target: RawId
    weight: NotRequired[Weight]
    type: NotRequired[RawId | None]


@_forbid_extra_fields
class PostedHyperedge(TypedDict):
    nodes: RawIds
    id: NotRequired[RawId | None]
    type: NotRequired[RawId | None]


@_forbid_extra_fields
class Records(TypedDict, total=False):
    """Either pairs, or any of the others."""

    pairs: Annotated[list[PostedPair], BATCH_LIMIT_FIELD]
    nodes: Annotated[list[PostedNode], BATCH_LIMIT_FIELD]
    edges: Annotated[list[PostedEdge], BATCH_LIMIT_FIELD]
    hyperedges: Annotated[list[PostedHyperedge], BATCH_LIMIT_FIELD]
    upsert: Annotated[StrictBool, Field(description="Replace the stored pairs with these ids.")]
    types: Annotated[
        dict[str, ColumnType],
        Field(fail_fast=True, description="Of new raw features; else inferred."),
    ]
    directed: Annotated[StrictBool, Field(description="With a hypergraph's first edges.")]
    groups: Annotated[RawIds, Field(description="New features whose values are hyperedges.")]
    task: Annotated[Task, Field(description="With a hypergraph's first labels.")]
    positive_class: Annotated[PostedClass, Field(description="One of two classes.")]


class NewHypergraph(Records):
    kind: Literal["pairs", "nodes"]


class Written(TypedDict):
    name: str
    revision: int
    created: bool
    changed: bool
    replaced: NotRequired[Annotated[int, Field(description="By `upsert`: stored pairs deleted.")]]


def write_records(
    database: Database, name: str, records: Records, graph_type: str | None = None
) -> Written:
    """Append `records` in one transaction. With `graph_type`, create `name` if it is missing."""
    with database.begin_write() as connection:
        entry, created = lock_hypergraph(
            connection, name, graph_type or find_entry(connection, name).kind
        )
        if created and not graph_type:
            raise NotFoundError(f"{name!r} has just been deleted.")
        if graph_type not in (None, entry.kind):
            raise ConflictError(
                f"{name!r} exists, and holds {entry.kind}. Delete it, or use another name."
            )
        appender = Appender(connection, entry)
        _append_records(appender, entry, records)
        revision = appender.finish().revision
    written = Written(name=name, revision=revision, created=created, changed=appender.has_changes)
    if records.get("upsert"):
        written["replaced"] = appender.replaced_count
    return written


def _append_records(appender: Appender, entry: HypergraphEntry, records: Records) -> None:
    """Read `records` with the stored schema of `entry`, and pass them to `appender`."""
    # Deferred, so that a worker that receives no writes does not import Arrow.
    from hyperset_core.io.edge_lists import EDGE_ROLES
    from hyperset_core.io.graph_builder import HYPEREDGE_ROLES, GraphBuilder
    from hyperset_core.io.node_roles import add_group_columns
    from hyperset_core.io.nodes import REQUIRED_NODE_ROLES
    from hyperset_core.io.pairs import WIDE_FORMAT_ROLES, read_wide_pairs
    from hyperset_core.io.table import InputTable, RoleAliases

    schema = entry.schema
    schema.column_names = {}  # the field names of a posted record are fixed
    upsert = records.get("upsert", False)
    nodes = records.get("nodes", [])
    defines_time = not schema.time_column and any(node.get("time") is not None for node in nodes)
    source = Source("the request", columns={"time": "time"} if defines_time else {}, schema=schema)

    def build_table(
        field_name: Literal["pairs", "nodes", "edges", "hyperedges"], roles: RoleAliases
    ) -> InputTable:
        rows: list[Any] = records.get(field_name, [])
        return InputTable.from_records(source, rows, partial(build_record_error, field_name), roles)

    if records.get("pairs"):
        check_graph_type(entry, "pairs")
        graph = read_wide_pairs(build_table("pairs", WIDE_FORMAT_ROLES)).graph
        appender.add_graph(replace(graph, schema=schema), upsert=upsert)
    if any(map(records.get, NODE_FIELDS)) or "positive_class" in records:
        check_graph_type(entry, "nodes")
        if (records.get("task") or schema.task) in (None, Task.MULTICLASS):
            _reject_non_class_labels(nodes)
        group_names = list(map(validate_id, records.get("groups", ())))
        add_group_columns(schema, group_names, entry.details["kinds"] | entry.details["dims"])
        names = {name for node in nodes for name in node.get("features") or ()}
        types = {name: value for name, value in records.get("types", {}).items() if name in names}
        options = ImportOptions(
            types,
            labels=LabelMode.EXACT,
            directed=records.get("directed", False),
            task=records.get("task"),
            positive_class=format_scalar(records.get("positive_class")) or None,
        )
        builder = GraphBuilder(options, entry.details)
        builder.read_nodes(build_table("nodes", REQUIRED_NODE_ROLES))
        builder.read_edges(build_table("edges", EDGE_ROLES))
        builder.read_hyperedges(build_table("hyperedges", HYPEREDGE_ROLES))
        appender.add_graph(replace(builder.graph, schema=schema), builder.unlisted_nodes, upsert)


def build_record_error(field_name: str, index: int, message: object) -> InputError:
    """Return the error `message` for the record at `index` of the request's `field_name`."""
    return InputError(t"{field_name}[{index}]: {message}")


def _reject_non_class_labels(nodes: list[PostedNode]) -> None:
    """Raise `InputError` for the first of `nodes` whose label is a list or a float."""
    for index, node in enumerate(nodes):
        if isinstance(label := node.get("label"), list | float):
            task = Task.MULTILABEL if isinstance(label, list) else Task.REGRESSION
            raise InputError(
                f"nodes[{index}].label: A class is text, an integer or a boolean. For this label, "
                f'create the hypergraph with "task": "{task}".'
            )
