"""No row is lost or invented, and a file over a limit is rejected."""

import csv
import gzip
import os
import random

import pandas as pd
import pytest
import xlsxwriter

from hyperset_core.errors import InputError, TooLargeError
from hyperset_core.io import source
from hyperset_core.io.arrow_utils import to_python_list
from hyperset_core.io.table import InputTable


def get_labels(graph):
    return {node.name: node.label for node in graph.nodes}


def test_a_stray_quote_in_a_tsv_is_a_literal_character(reader):
    rows = ['a\t"Half open\tx', "b\tplain\ty", 'c\t12" single\tz', "d\tlast\tx"]
    graph = reader(nodes=("n.tsv", "\n".join(["id\ttitle\tlabel", *rows])))
    assert get_labels(graph) == {"a": "x", "b": "y", "c": "z", "d": "x"}
    assert graph.nodes[0].features == {"title": '"Half open'}


def test_two_stray_quotes_do_not_join_the_rows_between_them(reader):
    rows = 'id,title,label\na,"one,x\nb,two,y\nc,three",z\n'
    assert get_labels(reader(nodes=("n.tsv", rows.replace(",", "\t")))) == {
        "a": "x",
        "b": "y",
        "c": "z",
    }
    with pytest.raises(InputError, match=r"line 2: .*quotation marks"):
        reader(nodes=rows)


@pytest.mark.parametrize("row", ['"q",x', "", "q,x,", "q,x\rr,y"])
def test_line_numbers_are_correct_after_an_irregular_row(reader, monkeypatch, row):
    monkeypatch.setattr(source, "READ_BLOCK_SIZE", 64)
    lines = ["Title", "id,label", *(f"n{n},x" for n in range(100)), *row.split("\r"), "z,y"]
    ids = [line.split(",")[0].strip('"') for line in lines[2:] if line]
    assert list(get_labels(reader(nodes="\n".join(lines)))) == ids
    with pytest.raises(InputError, match=f"line {len(lines) + 1}: the id is empty"):
        reader(nodes="\n".join([*lines, ",y"]))


