"""Building a hypergraph from tables of nodes, edges and hyperedges."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hyperset_core.data.hypergraph import EdgeAttributes, Node, NodeHypergraph
from hyperset_core.data.ragged import (
    Bools,
    Floats,
    Ints,
    Ragged,
    compute_offsets,
    find_first_occurrences,
)
from hyperset_core.errors import InputError, Option
from hyperset_core.io.arrow_utils import (
    TEXT_TYPE,
    DictionaryEncoding,
    TextArray,
    decode_dictionary,
    encode_dictionary,
    is_text,
    map_masked_cells,
    mask_in_values,
    mask_nonempty,
    match_regex,
    to_numpy_array,
    to_text_array,
)
from hyperset_core.io.edge_lists import EDGE_ROLES, KnownIdLookup, infer_endpoint_columns
from hyperset_core.io.id_columns import read_encoded_ids, read_ids, validate_json_column
from hyperset_core.io.label_columns import read_weights
from hyperset_core.io.node_roles import set_positive_class
from hyperset_core.io.node_table import NodeTable
from hyperset_core.io.nodes import JSON_IDS_ADAPTER, reject_empty_cells
from hyperset_core.io.options import ImportOptions
from hyperset_core.io.set_columns import JSON_SETS_ADAPTER, SetReader
from hyperset_core.io.table import InputTable, RoleAliases
from hyperset_core.options import ColumnType
from hyperset_core.store.appender import ReferencedNodes
from hyperset_core.store.hypergraphs import make_empty_details

HYPEREDGE_ROLES: RoleAliases = {"hyperedge": ("id",), "node": ("nodes", "member", "members")}


@dataclass
class NodeSummary:
    """Counts of the records that were merged, updated or skipped."""

    repeated_nodes: int = 0
    updated_nodes: int = 0
    repeated_edges: int = 0
    updated_weights: int = 0
    loops: int = 0
    empty_hyperedges: int = 0


class GraphBuilder:
    """Builds `graph`. An append passes the stored hypergraph's `details` and `find_stored_ids`."""

    def __init__(
        self,
        options: ImportOptions,
        details: Mapping[str, Any] | None = None,
        find_stored_ids: KnownIdLookup | None = None,
    ) -> None:
        self._options = options
        self._is_append = details is not None
        self._details = details or make_empty_details("nodes")
        self._find_stored_ids = find_stored_ids
        types = {name: ColumnType(value) for name, value in self._details["kinds"].items()}
        self.graph = NodeHypergraph([], np.empty((0, 2), np.int64), Ragged.from_rows([]), [], types)
        self.summary = NodeSummary()
        self.feature_names: set[str] = set()  # normalized, including the ignored ones
        self._ids: TextArray = pa.array([], TEXT_TYPE)
        self._references: list[tuple[InputTable, TextArray, Ints]] = []  # ids and line numbers

    @property
    def unlisted_nodes(self) -> ReferencedNodes:
        """The nodes that only links name, which must already be stored."""

        def build_error(node_id: str) -> InputError:
            for table, ids, line_numbers in self._references:
                if (id_mask := mask_in_values(ids, [node_id])).any():
                    return table.build_error(line_numbers[id_mask][0], _format_unknown_id(node_id))
            raise KeyError(node_id)

        node_count = sum(len(ids.unique()) for _, ids, _ in self._references)
        return ReferencedNodes(node_count, build_error)

    def find_known_ids(self, ids: set[str]) -> set[str]:
        """Return those of `ids` that are in the node table or in the store."""
        known_ids = set(self._ids.filter(mask_in_values(self._ids, ids)).to_pylist())
        if self._find_stored_ids:
            known_ids |= self._find_stored_ids(ids - known_ids)
        return known_ids

    def read_nodes(self, table: InputTable) -> None:
        nodes = NodeTable(table, self._options, self._details)
        self._ids = nodes.ids
        self.summary.repeated_nodes = nodes.duplicate_count
        self.feature_names = nodes.feature_names
        self.graph = replace(self.graph, nodes=nodes.nodes, column_types=nodes.feature_types)
        if (name := self._options.positive_class) is not None:
            classes = {node.label for node in nodes.nodes if node.label is not None}
            classes.update(self._details["classes"])
            set_positive_class(table.source.schema, name, classes)

    def read_edges(self, table: InputTable) -> None:
        """Read the edges of `table`, without self-loops and duplicates."""
        batch = table.read_all_rows()
        infer_endpoint_columns(table)
        table.check_mapped_columns("weight", "type")
        if table.delimiter:
            sources = table.get_text_column(batch, "source")
            comment_mask = match_regex(sources, "^[#%]+(?: |$)", required_characters="#%")
            if comment_mask.any():
                is_record = ~comment_mask
                is_record[comment_mask] = self._mask_known_ids(sources.filter(comment_mask))
                batch = batch.take_rows(np.flatnonzero(is_record))
            del sources
        line_numbers = batch.line_numbers
        endpoints = np.empty((len(batch), 2), np.int64)
        for index, role in enumerate(EDGE_ROLES):
            validate_json_column(table, batch, role, JSON_IDS_ADAPTER)
            ids = read_ids(table, batch, role)
            reject_empty_cells(table, batch, role, ids)
            endpoints[:, index] = self._resolve_node_indices(table, ids, line_numbers)
            del ids
        weights = read_weights(table, batch)
        is_weighted = not np.isnan(weights).all()
        weights = np.nan_to_num(weights, nan=1) if is_weighted else np.broadcast_to(1.0, len(batch))
        type_names, types = read_encoded_ids(table, batch, "type")
        table.check_similar_column_names({"weight": ("weights", "value", "count", "strength")})
        table.report_unused_columns(batch)
        if table.column_keys[:3] == ["1", "2", "3"] and 2 not in table.used_column_indices:
            table.add_note("if column 3 is the weight or the type, name it so in a header row.")
        del batch

        is_directed = self._options.directed or self._details["directed"]
        if not is_directed:
            endpoints.sort()
        if len(self._ids) ** 2 * len(type_names) >= 2**63:
            raise InputError(
                t"{table.source} has {len(type_names):,} edge types, which is too many. Pass "
                t"{Option('ignore', 'type')}."
            )
        keys = (endpoints[:, 0] * len(self._ids) + endpoints[:, 1]) * len(type_names) + types
        loop_mask = endpoints[:, 0] == endpoints[:, 1]
        keys[loop_mask] = 0  # no other edge has this key
        if is_weighted:
            _check_weights(table, line_numbers, np.where(loop_mask, 1, weights), keys, is_directed)
        order = keys.argsort()
        keys.sort()
        rows = order[np.diff(keys, prepend=0) != 0]
        del keys, order
        self.summary.loops = int(loop_mask.sum())
        self.summary.repeated_edges = len(line_numbers) - self.summary.loops - len(rows)
        attributes = EdgeAttributes(
            weights[rows], types[rows], type_names, is_directed, is_weighted
        )
        self.graph = replace(self.graph, edges=endpoints[rows], edge_attributes=attributes)

    def read_hyperedges(self, table: InputTable) -> None:
        """Read the hyperedges of `table`. Records with the same id are one hyperedge."""
        batch = table.read_all_rows()
        row_count = len(batch)
        hyperedge_ids = read_ids(table, batch, "hyperedge")
        column = table.get_column(batch, "node")
        if table.is_json:
            validate_json_column(table, batch, "node", JSON_SETS_ADAPTER, display_name="nodes")
        else:
            reject_empty_cells(table, batch, "hyperedge", hyperedge_ids)
            if is_text(column):
                reject_empty_cells(table, batch, "node", to_text_array(column))
        reader = SetReader(table, "node", self._mask_known_ids)
        rows, member_ids = reader.read_members(column, batch.line_numbers)
        members = self._resolve_node_indices(table, member_ids, batch.line_numbers[rows])
        row_types = read_encoded_ids(table, batch, "type")
        line_numbers = batch.line_numbers
        table.report_unused_columns(batch)
        del batch, column, member_ids
        unnamed_mask = ~mask_nonempty(hyperedge_ids)
        names, codes = encode_dictionary(hyperedge_ids)
        if unnamed_mask.any():  # each such record is a separate hyperedge, in input order
            names = decode_dictionary(names, codes)
            codes = np.where(unnamed_mask, np.arange(row_count), find_first_occurrences(codes))
        self.summary.empty_hyperedges = row_count - int(np.count_nonzero(np.bincount(rows)))
        types, type_names = _resolve_hyperedge_types(table, line_numbers, row_types, codes, names)
        segment_ids = codes[rows]
        del rows, codes, hyperedge_ids
        sets = Ragged.from_entries(segment_ids, members, len(names)).deduplicate_values()
        nonempty_indices = np.flatnonzero(sets.sizes)
        sets = Ragged(compute_offsets(sets.sizes[nonempty_indices]), sets.values)
        hyperedge_names = [names[index] or None for index in nonempty_indices.tolist()]
        self.graph = replace(
            self.graph,
            hyperedges=sets,
            hyperedge_names=hyperedge_names,
            hyperedge_types=types[nonempty_indices],
            hyperedge_type_names=type_names,
        )

    def _mask_known_ids(self, ids: TextArray) -> Bools:
        return mask_in_values(ids, self.find_known_ids(set(ids.to_pylist())))

    def _resolve_node_indices(self, table: InputTable, ids: TextArray, line_numbers: Ints) -> Ints:
        """Return the node index of each of `ids`. An append adds the ids that are not listed."""
        indices = pc.index_in(ids, self._ids)
        if indices.null_count and table.delimiter:
            # A released store has no id format, so a link to its node `1.0` is read as `1`.
            integer_mask = to_numpy_array(indices.is_null()) & match_regex(ids, r"^-?\d+$")
            integers = ids.filter(integer_mask).unique().to_pylist()
            decimal_ids = self.find_known_ids({f"{integer}.0" for integer in integers})
            stripped_ids = {node_id.removesuffix(".0") for node_id in decimal_ids}
            stripped_mask = mask_in_values(ids, stripped_ids - self.find_known_ids(stripped_ids))
            ids = map_masked_cells(ids, stripped_mask, "{}.0".format)
            indices = pc.index_in(ids, self._ids)
        if indices.null_count:
            unknown_mask = to_numpy_array(indices.is_null())
            unknown_ids = ids.filter(unknown_mask)
            if not self._is_append:
                message = _format_unknown_id(unknown_ids[0].as_py())
                raise table.build_error(line_numbers[unknown_mask][0], message)
            self._references.append((table, unknown_ids, line_numbers[unknown_mask]))
            new_ids = unknown_ids.unique()
            self._ids = pa.concat_arrays([self._ids, new_ids])
            self.graph.nodes.extend(map(Node, new_ids.to_pylist()))
            indices = pc.index_in(ids, self._ids)
        return indices.to_numpy().astype(np.int64)


