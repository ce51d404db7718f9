"""The typed inputs and outputs that the models share, for stored nodes and for new nodes.

A layer that aggregates over links takes a `RelationGraph`, and so is written once. For the stored
nodes, aggregation is a sparse product with a table of states. New nodes gather from that table.
"""

from typing import NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from hyperset_training.dhgnn.device_matrix import DeviceMatrix
from hyperset_training.operators import scatter_add_rows, sum_segments


class ModelOutput(NamedTuple):
    logits: Tensor  # [nodes, classes]
    embeddings: Tensor  # [nodes, dim]


class ProjectionTables(NamedTuple):
    """A projection's weight, split as the features of new nodes are."""

    dense: Tensor  # [dense columns + 1, dim]; the zero row meets the has-features flag
    sparse: Tensor  # [sparse columns + 1, dim]; the zero row keeps the table from being empty


class StoredFeatures(NamedTuple):
    """The encoded features of all stored nodes."""

    dense: DeviceMatrix  # [nodes, dense columns]
    sparse: DeviceMatrix  # [nodes, sparse columns]
    dense_width: int

    def project(self, weight: Tensor, dropout: float = 0) -> Tensor:
        """Return the features, after `dropout`, times `weight` [columns, dim], as [nodes, dim]."""
        dense_term = self.dense.multiply_rows(weight[: self.dense_width], dropout)
        sparse_term = self.sparse.multiply_rows(weight[self.dense_width :], dropout)
        return dense_term + sparse_term

    def build_projection_tables(self, weight: Tensor) -> ProjectionTables:
        """Return the tables with which new nodes are projected by `weight` [columns, dim].

        Each table has one extra row of zeros at its end.
        """
        row_padding = (0, 0, 0, 1)
        return ProjectionTables(
            dense=F.pad(weight[: self.dense_width], row_padding),
            sparse=F.pad(weight[self.dense_width :], row_padding),
        )


class RelationMeans(NamedTuple):
    means: Tensor  # [nodes, relations, dim]
    table: Tensor  # [stored nodes + hyperedges, dim]: the stored states that were aggregated


class RelationGraph(Protocol):
    """The links of the nodes that a model runs on."""

    @property
    def degrees(self) -> Tensor:
        """The weighted degrees, [nodes, relations]."""

    def compute_relation_means(self, states: Tensor, hop_index: int) -> RelationMeans:
        """Return, for each node and relation, the weighted mean of its neighbors' states.

        `states` is [nodes, dim]. `hop_index` counts the model's earlier aggregations.
        """


class StoredGraph(NamedTuple):
    """The `RelationGraph` of all stored nodes."""

    degrees: Tensor  # [nodes, relations]
    mean_operator: DeviceMatrix  # [nodes * relations, nodes + hyperedges]
    hyperedge_pooling: DeviceMatrix | None  # [hyperedges, nodes]; None without hyperedges

    def compute_relation_means(self, states: Tensor, hop_index: int) -> RelationMeans:
        table = states
        if self.hyperedge_pooling is not None:
            table = torch.cat([states, self.hyperedge_pooling.multiply_rows(states)])
        means = self.mean_operator.multiply_rows(table).view(len(states), -1, states.shape[1])
        return RelationMeans(means, table)


class NewNodeFeatures(NamedTuple):
    """The encoded features of a batch of new nodes. The sparse ones are in COO format."""

    dense: Tensor  # [nodes, dense columns + 1]
    has_features: Tensor  # [nodes, 1], 0 or 1: the last column of `dense`
    node_indices: Tensor  # [entries]
    columns: Tensor  # [entries]
    values: Tensor  # [entries]

    @property
    def node_count(self) -> int:
        return self.dense.shape[0]

    def project(self, tables: ProjectionTables) -> Tensor:
        """Return the features times the weight in `tables`, as [nodes, dim]."""
        terms = self._compute_sparse_terms(tables)
        return scatter_add_rows(self.dense @ tables.dense, self.node_indices, terms)

    def project_float64(self, tables: ProjectionTables) -> Tensor:
        """Return `project` in float64, without the rounding error that depends on the batch.

        A float32 sum of rows is the same in any batch, but a float32 matrix product is not.
        """
        terms = self._compute_sparse_terms(tables)
        product = self.dense.double() @ tables.dense.double()
        return product + sum_segments(terms, self.node_indices, self.node_count).double()

    def _compute_sparse_terms(self, tables: ProjectionTables) -> Tensor:
        return tables.sparse.index_select(0, self.columns) * self.values.unsqueeze(1)


