"""The promotion rules, positive class and evaluation of node models, for each task."""

from dataclasses import replace

import pytest

from hyperset_core.bundle.manifest import MANIFEST_ADAPTER, PeriodDifficulty
from hyperset_core.data.labels import parse_node_label
from hyperset_core.errors import InputError
from hyperset_core.evaluation.acceptance import (
    find_regression,
    find_significance_failure,
    find_task_change,
    is_comparable,
)
from hyperset_core.evaluation.capabilities import list_lost_capabilities
from hyperset_core.evaluation.holdout_evaluation import evaluate_nodes
from hyperset_core.evaluation.metrics import Estimate
from hyperset_core.evaluation.positive_class import assign_positive_class
from hyperset_core.evaluation.promotion import split_holdout
from hyperset_core.evaluation.summary import format_node_evaluation
from hyperset_core.inference.chunks import run_to_completion
from hyperset_core.inference.loader import start_predictor
from hyperset_core.options import Device, Task
from tests.event_table import format_event_label, make_event_graph, make_event_rows

HEADLINE_METRICS = {Task.MULTICLASS: "accuracy", Task.MULTILABEL: "mAP", Task.REGRESSION: "R²"}


def build_manifest(event_model, correlation, latest_time=1, baseline=0.8, reference=0.8):
    """Return a regression manifest with the rank correlations of a model and of its baseline."""
    manifest = event_model("regression")[0].manifest.model_copy(deep=True)
    metrics = manifest.metrics
    metrics.model = replace(
        metrics.model, rank_correlation=correlation, rank_correlation_error=0.01
    )
    metrics.validation = metrics.model.estimates
    metrics.period_difficulty = PeriodDifficulty(
        latest_time=latest_time, test=Estimate(baseline, 0.01), reference=Estimate(reference, 0.01)
    )
    return manifest


@pytest.mark.parametrize("task", Task)
def test_manifest_round_trips_and_is_accepted(event_model, task):
    manifest = event_model(task.value)[0].manifest
    assert MANIFEST_ADAPTER.validate_json(manifest.model_dump_json()).metrics == manifest.metrics
    assert manifest.metrics.period_difficulty
    assert find_significance_failure(manifest) is None
    assert find_regression(manifest, manifest, 1) is None
    # The label depends on `size` and `team`, and the group means have only the latter.
    values = {
        name: row.estimates[HEADLINE_METRICS[task]].value
        for name, row in manifest.metrics.baselines.items()
    }
    assert values["boosted trees"] > max(0.85, values["group means"])


def test_regression_model_at_chance_is_blocked(event_model):
    failure = find_significance_failure(build_manifest(event_model, 0.05))
    assert "test rank correlation is 5.0 where chance gives 0.0 ± 13.4" in failure  # 1 / √56


def test_harder_period_excuses_a_lower_metric_but_corrupt_data_does_not(event_model):
    live = build_manifest(event_model, 0.9)

    def find_failure(*arguments):
        return find_regression(build_manifest(event_model, *arguments), live, 1)

    assert find_failure(0.45, 2, 0.4, 0.8) is None
    assert "or 45.0 on a split as hard as this" in find_failure(0.3, 2, 0.4, 0.8)
    assert "clearly worse" in find_failure(0.45, 2, 0.4, 0.4)
    assert "clearly worse" in find_failure(0.45, 1, 0.4, 0.8)  # the same period


def test_live_version_that_may_have_read_later_nodes_is_not_compared(event_model):
    candidate = build_manifest(event_model, 0.6)
    live = build_manifest(event_model, 0.99)
    live.table_schema.time_column = None
    assert not is_comparable(candidate, live)


def test_task_change_and_lost_groups_are_reported(event_model):
    live = event_model("regression")[0].manifest
    failure = find_task_change(event_model("multilabel")[0].manifest, live, 4)
    assert "task is multilabel, but the live version 4 has regression" in failure
    candidate = live.model_copy(deep=True)
    candidate.table_schema.group_columns = ["tags"]
    assert list_lost_capabilities(candidate, live) == [
        "makes no hyperedges from these group columns: 'team'"
    ]


def test_positive_class_precedence(event_model):
    graph = make_event_graph()
    graph = replace(graph, nodes=[node for node in graph.nodes if node.features["size"] > 0])
    live = event_model("multiclass")[0].manifest.model_copy(deep=True)
    live.table_schema.positive_class = "high"

    def select_class(requested_class, live):
        return assign_positive_class(graph, requested_class, live).schema.positive_class

    assert [select_class(None, None), select_class(None, live)] == ["low", "high"]
    graph.schema.positive_class = "low"
    assert [select_class(None, live), select_class("high", live)] == ["low", "high"]
    with pytest.raises(InputError, match="'top' is not one of the classes: high, low"):
        select_class("top", None)
    with pytest.raises(InputError, match="is for the multiclass task"):
        assign_positive_class(make_event_graph("regression"), "high", None)


@pytest.mark.parametrize("task", Task)
def test_evaluation_accepts_the_labels_of_each_task(event_model, task):
    predictor = start_predictor(event_model(task.value)[0], Device.CPU)
    schema = predictor.manifest.table_schema
    nodes = [
        {"features": row["features"], "label": parse_node_label(label, schema)}
        for row in make_event_rows()[-20:]
        for label in [format_event_label(row, task)]
    ]
    if task == Task.MULTILABEL:
        nodes[0]["label"].append("unknown")
    evaluation = run_to_completion(evaluate_nodes(predictor, {"nodes": nodes}))
    assert (evaluation["nodes"], evaluation["unknown_labels"]) == (20, task == Task.MULTILABEL)
    assert evaluation["figures"].estimates[HEADLINE_METRICS[task]].value > 0.8
    assert list(format_node_evaluation(evaluation))[1][0][1] == HEADLINE_METRICS[task]


def test_promotion_holdout_is_the_latest_nodes(event_model):
    predictor = start_predictor(event_model("regression")[0], Device.CPU)
    graph = make_event_graph("regression")
    graph.nodes[:100] = [replace(node, name=f"new{node.name}") for node in graph.nodes[:100]]
    training_graph, holdout = split_holdout(graph, predictor, 0)
    assert [node["id"] for node in holdout.nodes] == [f"newn{index}" for index in range(70, 100)]
    assert holdout.metric_name == "R²"
    assert {node.label for node in training_graph.nodes[70:100]} == {None}
