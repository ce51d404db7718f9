"""`TableSchema`: how a hypergraph's input tables are read.

An import infers the schema from its whole input. The store and the bundle keep it, and appends,
files, frames and requests apply it unchanged. A field that is None is undetermined, because no
imported value depended on it.
"""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import BaseModel

from hyperset_core.options import ColumnType, DateOrder, Task

type LabelType = Literal["string", "integer", "boolean"]


class FeatureSchema(BaseModel):
    """The type and format of a time column, or of one feature column that is not a vector."""

    type: ColumnType | None = None  # None while the column has had no value
    decimal_separator: Literal[".", ","] | None = None
    has_digit_grouping: bool | None = None  # whether the other of the two has separated thousands
    grouping_delimiter: str | None = None  # of the first text file that had such grouping
    currency: str | None = None
    date_order: DateOrder | None = None
    time_zone: str | None = None  # in which the weekday and the day of the year are computed
    is_boolean: bool | None = None  # a categorical column of true and false
    is_binary: bool | None = None  # a numeric column of 0 and 1, which accepts true and false
    separator: str | None = None  # between the values in a cell of group ids or of labels


class IdSchema(BaseModel):
    """The format of one column of ids, or of sets of ids."""

    separator: str | None = None  # between the members of a set
    has_unquoted_lists: bool | None = None  # whether the text `[a]` is a list, or an id
    strips_point_zero: bool | None = None  # whether the text `7.0` is the id `7`
    has_integer_ids: bool | None = None  # if so, an undetermined `7.0` in a CSV is the id `7`
    id_punctuation: list[str] | None = None  # the possible separators that occur within ids


class TableSchema(BaseModel):
    column_names: dict[str, str] = {}  # by role, the user's name for its column
    id_columns: dict[str, IdSchema] = {}  # by role
    features: dict[str, FeatureSchema] = {}  # by name
    label_type: LabelType | None = None
    label_format: FeatureSchema | None = None  # of label lists, or of regression labels
    time: FeatureSchema | None = None  # of the pairs' times, which are numeric or dates
    task: Task | None = None  # None means multiclass
    positive_class: str | None = None
    time_column: str | None = None  # the feature that has the nodes' times
    group_columns: list[str] = []  # the features whose values are hyperedges

    @classmethod
    def from_column_types(cls, column_types: Mapping[str, str]) -> Self:
        """Return the schema of a released store or bundle, which has only `column_types`."""
        features = {
            name: FeatureSchema(type=ColumnType(column_type))
            for name, column_type in column_types.items()
        }
        return cls(features=features)

    def set_default_time_column(self) -> None:
        """If `time_column` is None, set it to the feature of dates that is named `time`, if any."""
        for name, feature in self.features.items():
            if name.lower() == "time" and feature.type == ColumnType.DATE:
                self.time_column = self.time_column or name

    def fill_from(self, other: TableSchema) -> Self:
        """Return a copy whose undetermined fields have their values from `other`."""
        values = _merge_dicts(
            self.model_dump(exclude_none=True), other.model_dump(exclude_none=True)
        )
        return self.model_validate(values)

    def to_json(self) -> dict[str, Any]:
        """Return the fields that are set, as JSON values."""
        return self.model_dump(mode="json", exclude_defaults=True)


def _merge_dicts(preferred: dict[str, Any], fallback: dict[str, Any]) -> dict[str, Any]:
    """Return the recursive union of two dicts. For two scalars, that of `preferred` is kept."""
    merged = dict(preferred)
    for key, value in fallback.items():
        if key not in merged:
            merged[key] = value
        elif isinstance(value, dict):
            merged[key] = _merge_dicts(merged[key], value)
        elif isinstance(value, list):
            merged[key] = sorted({*merged[key], *value})
    return merged
