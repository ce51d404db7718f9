"""Dispatching an import's input tables to their readers."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import pyarrow as pa

from hyperset_core.data.hypergraph import Hypergraph
from hyperset_core.data.schema import TableSchema
from hyperset_core.errors import InputError, Option
from hyperset_core.io.edge_lists import KnownIdLookup, open_edge_table
from hyperset_core.io.graph_builder import HYPEREDGE_ROLES, GraphBuilder, NodeSummary
from hyperset_core.io.nodes import REQUIRED_NODE_ROLES
from hyperset_core.io.options import ImportOptions
from hyperset_core.io.pairs import (
    LONG_FORMAT_ROLES,
    WIDE_FORMAT_ROLES,
    PairReadResult,
    PairSummary,
    read_long_pairs,
    read_wide_pairs,
)
from hyperset_core.io.source import Source
from hyperset_core.io.table import InputTable, RoleAliases, normalize_column_name
from hyperset_core.store.appender import ReferencedNodes
from hyperset_core.store.hypergraphs import HypergraphEntry, check_graph_type


class ReadResult(NamedTuple):
    graph: Hypergraph
    summary: PairSummary | NodeSummary


class HypergraphReader:
    """Reads one import. For an append, `base_entry` is the stored hypergraph, whose schema applies,
    and `find_known_ids` looks up its node ids."""

    def __init__(
        self, base_entry: HypergraphEntry | None = None, find_known_ids: KnownIdLookup | None = None
    ) -> None:
        self._base_entry = base_entry
        self._find_known_ids = find_known_ids
        self._unlisted_nodes: ReferencedNodes | None = None
        self._column_keys: set[str] = set()
        self._tables: list[InputTable] = []
        self.notes: list[str] = []

    def read_graph(self, files: Mapping[str, Source], options: ImportOptions) -> ReadResult:
        """Return the records of `files`, which is keyed by input name, such as "pairs"."""
        self._ignored_keys = set(map(normalize_column_name, options.ignored_columns))
        schema = self._base_entry.schema if self._base_entry else TableSchema()
        files = {name: replace(source, schema=schema) for name, source in files.items()}
        graph, self._summary = self._read_inputs(files, options)
        self._column_keys.update(key for table in self._tables for key in table.column_keys)
        if absent_keys := self._ignored_keys - self._column_keys:
            names = ", ".join(sorted(self._column_keys))[:200]
            raise InputError(
                t"{Option('ignore')}: there is no column {min(absent_keys)!r}, only: {names}."
            )
        self.notes += (note for table in self._tables for note in table.notes)
        pa.default_memory_pool().release_unused()
        return ReadResult(replace(graph, schema=schema), self._summary)

    def _read_inputs(self, files: Mapping[str, Source], options: ImportOptions) -> ReadResult:
        names = set(files)
        if (options.feature_types or options.vectors) and not names & {"nodes", "hif"}:
            raise InputError(t"The options for node features go with {Option('nodes')}.")
        node_options = {
            "groups": options.group_columns,
            "task": options.task,
            "positive_class": options.positive_class,
        }
        for keyword, value in node_options.items():
            if value and not names & {"nodes", "hif"}:
                raise InputError(t"{Option(keyword)} goes with {Option('nodes')}.")
        if options.directed and "edges" not in names:
            raise InputError(t"{Option('directed')} goes with {Option('edges')}.")
        if names == {"hif"}:
            return self._read_hif(files["hif"], options)
        if names == {"pairs"}:
            table = self._open_table(files["pairs"], WIDE_FORMAT_ROLES)
            return self._check_sides(read_wide_pairs(table))
        if names == {"left", "right"}:
            left_table = self._open_table(files["left"], LONG_FORMAT_ROLES)
            right_table = self._open_table(files["right"], LONG_FORMAT_ROLES)
            return self._check_sides(read_long_pairs(left_table, right_table))
        has_nodes = "nodes" in names or self._base_entry
        if not (names and has_nodes and names <= {"nodes", "edges", "hyperedges"}):
            raise InputError(
                t"Give one of: {Option('pairs')}; {Option('left')} and {Option('right')}; "
                t"{Option('nodes')}, with any of {Option('edges')} and {Option('hyperedges')}; or "
                t"{Option('hif')}."
            )
        builder = self._create_builder(options)
        if "nodes" in names:
            builder.read_nodes(self._open_table(files["nodes"], REQUIRED_NODE_ROLES))
            if not builder.graph.nodes:
                raise InputError(f"{files['nodes']} holds no node.")
        if "edges" in names:
            table = open_edge_table(files["edges"], builder.find_known_ids)
            builder.read_edges(self._register_table(table))
        if "hyperedges" in names:
            builder.read_hyperedges(self._open_table(files["hyperedges"], HYPEREDGE_ROLES))
        return self._finish_nodes(builder)

    def _read_hif(self, source: Source, options: ImportOptions) -> ReadResult:
        from hyperset_core.io.hif_reader import HifDocument

        if source.database or options.vectors:
            raise InputError(
                t"{Option('hif')} takes neither {Option('database')} nor {Option('vectors')}."
            )
        document = HifDocument(source)
        if document.graph_type == "pairs":
            graph, summary = read_wide_pairs(self._register_table(document.build_pair_table()))
            graph = replace(graph, side_names=document.side_names)
            result = self._check_sides(PairReadResult(graph, summary))
        else:
            builder = self._create_builder(document.resolve_options(options))
            edges, hyperedges = document.build_link_tables()
            builder.read_nodes(self._register_table(document.build_node_table()))
            builder.read_edges(self._register_table(edges))
            builder.read_hyperedges(self._register_table(hyperedges))
            result = self._finish_nodes(builder)
        self.notes += document.notes
        return result

    def _open_table(self, source: Source, roles: RoleAliases) -> InputTable:
        return self._register_table(InputTable.open(source, roles))

    def _register_table(self, table: InputTable) -> InputTable:
        """Return `table`, with the ignored columns set and its notes collected later."""
        table.ignored_keys = self._ignored_keys
        self._tables.append(table)
        return table

    def _get_stored_details(self, graph_type: str) -> dict[str, Any] | None:
        """Return the stored hypergraph's details, if any. It must be of `graph_type`."""
        if not self._base_entry:
            return None
        check_graph_type(self._base_entry, graph_type)
        return self._base_entry.details

    def _check_sides(self, result: PairReadResult) -> ReadResult:
        """Return `result`, unless its side names are the stored ones in reverse."""
        if details := self._get_stored_details("pairs"):
            left, right = details["sides"]
            if list(map(str.lower, result.graph.side_names)) == [right.lower(), left.lower()]:
                raise InputError(
                    f"The stored sides are {left} on the left and {right} on the right. Swap yours."
                )
        return ReadResult(*result)

    def _create_builder(self, options: ImportOptions) -> GraphBuilder:
        return GraphBuilder(options, self._get_stored_details("nodes"), self._find_known_ids)

    def _finish_nodes(self, builder: GraphBuilder) -> ReadResult:
        self._unlisted_nodes = builder.unlisted_nodes
        self._column_keys = builder.feature_names
        return ReadResult(builder.graph, builder.summary)
