"""Writing a job's results to a file, in bounded memory. The output keeps the input's columns."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hyperset_core.batch.issue_counts import UnknownId
from hyperset_core.batch.job import BatchJob, ProgressCallback, restore_label_type, run_job
from hyperset_core.batch.overwrite_check import check_output_is_not_input
from hyperset_core.inference.chunks import Chunked
from hyperset_core.io.readers import RowBatch
from hyperset_core.io.source import get_format_suffix
from hyperset_core.io.table import InputTable
from hyperset_core.io.writer import check_writable, open_table_writer


@dataclass
class BulkSummary:
    output: Path
    rows: int = 0
    unanswered: int = 0  # rows with no prediction
    missing_features: list[str] = field(default_factory=list)  # model features that no row has
    # By feature name, the number of input rows with the issue, in descending order.
    unseen_categories: dict[str, int] = field(default_factory=dict)
    missing_values: dict[str, int] = field(default_factory=dict)  # excludes `missing_features`
    out_of_range: dict[str, int] = field(default_factory=dict)
    unknown_ids: int = 0  # an id counts once for each input row and column that has it
    frequent_unknown_ids: list[UnknownId] = field(default_factory=list)


def write_job_output(
    job: BatchJob, output: Path, progress: ProgressCallback, other_inputs: Iterable[object] = ()
) -> Chunked[BulkSummary]:
    """Run `job` and write `output`, yielding after each bounded step, and return the row counts.

    `output` must not be the job's table or one of `other_inputs`. It is left unchanged if the job
    fails or the generator is closed early.
    """
    table = job.reader.table
    check_writable(output)
    check_output_is_not_input(output, [table.source if table else None, *other_inputs])
    input_names = (yield from _read_header(table)) if table else ["id"]
    if get_format_suffix(output) == ".parquet":
        job = restore_label_type(job)
    summary = BulkSummary(output)
    output_types = list(job.output_columns.values())
    with open_table_writer(output, job.build_header(input_names), output_types) as write_chunk:

        def write_results(batch: RowBatch, output_columns: list[list[Any]]) -> None:
            summary.rows += len(batch)
            summary.unanswered += output_columns[0].count(None)
            # A JSON batch lacks the keys that first occur in later lines.
            null_columns = [[None] * len(batch)] * (len(input_names) - len(batch.columns))
            write_chunk([*batch.columns, *null_columns, *output_columns])

        yield from run_job(job, write_results, progress)
        yield from _summarize_issues(job, summary)
    return summary


def _summarize_issues(job: BatchJob, summary: BulkSummary) -> Chunked[None]:
    """Set the feature issues and unknown ids of `summary`, from the completed `job`."""
    counter = job.issue_counter
    summary.missing_features = job.reader.missing_features
    summary.unseen_categories = dict(counter.feature_counts["unseen_categories"].most_common())
    summary.out_of_range = dict(counter.feature_counts["out_of_range"].most_common())
    summary.missing_values = dict(counter.feature_counts["missing_features"].most_common())
    for name in summary.missing_features:
        summary.missing_values.pop(name, None)
    summary.unknown_ids = counter.unknown_id_count
    summary.frequent_unknown_ids = yield from counter.find_frequent_unknown_ids()


def _read_header(table: InputTable) -> Chunked[list[str]]:
    """Return the column names of `table`. JSON takes a full pass, as any line may add a key."""
    if table.is_json:
        table = InputTable.open(table.source, {})
        for _ in table.iter_batches():
            yield
    return table.header
