"""`InputTable`: a table in any format, whose columns are looked up by role."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from string.templatelib import Template
from typing import Any, Self

import numpy as np
import pyarrow as pa
from rapidfuzz.distance import OSA

from hyperset_core.data.hypergraph import SIDES
from hyperset_core.data.ids import format_scalar
from hyperset_core.data.ragged import Bools, Ints
from hyperset_core.errors import InputError, Note, Option, TooLargeError
from hyperset_core.io import json_records, readers
from hyperset_core.io.arrow_utils import (
    Column,
    TextArray,
    mask_in_values,
    mask_nonempty,
    take_rows,
    to_text_array,
)
from hyperset_core.io.delimited import DELIMITERS, read_delimited
from hyperset_core.io.readers import NoHeaderError, RawTable, Row, RowBatch, TableStart
from hyperset_core.io.source import (
    COLUMN_ROLES,
    JSON_SUFFIXES,
    Source,
    build_source_option,
    is_frame,
)

MAX_TABLE_BYTES = 2**32  # of a table that is read into memory
DEFAULT_ROLE_ALIASES = {
    "type": (
        ":type",
        "_type",
        "edge_type",
        "edge type",
        "etype",
        "rel_type",
        "relation",
        "hyperedge_type",
    )
}

type RoleAliases = Mapping[str, Sequence[str]]  # by role, its alternative column names
type RowErrorFactory = Callable[[int, object], InputError]


def normalize_column_name(name: Any) -> str:
    """Return `name` in lower case, with single spaces."""
    return " ".join(format_scalar(name).lower().split())


class InputTable:
    """A role's column is named by `source.columns`, else by the schema, else by the role."""

    def __init__(
        self,
        source: Source,
        raw_table: RawTable,
        build_error: RowErrorFactory,
        required_roles: RoleAliases,
        is_json: bool = False,
    ) -> None:
        self.source = source
        self.build_error = build_error
        self.is_json = is_json
        self.delimiter = raw_table.delimiter
        self.row_unit = source.row_unit
        self.ignored_keys: Collection[str] = ()
        self.used_column_indices: set[int] = set()
        self.notes: list[str] = []
        self.has_implicit_ids = False  # whether the ids are an unnamed index or the row numbers
        self.duplicate_id_hint = "Keep one of them."
        self.is_streamed = True  # whether a batch may be only a part of the table
        self._raw_table = raw_table
        self._required_roles = required_roles
        self._applies_schema_names = True
        self._update_header()
        for role, name in source.columns.items():
            source.schema.column_names.setdefault(role, name)

    @classmethod
    def open(
        cls,
        source: Source,
        required_roles: RoleAliases,
        find_headerless_start: readers.TableStartFinder | None = None,
        any_of_roles: Sequence[str] = (),
    ) -> Self:
        """Return the table in `source`.

        In text or a sheet, the header is the first row with all `required_roles`, or with one of
        `any_of_roles`. If there is none, `find_headerless_start` locates the table.
        """
        build_error: RowErrorFactory = source.build_error
        if is_frame(source.location):
            return cls._open_frame(source, required_roles)
        if source.is_in_memory:
            raw_table = json_records.build_raw_table(json_records.to_json_records(source))
        elif source.database:
            raw_table = readers.read_sql_query(source, source.database)
        elif source.path.is_fifo():
            raise InputError(f"{source} is a pipe, which cannot be read twice. Save it to a file.")
        elif source.suffix == ".parquet":
            raw_table = readers.read_parquet(source)
        elif source.suffix in JSON_SUFFIXES:
            is_array = json_records.is_json_array(source)
            raw_table = json_records.read_json(source, is_array)
            build_error = partial(source.build_error, unit="record" if is_array else "line")
        else:
            raw_table = _find_table(source, required_roles, find_headerless_start, any_of_roles)
        is_json = source.is_in_memory or source.suffix in JSON_SUFFIXES
        return cls(source, raw_table, build_error, required_roles, is_json)

    @classmethod
    def _open_frame(cls, source: Source, roles: RoleAliases) -> Self:
        """Return the frame in `source`. Its index is a column if it fills a role that has none."""
        from hyperset_core.io.frames import FrameAdapter

        frame = FrameAdapter(source)
        keys = set(map(normalize_column_name, frame.column_names))
        unfilled_roles = {
            role: names
            for role in (*COLUMN_ROLES, *roles)
            if keys.isdisjoint(names := _get_role_names(source, roles, role))
        }
        index_key = normalize_column_name(frame.index_name)
        index_roles = [role for role, names in unfilled_roles.items() if index_key in names]
        needs_id = "id" in roles and "id" in unfilled_roles
        uses_index_as_id = needs_id and "id" not in (*source.columns, *index_roles)
        index_name = frame.index_name if index_roles else None
        if uses_index_as_id:
            index_name = unfilled_roles["id"][-1]
        table = cls(source, frame.to_raw_table(index_name), source.build_error, roles)
        if uses_index_as_id:
            table.has_implicit_ids = frame.index_name is None
            table.add_note("there is no column id, so the index or the row numbers are the ids.")
        if uses_index_as_id or "id" in index_roles:
            table.duplicate_id_hint = (
                "The ids are the frame's index, which has duplicates. Add an id column, or call "
                "reset_index(drop=True)."
            )
        return table

    @classmethod
    def from_records(
        cls,
        source: Source,
        records: Sequence[json_records.JsonRecord],
        build_error: RowErrorFactory,
        roles: RoleAliases,
    ) -> Self:
        """Return `records` as a table. Their keys are fixed by a format, as in HIF or a request."""
        table = cls(source, json_records.build_raw_table(records), build_error, roles, True)
        table._applies_schema_names = False
        return table

    def _update_header(self) -> None:
        names = self._raw_table.header
        if len(names) > (limit := self.source.max_column_count):
            raise TooLargeError(f"{self.source} has over {limit:,} columns, which is the limit.")
        self.header = [name if self.is_json else format_scalar(name) for name in names]
        self.column_keys = list(map(normalize_column_name, self.header))

    def iter_batches(self) -> Iterator[RowBatch]:
        """Yield the rows, except blank ones and repeats of the header. A batch may be empty."""
        row_count = cell_count = 0
        for batch in self._raw_table.batches:
            self._update_header()
            cell_count += len(batch) * len(self.header)
            blank_indices = _find_equal_rows(batch, [""] * len(self.header))
            skipped_indices = np.append(blank_indices, self._find_header_repeats(batch))
            row_count += len(batch) - len(skipped_indices)
            self.source.check_table_size(row_count, cell_count)
            if len(skipped_indices):
                yield batch.take_rows(np.delete(np.arange(len(batch)), skipped_indices))
            else:
                yield batch

    def _find_header_repeats(self, batch: RowBatch) -> Ints:
        """Return the indices of the exact copies of a header row, as in concatenated files."""
        start = self._raw_table.start
        # One name, or only numbers, may equally be a record.
        name_count = sum(bool(key) and not key.isdigit() for key in self.column_keys)
        if not (start and start.has_header) or name_count < 2:
            return np.arange(0)
        indices = _find_equal_rows(batch, [name.strip() for name in self.header])
        if len(indices):
            line_number = batch.line_numbers[indices[0]]
            self.add_note(f"skipped a repeat of the header, as on {self.row_unit} {line_number}.")
        return indices

    def read_all_rows(self) -> RowBatch:
        self.is_streamed = False
        batches = []
        byte_count = 0
        for batch in filter(len, self.iter_batches()):
            batches.append(batch)
            byte_count += batch.byte_count
            if byte_count > MAX_TABLE_BYTES:
                raise TooLargeError(
                    t"{self.source} holds over {MAX_TABLE_BYTES // 2**30} GiB, which is the limit. "
                    t"Split it, and add the parts with {Option('append', True)}."
                )
        line_numbers = np.concatenate([np.arange(0), *(batch.line_numbers for batch in batches)])
        columns = []
        for _ in self.header:  # each column's chunks are released once they are concatenated
            chunks = [b.columns.pop(0) if b.columns else [None] * len(b) for b in batches]
            is_arrow = chunks and not isinstance(chunks[0], list)
            columns.append(pa.concat_arrays(chunks) if is_arrow else list(chain(*chunks)))
            del chunks
        pa.default_memory_pool().release_unused()
        return RowBatch(line_numbers, columns)

    def find_column_index(self, role: str) -> int | None:
        """Return the index of the column for `role`, if any. Raise if it is ambiguous."""
        is_explicit = role in self.source.columns
        has_schema_name = self._applies_schema_names and role in self.source.schema.column_names
        names = _get_role_names(self.source, self._required_roles, role, has_schema_name)
        keys = [key for key in names if key in self.column_keys and key not in self.ignored_keys]
        if not keys:
            return None
        if has_schema_name and keys[0] == names[0] and len(keys) > 1:
            message = f"both {keys[0]!r} and {keys[1]!r} could be the {role} column"
            if role in (*self._required_roles, *SIDES):
                option = build_source_option("columns", {role: keys[0]})
                raise InputError(t"{self.source}: {message}. Name one, as in {option}.")
            self.add_note(f"{message}. The stored mapping selects {keys[0]!r}.")
        if self.is_json and keys[0] == role and role in self.header and not is_explicit:
            return self.header.index(role)
        if self.column_keys.count(keys[0]) > 1:
            start = self._raw_table.start
            line_number = start.row_index + 1 if start else 0
            raise self.build_error(line_number, f"two columns are named {keys[0]!r}. Rename one.")
        return self.column_keys.index(keys[0])

    def assign_role(self, role: str, key: str) -> None:
        """Map `role` to the column `key`, for this table only."""
        self.source = replace(self.source, columns={**self.source.columns, role: key})

    def get_column(self, batch: RowBatch, role: str) -> Column:
        """Return the column of `batch` for `role`, or nulls if an optional role has none."""
        if (index := self.find_column_index(role)) is not None:
            self.used_column_indices.add(index)
            return batch.columns[index]
        if role in self._required_roles and not self.is_json:
            raise build_missing_header_error(self.source, self._required_roles, [self.header])
        return pa.nulls(len(batch), pa.string())

    def get_text_column(self, batch: RowBatch, role: str) -> TextArray:
        return to_text_array(self.get_column(batch, role))

    def check_mapped_columns(self, *roles: str) -> None:
        """Raise `InputError` if the column that `source.columns` names for a role is missing."""
        for role in roles:
            if role in self.source.columns and self.find_column_index(role) is None:
                key = normalize_column_name(self.source.columns[role])
                available_keys = ", ".join(self.column_keys)[:200]
                raise InputError(f"{self.source} has no column {key!r}, only: {available_keys}.")

    def reject_invalid_rows(
        self, line_numbers: Ints, invalid_mask: Bools, format_message: Callable[[int], object]
    ) -> None:
        """Raise `InputError` for the first row where `invalid_mask` is true."""
        if invalid_mask.any():
            row_index = int(invalid_mask.argmax())
            raise self.build_error(int(line_numbers[row_index]), format_message(row_index))

    def check_similar_column_names(
        self, synonyms_by_role: RoleAliases, known_keys: Collection[str] = ()
    ) -> None:
        """For each missing role, reject a column one edit from its name, and note a synonym."""
        mapped_names = (self.source.schema.column_names | dict(self.source.columns)).values()
        excluded_keys = {*self.ignored_keys, *known_keys, *map(normalize_column_name, mapped_names)}
        keys = [key for key in self.column_keys if key not in excluded_keys]
        for role, synonyms in synonyms_by_role.items():
            if self.find_column_index(role) is not None or role in self.ignored_keys:
                continue
            for key in keys:
                if key[:1] == role[0] and OSA.distance(key, role) == 1:
                    option = build_source_option("columns", {role: key})
                    raise InputError(
                        t"{self.source}: is the column {key!r} the {role}? If so, pass {option}. "
                        t"If not, rename it or pass {Option('ignore', key)}."
                    )
                if key in synonyms:
                    self.add_note(f"if the column {key!r} is the {role}, rename it {role!r}.")

    def add_note(self, text: str | Template) -> None:
        note = Note.from_template(t"In {self.source}, {text}")
        if note not in self.notes:
            self.notes.append(note)

    def report_unused_columns(self, batch: RowBatch, other_names: Sequence[str] = ()) -> None:
        unused_names = [
            name or f"column {index + 1}"
            for index, name in enumerate(self.header)
            if index not in self.used_column_indices
            and (name or mask_nonempty(to_text_array(batch.columns[index])).any())
        ]
        if unused_names or other_names:
            self.add_note(f"not used: {', '.join([*unused_names, *other_names])}.")


