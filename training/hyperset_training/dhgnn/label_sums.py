"""The label sums of the stored nodes, in which no node reads its own label."""

from typing import NamedTuple

import numpy as np

from hyperset_core.data.ragged import Arrays, Floats, Ints
from hyperset_core.inference.dhgnn.label_history import (
    HyperedgeQueries,
    LabelHistory,
    MemberQueries,
)
from hyperset_training.dhgnn.links import FOLD_COUNT
from hyperset_training.dhgnn.training_graph import TrainingGraph

TIMED_DECAYS = 0.7, 0.95
MAX_DELAY_FRACTION = 0.1  # of the distinct times
MAX_SUM_ELEMENTS = 100_000_000  # above this, only the most frequent label columns are summed


class StoredLabelSums(NamedTuple):
    sums: Floats  # [nodes, relations * decays, len(columns) + 1]; the last column is the weight
    prior: Floats  # [len(columns)]: the mean label input
    columns: Ints  # the columns of the label inputs that are summed, ascending
    arrays: Arrays  # from which a bundle computes the sums of new nodes


def compute_stored_label_sums(
    graph: TrainingGraph, labeled_rows: Ints, label_inputs: Floats, columns: Ints | None = None
) -> StoredLabelSums:
    """Return each node's sums of `label_inputs` [labels, outputs], which are at `labeled_rows`.

    On timed data a node reads strictly earlier labels. Otherwise a labeled node reads those of the
    other folds: from a leave-one-out mean and a group's id, a model could recover the label.
    `columns` are the columns to sum, which by default are the most frequent.
    """
    decays = np.array(TIMED_DECAYS if graph.is_timed else (1.0,))
    if columns is None:
        columns = _select_label_columns(graph, label_inputs, len(decays))
    labels = np.zeros((graph.node_count, len(columns) + 1), np.float32)
    labels[labeled_rows, :-1] = label_inputs[:, columns]
    labels[labeled_rows, -1] = 1
    if graph.timeline is None:
        time_ranks = np.zeros(graph.node_count, np.int64)
        query_ranks = time_ranks + 1
    else:
        time_ranks = query_ranks = graph.timeline.ranks

    history = LabelHistory.build(labels, time_ranks, decays, graph.stored_hyperedges)
    sums = _query_history(graph, history, np.arange(graph.node_count), query_ranks)
    if not graph.is_timed:
        for fold in range(min(FOLD_COUNT, len(labeled_rows))):
            rows = labeled_rows[fold::FOLD_COUNT]
            other_labels = labels.copy()
            other_labels[rows] = 0
            other_history = LabelHistory.build(other_labels, time_ranks, decays, graph.hyperedges)
            sums[rows] = _query_history(graph, other_history, rows, query_ranks[rows])
    prior = label_inputs.mean(0, dtype=np.float64)[columns].astype(np.float32)
    return StoredLabelSums(sums, prior, columns, history.to_arrays())


def compute_delayed_label_sums(
    graph: TrainingGraph, stored: StoredLabelSums, rows: Ints, rng: np.random.Generator
) -> Floats:
    """Return `stored.sums[rows]` of a timed `graph`, each as it was at a random earlier time.

    A deployed model reads no label from after its training, so its sums are delayed like these.
    """
    history = LabelHistory.from_arrays(stored.arrays)
    assert history is not None
    max_delay = MAX_DELAY_FRACTION * history.time_ranks.max()
    delays = rng.uniform(0, max_delay, len(rows)).round().astype(np.int64)
    return _query_history(graph, history, rows, (history.time_ranks[rows] - delays).clip(0))


def _select_label_columns(graph: TrainingGraph, label_inputs: Floats, decay_count: int) -> Ints:
    """Return the most frequent columns of `label_inputs` that fit in `MAX_SUM_ELEMENTS`."""
    row_count = max(graph.node_count * len(graph.relations), len(graph.stored_hyperedges.values))
    max_count = max(2, MAX_SUM_ELEMENTS // (row_count * decay_count))
    frequencies = np.count_nonzero(label_inputs, 0)
    return np.sort(np.argsort(-frequencies, kind="stable")[:max_count])


def _query_history(
    graph: TrainingGraph, history: LabelHistory, rows: Ints, query_ranks: Ints
) -> Floats:
    """Return the sums in `history` for the stored nodes `rows`, which read at `query_ranks`."""
    relation_count = len(graph.relations)
    memberships = graph.memberships.take(rows)
    hyperedges = HyperedgeQueries(
        memberships.segment_ids, graph.hyperedge_relations[memberships.values], memberships.values
    )
    edges = graph.stack_edges()[rows].tocoo()
    node_indices = edges.row.astype(np.int64)
    relations, neighbor_rows = np.divmod(edges.col.astype(np.int64), graph.node_count)
    set_ids = node_indices * relation_count + relations
    members = MemberQueries(node_indices, relations, set_ids, neighbor_rows, edges.data)
    return history.compute_sums(query_ranks, relation_count, hyperedges, members)