def _resolve_hyperedge_types(
    table: InputTable,
    line_numbers: Ints,
    row_types: DictionaryEncoding,
    hyperedge_indices: Ints,
    names: list[str],
) -> tuple[Ints, list[str]]:
    """Return the type index of each hyperedge in `names`, and the type names, starting with "".

    Each row is of the hyperedge at its `hyperedge_indices` entry. Raises `InputError` if the
    nonempty `row_types` of one hyperedge differ.
    """
    type_names = list(dict.fromkeys(["", *row_types.values]))
    types = np.zeros(len(names), np.int64)
    if len(type_names) == 1:
        return types, type_names
    index_by_name = {name: index for index, name in enumerate(type_names)}
    type_indices = np.array([index_by_name[name] for name in row_types.values])[row_types.codes]
    typed_rows = np.flatnonzero(type_indices)
    typed_hyperedges, first_indices = np.unique(hyperedge_indices[typed_rows], return_index=True)
    types[typed_hyperedges] = type_indices[typed_rows[first_indices]]
    table.reject_invalid_rows(
        line_numbers,
        (type_indices != 0) & (type_indices != types[hyperedge_indices]),
        lambda row: (
            t"the hyperedge {names[hyperedge_indices[row]]!r} has the type "
            t"{type_names[type_indices[row]]!r} here, and "
            t"{type_names[types[hyperedge_indices[row]]]!r} earlier. Use a different id for each "
            t"type, or pass {Option('ignore', 'type')}."
        ),
    )
    return types, type_names


def _check_weights(
    table: InputTable, line_numbers: Ints, weights: Floats, keys: Ints, is_directed: bool
) -> None:
    """Raise `InputError` if two edges with equal `keys` have different `weights`."""
    first_rows = find_first_occurrences(keys)
    hint = t"" if is_directed else t" If edges are directed, pass {Option('directed', True)}."
    table.reject_invalid_rows(
        line_numbers,
        weights != weights[first_rows],
        lambda row: (
            t"this edge has the weight {weights[first_rows[row]]:g} on {table.row_unit} "
            t"{line_numbers[first_rows[row]]}, and {weights[row]:g} here. Sum them in one row, or "
            t"pass {Option('ignore', 'weight')}.{hint}"
        ),
    )


def _format_unknown_id(node_id: str) -> str:
    return f"the node {node_id[:60]!r} is not in the nodes. Add it, or delete this link."
