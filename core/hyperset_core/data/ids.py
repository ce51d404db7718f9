"""Validation and normalization of ids and sets of ids, for both files and requests."""

import json
import math
import re
import unicodedata
from datetime import date, datetime, time
from decimal import Decimal
from typing import Annotated, Any, TypedDict

from pydantic import Field, GetPydanticSchema, ValidationError
from pydantic_core import core_schema

from hyperset_core.errors import InputError

MAX_ID_LENGTH = 500
MAX_SET_SIZE = 10_000

POINT_ZERO_PATTERN = r"^-?(?:0|[1-9]\d*)\.0$"
# In a column that also has values such as 1.5, "2.0" is a version string and not the id 2.
FRACTION_PATTERN = r"\d\.(?:[1-9]|0\w)"

_ID_SCHEMA = core_schema.union_schema(
    [
        core_schema.str_schema(
            strict=True, strip_whitespace=True, min_length=1, max_length=MAX_ID_LENGTH
        ),
        core_schema.int_schema(strict=True),
    ],
    mode="left_to_right",
    custom_error_type="id",
    custom_error_message=f"An id should be an integer, or text of 1 to {MAX_ID_LENGTH} characters",
)

RawId = Annotated[str | int, GetPydanticSchema(lambda *_: _ID_SCHEMA)]
RawIds = Annotated[list[RawId], Field(fail_fast=True)]
RawSet = Annotated[RawIds, Field(min_length=1, max_length=MAX_SET_SIZE)]


class Pair(TypedDict):
    left: RawSet
    right: RawSet


def normalize_id(raw_id: str | int) -> str:
    """Return `raw_id` as stripped NFC text: 7 and " 7" become "7", and "007" is unchanged."""
    return unicodedata.normalize("NFC", str(raw_id).strip())


def format_scalar(value: Any) -> str:
    """Return the cell `value` as stripped text. None and NaN become "", and 7.0 becomes "7"."""
    match value:
        case str():
            return value.strip()
        case None:
            return ""
        case bool():
            return str(value).lower()
        case float() | Decimal() if math.isnan(value):
            return ""
        case float() | Decimal() if math.isfinite(value) and value == int(value):
            return str(int(value))
        case datetime() if value.time() == time() and not value.tzinfo:
            return value.date().isoformat()
        case date():
            return value.isoformat()
        case bytes():
            return value.hex()
        case _:
            return str(value)


def strip_point_zero(text: str) -> str:
    """Return `text` without its ".0" suffix if it is an integer written as a float.

    An integer column with missing values is often exported as 7.0, 8.0.
    """
    return text[:-2] if text.endswith(".0") and re.match(POINT_ZERO_PATTERN, text) else text


def validate_id(raw_id: str | int) -> str:
    """Return `raw_id` normalized. Raise `InputError` if it is empty, too long or contains NUL."""
    normalized_id = normalize_id(raw_id)
    if not 0 < len(normalized_id) <= MAX_ID_LENGTH or "\0" in normalized_id:
        raise InputError(
            f"{normalized_id[:40]!r} cannot be stored: use 1 to {MAX_ID_LENGTH} characters, "
            "with no NUL."
        )
    return normalized_id


def is_valid_name(name: str) -> bool:
    """Return whether the hypergraph or model `name` needs no quoting in a URL or a shell."""
    return bool(re.fullmatch(r"\w[\w.-]{0,99}", name))


def check_name(name: str) -> None:
    """Raise `InputError` if the hypergraph or model `name` needs quoting in a URL or a shell."""
    if not is_valid_name(name):
        raise InputError(
            f"{name!r} cannot be a name. Use up to 100 letters, digits, '_', '.' and '-'."
        )


def format_validation_error(error: ValidationError) -> str:
    """Return the location and the message of the first failure in `error`."""
    return format_error_details(get_first_error(error))


def get_first_error(error: ValidationError) -> dict[str, Any]:
    """Return the details of the first failure in `error`.

    There may be millions, so the others are not converted to Python objects.
    """
    errors_json = error.json(include_input=False, include_url=False, include_context=False)
    return json.JSONDecoder().raw_decode(errors_json, 1)[0]


def format_error_details(details: Any) -> str:
    """Return the Pydantic error `details` as text of the form `pairs[3].left: message.`

    The input value is never included, as it may not be serializable to JSON.
    """
    path = "".join(
        f"[{segment}]" if isinstance(segment, int) else f".{segment:.50}"
        for segment in details["loc"]
        if not str(segment).startswith("<")  # a union tag, which is not part of the input
    )
    message = details["msg"].replace(" after validation", "")
    return f"{path.lstrip('.')}: {message}." if path else f"{message}."
