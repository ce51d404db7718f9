"""The operation that scores pairs of sets."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, TypedDict

from hyperset_core.data.hypergraph import SIDES
from hyperset_core.inference.catsetmat.interface import PairPrediction
from hyperset_core.inference.requests import BipartiteRequest
from hyperset_core.inference.session import CPU_PROVIDER
from hyperset_core.operations.access import IN_TRAINING_FIELD, AdminAccess
from hyperset_core.operations.definition import Operation, predict_batch
from hyperset_core.operations.tables import (
    OutputRow,
    ResponseChunks,
    SetColumns,
    TableContext,
    TableMapping,
)

IN_PROCESS_CHUNK_COUNT = 30  # a shorter table is complete before a helper process would start
SCORE_COLUMNS = {
    "score": float,
    "unknown_left": list,
    "unknown_right": list,
    "basis": str,
    "in_training": bool,
}


class PairPredictions(TypedDict):
    predictions: list[PairPrediction]


def _score_chunks(context: TableContext, chunks: Iterator[list[Any]]) -> ResponseChunks:
    """Score `chunks` on the cluster `ray`, or in this process and then in `helpers` processes."""
    from hyperset_core.batch.cluster import score_on_ray
    from hyperset_core.batch.processes import score_in_workers

    matcher = context.predictor
    prior = context.shared_fields.get("prior")
    if ray_address := context.table_options.get("ray"):
        yield from score_on_ray(matcher.bundle, chunks, prior, ray_address)
        return
    worker_count = context.table_options.get("helpers", 0)
    bundle_directory = None
    if worker_count and matcher.session.provider == CPU_PROVIDER:
        bundle_directory = matcher.bundle.directory
    for pairs in islice(chunks, IN_PROCESS_CHUNK_COUNT if bundle_directory else None):
        response = yield from predict_batch(matcher, {"pairs": pairs, "prior": prior})
        yield response["predictions"]
    if bundle_directory:
        yield from score_in_workers(bundle_directory, chunks, prior, worker_count)


def _to_score_rows(_: TableContext, prediction: PairPrediction) -> list[OutputRow]:
    row = (
        prediction["score"],
        prediction["unknown_left"],
        prediction["unknown_right"],
        prediction.get("basis"),
        prediction["in_training"],
    )
    return [row]


OPERATIONS: dict[str, Operation] = {
    "score_pairs": Operation(
        path="/predict/bipartite",
        model_type="catsetmat",
        request_type=BipartiteRequest,
        response_type=PairPredictions,
        run=predict_batch,
        description="Do these two sets belong together? `score` is a calibrated probability that "
        "the pair is real. Nodes that the model has not learned are listed. Where a side has no "
        "known node, `score` is null unless their descriptions tell enough.",
        admin_access=AdminAccess(response_fields=(IN_TRAINING_FIELD,)),
        batch_field="pairs",
        table_mapping=TableMapping(
            input_columns=SetColumns(SIDES),
            output_columns=SCORE_COLUMNS,
            to_rows=_to_score_rows,
            run_chunks=_score_chunks,
            table_options=("helpers", "ray"),
        ),
    ),
}
