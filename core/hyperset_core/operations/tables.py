"""How an operation maps the rows of a table to requests, and its responses to rows.

These are declarations, which need no Arrow. `hyperset_core.batch.job` executes them.
"""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

type OutputColumns = Mapping[str, type]  # by name: float, int, bool, str, or list (of strings)
type OutputRow = Sequence[Any]  # a value for each output column
# Yields the responses of each chunk of rows, in order, and None after any bounded step between.
type ResponseChunks = Generator[list[Any] | None]


@dataclass(frozen=True)
class SetColumns:
    """Required columns of sets. Each fills the request field of its name, and may be empty."""

    names: tuple[str, ...]

    @property
    def required_request_fields(self) -> tuple[str, ...]:
        return self.names


@dataclass(frozen=True)
class QueryColumns:
    """Optional columns of sets, of which a table needs `left` or `right`.

    An empty cell leaves its request field out. A row with both sides needs the option `side`.
    """

    names: tuple[str, ...]
    should_skip_target_side: bool = False  # whether the column that `side` names is not read

    @property
    def required_request_fields(self) -> tuple[str, ...]:
        return ()


@dataclass(frozen=True)
class NodeColumns:
    """The columns id, neighbors and hyperedges, and the model's features.

    A row fills the request field `node`. If `should_encode` is true, a row is instead an item for
    `Predictor.predict_items`. The table option `vectors` holds any feature matrices.
    """

    should_encode: bool = False

    @property
    def required_request_fields(self) -> tuple[str, ...]:
        return ("node",)


@dataclass(frozen=True)
class TableContext:
    """What all rows of one table share."""

    predictor: Any
    source_name: str  # for error messages
    shared_fields: Mapping[str, Any]  # validated request fields
    table_options: Mapping[str, Any]  # those of `TableMapping.table_options` that are not None
    cache: dict[Any, Any] = field(default_factory=dict)  # for values that are computed once


@dataclass(frozen=True, kw_only=True)
class TableMapping:
    """How to run an operation on each row of a table.

    Attributes:
        input_columns: The columns to read.
        output_columns: The columns to append, or a function of the context that returns them. The
            first must be null in a row with no prediction.
        to_rows: Converts one response to one or more rows, for each of which the input row repeats.
            By default there is one row, of the response fields named by `output_columns`.
        has_label_column: Whether the first output column holds the model's classes, if its type is
            `str`. A frame or a Parquet file has them in the type of the training labels.
        run_row: Computes the response for one row's request fields, and may be `Chunked`. By
            default, it is the operation's `run` on the shared fields and the row's fields.
        run_chunks: Replaces `run_row` where a whole chunk of rows is predicted at once.
        table_options: The options that are not validated as request fields.
        set_list_options: The options that are lists of sets, which a table may supply.
        node_list_options: The options that are lists of node ids, which a table may supply.
    """

    input_columns: SetColumns | QueryColumns | NodeColumns
    output_columns: OutputColumns | Callable[[TableContext], OutputColumns]
    to_rows: Callable[[TableContext, Any], Sequence[OutputRow]] | None = None
    has_label_column: bool = False
    run_row: Callable[[TableContext, dict[str, Any]], Any] | None = None
    run_chunks: Callable[[TableContext, Iterator[list[Any]]], ResponseChunks] | None = None
    table_options: tuple[str, ...] = ()
    set_list_options: tuple[str, ...] = ()
    node_list_options: tuple[str, ...] = ()


def select_values(record: Mapping[str, Any], columns: OutputColumns) -> OutputRow:
    """Return the value in `record` of each of `columns`, or None where it has none."""
    return tuple(map(record.get, columns))
