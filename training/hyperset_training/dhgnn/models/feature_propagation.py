"""The ensemble member for scarce labels: embeddings that are averaged over several hops.

A hop follows the stored edges and hyperedges, and each node's dynamic hyperedge of nearest
neighbors.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hyperset_core.inference.dhgnn.batch_neighbors import IN_BATCH_HOPS
from hyperset_training.dhgnn.device_matrix import DeviceMatrix, apply_dropout
from hyperset_training.dhgnn.models.inputs import (
    ModelOutput,
    NewNodeBatch,
    ProjectionTables,
    StoredFeatures,
)
from hyperset_training.operators import normalize_vectors

DYNAMIC_HYPEREDGE_WEIGHT = 0.3  # where an edge has weight 1
TIE_TOLERANCE = 1e-5  # cosine similarities that differ by less are tied, up to rounding error
# With near ties a dynamic hyperedge's weight approaches 0, where degree ** -0.5 is unbounded.
MIN_DEGREE = 0.1
EXCLUDED_SIMILARITY = -2  # below every cosine similarity


@dataclass(frozen=True)
class FeaturePropagationConfig:
    feature_count: int  # encoded columns
    hidden_dim: int
    class_count: int
    hop_count: int  # 0 where there are neither links nor nearest neighbors
    hop_decay: float
    uses_links: bool
    neighbor_count: int  # of a dynamic hyperedge; 0 disables them
    candidate_count: int  # only so many leading stored nodes can be nearest neighbors
    dropout: float
    feature_dropout: float
    node_dropout: float


class FeaturePropagationInputs(NamedTuple):
    features: StoredFeatures
    hop_operators: tuple[DeviceMatrix, ...]  # applied in order, they multiply by Â [nodes, nodes]


class FeaturePropagationOutput(NamedTuple):
    logits: Tensor  # [nodes, classes]
    embeddings: Tensor  # [nodes, hidden_dim]
    messages: Tensor  # [nodes, hidden_dim]: what each node sends in the last hop


class NeighborSearchTables(NamedTuple):
    projection: ProjectionTables  # to the projected features
    keys: Tensor  # [projected features + hidden_dim, candidates]


class FeaturePropagationTables(NamedTuple):
    projection: ProjectionTables  # by `FeaturePropagation.weight`
    messages: Tensor | None  # [stored nodes + hyperedges, hidden_dim]; None with no hop
    neighbor_search: NeighborSearchTables | None  # None with no dynamic hyperedges


def select_nearest_neighbors(similarities: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Return the weights and indices, [nodes, k], of the `k` largest `similarities` in each row.

    A weight falls to 0 as its neighbor leaves the top `k`, so rounding error that varies with the
    batch cannot change a prediction.
    """
    top_values, indices = similarities.topk(k + 1)
    margins = (top_values[:, :k] - top_values[:, k:] - TIE_TOLERANCE).relu()
    weights = DYNAMIC_HYPEREDGE_WEIGHT * margins / (margins.sum(1, keepdim=True) + 0.01)
    return weights, indices[:, :k]