def _get_role_names(
    source: Source, aliases: RoleAliases, role: str, applies_schema: bool = True
) -> list[str]:
    """Return the normalized column names that `role` accepts in `source`, by priority."""
    if role in source.columns:
        return [normalize_column_name(source.columns[role])]
    default_names = [role, *aliases.get(role, DEFAULT_ROLE_ALIASES.get(role, ()))]
    schema = source.schema
    if not applies_schema or role not in schema.column_names:
        return default_names
    # A default name is a fallback only if it has no other meaning in the schema.
    reserved_names = set(map(normalize_column_name, schema.column_names.values()))
    if role in schema.features and source.suffix not in JSON_SUFFIXES:  # JSON nests features
        reserved_names.add(role)
    fallback_names = [name for name in default_names if name not in reserved_names]
    schema_name = normalize_column_name(schema.column_names[role])
    if schema_name in map(normalize_column_name, source.columns.values()):
        return fallback_names or default_names  # the caller has given its column another role
    return [schema_name, *fallback_names]


def _find_table(
    source: Source,
    required_roles: RoleAliases,
    find_headerless_start: readers.TableStartFinder | None,
    any_of_roles: Sequence[str],
) -> RawTable:
    """Return the table in the workbook or text file `source`. See `InputTable.open`."""
    roles = any_of_roles or required_roles
    role_names = [_get_role_names(source, required_roles, role) for role in roles]

    def find_header(rows: Sequence[Row]) -> TableStart | None:
        for index, row in enumerate(rows):
            keys = set(map(normalize_column_name, row))
            matches = map(keys.intersection, role_names)
            if any(matches) if any_of_roles else all(matches):
                return TableStart(index)
        return None

    def read_table(find_start: readers.TableStartFinder, delimiters: str) -> RawTable:
        if source.is_text:
            return read_delimited(source, find_start, delimiters)
        from hyperset_core.io.workbook import read_workbook

        return read_workbook(source, find_start)

    if not source.is_text and source.suffix != ".xlsx":
        raise InputError(
            f"{source}: Hyperset reads .jsonl, .csv, .tsv, .parquet and .xlsx, gzipped or not. "
            "If this is a text table, name it .txt, and give it a header row."
        )
    try:
        if not find_headerless_start:
            return read_table(find_header, DELIMITERS)
        with suppress(NoHeaderError):
            return read_table(find_header, DELIMITERS)
        return read_table(lambda r: find_header(r) or find_headerless_start(r), f"{DELIMITERS} ")
    except NoHeaderError as error:
        expected_roles = required_roles or {any_of_roles[0]: ()}
        raise build_missing_header_error(source, expected_roles, error.args) from None


