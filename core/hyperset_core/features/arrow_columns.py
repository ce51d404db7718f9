"""Type and format inference for Arrow columns, and the number parser applied to a column.

Requests do not import this module, so that they do not load Arrow.
"""

from contextlib import suppress
from datetime import timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hyperset_core.data.ragged import Bools, Floats
from hyperset_core.features.dates import DATE_PATTERN, parse_date
from hyperset_core.features.numbers import (
    FORMATTED_NUMBER_PATTERNS,
    INFINITY_PATTERN,
    OTHER_SEPARATOR,
    PLAIN_NUMBER_PATTERN,
    DecimalSeparator,
    parse_number,
)
from hyperset_core.features.tokens import EMOJI, IDEOGRAPHS, UNSPACED_ALPHABETS
from hyperset_core.options import ColumnType, DateOrder

MIN_TYPE_MATCH_FRACTION = 0.9
# With a smaller majority of numbers, a column is numeric if they look like measurements: they
# have fractions or this many distinct values, and this many for each distinct other cell.
MIN_DISTINCT_MEASUREMENTS = 20
MIN_DISTINCT_NUMBER_RATIO = 4
MIN_MEAN_TEXT_WORDS = 3
SAMPLE_SIZE = 1_000
WORD_SAMPLE_SIZE = 100_000
PARSE_CHUNK_SIZE = 2**14  # cells that are Python strings at once
UNITS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
# Matches once for each word, by its typical length in the scripts that have no spaces.
WORD_COUNT_PATTERN = (
    rf"[{IDEOGRAPHS}]{{1,2}}|[{UNSPACED_ALPHABETS}]{{1,4}}|[{EMOJI}]"
    rf"|[^\s{IDEOGRAPHS}{UNSPACED_ALPHABETS}{EMOJI}]+"
)


def _match_pattern(texts: pa.Array, pattern: str) -> Bools:
    return pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)


def infer_column_type(texts: pa.Array, is_quoted: bool) -> ColumnType:
    """Return the type of a column whose non-missing cells are `texts`.

    `is_quoted` means that the source distinguishes "3" from 3, as JSON does, and has only strings.
    """
    if _is_numeric(texts, is_quoted):
        return ColumnType.NUMERIC
    if _match_pattern(texts, DATE_PATTERN).mean() >= MIN_TYPE_MATCH_FRACTION:
        sample = texts[:SAMPLE_SIZE].to_pylist()
        valid_mask = [any(parse_date(text, order) for order in DateOrder) for text in sample]
        if np.mean(valid_mask) >= MIN_TYPE_MATCH_FRACTION:
            return ColumnType.DATE
    word_counts = pc.count_substring_regex(texts[:WORD_SAMPLE_SIZE], WORD_COUNT_PATTERN)
    mean_word_count = pc.mean(word_counts).as_py()
    distinct_fraction = len(texts.unique()) / len(texts)
    has_sentences = mean_word_count >= MIN_MEAN_TEXT_WORDS and distinct_fraction >= 0.1
    has_distinct_phrases = mean_word_count > 1 and distinct_fraction > 0.5
    return ColumnType.TEXT if has_sentences or has_distinct_phrases else ColumnType.CATEGORICAL


def _is_numeric(texts: pa.Array, is_quoted: bool) -> bool:
    """Return whether `texts` are numbers, apart from invalid cells that reading will reject."""
    number_mask = _match_pattern(
        texts, "|".join([*FORMATTED_NUMBER_PATTERNS.values(), INFINITY_PATTERN])
    )
    if number_mask.mean() <= 0.5:
        return False
    numbers = texts if number_mask.all() else texts.filter(number_mask)
    if is_quoted and _match_pattern(numbers, PLAIN_NUMBER_PATTERN).all():
        return False
    code_mask = _match_pattern(numbers, r"^0\d+$")  # such as 007
    if not code_mask.any() and number_mask.mean() >= MIN_TYPE_MATCH_FRACTION:
        return True
    has_fractions = _match_pattern(numbers, r"[.,]\d*[1-9]").mean() > 0.5
    if code_mask.any() and not (has_fractions and (~code_mask).mean() >= MIN_TYPE_MATCH_FRACTION):
        return False
    distinct_count = len(numbers.unique())
    other_count = len(texts.filter(~number_mask).unique())
    is_measurement = has_fractions or distinct_count >= MIN_DISTINCT_MEASUREMENTS
    return bool(is_measurement) and distinct_count >= MIN_DISTINCT_NUMBER_RATIO * other_count


