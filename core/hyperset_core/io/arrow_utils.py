"""Normalization of Arrow columns, and vectorized operations on columns of text."""

import base64
import re
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hyperset_core.data.ids import format_scalar
from hyperset_core.data.ragged import Bools, Ints, compute_offsets
from hyperset_core.errors import InputError

TEXT_TYPE = pa.large_string()
MAX_EXACT_FLOAT = 1e15  # a spreadsheet keeps 15 digits

# A spreadsheet evaluates such a cell as a formula, unless it is escaped with an apostrophe.
FORMULA_PATTERN = r"^'*[-=+@\t\r]"
SIGNED_NUMBER_PATTERN = r"^'*[-+]?[\d.,]+(?:[eE][-+]?\d+)?$"  # needs no escape
_CONTROL_BYTE_PATTERN = r"[\x00-\x08\x0b\x0c\x0e-\x1f]"

type TextArray = Any  # an Arrow array of TEXT_TYPE, with "" for an empty cell
type Column = TextArray | list[Any]  # any Arrow array, or the values of a source with mixed types


class DictionaryEncoding(NamedTuple):
    values: list[str]  # in order of first occurrence
    codes: Ints


def normalize_arrow_column(column: Any) -> Any:
    """Return the array or chunked array `column` as one array that every kernel accepts.

    View, binary and extension types become plain types, and null lists become empty. The result
    is a copy, as `is_ascii` and others scan whole buffers, which a slice shares with its parent.
    """
    chunks = getattr(column, "chunks", [column]) or [pa.nulls(0, column.type)]
    return pa.concat_arrays(list(map(_normalize_array, chunks)))


def _normalize_array(array: Any) -> Any:
    match array:
        case pa.ExtensionArray():
            return _unwrap_extension_array(array)
        case pa.DictionaryArray() if array.dictionary.null_count:  # which cannot be concatenated
            return _normalize_array(array.dictionary).take(array.indices).dictionary_encode()
        case pa.DictionaryArray():
            indices = array.indices.cast(pa.int32())
            values = _normalize_array(array.dictionary)
            return pa.DictionaryArray.from_arrays(indices, values, ordered=array.type.ordered)
        case pa.RunEndEncodedArray():
            return _normalize_array(pc.run_end_decode(array))
        case pa.StringViewArray():
            return array.cast(TEXT_TYPE)
        case pa.StructArray() if array.type.num_fields:
            fields = list(map(_normalize_array, array.flatten()))
            return pa.StructArray.from_arrays(fields, array.type.names, mask=array.is_null())
        case pa.MapArray() if "_view" in str(array.type):
            return _normalize_array(array.cast(pa.list_(array.type.field(0))))
        case _ if hasattr(array.type, "value_field"):  # any list type
            # A null slot may span values, which `flatten` skips and the offsets count.
            offsets = compute_offsets(pc.list_value_length(array).fill_null(0).to_numpy())
            values = _normalize_array(array.flatten())
            return pa.ListArray.from_arrays(offsets, values, mask=array.is_null())
        case _ if "binary" in str(array.type) and not array.type.num_fields:
            return _decode_binary_array(array.cast(pa.large_binary()))
    return array


def _unwrap_extension_array(array: Any) -> Any:
    """Return intervals, periods and UUIDs as the text of their CSV, and others as their storage."""
    name = array.type.extension_name
    if name == "arrow.bool8":
        return array.storage.cast(pa.bool_())
    if name not in ("pandas.interval", "pandas.period", "arrow.uuid"):
        return _normalize_array(array.storage)
    values = array.to_pylist() if name == "arrow.uuid" else array.to_pandas()
    return pa.array(list(map(str, values)), TEXT_TYPE, mask=to_numpy_array(array.is_null()))


def _decode_binary_array(array: Any) -> Any:
    if not pc.any(pc.match_substring_regex(array, _CONTROL_BYTE_PATTERN)).as_py():
        with suppress(pa.ArrowInvalid):
            return array.cast(TEXT_TYPE)
    values = [None if value is None else decode_bytes(value) for value in array.to_pylist()]
    if len(set(values)) < len(array.unique()):
        raise InputError("Two binary values decode to one text. Convert the column to text.")
    return pa.array(values, TEXT_TYPE)


def decode_bytes(value: bytes) -> str:
    """Return `value` decoded as UTF-8, or in hexadecimal if it is not text, such as a digest."""
    with suppress(UnicodeDecodeError):
        if not re.search(_CONTROL_BYTE_PATTERN, text := value.decode()):
            return text
    return value.hex()


def normalize_parquet_columns(batch: Any, metadata: Any) -> list[Any]:
    """Return the normalized columns of `batch`, from a Parquet file with the footer `metadata`.

    Arrow's reader restores neither dictionaries of numbers nor unregistered extension types.
    """
    columns = batch.columns
    if encoded_schema := (metadata.metadata or {}).get(b"ARROW:schema"):
        schema_bytes = base64.b64decode(encoded_schema)
        if b"pandas.period" in schema_bytes or b"pandas.interval" in schema_bytes:
            with suppress(ImportError):  # importing the module registers the types
                import_module("pandas.core.arrays.arrow.extension_types")
        stored_types = pa.ipc.read_schema(pa.py_buffer(schema_bytes)).types
        columns = list(map(_restore_type, columns, stored_types, strict=True))
    return list(map(normalize_arrow_column, columns))


