"""Progress and summaries for the commands that process a whole file."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from hyperset.cli.output import print_blocks, stderr_console, stdout_console, try_print_json
from hyperset_core.evaluation.summary import format_count, format_missing_features
from hyperset_core.inference.dhgnn.feature_issues import format_feature_issues

if TYPE_CHECKING:
    from hyperset.api import Model
    from hyperset_core.batch.files import BulkSummary


@contextmanager
def track_row_count() -> Iterator[Callable[[int], None]]:
    """Show a row counter on standard error, and yield the callback that advances it."""
    from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

    columns = SpinnerColumn(), "{task.completed:,.0f} rows", TimeElapsedColumn()
    with Progress(*columns, console=stderr_console, refresh_per_second=4) as progress:
        task = progress.add_task("", total=None)
        yield lambda row_count: progress.advance(task, row_count)


def print_summary(model: Model, summary: BulkSummary, as_json: bool, cause: str) -> None:
    """Print the row counts of `summary`. `cause` says why a row may have no prediction."""
    if try_print_json(model, vars(summary), as_json):
        return
    row_count_text = format_count(summary.rows, "row")
    stdout_console.print(
        f"Wrote {row_count_text} to {summary.output}, from {model.name}, version {model.version}."
    )
    if summary.unanswered:
        stdout_console.print(
            f"No answer for {format_count(summary.unanswered, 'row')}, with {cause}."
        )
    print_blocks(format_missing_features(summary.missing_features))
    counts_by_field = {
        "unseen_categories": summary.unseen_categories,
        "missing_features": summary.missing_values,
        "out_of_range": summary.out_of_range,
    }
    entries_by_field = {
        field: [f"{name} ({format_count(count, 'row')})" for name, count in counts.items()]
        for field, counts in counts_by_field.items()
    }
    for message in format_feature_issues(entries_by_field):
        stdout_console.print(message)
    _print_unknown_ids(summary)


def _print_unknown_ids(summary: BulkSummary) -> None:
    """Print the count of unknown ids in `summary`, and a line for each of the most frequent."""
    if summary.unknown_ids:
        count_text = format_count(summary.unknown_ids, "unknown id")
        stdout_console.print(f"The input has {count_text}, counting repeats. The most frequent:")
    for entry in summary.frequent_unknown_ids:
        hint = f" Did you mean {entry['nearest']!r}?" if entry["nearest"] else ""
        row_count_text = format_count(entry["rows"], "row")
        stdout_console.print(f"  {entry['id']!r} in {entry['column']}, {row_count_text}.{hint}")
