"""Excel workbooks."""

import io
import re
import zipfile
import zlib
from functools import partial
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook

from hyperset_core.errors import InputError, TooLargeError
from hyperset_core.io.readers import (
    HEADER_SEARCH_ROWS,
    NoHeaderError,
    RawTable,
    TableStartFinder,
    generate_column_names,
    iter_row_batches,
)
from hyperset_core.io.source import READ_BLOCK_SIZE, Source

MAX_SHEET_CELLS = 100_000_000  # from A1 to a sheet's last row and column, which calamine allocates
COLUMN_PATTERN = re.compile(rb"""\br=["']([A-Za-z]+)\d""")
ROW_PATTERN = re.compile(rb"""\br=["'][A-Za-z]*(\d+)""")
ERROR_CELL_PATTERN = re.compile(rb"""(<(?:\w+:)?c\s[^<>]*?\bt\s*=\s*["'])e(?=["'])""")


def read_workbook(source: Source, find_start: TableStartFinder) -> RawTable:
    """Return the sheet that `source` names, or the only one in which `find_start` finds a table."""
    with source.open("rb") as file:
        content = file.read()
    tables = {}
    searched_rows: list[Any] = []
    try:
        workbook = CalamineWorkbook.from_filelike(_prepare_archive(source, content))
        if source.sheet is not None and source.sheet not in workbook.sheet_names:
            raise InputError(f"{source}: the sheets are {', '.join(workbook.sheet_names)}.")
        for name in [source.sheet] if source.sheet else workbook.sheet_names:
            rows = _read_rows(workbook.get_sheet_by_name(name, load_merged_cells=True))
            searched_rows += rows[:HEADER_SEARCH_ROWS]
            if start := find_start(rows[:HEADER_SEARCH_ROWS]):
                header = generate_column_names(len(rows[0]))
                index = start.row_index
                if start.has_header:
                    header = rows[index]
                    index += 1
                tables[name] = RawTable(header, iter_row_batches(rows[index:], index + 1), start)
    except (CalamineError, zipfile.BadZipFile, zlib.error, NotImplementedError, EOFError) as error:
        raise InputError(f"Cannot read {source} as a workbook: {error}.") from None
    if len(tables) > 1:
        raise InputError(
            f"{source} has these columns on the sheets {', '.join(tables)}. Name one, as in "
            f"'{source}#{next(iter(tables))}'."
        )
    if not tables:
        raise NoHeaderError(*searched_rows)
    return tables.popitem()[1]


def _read_rows(sheet: Any) -> list[list[Any]]:
    """Return the rows of `sheet`, with a merged cell's value in each of its rows."""
    cells = sheet.to_python(skip_empty_area=False)
    rows = [[None if cell == "" else cell for cell in row] for row in cells]
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            row[column : column + 1] = rows[top][column : column + 1]
    return rows


def _prepare_archive(source: Source, content: bytes) -> io.BytesIO:
    """Return the workbook `content`, checked for size, with its error cells retyped as strings.

    Calamine returns an error cell such as `#N/A` as empty, which would be a valid value.
    """
    output = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(content)) as archive,
        zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as output_archive,
    ):
        byte_count = sum(member.file_size for member in archive.infolist())
        source.check_decompressed_size(len(content), byte_count)
        for name in dict.fromkeys(archive.namelist()):
            with archive.open(name) as file, output_archive.open(name, "w") as output_file:
                tail = b""  # the last tag, which may be incomplete
                last_row = 0
                columns = {b"A"}
                for block in iter(partial(file.read, READ_BLOCK_SIZE), b""):
                    text = tail + block
                    last_row = max(last_row, *map(int, {b"0", *ROW_PATTERN.findall(text)}))
                    columns.update(COLUMN_PATTERN.findall(text))
                    tag_start = max(text.rfind(b"<"), len(text) - READ_BLOCK_SIZE, 0)
                    tail = text[tag_start:]
                    output_file.write(ERROR_CELL_PATTERN.sub(rb"\1str", text[:tag_start]))
                output_file.write(tail)
            _check_sheet_size(source, last_row, columns)
    output.seek(0)
    return output


def _check_sheet_size(source: Source, last_row: int, columns: set[bytes]) -> None:
    """Reject a sheet with too many cells, as calamine aborts the process if allocation fails."""
    last_column = max(map(bytes.upper, columns), key=lambda name: (len(name), name))
    width = sum((letter - 64) * 26**power for power, letter in enumerate(last_column[::-1]))
    if last_row * width > MAX_SHEET_CELLS:
        raise TooLargeError(
            f"{source} has a sheet that reaches {last_column.decode()}{last_row}, and the limit is "
            f"{MAX_SHEET_CELLS:,} cells from A1. Delete any stray cell there, or save it as CSV."
        )
