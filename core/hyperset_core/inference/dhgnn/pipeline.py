"""The steps from queries to predictions that are the same for every bundle format."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, Protocol, cast

import numpy as np

from hyperset_core.bundle.format import Bundle
from hyperset_core.data.hypergraph import Feature, LinkedNode
from hyperset_core.data.ids import normalize_id
from hyperset_core.data.ragged import Arrays, Floats
from hyperset_core.errors import InputError
from hyperset_core.features.columns import FeatureRow
from hyperset_core.features.stored import is_row_subset, is_same_row
from hyperset_core.features.vectors import to_features
from hyperset_core.inference.chunks import Chunked
from hyperset_core.inference.dhgnn.budget import RunBudget
from hyperset_core.inference.dhgnn.interface import EncodedNode, NodeLookup, NodePrediction
from hyperset_core.inference.dhgnn.new_nodes import NewNode, NewNodeEncoder
from hyperset_core.inference.dhgnn.self_exclusion import encode_changed_node, has_member_tables
from hyperset_core.inference.predictor import PredictionStatistics
from hyperset_core.inference.requests import NodeQuery
from hyperset_core.inference.sentences import estimate_encoding_cost
from hyperset_core.tasks import create_task

ITEMS_PER_CHUNK = 16  # between yields, in a Python loop over nodes
ENTRY_MICROSECONDS = 0.5  # for one link or token
CLASS_MICROSECONDS = 0.2  # for one class probability of a prediction
NO_USABLE_INPUT_REASON = "The node has no feature or link that the model knows."
DEFAULT_TIME_COLUMN = "time"
UNKNOWN_ID_REASON = "No stored node has this id. Send its features or links."

# Compares a query's features with a stored node's.
type RowPredicate = Callable[[FeatureRow, FeatureRow], bool]


class NodeBackend(Protocol):
    """The computations that differ between bundle formats."""

    encoder: NewNodeEncoder
    budget: RunBudget
    new_node_cost: float  # CPU microseconds
    max_run_nodes: int

    def compute_outputs(self, nodes: list[NewNode]) -> Chunked[Arrays]:
        """Run the graph once on `nodes`. The rows of a node with no usable input are NaN."""

    def has_features(self, row: int, features: FeatureRow, predicate: RowPredicate) -> bool:
        """Return whether `features` match those of the stored node at `row`, by `predicate`."""


class NodePipeline:
    """Encodes queries, runs `backend` on sub-batches, and formats the predictions.

    The methods that share a name with one of `NodePredictor` are documented there.
    """

    def __init__(
        self, bundle: Bundle, backend: NodeBackend, node_lookup: NodeLookup | None
    ) -> None:
        self.arrays = bundle.arrays
        self.classes = bundle.vocabularies["classes"]
        self.task = create_task(bundle.manifest.table_schema, self.classes, bundle.arrays)
        self.encoder = backend.encoder
        self.nodes = backend.encoder.nodes
        self.hyperedges = backend.encoder.hyperedges
        self.stale_ids: set[str] = set()
        self._backend = backend
        self._node_lookup = node_lookup
        self._stored_outputs = bundle.arrays[self.task.output_name]

    def encode_queries(self, queries: Iterable[NodeQuery]) -> Chunked[list[EncodedNode]]:
        items: list[EncodedNode] = []
        for index, query in enumerate(queries):
            if index and index % ITEMS_PER_CHUNK == 0:
                yield
            try:
                items.append(self.encode_query(query))
            except InputError as error:
                raise InputError(t"nodes[{index}].{error}") from None
        return items

    def encode_query(self, query: NodeQuery) -> EncodedNode:
        raw_id = query.get("id")
        node_id = None if raw_id is None else normalize_id(raw_id)
        if node_id is not None and len(query) == 1:
            return self._encode_id(node_id)
        hyperedges = query.get("hyperedges") or ()
        node = LinkedNode(
            self._read_features(query),
            query.get("neighbors") or [],
            [entry["nodes"] if isinstance(entry, dict) else entry for entry in hyperedges],
            hyperedge_types={
                index: hyperedge_type
                for index, entry in enumerate(hyperedges)
                if isinstance(entry, dict) and (hyperedge_type := entry.get("type"))
            },
        )
        if node_id is not None and not (node.features or node.neighbors or node.hyperedges):
            return self._encode_id(node_id)
        return self.encoder.encode_node(node_id, node)

    def _read_features(self, query: NodeQuery) -> dict[str, Feature]:
        """Return the features of `query`, with its `time` under the name of the time column."""
        columns = self.encoder.columns
        features = to_features(query.get("features"), columns.group_columns)
        time = query.get("time")
        if time is None:
            return features
        name = columns.time_column or DEFAULT_TIME_COLUMN
        if name not in columns.column_types and name not in columns.untyped_names:
            raise InputError("time: The model has no time column. Omit this field.")
        time_features = to_features({name: time})
        if any(features.get(key, value) != value for key, value in time_features.items()):
            raise InputError(f"time: Differs from features.{name}. Send only one of them.")
        return features | time_features

    def _encode_id(self, node_id: str) -> int | str:
        row = self.nodes.find_row(node_id)
        return node_id if row is None or node_id in self.stale_ids else row

    def resolve_stored_duplicate(self, item: EncodedNode) -> EncodedNode:
        if not isinstance(item, NewNode) or item.has_declared_links:
            return item
        row = self._find_row(item, is_same_row)
        return item if row is None else row

    def find_matching_stored_row(self, item: EncodedNode) -> int | None:
        if isinstance(item, NewNode):
            return self._find_row(item, is_row_subset)
        return item if isinstance(item, int) else self.nodes.find_row(item)

    def _find_row(self, node: NewNode, predicate: RowPredicate) -> int | None:
        """Return the row with the id of `node`, if their features satisfy `predicate`."""
        row = None if node.id is None else self.nodes.find_row(node.id)
        if row is not None and self._backend.has_features(row, node.features, predicate):
            return row
        return None

    def estimate_cost(self, items: list[EncodedNode]) -> float:
        if str in map(type, items):  # an unknown or stale id needs a database read
            return math.inf
        new_nodes = [item for item in items if isinstance(item, NewNode)]
        cost = len(new_nodes) * self._backend.new_node_cost
        cost += len(items) * self.task.output_width * CLASS_MICROSECONDS
        for node in new_nodes:
            entry_count = node.stored_link_count + self._backend.budget.count_tokens(node)
            cost += ENTRY_MICROSECONDS * entry_count
        for name in self.encoder.columns.sentence_dims:
            texts = [text for node in new_nodes if (text := node.features.texts.get(name))]
            cost += estimate_encoding_cost(texts)
        return cost

    def fetch_stored_nodes(self, ids: list[str]) -> dict[str, LinkedNode]:
        if not (ids and self._node_lookup):
            return {}
        if has_member_tables(self.arrays):
            return self._node_lookup(ids, self.hyperedges)
        # A node that is in the tables needs its hyperedges' members, to exclude itself from them.
        known_ids = {node_id for node_id in ids if self.nodes.find_row(node_id) is not None}
        stored_nodes = self._node_lookup(list(known_ids), ()) if known_ids else {}
        if new_ids := [node_id for node_id in ids if node_id not in known_ids]:
            stored_nodes |= self._node_lookup(new_ids, self.hyperedges)
        return stored_nodes

    def encode_stored_node(self, node_id: str, node: LinkedNode) -> int | NewNode:
        row = self.nodes.find_row(node_id)
        if row is None:
            return self.encoder.encode_node(node_id, node)
        if self.find_unchanged_row(node_id, node.features) is not None:
            return row
        node = replace(node, features=self._select_model_features(node.features))
        return encode_changed_node(self.encoder, self.arrays, row, node)

    def find_unchanged_row(self, node_id: str, features: Mapping[str, Feature]) -> int | None:
        try:
            feature_row = self.encoder.columns.parse_row(self._select_model_features(features))
        except InputError:
            return None
        return self._find_row(NewNode(node_id, feature_row, [], []), is_same_row)

    def _select_model_features(self, features: Mapping[str, Feature]) -> dict[str, Feature]:
        """Return `features` without the columns that were added to the store after training."""
        names = self.encoder.columns.feature_names
        return {
            name: value
            for name, value in features.items()
            if name in names or name.lower() in names
        }

    def resolve_items(
        self, items: list[EncodedNode]
    ) -> Chunked[list[int | NewNode | NodePrediction]]:
        """Return `items`, with each id read from the store and passed to `encode_stored_node`.

        An id that is not stored, or whose node does not fit the model, gets a null prediction.
        """
        unknown_ids = {item for item in items if isinstance(item, str)}
        stored_nodes = self.fetch_stored_nodes(list(unknown_ids))
        resolved_items: list[int | NewNode | NodePrediction] = []
        for item in items:
            if isinstance(item, str):
                resolved_items.append(self._resolve_id(item, stored_nodes.get(item)))
                yield
            else:
                resolved_items.append(item)
        return resolved_items

    def _resolve_id(self, node_id: str, node: LinkedNode | None) -> int | NewNode | NodePrediction:
        if node is None:
            return self._build_null_prediction(node_id, UNKNOWN_ID_REASON)
        try:
            return self.encode_stored_node(node_id, node)
        except InputError as error:
            reason = f"The stored node does not fit this model. {error}"
            return self._build_null_prediction(node_id, reason)

    def predict_sub_batch(self, items: list[EncodedNode]) -> Chunked[list[NodePrediction]]:
        """Return a prediction for each of `items`, with at most one database read."""
        resolved_items = yield from self.resolve_items(items)
        new_nodes = [item for item in resolved_items if isinstance(item, NewNode)]
        new_rows = iter((yield from self.get_output_rows(new_nodes, self.task.output_name)))
        predictions: list[NodePrediction] = []
        for index, item in enumerate(resolved_items):
            if index and index % ITEMS_PER_CHUNK == 0:
                yield
            if isinstance(item, int):
                output = self._stored_outputs[item].tolist()
                predictions.append(self._build_prediction(self.nodes.names[item], output))
            elif isinstance(item, NewNode):
                predictions.append(self._build_new_node_prediction(item, next(new_rows).tolist()))
            else:
                predictions.append(item)
        return predictions

    def predict_outputs(self, items: list[EncodedNode]) -> Chunked[Floats]:
        resolved_items = yield from self.resolve_items(items)
        new_nodes = [item for item in resolved_items if isinstance(item, NewNode)]
        new_rows = iter((yield from self.get_output_rows(new_nodes, self.task.output_name)))
        outputs = np.full((len(items), self.task.output_width), np.nan, np.float32)
        for index, item in enumerate(resolved_items):
            if isinstance(item, int):
                outputs[index] = self._stored_outputs[item]
            elif isinstance(item, NewNode):
                outputs[index] = next(new_rows)
        return outputs

    def get_output_rows(self, nodes: list[NewNode], name: str) -> Chunked[list[Floats]]:
        """Return each node's row of the output `name`, computing those not in its `outputs`."""
        if not nodes:
            return []
        pending_nodes = (node for node in nodes if not node.outputs)
        rows = iter((yield from self.compute_output_rows(pending_nodes, name)))
        return [node.outputs[name] if node.outputs else next(rows) for node in nodes]

    def compute_output_rows(self, nodes: Iterable[NewNode], name: str) -> Chunked[list[Floats]]:
        """Return each node's row of the output `name`, consuming `nodes` one run at a time."""
        rows: list[Floats] = []
        for sub_batch in self._backend.budget.split_nodes(nodes, self._backend.max_run_nodes):
            outputs = yield from self._backend.compute_outputs(sub_batch)
            rows.extend(outputs[name])
        return rows

    def _build_prediction(self, node_id: str | None, output: list[float]) -> NodePrediction:
        if math.isnan(output[0]):
            return self._build_null_prediction(node_id, NO_USABLE_INPUT_REASON)
        return cast(NodePrediction, {"id": node_id, **self.task.decode_output(output)})

    def _build_null_prediction(self, node_id: str | None, reason: str) -> NodePrediction:
        null_fields = dict.fromkeys(self.task.prediction_fields)
        return cast(NodePrediction, {"id": node_id, **null_fields, "reason": reason})

    def _build_new_node_prediction(self, node: NewNode, output: list[float]) -> NodePrediction:
        prediction = self._build_prediction(node.id, output)
        reason = prediction.pop("reason", None)  # it is the last key of a response
        prediction["unknown_neighbors"] = node.unknown_neighbors
        prediction["unknown_hyperedges"] = node.unknown_hyperedges
        issues = self.encoder.columns.check_row(node.features)
        prediction["unseen_categories"] = list(issues.unseen_categories)
        prediction["missing_features"] = issues.missing_features
        prediction["out_of_range"] = issues.out_of_range
        if reason:
            prediction["reason"] = reason
        return prediction

    def get_hyperedge_id(self, row: int) -> str | None:
        """Return the id of the hyperedge at `row`, or None if it is new or has no id."""
        return self.hyperedges.names[row] if 0 <= row < len(self.hyperedges) else None

    def get_predicted_label(self, row: int) -> str | None:
        """Return the most probable class or the value of the stored node at `row`, as text."""
        return self.task.summarize_outputs(self._stored_outputs[[row]])

    def build_example_requests(self) -> dict[str, Any]:
        ids = self.nodes.names.get_first_strings(2)
        stored_query = {"id": ids[0]}
        new_query = {"neighbors": ids}
        requests: dict[str, Any] = {
            "classify_nodes": {"nodes": [stored_query, new_query]},
            "explain_node": {"node": stored_query},
            "evaluate_nodes": {"nodes": [{**new_query, "label": self.task.example_label}]},
            "search_nodes": {"text": ids[0][:3]},
        }
        if "audit_scores" in self.arrays:
            requests["audit"] = {"k": 3}
        return requests

    def summarize_predictions(
        self, items: list[EncodedNode], predictions: list[NodePrediction]
    ) -> PredictionStatistics:
        known_count = 0
        unknown_count = 0
        for item, prediction in zip(items, predictions, strict=True):
            if isinstance(item, NewNode):
                known_count += len(item.neighbors) + len(item.hyperedges)
                unknown_count += len(item.unknown_neighbors) + len(item.unknown_hyperedges)
            elif isinstance(item, int) or prediction.get("reason") != UNKNOWN_ID_REASON:
                known_count += 1
            else:
                unknown_count += 1
        confidences = map(self.task.get_confidence, filter(self.task.has_prediction, predictions))
        scores = [confidence for confidence in confidences if confidence is not None]
        return PredictionStatistics(known_count, unknown_count, scores)
