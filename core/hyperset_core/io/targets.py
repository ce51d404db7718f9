"""Reading a node table's label column as the stored text of its task."""

from collections.abc import Collection
from itertools import islice

import numpy as np
import pyarrow as pa

from hyperset_core.data.ids import format_scalar
from hyperset_core.data.labels import format_label_list
from hyperset_core.data.ragged import Ints
from hyperset_core.data.schema import FeatureSchema
from hyperset_core.errors import Option
from hyperset_core.features.numbers import parse_number
from hyperset_core.io.arrow_utils import (
    Column,
    decode_dictionary,
    mask_in_values,
    to_text_array,
)
from hyperset_core.io.feature_columns import ColumnParser
from hyperset_core.io.list_columns import read_list_column
from hyperset_core.io.node_labels import NodeLabels
from hyperset_core.io.options import ImportOptions
from hyperset_core.io.readers import RowBatch
from hyperset_core.io.table import InputTable
from hyperset_core.options import LabelMode, Task


def read_node_labels(
    table: InputTable,
    batch: RowBatch,
    classes: Collection[str],
    options: ImportOptions | None = None,
) -> list[str | None]:
    """Return the label of each row of `batch` as stored text, or None if it is unlabeled.

    `classes` are the known classes. An import passes its `options`, and new classes are then
    validated.
    """
    task = table.source.schema.task
    if task == Task.REGRESSION:
        return _read_numbers(table, batch, options)
    if task == Task.MULTILABEL:
        return _read_label_lists(table, batch, classes, options)
    is_exact = options is not None and options.labels == LabelMode.EXACT
    labels = NodeLabels(
        table, table.get_column(batch, "label"), batch.line_numbers, classes, is_exact
    )
    if options:
        labels.resolve_labels(options.unlabelled, options.labels)
    return labels.to_list()


def _get_label_format(table: InputTable) -> FeatureSchema:
    """Return the format of the label column, which is added to the schema if it has none."""
    schema = table.source.schema
    schema.label_format = schema.label_format or FeatureSchema()
    return schema.label_format


def _read_numbers(
    table: InputTable, batch: RowBatch, options: ImportOptions | None
) -> list[str | None]:
    """Return each row's number as text, or None if it is missing or in `options.unlabelled`."""
    column = table.get_column(batch, "label")
    unlabelled = [label for label in options.unlabelled if label] if options else []
    null_numbers = [number for label in unlabelled if (number := parse_number(label)) is not None]
    if unlabelled:
        column = _clear_cells(column, unlabelled)
    hint = t"if it means no label, pass it as {Option('unlabelled')}" if options else "clear it"
    parser = ColumnParser(table, "label", _get_label_format(table), hint, options is not None)
    values = parser.parse_numbers(column, batch.line_numbers)
    distinct_values, codes = np.unique(values, return_inverse=True)
    texts = [
        None if value in null_numbers else format_scalar(value) or None
        for value in distinct_values.tolist()
    ]
    return decode_dictionary(texts, codes)


def _clear_cells(column: Column, texts: Collection[str]) -> Column:
    """Return `column` with a null for each cell that is one of `texts`."""
    null_mask = mask_in_values(to_text_array(column), texts)
    if isinstance(column, list):
        return [None if is_null else cell for cell, is_null in zip(column, null_mask, strict=True)]
    return column.take(pa.array(np.arange(len(column)), mask=null_mask))


def _read_label_lists(
    table: InputTable, batch: RowBatch, classes: Collection[str], options: ImportOptions | None
) -> list[str | None]:
    """Return each row's labels as a JSON array. An empty list is a label, and a null is none."""
    column = table.get_column(batch, "label")
    lists, codes = read_list_column(
        table, "label", "label", column, batch.line_numbers, _get_label_format(table)
    )
    _, first_rows = np.unique(codes, return_index=True)
    sizes = [len(labels or ()) for labels in lists]
    elements = to_text_array([label for labels in lists for label in labels or ()])
    line_numbers = batch.line_numbers[first_rows].repeat(sizes)
    element_labels = NodeLabels(table, elements, line_numbers, classes, exact=True)
    if options:
        element_labels.resolve_labels(options.unlabelled, options.labels)
    resolved_elements = iter(element_labels.to_list())
    texts: list[str | None] = []
    for labels, size in zip(lists, sizes, strict=True):
        resolved_labels = list(filter(None, islice(resolved_elements, size)))
        is_labeled = labels == [] or bool(resolved_labels)
        texts.append(format_label_list(resolved_labels) if is_labeled else None)
    if options:
        _report_empty_cells(table, lists, codes)
    return decode_dictionary(texts, codes)


def _report_empty_cells(table: InputTable, lists: list[list[str] | None], codes: Ints) -> None:
    """Add a note if empty cells may mean no labels, because `lists` has labels but no empty list.

    `codes` has each row's index in `lists`.
    """
    if [] in lists or not any(lists):
        return
    if empty_count := int(np.array([labels is None for labels in lists])[codes].sum()):
        table.add_note(
            f"label is empty in {empty_count:,} of {len(codes):,} rows, which are unlabelled and "
            "are not trained on. Where that means that no label applies, write [] instead."
        )
