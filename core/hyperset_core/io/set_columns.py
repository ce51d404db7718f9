"""Reading columns whose cells each hold a set of ids."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain, pairwise
from typing import Annotated, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, TypeAdapter

from hyperset_core.data.ids import MAX_SET_SIZE, RawIds
from hyperset_core.data.ragged import Bools, Ints, compute_offsets
from hyperset_core.data.schema import IdSchema
from hyperset_core.io.arrow_utils import (
    Column,
    TextArray,
    mask_nonempty,
    match_regex,
    to_numpy_array,
    to_text_array,
)
from hyperset_core.io.id_columns import IdReader, iter_column_chunks, validate_json_column
from hyperset_core.io.list_cells import (
    BRACKETED_PATTERN,
    DEFAULT_SEPARATOR,
    parse_list_literal,
    parse_unquoted_list,
)
from hyperset_core.io.readers import RowBatch
from hyperset_core.io.separators import suggest_separator
from hyperset_core.io.source import build_source_option
from hyperset_core.io.table import InputTable

JSON_SETS_ADAPTER = TypeAdapter[Any](Annotated[list[RawIds], Field(fail_fast=True)])


class SetMembers(NamedTuple):
    row_indices: Ints  # ascending
    ids: TextArray

    def filter_members(self, mask: Bools) -> SetMembers:
        return self if mask.all() else SetMembers(self.row_indices[mask], self.ids.filter(mask))

    def group_by_row(self, row_count: int) -> list[list[str]]:
        ids = self.ids.to_pylist()
        offsets = compute_offsets(np.bincount(self.row_indices, minlength=row_count))
        return [ids[start:stop] for start, stop in pairwise(offsets.tolist())]


class SeparatorAmbiguity(NamedTuple):
    line_number: int
    cell: str
    detected_separator: str
    suggested_separator: str
    alternative_separator: str


class SetReader:
    """Reads the column `role` by its `IdSchema`, and infers the fields that are undetermined."""

    def __init__(
        self,
        table: InputTable,
        role: str,
        is_single_member: Callable[[TextArray], Bools] | None = None,
    ) -> None:
        """`is_single_member` returns a mask of the cells that are one id, whatever their syntax."""
        self.table, self.role, self._is_single_member = table, role, is_single_member
        self.ambiguity: SeparatorAmbiguity | None = None
        self._id_reader = IdReader(table, role)
        self._schema = self._id_reader.schema
        if role == "node":  # it spells ids as the nodes do, and has its own separator and lists
            self._schema = table.source.schema.id_columns.setdefault(role, IdSchema())
        option = table.source.separator
        option = option.get(role) if isinstance(option, Mapping) else option
        self._has_separator_option = bool(option)
        option = option and option.replace("\\n", "\n").replace("\\t", "\t")
        self.separator = option or self._schema.separator or DEFAULT_SEPARATOR
        if option and not table.is_streamed and self._schema.separator is None:
            self._schema.separator = option
        self._split_cell_count = 0

    def read_members(self, column: Column, line_numbers: Ints) -> SetMembers:
        """Return the members in `column`. If the separator is ambiguous, set `ambiguity`."""
        if not isinstance(column, list) and hasattr(column.type, "value_field"):  # a list type
            sizes = pc.list_value_length(column).fill_null(0).to_numpy()
            ids = self._id_reader.to_text(column.flatten())
            members = SetMembers(np.arange(len(column)).repeat(sizes), ids)
            members = self._apply_id_format(members, line_numbers)
        elif isinstance(column, list) and list in set(map(type, column)):
            cells = [cell if isinstance(cell, list) else [cell] for cell in column]
            members = self._apply_id_format(_flatten(np.arange(len(cells)), cells), line_numbers)
        else:
            members = self._parse_cells(self._id_reader.to_text(column), line_numbers)
        if self.ambiguity:
            return members
        ids = self._id_reader.normalize_ids(members.ids, line_numbers[members.row_indices])
        return SetMembers(members.row_indices, ids).filter_members(mask_nonempty(ids))

    def _apply_id_format(self, members: SetMembers, line_numbers: Ints) -> SetMembers:
        ids = self._id_reader.apply_id_format(members.ids, line_numbers[members.row_indices])
        return SetMembers(members.row_indices, ids)

    def _parse_cells(self, texts: TextArray, line_numbers: Ints) -> SetMembers:
        """Return the members in `texts`. Those of a quoted list are exact."""
        self._id_reader.reject_rounded_ids(texts, line_numbers)  # before 1,2E+17 is split
        bracket_mask = match_regex(texts, BRACKETED_PATTERN, required_characters="[{(")
        split_mask = to_numpy_array(pc.match_substring(texts, self.separator))
        single_mask = np.zeros(len(texts), bool)
        if self._is_single_member and (bracket_mask | split_mask).any():
            single_mask = bracket_mask | split_mask
            single_mask[single_mask] = self._is_single_member(texts.filter(single_mask))
        literals, unquoted_lists = self._parse_lists(texts, bracket_mask & ~single_mask)
        plain_mask = ~single_mask
        plain_mask[[*literals, *unquoted_lists]] = False
        plain_rows = np.flatnonzero(plain_mask)
        cells = texts if plain_mask.all() else texts.take(plain_rows)
        self._split_cell_count += int(np.count_nonzero(split_mask & plain_mask))
        if not (self._has_separator_option or self._is_single_member):
            self._check_separator(cells, line_numbers[plain_rows], len(texts))
        members = SetMembers(plain_rows, cells)
        if split_mask.any():
            lists = pc.split_pattern(cells, self.separator)
            sizes = pc.list_value_length(lists).to_numpy()
            members = SetMembers(plain_rows.repeat(sizes), to_text_array(lists.flatten()))
            del lists
        if self.ambiguity:
            return members
        if plain_mask.all():
            return self._apply_id_format(members, line_numbers)
        members = _merge_members(
            members,
            SetMembers(np.flatnonzero(single_mask), texts.filter(single_mask)),
            _flatten(unquoted_lists, list(unquoted_lists.values())),
        )
        members = self._apply_id_format(members, line_numbers)
        return _merge_members(members, _flatten(literals, list(literals.values())))

    def _parse_lists(
        self, texts: TextArray, bracket_mask: Bools
    ) -> tuple[dict[int, list[Any]], dict[int, list[Any]]]:
        """Return the members of the quoted and of the unquoted lists in `texts`, by row index."""
        literals, unquoted_cells = {}, {}
        cells = texts.filter(bracket_mask).to_pylist()
        for row_index, cell in zip(np.flatnonzero(bracket_mask).tolist(), cells, strict=True):
            if (members := parse_list_literal(cell)) is None:
                unquoted_cells[row_index] = cell
            else:
                literals[row_index] = members
        if unquoted_cells and self._schema.has_unquoted_lists is None:
            chunks = iter_column_chunks(self.table, [self.role], texts)
            self._schema.has_unquoted_lists = _has_unquoted_lists(chunks)
        if not self._schema.has_unquoted_lists:
            return literals, {}
        return literals, {row: parse_unquoted_list(cell) for row, cell in unquoted_cells.items()}

    def _check_separator(self, cells: TextArray, line_numbers: Ints, row_count: int) -> None:
        """Set `ambiguity` if `cells` seem to have another separator, or else record this one."""
        schema = self._schema
        # If the imported ids came without a separator, one cell with a possible one is ambiguous.
        is_strict = schema.separator is None and schema.id_punctuation is not None
        excluded = {self.separator, *(schema.id_punctuation or ())}
        min_count = 1 if is_strict else row_count / 10
        if suggestion := suggest_separator(cells, self._split_cell_count, excluded, min_count):
            row_index, detected, is_probable = suggestion
            choices = (detected, self.separator) if is_probable else (self.separator, detected)
            cell = cells[row_index].as_py()
            self.ambiguity = SeparatorAmbiguity(line_numbers[row_index], cell, detected, *choices)
        elif not self.table.is_streamed and mask_nonempty(cells).any():
            schema.separator = self.separator


def _has_unquoted_lists(chunks: Iterable[TextArray]) -> bool:
    """Return whether most cells in `chunks` are bracketed, and none is like `[a]|[b]`."""
    bracketed_count = cell_count = 0
    has_list_syntax = False
    for texts in chunks:
        joined_mask = match_regex(texts, re.escape(DEFAULT_SEPARATOR))
        list_mask = match_regex(texts, r"^(?:\[[^\]]*\]|\{[^}]*\})$")
        if (joined_mask & ~list_mask).any():
            return False
        bracketed = texts.filter(match_regex(texts, BRACKETED_PATTERN))
        has_list_syntax |= bool(match_regex(bracketed, r"^[\[{]|,").any())
        bracketed_count += len(bracketed)
        cell_count += int(mask_nonempty(texts).sum())
    return has_list_syntax and 2 * bracketed_count > cell_count


def read_sets(readers: Sequence[SetReader], batch: RowBatch) -> list[SetMembers]:
    """Return the members in each reader's column. One error covers all ambiguous separators."""
    table = readers[0].table
    columns = []
    for reader in readers:
        validate_json_column(table, batch, reader.role, JSON_SETS_ADAPTER)
        column = table.get_column(batch, reader.role)
        columns.append(reader.read_members(column, batch.line_numbers))
    if ambiguities := {reader.role: reader.ambiguity for reader in readers if reader.ambiguity}:
        message = t""
        suggested, alternatives = {}, {}
        for role, (_, cell, detected, separator, alternative) in ambiguities.items():
            suggested[role], alternatives[role] = separator, alternative
            members = str([member.strip() for member in cell.split(separator)][:8])[:200]
            verb = "look joined by" if detected == separator else "seem to hold"
            message += t"The" if message.values else t"the"
            message += t" members of {role} {verb} {detected!r}, so {cell[:60]!r} is {members}. "
        message += t"If so, pass {build_source_option('separator', suggested)}. "
        message += t"If not, pass {build_source_option('separator', alternatives)}."
        raise table.build_error(min(item.line_number for item in ambiguities.values()), message)
    for column in columns:
        sizes = np.bincount(column.row_indices, minlength=len(batch))
        check_set_sizes(table, sizes, batch.line_numbers)
    return columns


def check_set_sizes(table: InputTable, sizes: Ints, line_numbers: Ints) -> None:
    table.reject_invalid_rows(
        line_numbers,
        sizes > MAX_SET_SIZE,
        lambda row: f"a set has {sizes[row]:,} members. The limit is {MAX_SET_SIZE:,}.",
    )


def _flatten(row_indices: Iterable[int], lists: list[list[Any]]) -> SetMembers:
    sizes = np.fromiter(map(len, lists), np.int64, len(lists))
    ids = to_text_array(list(chain.from_iterable(lists)))
    return SetMembers(np.fromiter(row_indices, np.int64, len(lists)).repeat(sizes), ids)


def _merge_members(*chunks: SetMembers) -> SetMembers:
    row_indices = np.concatenate([chunk.row_indices for chunk in chunks])
    order = row_indices.argsort(kind="stable")
    ids = pa.concat_arrays([chunk.ids for chunk in chunks])
    return SetMembers(row_indices[order], ids.take(order))
