"""Deleting records and labels from a stored hypergraph."""

from collections.abc import Collection, Sequence
from typing import Annotated, Any, TypedDict

import sqlalchemy as sa
from pydantic import Field

from hyperset_core.data.labels import count_classes
from hyperset_core.errors import ConflictError
from hyperset_core.store import tables
from hyperset_core.store.appender import MAX_STORED_CLASSES
from hyperset_core.store.database import Database
from hyperset_core.store.hyperedges import read_memberships, read_packed_members
from hyperset_core.store.hypergraphs import (
    HypergraphEntry,
    compute_digest,
    lock_hypergraph,
    select_rows_in,
)
from hyperset_core.store.selectors import RowFinder, Selection
from hyperset_core.store.writer import HypergraphWriter


class DeletionCounts(TypedDict):
    """Includes what was deleted with a node or with its last pair."""

    pairs: int
    nodes: int
    edges: int
    hyperedges: int
    labels: Annotated[int, Field(description="Retracted from their nodes.")]


class DeletionResult(TypedDict):
    name: str
    revision: int
    changed: bool
    deleted: DeletionCounts
    unmatched: Annotated[int, Field(description="Distinct listed records that are not stored.")]


def delete_selection(
    database: Database, base_entry: HypergraphEntry, selection: Selection, dry_run: bool = False
) -> DeletionResult:
    """Delete `selection`, which was read for `base_entry`, in one transaction. Return the counts.

    A `dry_run` returns the same counts, and rolls the transaction back.
    """
    with database.begin_write() as connection:
        entry, _ = lock_hypergraph(connection, base_entry.name, base_entry.kind)
        if (entry.uid, entry.kind) != (base_entry.uid, base_entry.kind):
            raise ConflictError(f"A concurrent write deleted or replaced {entry.name!r}.")
        deleter = RecordDeleter(connection, entry)
        unmatched_count = deleter.delete_selection(selection)
        if dry_run:
            connection.rollback()
        else:
            entry = deleter.finish()
    return DeletionResult(
        name=entry.name,
        revision=entry.revision,
        changed=deleter.has_changes and not dry_run,
        deleted=deleter.counts,
        unmatched=unmatched_count,
    )


class RecordDeleter(HypergraphWriter):
    """Idempotently deletes records of the hypergraph `entry`. The caller must hold its lock."""

    def __init__(self, connection: sa.Connection, entry: HypergraphEntry) -> None:
        super().__init__(connection, entry)
        self.counts = DeletionCounts(pairs=0, nodes=0, edges=0, hyperedges=0, labels=0)

    def delete_selection(self, selection: Selection) -> int:
        """Delete the records that `selection` matches, and return its unmatched selector count."""
        finder = RowFinder(self._connection, self._entry)
        if self._entry.kind == "pairs":
            events = finder.find_events(selection.pairs)
            self.counts["pairs"] += len(events)
            self.counts["nodes"] += self._delete_events(events)
            return finder.unmatched_count

        labeled_numbers = [row.number for row in finder.find_nodes(selection.labels) if row.label]
        self._retract_labels(labeled_numbers)
        self._delete_edges(finder.find_edges(selection.edges))
        self._delete_hyperedges(finder.find_hyperedges(selection.hyperedges))
        nodes = finder.find_nodes(selection.nodes)
        unmatched_count = finder.unmatched_count
        if nodes:
            self._delete_nodes([row.number for row in nodes])
            # A hyperedge that lost members may match now, and a retry must find nothing to delete.
            self._delete_hyperedges(finder.find_hyperedges(selection.hyperedges))
        if labeled_numbers or any(row.label for row in nodes):
            self._update_classes()
        return unmatched_count

    def _retract_labels(self, node_numbers: Sequence[int]) -> None:
        if node_numbers:
            self._update_nodes(node_numbers, label=None, label_revision=self._revision)
            self.counts["labels"] += len(node_numbers)
            self._record_deletion()

    def _update_classes(self) -> None:
        """Make the entry's classes those of the stored labels, in their previous order."""
        stored_classes = self._entry.details["classes"]
        if not stored_classes:
            return
        query = sa.select(tables.nodes.c.label).filter_by(hypergraph_id=self._hypergraph_id)
        labels = self._connection.scalars(query.distinct())
        class_names = count_classes(labels, self._entry.schema.task).keys()
        classes = [name for name in stored_classes if name in class_names]
        classes += sorted(class_names - set(classes))
        self._update_details(classes=classes[:MAX_STORED_CLASSES])

    def _delete_edges(self, edges: Collection[tuple[int, int, int]]) -> None:
        """Delete the stored `edges`, each a source number, a target number and a type index."""
        if not edges:
            return
        key_names = "source", "target", "type"
        delete = tables.edges.delete().filter_by(
            hypergraph_id=self._hypergraph_id, **{name: sa.bindparam(name) for name in key_names}
        )
        parameters = [dict(zip(key_names, edge, strict=True)) for edge in edges]
        self._connection.execute(delete, parameters)
        self._update_nodes({node for edge in edges for node in edge[:2]}, revision=self._revision)
        self._update_details(edges=self._entry.details["edges"] - len(edges))
        self.counts["edges"] += len(edges)
        self._record_deletion()

    def _delete_hyperedges(self, numbers: Collection[int]) -> None:
        column = tables.members.c.hyperedge
        memberships = read_memberships(self._connection, self._hypergraph_id, column, numbers)
        self._update_nodes({row.node for row in memberships}, revision=self._revision)
        self._delete_rows(column, numbers)
        self._delete_records(tables.hyperedges, numbers)
        self.counts["hyperedges"] += len(numbers)

    def _delete_nodes(self, numbers: Sequence[int]) -> None:
        """Delete the nodes with `numbers`, and their features, edges and memberships."""
        edge_columns = tables.edges.c["source", "target", "type"]
        query = sa.select(*edge_columns).filter_by(hypergraph_id=self._hypergraph_id)
        edges: set[Any] = set()
        for column in (tables.edges.c.source, tables.edges.c.target):
            edges.update(map(tuple, select_rows_in(self._connection, query, column, numbers)))
        self._delete_edges(edges)

        column = tables.members.c.node
        memberships = read_memberships(self._connection, self._hypergraph_id, column, numbers)
        self._delete_rows(column, numbers)
        self._update_reduced_hyperedges({row.hyperedge for row in memberships})
        self._delete_rows(tables.features.c.node, numbers)
        self._delete_records(tables.nodes, numbers)
        self.counts["nodes"] += len(numbers)

    def _update_reduced_hyperedges(self, numbers: set[int]) -> None:
        """Delete the empty hyperedges among `numbers`, and update the digests that hash members."""
        members = read_packed_members(self._connection, self._hypergraph_id, numbers)
        self._delete_hyperedges(numbers - members.keys())
        update = tables.hyperedges.update().filter_by(
            hypergraph_id=self._hypergraph_id, number=sa.bindparam("hyperedge_number"), name=None
        )
        parameters = [
            {"hyperedge_number": number, "new_digest": compute_digest(packed_members)}
            for number, packed_members in members.items()
        ]
        if parameters:
            self._connection.execute(update.values(digest=sa.bindparam("new_digest")), parameters)
