"""Catalog entries and column reads, shared by pair hypergraphs and node hypergraphs."""

import uuid
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import batched, chain, islice
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from hyperset_core.data.hypergraph import SIDES
from hyperset_core.data.ids import check_name
from hyperset_core.data.ragged import Ints, Ragged
from hyperset_core.data.schema import TableSchema
from hyperset_core.errors import InputError, NotFoundError, Option
from hyperset_core.store import tables
from hyperset_core.store.database import Database
from hyperset_core.store.inserts import build_upsert

MODEL_TYPE_BY_GRAPH_TYPE = {"pairs": "catsetmat", "nodes": "dhgnn"}
MAX_PARAMETERS = 10_000  # bound parameters per IN clause


@dataclass(frozen=True)
class HypergraphEntry:
    """A row of the `hypergraphs` table. `key` is its id: the `hypergraph_id` of its contents."""

    key: int
    name: str
    kind: str  # "pairs" or "nodes"
    revision: int
    details: dict[str, Any]
    updated_at: datetime
    uid: str

    def is_replaced_since(self, revision: int) -> bool:
        """Return whether the contents do not descend from those at `revision`."""
        return not self.details.get("replacement_revision", 0) <= revision <= self.revision

    @property
    def deletion_revision(self) -> int:
        """The last revision that deleted a record, retracted a label or replaced a pair, or 0."""
        revision: int = self.details.get("deletion_revision", 0)
        return revision

    @property
    def schema(self) -> TableSchema:
        """A new copy of the stored schema. A released store has only its columns' types."""
        schema = TableSchema.model_validate(self.details.get("schema", {}))
        schema = schema.fill_from(TableSchema.from_column_types(self.details.get("kinds", {})))
        schema.set_default_time_column()
        return schema


class Snapshot[Graph](NamedTuple):
    """A hypergraph and its catalog entry, read in one transaction."""

    graph: Graph
    entry: HypergraphEntry


def compute_digest(record_key: bytes) -> int:
    """Return a 31-bit hash of `record_key`, for an indexed lookup.

    The key is a hyperedge's id or, for a pair or a hyperedge without an id, its packed members.
    """
    return zlib.crc32(record_key) >> 1


def lock_hypergraph(
    connection: sa.Connection, name: str, graph_type: str
) -> tuple[HypergraphEntry, bool]:
    """Lock the hypergraph `name`, and return its entry and whether it was created.

    If it does not exist, an empty hypergraph of `graph_type` is created.
    """
    check_name(name)
    table = tables.hypergraphs
    uid = uuid.uuid4().hex
    values = {
        "kind": graph_type,
        "revision": 1,
        "details": make_empty_details(graph_type),
        "updated_at": datetime.now(UTC),
    }
    insert = build_upsert(connection, table).values(name=name, uid=uid, **values)
    insert = insert.on_conflict_do_update(index_elements=["name"], set_={"name": name})
    entry = HypergraphEntry(*connection.execute(insert.returning(table)).one())
    return entry, entry.uid == uid


def make_empty_details(graph_type: str) -> dict[str, Any]:
    """Return the `details` column of an empty hypergraph of `graph_type`."""
    if graph_type == "pairs":
        return {"sides": SIDES}
    edge_details = {"edges": 0, "directed": False, "weighted": False, "edge_types": [""]}
    return {"kinds": {}, "dims": {}, "classes": []} | edge_details


def get_hyperedge_type_names(details: Mapping[str, Any]) -> list[str]:
    """Return the names that `hyperedges.type` indexes in a hypergraph with `details`."""
    return details.get("hyperedge_types", [""])


def make_name_conflict_error(name: str) -> InputError:
    """Return the error for creating a hypergraph whose `name` is already in use."""
    return InputError(
        t"A hypergraph named {name!r} exists. Pass {Option('append', True)} or "
        t"{Option('replace', True)}, or use another name."
    )


def clear_contents(connection: sa.Connection, hypergraph_id: int) -> None:
    """Delete the rows of `hypergraph_id` from every content table."""
    for table in tables.CONTENT_TABLES:
        connection.execute(table.delete().where(table.c.hypergraph_id == hypergraph_id))


def read_entries(connection: sa.Connection) -> dict[str, HypergraphEntry]:
    """Return the entry of every stored hypergraph, keyed and ordered by name."""
    rows = connection.execute(sa.select(tables.hypergraphs).order_by("name"))
    return {row.name: HypergraphEntry(*row) for row in rows}


def find_entry(
    connection: sa.Connection, name: str, graph_type: str | None = None
) -> HypergraphEntry:
    """Return the entry of the hypergraph `name`, which must be of `graph_type` if that is set."""
    entries = read_entries(connection)
    if name not in entries:
        hint = f"Stored: {', '.join(entries)}." if entries else "Run `hyperset import` first."
        raise NotFoundError(f"No hypergraph is named {name!r}. {hint}")
    check_graph_type(entries[name], graph_type or entries[name].kind)
    return entries[name]


def check_graph_type(entry: HypergraphEntry, graph_type: str) -> None:
    """Raise `InputError` unless the hypergraph `entry` is of `graph_type`."""
    if entry.kind != graph_type:
        raise InputError(
            f"{entry.name!r} holds {entry.kind}, not {graph_type}. Its model is `hyperset train "
            f"{MODEL_TYPE_BY_GRAPH_TYPE[entry.kind]}`."
        )


