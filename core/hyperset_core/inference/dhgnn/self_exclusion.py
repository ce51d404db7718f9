"""Encoding of a changed node without its own row in the tables, which may hold its label."""

from dataclasses import replace

import numpy as np

from hyperset_core.data.hypergraph import LinkedNode
from hyperset_core.data.ragged import Arrays
from hyperset_core.inference.dhgnn.new_nodes import (
    MAX_HYPEREDGE_MEMBERS,
    HyperedgeMembership,
    NewNode,
    NewNodeEncoder,
)
from hyperset_core.inference.dhgnn.timeline import Timeline


def has_member_tables(arrays: Arrays) -> bool:
    """Return whether a bundle's `arrays` list the members of its hyperedges. Format 1 does not."""
    return "memberships" in arrays


def encode_changed_node(
    encoder: NewNodeEncoder, arrays: Arrays, row: int, node: LinkedNode
) -> NewNode:
    """Return `node`, the current data of the node at `row`, with no link that reads `row`.

    Without `has_member_tables(arrays)`, `node` must list the members of each of its hyperedges.
    """
    node_id = encoder.nodes.names[row]
    listed_hyperedges = [
        [member for member in entry if member != node_id] if isinstance(entry, list) else entry
        for entry in node.hyperedges
    ]
    new_node = encoder.encode_node(node_id, replace(node, hyperedges=listed_hyperedges))
    new_node.neighbors = [link for link in new_node.neighbors if link.row != row]
    timeline = encoder.timeline
    if not has_member_tables(arrays):
        return new_node
    if timeline is not None and new_node.time <= timeline.get_time(row):
        return new_node  # it reads only strictly earlier members

    start, stop = arrays["memberships_starts"][row : row + 2]
    containing_rows = set(arrays["memberships"][start:stop].tolist())
    current_rows = {entry.row for entry in new_node.hyperedges}
    if timeline is None:
        replacements = [
            entry for entry in encoder.copy_memberships(row) if entry.row in current_rows
        ]
    else:
        replacements = [
            _list_earlier_members(encoder, arrays, timeline, hyperedge_row, row, new_node.time)
            for hyperedge_row in containing_rows & current_rows
        ]
    new_node.hyperedges = sorted(
        [entry for entry in new_node.hyperedges if entry.row not in containing_rows]
        + [entry for entry in replacements if entry.members]
    )
    return new_node


def _list_earlier_members(
    encoder: NewNodeEncoder,
    arrays: Arrays,
    timeline: Timeline,
    hyperedge_row: int,
    excluded_row: int,
    time: float,
) -> HyperedgeMembership:
    """Return `hyperedge_row` as a list of its latest members before `time`, less `excluded_row`."""
    start, stop = arrays["members_starts"][hyperedge_row : hyperedge_row + 2]
    member_rows = arrays["members"][start:stop]  # in time order
    is_earlier = timeline.ranks[member_rows] < timeline.compute_ranks(np.array([time]))
    earlier_rows = member_rows[is_earlier & (member_rows != excluded_row)]
    latest_rows = sorted(earlier_rows[-MAX_HYPEREDGE_MEMBERS:].tolist())
    relation = encoder.get_stored_relation(hyperedge_row)
    return HyperedgeMembership(len(latest_rows), -1, latest_rows, relation)
