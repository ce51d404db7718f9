"""The ensemble member for many unlabeled nodes: k-means hyperedges of the features.

Unlabeled nodes locate the clusters, and a cluster's mean prediction combines the evidence from all
its members' links.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from hyperset_training.dhgnn.models.inputs import ModelOutput, NewNodeBatch, ProjectionTables

INITIAL_INVERSE_TEMPERATURE = 20.0
MIN_SQUARED_NORM = 0.01  # bounds the rounding error of a node whose features are near their mean


class ClusterTables(NamedTuple):
    centroids: Tensor  # [projected features, clusters], unit vectors
    logits: Tensor  # [clusters, outputs]: the mean logits of each cluster's members


class ClusterPoolingTables(NamedTuple):
    projection: ProjectionTables
    clusters: ClusterTables


class ClusterPooling(nn.Module):
    """Attention over k-means hyperedges, each of which holds its members' mean logits m.

        z = normalize((x - μ) W),    logits = s softmax(t z C) m + b

    x is the projected features, W whitens them, and C is the centroids. It trains t, s and b.

    Args:
        feature_mean: μ, [projected features].
        whitening: W, [projected features, projected features].
        output_count: The size of b.
    """

    feature_mean: Tensor
    whitening: Tensor

    def __init__(self, feature_mean: Tensor, whitening: Tensor, output_count: int) -> None:
        super().__init__()
        self.register_buffer("feature_mean", feature_mean)
        self.register_buffer("whitening", whitening)
        self.log_inverse_temperature = nn.Parameter(
            torch.tensor([INITIAL_INVERSE_TEMPERATURE]).log()
        )
        self.log_scale = nn.Parameter(torch.zeros(1))
        self.bias = nn.Parameter(torch.zeros(output_count))

    def embed_features(self, projected_features: Tensor) -> Tensor:
        """Return z for `projected_features`. Both are [nodes, projected features]."""
        whitened = (projected_features - self.feature_mean) @ self.whitening
        return whitened / ((whitened * whitened).sum(1, keepdim=True) + MIN_SQUARED_NORM).sqrt()

    def forward(self, projected_features: Tensor, clusters: ClusterTables) -> ModelOutput:
        """Return the logits and z of the nodes with `projected_features`."""
        embeddings = self.embed_features(projected_features)
        queries = embeddings * self.log_inverse_temperature.exp()
        mean_logits = (queries @ clusters.centroids).softmax(1) @ clusters.logits
        return ModelOutput(self.log_scale.exp() * mean_logits + self.bias, embeddings)

    def predict_new_nodes(self, batch: NewNodeBatch, tables: ClusterPoolingTables) -> ModelOutput:
        """Return the logits and embeddings of `batch`, from its features and `tables`."""
        return self(batch.features.project(tables.projection), tables.clusters)
