"""The default split by time, rolling-origin folds, and splits on a group column."""

from dataclasses import replace

import numpy as np
import pytest

from hyperset_core.data.groups import format_group_ids
from hyperset_core.errors import InputError
from hyperset_core.options import SplitBy, Task
from hyperset_training.dhgnn.split_plans import assign_rolling_origin_splits, select_split
from hyperset_training.dhgnn.splits import split_labels
from tests.event_table import make_event_graph


def list_split_values(graph, assignments, column):
    """Return the values of `column` in the training, validation and test nodes."""
    split = split_labels(graph.nodes, assignments=assignments, task=graph.schema.task)
    return [
        {graph.nodes[row].features[column] for row in labels.nodes}
        for labels in (split.train, split.val, split.test)
    ]


def replace_features(graph, get_features):
    """Return `graph` with the features of each node updated by `get_features(row)`."""
    nodes = [
        replace(node, features=node.features | get_features(row))
        for row, node in enumerate(graph.nodes)
    ]
    return replace(graph, nodes=nodes)


@pytest.mark.parametrize("task", Task)
def test_the_default_split_is_by_time_and_keeps_ties_together(task):
    graph = replace_features(
        make_event_graph(task), lambda row: {"time": f"{2000 + row % 20}-01-01"}
    )
    plan = select_split(graph)
    train, val, test = list_split_values(graph, plan.assignments, "time")
    assert (plan.time_column, plan.notes) == ("time", [])
    assert [len(train), len(val), len(test)] == [14, 3, 3]
    assert max(train) < min(val) <= max(val) < min(test)


def test_a_random_split_can_be_requested():
    plan = select_split(make_event_graph(), split_by=SplitBy.RANDOM)
    assert (plan.assignments, plan.time_column, plan.notes) == (None, None, [])


def test_the_datas_own_split_wins_and_its_test_labels_are_never_read():
    graph = make_event_graph()
    nodes = [
        replace(node, split=("train", "val", "test")[row % 3])
        for row, node in enumerate(graph.nodes)
    ]
    assert select_split(replace(graph, nodes=nodes)).assignments is None
    assert set(split_labels(nodes).history.nodes % 3) == {0, 1}


def test_unusable_times_give_a_random_split_with_a_note():
    graph = replace_features(make_event_graph(), lambda row: {"time": f"{2000 + row % 2}-01-01"})
    plan = select_split(graph)
    assert plan.assignments is None
    assert plan.notes == [
        "The split is random: a split by time needs at least three different times."
    ]
    assert assign_rolling_origin_splits(graph, 3) == []
    with pytest.raises(InputError, match="at least three values of time"):
        select_split(graph, split_by=SplitBy.TIME)


def test_split_by_date_sets_the_time_column():
    assert select_split(make_event_graph(), by_date="size").hypergraph.schema.time_column == "size"


def test_rolling_origin_folds_train_only_on_earlier_nodes():
    graph = make_event_graph()
    folds = [
        list_split_values(graph, assignments, "time")
        for assignments in assign_rolling_origin_splits(graph, 3)
    ]
    assert len(folds) == 3
    for train, val, test in folds:
        assert max(train) < min(val) <= max(val) < min(test)
    assert set.union(*folds[0]) == folds[1][0] | folds[1][1]


def test_ids_that_share_a_node_are_held_out_together():
    graph = replace_features(
        make_event_graph(),
        lambda row: {"tags": format_group_ids([f"a{row % 20}", f"b{row % 10}"])},
    )
    assignments = select_split(graph, by_group="tags").assignments
    rows = np.flatnonzero([node.label is not None for node in graph.nodes])
    assert set(assignments[rows]) == {0, 1, 2}
    assert all(np.ptp(assignments[rows[rows % 10 == index]]) == 0 for index in range(10))
