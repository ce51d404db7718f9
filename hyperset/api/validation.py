"""Validating the arguments of the models' methods, by the same rules as HTTP requests."""

from collections.abc import Iterable, Mapping
from itertools import batched
from typing import Any

from hyperset.arguments import Record
from hyperset.inputs import READ_OPTION_NAMES, check_keywords, is_frame_input, is_table, to_source
from hyperset_core.data.hypergraph import SIDES, Side
from hyperset_core.errors import InputError
from hyperset_core.inference.requests import MAX_BATCH_SIZE
from hyperset_core.io.python_values import serialize_json
from hyperset_core.io.source import Source
from hyperset_core.operations import OPERATIONS, Operation


def parse_request(operation: Operation, fields: Record) -> Any:
    """Return `fields` as a request of `operation`, with no limit on the length of a batch.

    They pass through JSON, so that NumPy arrays are accepted and the rules are exactly HTTP's.
    """
    batch_field = operation.batch_field
    if batch_field is None or not _is_item_list(fields.get(batch_field)):
        return operation.parse_request(serialize_json(fields))
    parsed_items: list[Any] = []
    for items in batched(fields[batch_field], MAX_BATCH_SIZE, strict=False):
        try:
            request = operation.parse_request(serialize_json({**fields, batch_field: list(items)}))
        except InputError as error:
            prefix = f"Counting from item {len(parsed_items):,}: " if parsed_items else ""
            raise InputError(t"{prefix}{error}") from None
        parsed_items += request[batch_field]
    return {**fields, batch_field: parsed_items}


def validate_k(k: int) -> int:
    """Return `k` as an int, or raise `InputError` if it is not a valid result count."""
    return parse_request(OPERATIONS["audit"], {"k": k})["k"]


def check_prior(prior: float | None) -> None:
    """Raise `InputError` unless `prior` is None or strictly between 0 and 1."""
    parse_request(OPERATIONS["rank_sets"], {"prior": prior})


def get_side_index(side: Side) -> int:
    """Return 0 for "left" and 1 for "right", or raise `InputError`."""
    if side not in SIDES:
        raise InputError(f"side should be left or right, got {side!r}.")
    return SIDES.index(side)


def to_table_source(data: Any, name: str, read_options: Mapping[str, Any]) -> Source:
    """Return the argument `name`, whose value is `data`, as a source with `read_options`."""
    check_keywords(read_options, READ_OPTION_NAMES)
    return to_source(data, name, read_options)


def check_list_argument(
    data: object, name: str, read_options: Mapping[str, Any], file_method: str = ""
) -> None:
    """Raise `InputError` unless `data`, the argument `name`, is a list and has no `read_options`.

    `file_method` names the method that takes a file instead.
    """
    if not _is_item_list(data):
        hint = f" For a file, use {file_method}." if file_method else ""
        raise InputError(f"{name}: Give a frame or a list.{hint}")
    check_keywords(read_options, READ_OPTION_NAMES)
    if read_options:
        raise InputError(f"{min(read_options)} says how to read a frame, and {name} is not one.")


def check_query_frame(queries: Any, left: Any, right: Any, file_method: str) -> None:
    """Raise `InputError` unless `queries` is a frame, and `left` and `right` are both None."""
    if not is_frame_input(queries) or left is not None or right is not None:
        raise InputError(
            f"Give a frame of queries, or one as left or right. For a file, use {file_method}."
        )


def _is_item_list(data: object) -> bool:
    return isinstance(data, Iterable) and not isinstance(data, Mapping) and not is_table(data)
