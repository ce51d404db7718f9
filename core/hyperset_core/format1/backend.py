"""The computation of a format 1 classifier for new nodes: NumPy first, then the ONNX graph.

Every product is computed row by row, so that a node's embedding, and hence its nearest neighbors,
do not depend on the other nodes of its batch.
"""

import zlib
from typing import Any

import numpy as np
from scipy import sparse

from hyperset_core.bundle.format import Bundle
from hyperset_core.bundle.manifest import ClassifierManifest
from hyperset_core.data.ragged import Arrays, Bools, Floats, Ragged
from hyperset_core.features.columns import FeatureRow
from hyperset_core.format1.hyperedges import Hyperedges, build_neighborhoods, sample_members
from hyperset_core.format1.layers import LABEL_HOPS, Layers, NodeBatch, combine_heads
from hyperset_core.inference.chunks import Chunked
from hyperset_core.inference.dhgnn.budget import TARGET_RUN_MICROSECONDS, RunBudget
from hyperset_core.inference.dhgnn.new_nodes import (
    NewNode,
    NewNodeEncoder,
)
from hyperset_core.inference.dhgnn.pipeline import RowPredicate
from hyperset_core.inference.dhgnn.timeline import compute_hyperedge_weight
from hyperset_core.inference.nearest_neighbors import MAX_EXACT_SEARCH_SIZE, InvertedFileIndex
from hyperset_core.inference.session import Session

SIMILAR_WEIGHT = 0.3  # the total weight of a node's links to those with the most similar features
# The cost model of one new node.
BASE_MICROSECONDS = 50
INDEXED_SEARCH_MICROSECONDS = 600
SEARCHED_NODES_PER_MICROSECOND = 50
GATHERED_FLOATS_PER_MICROSECOND = 100


