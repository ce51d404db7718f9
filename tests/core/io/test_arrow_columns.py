"""Frames and Parquet files with unusual column types: reading them, and copying them to a file."""

import json
from datetime import timedelta
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hyperset_core.errors import InputError
from hyperset_core.io.arrow_utils import (
    normalize_arrow_column,
    normalize_parquet_columns,
    to_text_array,
)
from hyperset_core.io.frames import FrameAdapter
from hyperset_core.io.python_values import serialize_json
from hyperset_core.io.source import Source
from hyperset_core.io.writer import write_table

TEXTS = ["a", None, "猫"]
LISTS = [["a"], None, ["b", "c"]]
UUIDS = [UUID(int=1), None, UUID(int=2**127)]
ARROW_COLUMNS = {
    "string_view": (pa.array(TEXTS, pa.string_view()), TEXTS),
    "binary_view": (pa.array(TEXTS, pa.binary_view()), TEXTS),
    "binary": (pa.array([b"a", b"\xff\xfe", b"\0\1"]), ["a", "fffe", "0001"]),
    "fixed_binary": (pa.array([b"a", None, b"b"], pa.binary(1)), ["a", None, "b"]),
    "uuid": (pa.array(UUIDS, pa.uuid()), [str(UUIDS[0]), None, str(UUIDS[2])]),
    "large_list": (pa.array(LISTS, pa.large_list(pa.string_view())), LISTS),
    "list_view": (pa.array(LISTS, pa.list_view(pa.binary())), LISTS),
    "large_list_view": (pa.array(LISTS, pa.large_list_view(pa.string())), LISTS),
    "fixed_list": (pa.array([[1], None, [2]], pa.list_(pa.int8(), 1)), [[1], None, [2]]),
    "null_in_dictionary": (
        pa.chunked_array(
            [pa.array([text], pa.string()).dictionary_encode("encode") for text in TEXTS]
        ),
        TEXTS,
    ),
    "run_end": (pa.RunEndEncodedArray.from_arrays([2, 3], ["a", "b"]), ["a", "a", "b"]),
    "struct": (
        pa.array([{"x": "a"}, None, {"x": "b"}], pa.struct({"x": pa.string_view()})),
        [{"x": "a"}, None, {"x": "b"}],
    ),
}
PANDAS_COLUMNS = {
    "cut": (pd.cut([1, np.nan, 4], [0, 2, 5]), ["(0, 2]", None, "(2, 5]"]),
    "interval": (pd.arrays.IntervalArray.from_breaks([0, 1, 2]), ["(0, 1]", "(1, 2]"]),
    "period": (pd.array(["2020-01", None], "period[M]"), ["2020-01", None]),
    "mixed_category": (pd.Categorical([1, "a"]), ["1", "a"]),
    "sparse": (pd.arrays.SparseArray([0, 1]), [0, 1]),
    "float16": (np.array([0.5, 1], np.float16), [0.5, 1]),
    "duration": (pd.to_timedelta([1, None], unit="h"), [timedelta(hours=1), None]),
}
FRAMES = {
    **{name: (pa.table({"x": x}), values) for name, (x, values) in ARROW_COLUMNS.items()},
    **{name: (pd.DataFrame({"x": x}), values) for name, (x, values) in PANDAS_COLUMNS.items()},
}


def read_first_column(frame):
    return next(FrameAdapter(Source(frame)).to_raw_table(None).batches).columns[0]


@pytest.mark.parametrize(("frame", "expected"), FRAMES.values(), ids=FRAMES)
def test_column_is_read_repeated_and_written(frame, expected, tmp_path):
    column = read_first_column(frame)
    assert (column if isinstance(column, list) else column.to_pylist()) == expected
    appended = FrameAdapter(Source(frame)).append_columns(np.array([1, 1]), {"y": pa.array([1, 2])})
    assert type(appended) is type(frame)
    assert len(appended) == 2
    for suffix in ("csv", "jsonl", "parquet"):
        write_table(tmp_path / f"output.{suffix}", ["x"], [[column], [column]])
    assert pq.read_table(tmp_path / "output.parquet")["x"].to_pylist() == expected * 2


def test_pandas_null_inside_a_cell_is_none():
    frame = pd.DataFrame({"x": [["a", pd.NA, 1], {"day": pd.NaT}]})
    assert read_first_column(frame) == [["a", None, 1], {"day": None}]


def test_lone_surrogate_is_an_input_error():
    with pytest.raises(InputError, match="lone surrogate"):
        to_text_array(["a", "\ud800"])


def test_null_list_slot_spans_no_values():
    mask = pa.array([False, True, False])
    column = pa.ListArray.from_arrays([0, 1, 3, 4], ["a", "x", "y", "b"], mask=mask)
    normalized = normalize_arrow_column(pa.chunked_array([column[1:], column]))
    assert normalized.to_pylist() == [None, ["b"], ["a"], None, ["b"]]
    assert pa.compute.list_parent_indices(normalized).to_pylist() == [1, 2, 4]


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"x": pd.Categorical([7, None, 8])}),
        pd.DataFrame({"x": pd.Categorical(["7", None, "8"], ordered=True)}),
        pl.DataFrame({"x": pl.Series(["7", None, "8"], dtype=pl.Categorical)}),
        pl.DataFrame({"x": pl.Series(["7", None, "8"], dtype=pl.Enum(["8", "7"]))}),
    ],
)
def test_category_is_a_dictionary_in_a_frame_and_in_parquet(frame, tmp_path):
    path = tmp_path / "input.parquet"
    (frame.to_parquet if isinstance(frame, pd.DataFrame) else frame.write_parquet)(path)
    file = pq.ParquetFile(path)
    (parquet_column,) = normalize_parquet_columns(next(file.iter_batches()), file.metadata)
    for column in (read_first_column(frame), parquet_column):
        assert pa.types.is_dictionary(column.type)
        assert column.dictionary_decode().cast(pa.string()).to_pylist() == ["7", None, "8"]


@pytest.mark.parametrize("type_", [pa.bool_(), pa.duration("ms"), pa.timestamp("ns", "Asia/Tokyo")])
def test_declared_type_is_preserved(type_):
    assert read_first_column(pa.table({"x": pa.array([1, 0]).cast(type_)})).type == type_


@pytest.mark.parametrize("null", [pd.NA, pd.NaT, np.datetime64("NaT", "ns")])
def test_pandas_null_is_serialized_as_null(null):
    record = {"features": {"x": null, "date": np.datetime64("2020-01-02", "ns")}}
    expected = {"features": {"x": None, "date": "2020-01-02T00:00:00"}}
    assert json.loads(serialize_json([record])) == [expected]


def test_consumed_iterator_is_not_serialized_as_empty():
    with pytest.raises(InputError, match="iterator"):
        serialize_json({"left": iter(["a"]), "time": pd.NaT})


def test_float32_categories_have_the_text_of_their_csv(reader):
    table = pa.table(
        {"id": ["a", "b"], "dose": pa.array([0.1, 2], pa.float32()).dictionary_encode()}
    )
    assert [node.features["dose"] for node in reader(nodes=table).nodes] == ["0.1", "2"]


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pa.array([b"\xab", b"ab"]), "Two binary values decode to one text"),
        (pa.array([3_000_000, 1], pa.date32()), "Use years 1 to 9999"),
    ],
)
def test_values_with_no_distinct_text_are_rejected(reader, column, message):
    with pytest.raises(InputError, match=message):
        reader(nodes=pa.table({"id": ["a", "b"], "value": column}))
