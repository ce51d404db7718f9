"""Reading the rows of a table as nodes to classify."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import batched, islice
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError

from hyperset_core.batch.request_readers import CHUNK_ROWS, RequestBatch, RequestReader
from hyperset_core.data.hypergraph import Node
from hyperset_core.data.ids import format_validation_error
from hyperset_core.errors import InputError
from hyperset_core.inference.chunks import Chunked, run_to_completion
from hyperset_core.inference.dhgnn.interface import EncodedNode, NodePredictor
from hyperset_core.inference.dhgnn.new_nodes import NewNode
from hyperset_core.inference.requests import NodeQuery
from hyperset_core.io.arrow_utils import Column, mask_in_values, to_python_list
from hyperset_core.io.feature_columns import FeatureReader
from hyperset_core.io.matrix import FeatureMatrix
from hyperset_core.io.nodes import (
    LINK_ROLES,
    REQUIRED_NODE_ROLES,
    group_by_node,
    read_node_ids,
    select_feature_columns,
)
from hyperset_core.io.readers import RowBatch
from hyperset_core.io.set_columns import SetReader, read_sets
from hyperset_core.io.source import Source
from hyperset_core.io.table import InputTable
from hyperset_core.io.targets import read_node_labels

NODE_QUERY_ADAPTER = TypeAdapter[Any](NodeQuery)
LINK_SCAN_CHUNK_ROWS = 16


class StoredNodeReader(RequestReader):
    """Reads the stored nodes `node_ids` as encoded nodes, with their ids as the only column."""

    table = None

    def __init__(self, classifier: NodePredictor, node_ids: Iterable[str]) -> None:
        self._classifier = classifier
        self._node_ids = node_ids

    def __iter__(self) -> Iterator[RequestBatch]:
        for node_ids in batched(self._node_ids, CHUNK_ROWS, strict=False):
            nodes = [self._classifier.encode_query({"id": node_id}) for node_id in node_ids]
            yield RowBatch(np.arange(len(node_ids)), [list(node_ids)]), nodes


class NodeRequestReader(RequestReader):
    """Reads each row as an `EncodedNode`, parsing each feature as the type it had in training."""

    table: InputTable

    def __init__(
        self, classifier: NodePredictor, source: Source, vectors: Mapping[str, Any]
    ) -> None:
        """`vectors` maps a feature's name to a [rows, dimensions] matrix, or to its file."""
        self._classifier = classifier
        self.table = InputTable.open(source, REQUIRED_NODE_ROLES)
        self._unseen_features = dict.fromkeys(classifier.encoder.columns.feature_names)
        self._has_new_node = False
        self._matrices = [FeatureMatrix(name, matrix) for name, matrix in vectors.items()]
        self._link_readers = _create_link_readers(self.table)
        self._batches: Iterator[RequestBatch] | None = None

    def __iter__(self) -> Iterator[RequestBatch]:
        run_to_completion(self.prepare_rows())
        assert self._batches
        return self._batches

    def prepare_rows(self) -> Chunked[None]:
        """If rows link to each other, encode all of them in memory as one batch of the model."""
        if self._batches:
            return
        has_linked_rows = yield from self._detect_linked_rows()
        if not has_linked_rows:
            self._batches = self._iter_encoded_chunks()
            return
        batches = []
        nodes = []
        for batch, batch_nodes in self._iter_encoded_chunks():
            batches.append(batch)
            nodes += batch_nodes
            yield
        linked_nodes = yield from self._classifier.link_new_nodes(nodes)
        node_iterator = iter(linked_nodes)
        self._batches = ((batch, list(islice(node_iterator, len(batch)))) for batch in batches)

    def iter_labeled_nodes(self) -> Iterator[tuple[EncodedNode, str]]:
        """Yield each node that has a label, with that label."""
        feature_names = self._classifier.encoder.columns.feature_names
        for batch, nodes in self:
            if not nodes:
                continue
            labels = read_node_labels(self.table, batch, self._classifier.classes)
            self.table.check_similar_column_names({"label": ()}, feature_names)
            yield from ((node, label) for node, label in zip(nodes, labels, strict=True) if label)

    @property
    def missing_features(self) -> list[str]:
        """The model's features that no row had. It is empty if every row was a training node."""
        return list(self._unseen_features) if self._has_new_node else []

    def _detect_linked_rows(self) -> Chunked[bool]:
        """Return whether a row has another new row as a neighbor, or shares a new hyperedge."""
        if not self._classifier.encoder.uses_links:
            return False
        if not self.table.is_json and not any(
            _resolve_link_column(self.table, role) for role in LINK_ROLES
        ):
            return False
        table = InputTable.open(self.table.source, REQUIRED_NODE_ROLES)
        link_readers = _create_link_readers(table)
        id_arrays = []
        unknown_neighbor_ids: set[str] = set()
        unknown_hyperedge_counts: Counter[str] = Counter()
        for batch in table.iter_batches():
            if not len(batch):
                yield
                continue
            id_arrays.append(read_node_ids(table, batch))
            row_links = filter(None, _read_links(table, link_readers, batch))
            yield
            for chunk in batched(row_links, LINK_SCAN_CHUNK_ROWS, strict=False):
                for links in chunk:
                    with suppress(InputError, ValidationError):  # `_encode_row` reports these
                        query = NODE_QUERY_ADAPTER.validate_python(links)
                        node = self._classifier.encode_query(query)
                        if isinstance(node, NewNode):
                            unknown_neighbor_ids.update(node.unknown_neighbors)
                            unknown_hyperedge_counts.update(node.unknown_hyperedges)
                yield
        if max(unknown_hyperedge_counts.values(), default=0) > 1:
            return True
        if not unknown_neighbor_ids:
            return False
        neighbor_ids = list(unknown_neighbor_ids)
        return any(mask_in_values(row_ids, neighbor_ids).any() for row_ids in id_arrays)

    def _iter_encoded_chunks(self) -> Iterator[RequestBatch]:
        """Yield up to `CHUNK_ROWS` rows at a time, each encoded independently of the others."""
        table = self.table
        columns = self._classifier.encoder.columns
        feature_reader = FeatureReader(
            table, columns.column_types, "leave it empty", self._scan_feature_column
        )
        is_model_feature = set(columns.feature_names).__contains__
        row_count = 0
        for batch in table.iter_batches():
            if not len(batch):
                yield batch, []
                continue
            node_ids = read_node_ids(table, batch).to_pylist()
            feature_columns = feature_reader.read_columns(
                select_feature_columns(table, batch, is_model_feature, columns.feature_names),
                batch.line_numbers,
            )
            row_features = group_by_node(feature_columns, len(node_ids))
            nodes = [
                Node(node_id, features=features)
                for node_id, features in zip(node_ids, row_features, strict=True)
            ]
            for matrix in self._matrices:
                matrix.attach_to_nodes(nodes, row_count)
            row_count += len(nodes)
            row_links = _read_links(table, self._link_readers, batch)
            for start in range(0, len(batch), CHUNK_ROWS):
                row_slice = slice(start, start + CHUNK_ROWS)
                chunk = batch.slice_rows(row_slice)
                rows = zip(chunk.line_numbers, nodes[row_slice], row_links[row_slice], strict=True)
                yield chunk, [self._encode_row(*row) for row in rows]
        for matrix in self._matrices:
            matrix.check_row_count(row_count)

    def _scan_feature_column(self, name: str) -> Iterator[Column]:
        """Yield the blocks of the feature `name` in a separate pass over the source."""
        table = InputTable.open(self.table.source, REQUIRED_NODE_ROLES)
        feature_names = self._classifier.encoder.columns.feature_names
        for batch in filter(len, table.iter_batches()):
            yield from select_feature_columns(table, batch, name.__eq__, feature_names).values()

    def _encode_row(self, line_number: int, node: Node, links: dict[str, Any]) -> EncodedNode:
        """Return `node` with `links` encoded, or raise an `InputError` that names `line_number`."""
        for name in self._unseen_features.keys() & node.features:
            del self._unseen_features[name]
        try:
            query: Any = NODE_QUERY_ADAPTER.validate_python(links) if links else {}
            # A row number may equal a stored node's id by coincidence, so alone it is no id.
            has_id = node.features or any(links.values()) or not self.table.has_implicit_ids
            encoded_node = self._classifier.encode_query(
                query | {"id": node.name if has_id else None, "features": node.features}
            )
        except ValidationError as error:
            raise self.table.build_error(line_number, format_validation_error(error)) from None
        except InputError as error:
            raise self.table.build_error(line_number, error) from None
        encoded_node = self._classifier.resolve_stored_duplicate(encoded_node)
        is_stale_id = isinstance(encoded_node, str) and encoded_node in self._classifier.stale_ids
        if not (isinstance(encoded_node, int) or is_stale_id):
            self._has_new_node = True
        return encoded_node


