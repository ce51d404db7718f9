"""Recording an import's task, positive class, time column and group columns in its schema."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from hyperset_core.data.ids import normalize_id
from hyperset_core.data.labels import LabelConverter, sort_classes
from hyperset_core.data.schema import FeatureSchema, TableSchema
from hyperset_core.errors import InputError, Option
from hyperset_core.features.numbers import MISSING_TOKENS
from hyperset_core.io.feature_columns import FeatureValues
from hyperset_core.io.table import InputTable, normalize_column_name
from hyperset_core.options import ColumnType, Task

KEY_NAME_PATTERN = re.compile(r"(?i:[_. -](?:id|key|uuid)s?)$|[a-z](?:Id|ID)s?$")
JOINED_IDS_PATTERN = re.compile(r"""[^|]{1,60}(?:\|[^|]{1,60})+|\[['"].*['"]\]""")
MIN_KEY_CARDINALITY = 20  # distinct values, unless the name is a key's
KEY_SAMPLE_SIZE = 50_000
MAX_LISTED_NAMES = 8


def set_task(schema: TableSchema, task: Task | None, details: Mapping[str, Any]) -> None:
    """Set `schema.task`. Raises `InputError` if the stored `details` are of another task."""
    if task is None:
        return
    stored_task = schema.task or (Task.MULTICLASS if details["classes"] else task)
    if task != stored_task:
        raise InputError(
            t"The stored task is {stored_task}, not {task}. To change it, import all nodes again "
            t"with {Option('replace', True)}."
        )
    schema.task = task
    if task == Task.REGRESSION:
        schema.label_type = None


def set_positive_class(schema: TableSchema, name: str, classes: Collection[str]) -> None:
    """Set `schema.positive_class` to `name`, which must be one of two `classes`."""
    option = Option("positive_class")
    if schema.task not in (None, Task.MULTICLASS):
        raise InputError(t"{option} needs two classes, and the task is {schema.task}. Omit it.")
    listing = ", ".join(sort_classes(classes)[:MAX_LISTED_NAMES]) or "none"
    label = LabelConverter(classes, schema.label_type).convert_label(normalize_id(name))
    if label not in classes:
        raise InputError(t"{option}: there is no class {name!r}, only: {listing}.")
    if len(classes) > 2:
        raise InputError(t"{option} needs two classes, and there are {len(classes):,}. Omit it.")
    schema.positive_class = label


def find_feature_name(table: InputTable, name: str, feature_names: Collection[str]) -> str:
    """Return the one of `feature_names` that is `name`, or else equals it in lower case."""
    if name in feature_names:
        return name
    for feature_name in feature_names:
        if normalize_column_name(feature_name) == normalize_column_name(name):
            return feature_name
    listing = ", ".join(sorted(feature_names))[:200] or "none"
    raise InputError(f"{table.source} has no feature {name!r}, only: {listing}.")


def add_group_columns(
    schema: TableSchema, names: Collection[str], stored_names: Collection[str]
) -> None:
    """Add `names` to `schema.group_columns`. A new one must not be among `stored_names`."""
    for name in names:
        if name in stored_names and name not in schema.group_columns:
            raise InputError(
                t"{name} is stored as a feature that is not a group. To change that, import all "
                t"nodes again with {Option('replace', True)}."
            )
        schema.features.setdefault(name, FeatureSchema())
    schema.group_columns = sorted({*schema.group_columns, *names})


def set_time_column(table: InputTable, feature_names: Collection[str]) -> None:
    """Give the time role to the mapped one of `feature_names`, or else to dates named `time`."""
    schema = table.source.schema
    if not (mapped_name := table.source.columns.get("time")):
        schema.set_default_time_column()
        feature = schema.features.get("time")
        is_numeric = feature is not None and feature.type == ColumnType.NUMERIC
        if is_numeric and "time" in feature_names and not schema.time_column:
            table.add_note(
                t"time has numbers, so it is only a feature. If it orders the nodes, pass "
                t"{Option('columns', {'time': 'time'})}."
            )
        return
    if schema.time_column:
        if normalize_column_name(mapped_name) == normalize_column_name(schema.time_column):
            return
        if normalize_column_name(mapped_name) in map(normalize_column_name, feature_names):
            raise InputError(
                t"The stored time column is {schema.time_column}, not {mapped_name}. To change "
                t"it, import all nodes again with {Option('replace', True)}."
            )
        table.check_mapped_columns("time")
        return
    name = find_feature_name(table, mapped_name, feature_names)
    feature = schema.features.get(name)
    if not feature or feature.type not in (ColumnType.DATE, ColumnType.NUMERIC):
        raise InputError(
            t"{table.source}: the time column {name!r} must have dates or numbers. To locate the "
            t"cell that is neither, pass {Option('types', {name: 'date'})} or "
            t"{Option('types', {name: 'numeric'})}."
        )
    schema.time_column = name


def report_group_columns(table: InputTable, values: Mapping[str, FeatureValues]) -> None:
    """Add notes on the new features `values`: probable keys, and group ids that may be nulls."""
    schema = table.source.schema
    key_names = []
    for name, column in values.items():
        feature = schema.features.get(name)
        if name in schema.group_columns:
            ids = set(column[:KEY_SAMPLE_SIZE])
            if null_ids := [text for text in ids if text and str(text).lower() in MISSING_TOKENS]:
                table.add_note(
                    f"{min(map(str, null_ids))!r} in {name} is read as a group id. If it means "
                    "no group, leave those cells empty."
                )
        elif feature and feature.type and _is_probable_key(name, feature.type, column):
            key_names.append(name)
    if key_names := key_names[:MAX_LISTED_NAMES]:
        table.add_note(
            t"these columns look like keys: {', '.join(key_names)}. To link the nodes that share "
            t"a value, pass {Option('groups', key_names)}."
        )


def _is_probable_key(name: str, column_type: ColumnType, column: FeatureValues) -> bool:
    """Return whether `column` has joined ids, or repeated ones that are many or named as keys."""
    has_key_name = bool(KEY_NAME_PATTERN.search(name))
    if column_type == ColumnType.DATE or (column_type == ColumnType.NUMERIC and not has_key_name):
        return False
    sample = [value for value in column[:KEY_SAMPLE_SIZE] if value is not None]
    distinct_values = set(sample)
    if column_type != ColumnType.NUMERIC:
        joined_count = sum(bool(JOINED_IDS_PATTERN.fullmatch(str(text))) for text in sample[:1_000])
        if 4 * joined_count > len(sample[:1_000]):
            return True
    if has_key_name:
        return 1 < len(distinct_values) <= 0.9 * len(sample)
    is_repeated = MIN_KEY_CARDINALITY <= len(distinct_values) <= len(sample) / 2
    return column_type == ColumnType.CATEGORICAL and is_repeated
