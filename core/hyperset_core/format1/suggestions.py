"""Candidate nodes and their features, from nine weightings of the records similar to a query."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from hyperset_core.data.ragged import Ints
from hyperset_core.inference.retrieval.records import (
    MAX_RETRIEVED_RECORDS,
    SparseWeights,
    TrainingRecords,
    Weights,
    gather_rows,
    select_top_k,
)

RETRIEVAL_CANDIDATE_COUNT = 200
FREQUENT_CANDIDATE_COUNT = 20  # the most frequent nodes are always candidates
SECOND_HOP_NODE_COUNT = 300  # the nodes that propagate weight over a second hop
MAX_NEIGHBOR_MEMBERS = 20_000  # over all of the neighbor records


def retrieve_candidates(
    records: TrainingRecords, query: Sequence[Ints], side: int, k: int
) -> tuple[Ints, Weights]:
    """Return at least `k` nodes to add to `side`, if so many exist, and their [nodes, features].

    `query` has the known members of the left set and of the right set.
    """
    neighbor_records, record_weights = _find_neighbor_records(records, query, side)
    members = records.members[side].take(neighbor_records)
    member_count = len(members.values)
    by_node = records.by_node[side]
    frequent_count = max(FREQUENT_CANDIDATE_COUNT, k) + len(query[side])
    frequent_ids = np.arange(min(frequent_count, len(by_node)))
    nodes, node_indices = np.unique(np.append(members.values, frequent_ids), return_inverse=True)
    incidence = sparse.csc_array(
        (np.ones(member_count), node_indices[:member_count], members.offsets),
        (len(nodes), len(neighbor_records)),
    )
    keep_mask = ~np.isin(nodes, query[side])
    nodes = nodes[keep_mask]
    retrieval_scores = (incidence @ record_weights)[keep_mask]

    root_scores = np.sqrt(retrieval_scores)
    selected_indices = np.union1d(
        select_top_k(root_scores.sum(1), max(RETRIEVAL_CANDIDATE_COUNT, k)),
        np.arange(min(FREQUENT_CANDIDATE_COUNT, len(nodes))),
    )
    nodes = nodes[selected_indices]
    root_scores = root_scores[selected_indices]
    degrees = by_node.get_row_sizes(nodes)[:, None]
    features = [
        np.log(degrees),
        root_scores,
        np.log1p(100 * retrieval_scores[selected_indices]) / 3,
        root_scores / np.sqrt(degrees),
    ]
    return nodes, np.hstack(features)


def _find_neighbor_records(
    records: TrainingRecords, query: Sequence[Ints], side: int
) -> tuple[Ints, Weights]:
    """Return the records most similar to `query`, and their [records, 9] weights."""
    other_side = 1 - side
    walks = []  # for `other_side` and then `side`, as are the cosines
    sparse_cosines = []
    for query_side in (other_side, side):
        rows = query[query_side]
        member_count = max(1, len(rows))
        walks.append(records.compute_walk_probabilities(query_side, rows, 1 / member_count))
        sparse_cosines.append(
            records.compute_cosines(query_side, rows, MAX_RETRIEVED_RECORDS // member_count)
        )
    first_hop_records = np.union1d(walks[0].indices, walks[1].indices)
    cosines = [vector.gather_weights(first_hop_records) for vector in sparse_cosines]
    squared_cosines = [side_cosines**2 for side_cosines in cosines]
    first_hop_weights = [walk.gather_weights(first_hop_records) for walk in walks]
    for squares in squared_cosines:
        for weights in (squares, squares**2):
            first_hop_weights.append(weights / (weights.sum() or 1))
    first_hop_weights.append(cosines[0] * cosines[1])

    cosine_weights = SparseWeights(first_hop_records, squared_cosines[0] + squared_cosines[1])
    second_hops = [
        _propagate_second_hop(records, other_side, walks[0], query[other_side]),
        _propagate_second_hop(records, side, cosine_weights, query[side]),
    ]
    first_hop_totals = SparseWeights(first_hop_records, np.sum(first_hop_weights, 0))
    totals = SparseWeights.from_sum([first_hop_totals, *second_hops])
    top_records, _ = _select_top_records(records, side, totals)
    neighbor_records = np.sort(top_records)
    columns = [
        gather_rows(first_hop_records, np.column_stack(first_hop_weights), neighbor_records),
        *(second_hop.gather_weights(neighbor_records) for second_hop in second_hops),
    ]
    return neighbor_records, np.column_stack(columns)


def _select_top_records(
    records: TrainingRecords, side: int, record_weights: SparseWeights
) -> tuple[Ints, Weights]:
    """Return the indices and weights of the records with the largest `record_weights`, up to
    `MAX_NEIGHBOR_MEMBERS` members on `side` in total."""
    top_records, weights = record_weights.select_largest(MAX_NEIGHBOR_MEMBERS)
    keep_mask = records.members[side].get_row_sizes(top_records).cumsum() <= MAX_NEIGHBOR_MEMBERS
    return top_records[keep_mask], weights[keep_mask]


def _propagate_second_hop(
    records: TrainingRecords, side: int, record_weights: SparseWeights, query_members: Ints
) -> SparseWeights:
    """Return record weights after propagating `record_weights` to the records' members on `side`,
    other than `query_members`, and from those to their records."""
    top_records, weights = _select_top_records(records, side, record_weights)
    nodes, node_weights = records.propagate_to_nodes(
        side, top_records, weights / records.members[side].get_row_sizes(top_records)
    )
    normalizer = 1 / (node_weights.sum() or 1)
    node_weights = np.where(np.isin(nodes, query_members), 0, node_weights * normalizer)
    top_nodes, top_weights = SparseWeights(nodes, node_weights).select_largest(
        SECOND_HOP_NODE_COUNT
    )
    return records.compute_walk_probabilities(side, top_nodes, top_weights)
