"""Warnings about unknown node ids, with similar known ids."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from hyperset.cli.output import stderr_console

if TYPE_CHECKING:
    from hyperset.api import Model

MAX_SIMILAR_IDS = 3


def warn_unknown_ids(model: Model, response: Mapping[str, Any]) -> None:
    """Print a warning for each id that `response` reports as unknown to `model`."""
    for side in ("left", "right"):
        print_id_suggestions(model, response.get(f"unknown_{side}", ()), side)
    print_id_suggestions(model, response.get("unknown_neighbors", ()), None)
    if response.get("reason") and response["id"] and "unknown_neighbors" not in response:
        print_id_suggestions(model, [response["id"]], None)


def print_id_suggestions(model: Model, node_ids: Iterable[str], side: Any) -> None:
    """For each of `node_ids` that is not a node of `side`, print similar ids or its actual side."""
    for node_id in node_ids:
        matches = model.search(node_id, side=side, k=MAX_SIMILAR_IDS)
        similar_ids = [entry["node"] for entry in matches["nodes"] or matches["similar"]]
        if node_id in similar_ids:
            continue
        hint = f" Did you mean {' or '.join(map(repr, similar_ids))}?" if similar_ids else ""
        for entry in model.search(node_id, k=1)["nodes"]:
            if entry["node"] == node_id:
                hint = f" It is a {entry['side']} node."
        noun = f"{side} node" if side else "node"
        stderr_console.print(f"The model does not know the {noun} {node_id!r}.{hint}")
