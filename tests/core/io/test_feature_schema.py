"""Inference of a `FeatureSchema`, and its application to files and requests."""

import re
from datetime import datetime, timedelta
from itertools import product

import numpy as np
import pyarrow as pa
import pytest

from hyperset_core.data.hypergraph import Node, NodeHypergraph
from hyperset_core.data.ragged import Ragged
from hyperset_core.data.schema import FeatureSchema, TableSchema
from hyperset_core.errors import InputError
from hyperset_core.features.arrow_columns import parse_number_column
from hyperset_core.features.categories import build_category_aliases
from hyperset_core.features.columns import ColumnVectorizer, FeatureRow
from hyperset_core.features.numbers import build_currency_pattern, parse_number
from hyperset_core.features.numeric_columns import parse_numeric_feature
from hyperset_core.features.stored import is_same_row
from hyperset_core.features.tokens import tokenize_value
from hyperset_core.features.vectors import to_features
from hyperset_core.io.feature_columns import FeatureReader
from hyperset_core.io.source import Source
from hyperset_core.io.table import InputTable
from hyperset_core.options import ColumnType
from hyperset_training.features import FittedFeatures


def open_table(schema, **options):
    return InputTable.open(Source(pa.table({"id": ["a"]}), schema=schema, **options), {"id": ()})


def import_columns(columns, **options):
    """Return the inferred schema of `columns`, and their values."""
    schema = TableSchema()
    arrays = {name: pa.array(cells) for name, cells in columns.items()}
    line_numbers = np.arange(len(next(iter(arrays.values())))) + 1
    return schema, FeatureReader(open_table(schema, **options), {}).read_columns(
        arrays, line_numbers
    )


def apply_schema(feature, cells, **options):
    """Return `cells` read under `feature` as a prediction does, in blocks of one row."""
    table = open_table(TableSchema(features={"x": feature.model_copy()}), **options)
    reader = FeatureReader(table, {"x": feature.type}, "leave it empty")
    return [
        reader.read_columns({"x": pa.array([cell])}, np.array([line_number]))["x"][0]
        for line_number, cell in enumerate(cells, 1)
    ]


def fit_vectorizer(columns):
    """Return the vectorizer of a model trained on `columns`, and the training notes."""
    schema, values = import_columns(columns)
    nodes = []
    for row, cells in enumerate(zip(*values.values(), strict=True)):
        items = zip(values, cells, strict=True)
        nodes.append(
            Node(str(row), features={name: cell for name, cell in items if cell is not None})
        )
    column_types = {name: schema.features[name].type for name in values}
    edges = np.empty((0, 2), int)
    graph = NodeHypergraph(nodes, edges, Ragged.from_rows([]), [], column_types, schema=schema)
    fitted = FittedFeatures(graph)
    vectorizer = ColumnVectorizer(column_types, {}, fitted.vocabularies, fitted.arrays, schema)
    return vectorizer, fitted.notes


@pytest.mark.parametrize(
    ("training_cell", "options", "text", "expected"),
    [
        ("2,500", {"decimal": ","}, "1,250", 1.25),
        ("2", {"decimal": ","}, "1,250", 1.25),
        ("1.002,5", {}, "1.250", 1250),
        ("2,5", {}, "1.5", 1.5),
        ("2.5", {}, "1,250", 1250),
        ("2", {}, "1,5", 1.5),
        ("$2", {}, "($1,250)", -1250),
        ("$2", {}, "$ -", 0),
    ],
)
def test_files_and_requests_parse_numbers_equally(training_cell, options, text, expected):
    feature = import_columns({"x": [training_cell]}, **options)[0].features["x"]
    assert apply_schema(feature, [text]) == [expected]
    assert parse_numeric_feature(text, feature, "x") == (expected,)


@pytest.mark.parametrize(
    ("training_cell", "text", "message"),
    [
        ("2", "1,250", "could be 1250 or 1.25.*decimal"),
        ("$2", "CA$3", r"amounts in \$"),
        ("2024-01-01", "01/02/2024", "day or the month first.*date_order"),
        ("31/01/2024", "01/31/2024", "not in dmy order.*date_order"),
    ],
)
def test_files_and_requests_reject_uncertain_values(training_cell, text, message):
    feature = import_columns({"x": [training_cell]})[0].features["x"]
    with pytest.raises(InputError, match=f"row 1: x .*{message}"):
        apply_schema(feature, [text])
    with pytest.raises(InputError, match=r"features\.x"):
        parse_numeric_feature(text, feature, "x")


@pytest.mark.parametrize("separator", [".", ","])
def test_arrow_cast_agrees_with_parse_number(separator):
    prefixes = "", "-", "$", "€", "-$"
    magnitudes = "7", "0,250", "1,250", "1.250", "1,234.5", "1.234,5", "12,34", "1.2.3"
    suffixes = "", " €", "€", "e-05", "%"
    texts = list(map("".join, product(prefixes, magnitudes, suffixes)))
    expected = np.array([parse_number(text, separator) for text in texts], float)
    np.testing.assert_array_equal(parse_number_column(pa.array(texts), separator), expected)


