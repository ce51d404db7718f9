"""The operation that ranks the partner sets of a query set."""

from typing import Any

from hyperset_core.data.hypergraph import SIDES
from hyperset_core.errors import InputError, Option
from hyperset_core.inference.catsetmat import ranker
from hyperset_core.inference.chunks import Chunked
from hyperset_core.inference.requests import RankRequest
from hyperset_core.operations.access import MAX_USER_RESULTS, AdminAccess
from hyperset_core.operations.definition import Operation
from hyperset_core.operations.tables import (
    OutputColumns,
    OutputRow,
    QueryColumns,
    TableContext,
    TableMapping,
    select_values,
)

MATCH_COLUMNS = {"rank": int, "match": list, "score": float, "probability": float, "basis": str}
QUERY_RESULT_COLUMNS = {"unknown": list, "exhaustive": bool}


def _get_output_columns(context: TableContext) -> OutputColumns:
    """Return the columns, which identify each match's candidate if there are `candidates`."""
    columns = dict(MATCH_COLUMNS)
    if candidates := context.table_options.get("candidates"):
        columns["candidate"] = int
        if candidates.ids:
            columns["candidate_id"] = str
    return columns | QUERY_RESULT_COLUMNS


def _rank_row(context: TableContext, query: dict[str, Any]) -> Chunked[ranker.Ranking]:
    """Return the ranking for `query`. The shared `candidates` are encoded once for each side."""
    if not query.keys() & SIDES:
        return {"matches": [], "exhaustive": True, "unknown": []}
    if "candidates" in query:
        raise InputError(
            t"{context.source_name} has a column candidates, but all queries rank the same sets. "
            t"Remove it, and give them as {Option('candidates')}."
        )
    matcher = context.predictor
    request: Any = {**context.shared_fields, **query}
    encoded_candidates = None
    if candidates := context.table_options.get("candidates"):
        request["candidates"] = candidates.sets
        side_index = SIDES.index("right" if "left" in query else "left")
        if side_index not in context.cache:
            context.cache[side_index] = yield from ranker.encode_one_side(
                matcher, side_index, candidates.sets
            )
        encoded_candidates = context.cache[side_index]
    return (yield from ranker.rank_partner_sets(matcher, request, encoded_candidates))


def _to_match_rows(context: TableContext, ranking: ranker.Ranking) -> list[OutputRow]:
    """Return a row for each match, or one row with only `QUERY_RESULT_COLUMNS` if there is none."""
    columns = _get_output_columns(context)
    query_values = {"unknown": ranking["unknown"], "exhaustive": ranking["exhaustive"]}
    rows = []
    for rank, match in enumerate(ranking["matches"], start=1):
        record = {**match, **query_values, "rank": rank, "match": match["nodes"]}
        if "candidate" in columns:
            record["candidate"] = match["index"]
        if "candidate_id" in columns:
            record["candidate_id"] = context.table_options["candidates"].ids[match["index"]]
        rows.append(select_values(record, columns))
    return rows or [select_values(query_values, columns)]


OPERATIONS: dict[str, Operation] = {
    "rank_sets": Operation(
        path="/rank/bipartite",
        model_type="catsetmat",
        request_type=RankRequest,
        response_type=ranker.Ranking,
        run=ranker.rank_partner_sets,
        description="Given `left` or `right`, the best sets of the other side: of the "
        "`candidates`, or else of those that the model was trained on.",
        admin_access=AdminAccess(request_fields=("exclude_known",), max_user_k=MAX_USER_RESULTS),
        table_mapping=TableMapping(
            input_columns=QueryColumns((*SIDES, "candidates"), should_skip_target_side=True),
            output_columns=_get_output_columns,
            to_rows=_to_match_rows,
            run_row=_rank_row,
            table_options=("side", "candidates"),
            set_list_options=("candidates",),
        ),
    ),
}