class Format1Backend:
    """The `NodeBackend` of a bundle whose ONNX graph holds only the last layers of the model."""

    def __init__(self, bundle: Bundle, manifest: ClassifierManifest, session: Session) -> None:
        assert manifest.settings.shape
        self._arrays = bundle.arrays
        self.session = session
        self.calibration = manifest.calibration
        self.layout = manifest.settings.shape
        self.encoder = NewNodeEncoder(bundle, manifest.settings)
        self.budget = RunBudget(bundle, manifest, self.encoder)
        self.layers = Layers(self.layout, bundle.arrays)
        if self.layout.similar:
            index = InvertedFileIndex.from_arrays(bundle.arrays, "similar")
            self._similarity_index = index.to_float64()
        # ONNX Runtime's outputs vary in their last bits with the batch's shape, which must not
        # change a later layer's nearest neighbors.
        self.max_run_nodes = 1 if self.layout.layers > 1 else self.layers.max_run_nodes
        search_cost = self._estimate_search_cost()
        gather_cost = self.layers.floats_per_node / GATHERED_FLOATS_PER_MICROSECOND
        self.new_node_cost = BASE_MICROSECONDS + search_cost + gather_cost
        # `max_run_nodes` bounds the gathering and the graph run, but not the searches.
        self._nodes_per_chunk = max(1, int(TARGET_RUN_MICROSECONDS / max(search_cost, 1)))
        # Format 1 orders the feature columns by modality, not with the dense ones first.
        features = self.encoder.features
        column_ranges = (np.r_[features.column_slices[name]] for name in features.modalities)
        self._column_order = np.concatenate([np.empty(0, int), *column_ranges])

    def _estimate_search_cost(self) -> float:
        """Return the approximate CPU microseconds of one new node's nearest-neighbor searches."""
        search_count = self.layout.layers * len(self.layout.views)
        if self.layout.similar:
            search_count += 1
        stored_count = len(self.encoder.nodes)
        if stored_count <= MAX_EXACT_SEARCH_SIZE:
            return search_count * (stored_count / SEARCHED_NODES_PER_MICROSECOND)
        return search_count * INDEXED_SEARCH_MICROSECONDS

    def _encode_features(self, rows: list[FeatureRow]) -> tuple[Any, Bools]:
        """Return `rows` as a CSR [nodes, columns], and whether each has a usable feature."""
        features = self.encoder.features.encode(self.encoder.columns.build_blocks(rows))
        matrix = features.matrix[:, self._column_order].sorted_indices()
        matrix.resize(len(rows), len(self._arrays["projection"]))
        return matrix, features.has_features

    def has_features(self, row: int, features: FeatureRow, predicate: RowPredicate) -> bool:
        """Test for equality whatever `predicate` is, because the bundle has only checksums."""
        matrix, _ = self._encode_features([features])
        content = matrix.indices.astype(np.int64).tobytes() + matrix.data.tobytes()
        return zlib.crc32(content) == self._arrays["fingerprints"][row]

    def compute_outputs(self, nodes: list[NewNode]) -> Chunked[Arrays]:
        input_chunks = []
        feature_masks = []
        for start in range(0, len(nodes), self._nodes_per_chunk):
            batch, has_features = self.build_batch(nodes[start : start + self._nodes_per_chunk])
            chunk_inputs, _ = self.layers.gather_inputs(batch, self.session.compute_outputs)
            input_chunks.append(chunk_inputs)
            feature_masks.append(has_features)
            yield
        inputs = input_chunks[0]
        if len(input_chunks) > 1:
            inputs = {
                name: np.concatenate([chunk[name] for chunk in input_chunks]) for name in inputs
            }
        head_weights = [self.get_head_weights(node) for node in nodes]
        probabilities = combine_heads(self.session.run(inputs), head_weights)
        usable_mask = np.concatenate(feature_masks) | [node.has_links for node in nodes]
        probabilities[~usable_mask] = np.nan
        yield
        return {"probabilities": probabilities}

    def get_head_weights(self, node: NewNode) -> list[float]:
        """Return the calibrated weight of each output head, which depends on `node.has_links`."""
        return self.calibration.heads if node.has_links else self.calibration.unlinked_heads

    def check_tables(self) -> None:
        """Raise `ValueError` for an out-of-range row index that SciPy would not detect."""
        arrays = self._arrays
        NodeBatch.from_arrays(arrays).message_weights.check_format()
        hyperedge_count = len(arrays["hyperedge_sizes"])
        row_count = len(self.encoder.nodes) + hyperedge_count
        if len(arrays["messages"]) != row_count:
            raise ValueError(f"its table 'messages' does not have {row_count} rows")
        similar_rows = np.append(arrays.get("similar_rows", 0), 0)
        if not ((similar_rows >= 0) & (similar_rows < row_count)).all():
            raise ValueError(f"its table 'similar_rows' has an index outside [0, {row_count})")
        if len(self.encoder.hyperedges) > hyperedge_count:
            raise ValueError(f"it has more hyperedge ids than its {hyperedge_count} hyperedges")

    def build_batch(self, nodes: list[NewNode]) -> tuple[NodeBatch, Bools]:
        """Return `nodes` after the input layer, and whether each has a usable feature."""
        arrays = self._arrays
        features, has_features = self._encode_features([node.features for node in nodes])
        neighbor_rows = [sorted({link.row for link in node.neighbors}) for node in nodes]
        similar_rows = self._find_similar_rows(features)
        node_weights = map(self._compute_weights, nodes, neighbor_rows, similar_rows, strict=True)
        message_rows, weights, degrees = zip(*node_weights, strict=True)
        packed_rows = Ragged.from_rows(message_rows)
        message_weights = sparse.csr_array(
            (np.concatenate(weights), packed_rows.values, packed_rows.offsets),
            (len(nodes), len(arrays["messages"])),
        )
        aggregated = message_weights @ arrays["messages"]

        # The first `dim` columns of `projection` give the state's self term. Any others give the
        # input of the features-only head.
        projected = features @ arrays["projection"]
        dim = len(arrays["bias"])
        inputs: Arrays = {"sums": projected[:, :dim] + aggregated[:, :dim] + arrays["bias"]}
        if aggregated.shape[1] > dim:
            inputs["alone"] = projected[:, dim:]
            inputs["labels"] = aggregated[:, dim:].reshape(len(nodes), LABEL_HOPS, -1)
            inputs["degree"] = np.array(degrees, np.float32)

        rows = len(self.encoder.nodes) + np.arange(len(nodes))
        static_hyperedges = {}
        if self.layout.neighbours:
            static_hyperedges["neighbours"] = build_neighborhoods(
                rows, Ragged.from_rows(neighbor_rows), self.layout.neighbours
            )
        if self.layout.hyperedges:
            static_hyperedges["hyperedges"] = self._sample_hyperedges(nodes)
        return NodeBatch(rows, static_hyperedges, inputs, message_weights), has_features

    def _find_similar_rows(self, features: Any) -> list[list[int]]:
        """Return the stored nodes nearest to each row of `features`, and none for an empty row."""
        if not self.layout.similar:
            return [[]] * features.shape[0]
        sketches = features @ self._arrays["sketch"]
        nearest_rows = self._similarity_index.find_nearest(sketches, self.layout.similar).tolist()
        entry_counts = np.diff(features.indptr)
        return [
            rows if entry_count else []
            for rows, entry_count in zip(nearest_rows, entry_counts, strict=True)
        ]

    def _compute_weights(
        self, node: NewNode, neighbor_rows: list[int], similar_rows: list[int]
    ) -> tuple[list[int], Floats, float]:
        """Return the rows of `messages` that `node` reads, their weights, and its degree.

        `messages` has a row for each stored node, and then one for each hyperedge's mean.
        """
        rows = neighbor_rows + similar_rows
        weights = [1.0] * len(neighbor_rows)
        if similar_rows:
            weights += [SIMILAR_WEIGHT / len(similar_rows)] * len(similar_rows)
        for size, hyperedge_row, member_rows, _ in node.hyperedges:
            source_rows = member_rows or [len(self.encoder.nodes) + hyperedge_row]
            rows += source_rows
            weights += [compute_hyperedge_weight(size + 1) / len(source_rows)] * len(source_rows)
        degree = sum(weights)
        return rows, np.array(weights, np.float32) / np.float32(degree**0.5 or 1), degree

    def _sample_hyperedges(self, nodes: list[NewNode]) -> Hyperedges:
        """Return the smallest hyperedges of each of `nodes`, with a sample of their members."""
        slot_count = self.layout.hyperedges
        stored_samples = self._arrays["hyperedges_members"]
        member_sets = [[0]]  # an empty slot indexes this placeholder
        set_indices = []
        for node in nodes:
            start = len(member_sets)
            for hyperedge in node.hyperedges[:slot_count]:
                member_sets.append(hyperedge.members or stored_samples[hyperedge.row].tolist())
            set_indices.append(range(start, len(member_sets)))
        members = sample_members(Ragged.from_rows(member_sets), self.layout.members)
        return Hyperedges.from_indices(members, Ragged.from_rows(set_indices), slot_count)
