"""JSON Lines, a JSON array, or records in memory, as a table whose columns are their keys."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
from pydantic_core import from_json

from hyperset_core.errors import InputError, TooLargeError
from hyperset_core.io.python_values import convert_decimals, serialize_json, sort_if_set
from hyperset_core.io.readers import RawTable, RowBatch, get_max_batch_rows
from hyperset_core.io.source import Source

MAX_COLUMNS = Source.max_column_count
RECORD_FORMAT_HINT = 'Each should be like {"name": "value"}'

type JsonRecord = dict[str, Any]


def is_json_array(source: Source) -> bool:
    with source.open("rt") as file:
        return file.read(4_096).lstrip().startswith("[")


def read_json(source: Source, is_array: bool) -> RawTable:
    header: list[str] = []
    iter_batches = _iter_array_batches if is_array else _iter_line_batches
    return RawTable(header, iter_batches(source, header))


def to_json_records(source: Source) -> list[JsonRecord]:
    """Return the list of dicts in `source`, with its values converted to JSON types."""
    records = source.location
    if not isinstance(records, list) or not all(isinstance(item, Mapping) for item in records):
        raise InputError(f"{source}: Give a frame, a file or a list of dicts.")
    return from_json(serialize_json(list(map(_convert_record, records))))


def _convert_record(record: Mapping[str, Any]) -> dict[str, Any]:
    """Return `record` with its sets sorted and its decimals as numbers."""
    converted = {key: convert_decimals(sort_if_set(value)) for key, value in record.items()}
    if type(converted.get("label")).__name__ == "NAType":  # as null, it would mark a match
        converted["label"] = float("nan")
    return converted


def build_raw_table(records: Sequence[JsonRecord]) -> RawTable:
    """Return `records` as a table whose rows are numbered from 0."""
    header: list[str] = []
    return RawTable(header, _build_batches(header, records, range(len(records))))


def _build_batches(
    header: list[str], records: Sequence[JsonRecord], lines: Sequence[int], size: int = 0
) -> Iterator[RowBatch]:
    """Add the keys of `records` to `header` now, and return their batches lazily."""
    header[:] = dict.fromkeys(chain(header, chain.from_iterable(records)))
    if len(header) > MAX_COLUMNS:
        raise TooLargeError(
            f"The records have over {MAX_COLUMNS:,} different fields, which is the limit."
        )
    max_rows = get_max_batch_rows(len(header))

    def build_batch(start: int) -> RowBatch:
        batch_records = records[start : start + max_rows]
        columns = [[record.get(key) for record in batch_records] for key in header]
        line_numbers = np.array(lines[start : start + max_rows], np.int64)
        return RowBatch(line_numbers, columns, size * len(batch_records) // len(records))

    return map(build_batch, range(0, len(records), max_rows))


def _iter_line_batches(source: Source, header: list[str]) -> Iterator[RowBatch]:
    line_number = 0
    for block in source.iter_utf8_blocks():
        records = {}
        for line in block.splitlines(True):
            line_number += 1
            if line.isspace():
                continue
            try:
                records[line_number] = record = from_json(line.rstrip())
            except ValueError as error:
                reason = str(error).replace("at line 1 column", "at column")
                message = f"Invalid JSON: {reason}. Save one record a line."
                raise source.build_error(line_number, message) from None
            if not isinstance(record, dict):
                raise source.build_error(line_number, f"this is not a record. {RECORD_FORMAT_HINT}")
        if not records:
            yield RowBatch(np.arange(0), [[] for _ in header])
        yield from _build_batches(header, list(records.values()), list(records), len(block))


def _iter_array_batches(source: Source, header: list[str]) -> Iterator[RowBatch]:
    with source.open("rt") as file:
        text = file.read(source.max_array_length + 1).encode()  # which rejects a lone surrogate
    if len(text) > source.max_array_length:
        raise TooLargeError(
            f"{source} is an array of over {source.max_array_length:,} bytes. "
            "Save one record a line."
        )
    try:
        records = from_json(text)
    except ValueError as error:
        raise InputError(f"{source}: Invalid JSON: {error}.") from None
    if not all(isinstance(record, dict) for record in records):
        raise InputError(f"{source} holds items that are not records. {RECORD_FORMAT_HINT}")
    yield from _build_batches(header, records, range(1, len(records) + 1))
