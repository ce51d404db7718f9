"""Splitting the labeled nodes into training, validation and test nodes."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from hyperset_core.data.hypergraph import Node
from hyperset_core.data.ragged import Bools, Ints
from hyperset_core.data.schema import TableSchema
from hyperset_core.errors import InputError
from hyperset_core.options import Task
from hyperset_core.tasks import NodeTask, fit_task
from hyperset_core.tasks.base import Targets

HOLDOUT_FRACTION = 0.15  # for validation, and again for testing
MAX_CLASSES = 1_000


@dataclass(frozen=True)
class LabeledNodes:
    nodes: Ints
    targets: Targets  # a multiclass target is -1 for a class that has no training label

    def __len__(self) -> int:
        return len(self.nodes)

    def take(self, indices: Ints | slice) -> LabeledNodes:
        """Return the labels at `indices`."""
        return LabeledNodes(self.nodes[indices], self.targets[indices])

    def concat(self, other: LabeledNodes) -> LabeledNodes:
        """Return these labels, followed by those of `other`."""
        return LabeledNodes(
            np.concatenate([self.nodes, other.nodes]), np.concatenate([self.targets, other.targets])
        )

    @property
    def known_class_subset(self) -> LabeledNodes:
        if self.targets.ndim > 1:
            return self
        return self.take(np.flatnonzero(self.targets >= 0))


@dataclass(frozen=True)
class LabelSplit:
    class_names: list[str]
    train: LabeledNodes
    val: LabeledNodes
    test: LabeledNodes  # empty where the data marks only train and val
    refit: LabeledNodes | None  # `train` plus the labels held out of it; None if the data has `val`
    unused_count: int  # labeled nodes that the data's own split leaves out
    task: Task
    # The held-out labels that a model may read for later nodes, and be calibrated on once it is
    # evaluated: `val`, and `test` unless the data marks it.
    readable_holdout: LabeledNodes

    @property
    def history(self) -> LabeledNodes:
        """The labels that a later node may read, as it would in deployment."""
        return self.train.concat(self.readable_holdout)


def split_labels(
    nodes: list[Node],
    predictable_mask: Bools | None = None,
    order: Ints | None = None,
    assignments: Ints | None = None,
    task: Task | None = None,
) -> LabelSplit:
    """Return the split that `nodes` specify, or a stratified holdout if they have no `val`.

    Args:
        nodes: The nodes, in random order unless `order` is given.
        predictable_mask: [nodes]. A node where it is false is left out.
        order: A random permutation of the nodes.
        assignments: [nodes], which replaces the holdout: 0 to train, 1 to validate and 2 to test.
            A node with any other value is left out.
        task: What a label is. None means multiclass, the only task that is stratified.
    """
    rows_by_split: dict[str | None, list[int]] = {"train": [], "val": [], "test": [], None: []}
    for row in range(len(nodes)) if order is None else order.tolist():
        if nodes[row].label is not None and (predictable_mask is None or predictable_mask[row]):
            rows_by_split[nodes[row].split].append(row)
    trainable_rows = rows_by_split["train"] or rows_by_split.pop(None)
    train_rows = trainable_rows
    val_rows = rows_by_split["val"]
    test_rows = rows_by_split["test"]
    labels = [node.label or "" for node in nodes]
    if assignments is not None:
        trainable_rows = [row for row in trainable_rows if assignments[row] <= 2]
    node_task = fit_task(TableSchema(task=task), (labels[row] for row in trainable_rows))
    _check_labels(node_task, {labels[row] for row in trainable_rows})

    can_refit = not val_rows
    is_test_generated = not test_rows
    if assignments is not None:
        train_rows, val_rows, test_rows = (
            [row for row in trainable_rows if assignments[row] == split] for split in range(3)
        )
        _check_labels(node_task, {labels[row] for row in train_rows})
        if not val_rows:
            raise InputError("No node with a feature or a link is left to validate on. Label more.")
    elif not val_rows:
        holdout_count = 1 if test_rows else 2
        strata = labels if node_task.name == Task.MULTICLASS else [""] * len(labels)
        train_rows, holdouts = _split_stratified(trainable_rows, strata, holdout_count)
        val_rows = holdouts[0]
        test_rows = test_rows or holdouts[1]
        if not val_rows:
            raise InputError(
                "Too few labels: none can be held out to check the model. Label at least three "
                "nodes of a class, and check that `label` holds a class."
            )

    def to_labeled_nodes(rows: list[int]) -> LabeledNodes:
        targets = node_task.encode_labels([labels[row] for row in rows])
        return LabeledNodes(np.array(rows, np.int64), targets)

    val = to_labeled_nodes(val_rows)
    test = to_labeled_nodes(test_rows)
    for name, holdout in (("val", val), ("test", test)):
        if holdout and not holdout.known_class_subset:
            raise InputError(f"No `{name}` node has a training node's label. Check the spelling.")
    return LabelSplit(
        class_names=node_task.classes,
        train=to_labeled_nodes(train_rows),
        val=val,
        test=test,
        refit=to_labeled_nodes(trainable_rows) if can_refit else None,
        unused_count=len(rows_by_split.get(None, ())),
        task=node_task.name,
        readable_holdout=(val.concat(test) if is_test_generated else val).known_class_subset,
    )


def _split_stratified(
    rows: list[int], labels: list[str], holdout_count: int
) -> tuple[list[int], list[list[int]]]:
    """Return the training rows, and `holdout_count` lists of `HOLDOUT_FRACTION` of each class.

    `labels` is indexed by row. A class with at most `holdout_count` rows is only trained on.
    """
    class_sizes = Counter(labels[row] for row in rows)
    assigned_counts = Counter[str]()
    train_rows = []
    holdouts: list[list[int]] = [[] for _ in range(holdout_count)]
    for row in rows:
        label = labels[row]
        holdout_size = max(1, round(HOLDOUT_FRACTION * class_sizes[label]))
        holdout_index = assigned_counts[label] // holdout_size
        if holdout_index < holdout_count < class_sizes[label]:
            holdouts[holdout_index].append(row)
        else:
            train_rows.append(row)
        assigned_counts[label] += 1
    return train_rows, holdouts


def _check_labels(node_task: NodeTask, distinct_labels: set[str]) -> None:
    """Raise `InputError` if `distinct_labels` is under 2, or `node_task` has too many classes."""
    if not distinct_labels:
        raise InputError(
            "There are no labels to learn from. Give some nodes a `label`, with `split` train or "
            "left out."
        )
    if len(distinct_labels) == 1:
        noun = "class" if node_task.name == Task.MULTICLASS else "value"
        raise InputError(
            f"The training labels have only one {noun}, {next(iter(distinct_labels))!r}. Label "
            "some nodes of another."
        )
    if len(node_task.classes) > MAX_CLASSES:
        raise InputError(
            f"The labels have {len(node_task.classes):,} classes, and the limit is "
            f"{MAX_CLASSES:,}. Check that `label` holds a class, not an id or a measurement."
        )
