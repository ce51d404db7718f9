"""The operations that explain a pair's score and evaluate a set matcher."""

from hyperset_core.data.hypergraph import SIDES
from hyperset_core.evaluation.holdout_evaluation import PairEvaluation, evaluate_pairs
from hyperset_core.inference.catsetmat.explanations import PairExplanation, explain_pair
from hyperset_core.inference.requests import EvaluatePairsRequest, ExplainPairRequest
from hyperset_core.operations.access import IN_TRAINING_FIELD, AdminAccess, AdminField
from hyperset_core.operations.definition import Operation
from hyperset_core.operations.tables import (
    OutputRow,
    SetColumns,
    TableContext,
    TableMapping,
    select_values,
)

EFFECT_COLUMNS = {"score": float, "side": str, "node": str, "effect": float, "log_odds": float}


def _to_effect_rows(_: TableContext, explanation: PairExplanation) -> list[OutputRow]:
    """Return a row for each member's effect, or one row with only the score if there is none."""
    pair_values: dict[str, object] = {"score": explanation["score"]}
    records = [{**pair_values, **effect} for effect in explanation["effects"]]
    return [select_values(record, EFFECT_COLUMNS) for record in records or [pair_values]]


OPERATIONS: dict[str, Operation] = {
    "explain_pair": Operation(
        path="/explain/bipartite",
        model_type="catsetmat",
        request_type=ExplainPairRequest,
        response_type=PairExplanation,
        run=explain_pair,
        description="A pair's score with its cross-attention, members' effects, and training "
        "pairs like it.",
        admin_access=AdminAccess(response_fields=(IN_TRAINING_FIELD, AdminField("support"))),
        table_mapping=TableMapping(
            input_columns=SetColumns(SIDES),
            output_columns=EFFECT_COLUMNS,
            to_rows=_to_effect_rows,
        ),
    ),
    "evaluate_pairs": Operation(
        path="/evaluate/bipartite",
        model_type="catsetmat",
        request_type=EvaluatePairsRequest,
        response_type=PairEvaluation,
        run=evaluate_pairs,
        description="Measure the model on held-out pairs. Unless some are labelled false, their "
        "sets are mismatched to make false ones. A training pair is excluded, unless its `time` is "
        "after the model's latest.",
        admin_access=AdminAccess(is_admin_only=True),
        batch_field="pairs",
    ),
}
