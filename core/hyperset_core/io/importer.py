"""Saving an import to the store: as a new hypergraph, a replacement or an append."""

from functools import partial

from hyperset_core.data.hypergraph import Hypergraph
from hyperset_core.data.ids import check_name
from hyperset_core.errors import ConflictError, InputError, Option
from hyperset_core.io.hypergraph_reader import HypergraphReader
from hyperset_core.io.pairs import PairSummary
from hyperset_core.store.appender import Appender, save_hypergraph
from hyperset_core.store.catalog import Sizes, read_sizes
from hyperset_core.store.database import Database
from hyperset_core.store.hypergraphs import (
    check_graph_type,
    lock_hypergraph,
    make_name_conflict_error,
    read_entries,
)
from hyperset_core.store.nodes import find_stored_ids


class HypergraphImporter(HypergraphReader):
    def __init__(
        self, database: Database, name: str, append: bool, replace: bool, upsert: bool = False
    ) -> None:
        check_name(name)
        if append and replace:
            raise InputError(t"Pass {Option('append')} or {Option('replace')}, not both.")
        if upsert and not append:
            raise InputError(t"{Option('upsert', True)} requires {Option('append', True)}.")
        with database.begin_read() as connection:
            entry = read_entries(connection).get(name)
        if entry and not (append or replace):
            raise make_name_conflict_error(name)
        self._database = database
        self._name = name
        self._is_append = append
        self._is_replacement = replace
        self._is_upsert = upsert
        self.revision: int | None = None  # stays None in a dry run
        base = entry if append else None
        super().__init__(base, partial(find_stored_ids, database, base.key) if base else None)
        self.notes = [f"There was no {name} to append to."] if append and not entry else []

    def save_graph(self, graph: Hypergraph, dry_run: bool = False) -> Sizes | None:
        """Store `graph`, unless `dry_run`. For an append, return the hypergraph's total sizes."""
        if not self._is_append:
            if not dry_run:
                entry = save_hypergraph(self._database, self._name, graph, self._is_replacement)
                self.revision = entry.revision
            return None
        with self._database.begin_write() as connection:
            entry, is_new = lock_hypergraph(connection, self._name, graph.graph_type)
            if self._base_entry and entry.uid != self._base_entry.uid:
                raise ConflictError(
                    f"{self._name!r} was deleted during this import, so nothing was stored."
                )
            check_graph_type(entry, graph.graph_type)
            appender = Appender(connection, entry, increment_revision=not is_new)
            appender.add_graph(graph, self._unlisted_nodes, self._is_upsert)
            entry = appender.finish()
            totals = read_sizes(connection, entry)
            if dry_run:
                connection.rollback()
        self.revision = None if dry_run else entry.revision
        self._summary.updated_weights = appender.updated_weight_count
        if isinstance(self._summary, PairSummary):
            self._summary.already_stored = appender.duplicate_count
            self._summary.replaced = appender.replaced_count
        else:
            self._summary.repeated_edges += appender.duplicate_count
            self._summary.updated_nodes = appender.updated_node_count
        return totals
