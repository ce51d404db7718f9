"""Running any operation over the Arrow batches of a table, in chunks and in row order."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from hyperset_core.batch.issue_counts import IssueCounter
from hyperset_core.batch.node_reader import NodeQueryReader, NodeRequestReader
from hyperset_core.batch.request_readers import (
    CHUNK_ROWS,
    RequestReader,
    SetQueryReader,
    SetRequestReader,
)
from hyperset_core.data.labels import parse_label
from hyperset_core.inference.chunks import Chunked, run_to_completion
from hyperset_core.inference.predictor import Predictor
from hyperset_core.io.python_values import serialize_json
from hyperset_core.io.readers import RowBatch
from hyperset_core.io.source import Source
from hyperset_core.io.writer import transpose_rows
from hyperset_core.operations.definition import Operation, to_chunked
from hyperset_core.operations.tables import (
    NodeColumns,
    OutputColumns,
    OutputRow,
    QueryColumns,
    ResponseChunks,
    SetColumns,
    TableContext,
    TableMapping,
    select_values,
)

# Chunks are this many times shorter for an operation that runs row by row, which is slower and may
# return many rows for each.
ROW_BY_ROW_CHUNK_DIVISOR = 10

type ProgressCallback = Callable[[int], object]  # receives the number of newly completed rows
# Receives some input rows, each repeated for each of its output rows, and the columns to append.
type ResultSink = Callable[[RowBatch, list[list[Any]]], object]


@dataclass(frozen=True)
class BatchJob:
    """An operation that is bound to a predictor, an input table and options."""

    reader: RequestReader
    output_columns: OutputColumns
    run_chunks: Callable[[Iterator[list[Any]]], ResponseChunks]
    to_rows: Callable[[Any, Any], Sequence[OutputRow]]  # from a row's request and its response
    max_chunk_rows: int
    issue_counter: IssueCounter
    # By class name, the training label. It is empty if the first output column is not a class.
    labels_by_class: Mapping[str, str | int | bool]

    def build_header(self, input_names: Sequence[Any]) -> list[Any]:
        """Return `input_names` and the output columns' names, with `_` appended to duplicates."""
        header: dict[Any, None] = {}
        for name in (*input_names, *self.output_columns):
            while name in header:  # as when a scored file is scored again
                name += "_"
            header[name] = None
        return list(header)


def create_job(
    operation: Operation,
    predictor: Predictor,
    source: Source | RequestReader,
    options: Mapping[str, Any],
) -> BatchJob:
    """Return the job that runs `operation` on each row of `source`.

    `options` holds request fields for all rows, which are validated here, and the operation's
    table options. `operation` must have a `table_mapping`.
    """
    mapping = operation.table_mapping
    assert mapping
    request_fields = {
        name: value for name, value in options.items() if name not in mapping.table_options
    }
    context = TableContext(
        predictor,
        source_name=str(source),
        shared_fields=operation.parse_shared_fields(serialize_json(request_fields)),
        table_options={
            name: options[name] for name in mapping.table_options if options.get(name) is not None
        },
    )
    reader = _open_reader(mapping, context, source) if isinstance(source, Source) else source
    columns = mapping.output_columns
    output_columns = columns(context) if callable(columns) else columns

    def to_rows(_: Any, response: Any) -> Sequence[OutputRow]:
        if mapping.to_rows:
            return mapping.to_rows(context, response)
        return [select_values(response, output_columns)]

    if mapping.run_chunks:
        run_chunks = partial(mapping.run_chunks, context)
        max_chunk_rows = CHUNK_ROWS
    else:
        run_chunks = partial(_run_row_by_row, operation, mapping, context)
        max_chunk_rows = math.ceil(CHUNK_ROWS / ROW_BY_ROW_CHUNK_DIVISOR)
    issue_counter = IssueCounter(predictor)
    label_type = predictor.manifest.table_schema.label_type
    has_class_column = mapping.has_label_column and next(iter(output_columns.values())) is str
    classes = context.predictor.classes if has_class_column else ()
    labels_by_class = {name: parse_label(name, label_type) for name in classes}
    return BatchJob(
        reader, output_columns, run_chunks, to_rows, max_chunk_rows, issue_counter, labels_by_class
    )


