"""Tracking of the nodes whose rows in a loaded classifier's tables are out of date."""

import sqlalchemy as sa

from hyperset_core.inference.dhgnn.interface import NodePredictor
from hyperset_core.inference.predictor import Predictor
from hyperset_core.store.database import Database
from hyperset_core.store.hypergraphs import HypergraphEntry
from hyperset_core.store.node_changes import find_node_entry, read_node_ids, read_nodes_by_id
from hyperset_core.store.nodes import find_changed_nodes

MAX_COMPARISONS_PER_POLL = 1_000
MAX_DELETION_SCAN_NODES = 200_000  # in the model; finding the deleted ones reads every stored id


class StaleNodeTracker:
    """Updates `predictor.stale_ids` from the hypergraph with `uid`. It is not thread-safe.

    The store's revisions also count changes to links. A written node is therefore stale at once,
    until a poll finds that its features equal those in the tables.
    """

    def __init__(self, predictor: NodePredictor, database: Database, uid: str) -> None:
        self._predictor = predictor
        self._database = database
        self._uid = uid
        self._revision = predictor.manifest.revision
        self._uncompared_ids: set[str] = set()

    def poll_store(self) -> None:
        """Apply the writes since the previous call. Raises `StoreError` if the database fails."""
        with self._database.begin_read() as connection:
            entry = find_node_entry(connection, self._uid)
            if entry is None:  # a model outlives its hypergraph, and then has only its tables
                self._predictor.stale_ids.clear()
                return
            if entry.revision != self._revision:
                self._mark_written_nodes(connection, entry)
                self._mark_deleted_nodes(connection, entry)
                self._revision = entry.revision
            if self._uncompared_ids:
                self._unmark_unchanged_nodes(connection, entry)

    def _mark_written_nodes(self, connection: sa.Connection, entry: HypergraphEntry) -> None:
        node_ids = [
            node_id
            for node_id in find_changed_nodes(connection, entry, self._revision)
            if self._predictor.nodes.find_row(node_id) is not None
        ]
        self._predictor.stale_ids.update(node_ids)
        self._uncompared_ids.update(node_ids)

    def _mark_deleted_nodes(self, connection: sa.Connection, entry: HypergraphEntry) -> None:
        vocabulary = self._predictor.nodes
        if entry.deletion_revision <= self._revision or len(vocabulary) > MAX_DELETION_SCAN_NODES:
            return
        deleted_ids = set(vocabulary.names) - read_node_ids(connection, entry)
        self._predictor.stale_ids.update(deleted_ids)

    def _unmark_unchanged_nodes(self, connection: sa.Connection, entry: HypergraphEntry) -> None:
        node_count = min(len(self._uncompared_ids), MAX_COMPARISONS_PER_POLL)
        node_ids = [self._uncompared_ids.pop() for _ in range(node_count)]
        for node in read_nodes_by_id(connection, entry, node_ids):
            if self._predictor.find_unchanged_row(node.name, node.features) is not None:
                self._predictor.stale_ids.discard(node.name)


def create_stale_node_tracker(
    predictor: Predictor, database: Database, uid: str | None
) -> StaleNodeTracker | None:
    """Return a tracker for `predictor`, or None unless it is a classifier with a stored `uid`."""
    if uid is None or not isinstance(predictor, NodePredictor):
        return None
    return StaleNodeTracker(predictor, database, uid)
