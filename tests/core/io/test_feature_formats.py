"""Reading features whose format differs from the schema's, or is undetermined in it."""

from types import SimpleNamespace

import pyarrow as pa
import pytest

import hyperset
from hyperset_core.batch.node_reader import NodeRequestReader
from hyperset_core.errors import InputError
from hyperset_core.io.source import Source

COMMA_CSV = "id;x\na;1,5\nb;2,5\n"
GROUPED_COMMA_CSV = "id;x\na;1.001,5\nb;2,5\n"
POINT_CSV = "id,x\na,1.5\nb,2.5\n"
INTEGER_CSV = "id,x\na,1\nb,2\n"
BINARY_CSV = "id,x\na,1\nb,0\nc,\n"
DATE_CSV = "id,x\na,2024-01-01\n"


@pytest.fixture
def read_prediction_input(reader, tmp_path):
    """Return a function that reads `x` from `location` as a model of `training_csv` does."""

    def read_values(training_csv, location, **options):
        graph = reader(nodes=training_csv)
        columns = SimpleNamespace(feature_names=["x"], column_types=graph.column_types)
        classifier = SimpleNamespace(
            encoder=SimpleNamespace(columns=columns, uses_links=False),
            encode_query=lambda query: query["features"].get("x"),
            resolve_stored_duplicate=lambda value: value,
            stale_ids=set(),
        )
        if isinstance(location, str):
            path = tmp_path / "input.csv"
            path.write_text(location)
            location = path
        source = Source(location, schema=graph.schema, **options)
        batches = NodeRequestReader(classifier, source, {})
        return [value for _, values in batches for value in values]

    return read_values


@pytest.mark.parametrize(
    ("training_csv", "input_csv", "decimal"),
    [
        (COMMA_CSV, "id,x\nc,1.125\n", "."),
        (COMMA_CSV, "id;x\nc;1.125\n", "."),
        (GROUPED_COMMA_CSV, "id,x\nc,1.125\n", "."),
        (POINT_CSV, "id;x\nc;1,125\n", ","),
        (INTEGER_CSV, "id;x\nc;1,125\n", ","),
    ],
)
def test_ambiguous_grouping_requires_decimal(
    read_prediction_input, training_csv, input_csv, decimal
):
    with pytest.raises(InputError, match=r"line 2: x is 1.125, which could be.*decimal"):
        read_prediction_input(training_csv, input_csv)
    assert read_prediction_input(training_csv, input_csv, decimal=decimal) == [1.125]


@pytest.mark.parametrize(
    ("training_csv", "input_csv", "expected"),
    [
        (COMMA_CSV, 'id,x\nc,"1,250"\n', [1.25]),
        (COMMA_CSV, "id;x\nc;1.250\nd;3,5\n", [1250, 3.5]),
        (COMMA_CSV, "id;x\nc;1.250 €\n", [1250]),
        (GROUPED_COMMA_CSV, "id;x\nc;1.250\n", [1250]),
        ('id,x\na,"1.001,5"\n', "id,x\nc,1.250\n", [1250]),
        (POINT_CSV, 'id,x\nc,"1,250"\n', [1250]),
        (INTEGER_CSV, 'id,x\nc,"1,250"\nd,3.5\n', [1250, 3.5]),
        (INTEGER_CSV, "id;x\nc;1,250\nd;3,5\n", [1.25, 3.5]),
        (DATE_CSV, "id,x\nc,01/25/2024\nd,01/02/2024\n", ["2024-01-25", "2024-01-02"]),
        (BINARY_CSV, "id,x\nc,True\nd,false\ne,1\n", [1, 0, 1]),
        (BINARY_CSV, pa.table({"id": ["c", "d", "e"], "x": [True, False, None]}), [1, 0, None]),
    ],
)
def test_unambiguous_columns_are_read(read_prediction_input, training_csv, input_csv, expected):
    assert read_prediction_input(training_csv, input_csv) == expected


@pytest.mark.parametrize(
    ("training_csv", "first_cell", "last_cell", "expected"),
    [
        (INTEGER_CSV, '"2,005"', '"2,5"', 2.005),
        (DATE_CSV, "01/02/2024", "25/01/2024", "2024-02-01"),
    ],
)
def test_format_is_inferred_from_a_later_block(
    read_prediction_input, training_csv, first_cell, last_cell, expected
):
    padding = "".join(f"row{index},,{'x' * 2_000}\n" for index in range(600))
    input_csv = f"id,x,note\nfirst,{first_cell},\n{padding}last,{last_cell},\n"
    assert read_prediction_input(training_csv, input_csv)[0] == expected


@pytest.mark.parametrize(
    ("training_csv", "input_csv", "message"),
    [
        (DATE_CSV, "id,x\nc,01/02/2024\n", "date_order"),
        (INTEGER_CSV, "id,x\nc,True\n", "holds numbers"),
    ],
)
def test_uncertain_cells_are_rejected(read_prediction_input, training_csv, input_csv, message):
    with pytest.raises(InputError, match=message):
        read_prediction_input(training_csv, input_csv)


@pytest.mark.parametrize("other_cell", ["2,375", "1.250"])
def test_export_is_not_misread_by_its_decimal_comma_store(tmp_path, monkeypatch, other_cell):
    monkeypatch.setenv("HYPERSET_HOME", str(tmp_path))
    input_path = tmp_path / "input.csv"
    export_path = tmp_path / "export.csv"
    input_path.write_text(f"id;x\na;1,125\nb;{other_cell}\n")
    hyperset.import_data("masses", nodes=input_path, decimal=",")
    hyperset.export_data("masses", nodes=export_path)
    expected = export_path.read_text()
    with pytest.raises(InputError, match="decimal"):
        hyperset.import_data("masses", nodes=export_path, append=True)
    hyperset.import_data("masses", nodes=export_path, append=True, decimal=".")
    hyperset.export_data("masses", nodes=tmp_path / "appended.csv")
    assert (tmp_path / "appended.csv").read_text() == expected


def test_declared_category_is_not_a_missing_token(reader):
    column = pa.array(["None", None]).dictionary_encode()
    graph = reader(nodes=pa.table({"id": ["a", "b"], "x": column}))
    assert [node.features for node in graph.nodes] == [{"x": "None"}, {}]


def test_column_of_missing_tokens_is_reported(reader):
    reader(nodes="id,region,blank\na,NA,\nb,,\n")
    assert "region is read as empty, as it has only missing values like 'NA'" in reader.notes
    assert "blank is read as empty" not in reader.notes
