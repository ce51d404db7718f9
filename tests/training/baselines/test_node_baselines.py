"""The node baselines and their comparison, on nodes with times."""

from dataclasses import replace

import numpy as np
import pytest

from hyperset_core.data.groups import add_group_hyperedges
from hyperset_core.errors import InputError
from hyperset_core.options import Task
from hyperset_training.baselines.compare_nodes import NodeComparison
from hyperset_training.baselines.simple import run_baselines
from hyperset_training.dhgnn.member_trainers.task import create_training_task
from hyperset_training.dhgnn.split_plans import select_split
from hyperset_training.dhgnn.splits import split_labels
from hyperset_training.dhgnn.training_graph import TrainingGraph
from tests.event_table import make_event_graph

QUERY_ROW = 340  # in the test period


@pytest.mark.parametrize("task", Task)
def test_baselines_read_only_strictly_earlier_labels(task, cpu_run):
    hypergraph = add_group_hyperedges(make_event_graph(task))
    assignments = select_split(hypergraph).assignments
    graph = TrainingGraph(hypergraph, 0)

    def predict_rows(nodes):
        split = split_labels(nodes, assignments=assignments, task=task)
        objective = create_training_task(graph, split, False, cpu_run).objective
        return run_baselines(graph, objective, split, np.array([QUERY_ROW, 379]))

    nodes = hypergraph.nodes
    relabeled_nodes = [replace(node, label=nodes[0].label) for node in nodes[QUERY_ROW:380]]
    expected_outputs = predict_rows(nodes)
    outputs = predict_rows(nodes[:QUERY_ROW] + relabeled_nodes)
    for name, expected in expected_outputs.items():
        assert outputs[name].values[0] == pytest.approx(expected.values[0], 1e-5), name
    assert (outputs["group means"].values[1] != expected_outputs["group means"].values[1]).any()


def test_comparison_uses_rolling_origin_folds_and_rejects_unsuitable_models(cpu_run):
    comparison = NodeComparison(make_event_graph("regression"))
    assert (comparison.split_method, comparison.metric_name) == ("rolling-origin", "R²")
    results = comparison.compare_models(["ridge-regression", "prior"], [0], cpu_run)
    ridge_values, prior_values = (result.figures for result in results.values())
    assert len(ridge_values) == 4
    assert min(ridge_values) > 0.9 > 0 >= max(prior_values)
    for name, message in (("hgnn", "only the multiclass"), ("label-propagation", "does not apply")):
        assert name not in comparison.list_applicable_models()
        with pytest.raises(InputError, match=message):
            comparison.compare_models([name], [0], cpu_run)
    with pytest.raises(InputError, match="reads later nodes"):
        NodeComparison(make_event_graph()).compare_models(["hgnn"], [0], cpu_run)
