from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hyperset_core.errors import InputError


def build_csv(*times):
    return "left;right;time\n" + "".join(f"a;x;{time}\n" for time in times)


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (["2019.0", "", "NA", "\\N"], ["2019", None, None, None]),
        (["1700000000000000001", "0.5"], ["1700000000000000001", "0.5"]),
        (["1,5", "1.250", "2"], ["1.5", "1250", "2"]),
        (["01/02/2024", "1/13/24 09:30", "NaT"], ["2024-01-02", "2024-01-13T09:30:00", None]),
        (["31 Mar 2019 12:00 +0200"], ["2019-03-31T12:00:00+02:00"]),
        (["2024-03", "2024-03-02"], ["2024-03-01", "2024-03-02"]),
        (["2019-03-31 12:00:00", "2019-04-01T00:00:00"], ["2019-03-31T12:00:00", "2019-04-01"]),
    ],
)
def test_times_are_stored_as_plain_numbers_or_iso_dates(reader, times, expected):
    assert reader(pairs=build_csv(*times)).times == expected


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["1", "week 3"], "line 3: time must be a number or a date .* got 'week 3'"),
        (["inf"], "line 2: time must be a number"),
        (["2019-03-31", "2019-02-30"], "line 3: time holds dates, and '2019-02-30' is not one"),
        (["0000-01-01"], "line 2: time holds dates"),
        (["7", "2019-03-31", "2019-04-01"], "line 2: time is '7', but the other times are dates"),
        (["01/02/2024"], "line 2: time is 01/02/2024, which could have the day .*date_order='dmy'"),
        (["1,250"], "line 2: time is 1,250, which could be 1250 or 1.25"),
    ],
)
def test_invalid_time_is_rejected_with_its_line(reader, times, message):
    with pytest.raises(InputError, match=rf"pairs\.csv, {message}"):
        reader(pairs=build_csv(*times))
    assert set(reader({}, {"ignored_columns": ["time"]}, pairs=build_csv(*times)).times) == {None}


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ([1.125, None, 2.0], ["1.125", None, "2"]),
        ([datetime(2024, 1, 2, tzinfo=UTC), None], ["2024-01-02T00:00:00+00:00", None]),
    ],
)
def test_typed_time_column_is_read(reader, tmp_path, times, expected):
    columns = {"left": ["a"] * len(times), "right": ["x"] * len(times), "time": times}
    pq.write_table(pa.table(columns), tmp_path / "pairs.parquet")
    assert reader(pairs=tmp_path / "pairs.parquet").times == expected


def test_long_tables_must_have_one_time_type(reader):
    with pytest.raises(InputError, match=r"right\.csv, line 2: .* earlier times are numbers"):
        reader(left="record,member,time\n1,a,7\n", right="record,member,time\n1,x,2019-03-31\n")
