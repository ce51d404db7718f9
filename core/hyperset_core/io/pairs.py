"""Reading a pair hypergraph from a wide table, or from one long table for each side."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hyperset_core.data.hypergraph import SIDES, PairHypergraph, Pairs
from hyperset_core.data.ragged import Bools, Floats, Ints, Ragged
from hyperset_core.errors import InputError, Option
from hyperset_core.io.arrow_utils import (
    TextArray,
    decode_dictionary,
    encode_dictionary,
    mask_nonempty,
    match_regex,
    to_text_array,
)
from hyperset_core.io.id_columns import read_encoded_ids, read_ids
from hyperset_core.io.label_columns import (
    is_boolean_column,
    read_booleans,
    read_weights,
    reject_missing_pair_labels,
)
from hyperset_core.io.list_cells import DEFAULT_SEPARATOR
from hyperset_core.io.readers import RowBatch
from hyperset_core.io.set_columns import SetMembers, SetReader, check_set_sizes, read_sets
from hyperset_core.io.source import build_source_option
from hyperset_core.io.table import InputTable, RoleAliases, normalize_column_name
from hyperset_core.io.time_columns import read_times

WIDE_FORMAT_ROLES: RoleAliases = dict.fromkeys(SIDES, ())
LONG_FORMAT_ROLES: RoleAliases = {"record": ()}
OPTIONAL_PAIR_ROLES = "time", "label", "weight"
LABEL_NAME_PATTERN = (
    r"(?:is[_ ]?)?(?:match(?:ed|es)?|positive|relevant|real)|target|y|class|outcome|gold"
)


@dataclass
class PairSummary:
    """Counts of the records that were read and skipped, and of the merged members."""

    records: int = 0
    already_stored: int = 0  # the events that an append skipped
    replaced: int = 0  # the stored events that an upsert deleted
    repeated_members: int = 0
    updated_weights: int = 0
    one_sided: list[str] = field(default_factory=list)  # each one's id, or else its line


class PairReadResult(NamedTuple):
    graph: PairHypergraph
    summary: PairSummary


class _Records(NamedTuple):
    line_numbers: Ints
    ids: list[str | None]
    times: list[str | None]
    labels: Bools
    weights: Floats  # NaN if missing


def read_pair_labels(table: InputTable, batch: RowBatch) -> Bools:
    """Return whether each row of a wide table is a match."""
    reject_missing_pair_labels(table, batch)
    return _parse_labels(table, batch)


def _parse_labels(table: InputTable, batch: RowBatch) -> Bools:
    """Return the `label` column, true if empty. Reject non-matches in a column of another name."""
    table.check_mapped_columns("label")
    table.check_similar_column_names({"label": ()})
    line_numbers = batch.line_numbers
    if table.find_column_index("label") is None:
        mapped_keys = map(normalize_column_name, table.source.columns.values())
        used_keys = {*table.ignored_keys, *mapped_keys}
        for key, column in zip(table.column_keys, batch.columns, strict=True):
            if key in used_keys or not re.fullmatch(LABEL_NAME_PATTERN, key):
                continue
            texts = to_text_array(column)
            if not is_boolean_column(texts):
                continue
            labels = read_booleans(table, key, texts, line_numbers, default=True)
            if not labels.all():
                raise table.build_error(
                    int(line_numbers[labels.argmin()]),
                    t"does the column {key!r} say that this pair is no match? If so, "
                    t"pass {build_source_option('columns', {'label': key})}. If not, rename it.",
                )
    texts = table.get_text_column(batch, "label")
    return read_booleans(table, "label", texts, line_numbers, default=True)


def read_wide_pairs(table: InputTable) -> PairReadResult:
    """Return the pairs of a `table` with one row for each."""
    batch = table.read_all_rows()
    table.check_mapped_columns("id", *OPTIONAL_PAIR_ROLES)
    weights = read_weights(table, batch)
    sides = read_sets([SetReader(table, side) for side in SIDES], batch)
    unique_ids, codes = read_encoded_ids(table, batch, "id")
    ids = decode_dictionary([record_id or None for record_id in unique_ids], codes)
    times = read_times(table, batch)
    records = _Records(batch.line_numbers, ids, times, read_pair_labels(table, batch), weights)
    table.check_similar_column_names({"weight": ("count",)})
    table.report_unused_columns(batch)
    del batch, unique_ids, codes
    side_names = [table.source.columns.get(side, side) for side in SIDES]
    return _build_graph(table, sides, records, side_names)


class _LongTable:
    """One side's table, which has a row for each member of a record."""

    def __init__(self, table: InputTable, side: str) -> None:
        self.table = table
        self.batch = batch = table.read_all_rows()
        self.record_ids = read_ids(table, batch, "record")
        table.reject_invalid_rows(
            batch.line_numbers,
            ~mask_nonempty(self.record_ids),
            lambda _: "the record is empty. Fill it in on every row.",
        )
        column_index = _find_member_column(table, side)
        self.member_key = table.column_keys[column_index]
        table.used_column_indices.add(column_index)
        table.ignored_keys = {*table.ignored_keys, self.member_key}  # it may be named like a role
        self._reader = SetReader(table, side, self._mask_single_members)
        self.members = self._reader.read_members(batch.columns[column_index], batch.line_numbers)

    def _mask_single_members(self, cells: TextArray) -> Bools:
        """Return a mask of the `cells` that are one id: all but lists, if no separator is set."""
        if self.table.source.separator or self._reader.separator != DEFAULT_SEPARATOR:
            return np.zeros(len(cells), bool)
        return ~match_regex(cells, r"^(?:\[.*\]|\{.*\})$")

    def read_optional_columns(self) -> tuple[list[str | None], Floats, Floats]:
        """Return each row's time, label and weight, with None or NaN for an empty cell."""
        table, batch = self.table, self.batch
        has_label = mask_nonempty(table.get_text_column(batch, "label"))
        labels = np.where(has_label, _parse_labels(table, batch), np.nan)
        columns = read_times(table, batch), labels, read_weights(table, batch)
        table.report_unused_columns(batch)
        return columns


