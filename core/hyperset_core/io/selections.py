"""Reading the records to delete from a table, by the stored hypergraph's schema."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from hyperset_core.data.hypergraph import SIDES
from hyperset_core.data.times import parse_exact_time
from hyperset_core.errors import InputError, Option
from hyperset_core.io.arrow_utils import mask_nonempty
from hyperset_core.io.edge_lists import EDGE_ROLES, infer_endpoint_columns, open_edge_table
from hyperset_core.io.graph_builder import HYPEREDGE_ROLES
from hyperset_core.io.id_columns import read_ids, validate_json_column
from hyperset_core.io.label_columns import read_booleans
from hyperset_core.io.nodes import JSON_IDS_ADAPTER, read_node_ids, reject_empty_cells
from hyperset_core.io.readers import RowBatch
from hyperset_core.io.set_columns import SetReader, read_sets
from hyperset_core.io.source import Source, build_source_option
from hyperset_core.io.table import InputTable, normalize_column_name
from hyperset_core.io.time_columns import read_times
from hyperset_core.options import DeletionTarget
from hyperset_core.store.database import Database
from hyperset_core.store.hypergraphs import HypergraphEntry, check_graph_type
from hyperset_core.store.nodes import find_stored_ids
from hyperset_core.store.selectors import EdgeSelector, HyperedgeSelector, PairSelector, Selection

# `id` is not among these, so that a frame's row numbers are never taken as ids to delete.
LINK_ROLE_ALIASES = {**EDGE_ROLES, **HYPEREDGE_ROLES}
KEY_ROLES: dict[DeletionTarget, list[tuple[str, ...]]] = {
    DeletionTarget.PAIRS: [("id",), ("record",), SIDES],
    DeletionTarget.NODES: [("id",)],
    DeletionTarget.LABELS: [("id",)],
    DeletionTarget.EDGES: [("source", "target")],
    DeletionTarget.HYPEREDGES: [("hyperedge",), ("node",)],
}  # a table needs all the roles of any one tuple


def read_selection(
    database: Database,
    entry: HypergraphEntry,
    source: Source,
    target: DeletionTarget | None,
    ignored_columns: Collection[str] = (),
) -> Selection:
    """Return the records of `entry` that `source` lists. If `target` is None, it is inferred."""
    source = replace(source, schema=entry.schema)
    if target:
        check_graph_type(entry, "pairs" if target == DeletionTarget.PAIRS else "nodes")
    if entry.kind == "pairs":
        target = DeletionTarget.PAIRS
        table = InputTable.open(source, {}, any_of_roles=("id", "record", *SIDES))
    elif target == DeletionTarget.EDGES:
        table = open_edge_table(source, partial(find_stored_ids, database, entry.key))
    else:
        table = InputTable.open(source, LINK_ROLE_ALIASES, any_of_roles=("id", *LINK_ROLE_ALIASES))
    table.ignored_keys = set(map(normalize_column_name, ignored_columns))
    batch = table.read_all_rows()
    if not len(batch):
        return Selection()
    table.check_mapped_columns(*source.columns)
    if target == DeletionTarget.EDGES:
        infer_endpoint_columns(table)
    target = target or _infer_target(table, entry)
    return Selection(**{target.value: read_selectors(table, batch, target)})


def read_selectors(table: InputTable, batch: RowBatch, target: DeletionTarget) -> list[Any]:
    """Return a selector of `target` for each row of `batch`: for a node or a label, its id."""
    if not any(_has_columns(table, roles) for roles in KEY_ROLES[target]):
        expected = ", or ".join(" and ".join(roles) for roles in KEY_ROLES[target])
        raise _build_missing_column_error(table, expected, KEY_ROLES[target][0][0])
    match target:
        case DeletionTarget.PAIRS:
            return _read_pair_selectors(table, batch)
        case DeletionTarget.EDGES:
            return _read_edge_selectors(table, batch)
        case DeletionTarget.HYPEREDGES:
            return _read_hyperedge_selectors(table, batch)
        case _:
            return list(read_node_ids(table, batch).to_pylist())


def _infer_target(table: InputTable, entry: HypergraphEntry) -> DeletionTarget:
    """Return what the columns of `table` identify in `entry`. Raise if that is ambiguous."""
    id_index = table.find_column_index("id")
    link_indices = {table.find_column_index(role) for role in HYPEREDGE_ROLES}
    has_member_lists = "nodes" in table.column_keys and "nodes" not in entry.schema.features
    targets = []
    if id_index is not None and not has_member_lists:
        targets.append(DeletionTarget.NODES)
    if _has_columns(table, list(EDGE_ROLES)):
        targets.append(DeletionTarget.EDGES)
    if link_indices - {None, id_index}:
        targets.append(DeletionTarget.HYPEREDGES)
    if not targets:
        raise _build_missing_column_error(table, "id, or source and target, or hyperedge", "id")
    if len(targets) > 1:
        first, second = (target.value for target in targets[:2])
        raise InputError(
            t"{table.source} has the columns of both {first} and {second}. Pass "
            t"{Option('record_type', first)} or {Option('record_type', second)}."
        )
    return targets[0]


def _has_columns(table: InputTable, roles: Sequence[str]) -> bool:
    return all(table.find_column_index(role) is not None for role in roles)


def _build_missing_column_error(table: InputTable, expected: str, role: str) -> InputError:
    return InputError(
        t"{table.source} needs the columns {expected}, and has: "
        t"{', '.join(table.column_keys)[:200]}. Name yours, as in "
        t"{build_source_option('columns', {role: 'NAME'})}."
    )


def _read_pair_selectors(table: InputTable, batch: RowBatch) -> list[PairSelector]:
    """Return the id, sets, time and label of each row of `batch`, with None for an empty cell."""
    id_role = "id" if _has_columns(table, ["id"]) else "record"
    missing_sides = [side for side in SIDES if not _has_columns(table, [side])]
    if id_role == "id" and len(missing_sides) == 1:  # a table of `record` and member has one side
        raise InputError(
            f"{table.source} has only one side of its pairs. Add {missing_sides[0]}, or remove "
            "the other side to delete by id."
        )
    event_ids = _read_optional_ids(table, batch, id_role)
    member_lists = _read_optional_sets(table, batch, SIDES)
    label_texts = table.get_text_column(batch, "label")
    labels = read_booleans(table, "label", label_texts, batch.line_numbers, default=True)
    has_label = mask_nonempty(label_texts)
    selectors = []
    for row, time in enumerate(read_times(table, batch)):
        sets = member_lists[row]
        if not all(sets) and (any(sets) or not event_ids[row]):
            raise table.build_error(
                int(batch.line_numbers[row]),
                "a pair needs an id, or both left and right. Complete the record, or remove it.",
            )
        label = bool(labels[row]) if has_label[row] else None
        exact_time = parse_exact_time(time, date_order=None)  # `read_times` returns ISO dates
        selectors.append(
            PairSelector(event_ids[row], sets if all(sets) else None, exact_time, label)
        )
    return selectors


def _read_edge_selectors(table: InputTable, batch: RowBatch) -> list[EdgeSelector]:
    endpoint_columns = []
    for role in EDGE_ROLES:
        validate_json_column(table, batch, role, JSON_IDS_ADAPTER)
        node_ids = read_ids(table, batch, role)
        reject_empty_cells(table, batch, role, node_ids)
        endpoint_columns.append(node_ids.to_pylist())
    return list(map(EdgeSelector, *endpoint_columns, _read_types(table, batch), strict=True))


def _read_hyperedge_selectors(table: InputTable, batch: RowBatch) -> list[HyperedgeSelector]:
    """Return the id of each row of `batch`, or its members and type if it has none."""
    hyperedge_ids = _read_optional_ids(table, batch, "hyperedge")
    selectors = [HyperedgeSelector(name, (), None) for name in hyperedge_ids if name]
    unnamed_rows = batch.take_rows(np.flatnonzero([not name for name in hyperedge_ids]))
    member_lists = _read_optional_sets(table, unnamed_rows, ["node"])
    for row, type_name in enumerate(_read_types(table, unnamed_rows)):
        [members] = member_lists[row]
        if not members:
            raise table.build_error(
                int(unnamed_rows.line_numbers[row]),
                "a hyperedge needs an id or its nodes. Complete the record, or remove it.",
            )
        selectors.append(HyperedgeSelector(None, members, type_name))
    return selectors


def _read_types(table: InputTable, batch: RowBatch) -> list[str | None]:
    """Return the `type` column, with "" for an untyped row. With no such column, all are None."""
    if not _has_columns(table, ["type"]):
        return [None] * len(batch)
    return list(read_ids(table, batch, "type").to_pylist())


def _read_optional_ids(table: InputTable, batch: RowBatch, role: str) -> list[str | None]:
    if not _has_columns(table, [role]):
        return [None] * len(batch)
    return [record_id or None for record_id in read_ids(table, batch, role).to_pylist()]


def _read_optional_sets(
    table: InputTable, batch: RowBatch, roles: Sequence[str]
) -> list[Sequence[list[str]]]:
    """Return, for each row of `batch`, its members for each of `roles`. Missing ones are empty."""
    member_lists: list[Sequence[list[str]]] = [[[] for _ in roles]] * len(batch)
    if not _has_columns(table, roles):
        return member_lists
    rows = np.arange(len(batch))
    if table.is_json:  # `read_sets` rejects a JSON record that lacks the field
        cells_by_row = zip(*(table.get_column(batch, role) for role in roles), strict=True)
        rows = np.flatnonzero([any(cell is not None for cell in cells) for cells in cells_by_row])
    if len(rows):
        columns = read_sets([SetReader(table, role) for role in roles], batch.take_rows(rows))
        grouped_columns = (column.group_by_row(len(rows)) for column in columns)
        for row, *sets in zip(rows.tolist(), *grouped_columns, strict=True):
            member_lists[row] = sets
    return member_lists
