"""The model that is exported: from new nodes' features and links to their predictions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from hyperset_training.dhgnn.models.cluster_pooling import ClusterPooling, ClusterPoolingTables
from hyperset_training.dhgnn.models.dhgnn import DHGNN, DHGNNTables
from hyperset_training.dhgnn.models.feature_propagation import (
    FeaturePropagation,
    FeaturePropagationTables,
)
from hyperset_training.dhgnn.models.inputs import NewNodeBatch
from hyperset_training.dhgnn.models.linear import LinearModel, LinearTables
from hyperset_training.dhgnn.models.sampled_dhgnn import SampledDHGNN, SampledDHGNNTables
from hyperset_training.dhgnn.models.tabular_mlp import TabularMLP, TabularMLPTables

type MemberModel = (
    TabularMLP | FeaturePropagation | SampledDHGNN | ClusterPooling | LinearModel | DHGNN
)
type MemberTables = (
    TabularMLPTables
    | FeaturePropagationTables
    | SampledDHGNNTables
    | ClusterPoolingTables
    | LinearTables
    | DHGNNTables
)

# The rows of the calibration tables. Row 0 is for a node that has both features and links.
UNLINKED_ROW = 1
FEATURELESS_ROW = 2


@dataclass(frozen=True)
class EnsembleConfig:
    relation_count: int  # 0 if the training graph had no links


class EnsembleTables(NamedTuple):
    members: Sequence[MemberTables]
    calibration_weights: Tensor  # [3, members]
    calibration_biases: Tensor  # [3, outputs]
    head_parameters: Tensor | None  # [3, parameters], where the head has any
    stored_predictions: Tensor | None  # [table rows, columns], where `relation_count` is 0


class EnsembleOutput(NamedTuple):
    predictions: Tensor  # [nodes, columns]
    embeddings: Tensor  # [nodes, dim]


class Ensemble(nn.Module):
    """A calibrated combination of ensemble members.

        p = head(Σ_m w_cm logits_m + b_c)

    c is the node's calibration row: it has features and links, no links, or no features. If the
    training graph had no links, a node with only links gets the mean p of its neighbors.

    Args:
        config: The relation count.
        members: The trained models. The first one gives the embeddings.
        head: The task's output head.
    """

    def __init__(
        self, config: EnsembleConfig, members: Sequence[MemberModel], head: nn.Module
    ) -> None:
        super().__init__()
        self.config = config
        self.members = nn.ModuleList(members)
        self.head = head

    def compute_member_logits(
        self, batch: NewNodeBatch, member_tables: Sequence[MemberTables]
    ) -> tuple[Tensor, Tensor]:
        """Return the logits, [nodes, members, outputs], and the first member's embeddings."""
        outputs = [
            member.predict_new_nodes(batch, tables)  # type: ignore[operator]
            for member, tables in zip(self.members, member_tables, strict=True)
        ]
        return torch.stack([output.logits for output in outputs], 1), outputs[0].embeddings

    def forward(self, batch: NewNodeBatch, tables: EnsembleTables) -> EnsembleOutput:
        """Return the predictions and embeddings of `batch`, given the stored `tables`."""
        logits, embeddings = self.compute_member_logits(batch, tables.members)
        has_features = batch.features.has_features
        rows = (has_features[:, 0] < 1).long() * FEATURELESS_ROW
        rows = torch.where(batch.degrees.sum(1) > 0, rows, UNLINKED_ROW)
        weights = tables.calibration_weights.index_select(0, rows)
        biases = tables.calibration_biases.index_select(0, rows)
        parameters = None
        if tables.head_parameters is not None:
            parameters = tables.head_parameters.index_select(0, rows)
        predictions = self.head((logits * weights.unsqueeze(2)).sum(1) + biases, parameters)
        if tables.stored_predictions is not None:
            means = batch.compute_relation_means(predictions, tables.stored_predictions)[:, 0]
            predictions = torch.where(rows[:, None] == FEATURELESS_ROW, means, predictions)
        return EnsembleOutput(predictions, embeddings)
