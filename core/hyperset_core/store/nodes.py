"""Loading of node hypergraphs, lookup of individual nodes, and serialization of node rows."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import sqlalchemy as sa
from pydantic_core import from_json, to_json

from hyperset_core.data.hypergraph import (
    EdgeAttributes,
    Feature,
    LinkedNode,
    Node,
    NodeHypergraph,
    Vector,
)
from hyperset_core.errors import NotFoundError
from hyperset_core.options import ColumnType
from hyperset_core.store import tables
from hyperset_core.store.database import Database
from hyperset_core.store.hypergraphs import (
    HypergraphEntry,
    Snapshot,
    convert_numbers_to_indices,
    find_entry,
    get_hyperedge_type_names,
    read_columns,
    read_members,
    read_numeric_columns,
    select_rows_in,
)


def load_nodes(database: Database, name: str) -> Snapshot[NodeHypergraph]:
    """Return the stored node hypergraph `name`, with its catalog entry."""
    with database.begin_read() as connection:
        entry = find_entry(connection, name, "nodes")
        details = entry.details
        column_names = "revision", "label_revision", "name", "label", "split", "raw_features"
        node_numbers, revisions, label_revisions, *columns = read_columns(
            connection, tables.nodes, entry.key, "number", *column_names
        )
        nodes = [
            Node(node_name, label, split, _parse_raw_features(features_json))
            for node_name, label, split, features_json in zip(*columns, strict=True)
        ]
        vector_query = _build_vector_query(entry.key).execution_options(yield_per=10_000)
        _add_vectors(dict(zip(node_numbers, nodes, strict=True)), connection.execute(vector_query))

        edges = read_numeric_columns(connection, tables.edges, entry.key, "source", "target")
        edges = convert_numbers_to_indices(edges, node_numbers)
        edge_types = np.zeros(len(edges))
        edge_weights = np.ones(len(edges))
        if details["weighted"] or any(details["edge_types"]):
            edge_types, edge_weights = read_numeric_columns(
                connection, tables.edges, entry.key, "type", "weight", dtype=float
            ).T
        hyperedge_numbers, hyperedge_names, hyperedge_types = read_columns(
            connection, tables.hyperedges, entry.key, "number", "name", "type"
        )
        hyperedges = read_members(connection, entry.key, hyperedge_numbers, node_numbers)
    column_types = {column: ColumnType(type_name) for column, type_name in details["kinds"].items()}
    edge_attributes = EdgeAttributes(
        edge_weights, edge_types.astype(np.int64), details["edge_types"], details["directed"]
    )
    graph = NodeHypergraph(
        nodes,
        edges,
        hyperedges,
        hyperedge_names,
        column_types,
        edge_attributes,
        entry.schema,
        np.array(hyperedge_types, np.int64),
        get_hyperedge_type_names(details),
        np.array(revisions, np.int64),
        np.array(label_revisions, np.int64),
    )
    return Snapshot(graph, entry)


def find_changed_nodes(
    connection: sa.Connection, entry: HypergraphEntry, since_revision: int
) -> dict[str, int]:
    """Return the revision, by id, of each node of `entry` written after `since_revision`.

    These are the nodes that were added, or whose features or links changed. The query is indexed.
    """
    query = sa.select(*tables.nodes.c["name", "revision"]).filter_by(hypergraph_id=entry.key)
    rows = connection.execute(query.where(tables.nodes.c.revision > since_revision))
    return {row.name: row.revision for row in rows}


def read_node_revisions(
    connection: sa.Connection, hypergraph_id: int, node_numbers: Iterable[int]
) -> dict[int, tuple[int, int]]:
    """Return the `revision` and `label_revision` of each of `node_numbers`, keyed by number."""
    columns = tables.nodes.c["number", "revision", "label_revision"]
    query = sa.select(*columns).filter_by(hypergraph_id=hypergraph_id)
    rows = select_rows_in(connection, query, tables.nodes.c.number, node_numbers)
    return {row.number: (row.revision, row.label_revision) for row in rows}


def find_stored_ids(database: Database, hypergraph_id: int, node_ids: set[str]) -> set[str]:
    """Return the subset of `node_ids` that are nodes of the hypergraph `hypergraph_id`."""
    query = sa.select(tables.nodes.c.name).filter_by(hypergraph_id=hypergraph_id)
    with database.begin_read() as connection:
        return {
            node_id
            for [node_id] in select_rows_in(connection, query, tables.nodes.c.name, node_ids)
        }


def _find_hypergraph_id(connection: sa.Connection, uid: str | None) -> int | None:
    """Return the id of the node hypergraph with `uid`, or None if it is not stored."""
    return connection.scalar(sa.select(tables.hypergraphs.c.id).filter_by(uid=uid, kind="nodes"))


def iter_unlabeled_ids(database: Database, uid: str | None) -> Iterator[str]:
    """Yield the id of each unlabeled node of the hypergraph with `uid`, in storage order."""
    with database.begin_read() as connection:
        hypergraph_id = _find_hypergraph_id(connection, uid)
        if hypergraph_id is None:
            raise NotFoundError(
                "The hypergraph that this model learned from is not in this store. Classify a "
                "file of nodes instead, or train again."
            )
        query = sa.select(tables.nodes.c.name).filter_by(hypergraph_id=hypergraph_id, label=None)
        yield from connection.scalars(query.order_by("number").execution_options(yield_per=10_000))


def lookup_linked_nodes(
    database: Database, uid: str, node_ids: Sequence[str], known_hyperedges: Container[str]
) -> dict[str, LinkedNode]:
    """Return the features and links of each of `node_ids` that the hypergraph with `uid` has.

    A hyperedge in `known_hyperedges` is returned as its id, and any other as its members' ids.
    """
    with database.begin_read() as connection:
        hypergraph_id = _find_hypergraph_id(connection, uid)
        if hypergraph_id is None:
            return {}
        nodes = read_matching_nodes(connection, hypergraph_id, tables.nodes.c.name, node_ids)
        linked_nodes = {number: LinkedNode(node.features, [], []) for number, node in nodes.items()}
        details_query = sa.select(tables.hypergraphs.c.details).filter_by(id=hypergraph_id)
        details = connection.scalars(details_query).one()
        _add_neighbors(connection, hypergraph_id, linked_nodes, details["edge_types"])
        type_names = get_hyperedge_type_names(details)
        _add_hyperedges(connection, hypergraph_id, linked_nodes, known_hyperedges, type_names)
    return {node.name: linked_nodes[number] for number, node in nodes.items()}


def _add_neighbors(
    connection: sa.Connection,
    hypergraph_id: int,
    linked_nodes: Mapping[int, LinkedNode],
    type_names: Sequence[str],
) -> None:
    """Append the outgoing and then the incoming edges to `linked_nodes`, keyed by node number."""
    edges = tables.edges
    for direction, node_column, neighbor_column in (
        ("out", edges.c.source, edges.c.target),
        ("in", edges.c.target, edges.c.source),
    ):
        query = _build_link_query(hypergraph_id, node_column, neighbor_column, tables.nodes)
        query = query.add_columns(edges.c.type, edges.c.weight)
        rows = select_rows_in(connection, query, node_column, linked_nodes)
        for node_number, neighbor_id, type_index, weight in rows:
            edge = {
                "id": neighbor_id,
                "type": type_names[type_index],
                "weight": weight,
                "direction": direction,
            }
            linked_nodes[node_number].neighbors.append(edge)


def _add_hyperedges(
    connection: sa.Connection,
    hypergraph_id: int,
    linked_nodes: Mapping[int, LinkedNode],
    known_hyperedges: Container[str],
    type_names: Sequence[str],
) -> None:
    """Append the hyperedges to `linked_nodes`, keyed by node number.

    Members are read, once per hyperedge, only for those that are not in `known_hyperedges`.
    """
    members = tables.members
    hyperedge_query = _build_link_query(
        hypergraph_id, members.c.node, members.c.hyperedge, tables.hyperedges
    ).add_columns(members.c.hyperedge, tables.hyperedges.c.type)
    member_query = _build_link_query(
        hypergraph_id, members.c.hyperedge, members.c.node, tables.nodes
    )
    member_ids: dict[int, list[str | int]] = {}
    rows = select_rows_in(connection, hyperedge_query, members.c.node, linked_nodes)
    for node_number, hyperedge_id, hyperedge_number, type_index in rows:
        if hyperedge_id not in known_hyperedges and hyperedge_number not in member_ids:
            query = member_query.where(members.c.hyperedge == hyperedge_number)
            member_ids[hyperedge_number] = list(connection.execute(query).scalars(1))
        node = linked_nodes[node_number]
        if type_name := type_names[type_index]:
            node.hyperedge_types[len(node.hyperedges)] = type_name
        node.hyperedges.append(member_ids.get(hyperedge_number, hyperedge_id))


def _build_link_query(
    hypergraph_id: int,
    source_column: sa.Column[int],
    target_column: sa.Column[int],
    target_table: sa.Table,
) -> Any:
    """Return a query for `source_column` and the name in `target_table` of `target_column`.

    Both columns are in one link table, which is restricted to `hypergraph_id`.
    """
    link_table = source_column.table
    join_condition = (target_table.c.hypergraph_id == hypergraph_id) & (
        target_table.c.number == target_column
    )
    query = sa.select(source_column, target_table.c.name).join_from(
        link_table, target_table, join_condition
    )
    return query.where(link_table.c.hypergraph_id == hypergraph_id)


def read_matching_nodes(
    connection: sa.Connection, hypergraph_id: int, column: sa.Column[Any], values: Iterable[Any]
) -> dict[int, Node]:
    """Return the nodes of `hypergraph_id` whose `column` is in `values`, by ascending number."""
    columns = tables.nodes.c["number", "name", "label", "split", "raw_features"]
    rows = select_rows_in(
        connection, sa.select(*columns).filter_by(hypergraph_id=hypergraph_id), column, values
    )
    nodes = {
        number: Node(name, label, split, _parse_raw_features(features_json))
        for number, name, label, split, features_json in sorted(rows)
    }
    _add_vectors(
        nodes,
        select_rows_in(
            connection, _build_vector_query(hypergraph_id), tables.features.c.node, nodes
        ),
    )
    return nodes


def collect_vector_dims(nodes: Iterable[Node]) -> dict[str, int]:
    """Return the dimension of each vector feature of `nodes`, by feature name."""
    return {
        name: feature.dim
        for node in nodes
        for name, feature in node.features.items()
        if type(feature) is Vector
    }


def iter_node_rows(
    hypergraph_id: int,
    nodes: Mapping[int, Node],
    vector_names: Container[str],
    revision: int,
    stored_revisions: Mapping[int, tuple[int, int]],
) -> Iterator[tuple[Any, ...]]:
    """Yield a `tables.nodes` row for each of `nodes`, which are keyed by number.

    A node gets its `revision` and `label_revision` from `stored_revisions`, or else is new in
    `revision`. The features in `vector_names` are left to `iter_feature_rows`.
    """
    for number, node in nodes.items():
        raw_features = node.features
        if vector_names:
            raw_features = {
                name: value for name, value in raw_features.items() if name not in vector_names
            }
        features_json = to_json(raw_features).decode() if raw_features else None
        revisions = stored_revisions.get(number) or (revision, revision if node.label else 0)
        yield (
            hypergraph_id,
            number,
            node.name,
            None,
            *revisions,
            node.label,
            node.split,
            features_json,
        )


def _parse_raw_features(features_json: str | None) -> dict[str, Feature]:
    return from_json(features_json) if features_json else {}


def iter_feature_rows(
    hypergraph_id: int, nodes: Iterable[tuple[int, Node]]
) -> Iterator[tuple[Any, ...]]:
    """Yield a `tables.features` row for each vector feature of the (number, node) pairs `nodes`."""
    for number, node in nodes:
        for modality, vector in node.features.items():
            if isinstance(vector, Vector):
                indices = None if vector.indices is None else vector.indices.astype("<i4").tobytes()
                values = vector.values.astype("<f4").tobytes()
                yield hypergraph_id, number, modality, vector.dim, indices, values


def _build_vector_query(hypergraph_id: int) -> Any:
    return sa.select(*tables.features.c[1:]).filter_by(hypergraph_id=hypergraph_id)


def _add_vectors(nodes: Mapping[int, Node], rows: Iterable[Any]) -> None:
    """Decode `rows` of `_build_vector_query` into the features of `nodes`, indexed by number."""
    for node_number, modality, dim, packed_indices, packed_values in rows:
        indices = None if packed_indices is None else np.frombuffer(packed_indices, "<i4")
        nodes[node_number].features[modality] = Vector(
            dim, indices, np.frombuffer(packed_values, "<f4")
        )
