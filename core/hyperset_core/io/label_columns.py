"""Reading boolean, weight and split columns."""

import re
from collections.abc import Mapping

import numpy as np
import pyarrow.compute as pc

from hyperset_core.data.labels import FALSE_STRINGS, TRUE_STRINGS
from hyperset_core.data.ragged import Bools, Floats, Ints
from hyperset_core.errors import Option
from hyperset_core.features.numbers import MISSING_TOKENS, SQL_DUMP_NULL
from hyperset_core.io.arrow_utils import (
    Column,
    TextArray,
    encode_dictionary,
    mask_in_values,
    to_numpy_array,
    to_text_array,
)
from hyperset_core.io.feature_columns import read_number_column
from hyperset_core.io.readers import RowBatch
from hyperset_core.io.table import InputTable

SPLIT_ALIASES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
MASK_COLUMN_PATTERN = re.compile(
    rf"(?:(?:is|mask)[_. ])?({'|'.join(SPLIT_ALIASES)}|dev)(?:[_. ]?mask)?"
)


def is_untyped_table(table: InputTable) -> bool:
    """Return whether `table` is delimited text or a sheet, whose columns declare no types."""
    return bool(table.delimiter) or table.source.suffix == ".xlsx"


def is_boolean_column(texts: TextArray) -> bool:
    return bool(mask_in_values(pc.ascii_lower(texts), (*TRUE_STRINGS, *FALSE_STRINGS, "")).all())


def read_booleans(
    table: InputTable, name: str, texts: TextArray, line_numbers: Ints, default: bool
) -> Bools:
    """Return `texts`, the column `name`, as booleans, with `default` for an empty cell."""
    lowercase_texts = pc.ascii_lower(texts)
    true_mask = mask_in_values(lowercase_texts, TRUE_STRINGS)
    empty_mask = mask_in_values(lowercase_texts, ("", SQL_DUMP_NULL.lower()))
    table.reject_invalid_rows(
        line_numbers,
        ~(true_mask | empty_mask | mask_in_values(lowercase_texts, FALSE_STRINGS)),
        lambda row: (
            t"{name} is {texts[row].as_py()[:40]!r}. Use 1 or 0, true or false, or yes or no; "
            t"or pass {Option('ignore', name)}."
        ),
    )
    return true_mask | empty_mask if default else true_mask


def reject_missing_pair_labels(
    table: InputTable, batch: RowBatch, exempt_mask: Bools | None = None
) -> None:
    """Raise `InputError` for a null or NaN in a typed label column that has both 0s and 1s.

    An empty cell, an omitted JSON field and the rows in `exempt_mask` are accepted.
    """
    if is_untyped_table(table) or table.find_column_index("label") is None:
        return
    column = table.get_column(batch, "label")
    if isinstance(column, list):
        missing_mask = np.isnan([cell if isinstance(cell, float) else 0 for cell in column])
        if not table.is_json:
            missing_mask |= np.array([cell is None for cell in column], bool)
    else:
        missing_mask = to_numpy_array(pc.is_null(column, nan_is_null=True))
    if exempt_mask is not None:
        missing_mask = missing_mask & ~exempt_mask
    if not missing_mask.any():
        return
    labels = set(pc.ascii_lower(to_text_array(column)).unique().to_pylist())
    if labels.intersection(TRUE_STRINGS) and labels.intersection(FALSE_STRINGS):
        message = "label is null or NaN, and other rows have 0 and 1. Set it, or delete the row."
        table.reject_invalid_rows(batch.line_numbers, missing_mask, lambda _: message)


def read_weights(table: InputTable, batch: RowBatch) -> Floats:
    """Return the weight of each row of `batch`, or NaN where it is missing."""
    column_index = table.find_column_index("weight")
    if column_index is None:
        return np.broadcast_to(np.nan, len(batch))
    hint = t"pass {Option('ignore', table.column_keys[column_index])}"
    column = table.get_column(batch, "weight")
    weights = read_number_column(table, "weight", column, batch.line_numbers, hint)
    table.reject_invalid_rows(
        batch.line_numbers,
        weights <= 0,
        lambda row: t"weight is {weights[row]:g}. Use a number greater than 0, or {hint}.",
    )
    return weights


def find_mask_columns(columns: Mapping[str, Column]) -> dict[str, str]:
    """Return the split of each mask column. A lone `valid`, or a `test` score, is a feature."""
    splits = {}
    for name, column in columns.items():
        match = MASK_COLUMN_PATTERN.fullmatch(name.lower())
        if match and ("mask" in name.lower() or is_boolean_column(to_text_array(column))):
            splits[name] = SPLIT_ALIASES.get(match[1], "val")
    if "train" in splits.values() and len(set(splits.values())) > 1:
        return splits
    return {name: split for name, split in splits.items() if "mask" in name.lower()}


def read_splits(
    table: InputTable, batch: RowBatch, mask_columns: Mapping[str, Column]
) -> list[str | None]:
    """Return the split of each row of `batch`, from its `split` column and `mask_columns`."""
    values, codes = encode_dictionary(table.get_text_column(batch, "split"))
    valid_values = {*SPLIT_ALIASES, *MISSING_TOKENS}
    table.reject_invalid_rows(
        batch.line_numbers,
        np.array([value.lower() not in valid_values for value in values], bool)[codes],
        lambda row: f"split is {values[codes[row]]!r}. Use train, val or test, or leave it empty.",
    )
    splits = np.array([SPLIT_ALIASES.get(value.lower(), "") for value in values], object)[codes]
    for name, split in find_mask_columns(mask_columns).items():
        texts = to_text_array(mask_columns[name])
        split_mask = read_booleans(table, name, texts, batch.line_numbers, default=False)
        conflict_mask = split_mask & (splits != "") & (splits != split)
        message = f"{name} selects a node that is in another split too. Keep it in one."
        table.reject_invalid_rows(batch.line_numbers, conflict_mask, lambda _: message)  # noqa: B023
        splits[split_mask] = split
    return [split or None for split in splits.tolist()]
