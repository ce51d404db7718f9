"""The baselines of the DHGNN paper. Each returns [nodes, classes] scores for all nodes.

They use the same scaled features as the main models. The layers come from PyTorch Geometric.
"""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.svm import SVC
from torch import Tensor, nn

from hyperset_core.data.ragged import Floats, Ints, Ragged
from hyperset_core.inference.nearest_neighbors import InvertedFileIndex, l2_normalize
from hyperset_training.dhgnn.device_matrix import DeviceMatrix
from hyperset_training.dhgnn.splits import LabelSplit
from hyperset_training.dhgnn.training_graph import TrainingGraph
from hyperset_training.early_stopping import EarlyStopping
from hyperset_training.matrices import build_incidence_matrix, compute_truncated_svd, to_compact_csr
from hyperset_training.run import TrainingRun

NEAREST_NEIGHBOR_COUNT = 10
MAX_SVM_LABELS = 5_000
EPOCHS = 200
VALIDATION_INTERVAL = 5  # epochs
PATIENCE = 8  # validations without improvement
PROPAGATION_STEPS = 60

# Fits with one setting of a baseline's grid, and scores all nodes.
type BaselineFitFunction = Callable[[TrainingGraph, LabelSplit, TrainingRun, Any], Floats]


def _iterate_modalities(data: TrainingGraph) -> Iterator[sparse.csr_array]:
    """Yield a [nodes, width] matrix per feature modality, then the structure embeddings if any."""
    for columns in data.features.encoder.column_slices.values():
        if columns.stop > columns.start:
            yield data.features.matrix[:, columns]
    if data.structure_embeddings.size:
        yield sparse.csr_array(data.structure_embeddings)


def build_hgnn_incidence(data: TrainingGraph) -> sparse.csr_array:
    """Return the [hyperedges, nodes] incidence matrix that the HGNN paper builds from `data`.

    Its rows are each node's closed neighborhood and the stored hyperedges. If `data` has no links,
    they are each node with its nearest neighbors, in each modality that the node has.
    """
    if data.has_links:
        neighborhoods = build_incidence_matrix(data.neighbors, data.node_count) + sparse.eye_array(
            data.node_count
        )
        return to_compact_csr(
            sparse.vstack([neighborhoods, build_incidence_matrix(data.hyperedges, data.node_count)])
        )
    incidence_blocks = [
        sparse.eye_array(data.node_count).tocsr()[np.diff(data.features.matrix.indptr) == 0]
    ]
    for features in _iterate_modalities(data):
        nonempty_nodes = np.flatnonzero(np.diff(features.indptr))
        points = l2_normalize(features[nonempty_nodes] @ compute_truncated_svd(features, 256, 0)[1])
        k = min(NEAREST_NEIGHBOR_COUNT, len(nonempty_nodes))
        neighbor_indices = InvertedFileIndex.build(points, nonempty_nodes).find_nearest(
            points, k - 1, nonempty_nodes
        )
        members = np.column_stack([nonempty_nodes, neighbor_indices]).ravel()
        incidence_blocks.append(
            build_incidence_matrix(
                Ragged(k * np.arange(len(nonempty_nodes) + 1), members), data.node_count
            )
        )
    return to_compact_csr(sparse.vstack(incidence_blocks))


def run_hypergraph_propagation(
    data: TrainingGraph, split: LabelSplit, run: TrainingRun, decay: float
) -> Floats:
    """Return Σ (decay Θ)ⁱ Y, with Θ = D^-½ H B⁻¹ Hᵀ D^-½ (Zhou, Huang and Schölkopf).

    Y is the one-hot [nodes, classes] matrix of `split.train`, H is the incidence matrix, and D and
    B hold the node and hyperedge degrees.
    """
    incidence = build_hgnn_incidence(data)
    normalized_incidence = sparse.diags_array(incidence.sum(1) ** -0.5) @ incidence
    normalized_incidence = to_compact_csr(
        normalized_incidence @ sparse.diags_array(incidence.sum(0) ** -0.5)
    )
    one_hot_labels = np.zeros((data.node_count, len(split.class_names)), np.float32)
    one_hot_labels[split.train.nodes, split.train.targets] = 1
    scores = one_hot_labels
    for _ in range(PROPAGATION_STEPS):
        scores = one_hot_labels + decay * (normalized_incidence.T @ (normalized_incidence @ scores))
    if decay > 0.9:
        # Without class mass normalization, every node is assigned to the largest class.
        return scores / scores.sum(0)
    return scores


def run_multi_kernel_svm(
    data: TrainingGraph, split: LabelSplit, run: TrainingRun, setting: tuple[float, float]
) -> Floats:
    """Return the one-hot predictions of an SVM on the mean of one RBF kernel per modality.

    `setting` is (C, gamma), with gamma relative to the mean squared distance of the training nodes.
    """
    penalty, relative_gamma = setting
    train = split.train.take(slice(MAX_SVM_LABELS))
    blocks = list(_iterate_modalities(data))

    def compute_squared_distances(block: sparse.csr_array, nodes: Ints) -> Floats:
        node_features, train_features = block[nodes], block[train.nodes]
        if 4 * block.nnz > np.prod(block.shape):
            node_features, train_features = node_features.toarray(), train_features.toarray()
        return euclidean_distances(node_features, train_features, squared=True)

    gammas = [
        relative_gamma / (compute_squared_distances(block, train.nodes).mean() or 1)
        for block in blocks
    ]

    def compute_kernel(nodes: Ints) -> Floats:
        kernels = (
            np.exp(-gamma * compute_squared_distances(block, nodes))
            for gamma, block in zip(gammas, blocks, strict=True)
        )
        return np.mean(list(kernels), 0)

    model = SVC(C=penalty, kernel="precomputed").fit(compute_kernel(train.nodes), train.targets)
    chunks = np.array_split(np.arange(data.node_count), data.node_count // 4_096 + 1)
    predicted_classes = np.concatenate([model.predict(compute_kernel(chunk)) for chunk in chunks])
    return np.eye(len(split.class_names), dtype=np.float32)[predicted_classes]


class _GraphNetwork(nn.Module):
    """A two-layer GCN, GAT or HGNN: logits = conv₂(activation(conv₁(X W))).

    The first linear map, W, is applied outside the convolution, because X may be sparse.
    """

    def __init__(
        self, model_type: str, data: TrainingGraph, class_count: int, run: TrainingRun
    ) -> None:
        from hyperset_training.baselines.pyg import GATConv, GCNConv, HypergraphConv

        super().__init__()
        features = sparse.hstack(
            [data.features.matrix, sparse.csr_array(data.structure_embeddings)]
        )
        self._features = DeviceMatrix(to_compact_csr(features), run)
        connectivity = (
            build_hgnn_incidence(data).T
            if model_type == "hgnn"
            else build_incidence_matrix(data.neighbors, data.node_count)
        )
        self._edge_index = run.to_tensor(np.vstack(connectivity.tocoo().coords)).long()
        hidden_size = 64 if model_type == "gat" else 32
        self._dropout = 0.6 if model_type == "gat" else 0.5
        self.weight = nn.Parameter(
            nn.init.xavier_uniform_(torch.empty(features.shape[1], hidden_size))
        )
        if model_type == "gat":
            self.input_convolution = GATConv(1, 8, 8, dropout=0.6)
            self.output_convolution = GATConv(64, class_count, dropout=0.6)
        elif model_type == "gcn":
            self.input_convolution = GCNConv(hidden_size, hidden_size, cached=True)
            self.output_convolution = GCNConv(hidden_size, class_count, cached=True)
        else:
            self.input_convolution = HypergraphConv(hidden_size, hidden_size)
            self.output_convolution = HypergraphConv(hidden_size, class_count)
        self.input_convolution.lin = nn.Identity()
        self._activate = F.elu if model_type == "gat" else F.relu

    def forward(self) -> Tensor:
        input_dropout = self._dropout if self.training else 0.0
        states = self._features.multiply_rows(self.weight, input_dropout)
        states = self._activate(self.input_convolution(states, self._edge_index))
        return self.output_convolution(
            F.dropout(states, self._dropout, self.training), self._edge_index
        )


def create_network_baseline(model_type: str) -> BaselineFitFunction:
    """Return a function that trains `model_type` (gcn, gat or hgnn) and returns its logits."""

    def fit(
        data: TrainingGraph, split: LabelSplit, run: TrainingRun, weight_decay: float
    ) -> Floats:
        model = _GraphNetwork(model_type, data, len(split.class_names), run).to(run.device)
        validation = split.val.known_class_subset
        optimizer = torch.optim.Adam(
            model.parameters(), 0.01, weight_decay=weight_decay, fused=True
        )
        early_stopping = EarlyStopping(model, PATIENCE)
        nodes, classes = run.to_tensor(split.train.nodes), run.to_tensor(split.train.targets)

        @torch.no_grad()
        def compute_logits() -> Floats:
            return model.eval()().cpu().numpy()

        for epoch in range(1, EPOCHS + 1):
            F.cross_entropy(model.train()()[nodes], classes).backward()
            optimizer.step()
            optimizer.zero_grad()
            if epoch % VALIDATION_INTERVAL:
                continue
            accuracy = np.mean(compute_logits()[validation.nodes].argmax(1) == validation.targets)
            if early_stopping.should_stop(float(accuracy)):
                break
        early_stopping.restore_best_weights()
        return compute_logits()

    return fit


# Name to (fit function, hyperparameter grid). The first seed's validation nodes select a setting.
PUBLISHED_BASELINES: dict[str, tuple[BaselineFitFunction, list[Any]]] = {
    **{
        model_type: (create_network_baseline(model_type), [5e-5, 5e-4, 3e-3])
        for model_type in ("gcn", "gat", "hgnn")
    },
    "multi-kernel-svm": (run_multi_kernel_svm, list(product((1, 10, 100), (0.3, 1, 3)))),
    "hypergraph-propagation": (run_hypergraph_propagation, [0.5, 0.8, 0.9, 0.99]),
}
