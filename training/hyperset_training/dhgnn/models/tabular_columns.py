"""The input columns of a `TabularMLP`: a node's own, its neighbors' means, and their labels."""

from typing import NamedTuple

import torch
from torch import Tensor

from hyperset_training.dhgnn.links import LABEL_HOP_GROUPS
from hyperset_training.dhgnn.models.inputs import RelationGraph
from hyperset_training.dhgnn.models.label_means import LabelMeans, compute_label_means

MAX_MESSAGE_FEATURES = 32  # projected features that a node sends to its neighbors
FAR_HOP_COUNT = 2  # after the first hop
PRIOR_DENSITY_FRACTION = 0.1  # of the label density, added to each propagated label mass


class PropagatedLabels(NamedTuple):
    """Label inputs after several hops. Unless they are classes, they end with a presence column."""

    mass: Tensor  # [nodes, LABEL_HOP_GROUPS * label width]
    density: Tensor  # [label width]: the sum of the label inputs per stored node
    is_multiclass: bool


class NeighborInputs(NamedTuple):
    graph: RelationGraph
    structure_embeddings: Tensor  # [nodes, structure_dim]
    visible_labels: Tensor  # [nodes, visible_label_dim]


class LinkInputs(NamedTuple):
    """What a model reads through links. It has no columns for a field that is None."""

    neighbors: NeighborInputs | None
    label_means: LabelMeans | None  # by relation and decay
    propagated_labels: PropagatedLabels | None


class ColumnBlock(NamedTuple):
    values: Tensor  # [nodes, width]
    is_numeric: bool  # whether each column is standardized separately, and binned


def compute_column_blocks(
    projected_features: Tensor, numeric_count: int, links: LinkInputs
) -> tuple[list[ColumnBlock], tuple[Tensor, ...]]:
    """Return the non-empty blocks of a `TabularMLP`'s input, and the table of each hop.

    The labels' deviations from the prior are the last columns, where `TabularMLP` reads them.

    Args:
        projected_features: [nodes, projected features].
        numeric_count: How many leading `projected_features` are numeric columns.
        links: The inputs of the neighborhood columns.
    """
    blocks = [
        ColumnBlock(projected_features[:, :numeric_count], is_numeric=True),
        ColumnBlock(projected_features[:, numeric_count:], is_numeric=False),
    ]
    hop_tables: tuple[Tensor, ...] = ()
    if links.neighbors is not None:
        neighbor_blocks, hop_tables = _compute_neighbor_blocks(
            projected_features, numeric_count, links.neighbors
        )
        blocks += neighbor_blocks
    label_means = [] if links.label_means is None else [links.label_means]
    if links.propagated_labels is not None:
        label_means.append(_compute_propagated_means(links.propagated_labels))
    blocks += (ColumnBlock(means.log_weights, is_numeric=False) for means in label_means)
    blocks += (ColumnBlock(means.deviations.flatten(1), is_numeric=False) for means in label_means)
    return [block for block in blocks if int(block.values.shape[1])], hop_tables


def _compute_neighbor_blocks(
    projected_features: Tensor, numeric_count: int, neighbors: NeighborInputs
) -> tuple[list[ColumnBlock], tuple[Tensor, ...]]:
    """Return the log degrees, the first hop's means by relation, and the far hops' means."""
    graph = neighbors.graph
    total_degrees = graph.degrees.sum(1, keepdim=True)
    relation_fractions = (graph.degrees / (total_degrees + 1e-9)).unsqueeze(1)
    messages = torch.cat(
        [
            (total_degrees + 1).log(),
            projected_features[:, :MAX_MESSAGE_FEATURES],
            neighbors.structure_embeddings,
        ],
        1,
    )
    message_dim = int(messages.shape[1])
    numeric_dim = 1 + min(numeric_count, MAX_MESSAGE_FEATURES)
    first_hop, table = graph.compute_relation_means(
        torch.cat([messages, neighbors.visible_labels], 1), 0
    )
    hop_tables = [table]
    relation_count = int(graph.degrees.shape[1])
    means = [first_hop[:, relation, :message_dim] for relation in range(relation_count)]
    # Labels stop at the first hop, because a second hop would return each to its own node.
    states = (relation_fractions @ first_hop[:, :, :message_dim])[:, 0]
    for hop_index in range(1, FAR_HOP_COUNT + 1):
        far_hop, table = graph.compute_relation_means(states, hop_index)
        states = (relation_fractions @ far_hop)[:, 0]
        means.append(states)
        hop_tables.append(table)
    blocks = [
        ColumnBlock((graph.degrees + 1).log(), is_numeric=True),
        *(ColumnBlock(mean[:, :numeric_dim], is_numeric=True) for mean in means),
        ColumnBlock(torch.cat([mean[:, numeric_dim:] for mean in means], 1), is_numeric=False),
        ColumnBlock(first_hop[:, :, message_dim:].flatten(1), is_numeric=False),
    ]
    return blocks, tuple(hop_tables)


def _compute_propagated_means(labels: PropagatedLabels) -> LabelMeans:
    """Return each hop group's deviations from the prior, and its log label mass.

    For classes, the differences from the prior are followed by the log ratios to it.
    """
    density = labels.density
    mass = labels.mass.view(-1, LABEL_HOP_GROUPS, int(density.shape[0]))
    if not labels.is_multiclass:
        prior_mass = PRIOR_DENSITY_FRACTION * density[-1]
        return compute_label_means(mass / prior_mass, density[:-1] / density[-1])
    mass = mass.relu() + PRIOR_DENSITY_FRACTION * density
    total_mass = mass.sum(2, keepdim=True)
    fractions = mass / total_mass
    prior = density / density.sum()
    deviations = torch.cat([fractions - prior, (fractions / prior).log() / 3], 1)
    return LabelMeans(deviations, total_mass.log()[:, :, 0])
