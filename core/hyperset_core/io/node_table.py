"""Reading a whole node table for an import: features, labels and splits, without duplicates."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hyperset_core.data.hypergraph import Node, Vector
from hyperset_core.data.ragged import Ints, find_first_occurrences
from hyperset_core.errors import InputError, Option
from hyperset_core.features.numbers import SQL_DUMP_NULL
from hyperset_core.io.arrow_utils import TextArray, encode_dictionary, mask_in_values, match_regex
from hyperset_core.io.feature_columns import FeatureReader, FeatureValues, format_id_list_hint
from hyperset_core.io.label_columns import find_mask_columns, is_untyped_table, read_splits
from hyperset_core.io.matrix import FeatureMatrix
from hyperset_core.io.node_roles import (
    add_group_columns,
    find_feature_name,
    report_group_columns,
    set_task,
    set_time_column,
)
from hyperset_core.io.nodes import group_by_node, read_node_ids, select_feature_columns
from hyperset_core.io.options import ImportOptions
from hyperset_core.io.readers import RowBatch
from hyperset_core.io.table import InputTable, normalize_column_name
from hyperset_core.io.targets import read_node_labels
from hyperset_core.options import ColumnType

ROLE_SYNONYMS = {"label": ("class", "target", "y"), "split": ("set", "subset", "partition", "fold")}
TOTAL_ROW_PATTERN = (
    r"(?i)^(?:(?:.* |sub-?)?totals?|sum|gesamt|summe|all|average|mean)(?: \(.*\))?:?$"
)
LABEL_LEAK_SAMPLE_SIZE = 5_000


class NodeTable:
    """The distinct nodes of `table`, for the hypergraph whose stored details are `details`."""

    def __init__(
        self, table: InputTable, options: ImportOptions, details: Mapping[str, Any]
    ) -> None:
        self._table = table
        self._options = options
        self._details = details
        self.feature_names: set[str] = set()  # normalized, including the ignored ones
        set_task(table.source.schema, options.task, details)
        batch = table.read_all_rows()
        self._line_numbers = batch.line_numbers
        ids = read_node_ids(table, batch)
        if is_untyped_table(table) and "" not in options.unlabelled:
            _check_total_rows(table, batch, ids)
        values, splits = self._read_features_and_splits(batch)
        labels = read_node_labels(table, batch, details["classes"], options)
        _report_label_leaks(table, labels, values)
        nested_names = self.feature_names.difference(table.column_keys)
        table.report_unused_columns(batch, sorted(nested_names.intersection(table.ignored_keys)))
        features = group_by_node(values, len(batch))
        del batch, values
        self.nodes = list(map(Node, ids.to_pylist(), labels, splits, features, strict=True))
        for name, path in options.vectors.items():
            matrix = FeatureMatrix(name, path)
            matrix.attach_to_nodes(self.nodes, 0)
            matrix.check_row_count(len(self.nodes))
            vectors = [node.features.get(matrix.name) for node in self.nodes]
            self._check_dimensions(matrix.name, vectors)
        self.ids = ids.unique()
        self.duplicate_count = len(ids) - len(self.ids)
        if self.duplicate_count:
            self._merge_duplicates(find_first_occurrences(encode_dictionary(ids).codes))

    def _read_features_and_splits(
        self, batch: RowBatch
    ) -> tuple[dict[str, FeatureValues], list[str | None]]:
        """Return the values of each feature and the split of each row, and set `feature_types`."""
        table = self._table
        normalize_name = str if table.is_json else normalize_column_name
        ignored_names = set(map(normalize_name, self._options.ignored_columns))
        column_names = set()

        def is_selected(name: str) -> bool:
            column_names.add(name)
            return not {name, normalize_name(name)} & ignored_names

        stored_names = [*self._details["kinds"], *self._details["dims"]]
        columns = select_feature_columns(table, batch, is_selected, stored_names)
        self.feature_names = set(map(normalize_column_name, column_names))
        types = {name: ColumnType(value) for name, value in self._details["kinds"].items()}
        for option_name, column_type in self._options.feature_types.items():
            name = normalize_name(option_name)
            if types.setdefault(name, column_type) != column_type:
                raise InputError(f"{name} is stored as {types[name]}. Keep that type, or replace.")
            if name not in column_names:
                listing = ", ".join(sorted(column_names)) or "none"
                raise InputError(f"{table.source} has no feature {name!r}, only: {listing}.")
        group_names = [
            find_feature_name(table, name, {*columns, *stored_names})
            for name in self._options.group_columns
        ]
        add_group_columns(table.source.schema, group_names, stored_names)
        for name in group_names:
            if types.setdefault(name, ColumnType.CATEGORICAL) != ColumnType.CATEGORICAL:
                raise InputError(f"{name} cannot be both a group and {types[name]}. Omit one.")
        untyped_columns = {name: column for name, column in columns.items() if name not in types}
        mask_columns = {name: columns.pop(name) for name in find_mask_columns(untyped_columns)}
        reader = FeatureReader(table, types)
        values = reader.read_columns(columns, batch.line_numbers)
        self.feature_types = reader.feature_types
        set_time_column(table, columns)
        report_group_columns(
            table, {name: column for name, column in values.items() if name not in stored_names}
        )
        table.check_similar_column_names(ROLE_SYNONYMS, set(map(normalize_column_name, types)))
        for name, column in values.items():
            self._check_dimensions(name, column)
        return values, read_splits(table, batch, mask_columns)

    def _check_dimensions(self, name: str, values: FeatureValues) -> None:
        """Raise `InputError` if the vectors in `values` differ in size, or from the stored ones."""
        first_row = next((row for row, value in enumerate(values) if value is not None), None)
        if first_row is None:
            return
        first_value = values[first_row]
        stored_dim = self._details["dims"].get(name)
        if not isinstance(first_value, Vector):
            if stored_dim:
                message = f"features.{name} is a vector on some nodes only. Rename one."
                raise self._table.build_error(self._line_numbers[first_row], message)
            return
        expected_dim = stored_dim or first_value.dim
        location = "in the stored nodes" if stored_dim else self._format_location(first_row)
        hint = "" if stored_dim else format_id_list_hint(name)
        for row, value in enumerate(values):
            if isinstance(value, Vector) and value.dim != expected_dim:
                raise self._table.build_error(
                    self._line_numbers[row],
                    t"features.{name} has {value.dim} dimensions, but {expected_dim} {location}. "
                    t"Give every node the same number.{hint}",
                )

    def _merge_duplicates(self, first_rows: Ints) -> None:
        """Drop each node that is not the first with its id, which is at its `first_rows` entry."""
        duplicate_mask = first_rows != np.arange(len(self.nodes))
        for row in np.flatnonzero(duplicate_mask).tolist():
            if self.nodes[row] != self.nodes[first_rows[row]]:
                raise self._table.build_error(
                    self._line_numbers[row],
                    f"the node {self.nodes[row].name!r} differs from its record "
                    f"{self._format_location(first_rows[row])}. {self._table.duplicate_id_hint}",
                )
        self.nodes = [self.nodes[row] for row in np.flatnonzero(~duplicate_mask).tolist()]

    def _format_location(self, row: int) -> str:
        return f"on {self._table.row_unit} {self._line_numbers[row]}"


def _check_total_rows(table: InputTable, batch: RowBatch, ids: TextArray) -> None:
    """Raise `InputError` for a row whose id is like `Total` and that has no label.

    If no row has a label, only the last row is rejected, and an earlier one gets a note.
    """
    total_mask = match_regex(ids, TOTAL_ROW_PATTERN)
    if not total_mask.any() or len(batch) < 2:
        return
    unlabeled_mask = mask_in_values(table.get_text_column(batch, "label"), ("", SQL_DUMP_NULL))
    if unlabeled_mask.all():
        row = int(total_mask.argmax())
        location = f"{table.row_unit} {batch.line_numbers[row]}"
        table.add_note(f"{ids[row].as_py()!r} on {location} is read as a node, not as a total.")
        total_mask = total_mask & (np.arange(len(batch)) == len(batch) - 1)
    table.reject_invalid_rows(
        batch.line_numbers,
        total_mask & unlabeled_mask,
        lambda row: (
            t"{ids[row].as_py()!r} looks like a row of totals, and has no label. Delete the row, "
            t"or if it is an unlabelled node, pass {Option('unlabelled', '')}."
        ),
    )


def _report_label_leaks(
    table: InputTable, labels: list[str | None], values: Mapping[str, FeatureValues]
) -> None:
    """Add a note for each feature that maps one-to-one to `labels` in a sample of the rows."""
    rows = [row for row, label in enumerate(labels) if label]
    rows = rows[:: len(rows) // LABEL_LEAK_SAMPLE_SIZE + 1]
    sample_labels = [labels[row] for row in rows]
    class_count = len(set(sample_labels))
    if class_count < 2 or len(rows) < max(6, 2 * class_count):
        return
    for name, column in values.items():
        sample = [column[row] for row in rows]
        if Vector in set(map(type, sample)):
            continue
        if class_count == len(set(sample)) == len(set(zip(sample, sample_labels, strict=True))):
            table.add_note(
                f"the feature {name!r} is a copy of the label, which inflates metrics. Ignore it."
            )
