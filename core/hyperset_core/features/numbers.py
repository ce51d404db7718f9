"""Parsing of formatted numbers: 1,234.5 or 1.234,5; $18.00; 7.5%; and (980) or 980- for −980.

The public patterns are valid for both Python's `re` and Arrow's RE2, which classifies a column.
"""

import re
from datetime import timedelta
from typing import Literal

from pydantic_core import SchemaValidator, ValidationError, core_schema

type DecimalSeparator = Literal[".", ","]

SQL_DUMP_NULL = "\\N"  # as database dumps write it
MISSING_TOKENS = {
    "",
    "na",
    "n/a",
    "#n/a",
    "nan",
    "nat",
    "null",
    "none",
    "-",
    "?",
    SQL_DUMP_NULL.lower(),
}
MISSING_TOKENS |= {"#div/0!", "#value!", "#num!", "#ref!"}  # spreadsheet formula errors

CURRENCY_PATTERN = r"[A-Z]{0,2}\$|[€£¥₹₩₽₺₪]"
CURRENCY_PATTERN += "|USD|EUR|GBP|JPY|CHF|CAD|AUD|CNY|INR|SEK|NOK|DKK|PLN|CZK|BRL|MXN|NZD|kr|zł"
DECIMAL_COMMA_CURRENCIES = ("€", "EUR", "kr", "zł", "R$")
_CURRENCY_SYNONYMS = (("$", "US$", "USD"), ("€", "EUR"), ("£", "GBP"))
INFINITY_PATTERN = r"(?i:^[-+−]?(?:inf|infinity|∞)$)"
OTHER_SEPARATOR: dict[str, DecimalSeparator] = {".": ",", ",": "."}
# A number whose value depends on the decimal separator, such as 1,250 or €1.250.
AMBIGUOUS_NUMBER_PATTERN = r"^[^0-9.,]*[1-9]\d{0,2}[.,]\d{3}(?:[eE][-+]?\d+)?[^0-9.,]*$"
_CURRENCY_REGEX = re.compile(CURRENCY_PATTERN)
_NEGATIVE_REGEX = re.compile(r"[^0-9]*[-−(]")
# Only the formats that are certainly a fixed duration: not 12:30:00, "5 days" or P1M.
_DURATION_REGEX = re.compile(r"-?P(?:\d+D|(?:\d+D)?T[\d.HMS]+[HMS])|\d+ days?,? \d+:\d\d:[\d.]+")
_DURATION_VALIDATOR = SchemaValidator(core_schema.timedelta_schema())
_SPACES = " \u00a0\u202f"
# The possible thousands separators for each decimal separator.
_THOUSANDS_SEPARATORS = {".": f",'\u2019{_SPACES}", ",": f".'\u2019{_SPACES}"}


def _build_unsigned_pattern(decimal_separator: str) -> str:
    """Return the pattern of an unsigned number, with optional digit grouping and exponent."""
    lakh_groups = r"(?:,\d\d)*" if decimal_separator == "." else ""  # as in India's 12,34,567
    separators = _THOUSANDS_SEPARATORS[decimal_separator]
    grouped = rf"[1-9]\d{{0,2}}{lakh_groups}(?:[{separators}]\d{{3}})+"
    mantissa = rf"(?:\d+|{grouped})(?:[{decimal_separator}]\d*)?|[{decimal_separator}]\d+"
    return rf"(?:{mantissa})(?:[eE][-+]?\d+)?"


def _build_formatted_pattern(decimal_separator: str) -> str:
    """Return the pattern of a number with an optional sign, currency, percent or parentheses."""
    number = _build_unsigned_pattern(decimal_separator)
    sign = "[-+−]?"
    spaces = f"[{_SPACES}]*"
    prefix = f"(?:{CURRENCY_PATTERN}){spaces}"
    suffix = f"{spaces}(?:{CURRENCY_PATTERN}|%)"
    amount = f"{prefix}{number}|{number}(?:{suffix})?"
    parenthesized = rf"\((?:{amount})\)|{prefix}\({number}\)|\({number}\){suffix}"
    zero = f"{prefix}-|-{spaces}(?:{CURRENCY_PATTERN})"  # as accounting formats write it
    return f"^(?:{sign}(?:{amount})|{prefix}{sign}{number}|{number}-|{parenthesized}|{zero})$"


PLAIN_NUMBER_PATTERN = f"^[-+−]?(?:{_build_unsigned_pattern('.')}|{_build_unsigned_pattern(',')})$"
FORMATTED_NUMBER_PATTERNS = {
    decimal_separator: _build_formatted_pattern(decimal_separator)
    for decimal_separator in _THOUSANDS_SEPARATORS
}
_NUMBER_REGEXES = {
    decimal_separator: re.compile(pattern, re.ASCII)
    for decimal_separator, pattern in FORMATTED_NUMBER_PATTERNS.items()
}
_MAGNITUDE_REGEX = re.compile(r"[0-9.,](?:.*[0-9])?")
_PLAIN_DIGIT_TABLES = {
    decimal_separator: str.maketrans(decimal_separator, ".", separators)
    for decimal_separator, separators in _THOUSANDS_SEPARATORS.items()
}


def parse_number(text: str, decimal_separator: str = ".") -> float | None:
    """Return the value of `text`, or None if it is not a number.

    A percentage is divided by 100, and a duration is in seconds.
    """
    if not _NUMBER_REGEXES[decimal_separator].match(text):
        return _parse_duration(text)
    digits = _MAGNITUDE_REGEX.search(text)
    if not digits:
        return 0.0
    magnitude = float(digits[0].translate(_PLAIN_DIGIT_TABLES[decimal_separator]))
    value = -magnitude if text[-1] == "-" or _NEGATIVE_REGEX.match(text) else magnitude
    return value / 100 if "%" in text else value


def _parse_duration(text: str) -> float | None:
    """Return the seconds of `text`, such as PT5M or 0 days 00:04:00, or None if it is invalid."""
    if not _DURATION_REGEX.fullmatch(text):
        return None
    try:
        duration: timedelta = _DURATION_VALIDATOR.validate_python(text)
    except ValidationError:
        return None
    return duration.total_seconds()


def get_currency_synonyms(currency: str) -> tuple[str, ...]:
    """Return the symbols and codes that denote `currency`, including itself."""
    return next((synonyms for synonyms in _CURRENCY_SYNONYMS if currency in synonyms), (currency,))


def build_currency_pattern(currency: str) -> str:
    """Return the pattern that finds `currency`, or a synonym of it, in an amount."""
    return f"(?:^|[^A-Z])(?:{'|'.join(map(re.escape, get_currency_synonyms(currency)))})"


def find_currency(text: str) -> str | None:
    """Return the currency symbol or code in the number `text`, if it has one."""
    match = _CURRENCY_REGEX.search(text)
    return match[0] if match else None


def infer_ambiguous_separator(text: str, delimiter: str | None = None) -> DecimalSeparator | None:
    """Return "." if convention settles `text`, a match of `AMBIGUOUS_NUMBER_PATTERN`, or None.

    A point is decimal, except with a currency or a file `delimiter` of a decimal-comma locale.
    A comma separates thousands only with a currency of a decimal-point locale.
    """
    currency = get_currency_synonyms(find_currency(text) or "")[0]
    if delimiter == ";" or currency in DECIMAL_COMMA_CURRENCIES:
        return None
    return "." if "." in text or currency in ("$", "£", "¥", "₹") else None
