"""Node ids that occur on both sides, as a product does in one basket and in the next."""

import numpy as np

from hyperset_core.data.hypergraph import Pairs
from hyperset_core.data.ragged import Ints
from hyperset_training.catsetmat.fitted_model import KnownNodes
from hyperset_training.matrices import build_incidence_matrix

MAX_SELECTION_PAIRS = 5_000
MIN_OVERLAP_Z_SCORE = 4


def find_shared_nodes(node_names: tuple[list[str], list[str]]) -> Ints:
    """Return the left and the right node index of each id in both of `node_names`, [ids, 2]."""
    left_names, right_names = node_names
    right_nodes = {name: node for node, name in enumerate(right_names)}
    shared_nodes = [
        (node, right_nodes[name]) for node, name in enumerate(left_names) if name in right_nodes
    ]
    return np.array(shared_nodes, np.int64).reshape(-1, 2)


def is_overlap_informative(pairs: Pairs, indices: Ints, shared_nodes: Ints) -> bool:
    """Return whether matches differ from mismatches in the number of ids that both sets have.

    The matches are the `pairs` at `indices`, and `shared_nodes` is `find_shared_nodes`' result. Ids
    that are equal by coincidence, such as the row numbers of two tables, make no difference.
    """
    if not len(shared_nodes):
        return False
    sample = pairs.take(indices[:MAX_SELECTION_PAIRS])
    left, right = (
        build_incidence_matrix(sets, int(max(sets.values.max(), nodes.max())) + 1)[:, nodes]
        for sets, nodes in zip(sample.sides, shared_nodes.T, strict=True)
    )
    mismatched_right = right[np.roll(np.arange(len(sample)), len(sample) // 2)]
    match_overlaps = left.multiply(right).sum(1)
    mismatch_overlaps = left.multiply(mismatched_right).sum(1)
    differences = np.log1p(match_overlaps) - np.log1p(mismatch_overlaps)
    standard_error = differences.std() / np.sqrt(len(sample))
    return bool(abs(differences.mean()) > MIN_OVERLAP_Z_SCORE * standard_error)


def compute_shared_rows(known_nodes: KnownNodes, shared_nodes: Ints | None) -> Ints | None:
    """Return `FittedMatcher.shared_rows` of `known_nodes`, given `find_shared_nodes`' result."""
    if shared_nodes is None:
        return None
    left_rows, right_rows = (known_nodes.get_rows(side, shared_nodes[:, side]) for side in (0, 1))
    is_known = (left_rows >= 0) & (right_rows >= 0)
    if not is_known.any():
        return None
    shared_rows = np.full(sum(known_nodes.counts), -1)
    shared_rows[left_rows[is_known]] = right_rows[is_known]
    shared_rows[known_nodes.counts[0] + right_rows[is_known]] = left_rows[is_known]
    return shared_rows
