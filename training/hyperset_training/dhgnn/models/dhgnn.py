"""DHGNN as published (Jiang et al., IJCAI 2019).

Its output is discontinuous where a nearest neighbor changes, so new nodes are computed in float64,
where the rounding error that varies with the batch is too small to change a neighbor.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hyperset_core.bundle.manifest import HyperedgeLayout
from hyperset_training.dhgnn.device_matrix import DeviceMatrix
from hyperset_training.dhgnn.models.convolution import HypergraphLayer
from hyperset_training.dhgnn.models.inputs import (
    ModelOutput,
    NewNodeBatch,
    ProjectionTables,
    StoredFeatures,
)
from hyperset_training.operators import gather_elements, normalize_vectors

CHUNK_SIZE = 512  # stored nodes that the layers process at once


@dataclass(frozen=True)
class DHGNNConfig:
    layout: HyperedgeLayout
    node_count: int  # stored nodes
    feature_count: int  # encoded columns
    structure_dim: int
    hidden_dim: int
    class_count: int
    dropout: float
    uses_links: bool
    uses_mean_pooling: bool  # in place of both convolutions


class Hyperedges(NamedTuple):
    """Each node's hyperedges of one type."""

    hyperedge_type: str  # a key of `HyperedgeLayout.sizes_by_type`
    members: Tensor  # [nodes, slots, k] stored rows; `node_count` stands for the node itself
    slot_mask: Tensor  # [nodes, slots], true where a slot holds a hyperedge

    def select_nodes(self, rows: Tensor) -> Hyperedges:
        return Hyperedges(self.hyperedge_type, self.members[rows], self.slot_mask[rows])


class GraphConvolutionInputs(NamedTuple):
    structure_embeddings: Tensor  # [nodes, structure_dim]
    scatter_matrix: DeviceMatrix  # as in `LinkPropagator`
    gather_matrix: DeviceMatrix


class InputLayerInputs(NamedTuple):
    features: StoredFeatures
    modality_mask: Tensor | None  # [columns, hidden_dim]: makes the projection block-diagonal
    links: GraphConvolutionInputs | None


class DHGNNInputs(NamedTuple):
    rows: Tensor  # [batch]: the stored nodes to classify
    input_layer: InputLayerInputs
    hyperedges: Sequence[Sequence[Hyperedges]]  # of all stored nodes, for each layer


class ViewTables(NamedTuple):
    """The search index of one view, which is a range of a layer's input dimensions."""

    candidates: Tensor  # [view dim, candidates]: unit vectors of the leading stored nodes
    centroids: Tensor  # [view dim, clusters]
    cluster_members: Tensor  # [clusters, k] stored rows


class LayerTables(NamedTuple):
    states: Tensor  # [stored nodes, hidden_dim]: the layer's input
    views: tuple[ViewTables, ...]


class DHGNNTables(NamedTuple):
    projection: ProjectionTables
    messages: Tensor | None  # [stored nodes + hyperedges, hidden_dim]; None without links
    hyperedge_members: Tensor  # [stored hyperedges + 1, k] stored rows
    layers: tuple[LayerTables, ...]


class LayerAttention(NamedTuple):
    weights: Tensor  # [nodes, slots of all types]
    hyperedges: list[Hyperedges]  # in the order of the slots


def select_hyperedges(hyperedges: Iterable[Hyperedges], types: Iterable[str]) -> list[Hyperedges]:
    """Return the `hyperedges` of `types`, in the order of `types`."""
    by_type = {group.hyperedge_type: group for group in hyperedges}
    return [by_type[hyperedge_type] for hyperedge_type in types]