def restore_label_type(job: BatchJob) -> BatchJob:
    """Return `job` with its column of classes, if any, in the type of the training labels."""
    label_type = type(next(iter(job.labels_by_class.values()), ""))
    if label_type is str:
        return job

    def to_typed_rows(request: Any, response: Any) -> list[OutputRow]:
        rows = job.to_rows(request, response)
        return [(job.labels_by_class.get(row[0]), *row[1:]) for row in rows]

    label_column = next(iter(job.output_columns))
    output_columns = {**job.output_columns, label_column: label_type}
    return replace(job, output_columns=output_columns, to_rows=to_typed_rows)


def attach_schema(source: Source, predictor: Predictor) -> Source:
    """Return `source` with a copy of the `TableSchema` that `predictor` was trained with."""
    return replace(source, schema=predictor.manifest.table_schema.model_copy(deep=True))


def run_job(job: BatchJob, sink: ResultSink, progress: ProgressCallback) -> Chunked[None]:
    """Pass the results of `job` to `sink` in row order, yielding after each bounded step.

    Frames, files and uploads differ only in `sink`.
    """
    # `job.run_chunks` may read ahead, as it does to keep other processes busy.
    pending_chunks: deque[tuple[RowBatch, list[Any]]] = deque()

    def iter_request_chunks() -> Iterator[list[Any]]:
        for batch, requests in job.reader:
            # An empty batch is one empty chunk, so that the job yields while a reader skips rows.
            for start in range(0, len(requests) or 1, job.max_chunk_rows):
                row_slice = slice(start, start + job.max_chunk_rows)
                chunk_requests = requests[row_slice]
                pending_chunks.append((batch.slice_rows(row_slice), chunk_requests))
                yield chunk_requests

    yield from job.reader.prepare_rows()
    with closing(job.run_chunks(iter_request_chunks())) as response_chunks:
        for responses in response_chunks:
            if responses is not None:
                batch, requests = pending_chunks.popleft()
                if requests:
                    row_groups = list(map(job.to_rows, requests, responses, strict=True))
                    # After `to_rows`, which may redact the responses in place.
                    job.issue_counter.add_responses(requests, responses)
                    sink(*_expand_rows(batch, row_groups))
                    progress(len(requests))
            yield


def run_with_one_blas_thread[Result](work: Chunked[Result]) -> Result:
    """Run a job's `work` to completion. More threads only spin on its small matrix products."""
    with threadpool_limits(1, "blas"):
        return run_to_completion(work)


def _expand_rows(
    batch: RowBatch, row_groups: list[Sequence[OutputRow]]
) -> tuple[RowBatch, list[list[Any]]]:
    """Return `batch` with row i repeated for each row of `row_groups[i]`, and those as columns."""
    row_counts = list(map(len, row_groups))
    if row_counts.count(1) != len(batch):
        batch = batch.take_rows(np.arange(len(batch)).repeat(row_counts))
    return batch, transpose_rows(chain.from_iterable(row_groups))


def _open_reader(mapping: TableMapping, context: TableContext, source: Source) -> RequestReader:
    """Return the reader of `mapping.input_columns` in `source`."""
    source = attach_schema(source, context.predictor)
    match mapping.input_columns:
        case SetColumns(names):
            return SetRequestReader(source, names)
        case QueryColumns(names, should_skip_target_side):
            side = context.table_options.get("side") or context.shared_fields.get("side")
            if should_skip_target_side:
                names = tuple(name for name in names if name != side)
            return SetQueryReader(source, names, side)
        case NodeColumns(should_encode):
            reader_type = NodeRequestReader if should_encode else NodeQueryReader
            return reader_type(context.predictor, source, context.table_options.get("vectors", {}))


def _run_row_by_row(
    operation: Operation, mapping: TableMapping, context: TableContext, chunks: Iterator[list[Any]]
) -> ResponseChunks:
    """Yield the responses of each of `chunks`, from one call of the operation for each row."""
    for chunk in chunks:
        responses = []
        for row_fields in chunk:
            if mapping.run_row:
                result = mapping.run_row(context, row_fields)
            else:
                result = operation.run(context.predictor, {**context.shared_fields, **row_fields})
            response = yield from to_chunked(result)
            responses.append(response)
            yield None
        yield responses
