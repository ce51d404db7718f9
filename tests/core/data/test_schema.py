"""Merging table schemas, and the schema that the store keeps."""

from pathlib import Path

import hyperset
from hyperset.cli.schema_output import format_schema_lines
from hyperset_core.data.schema import FeatureSchema, IdSchema, TableSchema


def test_fill_from_sets_only_undetermined_fields():
    stored = TableSchema(
        id_columns={"left": IdSchema(separator=";", strips_point_zero=False)},
        features={"mass": FeatureSchema(type="numeric", decimal_separator=",")},
    )
    appended = TableSchema(
        id_columns={"left": IdSchema(separator="|", strips_point_zero=True)},
        features={
            "day": FeatureSchema(type="date"),
            "mass": FeatureSchema(type="numeric", decimal_separator=".", currency="€"),
        },
        label_type="integer",
    )
    assert stored.fill_from(appended).to_json() == {
        "id_columns": {"left": {"separator": ";", "strips_point_zero": False}},
        "features": {
            "mass": {"type": "numeric", "decimal_separator": ",", "currency": "€"},
            "day": {"type": "date"},
        },
        "label_type": "integer",
    }


def test_an_append_applies_the_stored_schema_with_no_options(run):
    Path("first.csv").write_text('key,label,mass,day\na,1,"1,250",01/02/2024\n')
    Path("second.csv").write_text('key,label,mass,day\nb,2,"2,500",03/04/2024\n')
    run("import data --nodes first.csv --column id=key --decimal , --date-order mdy")
    run("import data --nodes second.csv --append")
    run("export data --nodes nodes.jsonl")
    appended_line = Path("nodes.jsonl").read_text().splitlines()[1]
    assert "2.5" in appended_line
    assert "2024-03-04" in appended_line
    lines = list(format_schema_lines(hyperset.show_data("data")["schema"]))
    assert {"id: the column 'key'", "mass: decimal separator ','", "label: integer"} <= set(lines)
