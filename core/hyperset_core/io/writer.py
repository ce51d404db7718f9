"""Writing columns to CSV, TSV, JSON Lines or Parquet, one chunk at a time."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
from pydantic_core import to_json

from hyperset_core.errors import InputError
from hyperset_core.io.arrow_utils import (
    FORMULA_PATTERN,
    SIGNED_NUMBER_PATTERN,
    Column,
    to_python_list,
)
from hyperset_core.io.atomic_write import open_atomic
from hyperset_core.io.source import DELIMITED_SUFFIXES, JSON_SUFFIXES, get_format_suffix

ARROW_TYPES = {
    float: pa.float64(),
    int: pa.int64(),
    bool: pa.bool_(),
    str: pa.string(),
    list: pa.list_(pa.string()),
}
_FORMULA = re.compile(f"(?!{SIGNED_NUMBER_PATTERN}){FORMULA_PATTERN}", re.ASCII)
# Joined members that resemble a list, a float or a null, and a member that resembles several.
_AMBIGUOUS_SET = re.compile(r"(?s)^(?:[\[{]|\w*\().*[\]})]$|\.0|\\N")
_AMBIGUOUS_MEMBER = re.compile(r"[;,/+\t\n]|^\d+(?: +\d+)+$")

type ColumnChunk = Sequence[Column]  # the same rows of every column
type ChunkWriter = Callable[[ColumnChunk], None]


def check_writable(path: Path) -> None:
    """Raise `InputError` unless `path` has a table format's suffix and its directory exists."""
    if get_format_suffix(path) not in (*JSON_SUFFIXES, *DELIMITED_SUFFIXES, ".parquet"):
        raise InputError(
            f"{path}: Hyperset writes .csv, .tsv, .jsonl and .parquet, gzipped or not."
        )
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: there is no directory {path.parent}.")


def transpose_rows(rows: Iterable[Sequence[Any]]) -> list[list[Any]]:
    return list(map(list, zip(*rows, strict=True)))


def write_table(
    path: Path, header: Sequence[str], chunks: Iterable[ColumnChunk], types: Sequence[type] = ()
) -> None:
    """Write all `chunks` to `path`. See `open_table_writer` for `types`."""
    with open_table_writer(path, header, types) as write_chunk:
        for chunk in filter(None, chunks):
            write_chunk(chunk)


@contextmanager
def open_table_writer(
    path: Path, header: Sequence[str], types: Sequence[type]
) -> Iterator[ChunkWriter]:
    """Yield a function that appends a chunk to `path`. The file appears only on a normal exit.

    `types` are those of the last columns, for Parquet. The first chunk determines the others'.
    """
    check_writable(path)
    suffix = get_format_suffix(path)
    with open_atomic(path, "wt" if suffix in DELIMITED_SUFFIXES else "wb") as file:
        if suffix in JSON_SUFFIXES:
            yield _create_json_writer(file, header)
        elif suffix in DELIMITED_SUFFIXES:
            yield _create_delimited_writer(file, header, "\t" if suffix == ".tsv" else ",")
        else:
            with _open_parquet_writer(file, header, types) as write_chunk:
                yield write_chunk


def _create_json_writer(file: IO[bytes], header: Sequence[str]) -> ChunkWriter:
    def write_chunk(chunk: ColumnChunk) -> None:
        for row in zip(*map(_to_python_values, chunk), strict=True):
            file.write(_encode_json(dict(zip(header, row, strict=True))) + b"\n")

    return write_chunk


def _create_delimited_writer(file: IO[str], header: Sequence[str], delimiter: str) -> ChunkWriter:
    writer = csv.writer(file, delimiter=delimiter)

    def write_chunk(chunk: ColumnChunk) -> None:
        writer.writerows(zip(*map(_format_column, chunk), strict=True))

    write_chunk(transpose_rows([header]))
    return write_chunk


@contextmanager
def _open_parquet_writer(
    file: IO[bytes], header: Sequence[str], types: Sequence[type]
) -> Iterator[ChunkWriter]:
    import pyarrow.parquet as pq

    writer: Any = None
    with ExitStack() as stack:

        def write_chunk(chunk: ColumnChunk) -> None:
            nonlocal writer
            if writer is None:
                inferred_types = map(_infer_parquet_type, chunk[: len(header) - len(types)])
                arrow_types = [*inferred_types, *map(ARROW_TYPES.get, types)]
                schema = pa.schema(zip(header, arrow_types, strict=True))
                writer = stack.enter_context(pq.ParquetWriter(file, schema))
            arrays = list(map(_cast_column, writer.schema, chunk, strict=True))
            writer.write_batch(pa.record_batch(arrays, writer.schema))

        yield write_chunk
        if writer is None:  # a table with no rows still needs its schema
            write_chunk([[]] * len(header))


def _encode_json(value: Any) -> bytes:
    return to_json(value, inf_nan_mode="null", bytes_mode="hex", fallback=str)


def _to_python_values(column: Column) -> list[Any]:
    """Return the values of `column`. Nanosecond timestamps, which Python lacks, become text."""
    if isinstance(column, list):
        return column
    has_nanoseconds = pa.types.is_timestamp(column.type) and column.type.unit == "ns"
    return to_python_list(column.cast(pa.string()) if has_nanoseconds else column)


def _format_column(column: Column) -> list[Any]:
    """Return the CSV cells of `column`. Most columns need no call for each cell."""
    values = _to_python_values(column)
    value_types = set(map(type, values))
    is_plain_text = value_types == {str} and not any(map(_FORMULA.match, values))
    if is_plain_text or value_types <= {float, int, bool, type(None)}:
        return values
    return list(map(_format_cell, values))


def _format_cell(value: Any) -> Any:
    if isinstance(value, list) and {*map(type, value)} <= {str, int}:
        value = _format_set(value) if value else ""
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) else value
    return _encode_json(value).decode() if isinstance(value, list | dict) else value


def _format_set(members: list[Any]) -> str:
    """Return `members` joined by `|`, or as a list literal where that would be ambiguous."""
    text = "|".join(map(str, members))
    if text.count("|") >= len(members) or _AMBIGUOUS_SET.search(text):
        return repr(members)
    return repr(members) if len(members) == 1 and _AMBIGUOUS_MEMBER.search(text) else text


def _infer_parquet_type(column: Column) -> Any:
    """Return the type of `column`, or string if it is mixed, all null or not one of Parquet's."""
    if not isinstance(column, list):
        is_supported = not re.search(r"_union<|_interval|struct<>", str(column.type))
        return column.type if is_supported and column.type != pa.large_string() else pa.string()
    try:
        inferred_type = pa.array(column).type
    except pa.ArrowException, OverflowError:
        return pa.string()
    return pa.string() if re.search("null|struct", str(inferred_type)) else inferred_type


def _cast_column(field: Any, column: Column) -> Any:
    """Return `column` as an array of the type of `field`, or raise `InputError`."""
    try:
        if not isinstance(column, list) and column.type in (field.type, pa.large_string()):
            return column.cast(field.type)
        values = to_python_list(column)
        if pa.types.is_integer(field.type):  # `pa.array` would truncate a fraction
            return pa.array(values).cast(field.type)
        if field.type == pa.string():
            values = [v if isinstance(v, str | None) else _encode_json(v).decode() for v in values]
        return pa.array(values, field.type)
    except pa.ArrowException, OverflowError:
        raise InputError(
            f"The column {field.name!r} starts as {field.type} and then changes, which Parquet "
            "cannot hold. Write .csv or .jsonl."
        ) from None
