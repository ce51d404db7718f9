"""Finding the endpoint columns of an edge table with any header, or with none."""

from collections.abc import Callable, Sequence

from hyperset_core.data.ids import format_scalar, normalize_id, strip_point_zero
from hyperset_core.io.delimited import COMMENT_PREFIXES
from hyperset_core.io.nodes import INDEX_COLUMN_PREFIXES
from hyperset_core.io.readers import Row, TableStart
from hyperset_core.io.source import Source
from hyperset_core.io.table import InputTable, RoleAliases

EDGE_ROLES: RoleAliases = {
    "source": ("src", "from", "_start", ":start_id", "source_id", "from_id", "node1", "node_1"),
    "target": ("dst", "to", "_end", ":end_id", "target_id", "to_id", "node2", "node_2"),
}

type KnownIdLookup = Callable[[set[str]], set[str]]  # returns the subset that are node ids


def open_edge_table(source: Source, find_known_ids: KnownIdLookup) -> InputTable:
    return InputTable.open(source, EDGE_ROLES, lambda rows: _find_first_edge(rows, find_known_ids))


def infer_endpoint_columns(table: InputTable) -> None:
    """Assign missing endpoints to the first two headerless columns, or the only two unused ones."""
    endpoint_indices = list(map(table.find_column_index, EDGE_ROLES))
    if None not in endpoint_indices or EDGE_ROLES.keys() & table.source.columns:
        return
    attribute_indices = {table.find_column_index("weight"), table.find_column_index("type")}
    keys = [
        key
        for index, key in enumerate(table.column_keys)
        if key
        and index not in attribute_indices
        and key not in table.ignored_keys
        and not key.startswith(INDEX_COLUMN_PREFIXES)
    ]
    is_headerless = keys[:2] == ["1", "2"]
    if len(keys) != 2 and not is_headerless:
        return
    first_index, second_index = map(table.column_keys.index, keys[:2])
    if endpoint_indices[0] == second_index or endpoint_indices[1] == first_index:
        keys.reverse()
    table.assign_role("source", keys[0])
    table.assign_role("target", keys[1])
    if not is_headerless:
        table.add_note(f"the columns {keys[0]!r} and {keys[1]!r} are taken as source and target.")


def _find_first_edge(rows: Sequence[Row], find_known_ids: KnownIdLookup) -> TableStart | None:
    """Return the first of `rows` with a known node id, or an earlier header of the same width."""
    ids_by_row = [
        [text for cell in row if (text := strip_point_zero(normalize_id(format_scalar(cell))))]
        for row in rows
    ]
    known_ids = find_known_ids({text for ids in ids_by_row for text in ids[:3]})
    first_index_by_width: dict[int, int] = {}
    for index, ids in enumerate(ids_by_row):
        if len(ids) < 2 or (ids[0] not in known_ids and ids[0].startswith(COMMENT_PREFIXES)):
            continue
        if list(map(format_scalar, rows[index])) == ["", "0", "1"]:  # pandas' default header
            return TableStart(index)
        first_index = first_index_by_width.setdefault(len(rows[index]), index)
        if known_ids.intersection(ids[:2]):
            # An earlier row of integers is an edge between unknown nodes, and is rejected as one.
            is_numeric = ids_by_row[first_index][0].isdigit() and ids[0].isdigit()
            return TableStart(first_index, first_index < index and not is_numeric, True)
    return None
