"""Appending records to a stored hypergraph, in time proportional to the number of new records."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress, count, repeat
from typing import Any

import numpy as np
import sqlalchemy as sa

from hyperset_core.data.hypergraph import (
    SIDES,
    EdgeAttributes,
    Hypergraph,
    Node,
    NodeHypergraph,
    PairHypergraph,
)
from hyperset_core.data.labels import count_classes
from hyperset_core.data.ragged import Ints, Ragged
from hyperset_core.data.schema import TableSchema
from hyperset_core.data.times import TIME_TYPE_NOUNS
from hyperset_core.errors import ConflictError, InputError, Option
from hyperset_core.options import Task
from hyperset_core.store import tables
from hyperset_core.store.database import Database
from hyperset_core.store.events import (
    compute_event_digests,
    find_stored_events,
    read_events_with_ids,
)
from hyperset_core.store.hyperedges import (
    build_hyperedge_keys,
    compute_hyperedge_digest,
    read_hyperedge_numbers,
    read_memberships,
    update_hyperedge_types,
)
from hyperset_core.store.hypergraphs import (
    HypergraphEntry,
    clear_contents,
    get_hyperedge_type_names,
    lock_hypergraph,
    make_empty_details,
    make_name_conflict_error,
    select_rows_in,
)
from hyperset_core.store.inserts import insert_links, insert_rows
from hyperset_core.store.nodes import (
    collect_vector_dims,
    iter_feature_rows,
    iter_node_rows,
    read_matching_nodes,
    read_node_revisions,
)
from hyperset_core.store.writer import HypergraphWriter

MAX_STORED_CLASSES = 1_001  # used to validate appended labels; no model has more classes


@dataclass(frozen=True)
class ReferencedNodes:
    """The last `count` nodes of a graph, which occur only in links and must already be stored."""

    count: int
    make_error: Callable[[str], Exception]  # takes the id of a node that is not stored


def save_hypergraph(
    database: Database, name: str, graph: Hypergraph, replace: bool = False
) -> HypergraphEntry:
    """Store `graph` as the hypergraph `name` in one transaction, and return its entry.

    With `replace`, an existing hypergraph gets new contents and a new revision, but retains its
    uid.
    """
    with database.begin_write() as connection:
        entry, is_created = lock_hypergraph(connection, name, graph.graph_type)
        if not (is_created or replace):
            raise make_name_conflict_error(name)
        appender = Appender(connection, entry, increment_revision=not is_created)
        appender.clear(graph.graph_type)
        appender.add_graph(graph)
        return appender.finish()


class Appender(HypergraphWriter):
    """Idempotently appends records to the hypergraph `entry`. The caller must hold its lock."""

    def __init__(
        self, connection: sa.Connection, entry: HypergraphEntry, increment_revision: bool = True
    ) -> None:
        super().__init__(connection, entry, increment_revision)
        self._first_new_node = 0  # the next node number before the current `add_graph`
        self.replaced_count = 0  # the stored events that an upsert deleted
        self.updated_node_count = 0
        self.updated_weight_count = 0
        self.duplicate_count = 0  # the pairs or edges that were already stored

    def clear(self, graph_type: str) -> None:
        """Delete the contents, and make the hypergraph an empty one of `graph_type`."""
        had_records = self._get_next_number(tables.nodes) > 0
        clear_contents(self._connection, self._hypergraph_id)
        self._entry = replace(self._entry, kind=graph_type, details=make_empty_details(graph_type))
        self.has_changes = True
        if had_records:
            self._update_details(replacement_revision=self._revision)
            self._record_deletion()

    def add_graph(
        self,
        graph: Hypergraph,
        referenced_nodes: ReferencedNodes | None = None,
        upsert: bool = False,
    ) -> None:
        """Append the records of `graph`. Each of `referenced_nodes` must already be stored.

        With `upsert`, its pairs replace the stored ones that have their ids.
        """
        if upsert:
            _check_upsert(graph)
        self._first_new_node = self._get_next_number(tables.nodes)
        self._merge_schema(graph.schema)
        if isinstance(graph, PairHypergraph):
            self._add_pairs(graph, upsert)
            return
        self._add_types_and_classes(graph)
        node_numbers = self._add_nodes(graph.nodes, referenced_nodes)
        self._add_edges(node_numbers[graph.edges], graph.resolved_edge_attributes)
        hyperedges = graph.hyperedges
        members = Ragged.from_entries(
            hyperedges.segment_ids, node_numbers[hyperedges.values], len(hyperedges)
        )
        self._add_hyperedges(graph.hyperedge_names, members, self._add_hyperedge_types(graph))

    def _merge_schema(self, schema: TableSchema) -> None:
        """Fill the stored schema from `schema`, whose positive class replaces the stored one.

        Raises `ConflictError` if a concurrent writer changed how labels or groups are stored.
        """
        details = self._entry.details
        stored_schema = self._entry.schema
        stored_task = stored_schema.task or (Task.MULTICLASS if details.get("classes") else None)
        changed_groups = set(schema.group_columns) ^ set(stored_schema.group_columns)
        shared_features = details.get("kinds", {}).keys() & schema.features.keys()
        is_other_task = stored_task not in (None, schema.task or Task.MULTICLASS)
        if is_other_task or changed_groups & shared_features:
            raise ConflictError("A concurrent write changed the task or the groups. Try again.")
        merged_schema = stored_schema.fill_from(schema)
        merged_schema.positive_class = schema.positive_class or stored_schema.positive_class
        for name in ("task", "positive_class", "time_column", "group_columns"):
            self.has_changes |= getattr(merged_schema, name) != getattr(stored_schema, name)
        self._update_details(schema=merged_schema.to_json())

    def _add_pairs(self, graph: PairHypergraph, upsert: bool) -> None:
        """Insert the new events of `graph`. Explicit weights replace those of its stored events.

        With `upsert`, the other stored events that have one of its ids are deleted.
        """
        self._check_time_type(graph)
        if not self._first_new_node:
            self._update_details(sides=graph.side_names)
        packed_members = list(self._add_pair_nodes(graph).pack_rows())
        digests = compute_event_digests(graph, packed_members)
        stored_numbers: dict[int, int] = {}
        if self._first_new_node:
            stored_numbers = find_stored_events(
                self._connection, self._entry, graph, packed_members, digests
            )
        self.duplicate_count += len(stored_numbers)
        weights = graph.weights.tolist()
        new_weights = [
            (number, weights[index])
            for index, number in stored_numbers.items()
            if graph.has_explicit_weights or (upsert and graph.ids[index])
        ]
        self._update_weights(tables.pairs, new_weights)
        replaced_events: dict[int, bytes] = {}
        if upsert and self._first_new_node:
            replaced_events = self._find_replaced_events(graph, set(stored_numbers.values()))

        columns: list[Iterable[Any]] = [
            graph.ids,
            digests,
            graph.times,
            packed_members,
            graph.labels.astype(int).tolist(),
            weights,
            repeat(self._revision),
        ]
        if stored_numbers:
            is_new = [index not in stored_numbers for index in range(len(packed_members))]
            columns = [compress(column, is_new) for column in columns]
        event_numbers = count(self._get_next_number(tables.pairs))
        rows = zip(repeat(self._hypergraph_id), event_numbers, *columns, strict=False)
        self._insert_rows(tables.pairs, rows, len(packed_members))
        self._delete_events(replaced_events)  # last, so that the new events keep their nodes
        self.replaced_count += len(replaced_events)

    def _find_replaced_events(
        self, graph: PairHypergraph, unchanged_numbers: set[int]
    ) -> dict[int, bytes]:
        """Return the members, by number, of the events with an id of `graph`.

        Those in `unchanged_numbers` are omitted.
        """
        event_ids = set(filter(None, graph.ids))
        rows = read_events_with_ids(self._connection, self._hypergraph_id, event_ids)
        return {row.number: row.members for row in rows if row.number not in unchanged_numbers}

    def _check_time_type(self, graph: PairHypergraph) -> None:
        """Raise `ConflictError` if a concurrent writer stored times of another type than `graph`'s.

        A file is validated against the stored schema before the hypergraph is locked.
        """
        stored_schema, new_schema = self._entry.schema.time, graph.schema.time
        if not (stored_schema and stored_schema.type and new_schema):
            return
        if stored_schema.type != new_schema.type:
            raise ConflictError(
                f"A concurrent write stored times that are {TIME_TYPE_NOUNS[stored_schema.type]}. "
                "Write all times as numbers, or all as dates."
            )

    def _add_pair_nodes(self, graph: PairHypergraph) -> Ragged:
        """Insert the new nodes of `graph`, and return each pair's sorted node numbers."""
        next_number = self._first_new_node
        member_numbers = []
        for side, names, sets in zip(SIDES, graph.node_names, graph.pairs.sides, strict=True):
            node_numbers = self._assign_node_numbers(names, next_number, side)
            is_new = node_numbers >= next_number
            new_names = compress(names, is_new.tolist())
            rows = zip(
                repeat(self._hypergraph_id),
                count(next_number),
                new_names,
                repeat(side),
                repeat(self._revision),
            )
            self._insert_rows(tables.nodes, rows, len(names))
            member_numbers.append(node_numbers[sets.values])
            next_number += int(is_new.sum())
        segment_ids = np.concatenate([sets.segment_ids for sets in graph.pairs.sides])
        return Ragged.from_entries(segment_ids, np.concatenate(member_numbers), len(graph.pairs))

    def _add_types_and_classes(self, graph: NodeHypergraph) -> None:
        """Merge the feature types and the classes of `graph` into the entry's details.

        File readers follow the stored types, but a concurrent writer may have added one since.
        """
        details = self._entry.details
        dims = collect_vector_dims(graph.nodes)
        stored_types = details["kinds"] | details["dims"]
        for name, feature_type in (graph.column_types | dims).items():
            if stored_types.get(name, feature_type) != feature_type:
                raise ConflictError(f"{name} has just been stored with another type. Try again.")
        class_sizes = count_classes((node.label for node in graph.nodes), graph.schema.task)
        classes = list(dict.fromkeys([*details["classes"], *class_sizes]))[:MAX_STORED_CLASSES]
        self._update_details(
            kinds=details["kinds"] | graph.column_types,
            dims=details["dims"] | dims,
            classes=classes,
        )

    def _add_edges(self, endpoints: Ints, attributes: EdgeAttributes) -> None:
        """Insert the new edges among `endpoints` ([edges, 2] node numbers), with `attributes`."""
        details = self._entry.details
        if attributes.is_directed != details["directed"] and (
            len(endpoints) or attributes.is_directed
        ):
            if details["edges"]:
                stored_direction = "directed" if details["directed"] else "undirected"
                raise InputError(
                    f"The stored edges are {stored_direction}. Append {stored_direction} edges, "
                    "or replace the hypergraph."
                )
            self.has_changes = True
            self._update_details(directed=attributes.is_directed)
        if not attributes.is_directed:
            endpoints.sort()
        columns = list(endpoints.T)
        type_names = list(dict.fromkeys([*details["edge_types"], *attributes.type_names]))
        has_non_unit_weights = bool((attributes.weights != 1).any())
        if attributes.has_explicit_weights or any(attributes.type_names) or has_non_unit_weights:
            index_by_name = {name: index for index, name in enumerate(type_names)}
            stored_type_indices = np.array(
                [index_by_name[name] for name in attributes.type_names], np.int64
            )
            columns += [stored_type_indices[attributes.types], attributes.weights]

        new_edges = self._insert_links(tables.edges, *columns)
        self._mark_relinked(new_edges)
        inserted_count = len(new_edges)
        self.duplicate_count += len(endpoints) - inserted_count
        if attributes.has_explicit_weights and inserted_count < len(endpoints):
            self._update_edge_weights(columns)
        self._update_details(
            edges=details["edges"] + inserted_count,
            edge_types=type_names,
            weighted=details["weighted"] or has_non_unit_weights,
        )

    def _update_edge_weights(self, columns: Sequence[Any]) -> None:
        """Set the weights of stored edges. `columns` are sources, targets, types and weights."""
        query = sa.select(*tables.edges.c[1:]).filter_by(hypergraph_id=self._hypergraph_id)
        sources = np.unique(columns[0]).tolist()
        stored_rows = select_rows_in(self._connection, query, tables.edges.c.source, sources)
        rows = set(zip(*(column.tolist() for column in columns), strict=True))
        rows.difference_update(map(tuple, stored_rows))
        self._update_weights(tables.edges, rows)
        self._mark_relinked(np.array([row[:2] for row in rows], np.int64))

    def _mark_relinked(self, node_numbers: Ints) -> None:
        """Give the new revision to those of `node_numbers` that were stored before `add_graph`."""
        stored_numbers = np.unique(node_numbers[node_numbers < self._first_new_node]).tolist()
        self._update_nodes(stored_numbers, revision=self._revision)

    def _update_weights(self, table: sa.Table, rows: Iterable[Sequence[Any]]) -> None:
        """Set weights in `table`. Each of `rows` is a record's key values, then its new weight."""
        key_columns = {f"key_{column.name}": column for column in list(table.primary_key)[1:]}
        new_weight: Any = sa.bindparam("new_weight")
        update = (
            table.update()
            .filter_by(hypergraph_id=self._hypergraph_id)
            .where(table.c.weight != new_weight)
            .where(*(column == sa.bindparam(name) for name, column in key_columns.items()))
            .values(weight=new_weight)
        )
        parameter_names = [*key_columns, "new_weight"]
        parameters = [dict(zip(parameter_names, row, strict=True)) for row in rows]
        if parameters:
            self.updated_weight_count += self._connection.execute(update, parameters).rowcount
            self.has_changes |= self.updated_weight_count > 0

    def _add_nodes(self, nodes: list[Node], referenced_nodes: ReferencedNodes | None) -> Ints:
        """Insert or update `nodes`, and return their node numbers.

        A label, split or feature of a node replaces the stored one. Omitted ones are retained.
        """
        node_numbers = self._assign_node_numbers(
            [node.name for node in nodes], self._first_new_node
        )
        record_count = len(nodes)
        if referenced_nodes:
            record_count -= referenced_nodes.count
            is_missing = node_numbers[record_count:] >= self._first_new_node
            if is_missing.any():
                raise referenced_nodes.make_error(nodes[record_count + is_missing.argmax()].name)

        pending_nodes = dict(zip(node_numbers[:record_count].tolist(), nodes, strict=False))
        stored_numbers = [number for number in pending_nodes if number < self._first_new_node]
        stored_nodes = read_matching_nodes(
            self._connection, self._hypergraph_id, tables.nodes.c.number, stored_numbers
        )
        revisions = read_node_revisions(self._connection, self._hypergraph_id, stored_numbers)
        for number, stored_node in stored_nodes.items():
            node = pending_nodes.pop(number)
            merged_node = Node(
                name=stored_node.name,
                label=node.label or stored_node.label,
                split=node.split or stored_node.split,
                features=stored_node.features | node.features,
            )
            if merged_node != stored_node:
                pending_nodes[number] = merged_node
                revision, label_revision = revisions[number]
                if merged_node.features != stored_node.features:
                    revision = self._revision
                if merged_node.label != stored_node.label:
                    label_revision = self._revision
                revisions[number] = revision, label_revision

        # An updated node is deleted, and then inserted with the new ones.
        updated_numbers = [number for number in stored_nodes if number in pending_nodes]
        self.updated_node_count += len(updated_numbers)
        for column in (tables.nodes.c.number, tables.features.c.node):
            self._delete_rows(column, updated_numbers)
        vector_dims = self._entry.details["dims"]
        node_rows = iter_node_rows(
            self._hypergraph_id, pending_nodes, vector_dims, self._revision, revisions
        )
        self._insert_rows(tables.nodes, node_rows, len(pending_nodes))
        if vector_dims:
            feature_rows = iter_feature_rows(self._hypergraph_id, pending_nodes.items())
            self._insert_rows(tables.features, feature_rows, 0)  # it has no index to rebuild
        return node_numbers

    def _add_hyperedge_types(self, graph: NodeHypergraph) -> Ints:
        """Store the new type names of `graph`, and return each hyperedge's stored type index."""
        stored_names = get_hyperedge_type_names(self._entry.details)
        type_names = list(dict.fromkeys([*stored_names, *graph.hyperedge_type_names]))
        if type_names != stored_names:
            self._update_details(hyperedge_types=type_names)
        index_by_name = {name: index for index, name in enumerate(type_names)}
        indices = np.array([index_by_name[name] for name in graph.hyperedge_type_names], np.int64)
        return indices[graph.resolved_hyperedge_types]

    def _add_hyperedges(self, names: Sequence[str | None], members: Ragged, types: Ints) -> None:
        """Insert hyperedges with the ids `names`, the sorted node numbers `members` and `types`.

        One with a stored id is merged into that hyperedge. One without an id is skipped if a stored
        hyperedge without an id has the same members and type.
        """
        keys = build_hyperedge_keys(names, members, types)
        digests = list(map(compute_hyperedge_digest, keys))
        next_number = self._get_next_number(tables.hyperedges)
        stored_rows = list(self._select_stored_rows(tables.hyperedges.c.digest, digests))
        if types.any():
            retyped_numbers = update_hyperedge_types(
                self._connection,
                self._hypergraph_id,
                stored_rows,
                dict(zip(names, types.tolist(), strict=True)),
                get_hyperedge_type_names(self._entry.details),
            )
            self.has_changes |= bool(retyped_numbers)
            memberships = read_memberships(
                self._connection, self._hypergraph_id, tables.members.c.hyperedge, retyped_numbers
            )
            self._mark_relinked(np.array([row.node for row in memberships], np.int64))
        stored_numbers = read_hyperedge_numbers(self._connection, self._hypergraph_id, stored_rows)
        numbers = _assign_numbers(keys, stored_numbers, next_number)
        rows = zip(
            repeat(self._hypergraph_id),
            numbers.tolist(),
            names,
            digests,
            types.tolist(),
            strict=False,
        )
        new_rows = compress(rows, (numbers >= next_number).tolist())
        self._insert_rows(tables.hyperedges, new_rows, len(keys))
        new_links = self._insert_links(tables.members, numbers[members.segment_ids], members.values)
        self._mark_relinked(new_links[:, 1])

    def _assign_node_numbers(
        self, names: Sequence[str], next_number: int, side: str | None = None
    ) -> Ints:
        """Return the stored number of each of `names` on `side`, or one from `next_number` up."""
        rows = self._select_stored_rows(tables.nodes.c.name, names, "number", "name", "side")
        stored_numbers = {row.name: row.number for row in rows if row.side == side}
        return _assign_numbers(names, stored_numbers, next_number)

    def _select_stored_rows(
        self, column: sa.Column[Any], values: Iterable[Any], *column_names: str
    ) -> Iterator[Any]:
        """Return the rows whose `column` is in `values`, with `column_names` or all columns.

        The query is skipped if the hypergraph was empty before the current `add_graph`.
        """
        if not self._first_new_node:
            return iter(())
        columns = column.table.c[column_names] if column_names else column.table.c
        query = sa.select(*columns).filter_by(hypergraph_id=self._hypergraph_id)
        return select_rows_in(self._connection, query, column, set(values))

    def _insert_rows(
        self, table: sa.Table, rows: Iterable[Sequence[Any]], max_row_count: int
    ) -> None:
        self.has_changes |= insert_rows(self._connection, table, rows, max_row_count)

    def _insert_links(self, table: sa.Table, *columns: Any) -> Ints:
        """Insert the rows of `columns` that `table` lacks, and return their first two columns."""
        new_links = insert_links(
            self._connection,
            table,
            self._hypergraph_id,
            columns,
            are_all_new=not self._first_new_node,
        )
        self.has_changes |= len(new_links) > 0
        return new_links


def _check_upsert(graph: Hypergraph) -> None:
    """Raise `InputError` unless `graph` has pairs with ids."""
    if not isinstance(graph, PairHypergraph):
        raise InputError(
            t"{Option('upsert')} applies only to pairs. Omit it: an append updates stored nodes."
        )
    if not any(graph.ids):
        raise InputError(
            t"{Option('upsert')} replaces pairs by id, and no record has one. Add an id column."
        )


def _assign_numbers(keys: Sequence[Any], stored_numbers: dict[Any, int], next_number: int) -> Ints:
    """Return a number per element of `keys`: from `stored_numbers`, or from `next_number` up."""
    if not stored_numbers:
        return next_number + np.arange(len(keys))
    numbers = np.fromiter(
        map(stored_numbers.get, keys, repeat(-1), strict=False), np.int64, len(keys)
    )
    is_new = numbers < 0
    numbers[is_new] = next_number + np.arange(is_new.sum())
    return numbers
