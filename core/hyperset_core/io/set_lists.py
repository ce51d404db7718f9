"""Reading a table that lists sets, such as the candidates for a ranking."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from hyperset_core.errors import InputError
from hyperset_core.io.id_columns import inherit_id_schema, read_ids
from hyperset_core.io.set_columns import SetReader, read_sets
from hyperset_core.io.source import Source, build_source_option
from hyperset_core.io.table import InputTable, build_missing_header_error

MEMBER_ROLES = "member", "node", "id"


class SetList(NamedTuple):
    sets: list[list[Any]]
    ids: list[str] | None = None  # if the table has an id for each set


def read_set_list(source: Source, role: str, sides: Sequence[str]) -> SetList:
    """Return the sets in the column `role`, or else one of `sides`, or else of single nodes."""
    accepted_roles = role, *sides, *MEMBER_ROLES
    table = InputTable.open(source, {}, any_of_roles=accepted_roles)
    batch = table.read_all_rows()
    table.check_mapped_columns(role)
    present_roles = [name for name in accepted_roles if table.find_column_index(name) is not None]
    if len(sides) > 1 and present_roles[:2] == list(sides):
        raise InputError(
            t"{source} has both sides. Say which to read, as in "
            t"{build_source_option('columns', {role: sides[-1]})}."
        )
    if present_roles:
        role = present_roles[0]
    elif source.is_in_memory and len(table.column_keys) == 1:
        table.assign_role(role, table.column_keys[0])
    else:
        raise build_missing_header_error(source, {role: ()}, [table.header])
    if role not in sides:
        inherit_id_schema(source.schema, role, sides)
    if role == "node":  # which takes its spelling from the role `id`
        inherit_id_schema(source.schema, "id", sides)
    if table.is_json:  # a single node need not be in a list
        column_index = table.find_column_index(role) or 0
        batch.columns[column_index] = [
            cell if cell is None or isinstance(cell, list) else [cell]
            for cell in batch.columns[column_index]
        ]
    sets = read_sets([SetReader(table, role)], batch)[0].group_by_row(len(batch))
    if [] in sets:
        line_number = batch.line_numbers[sets.index([])]
        raise table.build_error(line_number, "this is empty. Fill it in, or delete it.")
    if source.is_in_memory and len(sets) < len(source.location):  # the indices would be shifted
        raise InputError(f"{source} has an empty row. Fill it in, or delete it.")
    has_ids = role != "id" and table.find_column_index("id") is not None
    return SetList(sets, read_ids(table, batch, "id").to_pylist() if has_ids else None)
