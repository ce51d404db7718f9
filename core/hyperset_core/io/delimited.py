"""CSV, TSV and edge lists.

Arrow splits and unquotes the rows. It reports no line numbers, accepts stray quotes and rejects
short rows, so this module first finds the record boundaries, and pads the records that need it.
"""

import re
from collections.abc import Iterator
from itertools import chain, compress, islice

import numpy as np
import pyarrow as pa
from pyarrow import csv

from hyperset_core.data.ragged import Ints
from hyperset_core.io.arrow_utils import TEXT_TYPE, strip_formula_escapes
from hyperset_core.io.readers import (
    HEADER_SEARCH_ROWS,
    NoHeaderError,
    RawTable,
    RowBatch,
    TableStart,
    TableStartFinder,
    generate_column_names,
    get_max_batch_rows,
)
from hyperset_core.io.source import Source

DELIMITERS = ",\t;|"  # the first wins a tie, as for a header of one column
COMMENT_PREFIXES = "#", "%"
MAX_COMMENT_LINES = 1_000  # above the header, in addition to HEADER_SEARCH_ROWS
MAX_PREVIEW_BYTES = 2**22
MAX_QUOTED_BYTES = 2**23  # of a record whose quoted cell is still open
QUOTED_PATTERN = rb'"[^"]*+(?:""[^"]*+)*+"'


def read_delimited(source: Source, find_start: TableStartFinder, delimiters: str) -> RawTable:
    """Return the table in `source`, under the one of `delimiters` with which it starts earliest."""
    lines = _read_preview(source)
    previews = {
        delimiter: [_split_preview(line, delimiter, source.max_column_count) for line in lines]
        for delimiter in delimiters
    }
    starts = {key: start for key, rows in previews.items() if (start := find_start(rows))}
    if not starts:
        raise NoHeaderError(*chain.from_iterable(previews.values()))

    def get_sort_key(delimiter: str) -> tuple[int, int]:
        row_index = starts[delimiter].row_index
        return row_index, -len(previews[delimiter][row_index])

    delimiter = min(starts, key=get_sort_key)
    start = starts[delimiter]
    # A quoted name may contain a line break.
    text = b"".join(lines[start.row_index :])
    first_record = _compile_record_pattern(delimiter.encode()).findall(text)[0]
    first_record = first_record or lines[start.row_index]
    cells = _split_preview(first_record, delimiter, source.max_column_count)
    while not cells[-1].strip():
        cells.pop()
    header = generate_column_names(len(cells))
    skipped_line_count = start.row_index
    if start.has_header:
        header = strip_formula_escapes(pa.array(cells, TEXT_TYPE)).to_pylist()
        skipped_line_count += len(first_record.splitlines())
    reader = _DelimitedReader(source, delimiter.encode(), len(header), start)
    return RawTable(header, reader.iter_batches(skipped_line_count), start, delimiter)


def _read_preview(source: Source) -> list[bytes]:
    """Return the first lines of `source`, which are searched for the header."""
    lines = chain.from_iterable(block.splitlines(True) for block in source.iter_utf8_blocks())
    preview = []
    row_count = byte_count = 0
    for line in islice(lines, HEADER_SEARCH_ROWS + MAX_COMMENT_LINES):
        preview.append(line)
        byte_count += len(line)
        if not line[:1].decode("latin-1").startswith(COMMENT_PREFIXES):
            row_count += 1
        if row_count == HEADER_SEARCH_ROWS or byte_count > MAX_PREVIEW_BYTES:
            break
    return preview


def _split_preview(line: bytes, delimiter: str, max_column_count: int) -> list[str]:
    """Return the cells of a candidate header `line`, up to one more than `max_column_count`."""
    terminated_line = line.rstrip(b"\r\n") + delimiter.encode()
    matches = _compile_field_pattern(delimiter.encode()).finditer(terminated_line)
    fields = (match[2].decode() for match in islice(matches, max_column_count + 1) if match[0])
    return [re.sub(r'(?s)^"(.*)" *$', r"\1", field).replace('""', '"') for field in fields]


