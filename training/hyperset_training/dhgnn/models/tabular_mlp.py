"""The ensemble member for tabular data: MLPs on a node's columns and its neighbors' means."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from hyperset_training.dhgnn.device_matrix import apply_dropout
from hyperset_training.dhgnn.links import LABEL_HOP_GROUPS, MAX_LABEL_HOPS
from hyperset_training.dhgnn.models.inputs import (
    ModelOutput,
    NewNodeBatch,
    NewNodeGraph,
    ProjectionTables,
)
from hyperset_training.dhgnn.models.label_means import compute_label_means
from hyperset_training.dhgnn.models.tabular_columns import (
    LinkInputs,
    NeighborInputs,
    PropagatedLabels,
    compute_column_blocks,
)

NETWORK_COUNT = 5
MAX_PER_RELATION_CLASSES = 16  # up to this class count, labels are also averaged by relation


@dataclass(frozen=True)
class TabularMLPConfig:
    numeric_count: int  # the leading projected features, which are untransformed numeric columns
    structure_dim: int
    class_count: int
    hidden_dim: int
    dropout: float
    is_multiclass: bool
    reads_neighbor_features: bool
    propagates_labels: bool  # over several hops; never on timed data
    label_sum_shape: tuple[int, int] | None  # the slots and label columns, if it reads label sums

    @property
    def visible_label_dim(self) -> int:
        """The width of the one-hot labels that are averaged by relation, without label sums."""
        if self.label_sum_shape or self.class_count > MAX_PER_RELATION_CLASSES:
            return 0
        return self.class_count

    @property
    def deviation_count(self) -> int:
        """The number of trailing input blocks that have a label deviation for every output."""
        count = 0
        if self.propagates_labels:
            count = 2 * LABEL_HOP_GROUPS if self.is_multiclass else LABEL_HOP_GROUPS
        if self.label_sum_shape and self.label_sum_shape[1] == self.class_count:
            count += self.label_sum_shape[0]
        return count


class LabelStatistics(NamedTuple):
    label_density: Tensor  # `PropagatedLabels.density`
    label_prior: Tensor  # [label columns]: toward which the means of the label sums are shrunk


class InputScaling(NamedTuple):
    shift: Tensor  # [columns]
    scale: Tensor  # [columns]
    bin_columns: Tensor  # [bins]: the column that each bin encodes
    bin_centers: Tensor  # [bins]
    bin_slopes: Tensor  # [bins]


class TabularMLPTables(NamedTuple):
    projection: ProjectionTables
    label_messages: Tensor | None  # [table rows, LABEL_HOP_GROUPS * label width], or None
    hop_tables: tuple[Tensor, ...]  # 1 + FAR_HOP_COUNT of them; empty without neighbor features


class TabularMLP(nn.Module):
    """`NETWORK_COUNT` independent MLPs, computed as one batch, whose logits are averaged.

        u = [clamp((x - shift) scale, ±5), clamp((x[bin_columns] - bin_centers) bin_slopes, ±½)]
        logits_n = MLP_n(u) + 5 v_nᵀ D

    x is the concatenation of `compute_column_blocks`. The second half of u is a piecewise-linear
    encoding over quantiles (Gorishniy et al. 2022). D [deviation_count, classes] is the
    deviation of the neighbors' labels from the prior, and all classes share its weights v_n.

    Args:
        config: The sizes and the dropout rate.
        scaling: The constants of u.
        label_statistics: The constants of D.
        initial_bias: [classes], of the output layer.
    """

    shift: Tensor
    scale: Tensor
    bin_columns: Tensor
    bin_centers: Tensor
    bin_slopes: Tensor
    label_density: Tensor
    label_prior: Tensor

    def __init__(
        self,
        config: TabularMLPConfig,
        scaling: InputScaling,
        label_statistics: LabelStatistics,
        initial_bias: Tensor,
    ) -> None:
        super().__init__()
        self.config = config
        for name, tensor in (scaling._asdict() | label_statistics._asdict()).items():
            self.register_buffer(name, tensor)
        dim = config.hidden_dim
        output_dims = (dim, config.class_count)
        input_dim = len(scaling.shift) + len(scaling.bin_centers)
        self.input_layer = nn.Linear(input_dim, NETWORK_COUNT * dim)
        self.weights = nn.ParameterList(
            torch.empty(NETWORK_COUNT, dim, output_dim).uniform_(-1, 1) / dim**0.5
            for output_dim in output_dims
        )
        self.biases = nn.ParameterList(
            torch.zeros(NETWORK_COUNT, 1, output_dim) for output_dim in output_dims
        )
        self.biases[-1].data += initial_bias
        self.label_weights = nn.Parameter(torch.zeros(NETWORK_COUNT, config.deviation_count))

    def forward(self, columns: Tensor) -> ModelOutput:
        """Return all logits, [networks, nodes, classes], and the first network's last states.

        Args:
            columns: x, [nodes, columns].
        """
        scaled = ((columns - self.shift) * self.scale).clamp(-5, 5)
        # Subtracting before multiplying avoids catastrophic cancellation in a narrow bin.
        bin_offsets = columns.index_select(1, self.bin_columns) - self.bin_centers
        binned = (bin_offsets * self.bin_slopes).clamp(-0.5, 0.5)
        outputs = self.input_layer(torch.cat([scaled, binned], 1))
        outputs = outputs.view(-1, NETWORK_COUNT, self.config.hidden_dim).transpose(0, 1)
        for weight, bias in zip(self.weights, self.biases, strict=True):
            states = layer_inputs = outputs.relu()
            if self.training:
                layer_inputs = states * apply_dropout(torch.ones_like(states), self.config.dropout)
            outputs = layer_inputs @ weight + bias
        if row_count := self.config.deviation_count:
            class_count = self.config.class_count
            deviations = columns[:, -row_count * class_count :].reshape(-1, row_count, class_count)
            outputs = outputs + 5 * (self.label_weights @ deviations).transpose(0, 1)
        return ModelOutput(outputs, states[0])

    def predict_new_nodes(self, batch: NewNodeBatch, tables: TabularMLPTables) -> ModelOutput:
        """Return the mean logits and the embeddings of `batch`, from its features and links.

        `tables` holds the features and labels that its stored neighbors pass to it.
        """
        config = self.config
        projected_features = batch.features.project(tables.projection)
        neighbors = None
        if config.reads_neighbor_features:
            node_count = batch.features.node_count
            neighbors = NeighborInputs(
                graph=NewNodeGraph(batch, tables.hop_tables),
                structure_embeddings=projected_features.new_zeros(node_count, config.structure_dim),
                visible_labels=projected_features.new_zeros(node_count, config.visible_label_dim),
            )
        label_means = None
        if config.label_sum_shape:
            assert batch.label_sums is not None
            label_means = compute_label_means(batch.label_sums, self.label_prior)
        propagated_labels = None
        if tables.label_messages is not None:
            mass = self._propagate_labels(batch, tables.label_messages)
            propagated_labels = PropagatedLabels(mass, self.label_density, config.is_multiclass)
        links = LinkInputs(neighbors, label_means, propagated_labels)
        blocks, _ = compute_column_blocks(projected_features, config.numeric_count, links)
        logits, embeddings = self(torch.cat([block.values for block in blocks], 1))
        return ModelOutput(logits.mean(0), embeddings)

    def _propagate_labels(self, batch: NewNodeBatch, label_messages: Tensor) -> Tensor:
        """Return `PropagatedLabels.mass`. An in-batch link adds one hop to a label."""
        scale = batch.compute_degree_scale()
        sums = batch.sum_stored_messages(label_messages)
        one_hop, two_hops, _ = (sums * scale * scale).split(int(self.label_density.shape[0]), 1)
        far_hop_count = MAX_LABEL_HOPS - LABEL_HOP_GROUPS + 1
        messages = torch.cat([torch.zeros_like(one_hop), one_hop, two_hops / far_hop_count], 1)
        return batch.add_in_batch_messages(sums, messages) * scale
