"""Parsing of the values of numeric and date columns, and their training range."""

import re

import numpy as np

from hyperset_core.data.hypergraph import Feature, Vector
from hyperset_core.data.ragged import Arrays
from hyperset_core.data.schema import FeatureSchema
from hyperset_core.errors import InputError
from hyperset_core.features.dates import encode_date, parse_unambiguous_date
from hyperset_core.features.numbers import (
    AMBIGUOUS_NUMBER_PATTERN,
    DECIMAL_COMMA_CURRENCIES,
    MISSING_TOKENS,
    OTHER_SEPARATOR,
    find_currency,
    get_currency_synonyms,
    infer_ambiguous_separator,
    parse_number,
)
from hyperset_core.features.vectors import MAX_VALUE, to_number
from hyperset_core.options import ColumnType

# A number is far outside the training range if it is beyond it by more than the range's width. In
# a bundle that has no ranges, it is this many spreads from the center.
MAX_SPREADS_FROM_CENTER = 20
BOOLEAN_NUMBERS = {"true": 1.0, "false": 0.0}


def parse_numeric_feature(value: Feature, schema: FeatureSchema, name: str) -> tuple[float, ...]:
    """Return the numbers that encode `value` under `schema`, or `()` if it is missing.

    Raise `InputError`, naming the feature `name`, if `value` is invalid or ambiguous.
    """
    if isinstance(value, str) and value.lower() in MISSING_TOKENS:
        return ()
    if schema.type == ColumnType.DATE:
        parsed_date = parse_unambiguous_date(str(value), schema.date_order)
        if not parsed_date:
            raise InputError(f"features.{name}: Should be a date like 2019-03-31.")
        return encode_date(parsed_date, schema.time_zone)
    number = _parse_number_text(value, schema, name) if isinstance(value, str) else value
    if number is None or isinstance(number, Vector):
        raise InputError(f"features.{name}: Should be a number.")
    return (to_number(number, name),)


def _parse_number_text(text: str, schema: FeatureSchema, name: str) -> float | None:
    """Return the number `text` of the feature `name`, or None if it is invalid or ambiguous."""
    if text.lower() in BOOLEAN_NUMBERS:
        return BOOLEAN_NUMBERS[text.lower()]
    separator = schema.decimal_separator
    currency = find_currency(text)
    if re.match(AMBIGUOUS_NUMBER_PATTERN, text):
        if not (separator or infer_ambiguous_separator(text)):
            return None
        may_have_decimal_point = separator == "," and not schema.has_digit_grouping and "." in text
        if may_have_decimal_point and currency not in DECIMAL_COMMA_CURRENCIES:
            raise InputError(
                f"features.{name}: {text:.40} is ambiguous. Send a number, not a string."
            )
    number = parse_number(text, separator or ".")
    if number is None:
        number = parse_number(text, OTHER_SEPARATOR[separator or "."])
    if schema.currency and currency and currency not in get_currency_synonyms(schema.currency):
        raise InputError(f"features.{name}: Should be a number, or an amount in {schema.currency}.")
    return number


def compute_numeric_bounds(arrays: Arrays) -> list[list[float]]:
    """Return, for each of `FeatureRow.numbers`, the bounds beyond which it is out of range.

    A client can find a bound by bisection. So that it discloses no training value, it is rounded
    outward to a multiple of the largest power of two that does not exceed the margin.
    """
    if "numeric_minimums" in arrays:
        minimums = arrays["numeric_minimums"]
        maximums = arrays["numeric_maximums"]
        # A constant column has no width, so its magnitude is used.
        widths = np.where(minimums < maximums, maximums - minimums, abs(maximums))
        margins = np.maximum(widths, arrays["numeric_spreads"])
    else:
        minimums = maximums = arrays["numeric_centres"]
        margins = MAX_SPREADS_FROM_CENTER * arrays["numeric_spreads"]
    steps = np.exp2(np.floor(np.log2(np.minimum(margins, MAX_VALUE))))  # a margin may be infinite
    lower_bounds = np.floor((minimums - margins) / steps) * steps
    upper_bounds = np.ceil((maximums + margins) / steps) * steps
    return np.column_stack([lower_bounds, upper_bounds]).tolist()
