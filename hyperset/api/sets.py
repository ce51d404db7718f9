"""Lists of sets, such as candidates, from lists, frames or files."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, TypeAdapter

from hyperset.arguments import FileInput, FrameLike, NodeId, NodeSet
from hyperset.inputs import is_table, to_source
from hyperset_core.data.hypergraph import SIDES
from hyperset_core.data.ids import RawSet
from hyperset_core.data.schema import TableSchema
from hyperset_core.errors import InputError
from hyperset_core.inference.requests import parse_request
from hyperset_core.io.python_values import serialize_json
from hyperset_core.io.source import Source

if TYPE_CHECKING:
    from hyperset_core.io.set_lists import SetList

type Sets = Iterable[NodeSet | NodeId] | FrameLike | FileInput
type Nodes = NodeSet | FrameLike | FileInput


def to_set_list(
    data: Any,
    name: str,
    side: str | None,
    read_options: Mapping[str, Any],
    role: str = "candidates",
    schema: TableSchema | None = None,
) -> SetList:
    """Return the sets in `data`, which is the argument `name`.

    A table supplies its column `role`, or else `side`, which is read by the model's `schema`.
    In a list, an id is a set of one node.
    """
    from hyperset_core.io.set_lists import SetList, read_set_list

    source = data if isinstance(data, Source) else Source(data)
    if hasattr(source.location, "to_frame"):  # one column of a frame
        data = replace(source, location=source.location.to_frame(name=role))
        read_options = {**read_options, "columns": {}}
    if isinstance(data, str) and not read_options.get("database") and "." not in data:
        raise InputError(f"{name}: Give a list of ids, as in [{data!r}], a frame or a file.")
    if is_table(data):
        schema = schema.model_copy(deep=True) if schema else TableSchema()
        source = replace(to_source(data, name, read_options), schema=schema)
        return read_set_list(source, role, [side] if side else SIDES)
    body = serialize_json({name: _to_member_lists(data, name)})
    return SetList(parse_request(_create_set_list_adapter(), body)[name])


def to_node_list(
    data: Any,
    name: str,
    side: str | None,
    read_options: Mapping[str, Any],
    schema: TableSchema | None = None,
) -> Sequence[Any] | None:
    """Return the distinct members in the column `name` of `data`, if that is a table.

    Any other `data` is returned unchanged, to be validated with the request.
    """
    if not is_table(data) and not hasattr(data, "to_frame"):
        return data
    sets = to_set_list(data, name, side, read_options, name, schema).sets
    return list(dict.fromkeys(member for members in sets for member in members))


def _to_member_lists(sets: Any, name: str) -> list[Any]:
    if hasattr(sets, "to_pylist"):
        sets = sets.to_pylist()
    if isinstance(sets, Mapping) or not isinstance(sets, Iterable):
        raise InputError(f"{name}: Give a list of sets, a frame or a file.")
    return [_to_members(set_or_id, name) for set_or_id in sets]


def _to_members(set_or_id: Any, name: str) -> Any:
    """Return a set unchanged, and an id as a list of one member."""
    if isinstance(set_or_id, str):
        if "|" in set_or_id:  # ambiguous, as a frame's cell would be split there
            raise InputError(
                f"{name}: Give {set_or_id.split('|')} for a set, or {[set_or_id]} for one id."
            )
        return [set_or_id]
    return set_or_id if isinstance(set_or_id, Iterable) else [set_or_id]


@cache
def _create_set_list_adapter() -> TypeAdapter[Any]:
    return TypeAdapter(dict[str, Annotated[list[RawSet], Field(fail_fast=True)]])