def _compile_field_pattern(delimiter: bytes) -> re.Pattern[bytes]:
    """Return a pattern whose groups are a field with its terminator, and the field alone."""
    field = rb"(?:%b)?+[^%b\r\n]*+" % (QUOTED_PATTERN, delimiter)
    return re.compile(rb" *+((%b)[%b\r\n]?)" % (field, delimiter))


def _compile_record_pattern(delimiter: bytes) -> re.Pattern[bytes]:
    """Return a pattern whose group is a record, or is empty from the first malformed one on."""
    field = rb'(?: *+%b|(?! *+")[^%b\r\n]*+)' % (QUOTED_PATTERN, delimiter)
    return re.compile(rb"(?s)(%b(?:[%b]%b)*+(?:\r\n?|\n))|.+" % (field, delimiter, field))


class _DelimitedReader:
    def __init__(self, source: Source, delimiter: bytes, width: int, start: TableStart) -> None:
        self._source = source
        self._delimiter = delimiter
        self._width = width
        self._has_comments = start.has_comments
        self._has_quoting = True
        self._short_line_numbers: list[int] = []  # of the first and the latest short row

    def iter_batches(self, skipped_line_count: int) -> Iterator[RowBatch]:
        """Yield the rows after `skipped_line_count` lines, and at least one batch per block."""
        max_rows = get_max_batch_rows(self._width)
        last_line_number = 0
        for all_records, all_line_numbers in self._iter_records(skipped_line_count):
            keep_mask = ~np.fromiter(map(bytes.isspace, all_records), bool, len(all_records))
            records = all_records if keep_mask.all() else list(compress(all_records, keep_mask))
            line_numbers = all_line_numbers[keep_mask]
            last_line_number = int(line_numbers.max(initial=last_line_number))
            if not records:
                yield RowBatch(line_numbers, [pa.array([], TEXT_TYPE)] * self._width)
            for start in range(0, len(records), max_rows):
                rows = slice(start, start + max_rows)
                try:
                    batch = self._parse_records(records[rows], line_numbers[rows])
                except pa.ArrowInvalid:
                    numbers = line_numbers[rows].tolist()
                    resized = map(self._resize_record, records[rows], numbers, strict=True)
                    batch = self._parse_records(list(resized), line_numbers[rows])
                yield batch
        if self._short_line_numbers == [last_line_number]:
            raise self._source.build_error(
                last_line_number,
                "the last row alone is short. If the file was cut off, save it again. Otherwise "
                "give a cell for each column, or delete the row.",
            )

    def _iter_records(self, skipped_line_count: int) -> Iterator[tuple[list[bytes], Ints]]:
        """Yield the complete records of each block, and the line number at which each starts."""
        line_number = skipped_line_count + 1
        remainder = b""
        for block in chain(self._source.iter_utf8_blocks(), [b""]):
            text = remainder + block
            if skipped_line_count:
                lines = text.splitlines(True)
                text = b"".join(lines[skipped_line_count:])
                skipped_line_count = max(0, skipped_line_count - len(lines))
            remainder = b""
            if self._has_quoting and b'"' in text:
                records, line_offsets = self._split_quoted_records(text)
                yield records, line_number + line_offsets[:-1]
                line_number += int(line_offsets[-1])
                text = text[sum(map(len, records)) :]
                if not text or (block and len(text) < MAX_QUOTED_BYTES):
                    remainder = text  # the next block may close its quoted cell
                    continue
                if self._delimiter != b"\t":
                    raise self._source.build_error(
                        line_number,
                        "a quoted cell is not closed at a delimiter, or contains other rows. Check "
                        "this row's quotation marks.",
                    )
                self._has_quoting = False  # TSV is often written without it
            if records := text.splitlines(True):
                yield records, line_number + np.arange(len(records))
                line_number += len(records)

    def _split_quoted_records(self, text: bytes) -> tuple[list[bytes], Ints]:
        """Return the records of `text` before any malformed one, and their line offsets."""
        records = list(filter(None, _compile_record_pattern(self._delimiter).findall(text)))
        line_counts = np.ones(len(records), np.int64)
        if len(records) != len(b"".join(records).splitlines()):
            line_counts = np.fromiter(map(len, map(bytes.splitlines, records)), np.int64)
        multiline_indices = np.flatnonzero(line_counts > 1).tolist()
        stop = next((i for i in multiline_indices if self._contains_rows(records[i])), len(records))
        return records[:stop], np.append(0, line_counts[:stop].cumsum())

    def _contains_rows(self, record: bytes) -> bool:
        """Return whether the lines of `record` are full rows that two stray quotes have joined."""
        lines = filter(None, record.splitlines())
        is_full_row = [line.count(self._delimiter) + 1 == self._width for line in lines]
        if self._width < 2 or sum(is_full_row) < 2:
            return False
        if self._delimiter == b"\t":
            return is_full_row[0]
        is_prose = any(
            self._delimiter + b" " in cell and len(cell.splitlines()) > 1
            for cell in re.findall(QUOTED_PATTERN, record)
        )
        return all(is_full_row) and (not is_prose or min(len(is_full_row), self._width) > 2)

    def _parse_records(self, records: list[bytes], line_numbers: Ints) -> RowBatch:
        """Return `records` as columns. Raise `ArrowInvalid` if one has another width."""
        text = b"".join(records)
        if self._delimiter == b" " or (self._has_quoting and b'"' in text and b' "' in text):
            # Remove each field's leading spaces, after which Arrow does not recognize a quote.
            text = _compile_field_pattern(self._delimiter).sub(rb"\1", text)
        names = generate_column_names(self._width)
        table = csv.read_csv(
            pa.py_buffer(text),
            csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=names),
            csv.ParseOptions(
                delimiter=self._delimiter.decode(),
                quote_char='"' if self._has_quoting else False,
                newlines_in_values=self._has_quoting,
                ignore_empty_lines=False,
            ),
            csv.ConvertOptions(column_types=dict.fromkeys(names, TEXT_TYPE), check_utf8=False),
        )
        columns = [strip_formula_escapes(column.combine_chunks()) for column in table.columns]
        return RowBatch(line_numbers, columns, len(text))

    def _resize_record(self, record: bytes, line_number: int) -> bytes:
        """Return `record` with empty cells added or removed at its end to match the header."""
        delimiter = self._delimiter
        content = record.rstrip(b"\r\n")
        if delimiter == b" ":
            content = _compile_field_pattern(delimiter).sub(rb"\1", content)
        masked = content  # of the same length, without the delimiters inside quoted cells
        if self._has_quoting and b'"' in content:
            pattern = rb"(?<![^%b]) *+%b" % (delimiter, QUOTED_PATTERN)
            masked = re.sub(pattern, lambda match: match[0].replace(delimiter, b"_"), content)
        cell_count = masked.count(delimiter) + 1
        if cell_count == self._width:
            return content + b"\n"
        empty_characters = delimiter + b' \t"'
        is_comment = self._has_comments and content.decode().lstrip().startswith(COMMENT_PREFIXES)
        if is_comment or not masked.strip(empty_characters):
            return b"\n"
        if cell_count > self._width:
            extra_cells = masked.split(delimiter, self._width)[-1]
            if not extra_cells.strip(empty_characters):
                return content[: -len(extra_cells) - 1] + b"\n"
        elif cell_count > 1 and self._has_quoting:  # some programs omit trailing empty cells
            self._short_line_numbers[1:] = [line_number]
            return content + delimiter * (self._width - cell_count) + b"\n"
        needs_quoting = repr(delimiter.decode())
        if not self._has_quoting:
            needs_quoting += ", a line break or a quotation mark, as an earlier cell does"
        raise self._source.build_error(
            line_number,
            f"the header has {self._width} column{'' if self._width == 1 else 's'} and this row "
            f"has {cell_count}. Give a cell for each, and put quotation marks around any that "
            f"contains {needs_quoting}.",
        )
