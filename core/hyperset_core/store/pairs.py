"""Loading hypergraphs of pairs."""

from itertools import compress

import numpy as np

from hyperset_core.data.hypergraph import PairHypergraph, Pairs
from hyperset_core.data.ragged import Ragged
from hyperset_core.store import tables
from hyperset_core.store.database import Database
from hyperset_core.store.hypergraphs import (
    Snapshot,
    convert_numbers_to_indices,
    find_entry,
    read_columns,
)


def load_pairs(database: Database, name: str) -> Snapshot[PairHypergraph]:
    """Return the stored pair hypergraph `name`, with its catalog entry."""
    with database.begin_read() as connection:
        entry = find_entry(connection, name, "pairs")
        node_numbers, node_names, node_sides = read_columns(
            connection, tables.nodes, entry.key, "number", "name", "side"
        )
        column_names = "name", "time", "members", "label", "weight", "revision"
        ids, times, packed_members, labels, weights, revisions = read_columns(
            connection, tables.pairs, entry.key, *column_names
        )
    # The store numbers the nodes of both sides together, and `Pairs` indexes each side separately.
    stored_members = Ragged.from_packed_rows(packed_members)
    node_indices = convert_numbers_to_indices(stored_members.values, node_numbers)
    is_left_node = np.array(node_sides, str) == "left"
    index_in_side = np.where(is_left_node, is_left_node.cumsum(), (~is_left_node).cumsum()) - 1
    members = Ragged(stored_members.offsets, index_in_side[node_indices])
    is_left_member = is_left_node[node_indices]
    graph = PairHypergraph(
        node_names=(
            list(compress(node_names, is_left_node)),
            list(compress(node_names, ~is_left_node)),
        ),
        pairs=Pairs(members.filter_values(is_left_member), members.filter_values(~is_left_member)),
        ids=ids,
        times=times,
        labels=np.array(labels, bool),
        weights=np.array(weights, float),
        side_names=entry.details["sides"],
        schema=entry.schema,
        revisions=np.array(revisions, np.int64),
    )
    return Snapshot(graph, entry)