def count_rows(connection: sa.Connection, column: sa.Column[Any], hypergraph_id: int) -> int:
    """Return the number of rows of `hypergraph_id` in which `column` is not null."""
    query = sa.select(sa.func.count(column)).where(column.table.c.hypergraph_id == hypergraph_id)
    return connection.execute(query).scalar_one()


def get_next_row_number(connection: sa.Connection, table: sa.Table, entry: HypergraphEntry) -> int:
    """Return the lowest `number` that `entry` has never used in `table`, without a scan.

    A deleted row's number is not reused, so a page cursor never skips a later append.
    """
    max_number = connection.scalar(
        sa.select(sa.func.max(table.c.number)).filter_by(hypergraph_id=entry.key)
    )
    min_next_number: int = entry.details.get("next_numbers", {}).get(table.name, 0)
    return max(min_next_number, 0 if max_number is None else max_number + 1)


def count_records(connection: sa.Connection, table: sa.Table, entry: HypergraphEntry) -> int:
    """Return the row count of `entry` in the numbered `table`, without a scan."""
    deleted_count: int = entry.details.get("deleted_counts", {}).get(table.name, 0)
    return get_next_row_number(connection, table, entry) - deleted_count


def convert_numbers_to_indices(numbers: Ints, stored_numbers: Sequence[int]) -> Ints:
    """Return the index of each of `numbers` in `stored_numbers`, which ascend and may have gaps."""
    if not stored_numbers or stored_numbers[-1] == len(stored_numbers) - 1:
        return numbers
    index_by_number = np.zeros(stored_numbers[-1] + 1, np.int64)
    index_by_number[list(stored_numbers)] = np.arange(len(stored_numbers))
    return index_by_number[numbers]


def select_rows_in(
    connection: sa.Connection, query: Any, column: sa.Column[Any], values: Iterable[Any]
) -> Iterator[Any]:
    """Yield the rows of `query` whose `column` is in `values`, in chunks of `MAX_PARAMETERS`.

    Strings that contain NUL are skipped, as they cannot be stored.
    """
    valid_values = (value for value in values if not (isinstance(value, str) and "\0" in value))
    while chunk := list(islice(valid_values, MAX_PARAMETERS)):
        chunk_query = query.where(column.in_(chunk))
        if connection.dialect.name == "sqlite" and not column.primary_key:
            # Without statistics, SQLite prefers a scan of the hypergraph to a non-covering index.
            number_column = column.table.c.number
            number_query = chunk_query.with_only_columns(number_column).correlate(None)
            chunk_query = query.where(number_column.in_(number_query))
        yield from connection.execute(chunk_query).all()


def execute_for_values(
    connection: sa.Connection, statement: Any, column: sa.Column[int], values: Iterable[int]
) -> int:
    """Execute the UPDATE or DELETE `statement` on the rows whose `column` is in `values`.

    Returns the number of affected rows.
    """
    return sum(
        connection.execute(statement.where(column.in_(chunk))).rowcount
        for chunk in batched(values, MAX_PARAMETERS, strict=False)
    )


def delete_stored_hypergraph(database: Database, name: str) -> None:
    """Delete the hypergraph `name` and its contents. Models trained on it are retained."""
    with database.begin_write() as connection:
        hypergraph_id = find_entry(connection, name).key
        # Deleting the row first blocks until any concurrent writer has committed.
        connection.execute(tables.hypergraphs.delete().filter_by(id=hypergraph_id))
        clear_contents(connection, hypergraph_id)
    database.reclaim_space()


def read_columns(
    connection: sa.Connection, table: sa.Table, hypergraph_id: int, *column_names: str
) -> list[list[Any]]:
    """Return a list per name in `column_names`, of the rows of `hypergraph_id` in `table`.

    Rows are in primary key order.
    """
    query = sa.select(*table.c[column_names]).where(table.c.hypergraph_id == hypergraph_id)
    rows = connection.execute(query.order_by(*table.primary_key)).all()
    return [[row[index] for row in rows] for index in range(len(column_names))]


def read_numeric_columns(
    connection: sa.Connection,
    table: sa.Table,
    hypergraph_id: int,
    *column_names: str,
    dtype: type = np.int64,
) -> Any:
    """Return the result of `read_columns` as a `dtype` array of shape [rows, columns].

    Rows are streamed, so that no Python object is retained per row.
    """
    query = (
        sa.select(*table.c[column_names])
        .filter_by(hypergraph_id=hypergraph_id)
        .order_by(*table.primary_key)
    )
    rows = connection.execute(query.execution_options(yield_per=100_000))
    return np.fromiter(chain.from_iterable(rows), dtype).reshape(-1, len(column_names))


def read_members(
    connection: sa.Connection,
    hypergraph_id: int,
    hyperedge_numbers: Sequence[int],
    node_numbers: Sequence[int],
) -> Ragged:
    """Return a row per `hyperedge_numbers`: its members, as sorted indices into `node_numbers`."""
    hyperedges, nodes = read_numeric_columns(
        connection, tables.members, hypergraph_id, "hyperedge", "node"
    ).T
    return Ragged.from_entries(
        convert_numbers_to_indices(hyperedges, hyperedge_numbers),
        convert_numbers_to_indices(nodes, node_numbers),
        len(hyperedge_numbers),
    )
