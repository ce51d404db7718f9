"""Reading the id and feature columns of a node table, for imports and predictions."""

from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any

from pydantic import Field, TypeAdapter

from hyperset_core.data.hypergraph import Feature
from hyperset_core.data.ids import RawId, validate_id
from hyperset_core.errors import InputError
from hyperset_core.io.arrow_utils import Column, TextArray, mask_nonempty
from hyperset_core.io.feature_columns import FeatureValues
from hyperset_core.io.id_columns import read_ids, validate_json_column
from hyperset_core.io.json_records import MAX_COLUMNS
from hyperset_core.io.readers import RowBatch
from hyperset_core.io.table import InputTable, RoleAliases, normalize_column_name

NODE_ROLES = "id", "label", "split"
REQUIRED_NODE_ROLES: RoleAliases = {"id": ()}
LINK_ROLES = "neighbors", "hyperedges"
INDEX_COLUMN_PREFIXES = "unnamed: ", "__index_level_"  # as pandas saves them
JSON_IDS_ADAPTER = TypeAdapter[Any](Annotated[list[RawId], Field(fail_fast=True)])
JSON_FEATURES_ADAPTER = TypeAdapter[Any](
    Annotated[list[dict[str, Any] | None], Field(fail_fast=True)]
)


def read_node_ids(table: InputTable, batch: RowBatch) -> TextArray:
    validate_json_column(table, batch, "id", JSON_IDS_ADAPTER)
    ids = read_ids(table, batch, "id")
    reject_empty_cells(table, batch, "the id", ids)
    return ids


def reject_empty_cells(table: InputTable, batch: RowBatch, name: str, texts: TextArray) -> None:
    message = f"{name} is empty. Fill it in, or delete the row."
    table.reject_invalid_rows(batch.line_numbers, ~mask_nonempty(texts), lambda _: message)


def select_feature_columns(
    table: InputTable,
    batch: RowBatch,
    is_selected: Callable[[str], bool],
    known_names: Collection[str],
) -> dict[str, Column]:
    """Return the columns that have no role and satisfy `is_selected`, by feature name.

    Names are lowercased, except in JSON, or take the spelling of their match in `known_names`.
    """
    name_by_key = {normalize_column_name(name): name for name in known_names}
    name_by_key |= {name: name for name in known_names}
    table.check_mapped_columns(*NODE_ROLES)
    role_indices = {table.find_column_index(role) for role in NODE_ROLES}
    objects: Any = []  # in JSON, the `features` object of each record
    if table.is_json and table.find_column_index("features") is not None:
        validate_json_column(table, batch, "features", JSON_FEATURES_ADAPTER)
        objects = table.get_column(batch, "features")
        role_indices.add(table.find_column_index("features"))
    time_name = table.source.schema.time_column
    time_key = normalize_column_name(table.source.columns.get("time", "time"))
    if time_name and time_key not in (*name_by_key, *table.ignored_keys):
        is_mapped = "time" in table.source.columns
        if is_mapped or table.is_json or normalize_column_name(time_name) not in table.column_keys:
            name_by_key[time_key] = time_name
    columns: dict[str, Column] = {}
    for index, key in enumerate(table.column_keys):
        name = table.header[index] if table.is_json else key
        name = name_by_key.get(name) or name_by_key.get(key, name)
        if index in role_indices or not key or key.startswith(INDEX_COLUMN_PREFIXES):
            continue
        if (table.is_json and key in (*NODE_ROLES, *LINK_ROLES)) or not is_selected(name):
            continue
        column = batch.columns[index]
        if name in columns:
            if not (table.is_json and name == time_name):
                raise InputError(f"{table.source} has two columns named {name!r}. Rename one.")
            if key == time_key:  # the column's own name has precedence over its alias
                column = _coalesce_cells(columns[name], column)
            else:
                column = _coalesce_cells(column, columns[name])
        rows = zip(objects, column if objects else (), strict=False)
        is_time = key == time_key or name == time_name
        if not is_time and any(row is not None and cell is not None for row, cell in rows):
            continue  # a sibling field of `features` is not a feature
        columns[name] = column
        table.used_column_indices.add(index)
    nested_names = dict.fromkeys(name for features in objects if features for name in features)
    if len(nested_names) > MAX_COLUMNS:
        raise InputError(f"{table.source} has over {MAX_COLUMNS:,} features. Use a vector.")
    for name in filter(is_selected, nested_names):
        nested_cells = [features.get(name) if features else None for features in objects]
        if name in columns:
            nested_cells = _coalesce_cells(columns[name], nested_cells)
        columns[name] = nested_cells
    try:
        return {validate_id(name): column for name, column in columns.items()}
    except InputError as error:
        raise InputError(t"{table.source}: the feature name {error}") from None


def _coalesce_cells(cells: list[Any], fallback_cells: list[Any]) -> list[Any]:
    """Return `cells`, with the element of `fallback_cells` for each None."""
    pairs = zip(cells, fallback_cells, strict=True)
    return [fallback if cell is None else cell for cell, fallback in pairs]


def group_by_node(values: Mapping[str, FeatureValues], row_count: int) -> list[dict[str, Feature]]:
    """Return the features of each row of the columns `values`, omitting nulls."""
    if not values:
        return [{} for _ in range(row_count)]
    names = tuple(values)
    rows = zip(*values.values(), strict=True)
    row_features: list[Any] = [dict(zip(names, row, strict=False)) for row in rows]
    for name, column in values.items():
        for features, value in zip(row_features, column, strict=True):
            if value is None:
                del features[name]
    return row_features
