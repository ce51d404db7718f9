"""Reading the `time` column of pairs, which has either numbers or dates."""

from contextlib import suppress

import numpy as np
import pyarrow.compute as pc

from hyperset_core.data.ids import format_scalar
from hyperset_core.data.ragged import Ints
from hyperset_core.data.schema import FeatureSchema
from hyperset_core.data.times import (
    FIRST_DAY_OF_MONTH,
    MONTH_PATTERN,
    NUMBER_PATTERN,
    TIME_TYPE_NOUNS,
    parse_iso_date,
)
from hyperset_core.errors import Option
from hyperset_core.features import dates, numbers
from hyperset_core.io.arrow_utils import (
    TextArray,
    decode_dictionary,
    encode_dictionary,
    mask_in_values,
    mask_nonempty,
    match_regex,
)
from hyperset_core.io.feature_columns import ColumnParser, read_number_column
from hyperset_core.io.id_columns import read_ids
from hyperset_core.io.readers import RowBatch
from hyperset_core.io.table import InputTable
from hyperset_core.options import ColumnType

INTEGER_PATTERN = r"^[-+]?\d{1,30}$"
IGNORE_HINT = t"import a file with {Option('ignore', 'time')}"


def read_times(table: InputTable, batch: RowBatch) -> list[str | None]:
    """Return the `time` column of `batch` as plain numbers or ISO 8601 dates, with None if missing.

    Applies and completes the table's `schema.time`. Raises `InputError` for any other value.
    """
    if table.find_column_index("time") is None:
        return [None] * len(batch)
    texts = read_ids(table, batch, "time")
    texts = pc.if_else(mask_in_values(pc.ascii_lower(texts), numbers.MISSING_TOKENS), "", texts)
    if not mask_nonempty(texts).any():
        return [None] * len(batch)
    texts = pc.replace_substring_regex(texts, MONTH_PATTERN, FIRST_DAY_OF_MONTH)
    schema = table.source.schema.time = table.source.schema.time or FeatureSchema()
    schema.type = _check_time_type(table, texts, batch.line_numbers, schema.type)
    if schema.type == ColumnType.NUMERIC:
        return _read_numbers(table, texts, batch)
    parser = ColumnParser(table, "time", schema, IGNORE_HINT, infers_formats=True)
    return _read_dates(parser, texts, batch.line_numbers)


def _check_time_type(
    table: InputTable, texts: TextArray, line_numbers: Ints, stored_type: ColumnType | None
) -> ColumnType:
    """Return `stored_type`, or else the more frequent type. Reject `texts` of any other type."""
    number_mask = match_regex(texts, numbers.PLAIN_NUMBER_PATTERN)
    date_mask = match_regex(texts, dates.DATE_PATTERN)
    table.reject_invalid_rows(
        line_numbers,
        mask_nonempty(texts) & ~number_mask & ~date_mask,
        lambda row: (
            t"time must be a number or a date like 2019-03-31, got {texts[row].as_py()[:40]!r}. "
            t"Correct it, or {IGNORE_HINT}."
        ),
    )
    time_type = stored_type
    if not time_type:
        time_type = ColumnType.DATE if date_mask.sum() > number_mask.sum() else ColumnType.NUMERIC
    other_times = "earlier times" if stored_type else "other times"
    table.reject_invalid_rows(
        line_numbers,
        number_mask if time_type == ColumnType.DATE else date_mask,
        lambda row: (
            f"time is {texts[row].as_py()!r}, but the {other_times} are "
            f"{TIME_TYPE_NOUNS[time_type]}. Write all times as numbers, or all as dates."
        ),
    )
    return time_type


def _read_dates(parser: ColumnParser, texts: TextArray, line_numbers: Ints) -> list[str | None]:
    """Return the dates `texts` in ISO 8601 format, each with its own UTC offset, if any."""
    distinct_texts, codes = encode_dictionary(texts)
    with suppress(ValueError):  # ISO dates need no date order
        times = [format_scalar(parse_iso_date(text)) if text else None for text in distinct_texts]
        return decode_dictionary(times, codes)
    times = parser.parse_dates(texts, line_numbers)
    parser.schema.time_zone = None  # a time with no UTC offset is always in UTC
    return times


def _read_numbers(table: InputTable, texts: TextArray, batch: RowBatch) -> list[str | None]:
    """Return the numbers `texts` without digit grouping and with decimal points.

    A text that is already in that format is retained, as a float would round a nanosecond count.
    """
    distinct_texts, codes = encode_dictionary(texts)
    times = decode_dictionary([text or None for text in distinct_texts], codes)
    is_present = mask_nonempty(texts)
    if match_regex(texts, INTEGER_PATTERN)[is_present].all():
        return times
    # The schema keeps no decimal separator, as an export has times as text with decimal points.
    column = table.get_column(batch, "time")
    values = read_number_column(table, "time", column, batch.line_numbers, IGNORE_HINT)
    plain_texts = pc.if_else(match_regex(texts, NUMBER_PATTERN), texts, "nan")
    is_plain = plain_texts.cast("float64").to_numpy() == values
    for row in np.flatnonzero(is_present & ~is_plain).tolist():
        times[row] = format_scalar(float(values[row]))
    return times
