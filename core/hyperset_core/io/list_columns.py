"""Reading a column in which a cell has one value or several: group ids, or a node's labels."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from hyperset_core.data.groups import format_group_ids
from hyperset_core.data.ids import strip_point_zero
from hyperset_core.data.ragged import Ints
from hyperset_core.data.schema import FeatureSchema
from hyperset_core.errors import InputError
from hyperset_core.io.arrow_utils import (
    Column,
    TextArray,
    decode_dictionary,
    encode_dictionary,
    match_regex,
    to_python_list,
    to_text_array,
)
from hyperset_core.io.id_columns import IdReader
from hyperset_core.io.list_cells import BRACKETED_PATTERN, DEFAULT_SEPARATOR, parse_list_cell
from hyperset_core.io.separators import SEPARATOR_PATTERNS, suggest_separator
from hyperset_core.io.source import build_source_option
from hyperset_core.io.table import InputTable

# Other separators, such as "/", are more often a part of one id.
DETECTED_SEPARATORS = {"|", ";", ",", "\t", "\n"}


class ListColumn(NamedTuple):
    lists: list[list[str] | None]  # None for an empty cell
    codes: Ints  # the index in `lists` of each row


def read_list_column(
    table: InputTable,
    role: str,
    name: str,
    column: Column,
    line_numbers: Ints,
    schema: FeatureSchema,
) -> ListColumn:
    """Return the values in each cell of `column`, which is called `name` in errors.

    The separator is the source's for `role`, else that of `schema`, else the default. A table
    that is read whole records it in `schema`.
    """
    option = table.source.separator
    option = option.get(role) if isinstance(option, Mapping) else option
    option = option and option.replace("\\n", "\n").replace("\\t", "\t")
    separator = option or schema.separator or DEFAULT_SEPARATOR
    cells: list[Any]
    if _has_nested_cells(column):
        cells, codes = to_python_list(column), np.arange(len(column))
    else:
        texts = to_text_array(column)
        if not table.is_json:
            IdReader(table, name, updates_schema=False).reject_rounded_ids(texts, line_numbers)
        if not (option or schema.separator or table.is_streamed):
            _check_separator(table, role, name, texts, line_numbers)
        cells, codes = encode_dictionary(texts)
    if not (schema.separator or table.is_streamed):
        schema.separator = separator
    lists = []
    for code, cell in enumerate(cells):
        try:
            values = parse_list_cell(cell, separator)
        except InputError as error:
            line_number = line_numbers[np.argmax(codes == code)]
            raise table.build_error(line_number, t"{name}: {error}") from None
        if values and table.delimiter and ".0" in cell and not re.search("['\"]", cell):
            values = list(dict.fromkeys(map(strip_point_zero, values)))
        lists.append(values)
    return ListColumn(lists, codes)


def read_group_column(
    table: InputTable, name: str, column: Column, line_numbers: Ints, schema: FeatureSchema
) -> list[Any]:
    """Return the stored text of each cell of the group column `name`, or None where it is empty."""
    lists, codes = read_list_column(table, "group", name, column, line_numbers, schema)
    texts = [None if ids is None else format_group_ids(ids, schema.separator) for ids in lists]
    return decode_dictionary(texts, codes)


def _has_nested_cells(column: Column) -> bool:
    if isinstance(column, list):
        return not {list, dict}.isdisjoint(map(type, column))
    return bool(column.type.num_fields)


def _check_separator(
    table: InputTable, role: str, name: str, texts: TextArray, line_numbers: Ints
) -> None:
    """Raise `InputError` if the values in `texts` seem joined by a non-default separator."""
    rows = np.flatnonzero(~match_regex(texts, BRACKETED_PATTERN, required_characters="[{("))
    cells = texts.take(rows)
    split_count = int(match_regex(cells, re.escape(DEFAULT_SEPARATOR), DEFAULT_SEPARATOR).sum())
    excluded = {DEFAULT_SEPARATOR, *SEPARATOR_PATTERNS.keys() - DETECTED_SEPARATORS}
    suggestion = suggest_separator(cells, split_count, excluded, len(texts) / 10)
    if suggestion and suggestion.is_probable:
        row_index, separator, _ = suggestion
        raise table.build_error(
            line_numbers[rows[row_index]],
            t"the values of {name} look joined by {separator!r}, as in "
            t"{cells[row_index].as_py()[:60]!r}. If so, pass "
            t"{build_source_option('separator', {role: separator})}. If not, pass "
            t"{build_source_option('separator', {role: DEFAULT_SEPARATOR})}.",
        )