class NodeQueryReader(NodeRequestReader):
    """Reads each row as the request `{"node": NodeQuery}`."""

    def _encode_row(self, line_number: int, node: Node, links: dict[str, Any]) -> Any:
        encoded_node = super()._encode_row(line_number, node, links)
        if isinstance(encoded_node, int) and node.name in self._classifier.stale_ids:
            # The id alone would select the node's current features instead of the row's.
            return {"node": links | {"id": node.name, "features": node.features}}
        if isinstance(encoded_node, int | str):
            return {"node": {"id": node.name}}
        return {"node": links | {"id": encoded_node.id, "features": node.features}}


def _create_link_readers(table: InputTable) -> dict[str, SetReader]:
    return {role: SetReader(table, role) for role in LINK_ROLES}


def _resolve_link_column(table: InputTable, role: str) -> bool:
    """Return whether `table` has a column for `role`, accepting `neighbours` for `neighbors`."""
    if (
        role == "neighbors"
        and table.find_column_index(role) is None
        and "neighbours" in table.column_keys
    ):
        table.assign_role(role, "neighbours")
    return table.find_column_index(role) is not None


def _drop_null_fields(link: Any) -> Any:
    """Return `link` without the null fields that a struct column adds for its other rows."""
    if isinstance(link, dict):
        return {name: value for name, value in link.items() if value is not None}
    return link


def _has_objects(column: Column) -> bool:
    """Return whether the lists in `column` contain dicts or structs, rather than only ids."""
    if isinstance(column, list):
        return any(dict in map(type, cell) for cell in column if isinstance(cell, list))
    return "struct" in str(column.type)


def _read_links(
    table: InputTable, link_readers: dict[str, SetReader], batch: RowBatch
) -> list[dict[str, Any]]:
    """Return the `neighbors` and `hyperedges` of each row of `batch`."""
    link_columns: dict[str, Any] = {}
    for role, reader in link_readers.items():
        if not _resolve_link_column(table, role):
            table.check_mapped_columns(role)
            continue
        column = table.get_column(batch, role)
        if table.is_json:  # in JSON, a hyperedge may be a list of its members
            link_columns[role] = to_python_list(column)
        elif _has_objects(column):
            link_columns[role] = [
                cell and [_drop_null_fields(link) for link in cell]
                for cell in to_python_list(column)
            ]
        else:
            link_columns[role] = read_sets([reader], batch)[0].group_by_row(len(batch))
    return group_by_node(link_columns, len(batch))
