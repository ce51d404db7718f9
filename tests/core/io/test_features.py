"""Import of feature and label columns."""

import subprocess
import sys
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hyperset_core.errors import InputError
from hyperset_core.features.dates import encode_date


def build_csv(name, cells):
    return f"id;{name}\n" + "".join(f'n{row};"{cell}"\n' for row, cell in enumerate(cells))


@pytest.mark.parametrize(
    ("cells", "column_type", "expected"),
    [
        (["$1,250.50", "-$3.25", "($40.00)", "\\N"], "numeric", [1250.5, -3.25, -40, None]),
        (["1.250,50 €", "7,00 €"], "numeric", [1250.5, 7]),
        (["$5.50", " $ -  ", "3.25-"], "numeric", [5.5, 0, -3.25]),
        (["3/31/55", "31MAR2019"], "date", ["1955-03-31", "2019-03-31"]),
        (["2019-03-31T10:00:00Z[UTC]"], "date", ["2019-03-31T10:00:00+00:00"]),
        (["12.5%", "50 %", "n/a"], "numeric", [0.125, 0.5, None]),
        (["2025-03-14", "2025/4/1", ""], "date", ["2025-03-14", "2025-04-01", None]),
        (["14/03/2025", "01/04/2025"], "date", ["2025-03-14", "2025-04-01"]),
        (["3/14/2025", "4/1/25"], "date", ["2025-03-14", "2025-04-01"]),
        (["14 MAR 2025", "April 1, 2025"], "date", ["2025-03-14", "2025-04-01"]),
        (["14.03.2025 2:05 pm", "1.4.2025"], "date", ["2025-03-14T14:05:00", "2025-04-01"]),
        (["01234", "99501", "\\N"], "categorical", ["01234", "99501", None]),
    ],
)
def test_column_type_and_values_are_inferred(reader, cells, column_type, expected):
    graph = reader(nodes=build_csv("x", cells))
    assert graph.column_types == {"x": column_type}
    assert [node.features.get("x") for node in graph.nodes] == expected


def test_ambiguous_dates_require_date_order(reader):
    content = build_csv("x", ["01/02/2025", "03/04/2025"])
    with pytest.raises(InputError, match=r"line 2: x is 01/02/2025.*date_order='dmy'"):
        reader(nodes=content)
    for order, first in (("dmy", "2025-02-01"), ("mdy", "2025-01-02")):
        assert reader({"date_order": order}, nodes=content).nodes[0].features == {"x": first}


def test_mixed_currencies_are_rejected(reader):
    with pytest.raises(InputError, match=r"line 3: x holds amounts in \$"):
        reader(nodes=build_csv("x", ["$5", "£5"]))


def test_date_encodes_days_and_phases():
    days, *phases = encode_date(datetime(2024, 1, 1))  # a Monday
    assert (days, phases) == (19_723, [0, 1, 0, 1])
    assert encode_date(datetime(2024, 1, 4, 12))[1:3] == pytest.approx((0, -1))


