"""Rejecting an output path that refers to one of the same call's input files."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from hyperset_core.errors import InputError
from hyperset_core.io.source import Source
from hyperset_core.store.database import parse_url


def check_output_is_not_input(output: Path, inputs: Iterable[object]) -> None:
    """Raise `InputError` if `output` is the same file as any of `inputs`.

    Files are compared by device and inode, which covers symbolic links, hard links and
    case-insensitive file systems. Inputs that are not files, such as frames or None, are ignored.
    """
    for data in inputs:
        input_path = _get_file_path(data if isinstance(data, Source) else Source(data))
        with suppress(OSError):  # a missing or unreadable path is reported when it is opened
            if input_path and output.samefile(input_path):
                raise InputError(
                    f"The output {output} is the input file {input_path}. Write to another file."
                )


def _get_file_path(source: Source) -> Path | None:
    """Return the file that `source` reads. For an SQL query, that is a SQLite database."""
    if source.is_in_memory:
        return None
    if not source.database:
        return source.path
    url = parse_url(source.database)
    if url and url.get_backend_name() == "sqlite" and url.database:
        return Path(url.database)
    return None
