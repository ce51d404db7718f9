"""The state and the statements that appends and deletions share."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import numpy as np
import sqlalchemy as sa

from hyperset_core.store import tables
from hyperset_core.store.events import find_unused_nodes
from hyperset_core.store.hypergraphs import HypergraphEntry, execute_for_values, get_next_row_number


class HypergraphWriter:
    """One revision's changes to the hypergraph `entry`. The caller must hold its lock."""

    def __init__(
        self, connection: sa.Connection, entry: HypergraphEntry, increment_revision: bool = True
    ) -> None:
        """Changes get the next revision of `entry` if `increment_revision`, or else its current."""
        self._connection = connection
        self._entry = entry
        self._hypergraph_id = entry.key
        self._revision = entry.revision + 1 if increment_revision else entry.revision
        self.has_changes = False

    def finish(self) -> HypergraphEntry:
        """Write the entry, with the new revision, if anything changed, and return it."""
        if not self.has_changes:
            return self._entry
        entry = replace(self._entry, revision=self._revision, updated_at=datetime.now(UTC))
        update = tables.hypergraphs.update().filter_by(id=self._hypergraph_id)
        self._connection.execute(
            update.values(
                kind=entry.kind,
                revision=entry.revision,
                details=entry.details,
                updated_at=entry.updated_at,
            )
        )
        return entry

    def _update_details(self, **details: Any) -> None:
        self._entry = replace(self._entry, details=self._entry.details | details)

    def _get_next_number(self, table: sa.Table) -> int:
        return get_next_row_number(self._connection, table, self._entry)

    def _update_nodes(self, node_numbers: Iterable[int], **values: Any) -> None:
        """Set the columns in `values` on the nodes with `node_numbers`."""
        update = tables.nodes.update().filter_by(hypergraph_id=self._hypergraph_id).values(values)
        execute_for_values(self._connection, update, tables.nodes.c.number, node_numbers)

    def _record_deletion(self) -> None:
        self._update_details(deletion_revision=self._revision)
        self.has_changes = True

    def _delete_rows(self, column: sa.Column[int], values: Iterable[int]) -> int:
        """Delete the rows whose `column` is in `values`, and return their count."""
        delete = column.table.delete().filter_by(hypergraph_id=self._hypergraph_id)
        return execute_for_values(self._connection, delete, column, values)

    def _delete_records(self, table: sa.Table, numbers: Collection[int]) -> None:
        """Delete the rows of `table` with `numbers`, which are never assigned again."""
        if not numbers:
            return
        next_numbers = self._entry.details.get("next_numbers", {})
        next_numbers = next_numbers | {table.name: self._get_next_number(table)}
        deleted_counts = dict(self._entry.details.get("deleted_counts", {}))
        deleted_count = self._delete_rows(table.c.number, numbers)
        deleted_counts[table.name] = deleted_counts.get(table.name, 0) + deleted_count
        self._update_details(next_numbers=next_numbers, deleted_counts=deleted_counts)
        self._record_deletion()

    def _delete_events(self, members_by_number: Mapping[int, bytes]) -> int:
        """Delete the events in `members_by_number`, and the nodes that only they have.

        Returns the number of deleted nodes.
        """
        self._delete_records(tables.pairs, members_by_number)
        member_numbers = np.frombuffer(b"".join(members_by_number.values()), "<i4")
        unused_numbers = find_unused_nodes(self._connection, self._hypergraph_id, member_numbers)
        self._delete_records(tables.nodes, unused_numbers)
        return len(unused_numbers)
