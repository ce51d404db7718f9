"""Queries for following the changes to a stored node hypergraph."""

from collections.abc import Iterable

import sqlalchemy as sa

from hyperset_core.data.hypergraph import Node
from hyperset_core.store import tables
from hyperset_core.store.hypergraphs import HypergraphEntry, find_entry
from hyperset_core.store.nodes import read_matching_nodes


def find_node_entry(connection: sa.Connection, uid: str) -> HypergraphEntry | None:
    """Return the entry of the node hypergraph with `uid`, or None if it is not stored."""
    query = sa.select(tables.hypergraphs.c.name).filter_by(uid=uid, kind="nodes")
    name = connection.scalar(query)
    return None if name is None else find_entry(connection, name, "nodes")


def read_node_ids(connection: sa.Connection, entry: HypergraphEntry) -> set[str]:
    """Return the id of every node of `entry`."""
    query = sa.select(tables.nodes.c.name).filter_by(hypergraph_id=entry.key)
    return set(connection.scalars(query))


def read_nodes_by_id(
    connection: sa.Connection, entry: HypergraphEntry, node_ids: Iterable[str]
) -> list[Node]:
    """Return those of `node_ids` that `entry` has, with their features."""
    return list(read_matching_nodes(connection, entry.key, tables.nodes.c.name, node_ids).values())