def test_nanoseconds_are_read_without_pandas(tmp_path):
    timestamps = pa.array([1_700_000_000_123_456_789, None], pa.timestamp("ns"))
    pq.write_table(pa.table({"id": ["a", "b"], "seen": timestamps}), tmp_path / "n.parquet")
    (tmp_path / "pandas.py").write_text("raise ImportError")
    script = "from hyperset.cli.main import main; main()"
    for line in ("import n --nodes n.parquet", "export n --nodes n.csv"):
        command, env = [sys.executable, "-c", script, *line.split()], {"HYPERSET_HOME": "home"}
        subprocess.run(command, cwd=tmp_path, env=env, check=True)
    assert (tmp_path / "n.csv").read_text().split()[1:] == [
        "a,,,2023-11-14T22:13:20.123456",
        "b,,,",
    ]


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["a", "\\N", "b"], {}, ["a", None, "b"]),
        (["-1", "1", "1"], {}, ["-1", "1", "1"]),
        (["0", "-1", "2"], {"unlabelled": ["-1"]}, ["0", None, "2"]),
        (["NA", "-1", "2"], {"unlabelled": ["NA", "-1"]}, [None, None, "2"]),
        ([*range(30)] * 3, {}, [*map(str, range(30))] * 3),
        (["['a']", "[]", "['b']"], {}, ["a", None, "b"]),
        (["Ham", "ham", "ham"], {"labels": "fold"}, ["ham"] * 3),
        (["Ham", "ham", "a|ham"], {"labels": "exact"}, ["Ham", "ham", "a|ham"]),
    ],
)
def test_labels_are_read(reader, cells, options, expected):
    assert [
        node.label for node in reader(None, options, nodes=build_csv("label", cells)).nodes
    ] == expected


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["0", "-1", "2"], "line 3: is the label -1 a class"),
        (["['a', 'b']", "['a']"], "line 2: .* several labels. If so, pass task='multilabel'"),
        (["a", "b", "a|b"], "line 4: .* several labels"),
        ([f"{n * 1.37:.2f}" for n in range(9)], "task='regression'"),
        ([n / 10 for n in range(12)] * 20, "task='regression'"),
        ([*range(18, 70)] * 9, "task='regression'"),
        (["Ham", "ham", "ham"], "line 2: the labels 'Ham' and 'ham' differ only in letter case"),
    ],
)
def test_labels_that_are_not_classes_are_rejected(reader, cells, message):
    with pytest.raises(InputError, match=message):
        reader(nodes=build_csv("label", cells))


def test_masks_are_the_split(reader):
    content = "id,Train_Mask,val_mask,test_mask\na,True,False,False\nb,0,0,1\nc,0,0,0\n"
    nodes = reader(nodes=content).nodes
    assert [(node.split, node.features) for node in nodes] == [
        ("train", {}),
        ("test", {}),
        (None, {}),
    ]
    with pytest.raises(InputError, match=r"line 5: .* in another split too"):
        reader(nodes=content + "d,1,1,0\n")


def test_misspelled_or_copied_label_column_is_reported(reader):
    with pytest.raises(InputError, match="is the column 'lable' the label"):
        reader(nodes=build_csv("Lable", "ab"))
    reader(nodes="id,label,code\n" + "".join(f"n{n},{'ab'[n % 2]},{n % 2}\n" for n in range(8)))
    assert "'code' is a copy of the label" in reader.notes


@pytest.mark.parametrize("cell", ["1.23457E+17", "9007199254740992.0"])
def test_rounded_ids_are_rejected(reader, cell):
    with pytest.raises(InputError, match=r"line 3: .* has rounded.* as text"):
        reader(nodes=f"id\na\n{cell}\n")


def test_a_float_column_of_long_ids_is_rejected(reader, tmp_path):
    pq.write_table(pa.table({"id": [7.0, 2.0**60]}), path := tmp_path / "n.parquet")
    with pytest.raises(InputError, match=r"row 2: .* has rounded"):
        reader(nodes=path)


def test_ids_truncated_to_fifteen_digits_are_rejected(reader):
    with pytest.raises(InputError, match=r"line 2: .* has rounded"):
        reader(nodes="id\n" + "".join(f"12345678901234{n}0\n" for n in range(3)))


def test_ambiguous_euro_amounts_are_rejected(reader):
    with pytest.raises(InputError, match=r"could be 1.234 or 1234"):
        reader(nodes="id,x\na,€1.234\nb,€900\n")


def test_score_columns_are_not_masks(reader):
    [node] = reader(nodes="id,training,test\na,12,80\n").nodes
    assert (node.split, node.features) == (None, {"training": 12, "test": 80})
    for header in ("train,dev", "mask_train,mask_val", "train.mask,val.mask"):
        assert reader(nodes=f"id,{header}\na,0,1\n").nodes[0].split == "val"