def test_request_rejects_a_point_if_training_had_no_digit_grouping():
    feature = FeatureSchema(type=ColumnType.NUMERIC, decimal_separator=",")
    with pytest.raises(InputError, match=r"features\.x: 1\.125 is ambiguous"):
        parse_numeric_feature("1.125", feature, "x")
    assert parse_numeric_feature("1.125 €", feature, "x") == (1125,)
    feature.has_digit_grouping = True
    assert parse_numeric_feature("1.125", feature, "x") == (1125,)


def test_decimal_separator_is_inferred_per_column():
    _, values = import_columns({"floors": ["1,2", "3,4"], "mass": ["1.250", "2.500"]})
    assert values == {"floors": [1.2, 3.4], "mass": [1.25, 2.5]}


@pytest.mark.parametrize("cells", [["1.250", "1.5"], ["1.5", "1.250"]])
def test_contradicted_separator_is_rejected_unless_overridden(cells):
    feature = FeatureSchema(type=ColumnType.NUMERIC, decimal_separator=",", has_digit_grouping=True)
    with pytest.raises(InputError, match=r"x is 1\.5, with another decimal separator"):
        apply_schema(feature, cells)
    assert apply_schema(feature, cells, decimal=".") == list(map(float, cells))


def test_float_cells_ignore_the_decimal_separator():
    reader = FeatureReader(open_table(TableSchema(), decimal=","), {"x": ColumnType.NUMERIC})
    assert reader.read_columns({"x": [1.251, "1,250"]}, np.arange(2)) == {"x": [1.251, 1.25]}


def test_date_order_is_stored_and_applied():
    feature = import_columns({"x": ["01/02/2024", "01/31/2024"]})[0].features["x"]
    assert apply_schema(feature, ["03/04/2024"]) == ["2024-03-04"]
    expected = parse_numeric_feature("2024-03-04", feature, "x")
    assert parse_numeric_feature("03/04/2024", feature, "x") == expected


@pytest.mark.parametrize(
    ("column", "time_zone"),
    [
        (["2024-01-01T10:00-05:00"], "-05:00"),
        (pa.array([datetime(2024, 1, 1)], pa.timestamp("s", "Asia/Tokyo")), "Asia/Tokyo"),
    ],
)
def test_equal_instants_encode_equally_if_the_schema_has_a_time_zone(column, time_zone):
    feature = import_columns({"x": column})[0].features["x"]
    assert feature.time_zone == time_zone
    instants = "2024-01-05T20:00:00Z", "2024-01-06T09:00:00+13:00"
    assert len({parse_numeric_feature(text, feature, "x") for text in instants}) == 1
    feature.time_zone = None
    assert len({parse_numeric_feature(text, feature, "x") for text in instants}) == 2


@pytest.mark.parametrize(
    ("column", "column_type", "expected"),
    [
        (pa.array([7, 8]).dictionary_encode(), "categorical", ["7", "8"]),
        (pa.array([timedelta(minutes=1), None], pa.duration("ns")), "numeric", [60, None]),
        ([True, None], "categorical", ["true", None]),
        (["TRUE", "False"], "categorical", ["true", "false"]),
        (["请问我的退款到了吗", "密码已经被锁定了"], "text", None),
        (["パスワードを忘れました", "返金をお願いします"], "text", None),
        (["ฉันต้องการขอคืนเงิน", "ลืมรหัสผ่านเข้าระบบ"], "text", None),
        (["北京", "上海"], "categorical", None),
    ],
)
def test_column_type_is_declared_or_inferred(column, column_type, expected):
    schema, values = import_columns({"x": column})
    assert schema.features["x"].type == column_type
    assert values["x"] == (expected or column)


@pytest.mark.parametrize("invalid_cell", ["inf", "-Infinity", "unknown", "<0.5"])
def test_invalid_cells_in_a_numeric_column_are_rejected(invalid_cell):
    cells = ["1.5", invalid_cell, "2.5", "3.5", invalid_cell, "4.5", "5.5"]
    with pytest.raises(InputError, match=r"row 2: x holds numbers.*Correct it"):
        import_columns({"x": cells})


def test_emoji_and_thai_phrases_are_tokens_from_tokenizer_version_2():
    assert tokenize_value("OK👍🇫🇷 คืนเงิน", ColumnType.TEXT) == ["ok", "👍", "🇫🇷", "คืนเงิน"]
    assert tokenize_value("OK👍 คืนเงิน", ColumnType.TEXT, "1") == ["ok", "ค", "นเง", "น"]


def test_category_aliases_are_unambiguous():
    assert build_category_aliases({"01234", "07", "007", "05", "5"}) == {"1234": "01234"}
    assert build_category_aliases({"yes", "no"})["1"] == "yes"
    assert not build_category_aliases({"yes", "no", "maybe"})