def _restore_type(array: Any, stored_type: Any) -> Any:
    if getattr(stored_type, "storage_type", None) == array.type:
        return stored_type.wrap_array(array)
    return array.dictionary_encode() if pa.types.is_dictionary(stored_type) else array


def to_text_array(column: Column) -> TextArray:
    """Return `column` as trimmed text. A float that may be rounded is written like 1.2e+17."""
    if not isinstance(column, list):
        if column.null_count == len(column):
            return pa.repeat(pa.scalar("", TEXT_TYPE), len(column))
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if not (is_text(column) or pa.types.is_integer(column.type)):
            max_exact = 2**24 if column.type == pa.float32() else MAX_EXACT_FLOAT
            if column.type == pa.float32():  # through its shortest text, so that 0.1 stays 0.1
                column = column.cast(pa.string()).cast(pa.float64())
            column = [_format_cell(value, max_exact) for value in to_python_list(column)]
    elif not set(map(type, column)) <= {str, type(None)}:
        column = [_format_cell(value, MAX_EXACT_FLOAT) for value in column]
    try:
        texts = pa.array(column, TEXT_TYPE) if isinstance(column, list) else column.cast(TEXT_TYPE)
    except UnicodeEncodeError as error:
        raise InputError(f"{error.object[:40]!r} has a lone surrogate. Remove it.") from None
    texts = texts.fill_null("") if texts.null_count else texts
    if is_ascii(texts) and not contains_any_character(texts, " \t\n\r"):
        return texts
    return pc.utf8_trim_whitespace(texts)


def _format_cell(value: Any, max_exact: float) -> str:
    if isinstance(value, float) and abs(value) >= max_exact:
        return f"{value:.15e}"
    return decode_bytes(value) if isinstance(value, bytes) else format_scalar(value)


def to_python_list(column: Column) -> list[Any]:
    """Return the values of `column`, with nanoseconds truncated to Python's microseconds."""
    if isinstance(column, list):
        return column
    if getattr(column.type, "unit", None) == "ns":
        if pa.types.is_timestamp(column.type):
            target_type = pa.timestamp("us", column.type.tz)
        else:
            target_type = pa.time64("us") if pa.types.is_time(column.type) else pa.duration("us")
        column = column.cast(target_type, safe=False)
    try:
        return column.to_pylist()
    except OverflowError:
        message = f"A {column.type} value is out of range. Use years 1 to 9999."
        raise InputError(message) from None


def is_text(column: Column) -> bool:
    return not isinstance(column, list) and column.type in (pa.string(), TEXT_TYPE)


def take_rows(column: Column, rows: Ints) -> Column:
    return [column[row] for row in rows.tolist()] if isinstance(column, list) else column.take(rows)


def to_numpy_array(array: Any) -> Bools:
    return array.to_numpy(zero_copy_only=False)


def mask_nonempty(texts: TextArray) -> Bools:
    return to_numpy_array(pc.binary_length(texts)) > 0


def is_ascii(texts: TextArray) -> bool:
    return bool(np.frombuffer(texts.buffers()[2] or b"", np.uint8).max(initial=0) < 128)


def contains_any_character(texts: TextArray, characters: str) -> bool:
    """Return whether the data buffer of `texts` has any of the ASCII `characters`."""
    buffer = memoryview(texts.buffers()[2] or b"")
    blocks = (bytes(buffer[start : start + 2**20]) for start in range(0, len(buffer), 2**20))
    return any(byte in block for block in blocks for byte in characters.encode())


def match_regex(texts: TextArray, pattern: str, required_characters: str = "") -> Bools:
    """Return a mask of the matches of `pattern`, each of which has one of `required_characters`."""
    if required_characters and not contains_any_character(texts, required_characters):
        return np.zeros(len(texts), bool)
    return to_numpy_array(pc.match_substring_regex(texts, pattern))


def mask_in_values(texts: TextArray, values: Any) -> Bools:
    return to_numpy_array(pc.is_in(texts, pa.array(list(values), TEXT_TYPE)))


def encode_dictionary(texts: TextArray) -> DictionaryEncoding:
    encoded = texts.dictionary_encode()
    codes = encoded.indices.to_numpy().astype(np.int64)
    return DictionaryEncoding(encoded.dictionary.to_pylist(), codes)


def decode_dictionary(values: list[Any], codes: Ints) -> list[Any]:
    """Return the element of `values` for each of `codes`. Equal cells share one object."""
    return np.array(values, object)[codes].tolist()


def map_masked_cells(texts: TextArray, mask: Bools, transform: Callable[[str], str]) -> TextArray:
    """Return `texts` with `transform` applied where `mask` is true, once per distinct value."""
    if not mask.any():
        return texts
    values, codes = encode_dictionary(texts.filter(mask))
    replacements = pa.array(list(map(transform, values)), TEXT_TYPE).take(codes)
    return pc.replace_with_mask(texts, pa.array(mask), replacements)


def strip_formula_escapes(texts: TextArray) -> TextArray:
    """Return `texts` without the apostrophes that the CSV writer puts before formulas."""
    if not (mask := match_regex(texts, "^'", required_characters="'")).any():
        return texts
    mask = mask & match_regex(texts, FORMULA_PATTERN) & ~match_regex(texts, SIGNED_NUMBER_PATTERN)
    return map_masked_cells(texts, mask, lambda text: text[1:])
