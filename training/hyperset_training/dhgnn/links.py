"""The stored nodes' edges and hyperedges, as sparse operators."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from hyperset_core.data.ragged import Floats, Ints, Ragged
from hyperset_core.inference.dhgnn.timeline import compute_hyperedge_weight
from hyperset_training.matrices import build_incidence_matrix, to_compact_csr

FOLD_COUNT = 8
LABEL_HOP_GROUPS = 3  # training labels are read at one hop, at two hops, and at all further hops
MAX_LABEL_HOPS = 8


class LinkPropagator:
    """The operator D^-½ W D^-½, factored as `gather_matrix @ scatter_matrix`.

    In W, a hyperedge gives each member the mean of the other members. It is never expanded to a
    clique: `scatter_matrix` [nodes + hyperedges, nodes] gives a row for each node and then each
    hyperedge's mean, and `gather_matrix` [nodes, nodes + hyperedges] reads those rows.

    Args:
        adjacency: [nodes, nodes], the weights of the nodes that each row reads. It is symmetric
            unless the nodes have times.
        hyperedges: The members of each hyperedge.
        min_degree: D^-½ treats a smaller degree as `min_degree`.
    """

    def __init__(
        self, adjacency: sparse.csr_array, hyperedges: Ragged, min_degree: float = 0
    ) -> None:
        node_count = adjacency.shape[0]
        sizes = hyperedges.sizes
        incidence = build_incidence_matrix(hyperedges, node_count)
        hyperedge_weights, pair_weights = _compute_hyperedge_weights(hyperedges)
        self.degrees = (adjacency.sum(1) + incidence.T @ hyperedge_weights).astype(np.float32)
        bounded_degrees = self.degrees.clip(min_degree)
        scale = sparse.diags_array(np.where(bounded_degrees > 0, bounded_degrees, 1) ** -0.5)
        hyperedge_means = sparse.diags_array(1 / sizes) @ incidence
        scatter_matrix = sparse.vstack([sparse.eye_array(node_count), hyperedge_means]) @ scale
        # The diagonal subtracts each node's own term from the means of its hyperedges.
        node_block = adjacency - sparse.diags_array(incidence.T @ pair_weights)
        hyperedge_block = incidence.T @ sparse.diags_array(pair_weights * sizes)
        self.scatter_matrix = to_compact_csr(scatter_matrix)
        self.gather_matrix = to_compact_csr(scale @ sparse.hstack([node_block, hyperedge_block]))

    def propagate_states(self, states: Floats) -> Floats:
        """Return `states` [nodes, dim] after one hop."""
        return self.gather_matrix @ (self.scatter_matrix @ states)

    def iterate_label_hops(self, rows: Ints, label_inputs: Floats) -> Iterator[Floats]:
        """Yield [nodes, outputs] with `label_inputs` at `rows`, and then after each further hop."""
        mass = np.zeros((len(self.degrees), label_inputs.shape[1]), np.float32)
        mass[rows] = label_inputs
        while True:
            yield mass
            mass = self.propagate_states(mass)


def _compute_hyperedge_weights(hyperedges: Ragged) -> tuple[Floats, Floats]:
    """Return each hyperedge's weight, 0 for a singleton, and its weight per other member."""
    sizes = hyperedges.sizes
    weights = np.where(sizes > 1, compute_hyperedge_weight(sizes), 0)
    return weights, weights / np.maximum(sizes - 1, 1)


class RelationMeanOperator(NamedTuple):
    matrix: sparse.csr_array  # [nodes * relations, nodes + hyperedges]
    degrees: Floats  # [nodes, relations]


def build_relation_mean_operator(
    adjacencies: list[sparse.csr_array],
    hyperedges: Ragged,
    node_count: int,
    hyperedge_relations: Ints | None = None,
    relations: Iterable[int] | None = None,
) -> RelationMeanOperator:
    """Return the operator that gives each node's weighted neighbor mean in each relation.

    The relations are the `adjacencies`, and then one for each distinct value in
    `hyperedge_relations` [hyperedges], ascending. With None, all `hyperedges` are one relation.
    `relations` replaces those distinct values, so it can list a relation that has no hyperedge.
    The operand has a row for each node, and then each hyperedge's mean.
    """
    zero_block = sparse.csr_array((node_count, len(hyperedges)), dtype=np.float32)
    blocks = [sparse.hstack([adjacency, zero_block]) for adjacency in adjacencies]
    if hyperedge_relations is None:
        hyperedge_relations = np.zeros(len(hyperedges), np.int64)
    memberships = build_incidence_matrix(hyperedges, node_count).T
    all_pair_weights = _compute_hyperedge_weights(hyperedges)[1].astype(np.float32)
    for relation in np.unique(hyperedge_relations) if relations is None else relations:
        pair_weights = np.where(hyperedge_relations == relation, all_pair_weights, 0)
        self_weights = sparse.diags_array(memberships @ pair_weights)
        hyperedge_block = memberships @ sparse.diags_array(pair_weights * hyperedges.sizes)
        blocks.append(sparse.hstack([-self_weights, hyperedge_block]))
    relation_count = len(blocks)
    node_major_order = np.arange(node_count * relation_count).reshape(relation_count, node_count).T
    stacked = sparse.vstack(blocks or [sparse.csr_array((0, node_count))])
    sums = to_compact_csr(stacked)[node_major_order.ravel()]
    degrees = sums.sum(1).clip(0)
    means = sparse.diags_array(1 / np.where(degrees > 0, degrees, 1)) @ sums
    return RelationMeanOperator(
        to_compact_csr(means), degrees.reshape(node_count, relation_count).astype(np.float32)
    )


def propagate_labels(
    propagator: LinkPropagator, labeled_rows: Ints, label_inputs: Floats
) -> tuple[Floats, Floats]:
    """Return the label mass that each node sends, and the mass that it aggregates.

    Both are [nodes, LABEL_HOP_GROUPS * outputs], for `label_inputs` [labels, outputs]. A node of
    `labeled_rows` aggregates only the labels of the other folds, so its own label never reaches it.
    """

    def compute_messages(label_indices: Ints) -> Floats:
        hops = propagator.iterate_label_hops(
            labeled_rows[label_indices], label_inputs[label_indices]
        )
        near_hops = [next(hops) for _ in range(LABEL_HOP_GROUPS - 1)]
        far_hop_count = MAX_LABEL_HOPS - len(near_hops)
        far_hop_mean = sum(next(hops) for _ in range(far_hop_count)) / np.float32(far_hop_count)
        return np.hstack([*near_hops, far_hop_mean])

    label_count = len(labeled_rows)
    messages = compute_messages(np.arange(label_count))
    aggregated = propagator.propagate_states(messages)
    folds = np.arange(label_count) % FOLD_COUNT
    for fold in range(min(FOLD_COUNT, label_count)):
        other_indices = np.flatnonzero(folds != fold)
        rows = labeled_rows[folds == fold]
        table = propagator.scatter_matrix @ compute_messages(other_indices)
        aggregated[rows] = propagator.gather_matrix[rows] @ table
        aggregated[rows] *= label_count / len(other_indices)
    return messages, aggregated
