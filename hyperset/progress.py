"""Progress bars, on a terminal or in a notebook."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from html import escape
from time import monotonic
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TimeElapsedColumn

REFRESH_SECONDS = 0.25


def create_terminal_progress(console: Console, transient: bool = False) -> Progress:
    """Return progress bars on `console`, which vanish at the end if `transient`."""
    columns = "{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    return Progress(
        *columns, console=console, refresh_per_second=1 / REFRESH_SECONDS, transient=transient
    )


def create_progress(is_visible: bool) -> Progress:
    """Return a display whose bars vanish at the end. It prints nothing unless `is_visible`."""
    console = Console(markup=False, highlight=False, emoji=False, stderr=True, quiet=not is_visible)
    if is_visible and console.is_jupyter:
        return NotebookProgress(console=console)
    if is_visible and console.is_terminal:
        return create_terminal_progress(console, transient=True)
    plain_console = Console(file=sys.stderr, quiet=not is_visible, markup=False)
    return Progress(console=plain_console, disable=True)


@contextmanager
def track_row_progress(progress: bool | Callable[[int], object], row_count: int) -> Iterator[Any]:
    """Yield `progress` if it is a callback, or else one that advances a bar of `row_count` rows."""
    if callable(progress):
        yield progress
        return
    with create_progress(progress) as display:
        task = display.add_task("Answering", total=row_count)
        yield lambda count: display.advance(task, count)


class NotebookProgress(Progress):
    """Plain HTML that is updated in place. Rich's own display would need ipywidgets."""

    _display_handle: Any = None
    _last_refresh_time = 0.0

    def start(self) -> None:
        from IPython.display import display

        self._display_handle = display({"text/plain": ""}, raw=True, display_id=True)  # type: ignore[no-untyped-call]

    def stop(self) -> None:
        self._display_handle.update({"text/plain": ""}, raw=True)
        self._display_handle = None

    def advance(self, task_id: TaskID, advance: float = 1) -> None:
        self.update(task_id, advance=advance)

    def update(self, task_id: TaskID, **changes: Any) -> None:
        super().update(task_id, **changes)
        if monotonic() - self._last_refresh_time > REFRESH_SECONDS:
            self.refresh()

    def refresh(self) -> None:
        if self._display_handle:
            self._last_refresh_time = monotonic()
            rows = "".join(
                f'<tr><td>{escape(task.description)}<td><progress max="100" '
                f'value="{task.percentage:.0f}"></progress>'
                for task in self.tasks
            )
            self._display_handle.update(
                {"text/html": f"<table>{rows}</table>", "text/plain": ""}, raw=True
            )
