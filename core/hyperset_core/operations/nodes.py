"""The operations of a node classifier."""

from collections.abc import Iterator
from typing import Any, TypedDict

from hyperset_core.evaluation.holdout_evaluation import NodeEvaluation, evaluate_nodes
from hyperset_core.inference.dhgnn.explanations import explain_node
from hyperset_core.inference.dhgnn.feature_issues import FEATURE_ISSUE_FIELDS
from hyperset_core.inference.dhgnn.interface import NodeExplanation, NodePrediction
from hyperset_core.inference.requests import EvaluateNodesRequest, ExplainNodeRequest, NodesRequest
from hyperset_core.operations.access import AdminAccess, AdminField
from hyperset_core.operations.definition import Operation, predict_batch
from hyperset_core.operations.tables import (
    NodeColumns,
    OutputColumns,
    OutputRow,
    ResponseChunks,
    TableContext,
    TableMapping,
    select_values,
)

ISSUE_FIELDS = ("unknown_neighbors", "unknown_hyperedges", *FEATURE_ISSUE_FIELDS)
# For a node stored since training, these fields describe its stored links and features.
ADMIN_ISSUE_FIELDS = tuple(AdminField(name, is_for_stored_nodes_only=True) for name in ISSUE_FIELDS)
EFFECT_COLUMNS = {
    "kind": str,
    "name": str,
    "word": str,
    "effect": float,
    "log_odds": float,
}


class NodePredictions(TypedDict):
    predictions: list[NodePrediction]


def _get_prediction_columns(context: TableContext) -> OutputColumns:
    """Return the task's output columns, and then those for the reason and the issues."""
    task_columns = context.predictor.task.output_columns
    return {**task_columns, "reason": str, **dict.fromkeys(ISSUE_FIELDS, list)}


def _get_effect_columns(context: TableContext) -> OutputColumns:
    return {**context.predictor.task.explanation_columns, **EFFECT_COLUMNS}


def _classify_chunks(context: TableContext, chunks: Iterator[list[Any]]) -> ResponseChunks:
    for encoded_nodes in chunks:
        predictions = yield from context.predictor.predict_in_chunks(encoded_nodes)
        yield predictions


def _to_prediction_rows(context: TableContext, prediction: NodePrediction) -> list[OutputRow]:
    """Return one row: the task's columns, or else the reason for having no prediction."""
    task = context.predictor.task
    issues = [prediction.get(name, []) for name in ISSUE_FIELDS]
    if task.has_prediction(prediction):
        return [(*task.to_column_values(prediction), None, *issues)]
    null_values = [None] * len(task.output_columns)
    return [(*null_values, prediction["reason"], *issues)]


def _to_effect_rows(context: TableContext, explanation: NodeExplanation) -> list[OutputRow]:
    """Return a row for each feature, word and link effect, or one row with only the prediction."""
    effects: list[dict[str, Any]] = [
        *({"kind": "feature", **effect} for effect in explanation.get("features", ())),
        *({"name": effect["id"], **effect} for effect in explanation["neighbors"]),
    ]
    node_values = {
        "prediction": context.predictor.task.get_point_prediction(explanation),
        "explained_label": explanation["explained_label"],
    }
    columns = _get_effect_columns(context)
    return [select_values(effect | node_values, columns) for effect in effects or [{}]]


OPERATIONS: dict[str, Operation] = {
    "classify_nodes": Operation(
        path="/classify/nodes",
        model_type="dhgnn",
        request_type=NodesRequest,
        response_type=NodePredictions,
        run=predict_batch,
        description="Predict each node's class, labels or value, by the model's task. An entry "
        "with only an `id` is a stored node. One with a time, features, neighbors or hyperedges is "
        "a new node, and is not stored. With no usable input, the prediction is null and `reason` "
        "says why.",
        admin_access=AdminAccess(response_fields=ADMIN_ISSUE_FIELDS),
        batch_field="nodes",
        table_mapping=TableMapping(
            input_columns=NodeColumns(should_encode=True),
            output_columns=_get_prediction_columns,
            to_rows=_to_prediction_rows,
            has_label_column=True,
            run_chunks=_classify_chunks,
            table_options=("vectors",),
        ),
    ),
    "explain_node": Operation(
        path="/explain/nodes",
        model_type="dhgnn",
        request_type=ExplainNodeRequest,
        response_type=NodeExplanation,
        run=explain_node,
        description="A node's prediction, with the effects of its features, groups and links, and "
        "the weight of each of its hyperedges.",
        admin_access=AdminAccess(
            response_fields=(
                *ADMIN_ISSUE_FIELDS,
                AdminField("features", is_for_stored_nodes_only=True),
                AdminField("neighbors", is_for_stored_nodes_only=True),
                # A stored node's nearest embeddings are mostly those of its neighbors.
                AdminField("similar", is_for_stored_nodes_only=True),
                AdminField("hyperedges", is_for_stored_nodes_only=True),
                # A new node can name any stored hyperedge, whose members would be listed.
                AdminField("nodes", parent="hyperedges"),
            )
        ),
        table_mapping=TableMapping(
            input_columns=NodeColumns(),
            output_columns=_get_effect_columns,
            to_rows=_to_effect_rows,
            has_label_column=True,
            table_options=("vectors",),
        ),
    ),
    "evaluate_nodes": Operation(
        path="/evaluate/nodes",
        model_type="dhgnn",
        request_type=EvaluateNodesRequest,
        response_type=NodeEvaluation,
        run=evaluate_nodes,
        description="Measure the model on held-out nodes, each with its `label`.",
        admin_access=AdminAccess(is_admin_only=True),
        batch_field="nodes",
    ),
}