class FeaturePropagation(nn.Module):
    """A linear embedding that is propagated over K hops, and then classified.

        H = relu(Σ_k a_k Âᵏ X W + b),    logits = linear(H)

    X is the features, Â the symmetrically normalized adjacency of the links and dynamic
    hyperedges, and a_k is proportional to hop_decayᵏ for k = 0..K, with a sum of 1.

    Args:
        config: The sizes, K (`hop_count`) and the dropout rates.
    """

    embedding_mean: Tensor  # [hidden_dim]: the mean of X W, which the trainer updates

    def __init__(self, config: FeaturePropagationConfig) -> None:
        super().__init__()
        self.config = config
        decays = config.hop_decay ** np.arange(config.hop_count + 1.0)
        self._self_weight, *self._hop_weights = (decays / decays.sum()).tolist()
        # The graph reads this from `FeaturePropagationTables.projection`.
        self.weight = nn.Parameter(
            nn.init.xavier_uniform_(torch.empty(config.feature_count, config.hidden_dim))
        )
        self.bias = nn.Parameter(torch.zeros(config.hidden_dim))
        self.classifier = nn.Linear(config.hidden_dim, config.class_count)
        self.register_buffer("embedding_mean", torch.zeros(config.hidden_dim))

    def forward(self, inputs: FeaturePropagationInputs) -> FeaturePropagationOutput:
        """Return the outputs of all stored nodes. The hops are summed by Horner's rule."""
        feature_dropout = self.config.feature_dropout if self.training else 0
        node_dropout = self.config.node_dropout if self.training else 0
        self_embeddings = inputs.features.project(self.weight, feature_dropout)
        node_mask = apply_dropout(self_embeddings.new_ones(len(self_embeddings), 1), node_dropout)
        self_embeddings = self_embeddings * node_mask
        messages = aggregated = torch.zeros_like(self_embeddings)
        for hop_weight in reversed(self._hop_weights):
            messages = aggregated = torch.add(aggregated, self_embeddings, alpha=hop_weight)
            for operator in inputs.hop_operators:
                aggregated = operator.multiply_rows(aggregated)
        logits, embeddings = self._classify(self_embeddings, aggregated)
        return FeaturePropagationOutput(logits, embeddings, messages)

    def compute_search_keys(
        self, projected_features: Tensor, self_embeddings: Tensor | None, has_features: Tensor
    ) -> Tensor:
        """Return the unit vectors whose dot products select the nearest neighbors.

        Args:
            projected_features: [nodes, projected features].
            self_embeddings: X W, [nodes, hidden_dim], or None while W is untrained.
            has_features: [nodes, 1]. A node with no features gets the zero vector.
        """
        blocks = [normalize_vectors(projected_features)]
        if self_embeddings is not None:
            blocks.append(normalize_vectors(self_embeddings - self.embedding_mean))
        return torch.cat(blocks, 1) * (has_features * len(blocks) ** -0.5)

    def predict_new_nodes(
        self, batch: NewNodeBatch, tables: FeaturePropagationTables
    ) -> ModelOutput:
        """Return the logits and embeddings of `batch`, reading the stored nodes from `tables`."""
        self_embeddings = batch.features.project(tables.projection)
        sums = torch.zeros_like(self_embeddings)
        degrees = torch.zeros_like(batch.features.has_features)
        if self.config.uses_links:
            assert tables.messages is not None
            sums = batch.sum_stored_messages(tables.messages)
            degrees = degrees + batch.degrees.sum(1, keepdim=True)
        if tables.neighbor_search is not None:
            assert tables.messages is not None
            weights, rows = self._search_neighbors(batch, self_embeddings, tables.neighbor_search)
            sums = sums + (weights.unsqueeze(1) @ F.embedding(rows, tables.messages))[:, 0]
            degrees = (degrees + weights.sum(1, keepdim=True)).clamp(min=MIN_DEGREE)
        scale = torch.where(degrees > 0, degrees, 1).rsqrt()  # as in `LinkPropagator`
        aggregated = sums * scale
        if self.config.uses_links:
            for _ in range(IN_BATCH_HOPS):
                messages = (
                    self._hop_weights[0] * self_embeddings + self.config.hop_decay * aggregated
                )
                aggregated = batch.add_in_batch_messages(sums, messages * scale) * scale
        return self._classify(self_embeddings, aggregated)

    def _search_neighbors(
        self, batch: NewNodeBatch, self_embeddings: Tensor, tables: NeighborSearchTables
    ) -> tuple[Tensor, Tensor]:
        """Return the weights and stored rows of each node's nearest neighbors."""
        queries = self.compute_search_keys(
            batch.features.project(tables.projection), self_embeddings, batch.features.has_features
        )
        similarities = queries @ tables.keys
        if batch.self_indices is not None:
            rows = torch.arange(self.config.candidate_count, device=similarities.device)
            is_self = rows == batch.self_indices[:, None]
            similarities = similarities.masked_fill(is_self, EXCLUDED_SIMILARITY)
        return select_nearest_neighbors(similarities, self.config.neighbor_count)

    def _classify(self, self_embeddings: Tensor, aggregated: Tensor) -> ModelOutput:
        states = (aggregated + self._self_weight * self_embeddings + self.bias).relu()
        logits = self.classifier(F.dropout(states, self.config.dropout, self.training))
        return ModelOutput(logits, states)
