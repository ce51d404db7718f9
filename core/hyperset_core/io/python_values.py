"""Serialization of Python, NumPy and pandas values, so that they are validated as JSON is."""

from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

import numpy as np
from pydantic_core import PydanticSerializationError, to_json

from hyperset_core.errors import InputError


def serialize_json(value: object) -> bytes:
    """Return `value` as JSON, with durations in seconds and `pd.NA` and `NaT` as null."""
    try:
        try:
            return to_json(value, timedelta_mode="float", fallback=_to_builtin)
        except PydanticSerializationError:  # `NaT` is a datetime, so it bypasses `fallback`
            value = replace_pandas_nulls(value)
            return to_json(value, timedelta_mode="float", fallback=_to_builtin)
    except (PydanticSerializationError, TypeError, RecursionError) as error:
        raise InputError(t"Give text, numbers, lists and dicts. {error}") from None


def _to_builtin(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, np.datetime64 | np.timedelta64):  # `tolist` makes nanoseconds an int
        return value.astype(f"{value.dtype.char}8[us]").tolist()
    if type(value).__name__ in ("Interval", "Period"):
        return str(value)
    if type(value).__name__ == "NAType":  # also within a set or an array
        return None
    return value.tolist() if hasattr(value, "tolist") else list(value)


def replace_pandas_nulls(value: Any) -> Any:
    """Return `value` with None for each `pd.NA` and `NaT`, and lists for tuples, recursively."""
    if isinstance(value, Iterator):  # `serialize_json` may have consumed it
        raise TypeError("Convert each iterator to a list.")
    if isinstance(value, Mapping):
        return {key: replace_pandas_nulls(element) for key, element in value.items()}
    if isinstance(value, list | tuple):
        return list(map(replace_pandas_nulls, value))
    return None if type(value).__name__ in ("NAType", "NaTType") else value


def sort_if_set(value: Any) -> Any:
    """Return a set as a sorted list, as its order, and so node indices, would vary by process."""
    return sorted(value, key=str) if isinstance(value, set | frozenset) else value


def convert_decimals(value: Any) -> Any:
    """Return `value` with a number for each `Decimal`, in dicts too, as JSON would make it text."""
    if isinstance(value, Decimal):
        return int(value) if value.is_finite() and value == int(value) else float(value)
    if isinstance(value, dict):
        return {key: convert_decimals(element) for key, element in value.items()}
    return value
