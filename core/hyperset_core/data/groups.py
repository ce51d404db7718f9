"""Group columns: feature columns in which each value is a hyperedge.

The hyperedges are derived from the features and never stored, so a corrected node changes groups.
"""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hyperset_core.data.hypergraph import NodeHypergraph
from hyperset_core.data.ragged import Ragged

# An id that would be read back as a list, as joined ids or as a null.
AMBIGUOUS_ID_PATTERN = re.compile(r"^[\[{]|^\w*\(.*\)$|\||^\\N$", re.DOTALL)


def format_group_ids(group_ids: Sequence[str], separator: str | None = None) -> str:
    """Return the stored text of a cell with `group_ids`: its only id, or else a JSON array.

    An id that has the column's `separator` is in an array too, so that it is never split.
    """
    if len(group_ids) == 1:
        [group_id] = group_ids
        if not (AMBIGUOUS_ID_PATTERN.search(group_id) or (separator and separator in group_id)):
            return group_id
    return json.dumps(list(group_ids), ensure_ascii=False)


def parse_group_ids(text: str) -> list[str]:
    """Return the ids in `text`, which is a result of `format_group_ids`."""
    return json.loads(text) if text.startswith("[") else [text]


def to_raw_group_cell(text: str) -> str | list[str]:
    """Return the stored `text` as a JSON value: its only id, or else the list of its ids."""
    return parse_group_ids(text) if text.startswith("[") else text


def format_group_name(column: str, group_id: str) -> str:
    """Return the id of the hyperedge of the nodes that have `group_id` in `column`."""
    return f"{column}={group_id}"


def add_group_hyperedges(graph: NodeHypergraph) -> NodeHypergraph:
    """Return `graph` with a hyperedge for each id in each group column, typed by that column."""
    columns = graph.schema.group_columns
    if not columns:
        return graph
    type_names = list(dict.fromkeys([*graph.hyperedge_type_names, *columns]))
    names: list[str | None] = []
    member_rows: list[list[int]] = []
    types: list[int] = []
    for column in columns:
        rows_by_id = defaultdict[str, list[int]](list)
        for row, node in enumerate(graph.nodes):
            if column in node.features:
                for group_id in dict.fromkeys(parse_group_ids(str(node.features[column]))):
                    rows_by_id[group_id].append(row)
        names += (format_group_name(column, group_id) for group_id in rows_by_id)
        member_rows += rows_by_id.values()
        types += [type_names.index(column)] * len(rows_by_id)
    return replace(
        graph,
        hyperedges=graph.hyperedges.concat(Ragged.from_rows(member_rows)),
        hyperedge_names=[*graph.hyperedge_names, *names],
        hyperedge_types=np.append(graph.resolved_hyperedge_types, np.array(types, np.int64)),
        hyperedge_type_names=type_names,
    )
