"""Graph runs for the new nodes of a classifier of the current bundle format."""

from functools import cached_property

import numpy as np

from hyperset_core.bundle.format import Bundle
from hyperset_core.bundle.manifest import ClassifierManifest
from hyperset_core.data.ragged import Arrays, Bools, Floats
from hyperset_core.features.columns import FeatureRow
from hyperset_core.features.stored import deserialize_feature_row
from hyperset_core.inference.bundle_sessions import BundleSessions
from hyperset_core.inference.chunks import Chunked
from hyperset_core.inference.dhgnn.budget import TARGET_RUN_MICROSECONDS, RunBudget
from hyperset_core.inference.dhgnn.link_tables import aggregate_links, select_fixed_tables
from hyperset_core.inference.dhgnn.new_nodes import NewNode, NewNodeEncoder
from hyperset_core.inference.dhgnn.pipeline import RowPredicate
from hyperset_core.inference.session import Session, SharedTables

MIN_RUN_NODES = 8


class GraphBackend:
    """The `NodeBackend` of a bundle whose ONNX graph holds the entire model."""

    def __init__(
        self, bundle: Bundle, manifest: ClassifierManifest, sessions: BundleSessions
    ) -> None:
        self._bundle = bundle
        self._sessions = sessions
        self.encoder = NewNodeEncoder(bundle, manifest.settings)
        self.budget = RunBudget(bundle, manifest, self.encoder)
        self.new_node_cost = manifest.settings.cost
        self.max_run_nodes = max(MIN_RUN_NODES, int(TARGET_RUN_MICROSECONDS / self.new_node_cost))

    @cached_property
    def _aggregated_session(self) -> Session:
        """The graph with its link tables unbound, so that each run supplies them."""
        tables = SharedTables(select_fixed_tables(self._bundle.arrays))
        return Session(self._bundle.graph, self._sessions.device, tables)

    def has_features(self, row: int, features: FeatureRow, predicate: RowPredicate) -> bool:
        stored_features = deserialize_feature_row(self.encoder.columns, self._bundle.arrays, row)
        return predicate(features, stored_features)

    def build_inputs(self, nodes: list[NewNode]) -> Chunked[tuple[Arrays, Bools]]:
        """Return the graph's inputs for `nodes`, and whether each has a usable feature or link."""
        embeddings: dict[str, Floats] = {}
        for name in self.encoder.columns.sentence_dims:
            texts = [text for node in nodes if (text := node.features.texts.get(name))]
            if texts:
                rows = yield from self._sessions.sentence_encoder.encode_in_chunks(texts)
                embeddings.update(zip(texts, rows, strict=True))
        return self.encoder.build_inputs(
            nodes, lambda texts: np.array([embeddings[text] for text in texts])
        )

    def compute_outputs(self, nodes: list[NewNode]) -> Chunked[Arrays]:
        inputs, usable_mask = yield from self.build_inputs(nodes)
        session = self._sessions.main
        if self.budget.should_aggregate(nodes):
            session = self._aggregated_session
            inputs = aggregate_links(inputs, self._bundle.arrays)
        yield
        outputs = session.compute_outputs(inputs)
        for rows in outputs.values():
            rows[~usable_mask] = np.nan
        yield
        return outputs

    def compute_attention(self, node: NewNode) -> Chunked[Arrays]:
        """Return the outputs of the attention graph for `node`, or none if the model lacks it."""
        if "attend" not in self._bundle.graphs:
            return {}
        inputs, _ = yield from self.build_inputs([node])
        return self._sessions.get_session("attend").compute_outputs(inputs)