def read_long_pairs(left: InputTable, right: InputTable) -> PairReadResult:
    """Return the pairs that joining `left` and `right` on `record` gives."""
    return _build_graph(left, *_join_long_tables(left, right))


def _join_long_tables(
    left: InputTable, right: InputTable
) -> tuple[list[SetMembers], _Records, list[str]]:
    """Return the members of `left` and `right` by record, the records and the side names."""
    long_tables = _LongTable(left, "left"), _LongTable(right, "right")
    for role in OPTIONAL_PAIR_ROLES:
        if right.find_column_index(role) is None:
            left.check_mapped_columns(role)
    ids, record_indices = encode_dictionary(pa.concat_arrays([t.record_ids for t in long_tables]))
    line_numbers = np.concatenate([table.batch.line_numbers for table in long_tables])
    left_row_count = len(long_tables[0].batch)

    def reduce_by_record(role: str, values: Floats) -> Floats:
        """Return the value on which each record's rows agree, or NaN if none has one."""
        rows = np.flatnonzero(~np.isnan(values))
        reduced = np.full(len(ids), np.nan)
        reduced[record_indices[rows[::-1]]] = values[rows[::-1]]
        conflicts = rows[values[rows] != reduced[record_indices[rows]]]
        if len(conflicts):
            raise (left if conflicts[0] < left_row_count else right).build_error(
                line_numbers[conflicts[0]],
                t"the rows of this record differ in their {role}, which is the whole pair's. "
                t"Make them agree, or pass {Option('ignore', role)}.",
            )
        return reduced

    row_times, row_labels, row_weights = zip(
        *(table.read_optional_columns() for table in long_tables), strict=True
    )
    all_times = np.array(row_times[0] + row_times[1], object)
    timed_rows = np.flatnonzero(all_times)[::-1]  # reversed, so that a record's first row wins
    times = np.full(len(ids), None, object)
    times[record_indices[timed_rows]] = all_times[timed_rows]
    labels = reduce_by_record("label", np.concatenate(row_labels))
    weights = reduce_by_record("weight", np.concatenate(row_weights))
    # Dictionary codes are in order of first occurrence, so a new record raises their maximum.
    record_lines = line_numbers[np.diff(np.maximum.accumulate(record_indices), prepend=-1) > 0]
    sides = []
    for side, indices in zip(long_tables, np.split(record_indices, [left_row_count]), strict=True):
        reject_missing_pair_labels(side.table, side.batch, ~np.isnan(labels)[indices])
        sides.append(SetMembers(indices[side.members.row_indices], side.members.ids))
        sizes = np.bincount(sides[-1].row_indices, minlength=len(ids))
        check_set_sizes(side.table, sizes, record_lines)
    if not np.isin(sides[0].row_indices, sides[1].row_indices).any():
        raise InputError(
            f"No record is in both {left.source} and {right.source}. Check their ids agree."
        )
    side_names = [table.member_key for table in long_tables]
    if side_names[0] == side_names[1]:
        side_names = list(SIDES)
    for role, name in zip(SIDES, side_names, strict=True):
        if name not in (*SIDES, "member"):
            left.source.schema.column_names.setdefault(role, name)
    records = _Records(record_lines, list(ids), times.tolist(), labels != 0, weights)
    return sides, records, side_names


