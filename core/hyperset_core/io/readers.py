"""`RawTable`, which each format's reader returns, and the Parquet and SQL readers."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hyperset_core.data.ragged import Ints
from hyperset_core.errors import InputError, Option
from hyperset_core.io.arrow_utils import Column, normalize_parquet_columns, take_rows
from hyperset_core.io.source import READ_BLOCK_SIZE, Source

HEADER_SEARCH_ROWS = 20
BATCH_ROWS = 20_000
MAX_BATCH_CELLS = 2**20  # text length does not bound them, as rows may omit cells

type Row = Sequence[Any]


@dataclass(frozen=True)
class RowBatch:
    line_numbers: Ints  # each row's line or row number
    columns: list[Column]
    byte_count: int = 0  # approximate, and 0 for a source that is already in memory

    def __len__(self) -> int:
        return len(self.line_numbers)

    def take_rows(self, rows: Ints) -> RowBatch:
        columns = [take_rows(column, rows) for column in self.columns]
        return RowBatch(self.line_numbers[rows], columns, self.byte_count)

    def slice_rows(self, rows: slice) -> RowBatch:
        return RowBatch(self.line_numbers[rows], [column[rows] for column in self.columns])


class TableStart(NamedTuple):
    """The position of a table among the first rows of a text file or a sheet."""

    row_index: int
    has_header: bool = True
    has_comments: bool = False  # whether lines that start with # or % are skipped


@dataclass(frozen=True)
class RawTable:
    header: list[Any]  # for JSON, it grows as new keys are read
    batches: Iterator[RowBatch]
    start: TableStart | None = None  # None where the format declares its columns
    delimiter: str | None = None  # set for delimited text, in which every cell is a string


type TableStartFinder = Callable[[Sequence[Row]], TableStart | None]


class NoHeaderError(Exception):
    """Its `args` are the rows that were searched."""


def generate_column_names(width: int) -> list[str]:
    """Return the names "1" to `width`, for a table with no header."""
    return [str(number) for number in range(1, width + 1)]


def get_max_batch_rows(column_count: int) -> int:
    return max(1, MAX_BATCH_CELLS // max(1, column_count))


def iter_row_batches(rows: Iterable[Row], line_number: int) -> Iterator[RowBatch]:
    """Yield `rows` as batches of columns, numbered from `line_number`."""
    for chunk in batched(rows, BATCH_ROWS, strict=False):
        columns = list(map(list, zip(*chunk, strict=True)))
        yield RowBatch(line_number + np.arange(len(chunk)), columns)
        line_number += len(chunk)


def read_parquet(source: Source) -> RawTable:
    items = _iter_parquet(source)
    return RawTable(next(items), items)


def _iter_parquet(source: Source) -> Iterator[Any]:
    """Yield the column names of `source`, and then its batches."""
    import pyarrow.parquet as pq

    with source.open("rb") as file:
        try:
            is_gzipped = source.path.suffix.lower() == ".gz"
            parquet_file = pq.ParquetFile(io.BytesIO(file.read()) if is_gzipped else file)
            yield parquet_file.schema_arrow.names
            metadata = parquet_file.metadata
            chunks = []
            start = stop = byte_count = 0
            # Small chunks, as dictionary decoding can make a row far larger than the file.
            for chunk in parquet_file.iter_batches(512):
                chunks.append(chunk)
                stop += len(chunk)
                byte_count += chunk.get_total_buffer_size()
                is_full = stop - start >= BATCH_ROWS or byte_count > 64 * READ_BLOCK_SIZE
                if is_full or stop >= metadata.num_rows:
                    columns = normalize_parquet_columns(pa.concat_batches(chunks), metadata)
                    yield RowBatch(np.arange(start, stop) + 1, columns, byte_count)
                    chunks.clear()
                    start = stop
                    byte_count = 0
        except pa.ArrowException as error:
            raise InputError(f"Cannot read {source} as Parquet: {error}") from None


def read_sql_query(source: Source, database_url: str) -> RawTable:
    rows = _iter_query_rows(source, database_url)
    return RawTable(list(next(rows)), iter_row_batches(rows, 1))


def _iter_query_rows(source: Source, database_url: str) -> Iterator[Sequence[Any]]:
    """Yield the column names of the query `source`, and then its rows. Nothing is committed."""
    import sqlalchemy as sa

    from hyperset_core.store.database import parse_url

    read_only = {"sqlite": "PRAGMA query_only = ON", "postgresql": "SET TRANSACTION READ ONLY"}
    try:
        if (url := parse_url(database_url)) is None:
            raise ValueError
        if url.drivername == "sqlite" and not Path(url.database or "").is_file():
            raise InputError(t"{Option('database')}: there is no SQLite file {url.database!r}.")
        engine = sa.create_engine(url, poolclass=sa.NullPool)
    except sa.exc.ArgumentError, ValueError:
        raise InputError(
            t"{Option('database')} should be a URL like postgresql://user:password@host/database "
            t"(with any @ in the password written %40) or sqlite:///file.db."
        ) from None
    except ImportError as error:
        raise InputError(
            t"{Option('database')}: install this database's driver, {error.name}."
        ) from None
    try:
        with engine.connect().execution_options(no_parameters=True) as connection:
            if statement := read_only.get(engine.name):
                connection.exec_driver_sql(statement)
            options = {"yield_per": 10_000}
            with closing(connection.exec_driver_sql(str(source.location), None, options)) as rows:
                yield list(rows.keys())
                yield from rows
    except sa.exc.SQLAlchemyError as error:
        reason = str(getattr(error, "orig", error)).partition("\n")[0]
        raise InputError(f"Cannot run {source}: {reason}") from None
