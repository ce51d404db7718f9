"""The canonical text of a cell of a group column, which is equal for equal sets of ids."""

from hyperset_core.data.groups import format_group_ids
from hyperset_core.errors import InputError
from hyperset_core.io.list_cells import DEFAULT_SEPARATOR, parse_list_cell


def parse_group_cell(cell: str | float, separator: str | None, name: str) -> str:
    """Return the stored text of the sorted ids in `cell`, or "" if it is null.

    `separator` is that of the group column `name`, which an `InputError` names.
    """
    try:
        group_ids = parse_list_cell(cell, separator or DEFAULT_SEPARATOR)
    except InputError as error:
        raise InputError(t"features.{name}: {error}") from None
    return "" if group_ids is None else format_group_ids(sorted(group_ids), separator)
