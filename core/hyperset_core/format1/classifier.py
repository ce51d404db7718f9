"""The node classifier of bundle format 1."""

from collections.abc import Iterable, Mapping
from typing import Any

from hyperset_core.bundle.format import Bundle
from hyperset_core.bundle.manifest import ClassifierManifest
from hyperset_core.data.hypergraph import Feature, LinkedNode
from hyperset_core.data.ragged import Arrays, Bools, Floats
from hyperset_core.errors import InputError
from hyperset_core.format1.backend import Format1Backend
from hyperset_core.format1.explanations import compute_attributions
from hyperset_core.inference.bundle_sessions import BundleSessions
from hyperset_core.inference.chunks import Chunked, run_to_completion
from hyperset_core.inference.dhgnn.interface import (
    EncodedNode,
    NodeAttributions,
    NodeLookup,
    NodePrediction,
    NodePredictor,
)
from hyperset_core.inference.dhgnn.new_nodes import NewNode
from hyperset_core.inference.dhgnn.pipeline import NodePipeline
from hyperset_core.inference.predictor import PredictionStatistics, predict_sub_batches
from hyperset_core.inference.requests import NodeQuery, NodesRequest
from hyperset_core.options import Device

NO_VECTORS_MESSAGE = "This version is from release 0.1.0, and has no vectors. Train again."


class Format1Classifier(NodePredictor):
    """It has no embeddings and no portable graph, and ignores links between new nodes."""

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
        self.backend = Format1Backend(bundle, self.manifest, self.session)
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
        yield
        return items

    def predict_outputs(self, items: list[EncodedNode]) -> Chunked[Floats]:
        return self._pipeline.predict_outputs(items)

    def embed_nodes(self, items: list[EncodedNode]) -> Floats:
        raise InputError(NO_VECTORS_MESSAGE)

    def build_inputs(self, nodes: list[NewNode]) -> tuple[Arrays, Bools]:
        raise InputError(NO_VECTORS_MESSAGE)

    def compute_attributions(
        self, item: int | NewNode, label: str | None
    ) -> Chunked[NodeAttributions]:
        if label is not None:
            raise InputError(
                "label: This version is from release 0.1.0, and explains only its predicted class. "
                "Omit this field, or train again."
            )
        return compute_attributions(self._pipeline, self.backend, item)

    def check_tables(self) -> None:
        self.backend.check_tables()

    def warm_up(self) -> None:
        self.predict({"nodes": [{"neighbors": [*self.nodes.names.get_first_strings(2)]}]})
