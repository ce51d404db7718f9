"""Posted deletions, which are validated by the same readers as files."""

from functools import partial
from typing import Annotated, Any, NotRequired, TypedDict

from pydantic import ConfigDict, with_config

from hyperset_core.data.ids import RawId, RawIds
from hyperset_core.io.records import BATCH_LIMIT_FIELD, PostedTime, build_record_error
from hyperset_core.io.source import Source
from hyperset_core.options import DeletionTarget
from hyperset_core.store.database import Database
from hyperset_core.store.deleter import DeletionResult, delete_selection
from hyperset_core.store.hypergraphs import check_graph_type, find_entry
from hyperset_core.store.selectors import Selection

_forbid_extra_fields = with_config(ConfigDict(extra="forbid"))


@_forbid_extra_fields
class PairKey(TypedDict, total=False):
    """An `id`, or `left` and `right`. A stored pair must match every field that is set."""

    id: RawId | None
    left: RawIds
    right: RawIds
    time: PostedTime
    label: bool | None


@_forbid_extra_fields
class NodeKey(TypedDict):
    id: RawId


@_forbid_extra_fields
class EdgeKey(TypedDict):
    source: RawId
    target: RawId
    type: NotRequired[RawId | None]


@_forbid_extra_fields
class HyperedgeKey(TypedDict, total=False):
    """An `id`, or the `nodes` of a hyperedge that has none."""

    id: RawId | None
    nodes: RawIds
    type: RawId | None


@_forbid_extra_fields
class Deletion(TypedDict, total=False):
    """Either pairs, or any of the others. A node in `labels` loses only its label."""

    pairs: Annotated[list[PairKey], BATCH_LIMIT_FIELD]
    nodes: Annotated[list[NodeKey], BATCH_LIMIT_FIELD]
    edges: Annotated[list[EdgeKey], BATCH_LIMIT_FIELD]
    hyperedges: Annotated[list[HyperedgeKey], BATCH_LIMIT_FIELD]
    labels: Annotated[list[NodeKey], BATCH_LIMIT_FIELD]


def delete_posted_records(database: Database, name: str, deletion: Deletion) -> DeletionResult:
    """Delete the records in `deletion` from the hypergraph `name`, and return the counts."""
    # Deferred, so that a worker that receives no writes does not import Arrow.
    from hyperset_core.io.selections import LINK_ROLE_ALIASES, read_selectors
    from hyperset_core.io.table import InputTable

    with database.begin_read() as connection:
        entry = find_entry(connection, name)
    source = Source("the request", schema=entry.schema)
    selectors = {}
    for target in DeletionTarget:
        records: Any = deletion.get(target.value)
        if not records:
            continue
        check_graph_type(entry, "pairs" if target == DeletionTarget.PAIRS else "nodes")
        build_error = partial(build_record_error, target.value)
        # An explicit `id`, so that an incomplete record gets an error that names its index.
        records = [{"id": None, **record} for record in records]
        table = InputTable.from_records(source, records, build_error, LINK_ROLE_ALIASES)
        selectors[target.value] = read_selectors(table, table.read_all_rows(), target)
    return delete_selection(database, entry, Selection(**selectors))
