"""The default ensemble's DHGNN: residual layers that train on samples of each hyperedge.

A node's neighbors in one relation are a hyperedge. The vertex convolution does not depend on the
order or the count of the members, so inference reads all of them, and needs no random draw.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hyperset_training.dhgnn.device_matrix import apply_dropout
from hyperset_training.dhgnn.models.convolution import (
    HyperedgeAttention,
    VertexAttention,
    VertexConvolution,
)
from hyperset_training.dhgnn.models.dhgnn import LayerTables, exclude_self_similarities
from hyperset_training.dhgnn.models.feature_propagation import (
    DYNAMIC_HYPEREDGE_WEIGHT,
    select_nearest_neighbors,
)
from hyperset_training.dhgnn.models.inputs import (
    ModelOutput,
    NewNodeBatch,
    NewNodeGraph,
    ProjectionTables,
    RelationGraph,
)
from hyperset_training.operators import normalize_vectors

HEAD_COUNT = 2
DYNAMIC_MEMBER_COUNT = 8  # of a kNN or k-means hyperedge
NODE_CLUSTER_COUNT = 2  # the nearest clusters that a node reads


@dataclass(frozen=True)
class SampledDHGNNConfig:
    feature_dim: int  # of the projected features
    relation_count: int  # 0 without links
    label_dim: int  # of the label inputs
    layer_count: int
    hidden_dim: int
    dropout: float
    is_dynamic: bool  # whether each layer has a kNN and a k-means hyperedge

    @property
    def slot_count(self) -> int:
        """The number of hyperedges of a node: one for each relation, then the dynamic ones."""
        return self.relation_count + (2 if self.is_dynamic else 0)


class SampledDHGNNInputs(NamedTuple):
    projected_features: Tensor  # [nodes, feature_dim]
    graph: RelationGraph | None  # None without links
    visible_labels: Tensor | None = None  # [nodes, label_dim]; 0 where a label is masked
    search_tables: tuple[LayerTables, ...] = ()  # for each layer, if the model is dynamic
    self_indices: Tensor | None = None  # [nodes]: stored rows, which cannot be their own neighbors


class SampledDHGNNOutput(NamedTuple):
    logits: Tensor  # [nodes, outputs]
    embeddings: Tensor  # [nodes, hidden_dim]
    message_tables: tuple[Tensor, ...]  # the stored messages that each layer aggregated


class SampledDHGNNTables(NamedTuple):
    projection: ProjectionTables
    message_tables: tuple[Tensor, ...]  # each [stored nodes + hyperedges, hidden_dim + HEAD_COUNT]
    search_tables: tuple[LayerTables, ...]


class DynamicHyperedges(nn.Module):
    """Builds each node's kNN and k-means hyperedges from a layer's states, and pools them.

    A neighbor's or a cluster's weight falls to 0 as it leaves the nearest ones, so the output is
    continuous in the states.

    Args:
        dim: The size of a state.
    """

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.neighbor_attention = VertexAttention(dim, HEAD_COUNT)
        self.cluster_convolution = VertexConvolution(dim, DYNAMIC_MEMBER_COUNT)

    def forward(self, states: Tensor, tables: LayerTables, self_indices: Tensor | None) -> Tensor:
        """Return [nodes, 2, dim] for `states` [nodes, dim], from the candidates in `tables`."""
        [view] = tables.views
        dim = int(states.shape[1])
        queries = normalize_vectors(states)
        similarities = exclude_self_similarities(queries @ view.candidates, self_indices)
        weights, rows = select_nearest_neighbors(similarities, DYNAMIC_MEMBER_COUNT)
        messages = self.neighbor_attention.compute_messages(
            tables.states.index_select(0, rows.flatten())
        )
        messages = messages.view(-1, DYNAMIC_MEMBER_COUNT, dim + HEAD_COUNT)
        nearest = self.neighbor_attention(
            weights.unsqueeze(1) @ messages / DYNAMIC_HYPEREDGE_WEIGHT
        )

        weights, clusters = select_nearest_neighbors(queries @ view.centroids, NODE_CLUSTER_COUNT)
        member_rows = view.cluster_members.index_select(0, clusters.flatten())
        vectors = self.cluster_convolution(F.embedding(member_rows, tables.states))
        cluster_mean = weights.unsqueeze(1) @ vectors.view(-1, NODE_CLUSTER_COUNT, dim)
        return torch.cat([nearest, cluster_mean / DYNAMIC_HYPEREDGE_WEIGHT], 1)


class ResidualHypergraphLayer(nn.Module):
    """One layer, which keeps a node's state apart from its neighbors' (Platonov et al. 2023).

        v_j = U z + S W_j e_j,    h' = h + V relu(Σ_j a_j v_j),    z = layer_norm(h)

    e_j is the vertex convolution of z over the node's hyperedge j, of S in all, and a is the
    `HyperedgeAttention` over the v_j.

    Args:
        config: The sizes and the dropout rate.
    """

    def __init__(self, config: SampledDHGNNConfig) -> None:
        super().__init__()
        self.config = config
        dim = config.hidden_dim
        slot_count = config.slot_count
        self.vertex_attention = VertexAttention(dim, HEAD_COUNT) if config.relation_count else None
        self.dynamic_hyperedges = DynamicHyperedges(dim) if config.is_dynamic else None
        self.hyperedge_attention = HyperedgeAttention(dim) if slot_count > 1 else None
        bound = ((1 + slot_count) * dim) ** -0.5
        self.slot_weights = nn.Parameter(torch.empty(slot_count, dim, dim).uniform_(-bound, bound))
        self.self_map = nn.Linear(dim, dim)
        self.output_map = nn.Linear(dim, dim)

    def forward(
        self, states: Tensor, inputs: SampledDHGNNInputs, layer_index: int
    ) -> tuple[Tensor, Tensor | None]:
        """Return the next states, and the table of messages that the links read, if any.

        In a mini-batch, only the leading nodes of `states` [nodes, hidden_dim] have a next state.
        """
        normalized = normalize_states(states)
        slot_vectors = []
        table = None
        if self.vertex_attention is not None:
            assert inputs.graph is not None
            messages = self.vertex_attention.compute_messages(normalized)
            means, table = inputs.graph.compute_relation_means(messages, layer_index)
            slot_vectors.append(self.vertex_attention(means))
            if self.training:
                states, normalized = states[: len(means)], normalized[: len(means)]
        if self.dynamic_hyperedges is not None:
            search_tables = inputs.search_tables[layer_index]
            slot_vectors.append(
                self.dynamic_hyperedges(normalized, search_tables, inputs.self_indices)
            )
        vectors = torch.cat(slot_vectors, 1) if len(slot_vectors) > 1 else slot_vectors[0]
        hidden = self._pool_hyperedges(normalized, vectors).relu()
        if self.training and self.config.dropout:
            hidden = hidden * apply_dropout(torch.ones_like(hidden), self.config.dropout)
        return states + self.output_map(hidden), table

    def _pool_hyperedges(self, normalized: Tensor, vectors: Tensor) -> Tensor:
        """Return Σ_j a_j v_j, [nodes, dim], for z [nodes, dim] and e [nodes, slots, dim]."""
        self_term = self.self_map(normalized)
        if self.hyperedge_attention is None:
            return self_term + vectors.flatten(1) @ self.slot_weights[0]
        mapped = vectors.transpose(0, 1) @ (self.config.slot_count * self.slot_weights)
        mapped = (mapped + self_term).transpose(0, 1)
        return (self.hyperedge_attention(mapped).unsqueeze(2) * mapped).sum(1)


class SampledDHGNN(nn.Module):
    """A stack of `ResidualHypergraphLayer`, which also reads the training labels.

        h⁰ = relu(W standardize([x, log(1 + d)]) + b + E y),    logits = linear(LayerNorm(hᴸ))

    x is the projected features, d the degree in each relation, and y the visible label (Shi et al.
    2021).

    Args:
        config: The sizes.
        input_shift: [feature_dim + relations], subtracted from [x, log(1 + d)].
        input_scale: [feature_dim + relations], which multiplies the difference.
        initial_bias: [outputs], the initial bias of the logits.
    """

    input_shift: Tensor
    input_scale: Tensor

    def __init__(
        self,
        config: SampledDHGNNConfig,
        input_shift: Tensor,
        input_scale: Tensor,
        initial_bias: Tensor,
    ) -> None:
        super().__init__()
        self.config = config
        dim = config.hidden_dim
        self.register_buffer("input_shift", input_shift)
        self.register_buffer("input_scale", input_scale)
        self.input_layer = nn.Linear(config.feature_dim + config.relation_count, dim)
        self.label_embedding = nn.Linear(config.label_dim, dim, bias=False)
        self.layers = nn.ModuleList(
            ResidualHypergraphLayer(config) for _ in range(config.layer_count)
        )
        self.output_norm = nn.LayerNorm(dim)
        self.classifier = nn.Linear(dim, len(initial_bias))
        self.classifier.bias.data.copy_(initial_bias)

    def apply_input_layer(self, inputs: SampledDHGNNInputs) -> Tensor:
        """Return h⁰ of the nodes of `inputs`, as [nodes, hidden_dim]."""
        columns = inputs.projected_features
        if inputs.graph is not None:
            columns = torch.cat([columns, (inputs.graph.degrees + 1).log()], 1)
        states = self.input_layer((columns - self.input_shift) * self.input_scale)
        if inputs.visible_labels is not None:
            states = states + self.label_embedding(inputs.visible_labels)
        return states.relu()

    def forward(self, inputs: SampledDHGNNInputs) -> SampledDHGNNOutput:
        """Return the outputs of all nodes of `inputs`, or of the targets of a mini-batch."""
        states = self.apply_input_layer(inputs)
        message_tables = []
        for layer_index, layer in enumerate(self.layers):
            states, table = layer(states, inputs, layer_index)
            if table is not None:
                message_tables.append(table.detach())
        states = self.output_norm(states)
        return SampledDHGNNOutput(self.classifier(states), states, tuple(message_tables))

    def predict_new_nodes(self, batch: NewNodeBatch, tables: SampledDHGNNTables) -> ModelOutput:
        """Return the logits and embeddings of `batch`, reading the stored nodes from `tables`."""
        inputs = SampledDHGNNInputs(
            projected_features=batch.features.project(tables.projection),
            graph=NewNodeGraph(batch, tables.message_tables) if tables.message_tables else None,
            search_tables=tables.search_tables,
            self_indices=batch.self_indices,
        )
        output = self(inputs)
        return ModelOutput(output.logits, output.embeddings)


def normalize_states(states: Tensor) -> Tensor:
    """Return z, the layer normalization of `states` [nodes, dim], with no learned scale."""
    return F.layer_norm(states, (int(states.shape[1]),))
