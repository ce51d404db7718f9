"""Summaries of the stored hypergraphs, and loading a hypergraph of either type."""

from datetime import datetime
from typing import Annotated, TypedDict

import sqlalchemy as sa
from pydantic import Field

from hyperset_core.data.hypergraph import Hypergraph
from hyperset_core.store import tables
from hyperset_core.store.database import Database
from hyperset_core.store.hypergraphs import (
    HypergraphEntry,
    Snapshot,
    count_records,
    count_rows,
    find_entry,
    read_entries,
)
from hyperset_core.store.nodes import load_nodes
from hyperset_core.store.pairs import load_pairs


class Sizes(TypedDict):
    nodes: int
    edges: int
    hyperedges: Annotated[int, Field(description="A pair is a hyperedge.")]


class Listed(Sizes):
    name: str
    kind: str
    revision: int
    updated_at: datetime
    labels: int


def list_hypergraph_summaries(database: Database, name: str | None = None) -> list[Listed]:
    """Return a summary of every stored hypergraph, or only of the one called `name`."""
    with database.begin_read() as connection:
        entries = [find_entry(connection, name)] if name else read_entries(connection).values()
        return [summarize_hypergraph(connection, entry) for entry in entries]


def summarize_hypergraph(connection: sa.Connection, entry: HypergraphEntry) -> Listed:
    """Return the name, type, revision and element counts of the hypergraph `entry`."""
    label_count = 0
    if entry.kind != "pairs":
        label_count = count_rows(connection, tables.nodes.c.label, entry.key)
    return Listed(
        name=entry.name,
        kind=entry.kind,
        revision=entry.revision,
        updated_at=entry.updated_at,
        **read_sizes(connection, entry),
        labels=label_count,
    )


def read_sizes(connection: sa.Connection, entry: HypergraphEntry) -> Sizes:
    """Return the node, edge and hyperedge counts of `entry`, without a table scan."""
    hyperedge_table = tables.pairs if entry.kind == "pairs" else tables.hyperedges
    return Sizes(
        nodes=count_records(connection, tables.nodes, entry),
        edges=entry.details.get("edges", 0),
        hyperedges=count_records(connection, hyperedge_table, entry),
    )


def has_been_used(database: Database) -> bool:
    """Return whether `database` has any hypergraph or model.

    On Postgres this reads the id sequences, so deleted ones count too.
    """
    query = "SELECT count(*) FROM {}" if database.is_sqlite else "SELECT is_called FROM {}_id_seq"
    with database.begin_read() as connection:
        table_names = tables.hypergraphs.name, tables.models.name
        return any(connection.exec_driver_sql(query.format(name)).scalar() for name in table_names)


def load_graph(database: Database, name: str) -> Snapshot[Hypergraph]:
    """Return the stored hypergraph `name`, of either type, with its catalog entry."""
    with database.begin_read() as connection:
        graph_type = find_entry(connection, name).kind
    load_snapshot = load_pairs if graph_type == "pairs" else load_nodes
    return Snapshot(*load_snapshot(database, name))