class DHGNN(nn.Module):
    """A dynamic hypergraph neural network.

        H⁰ = relu((X W + Â (X W + S V)) / 2 + b),    or relu(X W + b) without links
        hˡ⁺¹_u = HypergraphLayer({VertexConvolution(Hˡ[e]) for each hyperedge e of node u})
        logits = linear(Hᴸ)

    X is the features, S the structure embeddings and Â the normalized adjacency. A node's
    hyperedges are its graph neighbors, its stored hyperedges and, in each view of Hˡ, its nearest
    neighbors and its nearest k-means clusters.

    Args:
        config: The sizes, the hyperedge layout and the dropout rate.
    """

    def __init__(self, config: DHGNNConfig) -> None:
        super().__init__()
        self.config = config
        layout = config.layout
        dim = config.hidden_dim
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(config.feature_count, dim)))
        self.structure_weight = nn.Parameter(0.1 * torch.randn(config.structure_dim, dim))
        self.bias = nn.Parameter(torch.zeros(dim))
        layers = [
            HypergraphLayer(dim, layout.sizes_by_type, index == layout.layers - 1, config.dropout)
            for index in range(layout.layers)
        ]
        self.layers = nn.ModuleList(layers)
        self.classifier = nn.Sequential(
            nn.Dropout(config.dropout), nn.Linear(dim, config.class_count)
        )
        if config.uses_mean_pooling:
            for layer in layers:
                layer.freeze_as_mean_pooling()

    def forward(self, inputs: DHGNNInputs) -> ModelOutput:
        """Return the logits and embeddings of the stored nodes `inputs.rows`."""
        input_states, _ = self.apply_input_layer(inputs.input_layer)
        states = torch.cat(
            [
                self.compute_states(rows, input_states, inputs.hyperedges)
                for rows in inputs.rows.split(CHUNK_SIZE)
            ]
        )
        return ModelOutput(self.classifier(states), states)

    def get_projection_weight(self, modality_mask: Tensor | None) -> Tensor:
        """Return W, [columns, hidden_dim], which is 0 outside `modality_mask`."""
        return self.weight if modality_mask is None else self.weight * modality_mask

    def apply_input_layer(self, inputs: InputLayerInputs) -> tuple[Tensor, Tensor | None]:
        """Return H⁰ of all stored nodes, and `DHGNNTables.messages`."""
        projected = inputs.features.project(self.get_projection_weight(inputs.modality_mask))
        links = inputs.links
        if links is None:
            return (projected + self.bias).relu(), None
        messages = links.scatter_matrix.multiply_rows(
            projected + links.structure_embeddings @ self.structure_weight
        )
        aggregated = links.gather_matrix.multiply_rows(messages)
        return ((projected + aggregated) / 2 + self.bias).relu(), messages

    def compute_states(
        self, rows: Tensor, input_states: Tensor, hyperedges: Sequence[Sequence[Hyperedges]]
    ) -> Tensor:
        """Return the states of `rows` after `len(hyperedges)` layers, as [rows, hidden_dim].

        A lower layer is computed only for the members that the layer above reads.

        Args:
            rows: [rows] stored nodes.
            input_states: H⁰, [stored nodes, hidden_dim].
            hyperedges: The hyperedges of all stored nodes, for each layer to apply.
        """
        depth = len(hyperedges)
        if depth == 0:
            return input_states.index_select(0, rows)
        row_hyperedges = [group.select_nodes(rows) for group in hyperedges[-1]]
        table = input_states
        if depth > 1:
            member_rows = [group.members.flatten() for group in row_hyperedges]
            required_rows = torch.cat([rows, *member_rows]).unique()
            required_rows = required_rows[required_rows < self.config.node_count]
            required_states = self.compute_states(required_rows, input_states, hyperedges[:-1])
            table = torch.zeros_like(input_states).index_copy(0, required_rows, required_states)
        return self._apply_layer(depth - 1, table, table.index_select(0, rows), row_hyperedges)[0]

    def build_centered_hyperedges(self, hyperedge_type: str, neighbor_rows: Tensor) -> Hyperedges:
        """Return one hyperedge for each node: itself, then its `neighbor_rows` [nodes, k - 1]."""
        self_rows = torch.full_like(neighbor_rows[:, :1], self.config.node_count)
        members = torch.cat([self_rows, neighbor_rows], 1).unsqueeze(1)
        return Hyperedges(hyperedge_type, members, members[:, :, 0] > -1)

    def build_dynamic_hyperedges(
        self, states: Tensor, views: Sequence[ViewTables], self_indices: Tensor | None
    ) -> list[Hyperedges]:
        """Return the nearest-neighbor hyperedges and the cluster hyperedges of each view.

        Args:
            states: [nodes, hidden_dim], a layer's input.
            views: That layer's search indexes.
            self_indices: [nodes], each node's own stored row, which cannot be its neighbor.
        """
        layout = self.config.layout
        hyperedges = []
        for view_index, (start, stop) in enumerate(layout.views):
            tables = views[view_index]
            queries = normalize_vectors(states[:, start:stop])
            similarities = _break_ties(queries @ tables.candidates)
            similarities = exclude_self_similarities(similarities, self_indices)
            neighbor_rows = similarities.topk(layout.members - 1).indices
            hyperedges.append(self.build_centered_hyperedges(f"nearest{view_index}", neighbor_rows))
            clusters = _break_ties(queries @ tables.centroids).topk(layout.clusters).indices
            members = F.embedding(clusters, tables.cluster_members)
            hyperedges.append(Hyperedges(f"clusters{view_index}", members, clusters > -1))
        return hyperedges

    def predict_new_nodes(self, batch: NewNodeBatch, tables: DHGNNTables) -> ModelOutput:
        """Return the float32 logits and embeddings of `batch`. The parameters must be float64."""
        states, _ = self._embed_new_nodes(batch, tables)
        return ModelOutput(self.classifier(states).float(), states.float())

    def compute_attention(self, batch: NewNodeBatch, tables: DHGNNTables) -> LayerAttention:
        """Return the last layer's hyperedges and attention weights for `batch`."""
        _, attention_by_layer = self._embed_new_nodes(batch, tables)
        return attention_by_layer[-1]

    def _apply_layer(
        self, layer_index: int, table: Tensor, self_states: Tensor, hyperedges: list[Hyperedges]
    ) -> tuple[Tensor, Tensor]:
        """Return the next states and the attention weights of the nodes with `self_states`.

        `table` [stored nodes, hidden_dim] has the layer's input for the members of `hyperedges`.
        """
        layer = self.layers[layer_index]
        assert isinstance(layer, HypergraphLayer)
        dim = self.config.hidden_dim
        vectors = []
        for hyperedge_type, members, _ in hyperedges:
            slot_count, member_count = self.config.layout.sizes_by_type[hyperedge_type]
            states = F.embedding(members.clamp(max=table.shape[0] - 1), table)
            states = states.to(self_states.dtype)
            if not hyperedge_type.startswith(("hyperedges", "clusters")):
                is_self = (members == self.config.node_count).unsqueeze(3)
                states = torch.where(is_self, self_states[:, None, None], states)
            convolution = layer.vertex_convolutions[hyperedge_type]
            convolved = convolution(states.view(-1, member_count, dim))
            vectors.append(convolved.view(-1, slot_count, dim))
        slot_mask = torch.cat([group.slot_mask for group in hyperedges], 1)
        return layer(torch.cat(vectors, 1), slot_mask)

    def _embed_new_nodes(
        self, batch: NewNodeBatch, tables: DHGNNTables
    ) -> tuple[Tensor, list[LayerAttention]]:
        states = batch.features.project_float64(tables.projection)
        static_hyperedges = []
        if tables.messages is not None:
            aggregated = batch.sum_stored_messages(tables.messages) * batch.compute_degree_scale()
            states = (states + aggregated.double()) / 2
            static_hyperedges = self._build_static_hyperedges(batch, tables.hyperedge_members)
        states = (states + self.bias).relu()
        attention_by_layer = []
        for layer_index, (table, views) in enumerate(tables.layers):
            dynamic_hyperedges = self.build_dynamic_hyperedges(states, views, batch.self_indices)
            hyperedges = select_hyperedges(
                static_hyperedges + dynamic_hyperedges, self.config.layout.sizes_by_type
            )
            states, weights = self._apply_layer(layer_index, table, states, hyperedges)
            attention_by_layer.append(LayerAttention(weights, hyperedges))
        return states, attention_by_layer

    def _build_static_hyperedges(
        self, batch: NewNodeBatch, hyperedge_members: Tensor
    ) -> list[Hyperedges]:
        """Return the hyperedges that the links of `batch` define.

        A node's links are in groups: its edges, and then each hyperedge, smallest first. In-batch
        links and surplus hyperedges go to an overflow group, which is not read.
        """
        layout = self.config.layout
        stored_count = self.config.node_count
        links = batch.packed_links
        assert links.groups is not None
        overflow_group = layout.hyperedges + 1
        group_count = overflow_group + 1
        is_stored = links.targets < links.table_row_count
        groups = torch.where(is_stored, links.groups.clamp(max=overflow_group), overflow_group)
        segment_ids = links.node_indices * group_count + groups
        sizes = links.targets.new_zeros(batch.features.node_count * group_count)
        sizes = sizes.scatter_add(0, segment_ids, torch.ones_like(segment_ids))
        starts = (sizes.cumsum(0) - sizes).view(-1, group_count, 1)
        sizes = sizes.view(-1, group_count, 1)
        padded_targets = torch.cat([links.targets, links.targets.new_zeros(1)])

        def gather_members(slots: slice, member_count: int) -> Tensor:
            """Return [nodes, slots, member_count] targets, cycling through a shorter group."""
            positions = torch.arange(member_count, device=padded_targets.device)
            indices = starts[:, slots] + torch.fmod(positions, sizes[:, slots].clamp(min=1))
            members = gather_elements(padded_targets, indices.view(-1))
            return members.view(-1, slots.stop - slots.start, member_count)

        hyperedges = []
        if layout.neighbours:
            rows = gather_members(slice(0, 1), layout.neighbours - 1)
            rows = torch.where(sizes[:, :1] > 0, rows, stored_count)
            hyperedges.append(self.build_centered_hyperedges("neighbours", rows[:, 0]))
        if layout.hyperedges:
            # A row past the stored nodes is a stored hyperedge, whose members are in the table.
            rows = gather_members(slice(1, overflow_group), layout.members)
            indices = (rows[:, :, 0] - stored_count).clamp(0, hyperedge_members.shape[0] - 1)
            stored_members = F.embedding(indices, hyperedge_members)
            members = torch.where(rows < stored_count, rows, stored_members)
            hyperedges.append(Hyperedges("hyperedges", members, sizes[:, 1:overflow_group, 0] > 0))
        return hyperedges


def exclude_self_similarities(similarities: Tensor, self_indices: Tensor | None) -> Tensor:
    """Return `similarities` [nodes, candidates], below any cosine at each node's `self_indices`."""
    if self_indices is None:
        return similarities
    rows = torch.arange(similarities.shape[1], device=self_indices.device)
    return similarities.masked_fill(rows == self_indices[:, None], -2)


def _break_ties(similarities: Tensor) -> Tensor:
    """Return `similarities` less 1e-12 per column index, far above float64 rounding error."""
    indices = torch.arange(int(similarities.shape[1]), device=similarities.device)
    return similarities - 1e-12 * indices.to(similarities.dtype)
