"""Terminal output. User-supplied text is never interpreted as markup."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.table import Table

from hyperset_core.evaluation.summary import SummaryBlock

if TYPE_CHECKING:
    from rich.progress import Progress

    from hyperset.api import Model

stdout_console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
stderr_console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def format_float(value: float | None, sign: str = "") -> str:
    """Return `value` with three decimals, or "" for None. `sign` is a format specifier's sign."""
    return "" if value is None else f"{value:{sign}.3f}"


def format_names(names: Sequence[str], max_count: int = 8) -> str:
    """Return the first `max_count` of `names`, joined, and the number of omitted names."""
    text = " | ".join(names[:max_count])
    if len(names) > max_count:
        text += f" and {len(names) - max_count:,} more"
    return text


def escape_unprintable(text: str) -> str:
    """Return `text`, with Python escapes if it has control or other unprintable characters."""
    return text if text.isprintable() else repr(text)[1:-1]


def print_json(result: object) -> None:
    """Print `result` as indented ASCII JSON, with null for NaN and infinity."""
    from pydantic_core import to_json

    print(to_json(result, indent=2, ensure_ascii=True, inf_nan_mode="null").decode())


def try_print_json(model: Model, result: Mapping[str, Any], as_json: bool) -> bool:
    """If `as_json`, print `result` with the name and version of `model`. Return `as_json`."""
    if as_json:
        print_json({"model": model.name, "version": model.version, **result})
    return as_json


def print_blocks(blocks: Iterable[SummaryBlock]) -> None:
    """Print each of `blocks`: a string as a line, and a list of rows as a table with a header."""
    for block in blocks:
        if isinstance(block, str):
            stdout_console.print(block)
        else:
            print_table(block[0], block[1:])


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], text_column_count: int = 1
) -> None:
    """Print a table. The first `text_column_count` columns align left, and the others right."""
    table = Table(box=None, padding=(0, 1))
    for column_index, title in enumerate(header):
        table.add_column(
            escape_unprintable(title),
            justify="left" if column_index < text_column_count else "right",
            overflow="fold",
        )
    for row in rows:
        table.add_row(*map(escape_unprintable, row))
    stdout_console.print(table, soft_wrap=False)


def create_stderr_progress(transient: bool = False) -> Progress:
    """Return a progress display on stderr, which is cleared on exit if `transient`."""
    from hyperset.progress import create_terminal_progress

    return create_terminal_progress(stderr_console, transient)
