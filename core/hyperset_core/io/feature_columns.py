"""Inference of each feature column's `FeatureSchema`, and conversion of its cells under it."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hyperset_core.data.hypergraph import Feature, Vector
from hyperset_core.data.ids import POINT_ZERO_PATTERN, format_scalar
from hyperset_core.data.ragged import Bools, Floats, Ints
from hyperset_core.data.schema import FeatureSchema
from hyperset_core.errors import InputError, Option
from hyperset_core.features import dates, numbers
from hyperset_core.features.arrow_columns import (
    cast_declared_numbers,
    infer_column_type,
    infer_decimal_separator,
    parse_number_column,
)
from hyperset_core.features.categories import normalize_boolean
from hyperset_core.features.vectors import MAX_VALUE, VECTOR_START_PATTERN, parse_vector_cell
from hyperset_core.io.arrow_utils import (
    Column,
    TextArray,
    decode_dictionary,
    encode_dictionary,
    is_text,
    map_masked_cells,
    mask_in_values,
    match_regex,
    to_python_list,
    to_text_array,
)
from hyperset_core.io.list_columns import read_group_column
from hyperset_core.io.source import build_source_option
from hyperset_core.io.table import InputTable
from hyperset_core.options import ColumnType, DateOrder

DECIMAL_HINT = (
    t"Pass {build_source_option('decimal', '.')} or {build_source_option('decimal', ',')}"
)

NO_CONVENTION_DELIMITER = ";"  # with which only an unambiguous number implies a separator
BOOLEAN_PATTERN = "(?i)^(?:true|false)$"
BOOLEAN_DIGITS = {"true": "1", "false": "0"}
LOCALE_CURRENCY_PATTERNS = {".": "[$£¥₹]", ",": r"€|EUR|kr|zł|R\$"}  # by decimal separator

type FeatureValues = list[Feature | None]
type ColumnScanner = Callable[[str], Iterable[Column]]  # yields the blocks of a feature, by name


class FeatureReader:
    """Reads the feature columns of `table` under its source's schema.

    Without `error_hint`, each column is whole, and its undetermined formats are inferred and
    recorded in the schema. With it, columns are blocks of a prediction's input, and an error about
    an invalid cell suggests `error_hint`. A format that an ambiguous cell needs is then inferred
    once, for this input only, from the whole column that `scan_column` yields.
    """

    def __init__(
        self,
        table: InputTable,
        feature_types: Mapping[str, ColumnType],
        error_hint: object = None,
        scan_column: ColumnScanner | None = None,
    ) -> None:
        self.feature_types = dict(feature_types)
        self._table = table
        self._error_hint = error_hint
        self._scan_column = scan_column
        self._parsers: dict[str, ColumnParser] = {}

    def read_columns(
        self, columns: Mapping[str, Column], line_numbers: Ints
    ) -> dict[str, FeatureValues]:
        """Return the values of each of `columns`, omitting those with no type and no value."""
        values: dict[str, FeatureValues] = {}
        schemas = self._table.source.schema.features
        for name, raw_column in columns.items():
            if name in self._table.source.schema.group_columns:
                schema = schemas.setdefault(name, FeatureSchema())
                schema.type = self.feature_types[name] = ColumnType.CATEGORICAL
                values[name] = read_group_column(
                    self._table, name, raw_column, line_numbers, schema
                )
                continue
            column = self._parse_vectors(name, raw_column, line_numbers)
            if isinstance(column, list) and Vector in set(map(type, column)):
                values[name] = column
                continue
            schema = schemas.setdefault(name, FeatureSchema())
            is_new_column = not schema.type
            if is_new_column or name not in self.feature_types:
                self._infer_type(name, column, schema)
            if not schema.type:
                continue
            self.feature_types[name] = schema.type
            if name not in self._parsers:
                hint = self._error_hint or t"import with {Option('types', {name: 'categorical'})}"
                infers_formats = self._error_hint is None
                self._parsers[name] = ColumnParser(
                    self._table, name, schema, hint, infers_formats, self._scan_column
                )
            values[name] = self._parsers[name].parse_column(column, line_numbers, is_new_column)
        return values

    def _infer_type(self, name: str, column: Column, schema: FeatureSchema) -> None:
        """Set the type of `schema`: the caller's, else the source's, else that of the cells."""
        schema.type = self.feature_types.get(name)
        declared_numbers = None if schema.type else cast_declared_numbers(column)
        if declared_numbers is not None:
            schema.type = None if np.isnan(declared_numbers).all() else ColumnType.NUMERIC
        elif schema.type in (None, ColumnType.CATEGORICAL):
            texts = to_text_array(column)
            if isinstance(column, pa.DictionaryArray):
                schema.type = ColumnType.CATEGORICAL
            missing_mask = _mask_missing(texts)
            if missing_mask.all():
                if not schema.type and (token := pc.max(texts).as_py()):
                    self._table.add_note(
                        f"{name} is read as empty, as it has only missing values like {token!r}. "
                        "To keep them, set its type to categorical."
                    )
                return
            texts = texts.filter(~missing_mask)
            if match_regex(texts, BOOLEAN_PATTERN).all():
                schema.is_boolean = True
            is_quoted = self._table.is_json and set(map(type, column)) <= {str, type(None)}
            schema.type = schema.type or infer_column_type(texts, is_quoted)

    def _parse_vectors(self, name: str, column: Column, line_numbers: Ints) -> Column:
        """Return `column` with its vectors parsed, and its lists of strings joined."""
        table = self._table
        parses_text = name not in self.feature_types and not table.is_json
        if is_text(column):
            if not (parses_text and match_regex(to_text_array(column), VECTOR_START_PATTERN).any()):
                return column
        elif not (isinstance(column, list) or pa.types.is_nested(column.type)):
            return column
        cells = list(to_python_list(column))
        if not set(map(type, cells)) & ({list, dict, str} if parses_text else {list, dict}):
            return cells
        is_import = self._error_hint is None
        if any(type(cell) is list and cell and type(cell[0]) is str for cell in cells):
            cells = [None if cell == [] else cell for cell in cells]
            if is_import and name not in self.feature_types:
                table.add_note(
                    t"each list in {name} is read as one text. If its elements are ids or tags, "
                    t"pass {Option('groups', [name])}."
                )
        for row, cell in enumerate(cells):
            try:
                cells[row] = parse_vector_cell(cell, name, parses_text)
            except InputError as error:
                hint = format_id_list_hint(name) if is_import and isinstance(cell, list) else ""
                raise table.build_error(line_numbers[row], t"{error}{hint}") from None
        vector_mask = np.array([isinstance(cell, Vector) for cell in cells], bool)
        if not vector_mask.any():
            return cells
        if name in self.feature_types:
            message = f"{name} is a vector here, and {self.feature_types[name]} elsewhere."
            table.reject_invalid_rows(line_numbers, vector_mask, lambda _: message)
        scalars = to_text_array([None if isinstance(cell, Vector) else cell for cell in cells])
        message = f"features.{name} is a vector on some nodes only. Rename one."
        table.reject_invalid_rows(line_numbers, ~_mask_missing(scalars), lambda _: message)
        return [cell if isinstance(cell, Vector) else None for cell in cells]


def format_id_list_hint(name: str) -> object:
    """Return the sentence that ends an error about the lists in the feature `name`."""
    return t" If the lists have ids, pass {Option('groups', [name])}."


def read_number_column(
    table: InputTable, name: str, column: Column, line_numbers: Ints, error_hint: object
) -> Floats:
    """Return the whole `column`, which is not a feature, as numbers with NaN where missing."""
    parser = ColumnParser(table, name, FeatureSchema(), error_hint, infers_formats=True)
    return parser.parse_numbers(column, line_numbers)


def _mask_missing(texts: TextArray) -> Bools:
    return mask_in_values(pc.ascii_lower(texts), numbers.MISSING_TOKENS)


@dataclass
class ColumnParser:
    """Applies `schema` to the column `name`, and completes it if `infers_formats` is true."""

    table: InputTable
    name: str
    schema: FeatureSchema
    error_hint: object
    infers_formats: bool
    scan_column: ColumnScanner | None = None
    # The formats of this input's column, each inferred at most once. None means ambiguous.
    input_formats: dict[str, Any] = field(default_factory=dict, init=False)
    # Across blocks: whether a number has depended on the decimal separator, or contradicted it.
    has_ambiguous_number: bool = field(default=False, init=False)
    conflict_error: InputError | None = field(default=None, init=False)

    def parse_column(self, column: Column, line_numbers: Ints, is_new: bool) -> FeatureValues:
        """Return the values of `column`, with None where missing. If `is_new`, none is stored."""
        if self.schema.type == ColumnType.NUMERIC:
            floats = self.parse_numbers(column, line_numbers)
            if self.infers_formats and (is_new or self.schema.is_binary):
                is_binary = bool(((floats == 0) | (floats == 1) | np.isnan(floats)).all())
                if is_binary or not is_new:
                    self.schema.is_binary = is_binary
            return pa.array(floats, from_pandas=True).to_pylist()
        if self.schema.type == ColumnType.DATE:
            return self.parse_dates(column, line_numbers)
        texts = to_text_array(column)
        if self.table.delimiter:
            point_zero_mask = match_regex(texts, POINT_ZERO_PATTERN)
            texts = map_masked_cells(texts, point_zero_mask, lambda text: text[:-2])
        values, codes = encode_dictionary(texts)
        if self.schema.is_boolean:
            values = list(map(normalize_boolean, values))
        nulls = ("", numbers.SQL_DUMP_NULL)
        return decode_dictionary([None if value in nulls else value for value in values], codes)

    def parse_numbers(self, column: Column, line_numbers: Ints) -> Floats:
        """Return the numbers of `column`, with NaN where missing."""
        if isinstance(column, pa.DictionaryArray):
            column = column.dictionary_decode()
        values = cast_declared_numbers(column)
        if values is None and isinstance(column, list):
            # No decimal separator applies to the cells that are numbers already.
            text_cells = [None if type(cell) is float else cell for cell in column]
            floats = np.array([cell if type(cell) is float else None for cell in column], float)
            values = np.fmax(floats, self._parse_number_texts(text_cells, line_numbers))
        elif values is None:
            values = self._parse_number_texts(column, line_numbers)
        message = f"features.{self.name}: Values should be within ±{MAX_VALUE:g}."
        self.table.reject_invalid_rows(
            line_numbers,
            abs(values) > MAX_VALUE,
            lambda row: f"{message} Replace {values[row]:g}, or leave it empty.",
        )
        return values

    def _parse_number_texts(self, column: Column, line_numbers: Ints) -> Floats:
        table = self.table
        texts = to_text_array(column)
        if (missing_mask := _mask_missing(texts)).any():
            texts = pc.if_else(missing_mask, "", texts)
        if self.schema.is_binary:
            boolean_mask = match_regex(texts, BOOLEAN_PATTERN)
            texts = map_masked_cells(
                texts, boolean_mask, lambda text: BOOLEAN_DIGITS[text.casefold()]
            )
        separator = table.source.decimal or self.schema.decimal_separator
        is_inferred = self.infers_formats and not self.schema.decimal_separator
        if is_inferred:
            separator = infer_decimal_separator(texts, table.source.decimal, table.delimiter)
            self.schema.decimal_separator = separator
        elif not separator and match_regex(texts, "[.,]", ".,").any():
            separator = self._infer_input_separator(texts, table.delimiter)
        if not (is_inferred and separator):
            ambiguous_mask = match_regex(texts, numbers.AMBIGUOUS_NUMBER_PATTERN, ".,")
            self.has_ambiguous_number |= bool(ambiguous_mask.any())
            if not separator:
                self._reject_ambiguous_numbers(texts, line_numbers, ambiguous_mask)
        values = parse_number_column(texts, separator or ".")
        invalid_mask = np.isnan(values) & ~missing_mask
        valid_mask = ~invalid_mask
        if invalid_mask.any() and not is_inferred:
            # A number such as 1,5 is certain, unless the column also has one such as 1,250.
            other_values = parse_number_column(texts, numbers.OTHER_SEPARATOR[separator or "."])
            values = np.where(invalid_mask, other_values, values)
            for row in np.flatnonzero(invalid_mask & ~np.isnan(values))[:1].tolist():
                message = t"{self.name} is {texts[row].as_py()}, with another decimal separator."
                self.conflict_error = table.build_error(
                    line_numbers[row], t"{message} {DECIMAL_HINT}"
                )
            invalid_mask &= np.isnan(values)
        self._reject_invalid_cells("numbers", texts, line_numbers, invalid_mask)
        if self.conflict_error and self.has_ambiguous_number:
            raise self.conflict_error
        if separator == self.schema.decimal_separator and separator:
            grouping = numbers.OTHER_SEPARATOR[separator]
            grouped_mask = match_regex(texts, re.escape(grouping), grouping) & valid_mask
            if grouped_mask.any() and not (is_inferred or table.source.decimal):
                self._reject_uncertain_grouping(texts, line_numbers, grouped_mask, separator)
            if grouped_mask.any() and self.infers_formats:
                self.schema.has_digit_grouping = True
                self.schema.grouping_delimiter = self.schema.grouping_delimiter or table.delimiter
        self._check_currency(texts, line_numbers)
        return values

    def _scan_texts(self) -> Iterator[TextArray]:
        """Yield the blocks of the whole column in a second pass, with its float cells empty."""
        for column in self.scan_column(self.name) if self.scan_column else ():
            if isinstance(column, list):
                yield to_text_array([cell if isinstance(cell, str) else None for cell in column])
            else:
                yield to_text_array(column)

    def _infer_input_separator(
        self, texts: TextArray, delimiter: str | None
    ) -> numbers.DecimalSeparator | None:
        """Return the decimal separator of the column that has the block `texts`, or None.

        The first block with an unambiguous number decides, and else the convention of `delimiter`.
        """
        if "separator" not in self.input_formats:
            separators: set[numbers.DecimalSeparator | None] = set()
            for block in chain([texts], self._scan_texts()):
                if separator := infer_decimal_separator(block, None, NO_CONVENTION_DELIMITER):
                    separators = {separator}
                    break
                if match_regex(block, "[.,]", ".,").any():
                    separators.add(infer_decimal_separator(block, None, delimiter))
            self.input_formats["separator"] = separators.pop() if len(separators) == 1 else None
        return cast(numbers.DecimalSeparator | None, self.input_formats["separator"])

    def _reject_uncertain_grouping(
        self, texts: TextArray, line_numbers: Ints, grouped_mask: Bools, separator: str
    ) -> None:
        """Raise `InputError` if a thousands separator in `grouped_mask` may be a decimal one.

        The schema's `separator` is trusted if the column confirms it, or the input's format does.
        """
        delimiter = self.table.delimiter
        has_grouping = bool(self.schema.has_digit_grouping)
        if separator == ".":
            is_trusted = has_grouping or delimiter in (",", None)
        elif self.infers_formats:  # an append may be an export, which has points and no semicolons
            is_trusted = has_grouping and delimiter in (";", None)
        else:
            is_trusted = has_grouping and delimiter in (";", None, self.schema.grouping_delimiter)
        if is_trusted:
            return
        uncertain_mask = grouped_mask & match_regex(texts, numbers.AMBIGUOUS_NUMBER_PATTERN)
        uncertain_mask &= ~match_regex(texts, LOCALE_CURRENCY_PATTERNS[separator])
        if not uncertain_mask.any():
            return
        if self._infer_input_separator(texts, NO_CONVENTION_DELIMITER) != separator:
            row = int(uncertain_mask.argmax())
            raise self._build_ambiguity_error(texts[row].as_py(), line_numbers[row])

    def _build_ambiguity_error(self, text: str, line_number: int) -> InputError:
        point_value = numbers.parse_number(text, ".")
        comma_value = numbers.parse_number(text, ",")
        message = t"{self.name} is {text}, which could be {point_value:g} or {comma_value:g}."
        return self.table.build_error(line_number, t"{message} {DECIMAL_HINT}")

    def _reject_ambiguous_numbers(
        self, texts: TextArray, line_numbers: Ints, ambiguous_mask: Bools
    ) -> None:
        """Raise `InputError` for the first cell in `ambiguous_mask` that no convention settles."""
        delimiter = self.table.delimiter
        if delimiter != ";" and ambiguous_mask.any():
            ambiguous_mask = ambiguous_mask & match_regex(texts, r"[^-\d.]")
        for row in np.flatnonzero(ambiguous_mask).tolist():
            text = texts[row].as_py()
            is_number = numbers.parse_number(text) is not None
            if is_number and not numbers.infer_ambiguous_separator(text, delimiter):
                raise self._build_ambiguity_error(text, line_numbers[row])

    def _check_currency(self, texts: TextArray, line_numbers: Ints) -> None:
        """Record the first currency of `texts` if the schema has none, and reject any other."""
        currency_mask = match_regex(texts, numbers.CURRENCY_PATTERN)
        if currency_mask.any():
            first_amount = texts[int(currency_mask.argmax())].as_py()
            currency = self.schema.currency or numbers.find_currency(first_amount) or ""
            self.schema.currency = currency
            currency_mask &= ~match_regex(texts, f"(?:^|[^A-Z]){re.escape(currency)}")
            self._reject_invalid_cells(f"amounts in {currency}", texts, line_numbers, currency_mask)

    def parse_dates(self, column: Column, line_numbers: Ints) -> list[Any]:
        """Return the dates of `column` in ISO 8601 format."""
        schema = self.schema
        texts = to_text_array(column)
        values, codes = encode_dictionary(pc.if_else(_mask_missing(texts), "", texts))
        order = self.table.source.date_order or schema.date_order
        if self.infers_formats:
            order = order or dates.infer_date_order(values)
            if order and not schema.date_order:
                schema.date_order = DateOrder(order)  # a Python caller may pass a string
        elif not order and any(map(dates.depends_on_order, values)):
            if "date_order" not in self.input_formats:
                blocks = (block.unique().to_pylist() for block in self._scan_texts())
                column_texts = chain(values, chain.from_iterable(blocks))
                self.input_formats["date_order"] = dates.infer_date_order(column_texts)
            order = self.input_formats["date_order"]
        datetimes = [dates.parse_unambiguous_date(value, order) for value in values]
        failures = [bool(text and not value) for text, value in zip(values, datetimes, strict=True)]
        invalid_mask = np.array(failures, bool)[codes]
        text = values[failures.index(True)] if any(failures) else ""
        if any(dates.parse_date(text, candidate) for candidate in DateOrder):
            cause = f"is not in {order} order" if order else "could have the day or the month first"
            raise self.table.build_error(
                line_numbers[invalid_mask.argmax()],
                t"{self.name} is {text}, which {cause}. Pass "
                t"{build_source_option('date_order', 'dmy')} or "
                t"{build_source_option('date_order', 'mdy')}.",
            )
        self._reject_invalid_cells("dates", texts, line_numbers, invalid_mask)
        if self.infers_formats and not schema.time_zone:
            declared_zone = None if isinstance(column, list) else getattr(column.type, "tz", None)
            schema.time_zone = declared_zone or dates.infer_time_zone(datetimes)
        return decode_dictionary([value and format_scalar(value) for value in datetimes], codes)

    def _reject_invalid_cells(
        self, expected: str, texts: TextArray, line_numbers: Ints, invalid_mask: Bools
    ) -> None:
        """Raise `InputError` for the first of `texts` in `invalid_mask`, naming `expected`."""
        self.table.reject_invalid_rows(
            line_numbers,
            invalid_mask,
            lambda row: (
                t"{self.name} holds {expected}, and {texts[row].as_py()[:40]!r} is not one. "
                t"Correct it, or {self.error_hint}."
            ),
        )
