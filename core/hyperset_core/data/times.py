"""Event times, which are stored as text: either all numbers or all dates."""

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np

from hyperset_core.data.ragged import Floats
from hyperset_core.data.schema import FeatureSchema
from hyperset_core.features import dates, numbers
from hyperset_core.options import ColumnType, DateOrder

type ExactTime = Decimal | datetime | None

# Valid for both Python's `re` and Arrow's RE2.
NUMBER_PATTERN = r"^[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?$"
MONTH_PATTERN = r"^(\d{4}-(?:0[1-9]|1[0-2]))$"
FIRST_DAY_OF_MONTH = r"\1-01"  # the replacement for `MONTH_PATTERN`
TIME_TYPE_NOUNS = {ColumnType.NUMERIC: "numbers", ColumnType.DATE: "dates"}
_NUMBER_REGEX = re.compile(NUMBER_PATTERN, re.ASCII)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NAIVE_EPOCH = _EPOCH.replace(tzinfo=None)


def parse_event_times(times: Sequence[str | None]) -> Floats:
    """Return `times` as sortable float64 numbers, with NaN for a missing or unparseable one.

    Dates become seconds since the Unix epoch. If `times` has both numbers and dates, the type with
    fewer distinct values counts as unparseable.
    """
    texts = [text for text in dict.fromkeys(times) if text]
    if not texts:
        return np.full(len(times), np.nan)
    _, values = _parse_distinct_times(texts)
    value_by_text: dict[str | None, float] = dict(zip(texts, values, strict=True))
    return np.array([value_by_text.get(text, math.nan) for text in times], np.float64)


def infer_time_schema(times: Iterable[str | None]) -> FeatureSchema | None:
    """Return the type and date order under which `parse_event_times` reads `times`.

    Returns None if none of `times` is a number or a date.
    """
    texts = [text for text in dict.fromkeys(times) if text]
    time_type, values = _parse_distinct_times(texts)
    if not any(map(math.isfinite, values)):
        return None
    return FeatureSchema(type=time_type, date_order=dates.infer_date_order(texts))


def parse_exact_time(text: str | None, date_order: DateOrder | None) -> ExactTime:
    """Return a value that is equal for all spellings of the time `text`, without rounding.

    Returns None for a missing or unparseable time. A date with no UTC offset is in UTC.
    `date_order` applies to a `text` like 01/02/2024, which an earlier release stored verbatim.
    """
    if not text:
        return None
    if _NUMBER_REGEX.match(text):
        return Decimal(text)
    if value := _parse_date(text, date_order):
        return value if value.tzinfo else value.replace(tzinfo=UTC)
    for decimal_separator in ".,":
        if (number := numbers.parse_number(text, decimal_separator)) is not None:
            return Decimal(repr(number))
    return None


def parse_iso_date(text: str) -> datetime:
    """Return `text`, which is in ISO 8601 format, or raise `ValueError`.

    This is the format that an import stores, and it parses several times as fast as any other.
    """
    if text[7:8] != "-":  # `fromisoformat` also accepts the number 20190331
        raise ValueError(f"Expected text that starts with YYYY-MM-DD, got {text!r}.")
    return datetime.fromisoformat(text)


def _parse_distinct_times(texts: list[str]) -> tuple[ColumnType, list[float]]:
    """Return the more frequent type of `texts`, and their values under it, with NaN for others."""
    with suppress(ValueError):
        return ColumnType.DATE, list(map(_to_seconds, map(parse_iso_date, texts)))
    values = list(map(_parse_number, texts))
    number_count = sum(map(math.isfinite, values))
    if number_count < len(texts):
        order = dates.infer_date_order(texts)
        timestamps = [_to_seconds(_parse_date(text, order)) for text in texts]
        if sum(map(math.isfinite, timestamps)) > number_count:
            return ColumnType.DATE, timestamps
    return ColumnType.NUMERIC, values


def _parse_date(text: str, date_order: DateOrder | None) -> datetime | None:
    """Return `text` as a date, or None if it is not one. A month like 2024-03 is its first day."""
    return dates.parse_unambiguous_date(re.sub(MONTH_PATTERN, FIRST_DAY_OF_MONTH, text), date_order)


def _parse_number(text: str) -> float:
    """Return `text` as a finite number, or NaN if it is not one."""
    value = float(text) if _NUMBER_REGEX.match(text) else math.nan
    return value if math.isfinite(value) else math.nan


def _to_seconds(value: datetime | None) -> float:
    """Return `value` in seconds since the Unix epoch, or NaN for None. A naive one is in UTC."""
    if value is None:
        return math.nan
    return (value - (_EPOCH if value.tzinfo else _NAIVE_EPOCH)).total_seconds()