def _find_member_column(table: InputTable, side: str) -> int:
    """Return the index of the column `side`, or `member`, or else the only one with no role."""
    table.check_mapped_columns(side, "member")
    for role in (side, "member"):
        if (column_index := table.find_column_index(role)) is not None:
            return column_index
    for roles in (("record", "time"), ("record", *OPTIONAL_PAIR_ROLES)):
        role_indices = set(map(table.find_column_index, roles))
        other_indices = [
            index
            for index, key in enumerate(table.column_keys)
            if key and index not in role_indices and key not in table.ignored_keys
        ]
        if len(other_indices) == 1:
            return other_indices[0]
    raise InputError(
        t"{table.source}: which of {', '.join(table.column_keys)} holds the members? Name it, as "
        t"in {build_source_option('columns', {side: 'NAME'})}."
    )


def _build_graph(
    table: InputTable, sides: list[SetMembers], records: _Records, side_names: list[str]
) -> PairReadResult:
    """Return a graph with one event for each of `records`, except for one-sided records."""
    line_numbers = records.line_numbers
    count = len(line_numbers)
    is_complete = np.all([np.bincount(side.row_indices, minlength=count) > 0 for side in sides], 0)
    if not is_complete.any():
        raise InputError(f"{table.source} holds no pair with a member on each side.")
    summary = PairSummary(count)
    for row in np.flatnonzero(~is_complete):
        summary.one_sided.append(records.ids[row] or f"line {line_numbers[row]}")
    node_names, sets = [], []
    while sides:  # each side's text is released once it is encoded
        keep_mask = is_complete[sides[0].row_indices]
        rows, ids = sides.pop(0).filter_members(keep_mask)
        names, codes = encode_dictionary(ids)
        node_names.append(names)
        sets.append(Ragged.from_entries(rows, codes, count).deduplicate_values())
        summary.repeated_members += len(codes) - len(sets[-1].values)
        del rows, ids, codes
    graph = PairHypergraph(
        (node_names[0], node_names[1]),
        Pairs(*sets),
        records.ids,
        records.times,
        records.labels,
        np.nan_to_num(records.weights, nan=1),
        side_names,
        not np.isnan(records.weights).all(),
    )
    if summary.one_sided:
        graph = graph.take(np.flatnonzero(is_complete))
    return PairReadResult(graph, summary)
