"""The operation that suggests single members for a set."""

from typing import Any

from hyperset_core.data.hypergraph import SIDES
from hyperset_core.inference.catsetmat.suggestions import Suggestions, suggest_members
from hyperset_core.inference.chunks import Chunked
from hyperset_core.inference.requests import SuggestRequest
from hyperset_core.operations.access import MAX_USER_RESULTS, AdminAccess
from hyperset_core.operations.definition import Operation
from hyperset_core.operations.tables import OutputRow, QueryColumns, TableContext, TableMapping

SUGGESTION_COLUMNS = {
    "rank": int,
    "suggestion": str,
    "score": float,
    "unknown_left": list,
    "unknown_right": list,
}


def _suggest_for_row(context: TableContext, query: dict[str, Any]) -> Chunked[Any]:
    """Suggest for `query`, whose `candidates` replace the shared ones and `exclude` extends it."""
    if not query.keys() & SIDES:
        return {"suggestions": [], "unknown_left": [], "unknown_right": []}
    excluded_ids = [*(context.shared_fields.get("exclude") or ()), *query.get("exclude", ())]
    request: Any = {**context.shared_fields, **query, "exclude": excluded_ids}
    return (yield from suggest_members(context.predictor, request))


def _to_suggestion_rows(_: TableContext, response: Suggestions) -> list[OutputRow]:
    """Return a row for each suggestion, or one row with only the unknown ids if there is none."""
    unknown_ids = response["unknown_left"], response["unknown_right"]
    rows: list[OutputRow] = [
        (rank, suggestion["node"], suggestion["score"], *unknown_ids)
        for rank, suggestion in enumerate(response["suggestions"], start=1)
    ]
    return rows or [(None, None, None, *unknown_ids)]


OPERATIONS: dict[str, Operation] = {
    "suggest_nodes": Operation(
        path="/suggest/bipartite",
        model_type="catsetmat",
        request_type=SuggestRequest,
        response_type=Suggestions,
        run=suggest_members,
        description="Single nodes that suit a set, or that would complete a partial pair.",
        admin_access=AdminAccess(max_user_k=MAX_USER_RESULTS),
        table_mapping=TableMapping(
            input_columns=QueryColumns((*SIDES, "candidates", "exclude")),
            output_columns=SUGGESTION_COLUMNS,
            to_rows=_to_suggestion_rows,
            run_row=_suggest_for_row,
            node_list_options=("candidates", "exclude"),
        ),
    ),
}
