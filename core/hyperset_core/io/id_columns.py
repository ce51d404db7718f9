"""Reading columns of ids by their `IdSchema`."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import TypeAdapter, ValidationError

from hyperset_core.data.ids import (
    FRACTION_PATTERN,
    MAX_ID_LENGTH,
    POINT_ZERO_PATTERN,
    format_error_details,
    get_first_error,
    normalize_id,
)
from hyperset_core.data.ragged import Ints
from hyperset_core.data.schema import IdSchema, TableSchema
from hyperset_core.io.arrow_utils import (
    Column,
    DictionaryEncoding,
    TextArray,
    encode_dictionary,
    is_ascii,
    map_masked_cells,
    match_regex,
    to_numpy_array,
    to_text_array,
)
from hyperset_core.io.readers import RowBatch
from hyperset_core.io.separators import find_separators
from hyperset_core.io.table import InputTable

# A spreadsheet's display of a long number, and a float column's.
ROUNDED_ID_PATTERN = r"^-?\d(?:[.,]\d+)?[eE]\+\d\d+$|^-?\d{16,}\.0$"
TRUNCATED_ID_PATTERN = r"^\d{15}0+$"  # a spreadsheet keeps 15 digits
BRACKETED_ID_PATTERN = r"(?s)^(?:\[.*\]|\{.*\}|\(.*,.*\))$"
NODE_REFERENCE_ROLES = "source", "target", "node", "neighbors"
# These roles use the schema of the column that defines their ids.
DEFINING_ROLES = dict.fromkeys((*NODE_REFERENCE_ROLES, "record"), "id") | {
    "hyperedges": "hyperedge"
}


class IdReader:
    """Normalizes the ids of the column `role`. A table that is read whole updates `schema`."""

    def __init__(self, table: InputTable, role: str, updates_schema: bool = True) -> None:
        self._table, self._role = table, role
        id_columns = table.source.schema.id_columns if updates_schema and role != "time" else {}
        self.schema = id_columns.setdefault(DEFINING_ROLES.get(role, role), IdSchema())
        self._defines_ids = not table.is_streamed and role not in (*NODE_REFERENCE_ROLES, "time")

    def to_text(self, column: Column) -> TextArray:
        """Return `column` as text. The float 2.0 is "2", unless only ids like "2.0" are known."""
        texts = to_text_array(column)
        is_float = not isinstance(column, list) and pa.types.is_floating(column.type)
        if is_float and self.schema.strips_point_zero is False and not self.schema.has_integer_ids:
            return pc.replace_substring_regex(texts, r"^(-?\d+)$", r"\1.0")
        return texts

    def apply_id_format(self, texts: TextArray, line_numbers: Ints) -> TextArray:
        """Return the unquoted `texts` with SQL nulls emptied, and `7.0` read as the schema says."""
        table = self._table
        if table.is_json:
            return texts
        if self._role != "time":
            self.reject_rounded_ids(texts, line_numbers)
        if table.delimiter:
            null_mask = match_regex(texts, r"^\\N$", required_characters="\\")
            texts = map_masked_cells(texts, null_mask, lambda _: "")
        point_zero_mask = match_regex(texts, POINT_ZERO_PATTERN, required_characters=".")
        if not point_zero_mask.any():
            return texts
        should_strip = self.schema.strips_point_zero
        if should_strip is None and table.delimiter:
            roles = ("id", "neighbors") if self._role in ("id", "neighbors") else (self._role,)
            should_strip = self.schema.has_integer_ids or not any(
                match_regex(chunk, FRACTION_PATTERN).any()
                for chunk in iter_column_chunks(table, roles, texts)
            )
            if self._defines_ids or table.is_streamed:
                self.schema.strips_point_zero = should_strip
        if not should_strip:
            return texts
        return pc.if_else(point_zero_mask, pc.utf8_slice_codeunits(texts, 0, -2), texts)

    def normalize_ids(self, ids: TextArray, line_numbers: Ints) -> TextArray:
        """Return `ids` in NFC, and reject any that cannot be stored. Empty cells stay empty."""
        if not is_ascii(ids):
            ids = map_masked_cells(ids, ~to_numpy_array(pc.string_is_ascii(ids)), normalize_id)
        too_long_mask = to_numpy_array(pc.utf8_length(ids)) > MAX_ID_LENGTH
        self._table.reject_invalid_rows(
            line_numbers,
            too_long_mask | match_regex(ids, "\0", required_characters="\0"),
            lambda index: (
                f"{self._role} has {ids[index].as_py()[:40]!r}, which cannot be stored: use 1 to "
                f"{MAX_ID_LENGTH} characters, with no NUL."
            ),
        )
        if self._defines_ids and len(ids):
            _update_id_schema(self.schema, ids)
        return ids

    def reject_rounded_ids(self, texts: TextArray, line_numbers: Ints) -> None:
        """Raise `InputError` if one of `texts` is a number that has lost digits."""
        rounded_mask = match_regex(texts, ROUNDED_ID_PATTERN, required_characters="+.")
        long_mask = to_numpy_array(pc.binary_length(texts)) > 15
        if long_mask.any():
            numbers = texts.filter(long_mask & to_numpy_array(pc.ascii_is_decimal(texts))).unique()
            if len(numbers) > 2 and match_regex(numbers, TRUNCATED_ID_PATTERN).all():
                rounded_mask = rounded_mask | match_regex(texts, TRUNCATED_ID_PATTERN)
        self._table.reject_invalid_rows(
            line_numbers,
            rounded_mask,
            lambda index: (
                f"{self._role} has the id {texts[index].as_py()}, which a spreadsheet or a float "
                "column has rounded, so different ids may look alike. Export them again as text: "
                "format the column as Text before pasting, or read it with dtype=str."
            ),
        )


def iter_column_chunks(
    table: InputTable, roles: Sequence[str], texts: TextArray
) -> Iterator[TextArray]:
    """Yield the batch `texts`, or if `table` is streamed, its columns `roles` in a second pass."""
    if not table.is_streamed:
        yield texts
        return
    table = InputTable.open(table.source, {}, any_of_roles=roles)
    for batch in table.iter_batches():
        yield from (table.get_text_column(batch, role) for role in roles)


def _update_id_schema(schema: IdSchema, ids: TextArray) -> None:
    """Set the undetermined fields of `schema` so that each of `ids`, as a cell, reads as itself."""
    if pc.any(pc.ascii_is_decimal(ids)).as_py():
        schema.has_integer_ids = True
    if schema.strips_point_zero is None:
        pattern = POINT_ZERO_PATTERN
        if not schema.has_integer_ids:
            pattern += f"|{FRACTION_PATTERN}"
        if match_regex(ids, pattern, required_characters=".").any():
            schema.strips_point_zero = False
    is_undetermined = schema.has_unquoted_lists is None
    if is_undetermined and match_regex(ids, BRACKETED_ID_PATTERN, required_characters="[{(").any():
        schema.has_unquoted_lists = False
    schema.id_punctuation = sorted({*(schema.id_punctuation or ()), *find_separators(ids)})


def inherit_id_schema(schema: TableSchema, role: str, sides: Sequence[str]) -> None:
    """Give the column `role`, which has nodes of one of `sides`, the format that those agree on."""
    schemas = [schema.id_columns.get(side, IdSchema()) for side in sides]
    fields: dict[str, Any] = {"has_integer_ids": any(side.has_integer_ids for side in schemas)}
    if any(side.id_punctuation is not None for side in schemas):
        fields["id_punctuation"] = [text for side in schemas for text in side.id_punctuation or ()]
    for name in ("separator", "has_unquoted_lists", "strips_point_zero"):
        values = {getattr(side, name) for side in schemas} - {None}
        if len(values) == 1:
            fields[name] = values.pop()
    schema.id_columns[role] = IdSchema(**fields)


def read_ids(table: InputTable, batch: RowBatch, role: str) -> TextArray:
    """Return the normalized ids in the column `role` of `batch`."""
    reader = IdReader(table, role)
    texts = reader.to_text(table.get_column(batch, role))
    ids = reader.apply_id_format(texts, batch.line_numbers)
    return reader.normalize_ids(ids, batch.line_numbers)


def read_encoded_ids(table: InputTable, batch: RowBatch, role: str) -> DictionaryEncoding:
    """Return the optional column `role`, dictionary-encoded. A missing one allocates no rows."""
    if table.find_column_index(role) is None:
        return DictionaryEncoding([""], np.broadcast_to(0, len(batch)))
    return encode_dictionary(read_ids(table, batch, role))


def validate_json_column(
    table: InputTable, batch: RowBatch, role: str, schema: TypeAdapter[Any], display_name: str = ""
) -> None:
    """Validate the column `role` of a JSON table against `schema`, which is of a list of cells."""
    if not table.is_json:
        return
    column = table.get_column(batch, role)
    cells = column if isinstance(column, list) else [None] * len(batch)
    try:
        schema.validate_python(cells)
    except ValidationError as error:
        details = get_first_error(error)
        row_index, *path = details["loc"]
        if not path and cells[row_index] is None:
            details["msg"] = "Field required"
        message = format_error_details(details | {"loc": [display_name or role, *path]})
        raise table.build_error(batch.line_numbers[row_index], message) from None
