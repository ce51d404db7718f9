"""The labels that a refreshed classifier reads, and the arrays that list labeled nodes."""

from typing import NamedTuple

import numpy as np

from hyperset_core.data.hypergraph import Node
from hyperset_core.data.ragged import Arrays, Ints
from hyperset_core.tasks import NodeTask
from hyperset_training.dhgnn.refresh_graph import NO_ROW
from hyperset_training.dhgnn.refresh_state import INPUT_SPLITS
from hyperset_training.dhgnn.splits import LabeledNodes
from hyperset_training.dhgnn.training_graph import TrainingGraph


class RefreshLabels(NamedTuple):
    train: LabeledNodes  # as in `TrainingTask`
    history: LabeledNodes
    unseen_classes: list[str]
    arrays: Arrays  # which replace those of the previous version


def select_labels(
    nodes: list[Node], graph: TrainingGraph, task: NodeTask, arrays: Arrays, previous_rows: Ints
) -> RefreshLabels:
    """Return every label but those marked `val` or `test`, and those that training held out.

    As in training, a timed node also reads the earlier labels that are held out for validation.

    Args:
        nodes: The current nodes.
        graph: The same nodes, with their links.
        task: The model's, with its trained classes.
        arrays: Those of the previous version.
        previous_rows: [nodes], each node's row in `arrays`, or `NO_ROW`.
    """
    is_labeled = np.array([node.label is not None for node in nodes])

    def map_rows(array_name: str) -> Ints:
        return np.flatnonzero(is_labeled & np.isin(previous_rows, arrays[array_name]))

    def encode_rows(rows: Ints) -> LabeledNodes:
        targets = task.encode_labels([nodes[row].label or "" for row in rows.tolist()])
        return LabeledNodes(rows, targets).known_class_subset

    is_readable = is_labeled & graph.predictable_mask
    input_rows = np.flatnonzero(is_readable & [node.split in INPUT_SPLITS for node in nodes])
    label_arrays = {name: map_rows(name) for name in ("unread_label_rows", "history_label_rows")}
    training_rows = np.setdiff1d(input_rows, label_arrays["unread_label_rows"])
    train = history = encode_rows(training_rows)
    if graph.is_timed:
        holdout_rows = np.union1d(
            np.intersect1d(label_arrays["history_label_rows"], label_arrays["unread_label_rows"]),
            np.flatnonzero([node.split == "val" for node in nodes]),
        )
        is_readable &= [node.split != "test" for node in nodes]
        history = train.concat(encode_rows(holdout_rows[is_readable[holdout_rows]]))
    label_arrays["learned"] = np.union1d(map_rows("learned"), train.nodes)
    classes = task.list_classes({nodes[row].label or "" for row in training_rows.tolist()})
    return RefreshLabels(
        train,
        history,
        unseen_classes=sorted(set(classes).difference(task.classes)),
        arrays=label_arrays | _filter_audit_arrays(nodes, task, arrays, previous_rows),
    )


def _filter_audit_arrays(
    nodes: list[Node], task: NodeTask, arrays: Arrays, previous_rows: Ints
) -> Arrays:
    """Return the audit rows in `arrays` whose node is among `nodes` with the same label."""
    audit_nodes = arrays["audit_nodes"]
    labeled_rows = np.flatnonzero([node.label is not None for node in nodes])
    labeled_rows = labeled_rows[previous_rows[labeled_rows] != NO_ROW]
    _, audit_indices, label_indices = np.intersect1d(
        audit_nodes[:, 0], previous_rows[labeled_rows], assume_unique=True, return_indices=True
    )
    order = audit_indices.argsort()
    audit_indices, rows = audit_indices[order], labeled_rows[label_indices[order]]
    targets = task.encode_labels([nodes[row].label or "" for row in rows.tolist()])
    if "audit_targets" in arrays:
        keep_mask = (targets == arrays["audit_targets"][audit_indices]).all(1)
    else:
        keep_mask = targets == audit_nodes[audit_indices, 1]
    audit_arrays = {
        name: array[audit_indices[keep_mask]]
        for name, array in arrays.items()
        if name.startswith("audit_")
    }
    audit_arrays["audit_nodes"][:, 0] = rows[keep_mask]
    return audit_arrays
