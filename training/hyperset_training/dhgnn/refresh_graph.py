"""The current nodes and links, in the feature space and the relations of a trained model."""

from functools import cached_property

import numpy as np
from scipy.linalg import orthogonal_procrustes

from hyperset_core.data.hypergraph import NodeHypergraph
from hyperset_core.data.ragged import Arrays, Floats, Ints
from hyperset_core.inference.vocabulary import StringTable
from hyperset_training.dhgnn.models.tabular_columns import MAX_MESSAGE_FEATURES
from hyperset_training.dhgnn.projection import ProjectionBasis
from hyperset_training.dhgnn.refresh_state import RefreshState, load_projection_weight
from hyperset_training.dhgnn.training_graph import TrainingGraph, reorder_nodes
from hyperset_training.features import FittedFeatures

NO_ROW = -1


def merge_node_order(
    graph: NodeHypergraph, arrays: Arrays, rng: np.random.Generator
) -> tuple[NodeHypergraph, Ints]:
    """Return `graph` in the node order of a bundle's `arrays`, and each node's previous row.

    A new node has `NO_ROW`. It gets a random position, so that any prefix stays a random sample.
    """
    rows_by_name = {name: row for row, name in enumerate(StringTable(arrays, "node"))}
    previous_rows = np.array([rows_by_name.get(node.name, NO_ROW) for node in graph.nodes], int)
    random_positions = rng.uniform(-1, len(rows_by_name), len(previous_rows))
    node_order = np.where(previous_rows == NO_ROW, random_positions, previous_rows).argsort()
    return reorder_nodes(graph, node_order), previous_rows[node_order]


class RefreshGraph(TrainingGraph):
    """A `TrainingGraph` whose choices are those of a training, and not derived from the data.

    Args:
        graph: The nodes, and their links of the types in `state.relation_types`.
        features: Their features, under the trained encoder.
        state: The choices of the training.
        arrays: Those of the previous version.
        previous_rows: [nodes], each node's row in `arrays`, or `NO_ROW`.
    """

    def __init__(
        self,
        graph: NodeHypergraph,
        features: FittedFeatures,
        state: RefreshState,
        arrays: Arrays,
        previous_rows: Ints,
    ) -> None:
        self._state = state
        self._previous_arrays = arrays
        self._previous_rows = previous_rows
        super().__init__(graph, state.seed, features=features, relation_types=state.relation_types)

    @cached_property
    def has_links(self) -> bool:
        return self._state.has_links

    @property
    def uses_label_sums(self) -> bool:
        return self._state.uses_label_sums

    @cached_property
    def projection_basis(self) -> ProjectionBasis:
        if "summary_dense" not in self._previous_arrays:  # no member reads projected features
            return ProjectionBasis(np.zeros((self.features.encoder.width, 1), np.float32), 0)
        matrix = load_projection_weight(self._previous_arrays, "summary")
        return ProjectionBasis(matrix, self._state.numeric_count)

    @cached_property
    def _spectral_rows(self) -> Ints:
        """Each node's row in the random initial basis. A new node takes the lowest unused row."""
        is_new = self._previous_rows == NO_ROW
        rows = self._previous_arrays["spectral_rows"][self._previous_rows]
        rows[is_new] = np.setdiff1d(np.arange(self.node_count), rows[~is_new])[: is_new.sum()]
        return rows

    @cached_property
    def structure_embeddings(self) -> Floats:
        """The embedding of the current links, rotated onto that of the previous version.

        The subspace iteration stops before it converges, so it must also start where that one did.
        """
        dim = self._state.structure_dim
        if not (dim and self.propagator.degrees.any()):
            return np.zeros((self.node_count, dim), np.float32)
        embeddings = self._embed_structure(self._spectral_rows)
        # A row of `near` has the log degree, the projected features and then the embedding.
        start = 1 + min(MAX_MESSAGE_FEATURES, self.projection_basis.matrix.shape[1])
        is_retained = self._previous_rows != NO_ROW
        rows = self._previous_rows[is_retained]
        previous_embeddings = self._previous_arrays["near"][rows, start : start + dim]
        rotation, _ = orthogonal_procrustes(
            embeddings[is_retained].astype(float), previous_embeddings.astype(float)
        )
        return embeddings @ rotation.astype(np.float32)

    def build_bundle_arrays(self) -> Arrays:
        arrays = super().build_bundle_arrays()
        if self._state.structure_dim:
            arrays["spectral_rows"] = self._spectral_rows
        return arrays
