"""An import records the names of its columns, and later tables are read by them."""

import pandas as pd
import pytest

from hyperset_core.data.schema import FeatureSchema, TableSchema
from hyperset_core.errors import InputError
from hyperset_core.io.source import Source
from hyperset_core.io.table import InputTable
from hyperset_core.options import ColumnType

CAST_AND_CREW = {"left": "Cast", "right": "crew"}


@pytest.fixture(params=["csv", "jsonl", "frame"])
def read_roles(request, tmp_path):
    """A function that returns the column name that each of `roles` resolves to in `header`."""

    def read_roles(header, schema, roles=("left", "right"), **options):
        location = frame = pd.DataFrame([[f"{name}!" for name in header]], columns=header)
        if request.param == "csv":
            frame.to_csv(location := tmp_path / "a.csv", index=False)
        elif request.param == "jsonl":
            frame.to_json(location := tmp_path / "a.jsonl", orient="records", lines=True)
        source = Source(location, schema=schema, **options)
        table = InputTable.open(source, dict.fromkeys(roles, ()))
        batch = table.read_all_rows()
        return [table.get_text_column(batch, role)[0].as_py().rstrip("!") for role in roles]

    return read_roles


def test_an_import_records_its_mapping(reader):
    graph = reader({"columns": CAST_AND_CREW}, pairs="cast,crew\na,b\n")
    assert graph.schema.column_names == CAST_AND_CREW


@pytest.mark.parametrize("names", [["cast", "CREW"], ["left", "right"], ["cast", "right"]])
def test_a_role_has_its_stored_name_or_its_own(read_roles, names):
    assert read_roles(names[::-1], TableSchema(column_names=CAST_AND_CREW)) == names


def test_a_header_with_both_names_needs_an_option(read_roles):
    schema = TableSchema(column_names=CAST_AND_CREW)
    header = ["left", "cast", "crew"]
    with pytest.raises(InputError, match="both 'cast' and 'left' could be the left column"):
        read_roles(header, schema)
    assert read_roles(header, schema, columns={"left": "left"}) == ["left", "crew"]
    assert schema.column_names == CAST_AND_CREW


def test_swapped_sides_stay_swapped(read_roles):
    schema = TableSchema(column_names={"left": "right", "right": "left"})
    assert read_roles(["left", "right"], schema) == ["right", "left"]


def test_a_feature_that_is_named_like_a_role_does_not_fill_it():
    features = dict.fromkeys(["id", "label"], FeatureSchema(type=ColumnType.NUMERIC))
    schema = TableSchema(column_names={"id": "key", "label": "outcome"}, features=features)
    frame = pd.DataFrame({"id": [1], "label": [2], "key": ["a"]}).set_index("key")
    table = InputTable.open(Source(frame, schema=schema), {"id": ()})
    assert table.header[table.find_column_index("id")] == "key"
    assert table.find_column_index("label") is None


def test_a_duplicate_id_from_the_index_names_the_index(reader):
    with pytest.raises(InputError, match="The ids are the frame's index"):
        reader(nodes=pd.DataFrame({"x": [1, 2]}, index=[0, 0]))
