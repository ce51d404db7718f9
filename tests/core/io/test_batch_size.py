"""A batch is bounded by its cells, including those that its rows omit."""

import json

import pytest

from hyperset_core.errors import TooLargeError
from hyperset_core.io import readers
from hyperset_core.io.arrow_utils import to_python_list
from hyperset_core.io.source import Source
from hyperset_core.io.table import InputTable

COLUMNS = ["id", "x", *(f"c{index}" for index in range(98))]
RECORDS = [dict.fromkeys(COLUMNS, "0"), *({"id": str(n), "x": "1"} for n in range(1, 25))]
CSV_ROWS = [COLUMNS, *(record.values() for record in RECORDS)]


@pytest.mark.parametrize(
    ("name", "content", "first_line"),
    [
        ("a.csv", "\n".join(map(",".join, CSV_ROWS)), 2),
        ("a.jsonl", "\n".join(map(json.dumps, RECORDS)), 1),
        ("a.json", json.dumps(RECORDS), 1),
    ],
    ids=["csv", "jsonl", "array"],
)
def test_short_rows_of_a_wide_table_are_read_in_small_batches(
    tmp_path, monkeypatch, name, content, first_line
):
    monkeypatch.setattr(readers, "MAX_BATCH_CELLS", 1_000)
    (path := tmp_path / name).write_text(content)
    batches = list(InputTable.open(Source(path), {"id": ()}).iter_batches())
    assert [(len(b), len(b.columns)) for b in batches] == [(10, 100), (10, 100), (5, 100)]
    ids = [value for batch in batches for value in to_python_list(batch.columns[0])]
    assert ids == [record["id"] for record in RECORDS]
    assert [line for b in batches for line in b.line_numbers] == [
        *range(first_line, first_line + 25)
    ]


def test_a_header_over_the_column_limit_is_rejected_before_arrow_allocates(tmp_path, monkeypatch):
    monkeypatch.setattr(Source, "max_column_count", 99)
    monkeypatch.delattr("pyarrow.csv.read_csv")
    (path := tmp_path / "a.csv").write_text("\n".join(map(",".join, CSV_ROWS[:2])))
    with pytest.raises(TooLargeError, match="over 99 columns"):
        InputTable.open(Source(path), {"id": ()})


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "id,x\n" + "\n" * 1_000 + "a,1"),
        ("a.csv", "id,x\n" + ",\n" * 500 + "a,1"),
        ("a.jsonl", "\n" * 1_000 + '{"id": "a"}'),
    ],
    ids=["empty", "delimiters", "jsonl"],
)
def test_a_run_of_blank_rows_yields_empty_batches(tmp_path, monkeypatch, name, content):
    monkeypatch.setattr("hyperset_core.io.source.READ_BLOCK_SIZE", 64)
    (path := tmp_path / name).write_text(content)
    row_counts = list(map(len, InputTable.open(Source(path), {"id": ()}).iter_batches()))
    assert row_counts.count(0) >= 10
    assert sum(row_counts) == 1
