"""Validation and conversion of raw feature values, from files and requests."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Annotated, Any, TypedDict

import numpy as np
from numpy.typing import NDArray
from pydantic import Discriminator, Field, StrictInt, StrictStr, Tag, TypeAdapter, ValidationError
from pydantic_core import to_json

from hyperset_core.data.hypergraph import Feature, Vector
from hyperset_core.data.ids import (
    MAX_SET_SIZE,
    format_error_details,
    format_scalar,
    get_first_error,
    validate_id,
)
from hyperset_core.errors import InputError, Option
from hyperset_core.io.list_cells import MAX_EXACT_INTEGER

MAX_DIM = 2**20
MAX_VALUE = 1e30
VECTOR_START_PATTERN = r'^(?:\[\s*[-\d.]|\{\s*"(?:dim|indices|values)")'

FiniteFloat = Annotated[float, Field(strict=True, allow_inf_nan=False)]
FiniteFloats = Annotated[list[FiniteFloat], Field(max_length=MAX_DIM, fail_fast=True)]
VectorIndex = Annotated[int, Field(strict=True, ge=0, lt=MAX_DIM)]


class SparseVector(TypedDict):
    dim: Annotated[int, Field(strict=True, ge=1, le=MAX_DIM)]
    indices: Annotated[list[VectorIndex], Field(fail_fast=True)]
    values: FiniteFloats


def _get_union_tag(raw: Any) -> str:
    tags = {dict: "sparse", str: "text", bool: "flag", int: "integer", float: "number"}
    return f"<{tags.get(type(raw), 'dense')}>"


def _is_id_list(raw: Any) -> bool:
    """Return whether `raw` is a list of strings and integers that floats cannot represent.

    Any other list is validated as a vector, and is converted to ids in a group column.
    """
    if type(raw) is not list or not raw or type(raw[0]) not in (str, int):
        return False
    element_types = set(map(type, raw))
    if element_types == {int}:
        return max(raw) >= MAX_EXACT_INTEGER or min(raw) <= -MAX_EXACT_INTEGER
    return element_types <= {str, int}


def _get_feature_tag(raw: Any) -> str:
    return "<ids>" if _is_id_list(raw) else _get_union_tag(raw)


RawGroupIds = Annotated[
    list[StrictStr | StrictInt],
    Field(max_length=MAX_SET_SIZE, description="The ids of a group column."),
    Tag("<ids>"),
]
RawDenseVector = Annotated[FiniteFloats, Tag("<dense>")]
RawSparseVector = Annotated[SparseVector, Tag("<sparse>")]
RawVector = Annotated[RawDenseVector | RawSparseVector, Discriminator(_get_union_tag)]
RawFeature = Annotated[
    RawDenseVector
    | RawSparseVector
    | RawGroupIds
    | Annotated[str, Tag("<text>")]
    | Annotated[bool, Tag("<flag>")]
    | Annotated[int, Tag("<integer>")]
    | Annotated[FiniteFloat, Tag("<number>")],
    Discriminator(_get_feature_tag),
]
RawFeatures = Annotated[dict[str, RawFeature | None], Field(fail_fast=True)]
_VECTOR_ADAPTER = TypeAdapter[Any](RawVector)


def to_features(
    features: RawFeatures | None, group_columns: Collection[str] = ()
) -> dict[str, Feature]:
    """Return `features` with normalized names and values, omitting null and blank ones.

    A list becomes a JSON array of ids in one of `group_columns`, and a vector in any other.
    """
    normalized: dict[str, Feature] = {}
    for key, raw in (features or {}).items():
        try:
            name = validate_id(key)
        except InputError as error:
            raise InputError(t"features: The name {error}") from None
        if isinstance(raw, list) and (name in group_columns or name.lower() in group_columns):
            normalized[name] = to_json(list(map(format_scalar, raw))).decode()
        elif isinstance(raw, list | dict):
            normalized[name] = _to_request_vector(raw, name)
        elif isinstance(raw, str | bool):
            text = raw.strip() if isinstance(raw, str) else str(raw).lower()
            if text:
                normalized[name] = text
        elif isinstance(raw, int | float | Vector):
            normalized[name] = raw
    return normalized


def _to_request_vector(raw: Any, name: str) -> Vector:
    """Return `to_vector(raw, name)`, where `raw` may have been validated as a list of ids."""
    if _is_id_list(raw):
        if str in map(type, raw):
            raise InputError(
                f"features.{name}: A list should contain numbers, as this is not a group column."
            )
        to_number(max(map(abs, raw)), name)
    return to_vector(raw, name)


def to_number(value: float, name: str) -> float:
    """Return `value` as a float. Raise `InputError` for the feature `name` if out of range."""
    if not abs(value) <= MAX_VALUE:  # also rejects NaN
        raise InputError(f"features.{name}: Values should be within ±{MAX_VALUE:g}.")
    return float(value)


def to_vector(raw: Sequence[float] | NDArray[Any] | SparseVector, name: str) -> Vector:
    """Return the feature `name` in canonical form: dense if `raw` has no zero, and else sparse."""
    values = np.array(raw["values"] if isinstance(raw, dict) else raw, float)
    indices = None
    if isinstance(raw, dict):
        dim = raw["dim"]
        raw_indices = raw["indices"]
        sorted_indices = sorted(set(raw_indices))
        has_index_per_value = len(sorted_indices) == len(raw_indices) == len(values)
        if not has_index_per_value or (sorted_indices and sorted_indices[-1] >= dim):
            raise InputError(
                f"features.{name}: Give distinct indices from 0 to {dim - 1}, one a value."
            )
        indices = np.array(sorted_indices, np.int32)
        if sorted_indices != raw_indices:
            values = values[np.argsort(raw_indices)]
    else:
        dim = len(raw)
    if not dim:
        raise InputError(f"features.{name}: The vector is empty. Use null where there is none.")
    if not np.vdot(values, values) <= MAX_VALUE:  # a faster first check than the maximum
        to_number(abs(values).max(), name)
    values = values.astype(np.float32)
    if np.count_nonzero(values) < len(values):
        nonzero_indices = values.nonzero()[0]
        indices = nonzero_indices.astype(np.int32) if indices is None else indices[nonzero_indices]
        values = values[nonzero_indices]
    return Vector(dim, None if len(values) == dim else indices, values)


def parse_vector_cell(cell: Any, name: str, parses_text: bool) -> Any:
    """Return `cell` as the vector `name`, a list of strings as one text, and others unchanged.

    With `parses_text`, a string may hold a vector as JSON or NumPy writes it, and `[]` is missing.
    """
    if isinstance(cell, list) and cell and all(isinstance(word, str) for word in cell):
        return " ".join(cell)
    if parses_text and cell == []:
        return None
    if parses_text and isinstance(cell, str) and re.match(VECTOR_START_PATTERN, cell.strip()):
        text = cell.strip()
        if text.endswith("]") and " ... " in text:
            raise InputError(
                t"{name} was cut short when it was saved. Use Parquet or {Option('vectors')}."
            )
        with suppress(ValueError):  # it is text that starts with a bracket
            if text.startswith("{"):
                cell = _VECTOR_ADAPTER.validate_json(text)
            else:
                cell = list(map(float, text[1:].removesuffix("]").replace(",", " ").split()))
    if not isinstance(cell, list | dict):
        return cell
    try:
        return to_vector(_VECTOR_ADAPTER.validate_python(cell), name)
    except ValidationError as error:
        details = get_first_error(error)
        location = ["features", name, *details["loc"]]
        raise InputError(format_error_details(details | {"loc": location})) from None


def to_raw_feature(feature: Feature) -> Any:
    """Return `feature` as a JSON value. A vector is dense unless over 3/4 of it is zeros."""
    if not isinstance(feature, Vector):
        return feature
    values = list(map(float, feature.values.astype(str)))  # the shortest digits that round-trip
    if 4 * len(values) < feature.dim:
        return {"dim": feature.dim, "indices": feature.column_indices.tolist(), "values": values}
    dense = np.zeros(feature.dim)
    dense[feature.column_indices] = values
    return dense.tolist()
