"""The node classifier of the current bundle format."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from hyperset_core.bundle.format import Bundle
from hyperset_core.bundle.manifest import ClassifierManifest
from hyperset_core.data.hypergraph import Feature, LinkedNode
from hyperset_core.data.ragged import Arrays, Bools, Floats
from hyperset_core.inference.bundle_sessions import BundleSessions
from hyperset_core.inference.chunks import Chunked, run_to_completion
from hyperset_core.inference.dhgnn.attributions import compute_attributions
from hyperset_core.inference.dhgnn.backend import GraphBackend
from hyperset_core.inference.dhgnn.batch_neighbors import compute_linked_outputs
from hyperset_core.inference.dhgnn.interface import (
    EncodedNode,
    NodeAttributions,
    NodeLookup,
    NodePrediction,
    NodePredictor,
)
from hyperset_core.inference.dhgnn.link_tables import count_layers
from hyperset_core.inference.dhgnn.new_nodes import NewNode
from hyperset_core.inference.dhgnn.pipeline import NodePipeline
from hyperset_core.inference.predictor import PredictionStatistics, predict_sub_batches
from hyperset_core.inference.requests import NodeQuery, NodesRequest
from hyperset_core.options import Device


class Classifier(NodePredictor):
    """Predicts from a stored node's id, or from a new node's features and links."""

    def __init__(
        self, bundle: Bundle, device: Device, node_lookup: NodeLookup | None = None
    ) -> None:
        """`node_lookup` reads the nodes that were stored after training."""
        assert isinstance(bundle.manifest, ClassifierManifest)
        self.bundle = bundle
        self.manifest = bundle.manifest
        self.arrays = bundle.arrays
        self.sessions = BundleSessions(bundle, device)
        self.session = self.sessions.main
        self.backend = GraphBackend(bundle, self.manifest, self.sessions)
        self._pipeline = NodePipeline(bundle, self.backend, node_lookup)
        self.task = self._pipeline.task
        self.classes = self._pipeline.classes
        self.encoder = self._pipeline.encoder
        self.nodes = self._pipeline.nodes
        self.hyperedges = self._pipeline.hyperedges
        self.stale_ids = self._pipeline.stale_ids
        self.vocabularies = {"nodes": self.nodes}

    def prepare_in_chunks(self, request: NodesRequest) -> Chunked[list[EncodedNode]]:
        return self._pipeline.encode_queries(request["nodes"])

    def predict_in_chunks(self, items: list[EncodedNode]) -> Chunked[list[NodePrediction]]:
        return predict_sub_batches(self._pipeline.predict_sub_batch, items)

    def prepare_items(self, request: NodesRequest) -> list[EncodedNode]:
        return run_to_completion(self.prepare_in_chunks(request))

    def predict_items(self, items: list[EncodedNode]) -> list[NodePrediction]:
        return run_to_completion(self.predict_in_chunks(items))

    def predict(self, request: NodesRequest) -> list[NodePrediction]:
        return self.predict_items(self.prepare_items(request))

    def estimate_cost(self, items: list[EncodedNode]) -> float:
        return self._pipeline.estimate_cost(items)

    def summarize_predictions(
        self, items: list[EncodedNode], predictions: list[NodePrediction]
    ) -> PredictionStatistics:
        return self._pipeline.summarize_predictions(items, predictions)

    def build_example_requests(self) -> dict[str, Any]:
        return self._pipeline.build_example_requests()

    def encode_query(self, query: NodeQuery) -> EncodedNode:
        return self._pipeline.encode_query(query)

    def encode_queries(self, queries: Iterable[NodeQuery]) -> Chunked[list[EncodedNode]]:
        return self._pipeline.encode_queries(queries)

    def fetch_stored_nodes(self, ids: list[str]) -> dict[str, LinkedNode]:
        return self._pipeline.fetch_stored_nodes(ids)

    def encode_stored_node(self, node_id: str, node: LinkedNode) -> int | NewNode:
        return self._pipeline.encode_stored_node(node_id, node)

    def find_unchanged_row(self, node_id: str, features: Mapping[str, Feature]) -> int | None:
        return self._pipeline.find_unchanged_row(node_id, features)

    def resolve_stored_duplicate(self, item: EncodedNode) -> EncodedNode:
        return self._pipeline.resolve_stored_duplicate(item)

    def find_matching_stored_row(self, item: EncodedNode) -> int | None:
        return self._pipeline.find_matching_stored_row(item)

    def link_new_nodes(self, items: list[EncodedNode]) -> Chunked[list[EncodedNode]]:
        new_nodes = [item for item in items if isinstance(item, NewNode)]
        if not (self.encoder.uses_links and any(node.raw_node for node in new_nodes)):
            return items
        layer_count = count_layers(self.arrays)
        linked_nodes = yield from compute_linked_outputs(self.backend, new_nodes, layer_count)
        replacements = iter(linked_nodes)
        return [next(replacements) if isinstance(item, NewNode) else item for item in items]

    def predict_outputs(self, items: list[EncodedNode]) -> Chunked[Floats]:
        return self._pipeline.predict_outputs(items)

    def embed_nodes(self, items: list[EncodedNode]) -> Floats:
        resolved_items = run_to_completion(self._pipeline.resolve_items(items))
        new_nodes = [item for item in resolved_items if isinstance(item, NewNode)]
        new_rows = iter(run_to_completion(self._pipeline.get_output_rows(new_nodes, "embedding")))
        stored_embeddings = self.arrays["embeddings"]
        embeddings = np.full((len(items), stored_embeddings.shape[1]), np.nan, np.float32)
        for index, item in enumerate(resolved_items):
            if isinstance(item, int):
                embeddings[index] = stored_embeddings[item]
            elif isinstance(item, NewNode):
                embeddings[index] = next(new_rows)
        return embeddings

    def build_inputs(self, nodes: list[NewNode]) -> tuple[Arrays, Bools]:
        return run_to_completion(self.backend.build_inputs(nodes))

    def compute_attributions(
        self, item: int | NewNode, label: str | None
    ) -> Chunked[NodeAttributions]:
        return compute_attributions(self._pipeline, self.backend, item, label)

    def check_tables(self) -> None:
        """Do nothing, because NumPy and ONNX Runtime check the indices into these tables."""

    def warm_up(self) -> None:
        node = self.encoder.copy_stored_node(0)
        node.features.texts.clear()  # so that the sentence encoder is not loaded yet
        run_to_completion(self.backend.compute_outputs([node]))