class WeightedLinks(NamedTuple):
    """Links from the nodes of a batch to the rows of one table."""

    target_rows: Tensor  # [links]
    node_indices: Tensor  # [links]
    relation_slots: Tensor  # [links]: node index * relations + relation
    weights: Tensor  # [links, 1]
    normalized_weights: Tensor  # [links, 1], which sum to 1 in each relation slot


class PackedLinks(NamedTuple):
    """All links of a batch, in the order of the request."""

    targets: Tensor  # [links]: a table row, or `table_row_count` + an index in the batch
    node_indices: Tensor  # [links]
    groups: Tensor | None  # [links]: 0 for an edge, then 1, 2, ... for the node's hyperedges
    table_row_count: Tensor  # [1]: stored nodes + stored hyperedges


class NewNodeBatch(NamedTuple):
    """New nodes, with links to stored nodes, to stored hyperedges and to each other."""

    features: NewNodeFeatures
    degrees: Tensor  # [nodes, relations], weighted
    relation_count: int
    stored_links: WeightedLinks
    in_batch_links: WeightedLinks
    packed_links: PackedLinks
    # [nodes]. In calibration each node is a copy of this stored row, which cannot be its neighbor.
    self_indices: Tensor | None = None
    label_sums: Tensor | None = None  # [nodes, slots, label columns + 1]; see `LabelHistory`

    def compute_relation_means(self, states: Tensor, table: Tensor) -> Tensor:
        """Return each relation's weighted mean state, as [nodes, relations, dim].

        `states` [nodes, dim] are the batch's, and `table` [table rows, dim] has the stored ones.
        """
        dim = int(states.shape[1])
        sums = states.new_zeros(self.features.node_count * self.relation_count, dim)
        for source, links in ((table, self.stored_links), (states, self.in_batch_links)):
            messages = source.index_select(0, links.target_rows) * links.normalized_weights
            sums = scatter_add_rows(sums, links.relation_slots, messages)
        return sums.view(-1, self.relation_count, dim)

    def sum_stored_messages(self, table: Tensor) -> Tensor:
        """Return each node's weighted sum of its linked rows of `table`, as [nodes, dim]."""
        links = self.stored_links
        messages = table.index_select(0, links.target_rows) * links.weights
        return sum_segments(messages, links.node_indices, self.features.node_count)

    def add_in_batch_messages(self, sums: Tensor, states: Tensor) -> Tensor:
        """Return `sums` plus the weighted `states` of in-batch neighbors. All are [nodes, dim]."""
        links = self.in_batch_links
        messages = states.index_select(0, links.target_rows) * links.weights
        return scatter_add_rows(sums, links.node_indices, messages)

    def compute_degree_scale(self) -> Tensor:
        """Return D^-½ as [nodes, 1], where D is the weighted degree over all relations.

        As in `LinkPropagator`, it is 1 for a node with no links.
        """
        degrees = self.degrees.sum(1, keepdim=True)
        return torch.where(degrees > 0, degrees + 1e-9, 1).rsqrt()


class NewNodeGraph(NamedTuple):
    """The `RelationGraph` of a batch of new nodes."""

    batch: NewNodeBatch
    hop_tables: tuple[Tensor, ...]  # each hop's `RelationMeans.table` from the stored nodes

    @property
    def degrees(self) -> Tensor:
        return self.batch.degrees

    def compute_relation_means(self, states: Tensor, hop_index: int) -> RelationMeans:
        table = self.hop_tables[hop_index]
        return RelationMeans(self.batch.compute_relation_means(states, table), table)
