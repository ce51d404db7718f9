"""Reading a column of node labels, and rejecting values that are unlikely to be classes."""

import re
from collections import Counter
from collections.abc import Collection
from typing import Never

import numpy as np

from hyperset_core.data.ids import MAX_ID_LENGTH, normalize_id
from hyperset_core.data.labels import LabelConverter, canonicalize_label, infer_label_type
from hyperset_core.data.ragged import Ints
from hyperset_core.data.schema import LabelType
from hyperset_core.errors import Option
from hyperset_core.features.numbers import MISSING_TOKENS, SQL_DUMP_NULL, parse_number
from hyperset_core.io.arrow_utils import (
    Column,
    decode_dictionary,
    encode_dictionary,
    is_text,
    to_text_array,
)
from hyperset_core.io.label_columns import is_untyped_table
from hyperset_core.io.list_cells import BRACKETED_PATTERN, parse_list_literal, parse_unquoted_list
from hyperset_core.io.table import InputTable
from hyperset_core.options import LabelMode, Task

MINUS_ONE_STRINGS = {"-1", "−1"}
MIN_SCALE_SIZE = 4  # distinct numbers
TAG_SEPARATORS = ",+/&"  # those with which `_reject_joined_labels` may accept a label
EXACT_LABELS_OPTION = Option("labels", "exact")


