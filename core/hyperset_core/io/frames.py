"""Reading the columns of a pandas, Polars or Arrow frame, and appending columns to it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import narwhals as nw
import numpy as np
import pyarrow as pa

from hyperset_core.data.ragged import Ints
from hyperset_core.errors import InputError
from hyperset_core.io.arrow_utils import Column, normalize_arrow_column, to_text_array
from hyperset_core.io.python_values import replace_pandas_nulls, sort_if_set
from hyperset_core.io.readers import BATCH_ROWS, RawTable, RowBatch
from hyperset_core.io.source import Source


def to_eager_frame(frame: Any, name: str) -> Any:
    """Return `frame` in a form that can be read twice: an Arrow stream becomes a table."""
    try:
        if isinstance(nw.from_native(frame, pass_through=True), nw.DataFrame):
            return frame
    except nw.exceptions.DuplicateError:
        raise InputError(f"{name} has two columns with one name. Rename one.") from None
    if not hasattr(type(frame), "__arrow_c_stream__"):
        raise InputError(f"{name}: Give a pandas, Polars or Arrow frame. Collect a lazy one first.")
    return pa.table(frame)


class FrameAdapter:
    def __init__(self, source: Source) -> None:
        self._frame: Any = nw.from_native(to_eager_frame(source.location, source.name))
        self._index = nw.maybe_get_index(self._frame)
        self.column_names: list[Any] = self._frame.columns
        self.index_name = getattr(self._index, "name", None)

    def __len__(self) -> int:
        return len(self._frame)

    def to_raw_table(self, index_as: str | None) -> RawTable:
        """Return the rows, numbered from 0, with the index as a last column named `index_as`."""
        columns = [_convert_series(series) for series in self._frame.iter_columns()]
        header = list(self.column_names)
        if index_as is not None:
            header.append(index_as)
            columns.append(self._convert_index())
        return RawTable(header, self._iter_batches(columns))

    def _convert_index(self) -> Column:
        if self._index is None:
            return pa.array(np.arange(len(self)))
        if self._index.nlevels > 1:
            return list(map(str, self._index))
        return _convert_series(nw.from_native(self._index.to_series(), series_only=True))

    def _iter_batches(self, columns: list[Column]) -> Iterator[RowBatch]:
        for start in range(0, len(self), BATCH_ROWS):
            stop = min(start + BATCH_ROWS, len(self))
            slices = (column[start:stop] for column in columns)
            normalized = [s if isinstance(s, list) else normalize_arrow_column(s) for s in slices]
            yield RowBatch(np.arange(start, stop), normalized)

    def append_columns(self, row_indices: Ints, columns: Mapping[str, Any]) -> Any:
        """Return the frame's rows at `row_indices`, with their types and index, and `columns`."""
        frame = self._frame
        if not np.array_equal(row_indices, np.arange(len(self))):
            frame = _take_frame_rows(frame, row_indices)
        series = [_build_series(*entry, frame.implementation) for entry in columns.items()]
        return frame.with_columns(series).to_native()


def _take_frame_rows(frame: Any, row_indices: Ints) -> Any:
    try:
        return frame[row_indices]
    except pa.ArrowException:  # Arrow has no `take` kernel for a view type
        table = frame.to_arrow()
        columns = [normalize_arrow_column(column).take(row_indices) for column in table.columns]
        return nw.from_arrow(pa.table(columns, table.column_names), backend=frame.implementation)


def _build_series(name: str, column: Any, backend: Any) -> Any:
    if backend.is_pandas() and pa.types.is_list(column.type):  # pandas would give NumPy arrays
        return nw.new_series(name, np.fromiter(column.to_pylist(), object), backend=backend)
    return nw.from_arrow(pa.table({name: column}), backend=backend)[name]


def _convert_series(series: Any) -> Column:
    """Return `series` as an Arrow array, or as Python values if Arrow cannot hold them."""
    if series.implementation.is_pyarrow():
        return series.to_native()
    if series.dtype != nw.Object or not {set, frozenset} & set(map(type, series.to_list())):
        with suppress(pa.ArrowException, OverflowError, TypeError, ValueError):
            return series.to_arrow()
    cells = zip(series.to_list(), series.is_null().to_list(), strict=True)
    values = [None if is_null else _convert_cell(value) for value, is_null in cells]
    if series.dtype in (nw.Categorical, nw.Enum):  # with categories of several types
        return to_text_array(values).dictionary_encode()
    return values


def _convert_cell(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple | dict):
        return replace_pandas_nulls(value)
    return sort_if_set(value)
