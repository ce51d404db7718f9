"""Parsing the sets and nodes that are typed on the command line."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hyperset_core.errors import InputError

if TYPE_CHECKING:
    from hyperset.api import Model


def parse_pair_options(
    model: Model, left: list[str] | None, right: list[str] | None
) -> dict[str, Any]:
    """Return the members of `--left` and `--right` by side, with None for an omitted option."""
    return {
        "left": left and parse_members(model, "left", left),
        "right": right and parse_members(model, "right", right),
    }


def parse_members(model: Model, side: Any, texts: list[str]) -> list[str]:
    """Return the ids in `texts`. Each is split at `|`, unless it is itself an id of `side`."""
    members = []
    for text in texts:
        if "|" in text and _is_known_id(model, side, text):
            members.append(text)
        else:
            members += [member for member in text.split("|") if member.strip()]
    return members


def parse_node_query(text: str) -> Any:
    """Return the `--node` value `text` as a dict if it starts with a brace, or else as an id."""
    try:
        return json.loads(text) if text.startswith("{") else text
    except ValueError as error:
        raise InputError(f"--node starts with {{ and is not JSON: {error}.") from None


def check_query_options(queries: str | None, output: Path | None, inline_query: object) -> None:
    """Raise `InputError` unless `queries` and `output` come together, without `inline_query`."""
    if bool(queries) != bool(output) or (queries and inline_query):
        raise InputError("Give --queries and --output, or else --left or --right.")


def select_inline_or_file(
    name: str, inline_value: Any, file: str | None, create_source: Callable[[str], Any]
) -> Any:
    """Return the source of `file`, or else `inline_value`. The option `name` cannot have both."""
    if inline_value and file:
        raise InputError(f"Give --{name} or --{name}-file, not both.")
    return create_source(file) if file else inline_value


def _is_known_id(model: Model, side: Any, text: str) -> bool:
    return any(entry["node"] == text for entry in model.search(text, side=side)["nodes"])
