"""Atomic file writes."""

import gzip
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from hyperset_core.errors import InputError


@contextmanager
def open_atomic(path: Path, mode: str) -> Iterator[IO[Any]]:
    """Yield a file that replaces `path` on a normal exit. A `.gz` suffix compresses it."""
    open_file: Any = gzip.open if path.suffix.lower() == ".gz" else open
    text_options = {"encoding": "utf-8", "newline": ""} if "t" in mode else {}
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".writing-") as temp_directory:
            with open_file(Path(temp_directory, path.name), mode, **text_options) as file:
                yield file
            Path(temp_directory, path.name).replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from None
