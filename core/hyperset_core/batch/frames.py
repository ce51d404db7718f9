"""Appending a job's results to its input frame, preserving the frame's type and row order."""

from typing import Any

import numpy as np
import pyarrow as pa

from hyperset_core.batch.job import (
    BatchJob,
    ProgressCallback,
    restore_label_type,
    run_job,
    run_with_one_blas_thread,
)
from hyperset_core.io.frames import FrameAdapter
from hyperset_core.io.readers import RowBatch
from hyperset_core.io.writer import ARROW_TYPES


def build_output_frame(job: BatchJob, progress: ProgressCallback) -> Any:
    """Run `job`, whose table is a frame, and return a frame with the output columns appended."""
    job = restore_label_type(job)
    assert job.reader.table
    frame = FrameAdapter(job.reader.table.source)
    arrow_types = [ARROW_TYPES[column_type] for column_type in job.output_columns.values()]
    index_chunks = [np.empty(0, np.int64)]
    column_chunks: list[list[Any]] = [[] for _ in arrow_types]

    def collect_results(batch: RowBatch, output_columns: list[list[Any]]) -> None:
        index_chunks.append(batch.line_numbers)
        for chunks, values, arrow_type in zip(
            column_chunks, output_columns, arrow_types, strict=True
        ):
            chunks.append(pa.array(values, arrow_type))

    run_with_one_blas_thread(run_job(job, collect_results, progress))
    columns = list(map(pa.chunked_array, column_chunks, arrow_types, strict=True))
    row_indices = np.concatenate(index_chunks)
    # The reader drops empty rows, but a frame keeps them, with nulls in the output columns.
    empty_row_indices = np.flatnonzero(np.bincount(row_indices, minlength=len(frame)) == 0)
    if len(empty_row_indices):
        result_count = len(row_indices)
        row_indices = np.append(row_indices, empty_row_indices)
        order = row_indices.argsort(kind="stable")
        result_indices = pa.array(order, mask=order >= result_count)
        columns = [column.take(result_indices) for column in columns]
        row_indices = row_indices[order]
    names = job.build_header(frame.column_names)[len(frame.column_names) :]
    return frame.append_columns(row_indices, dict(zip(names, columns, strict=True)))
