"""The sparse link operators, against dense ones."""

from itertools import permutations

import numpy as np
import pytest
from scipy import sparse

from hyperset_core.data.ragged import Ragged
from hyperset_training.dhgnn.links import (
    LinkPropagator,
    build_relation_mean_operator,
    propagate_labels,
)


def test_propagation_equals_normalized_clique_expansion():
    hyperedges = [[0, 1, 2], [0, 1, 2], [3], [2, 3]]
    weights = np.zeros((5, 5))
    weights[0, 3] = weights[3, 0] = 1
    propagator = LinkPropagator(sparse.csr_array(weights), Ragged.from_rows(hyperedges))
    for members in hyperedges:
        for source, target in permutations(members, 2):
            weights[source, target] += len(members) ** -0.5 / (len(members) - 1)
    scale = np.maximum(weights.sum(1), 1e-9) ** -0.5
    expected = scale[:, None] * weights * scale
    actual = propagator.propagate_states(np.eye(5, dtype=np.float32))
    assert actual == pytest.approx(expected, abs=1e-6)


def test_min_degree_keeps_a_negligible_edge_negligible():
    adjacency = sparse.csr_array([[0, 1e-6], [1e-6, 0]])
    states = np.ones((2, 1), np.float32)
    unbounded = LinkPropagator(adjacency, Ragged.from_rows([]))
    bounded = LinkPropagator(adjacency, Ragged.from_rows([]), min_degree=0.1)
    assert unbounded.propagate_states(states) == pytest.approx(1)
    assert bounded.propagate_states(states) == pytest.approx(1e-5)


def test_node_never_aggregates_its_own_label():
    hyperedges = Ragged.from_rows([range(8), range(5, 12)])
    propagator = LinkPropagator(sparse.csr_array((12, 12)), hyperedges)
    classes = np.arange(12) % 2
    _, original = propagate_labels(propagator, np.arange(12), np.eye(2)[classes])
    classes[6] = 1
    _, relabeled = propagate_labels(propagator, np.arange(12), np.eye(2)[classes])
    assert (original != relabeled).any(1).tolist() == [row != 6 for row in range(12)]


def test_relation_means_are_weighted_and_exclude_the_node():
    adjacency = sparse.csr_array(([1.0, 3.0], ([0, 0], [1, 2])), (4, 4))
    operator = build_relation_mean_operator([adjacency], Ragged.from_rows([[0, 1, 2, 3], [3]]), 4)
    table = np.array([10, 20, 40, 60, 32.5, 60])  # the nodes, and then the hyperedges' means
    expected_means = np.array([[35, 40], [0, 110 / 3], [0, 30], [0, 70 / 3]])
    assert (operator.matrix @ table).reshape(4, 2) == pytest.approx(expected_means)
    assert operator.degrees == pytest.approx(np.array([[4, 0.5], [0, 0.5], [0, 0.5], [0, 0.5]]))
