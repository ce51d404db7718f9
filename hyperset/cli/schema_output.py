"""The lines of a hypergraph's summary that show its table schema."""

from collections.abc import Iterator
from typing import Any

# By schema field, the text for a value that is set. Feature types have lines of their own.
FIELD_TEMPLATES = {
    "separator": "members separated by {!r}",
    "has_unquoted_lists": "[a, b] is a list",
    "strips_point_zero": "7.0 is the id 7",
    "decimal_separator": "decimal separator {!r}",
    "currency": "currency {}",
    "date_order": "date order {}",
    "time_zone": "time zone {}",
    "is_boolean": "boolean",
}


def format_schema_lines(schema: dict[str, Any]) -> Iterator[str]:
    """Yield a line for each mapped or formatted column of `schema`, a `TableSchema` as JSON."""
    for role, name in schema.get("column_names", {}).items():
        yield f"{role}: the column {name!r}"
    time_column = {"time": schema.get("time", {})}
    label_column = {"label": schema.get("label_format", {})}
    features = schema.get("features", {})
    for columns in (schema.get("id_columns", {}), time_column, features, label_column):
        for name, column in columns.items():
            formats = [
                template.format(column[field])
                for field, template in FIELD_TEMPLATES.items()
                if column.get(field)
            ]
            if formats:
                yield f"{name}: {', '.join(formats)}"
    if schema.get("label_type") in ("integer", "boolean"):
        yield f"label: {schema['label_type']}"
