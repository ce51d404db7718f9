"""`Source`: the location of an input table, its reading options and its size limits."""

import gzip
import io
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from pathlib import Path
from typing import IO, Any, ClassVar

from hyperset_core.data.schema import TableSchema
from hyperset_core.errors import InputError, Option, TooLargeError
from hyperset_core.options import DateOrder

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
DELIMITED_SUFFIXES = (".csv", ".tsv", ".txt")
EDGE_LIST_SUFFIXES = (".edges", ".edgelist", ".el", ".cites")
COLUMN_ROLES = (
    *("left", "right", "id", "time", "record", "member", "weight", "type"),
    *("label", "split", "source", "target", "hyperedge", "node", "neighbors", "hyperedges"),
    *("candidates", "exclude"),
)
SEPARATOR_ROLES = (*COLUMN_ROLES, "group")
READ_BLOCK_SIZE = 2**19  # characters that are read at once
MAX_COMPRESSION_RATIO = 300
DECOMPRESSION_ALLOWANCE_BYTES = 2**25  # in addition to the ratio


def build_source_option(name: str, value: object = None) -> Option:
    """Return the `Source` option `name` with `value`, for an error message."""
    return Option(name, value, owner_class_name="Source")


def is_frame(data: object) -> bool:
    """Return whether `data` is a pandas, Polars or Arrow table, rather than a single column."""
    is_arrow_table = hasattr(type(data), "__arrow_c_stream__") and hasattr(type(data), "schema")
    return is_arrow_table or hasattr(type(data), "columns")


@dataclass(frozen=True)
class Source:
    """A table, and how to read it."""

    max_column_count: ClassVar[int] = 50_000
    max_line_length: ClassVar[int] = 2**26
    max_array_length: ClassVar[int] = 2**28  # characters of a JSON array, which is parsed whole

    # A file, `book.xlsx#sheet`, an SQL query where `database` is given, a frame or a list of dicts.
    location: Any
    encoding: str = "utf-8-sig"
    database: str | None = field(default=None, repr=False)  # a URL
    columns: Mapping[str, str] = field(default_factory=dict)  # from a role to the user's column
    separator: str | Mapping[str, str] | None = None  # what joins a cell's members; or by role
    decimal: str | None = None  # the decimal separator, for ambiguous numbers
    date_order: DateOrder | None = None  # for dates like 1/2/2024
    name: str = field(default="the data", kw_only=True)  # for messages, where it is in memory
    # Set by Hyperset. Readers apply its fields, and an import fills in the undetermined ones.
    schema: TableSchema = field(
        default_factory=TableSchema, kw_only=True, repr=False, compare=False
    )

    def __post_init__(self) -> None:
        separators = self.separator if isinstance(self.separator, Mapping) else {}
        for names, roles in ((self.columns, COLUMN_ROLES), (separators, SEPARATOR_ROLES)):
            if unknown := set(names) - set(roles):
                raise InputError(t"The role {min(unknown)!r} is not one of {', '.join(roles)}.")
        if "" in (self.separator, *separators.values()):
            raise InputError(t"{Option('separator')} cannot be empty.")
        if self.decimal not in (None, ".", ","):
            raise InputError(t"{Option('decimal')} should be . or ,")
        if self.date_order not in (None, *DateOrder):
            raise InputError(t"{Option('date_order')} should be dmy or mdy.")

    @property
    def is_in_memory(self) -> bool:
        return not isinstance(self.location, str | PathLike)

    def __str__(self) -> str:
        if self.is_in_memory:
            return self.name
        return f"the query {str(self.location)[:60]!r}" if self.database else str(self.location)

    @property
    def sheet(self) -> str | None:
        workbook, separator, sheet = str(self.location).rpartition("#")
        return sheet if separator and get_format_suffix(Path(workbook)) == ".xlsx" else None

    @property
    def path(self) -> Path:
        return Path(str(self.location).removesuffix(f"#{self.sheet}"))

    @property
    def suffix(self) -> str:
        if self.is_in_memory:
            return "memory"
        return "sql" if self.database else get_format_suffix(self.path)

    @property
    def is_text(self) -> bool:
        return self.suffix in JSON_SUFFIXES + DELIMITED_SUFFIXES + EDGE_LIST_SUFFIXES

    @property
    def row_unit(self) -> str:
        return "line" if self.is_text else "row"

    @contextmanager
    def open(self, mode: str) -> Iterator[IO[Any]]:
        """Yield the decompressed file in `mode` `rt` or `rb`. I/O errors become `InputError`."""
        try:
            with self.path.open("rb") as raw_file:
                file: Any = raw_file
                if self.path.suffix.lower() == ".gz":
                    file = _BoundedGzipFile(self, raw_file)
                if "t" in mode:
                    file = io.TextIOWrapper(file, self.encoding, newline="")
                with file:
                    yield file
        except UnicodeError:
            raise InputError(
                t"{self} is not {self.encoding.removesuffix('-sig').upper()} text. Save it as "
                t"UTF-8, or name its encoding, as in {build_source_option('encoding', 'cp1252')} "
                t"or {build_source_option('encoding', 'utf-16')}."
            ) from None
        except LookupError:
            raise InputError(
                t"{build_source_option('encoding', self.encoding)} is not a known encoding."
            ) from None
        except (OSError, EOFError, zlib.error) as error:
            reason = getattr(error, "strerror", None) or error
            raise InputError(f"Cannot read {self}: {reason}.") from None

    def iter_utf8_blocks(self) -> Iterator[bytes]:
        """Yield the text as UTF-8, in blocks of whole lines that each end with a line break."""
        with self.open("rt") as file:
            while block := file.read(READ_BLOCK_SIZE):
                line_end = file.readline(self.max_line_length)
                if len(line_end) == self.max_line_length:
                    raise TooLargeError(
                        f"{self} has a line of over {self.max_line_length:,} characters, which is "
                        "the limit. Save one record a line."
                    )
                content = (block + line_end).encode()  # which rejects a lone surrogate
                yield content if content.endswith((b"\n", b"\r")) else content + b"\n"

    def check_decompressed_size(self, compressed_bytes: int, decompressed_bytes: int) -> None:
        max_bytes = DECOMPRESSION_ALLOWANCE_BYTES + MAX_COMPRESSION_RATIO * compressed_bytes
        if decompressed_bytes > max_bytes:
            raise TooLargeError(
                f"{self} unpacks to over {MAX_COMPRESSION_RATIO} times its size, which is the "
                "limit. Save it as uncompressed text."
            )

    def check_table_size(self, row_count: int, cell_count: int) -> None:
        """Called with the running totals before each batch is used. A subclass may set limits."""

    def build_error(self, line: int, message: object, unit: str = "") -> InputError:
        return InputError(t"{self}, {unit or self.row_unit} {line}: {message}")


class _BoundedGzipFile(gzip.GzipFile):
    """A gzip stream that checks the decompressed size of `source` after each read."""

    def __init__(self, source: Source, raw_file: IO[bytes]) -> None:
        super().__init__(fileobj=raw_file)
        self._source = source
        self._raw_file = raw_file

    def read(self, size: int | None = -1) -> bytes:
        if size is None or size < 0:
            return b"".join(iter(partial(self.read1, READ_BLOCK_SIZE), b""))
        return self._check_size(super().read(size))

    def read1(self, size: int = -1) -> bytes:
        return self._check_size(super().read1(size))

    def _check_size(self, content: bytes) -> bytes:
        self._source.check_decompressed_size(self._raw_file.tell(), self.tell())
        return content


def get_format_suffix(path: Path) -> str:
    """Return the lower-case suffix of `path`, ignoring a final `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix
