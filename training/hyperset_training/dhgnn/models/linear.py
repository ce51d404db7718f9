"""The ensemble member that reads every encoded column, including rare words and group ids."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from hyperset_training.dhgnn.models.inputs import (
    ModelOutput,
    NewNodeBatch,
    ProjectionTables,
    StoredFeatures,
)
from hyperset_training.dhgnn.models.label_means import compute_label_means


class LinearTables(NamedTuple):
    projection: ProjectionTables  # by `LinearModel.feature_weight`


def compute_label_statistics(label_sums: Tensor, label_prior: Tensor) -> Tensor:
    """Return [nodes, slots * (label columns + 1)]: the label means, and then their log weights."""
    deviations, log_weights = compute_label_means(label_sums, label_prior)
    return torch.cat([deviations.flatten(1), log_weights], 1)


class LinearModel(nn.Module):
    """logits = X W + S V + b, where X is the features and S the label statistics of the groups.

    Its trainer sets the buffers. It has no hidden layer, so its embeddings are its logits.

    Args:
        feature_count: The columns of X.
        statistic_count: The columns of S, or 0 to read no label.
        label_prior: [label columns], toward which the label means are shrunk.
        output_count: The columns of the logits.
    """

    feature_weight: Tensor  # the graph reads this from `LinearTables.projection`
    statistic_weight: Tensor
    bias: Tensor
    label_prior: Tensor

    def __init__(
        self, feature_count: int, statistic_count: int, label_prior: Tensor, output_count: int
    ) -> None:
        super().__init__()
        self._reads_labels = statistic_count > 0
        self.register_buffer("feature_weight", torch.zeros(feature_count, output_count))
        self.register_buffer("statistic_weight", torch.zeros(statistic_count, output_count))
        self.register_buffer("bias", torch.zeros(output_count))
        self.register_buffer("label_prior", label_prior)

    def forward(self, features: StoredFeatures, statistics: Tensor) -> Tensor:
        """Return the logits of stored nodes with `features` and label `statistics`."""
        return (
            features.project(self.feature_weight) + statistics @ self.statistic_weight + self.bias
        )

    def predict_new_nodes(self, batch: NewNodeBatch, tables: LinearTables) -> ModelOutput:
        """Return the logits of `batch`, which are also its embeddings."""
        logits = batch.features.project(tables.projection) + self.bias
        if self._reads_labels:
            assert batch.label_sums is not None
            statistics = compute_label_statistics(batch.label_sums, self.label_prior)
            logits = logits + statistics @ self.statistic_weight
        return ModelOutput(logits, logits)
