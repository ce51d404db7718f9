"""Bulk inserts for SQLite and Postgres."""

import io
from array import array
from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from itertools import batched, chain
from typing import Any

import numpy as np
import sqlalchemy as sa

from hyperset_core.data.ragged import Ints

LINK_BATCH_SIZE = 2**20  # rows per Postgres statement
MAX_STATEMENT_VALUES = 2_000  # in one SQLite statement
INDEX_REBUILD_THRESHOLD = 20_000  # rows

# SQLite page cache sizes.
DEFAULT_CACHE_KIB = 2_000
INDEX_REBUILD_CACHE_KIB = 4_000
INDEX_UPDATE_CACHE_KIB = 256_000


def build_upsert(connection: sa.Connection, table: sa.Table) -> Any:
    """Return an INSERT into `table` with the ON CONFLICT methods of the dialect of `connection`."""
    return import_module(f"sqlalchemy.dialects.{connection.dialect.name}").insert(table)


def insert_rows(
    connection: sa.Connection, table: sa.Table, rows: Iterable[Sequence[Any]], max_row_count: int
) -> bool:
    """Insert `rows` into the leading columns of `table`, and return whether there were any.

    `max_row_count` is an upper bound on their number, which decides whether SQLite rebuilds
    indexes.
    """
    rows = iter(rows)
    first_row = next(rows, None)
    if first_row is None:
        return False
    rows = chain([first_row], rows)
    column_count = len(first_row)
    if connection.dialect.name == "sqlite":
        values_per_chunk = MAX_STATEMENT_VALUES // column_count * column_count
        chunks = batched(chain.from_iterable(rows), values_per_chunk, strict=False)
        _insert_sqlite_chunks(connection, table, "INSERT", chunks, column_count, max_row_count)
    else:
        cursor: Any = connection.connection.cursor()
        with cursor.copy(f"COPY {_format_target(table, column_count)} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)
    return True


def insert_links(
    connection: sa.Connection,
    table: sa.Table,
    hypergraph_id: int,
    columns: Sequence[Any],
    are_all_new: bool,
) -> Ints:
    """Insert the numeric arrays `columns` into `table`, after a first column of `hypergraph_id`.

    Returns the first two of `columns` for the inserted rows, as [rows, 2]. Existing rows are
    skipped, unless `are_all_new` guarantees that there are none. Unlike `insert_rows`, this makes
    no driver call per row.
    """
    if are_all_new:
        _insert_link_chunks(connection, table, hypergraph_id, columns, returning_clause="")
        return np.stack(columns[:2], axis=1)
    returning_clause = f" RETURNING {', '.join(table.columns.keys()[1:3])}"
    values = _insert_link_chunks(connection, table, hypergraph_id, columns, returning_clause)
    return np.array(values, np.int64).reshape(-1, 2)


def _insert_link_chunks(
    connection: sa.Connection,
    table: sa.Table,
    hypergraph_id: int,
    columns: Sequence[Any],
    returning_clause: str,
) -> array[int]:
    """Insert the rows of `insert_links`, and return the flattened result of `returning_clause`.

    If that is empty, every row must be new.
    """
    row_count = len(columns[0])
    column_count = len(columns) + 1

    def iter_chunks(chunk_size: int) -> Iterator[list[Any]]:
        for start in range(0, row_count, chunk_size):
            slices = [column[start : start + chunk_size] for column in columns]
            yield [np.full(len(slices[0]), hypergraph_id), *slices]

    if connection.dialect.name == "sqlite":
        # Stacking may convert integers to floats. An INTEGER column stores 7.0 as 7.
        flat_chunks = (
            np.stack(chunk, 1).ravel().tolist()
            for chunk in iter_chunks(MAX_STATEMENT_VALUES // column_count)
        )
        return _insert_sqlite_chunks(
            connection,
            table,
            "INSERT OR IGNORE",
            flat_chunks,
            column_count,
            row_count,
            returning_clause,
        )

    cursor: Any = connection.connection.cursor()
    target = _format_target(table, column_count)
    returned_values = array("q")
    for chunk in iter_chunks(LINK_BATCH_SIZE):
        if not returning_clause:
            import pyarrow as pa
            from pyarrow import csv

            csv_buffer = io.BytesIO()
            csv.write_csv(pa.table(chunk, table.columns.keys()[:column_count]), csv_buffer)
            with cursor.copy(f"COPY {target} FROM STDIN (FORMAT csv, HEADER)") as copy:
                copy.write(csv_buffer.getvalue())
        else:
            arrays = ", ".join(
                "%s::float8[]" if column.dtype.kind == "f" else "%s::int[]" for column in chunk
            )
            insert = f"INSERT INTO {target} SELECT * FROM unnest({arrays}) ON CONFLICT DO NOTHING"
            cursor.execute(insert + returning_clause, [column.tolist() for column in chunk])
            returned_values.extend(chain.from_iterable(cursor))
    return returned_values


def _format_target(table: sa.Table, column_count: int) -> str:
    """Return the SQL `name (column, ...)` for the first `column_count` columns of `table`."""
    return f"{table.name} ({', '.join(table.columns.keys()[:column_count])})"


def _insert_sqlite_chunks(
    connection: sa.Connection,
    table: sa.Table,
    insert_keyword: str,
    chunks: Iterable[Sequence[Any]],
    column_count: int,
    max_row_count: int,
    returning_clause: str = "",
) -> array[int]:
    """Execute an `insert_keyword` per chunk, and return the flattened rows of `returning_clause`.

    Each of `chunks` is a flattened list of rows of `column_count` values. If `max_row_count` is
    large and would at least double `table`, its indexes are dropped first and rebuilt afterwards.
    """
    cursor: Any = connection.connection.cursor()
    dropped_indexes: list[sa.Index] = []
    if max_row_count > INDEX_REBUILD_THRESHOLD:
        size_query = f"SELECT 1 FROM {table.name} LIMIT 1 OFFSET {max_row_count}"
        has_more_rows = bool(cursor.execute(size_query).fetchall())
        if not has_more_rows:
            dropped_indexes = list(table.indexes)
    for index in dropped_indexes:
        index.drop(connection)
    cache_kib = INDEX_REBUILD_CACHE_KIB if dropped_indexes else INDEX_UPDATE_CACHE_KIB
    cursor.execute(f"PRAGMA cache_size = -{cache_kib}")

    statement_prefix = f"{insert_keyword} INTO {_format_target(table, column_count)} VALUES "
    row_placeholder = f"({','.join('?' * column_count)})"
    returned_values = array("q")
    for chunk in chunks:
        placeholders = ",".join([row_placeholder] * (len(chunk) // column_count))
        cursor.execute(statement_prefix + placeholders + returning_clause, chunk)
        returned_values.extend(chain.from_iterable(cursor))

    for index in dropped_indexes:
        index.create(connection)
    cursor.execute(f"PRAGMA cache_size = -{DEFAULT_CACHE_KIB}")
    return returned_values