def test_merged_cells_fill_their_rows(reader, tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "n.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["id", "a", "b", "c"])
        sheet.write(0, 1, "label")
        sheet.merge_range(1, 1, 2, 1, "x")
    assert get_labels(reader(nodes=path)) == {"a": "x", "b": "x", "c": None}


def test_files_over_the_limits_are_rejected(reader, tmp_path, monkeypatch):
    with xlsxwriter.Workbook(path := tmp_path / "far.xlsx") as book:
        book.add_worksheet().write("XFD1048576", "id")
    with pytest.raises(TooLargeError, match="reaches XFD1048576"):
        reader(nodes=path)
    for content in (b"a" * 2**26, b"id,text\n" + (b"a," + b"b" * 2**20 + b"\n") * 64):
        with pytest.raises(TooLargeError, match="unpacks to over 300 times"):
            reader(nodes=("n.csv.gz", gzip.compress(content)))
    monkeypatch.setattr(source.Source, "max_line_length", 1_000)
    with pytest.raises(TooLargeError, match="a line of over 1,000 characters"):
        reader(pairs=("p.jsonl", "a" * 2**20))


def test_a_quoted_cell_that_joins_two_rows_is_distinguished_from_an_address(reader):
    with pytest.raises(InputError, match=r"line 2: .*quotation marks"):
        reader(nodes='id,t,label\na,"hello,p\nb,size 5",q\n')
    assert get_labels(reader(nodes='id,t,label\na,"1 High St, Flat 2\nLeeds, UK",q\n')) == {
        "a": "q"
    }
    with pytest.raises(InputError, match="line 3: the header has 3 columns"):
        reader(nodes=("n.tsv", 'id\tt\tlabel\na\t"hi\tp\nb\tfoo\nc\t5"\tq\n'))


@pytest.mark.parametrize("edges", ["1 2\n0 1\n1 2\n", ",0,1\n0,1,2\n1,0,1\n"])
def test_no_edge_is_read_as_a_header(reader, edges):
    assert reader(nodes="id\n0\n1\n2\n", edges=("e.txt", edges)).edges.tolist() == [[0, 1], [1, 2]]


def read_rows(location, **options):
    """Return the line number and the cells of each row of `location`."""
    table = InputTable.open(source.Source(location, **options), {"left": (), "right": ()})
    batch = table.read_all_rows()
    return list(zip(batch.line_numbers.tolist(), *map(to_python_list, batch.columns), strict=True))


@pytest.mark.parametrize("delimiter", ",;|\t")
@pytest.mark.parametrize("line_break", ["\n", "\r\n", "\r"])
def test_written_cells_are_read_with_their_line_numbers(
    tmp_path, monkeypatch, delimiter, line_break
):
    monkeypatch.setattr(source, "READ_BLOCK_SIZE", 50)
    rng = random.Random(0)
    cells = ["a", "", "é猫", 'a "b"', '"', f'x{delimiter} "y', f"one{line_break * 2}two"]
    expected = []
    line_number = 3
    with (path := tmp_path / "a.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter, lineterminator=line_break)
        writer.writerow(["left", "right", f"long{line_break}name"])
        for index in range(100):
            row = [f"n{index}", rng.choice(cells[:-1]), rng.choice(cells)]
            writer.writerow(row + [""] * rng.choice([0, 0, 1]))
            expected.append((line_number, *row))
            blank_line_count = rng.choice([0, 0, 1])
            file.write(line_break * blank_line_count)
            line_number += 1 + row[2].count(line_break) + blank_line_count
    assert read_rows(path) == expected


def test_short_rows_are_padded_and_a_quote_may_follow_spaces(tmp_path):
    (path := tmp_path / "a.csv").write_text('left, "right" ,x\n"a,b",c\nd, "e, f"\ng,h,i\n')
    assert read_rows(path) == [(2, "a,b", "c", ""), (3, "d", "e, f", ""), (4, "g", "h", "i")]


def test_only_an_exact_repeat_of_a_header_row_is_skipped(reader, tmp_path):
    content = "left,right\nLeft,Right\n\ufeffleft,right\na,b\n"
    assert len(reader(pairs=content).pairs) == 2
    assert "repeat of the header, as on line 3" in reader.notes
    assert list(get_labels(reader(nodes="id\nid\nname\n"))) == ["id", "name"]
    frame = pd.DataFrame({"left": ["left"], "right": ["right"]})
    frame.to_parquet(path := tmp_path / "a.parquet")
    assert read_rows(frame) == [(0, "left", "right")]
    assert read_rows(path) == [(1, "left", "right")]


def test_a_spreadsheet_error_is_read_as_its_text(tmp_path, monkeypatch):
    monkeypatch.setattr("hyperset_core.io.workbook.READ_BLOCK_SIZE", 100)
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["left", "right"])
        for row in range(1, 30):
            sheet.write(row, 0, '<c t="e">')
            sheet.write_formula(row, 1, "=NA()", None, "#N/A")
    assert read_rows(path) == [(row, '<c t="e">', "#N/A") for row in range(2, 31)]


def test_a_named_pipe_is_rejected_without_being_opened(tmp_path):
    os.mkfifo(path := tmp_path / "a.csv")
    with pytest.raises(InputError, match="is a pipe"):
        read_rows(path)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "left,right\na+2AA-,b"),
        ("a.jsonl", '{"left": "+2AA-"}'),
        ("a.json", '[{"left": "+2AA-"}]'),
        ("a.jsonl", '{"left": "\\ud800"}'),
    ],
)
def test_a_lone_surrogate_is_an_input_error(tmp_path, name, content):
    (path := tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=r"not UTF-7 text|Invalid JSON"):
        read_rows(path, encoding="utf-7")