def infer_decimal_separator(
    texts: pa.Array, option: str | None, delimiter: str | None
) -> DecimalSeparator | None:
    """Return the decimal separator of the whole column `texts`, or None if it is undetermined.

    The separator under which more cells are numbers wins. A tie goes to the caller's `option`,
    and then to the point if `delimiter` is a comma and no amount is in euros.
    """
    has_commas = pc.any(pc.match_substring(texts, ",")).as_py()
    if not has_commas and _match_pattern(texts[:SAMPLE_SIZE], r"^-?\d+\.(?:\d\d?|\d{4,})$").any():
        return "."
    texts = texts.filter(_match_pattern(texts, "[.,]"))
    point_count, comma_count = (
        _match_pattern(texts, FORMATTED_NUMBER_PATTERNS[separator]).sum() for separator in ".,"
    )
    if point_count != comma_count:
        return "." if point_count > comma_count else ","
    if option:
        return "," if option == "," else "."
    if not len(texts) or delimiter == ";" or _match_pattern(texts, r"€|EUR|kr|zł|R\$").any():
        return None
    return "." if delimiter == "," or not has_commas else None


def cast_declared_numbers(column: pa.Array | list[Any]) -> Floats | None:
    """Return `column` as floats if its source declares numbers or durations, and otherwise None.

    A duration is in seconds, and a null is NaN.
    """
    if isinstance(column, list):
        cell_types = set(map(type, column)) - {type(None)}
        if cell_types and all(issubclass(cell_type, timedelta) for cell_type in cell_types):
            return np.array(
                [None if cell is None else cell.total_seconds() for cell in column], float
            )
        with suppress(OverflowError):
            if cell_types <= {int, float, Decimal}:
                return np.array(column, float)
        return None
    if pa.types.is_duration(column.type):
        ticks = column.cast(pa.int64()).to_numpy(zero_copy_only=False)
        return ticks / UNITS_PER_SECOND[column.type.unit]
    type_checks = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
    if any(is_type(column.type) for is_type in type_checks):
        return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return None


def parse_number_column(texts: pa.Array, decimal_separator: str) -> Floats:
    """Return `parse_number` of each of `texts`, with NaN for None.

    Cells that are decimals apart from a currency symbol and digit grouping are cast by Arrow.
    """
    grouping = OTHER_SEPARATOR[decimal_separator]
    digits = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{grouping}]\d{{3}})+)(?:[{decimal_separator}]\d+)?"
    plain_mask = _match_pattern(texts, rf"^(?:[$€£]{digits}|-?{digits}(?: ?€|e[-+]\d\d)?)$")
    plain_texts = pc.utf8_trim(pc.if_else(plain_mask, texts, None), "$€£ ")
    plain_texts = pc.replace_substring(plain_texts, grouping, "")
    if decimal_separator != ".":
        plain_texts = pc.replace_substring(plain_texts, decimal_separator, ".")
    values = plain_texts.cast(pa.float64()).to_numpy(zero_copy_only=False, writable=True)
    formatted_rows = np.flatnonzero(~plain_mask)
    for start in range(0, len(formatted_rows), PARSE_CHUNK_SIZE):
        rows = formatted_rows[start : start + PARSE_CHUNK_SIZE]
        encoded = texts.take(rows).dictionary_encode()
        numbers = [parse_number(text, decimal_separator) for text in encoded.dictionary.to_pylist()]
        values[rows] = np.array(numbers, float)[encoded.indices.to_numpy()]
    return values