class NodeLabels:
    """The dictionary-encoded classes in `column`. The known `classes` are always valid."""

    def __init__(
        self,
        table: InputTable,
        column: Column,
        line_numbers: Ints,
        classes: Collection[str],
        exact: bool,
    ) -> None:
        """Unless `exact`, a cell that is a list of one label is read as that label."""
        self._table = table
        self._line_numbers = line_numbers
        self._classes = set(classes)
        self._column = column
        texts, self._codes = encode_dictionary(to_text_array(self._column))
        self._labels = ["" if text == SQL_DUMP_NULL else normalize_id(text) for text in texts]
        for label in self._labels:
            if len(label) > MAX_ID_LENGTH or "\0" in label:
                self._reject_label(label, f"a label may have {MAX_ID_LENGTH} characters, no NUL.")
        if not exact:
            self._parse_list_labels()

    def resolve_labels(self, unlabelled: Collection[str], mode: LabelMode | None) -> None:
        """Clear the labels in `unlabelled`, apply the label type, and validate new classes."""
        null_labels = set(map(canonicalize_label, unlabelled))
        if null_labels & MINUS_ONE_STRINGS:
            null_labels |= MINUS_ONE_STRINGS
        self._labels = [
            "" if canonicalize_label(label) in null_labels else label for label in self._labels
        ]
        self._apply_label_type(is_exact=mode == LabelMode.EXACT)
        class_sizes = Counter[str]()
        for label, size in zip(self._labels, np.bincount(self._codes).tolist(), strict=True):
            class_sizes[label] += size
        empty_count = class_sizes.pop("", 0)
        new_classes = [label for label in class_sizes if label not in self._classes]
        if mode == LabelMode.EXACT or not new_classes:
            return
        if self._table.source.schema.task != Task.MULTILABEL:
            self._reject_continuous_labels(class_sizes)
            self._reject_joined_labels(new_classes)
        if not (self._table.source.schema.task or self._classes):
            self._suggest_task(new_classes)
        if "" not in unlabelled:
            self._reject_placeholders(new_classes, bool(empty_count or unlabelled))
        self._fold_case([label for label, _ in class_sizes.most_common()], mode)

    def to_list(self) -> list[str | None]:
        return decode_dictionary([label or None for label in self._labels], self._codes)

    def _parse_list_labels(self) -> None:
        """Replace each list of one label with that label, and an empty list with no label."""
        new_labels = set(self._labels) - self._classes
        bracketed = {label for label in new_labels if re.match(BRACKETED_PATTERN, label)}
        is_list_column = bracketed.issuperset(filter(None, self._labels))
        for code, label in enumerate(self._labels):
            if label not in bracketed:
                continue
            members = parse_list_literal(label)
            if members is None and is_list_column and label[0] + label[-1] in ("[]", "{}"):
                members = parse_unquoted_list(label)
            if members is not None:
                if len(members) > 1:
                    self._reject_multiple_labels(label)
                self._labels[code] = str(members[0]).strip() if members else ""

    def _apply_label_type(self, is_exact: bool) -> None:
        """Convert the labels to the schema's `label_type`, which the first labels determine."""
        schema = self._table.source.schema
        if schema.label_type is None and not self._classes and any(self._labels):
            schema.label_type = self._infer_label_type(is_exact)
        if is_exact and schema.label_type == "string":
            return
        converter = LabelConverter(self._classes, schema.label_type)
        for code, label in enumerate(self._labels):
            converted_label = label and converter.convert_label(label)
            if converted_label is None:
                self._reject_label(
                    label,
                    t"the label {label[:60]!r} is not of the stored type, {schema.label_type}. "
                    t"Correct it, or import all nodes again with {Option('replace', True)}.",
                )
            self._labels[code] = converted_label

    def _infer_label_type(self, is_exact: bool) -> LabelType:
        """Return the column's type. Declared strings stay so, unless two spell the same value."""
        labels = set(filter(None, self._labels))
        label_type = infer_label_type(labels)
        if label_type == "string":
            return label_type
        if len(set(map(canonicalize_label, labels))) < len(labels):
            return "string" if is_exact else label_type
        if self._table.source.schema.task == Task.MULTILABEL:
            return label_type  # the elements of lists have been converted to text
        if isinstance(self._column, list):
            has_strings = set(map(type, self._column)) <= {str, type(None)}
        else:
            has_strings = is_text(getattr(self._column, "dictionary", self._column))
        return "string" if has_strings and not is_untyped_table(self._table) else label_type

    def _reject_continuous_labels(self, class_sizes: Counter[str]) -> None:
        """Numeric classes must repeat, and be few, or be codes, or count up from 0 or 1."""
        class_count = len(class_sizes)
        sample = [name for name in list(class_sizes)[:1_000] if name.lower() not in MISSING_TOKENS]
        numbers = np.array([parse_number(label) for label in sample], float)
        comma_numbers = np.array([parse_number(label, ",") for label in sample], float)
        numbers = np.where(np.isnan(numbers), comma_numbers, numbers)
        if class_count < 5 or not sample or np.isnan(numbers).any():
            return
        is_mostly_unique = 2 * class_count > class_sizes.total()
        is_dense_range = 2 * class_count > np.ptp(numbers)
        is_quantity = numbers.min() > 1 if is_dense_range else class_count > 100
        is_integer_target = class_count > 20 and (is_mostly_unique or is_quantity)
        if is_integer_target or ((numbers % 1).any() and (is_mostly_unique or class_count > 10)):
            self._reject_label(
                sample[0],
                t"the labels are {class_count:,} distinct numbers, like {sample[0]}. To predict "
                t"a number, pass {Option('task', 'regression')}. If each is a class, pass "
                t"{EXACT_LABELS_OPTION}.",
            )

    def _suggest_task(self, classes: list[str]) -> None:
        """Add a note if `classes` look like numbers on a scale, or like joined tags."""
        numbers = np.array([parse_number(label) for label in classes], float)
        if len(classes) >= MIN_SCALE_SIZE and not np.isnan(numbers).any():
            minimum, maximum = numbers.min(), numbers.max()
            if maximum - minimum < 2 * len(classes) or (numbers % 1).any():
                self._table.add_note(
                    t"the labels are numbers from {minimum:g} to {maximum:g}, and each is read as "
                    t"an unordered class. If they are a scale, pass {Option('task', 'regression')}."
                )
            return
        for separator in TAG_SEPARATORS:
            joined_labels = [label for label in classes if separator in label]
            tag_counts = Counter(
                tag.strip() for label in classes for tag in set(label.split(separator))
            )
            for label in joined_labels:
                if all(tag_counts[tag.strip()] > 1 for tag in label.split(separator)):
                    self._table.add_note(
                        t"the label {label[:60]!r} is read as one class. If it is several, pass "
                        t"{Option('task', 'multilabel')} and "
                        t"{Option('separator', {'label': separator})}."
                    )
                    return

    def _reject_joined_labels(self, new_classes: list[str]) -> None:
        classes = {*new_classes, *self._classes}
        for separator in "|;,":
            tokens_by_label = {
                label: {token.strip() for token in label.split(separator)}
                for label in new_classes
                if separator in label
            }
            counts = Counter(token for tokens in tokens_by_label.values() for token in tokens)
            for label, tokens in tokens_by_label.items():
                is_repeated = any(token in classes or counts[token] > 1 for token in tokens - {""})
                if classes.issuperset(tokens) if separator == "," else is_repeated:
                    self._reject_multiple_labels(label)

    def _reject_placeholders(self, new_classes: list[str], has_null_labels: bool) -> None:
        """Reject a label such as `-1` or `NA`, which may be either a class or a null."""
        numbers = {parse_number(label) for label in {*new_classes, *self._classes}}
        negative_numbers = {number for number in numbers if number and number < 0}
        is_signed = numbers == {-1, 1} or bool(negative_numbers - {-1})
        null_tokens = () if has_null_labels or self._table.is_json else MISSING_TOKENS - {"none"}
        for label in new_classes:
            if label.lower() in null_tokens or (label in MINUS_ONE_STRINGS and not is_signed):
                self._reject_label(
                    label,
                    t"is the label {label} a class? If so, pass {Option('unlabelled', '')}. If it "
                    t"means no label, pass {Option('unlabelled', label)}.",
                )

    def _fold_case(self, labels_by_frequency: list[str], mode: LabelMode | None) -> None:
        """Merge labels that differ only in letter case, or reject them unless `mode` is FOLD."""
        class_by_key: dict[str, str] = {}
        replacements = {}
        for label in [*sorted(self._classes), *labels_by_frequency]:
            class_name = class_by_key.setdefault(label.casefold(), label)
            if class_name == label or label in self._classes:
                continue
            if mode != LabelMode.FOLD:
                self._reject_label(
                    label,
                    t"the labels {label!r} and {class_name!r} differ only in letter case. If they "
                    t"are one class, pass {Option('labels', 'fold')}. If not, pass "
                    t"{EXACT_LABELS_OPTION}.",
                )
            replacements[label] = class_name
        self._labels = [replacements.get(label, label) for label in self._labels]

    def _reject_multiple_labels(self, label: str) -> Never:
        self._reject_label(
            label,
            t"{label[:60]!r} looks like several labels. If so, pass "
            t"{Option('task', 'multilabel')}. If it is one class, pass {EXACT_LABELS_OPTION}.",
        )

    def _reject_label(self, label: str, message: object) -> Never:
        """Raise `InputError` with `message` for the first row that has `label`."""
        row = np.argmax(self._codes == self._labels.index(label))
        raise self._table.build_error(int(self._line_numbers[row]), message)