def _find_equal_rows(batch: RowBatch, values: Sequence[str]) -> Ints:
    """Return the indices of the rows of `batch` whose trimmed cells equal `values`."""
    indices = np.arange(len(batch))
    for column, value in zip(batch.columns, values, strict=True):
        if not len(indices):
            break
        cells = column if len(indices) == len(batch) else take_rows(column, indices)
        if value:  # each of several concatenated files may start with a byte order mark
            mask = mask_in_values(to_text_array(cells), [value, f"\ufeff{value}"])
        elif isinstance(cells, list):
            mask = np.array([cell in (None, "") for cell in cells])
        else:
            mask = ~mask_nonempty(to_text_array(cells))
        indices = indices[mask]
    return indices


def build_missing_header_error(
    source: Source, roles: RoleAliases, searched_rows: Sequence[Row]
) -> InputError:
    """Return the error for a `source` in which none of `searched_rows` has all of `roles`."""
    key_rows = (list(filter(None, map(normalize_column_name, row))) for row in searched_rows)
    keys = max(key_rows, key=len, default=[])
    if not keys:
        return InputError(f"{source} is empty.")
    names_by_role = {role: _get_role_names(source, roles, role) for role in roles}
    missing_roles = [role for role, names in names_by_role.items() if set(names).isdisjoint(keys)]
    option = build_source_option("columns", {[*missing_roles, *roles][0]: "NAME"})
    expected = " and ".join(names[0] for names in names_by_role.values())
    expected = f"the columns {expected}" if len(roles) > 1 else f"the column {expected}"
    if source.is_text or source.suffix == ".xlsx":
        expected = f"a header row with {expected} in its first {readers.HEADER_SEARCH_ROWS} rows"
    return InputError(
        t"{source} needs {expected}, and seems to have: {', '.join(keys)[:200]}. Name yours, as in "
        t"{option}."
    )