def test_rows_are_converted_or_reported():
    vectorizer, notes = fit_vectorizer(
        {
            "flag": [True, False] * 5,
            "zip": ["01234"] * 5 + ["07001"] * 4 + ["09999"],
            "age": list(range(10)),
            "optional": [1, None] * 5,
            "path": [f"/images/{index}.png" for index in range(10)],
            "coupon": [None] * 10,
        }
    )
    assert [note.split("'")[1] for note in notes] == ["coupon", "path"]
    row = vectorizer.parse_row({"flag": 1, "zip": 1234, "age": 12, "path": "x", "coupon": "SPRING"})
    assert row.texts == {"flag": "true", "zip": "01234", "path": "x"}
    assert vectorizer.check_row(row) == ({}, [], [])
    row = vectorizer.parse_row({"zip": "55555", "age": 900.0})
    assert vectorizer.check_row(row) == ({"zip": "55555"}, ["flag"], ["age"])


def test_rare_category_is_reported_as_unseen_and_is_not_an_alias():
    vectorizer, _ = fit_vectorizer({"zip": ["01234"] * 5 + ["07001"] * 4 + ["1234"]})
    row = vectorizer.parse_row({"zip": "1234"})
    assert vectorizer.check_row(row).unseen_categories == {"zip": "1234"}


@pytest.mark.parametrize(
    ("column", "similar_column", "queries"),
    [
        ([31_250, 98_700], [31_900, 98_100], range(-200_000, 300_000, 250)),
        ([31_250, 31_250], [31_900, 31_900], range(-200_000, 300_000, 250)),
        (
            ["1950-03-04", "1990-07-08"],
            ["1950-05-06", "1990-06-01"],
            [str(datetime(1850, 1, 1) + timedelta(days)) for days in range(0, 90_000, 20)],
        ),
    ],
)
def test_out_of_range_does_not_disclose_training_extremes(column, similar_column, queries):
    def find_out_of_range(cells):
        vectorizer, _ = fit_vectorizer({"x": cells})
        rows = (vectorizer.parse_row({"x": query}) for query in queries)
        return [bool(vectorizer.check_row(row).out_of_range) for row in rows]

    out_of_range_mask = find_out_of_range(column)
    assert out_of_range_mask == find_out_of_range(similar_column)
    assert out_of_range_mask[0]
    assert out_of_range_mask[-1]
    assert not all(out_of_range_mask)


@pytest.mark.parametrize("categories", [{"t", "n"}, {"y", "f"}, {"yes", "0"}])
def test_boolean_aliases_require_a_matching_pair(categories):
    assert not build_category_aliases(categories)


def test_datetime_categories_match_with_either_separator():
    datetimes = [datetime(2024, 1, 1), datetime(2024, 1, 1, 1)]
    vectorizer, _ = fit_vectorizer({"x": pa.array(datetimes * 2).dictionary_encode()})
    assert vectorizer.column_types == {"x": ColumnType.CATEGORICAL}
    for value in datetimes:
        assert vectorizer.check_row(vectorizer.parse_row({"x": str(value)})) == ({}, [], [])
    aliases = build_category_aliases({"2024-01-01 01:00:00"})
    assert aliases == {"2024-01-01t01:00:00": "2024-01-01 01:00:00"}


@pytest.mark.parametrize(
    "amounts", [("$1.50", "US$1.50", "1.50 USD"), ("€1.50", "1.50 EUR"), ("£1.50", "GBP 1.50")]
)
def test_currency_synonyms_are_one_currency(amounts):
    for training_amount, amount in product(amounts, repeat=2):
        feature = import_columns({"x": [training_amount]})[0].features["x"]
        assert parse_numeric_feature(amount, feature, "x") == (1.5,)
        pattern = build_currency_pattern(feature.currency)
        assert re.search(pattern, amount)
        assert not re.search(pattern, "CA$1.50")


@pytest.mark.parametrize(("value", "expected"), [(True, 1), (False, 0)])
def test_boolean_in_a_request_is_a_number(value, expected):
    vectorizer, _ = fit_vectorizer({"x": [0, 1]})
    assert vectorizer.parse_row(to_features({"x": value})).numbers == [expected]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0 days 00:04:00", 240),
        ("1 day, 0:00:01.500000", 86_401.5),
        ("PT5M", 300),
        ("-PT1.5S", -1.5),
        ("P1DT1H", 90_000),
    ],
)
def test_duration_is_parsed_as_seconds(text, expected):
    feature = import_columns({"x": pa.array([timedelta(minutes=1)])})[0].features["x"]
    assert parse_numeric_feature(text, feature, "x") == (expected,)
    assert apply_schema(feature, [text]) == [expected]


@pytest.mark.parametrize("text", ["12:30:00", "5 days", "P1M", "PTMS", "-1 days +23:56:00"])
def test_ambiguous_or_invalid_duration_is_not_a_number(text):
    assert parse_number(text) is None


@pytest.mark.parametrize(
    ("query", "stored", "expected"),
    [
        (2.0**30 + 1, np.float64(2**30), False),
        (2.0**30 + 1, np.float32(2**30), True),
        (0.1, np.float64(np.float32(0.1)), True),
    ],
)
def test_numbers_are_compared_at_the_stored_precision(query, stored, expected):
    assert is_same_row(FeatureRow([query], {}, {}), FeatureRow([stored], {}, {})) == expected
