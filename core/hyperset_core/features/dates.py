"""Parsing of formatted dates, and their encoding as numeric features."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, time, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo

from hyperset_core.data.schema import TableSchema
from hyperset_core.options import ColumnType, DateOrder

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_DATE_FORMATS = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",
    r"\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d",
    rf"{_DAY}[-./ ]*{_MONTH}[-./, ]*\d\d(?:\d\d)?|{_MONTH}\.? {_DAY},? \d{{4}}",
)
_DATE = "|".join(_DATE_FORMATS)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_TIME = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]m|z|utc|gmt|[-+]\d\d(?::?\d\d)?)?"
# Valid for both Python's `re` and Arrow's RE2.
DATE_PATTERN = rf"(?i)^{_WEEKDAY}({_DATE})(?:(?:t|,? +)({_TIME}))?(?:\[[\w/]+\])?$"
_DATE_REGEX = re.compile(DATE_PATTERN, re.ASCII)
_ORDERED_DATE_REGEX = re.compile(rf"(?i){_WEEKDAY}(\d\d?[-/]\d\d?[-/]\d+)", re.ASCII)
DATE_FEATURE_COUNT = 5
# For each result of `encode_date`, the days of data in which its values complete one period.
DATE_FEATURE_PERIODS = 0, 6, 6, 364, 364
DEFAULT_TIME_ZONE = "UTC"  # of a new model's date column whose values had none
_SECONDS_PER_DAY = 86_400
_MAX_TWO_DIGIT_YEAR = 2049  # as in Excel, 50 means 1950


def parse_date(text: str, order: DateOrder) -> datetime | None:
    """Return `text` as a datetime, or None if it is not a valid date.

    `order` applies only to formats like 1/2/2024. With dots, the day is always first.
    """
    match = _DATE_REGEX.match(text)
    if not match:
        return None
    with suppress(ValueError):
        if text[4] == "-":
            return datetime.fromisoformat(text)
    calendar_date = _parse_calendar_date(match[1], order)
    time_of_day = _parse_time(match[2] or "0:00")
    return datetime.combine(calendar_date, time_of_day) if calendar_date and time_of_day else None


def depends_on_order(text: str) -> bool:
    """Return whether the date `text` starts with a day and a month in either order."""
    return bool(_ORDERED_DATE_REGEX.match(text))


def parse_unambiguous_date(text: str, order: DateOrder | None) -> datetime | None:
    """Return `text` as a datetime, or None if it is invalid, or ambiguous without an `order`."""
    if order or not depends_on_order(text):
        return parse_date(text, order or DateOrder.DMY)
    candidates = {parse_date(text, candidate) for candidate in DateOrder} - {None}
    return candidates.pop() if len(candidates) == 1 else None


def infer_date_order(texts: Iterable[str]) -> DateOrder | None:
    """Return the order under which more of `texts` are valid dates, or None for a tie."""
    ordered_texts = {match[1] for match in map(_ORDERED_DATE_REGEX.match, texts) if match}
    day_first_count, month_first_count = (
        sum(1 for text in ordered_texts if parse_date(text, order))
        for order in (DateOrder.DMY, DateOrder.MDY)
    )
    if day_first_count == month_first_count:
        return None
    return DateOrder.DMY if day_first_count > month_first_count else DateOrder.MDY


def infer_time_zone(values: Iterable[datetime | None]) -> str | None:
    """Return the most frequent UTC offset of `values`, like +02:00, or None if all are naive."""
    counts = Counter(value.tzinfo for value in values if value and value.tzinfo)
    return time(tzinfo=counts.most_common(1)[0][0]).strftime("%:z") if counts else None


def set_default_time_zones(schema: TableSchema) -> None:
    """Give each date column of `schema` a time zone, so that equal instants encode equally."""
    for feature in schema.features.values():
        if feature.type == ColumnType.DATE and not feature.time_zone:
            feature.time_zone = DEFAULT_TIME_ZONE


@lru_cache(2**8)
def load_time_zone(name: str) -> tzinfo:
    """Return the time zone `name`, which is an IANA name or a UTC offset like +02:00."""
    if name == DEFAULT_TIME_ZONE:  # which needs no time zone database
        return UTC
    return (time.strptime(name, "%z").tzinfo or UTC) if name[0] in "+-" else ZoneInfo(name)


def to_timestamp(value: datetime) -> float:
    """Return `value` in seconds since the Unix epoch. A naive datetime is read as UTC."""
    return value.replace(tzinfo=value.tzinfo or UTC).timestamp()


def encode_date(value: datetime, time_zone: str | None = None) -> tuple[float, ...]:
    """Return the days since the epoch, then the sine and cosine of the week and year phases.

    The phases are those in `time_zone`, of which a naive `value` is a local time. With None, as
    in a bundle that has no time zone, they are those at the UTC offset of `value`.
    """
    if time_zone:
        zone = load_time_zone(time_zone)
        with suppress(OverflowError):  # within a day of `datetime.min` or `datetime.max`
            value = value.astimezone(zone) if value.tzinfo else value.replace(tzinfo=zone)
    day_fraction = (value.hour + value.minute / 60) / 24
    week_angle = math.tau * ((value.weekday() + day_fraction) / 7)
    year_angle = math.tau * ((value.timetuple().tm_yday - 1 + day_fraction) / 365.25)
    return (
        to_timestamp(value) / _SECONDS_PER_DAY,
        math.sin(week_angle),
        math.cos(week_angle),
        math.sin(year_angle),
        math.cos(year_angle),
    )


@lru_cache(2**16)
def _parse_calendar_date(text: str, order: DateOrder) -> date | None:
    fields = re.findall(rf"(?i)\d+|{_MONTH}", text)
    normalized_text = " ".join(field[:3] if field.isalpha() else field for field in fields)
    day_and_month = "%d %m" if order == DateOrder.DMY or "." in text else "%m %d"
    numeric_formats = "%Y %m %d", f"{day_and_month} %Y", f"{day_and_month} %y"
    for date_format in (*numeric_formats, "%d %b %Y", "%d %b %y", "%b %d %Y"):
        with suppress(ValueError):
            parsed_date = date.strptime(normalized_text, date_format)
            if "%y" in date_format and parsed_date.year > _MAX_TWO_DIGIT_YEAR:
                return parsed_date.replace(parsed_date.year - 100)
            return parsed_date
    return None


@lru_cache(2**17)
def _parse_time(text: str) -> time | None:
    text = re.sub("UTC|GMT", "Z", text.upper().replace(" ", ""))
    with suppress(ValueError):
        if text.endswith("M"):
            return time.strptime(text, "%I:%M:%S%p" if text.count(":") > 1 else "%I:%M%p")
        return time.fromisoformat(text if text[2] == ":" else f"0{text}")
    return None
