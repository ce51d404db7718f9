"""Keyset pagination of a stored hypergraph, as records in the format of the append routes."""

from collections import defaultdict
from typing import Annotated, Any, Literal, TypedDict

import sqlalchemy as sa
from pydantic import Field

from hyperset_core.data.ragged import Ragged
from hyperset_core.features.vectors import to_raw_feature
from hyperset_core.store import tables
from hyperset_core.store.database import Database
from hyperset_core.store.hypergraphs import HypergraphEntry, find_entry, select_rows_in
from hyperset_core.store.nodes import read_matching_nodes

RecordType = Literal["pairs", "nodes", "edges", "hyperedges"]
CURSOR_PATTERN = r"^[0-9]{1,9}(\.[0-9]{1,9}){0,2}$"


class Page(TypedDict):
    revision: int
    records: list[dict[str, Any]]
    next: Annotated[str | None, Field(description="Pass it as `after`. Null on the last page.")]


def read_page(
    database: Database, name: str, record_type: RecordType, after: str | None, limit: int
) -> Page:
    """Return up to `limit` records of `record_type` of the hypergraph `name`.

    The cursor `after` is the dot-separated primary key of the previous page's last row. Writes
    do not change existing keys, so no page repeats or skips a row.
    """
    table = getattr(tables, record_type)
    key_columns = list(table.primary_key)[1:]
    with database.begin_read() as connection:
        entry = find_entry(connection, name, "pairs" if record_type == "pairs" else "nodes")
        query = sa.select(*table.c[1:]).filter_by(hypergraph_id=entry.key).order_by(*key_columns)
        if after:
            cursor_values = [int(value) for value in after.split(".")]
            last_key = [*cursor_values, 0, 0][: len(key_columns)]  # missing values count as 0
            query = query.where(sa.tuple_(*key_columns) > sa.tuple_(*last_key))
        rows: list[Any] = list(connection.execute(query.limit(limit + 1)))
        next_cursor = None
        if len(rows) > limit:
            rows = rows[:limit]
            next_cursor = ".".join(str(value) for value in rows[-1][: len(key_columns)])
        records = _RECORD_READERS[record_type](connection, entry, rows)
    return {"revision": entry.revision, "records": records, "next": next_cursor}


def _read_node_records(
    connection: sa.Connection, entry: HypergraphEntry, rows: list[Any]
) -> list[dict[str, Any]]:
    """Return a record, with its features, for each of the `tables.nodes` `rows` of `entry`."""
    node_numbers = [row.number for row in rows]
    nodes = read_matching_nodes(connection, entry.key, tables.nodes.c.number, node_numbers)
    return [
        {
            "id": node.name,
            "label": node.label,
            "split": node.split,
            "features": {name: to_raw_feature(value) for name, value in node.features.items()},
        }
        for node in nodes.values()
    ]


def _read_edge_records(
    connection: sa.Connection, entry: HypergraphEntry, rows: list[Any]
) -> list[dict[str, Any]]:
    """Return a record, with node ids, for each of the `tables.edges` `rows` of `entry`."""
    node_numbers = {number for row in rows for number in (row.source, row.target)}
    node_rows = _read_node_names(connection, entry.key, node_numbers)
    type_names = entry.details["edge_types"]
    return [
        {
            "source": node_rows[source].name,
            "target": node_rows[target].name,
            **_drop_default_fields(type=type_names[type_index], weight=weight),
        }
        for source, target, type_index, weight in rows
    ]


def _read_hyperedge_records(
    connection: sa.Connection, entry: HypergraphEntry, rows: list[Any]
) -> list[dict[str, Any]]:
    """Return a record, with member ids, for each of the `tables.hyperedges` `rows` of `entry`."""
    columns = tables.members.c["hyperedge", "node"]
    query = sa.select(*columns).filter_by(hypergraph_id=entry.key).order_by(*columns)
    hyperedge_numbers = [row.number for row in rows]
    memberships = list(
        select_rows_in(connection, query, tables.members.c.hyperedge, hyperedge_numbers)
    )
    member_ids = _group_member_ids(connection, entry.key, memberships)
    return [{"id": row.name, **member_ids[row.number]} for row in rows]


def _read_pair_records(
    connection: sa.Connection, entry: HypergraphEntry, rows: list[Any]
) -> list[dict[str, Any]]:
    """Return a record, with member ids, for each of the `tables.pairs` `rows` of `entry`."""
    member_sets = Ragged.from_packed_rows([row.members for row in rows])
    memberships = [
        (row.number, node_number)
        for row, node_numbers in zip(rows, member_sets, strict=True)
        for node_number in node_numbers
    ]
    member_ids = _group_member_ids(connection, entry.key, memberships)
    return [
        {
            "id": row.name,
            **member_ids[row.number],
            "time": row.time,
            **_drop_default_fields(label=row.label, weight=row.weight),
        }
        for row in rows
    ]


_RECORD_READERS = {
    "nodes": _read_node_records,
    "edges": _read_edge_records,
    "hyperedges": _read_hyperedge_records,
    "pairs": _read_pair_records,
}


def _group_member_ids(
    connection: sa.Connection, hypergraph_id: int, memberships: list[tuple[int, int]]
) -> dict[int, dict[str, list[str]]]:
    """Return member ids by record number, then by field name: "left", "right" or "nodes".

    Each of `memberships` is a record number and a node number in `hypergraph_id`.
    """
    node_numbers = {node_number for _, node_number in memberships}
    node_rows = _read_node_names(connection, hypergraph_id, node_numbers)
    member_ids: dict[int, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for record_number, node_number in memberships:
        node_row = node_rows[node_number]
        member_ids[record_number][node_row.side or "nodes"].append(node_row.name)
    return member_ids


def _read_node_names(
    connection: sa.Connection, hypergraph_id: int, node_numbers: set[int]
) -> dict[int, Any]:
    """Return a row with the `name` and `side` of each of `node_numbers`, keyed by number."""
    columns = tables.nodes.c["number", "name", "side"]
    query = sa.select(*columns).filter_by(hypergraph_id=hypergraph_id)
    rows = select_rows_in(connection, query, tables.nodes.c.number, node_numbers)
    return {row.number: row for row in rows}


def _drop_default_fields(**fields: Any) -> dict[str, Any]:
    """Return the `fields` whose value is not a default: 1 for a label or weight, "" for a type."""
    return {name: value for name, value in fields.items() if value not in (1, "")}
