"""Retrieval scores of nodes: sums of the weights of the records that contain them."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from hyperset_core.data.ragged import Floats, Ints, Ragged
from hyperset_core.inference.retrieval.records import gather_rows, select_top_k


class NodeScores(NamedTuple):
    """A table of scores, in which an absent node has zeros."""

    nodes: Ints  # distinct and ascending
    scores: Floats  # [nodes, columns]

    @classmethod
    def from_sets(cls, sets: Ragged, weights: Floats) -> NodeScores:
        """Return each node's sum of the [sets, columns] `weights` of the `sets` that contain it."""
        nodes, node_indices = np.unique(sets.values, return_inverse=True)
        incidence = sparse.csc_array(
            (np.ones(len(node_indices), np.float32), node_indices, sets.offsets),
            (len(nodes), len(sets)),
        )
        return cls(nodes, incidence @ weights)

    def select_nodes(self, k: int) -> Ints:
        """Return up to `k` nodes, by descending sum of their scores."""
        return self.nodes[select_top_k(self.scores.sum(1), k)]

    def gather_scores(self, nodes: Ints) -> Floats:
        """Return the [nodes, columns] scores of `nodes`."""
        return gather_rows(self.nodes, self.scores, nodes)
