"""Splitting labeled nodes by their own marks, by class, and by a column."""

import numpy as np
import pytest

from hyperset_core.data.hypergraph import Node
from hyperset_core.errors import InputError
from hyperset_core.options import ColumnType
from hyperset_training.dhgnn.split_plans import assign_splits_by_column
from hyperset_training.dhgnn.splits import split_labels
from tests.synthetic_graphs import make_tabular_graph


def make_nodes(*groups):
    """Return `count` nodes for each (label, split, count) in `groups`."""
    return [Node("", label, split) for label, split, count in groups for _ in range(count)]


def count_classes(labeled_nodes):
    return np.bincount(labeled_nodes.targets).tolist()


def make_unsplit_graph():
    """Return 100 nodes with no split, over 20 days and 13 shops."""
    columns = {
        "day": [f"2026-01-{1 + index * 7 % 20:02}" for index in range(100)],
        "shop": [f"s{index % 13}" for index in range(100)],
    }
    column_types = {"day": ColumnType.DATE, "shop": ColumnType.CATEGORICAL}
    graph = make_tabular_graph(columns, np.arange(100) % 2, column_types=column_types)
    for node in graph.nodes:
        node.split = None
    return graph


def collect_values_by_split(column, by_date=None, by_group=None):
    """Return the sets of values of `column` among the train, validation and test nodes."""
    graph = make_unsplit_graph()
    split = split_labels(graph.nodes, assignments=assign_splits_by_column(graph, by_date, by_group))
    assert len(split.refit) == 100
    return [
        {graph.nodes[row].features[column] for row in labeled_nodes.nodes}
        for labeled_nodes in (split.train, split.val, split.test)
    ]


def test_default_split_is_stratified():
    nodes = make_nodes(("a", None, 100), (None, None, 9), ("b", None, 3), ("c", None, 1))
    split = split_labels(nodes)
    assert count_classes(split.train) == [70, 1, 1]
    assert count_classes(split.val) == count_classes(split.test) == [15, 1]
    assert len({*split.train.nodes, *split.val.nodes, *split.test.nodes}) == len(split.refit) == 104


def test_explicit_split_is_preserved():
    nodes = make_nodes(
        ("a", "train", 2),
        ("b", "train", 1),
        ("b", "val", 2),
        ("z", "test", 1),
        ("a", None, 4),
        ("a", "test", 1),
    )
    split = split_labels(nodes)
    assert split.train.nodes.tolist() == [0, 1, 2]
    assert split.val.nodes.tolist() == [3, 4]
    assert split.test.nodes.tolist() == [5, 10]
    assert split.class_names == ["a", "b"]
    assert split.test.targets.tolist() == [-1, 0]
    assert split.refit is None
    assert split.unused_count == 4


def test_refit_excludes_explicit_test_labels():
    split = split_labels(make_nodes(("a", None, 20), ("b", None, 20), ("a", "test", 5)))
    assert count_classes(split.train) == [17, 17]
    assert count_classes(split.val) == [3, 3]
    assert split.refit.nodes.max() == 39
    assert split.test.nodes.min() == 40


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ([(None, "train", 5)], "no labels"),
        ([("a", "test", 5), ("b", "test", 5)], "no labels"),
        ([("a", "train", 5), ("b", "test", 5)], "only one class, 'a'"),
        ([("a", None, 2), ("b", None, 1)], "Too few labels"),
        ([("a", "train", 2), ("b", "train", 2), ("A", "val", 2)], "No `val` node"),
        ([("a", None, 3), ("b", None, 3), ("A", "test", 2)], "No `test` node"),
        ([(str(index), None, 3) for index in range(1_001)], "the limit is 1,000"),
    ],
)
def test_untrainable_labels_are_rejected(groups, message):
    with pytest.raises(InputError, match=message):
        split_labels(make_nodes(*groups))


def test_split_by_date_holds_out_the_latest_nodes():
    train_days, val_days, test_days = collect_values_by_split("day", by_date="Day")
    assert max(train_days) == "2026-01-14"
    assert (min(val_days), max(val_days)) == ("2026-01-15", "2026-01-17")
    assert min(test_days) == "2026-01-18"


def test_split_by_group_assigns_each_group_to_one_split():
    shops_by_split = collect_values_by_split("shop", by_group="shop")
    assert [len(shops) for shops in shops_by_split] == [9, 2, 2]


@pytest.mark.parametrize(
    ("by_date", "by_group", "message"),
    [
        ("shop", None, "columns that suit: day"),
        ("day", "shop", "not both"),
        (None, "x", "day, shop"),
    ],
)
def test_invalid_split_column_is_rejected(by_date, by_group, message):
    with pytest.raises(InputError, match=message):
        assign_splits_by_column(make_unsplit_graph(), by_date, by_group)
