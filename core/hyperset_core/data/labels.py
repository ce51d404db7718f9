"""Class labels, which are stored as text and have the type `TableSchema.label_type`."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any

from hyperset_core.data.schema import LabelType, TableSchema
from hyperset_core.options import Task

TRUE_STRINGS = "1", "1.0", "true", "t", "yes", "y"
FALSE_STRINGS = "0", "0.0", "false", "f", "no", "n"
BOOLEAN_LABELS = "false", "true"
# An integer that fits in 64 bits, possibly written as a float. `007` is a code, not an integer.
INTEGER_PATTERN = re.compile(r"(0|-?[1-9][0-9]{0,17})(?:\.0+)?")


def canonicalize_label(label: str) -> str:
    """Return `true` for `TRUE` and `1` for `1.0`. Any other `label` is returned unchanged."""
    if label.lower() in BOOLEAN_LABELS:
        return label.lower()
    match = INTEGER_PATTERN.fullmatch(label)
    return match[1] if match else label


def infer_label_type(labels: Collection[str]) -> LabelType:
    """Return the narrowest type that has all of `labels`."""
    if all(label.lower() in BOOLEAN_LABELS for label in labels):
        return "boolean"
    if all(map(INTEGER_PATTERN.fullmatch, labels)):
        return "integer"
    return "string"


def parse_label(label: str, label_type: LabelType | None) -> str | int | bool:
    """Return the stored `label` as a value of `label_type`, or as text if that is None."""
    if label_type == "boolean":
        return label == "true"
    if label_type == "integer":
        return int(label)
    return label


def format_label_list(labels: Iterable[str]) -> str:
    """Return the stored text of a multilabel node's `labels`: a sorted JSON array."""
    return json.dumps(sorted(set(labels)), ensure_ascii=False)


def parse_label_list(text: str) -> list[str]:
    """Return the labels in `text`, which is a result of `format_label_list`."""
    return json.loads(text)


def parse_node_label(text: str, schema: TableSchema) -> Any:
    """Return the stored label `text` as a class, a list or a number, by `schema.task`."""
    if schema.task == Task.REGRESSION:
        return float(text)
    if schema.task == Task.MULTILABEL:
        return [parse_label(label, schema.label_type) for label in parse_label_list(text)]
    return parse_label(text, schema.label_type)


def count_classes(labels: Iterable[str | None], task: Task | None) -> Counter[str]:
    """Return the node count of each class in the stored `labels`. Regression has no classes."""
    if task == Task.REGRESSION:
        return Counter()
    label_counts = Counter(filter(None, labels))
    if task != Task.MULTILABEL:
        return label_counts
    class_counts = Counter[str]()
    for text, node_count in label_counts.items():
        for label in parse_label_list(text):
            class_counts[label] += node_count
    return class_counts


def sort_classes(classes: Iterable[str]) -> list[str]:
    """Return `classes` in numeric order if all are integers, and otherwise in text order."""
    sorted_classes = sorted(classes)
    if infer_label_type(sorted_classes) == "integer":
        sorted_classes.sort(key=lambda label: int(canonicalize_label(label)))
    return sorted_classes


class LabelConverter:
    """Converts labels to the spelling of the known `classes`, or else to that of `label_type`."""

    def __init__(self, classes: Collection[str], label_type: LabelType | None) -> None:
        self._label_type = label_type
        canonical_counts = Counter(map(canonicalize_label, classes))
        self._class_by_label = {name: name for name in classes}
        for name in classes:
            canonical_name = canonicalize_label(name)
            if canonical_counts[canonical_name] == 1:
                self._class_by_label[canonical_name] = name
        if label_type == "integer" and set(classes) == {"0", "1"}:
            self._class_by_label |= {"false": "0", "true": "1"}

    def convert_label(self, label: str) -> str | None:
        """Return the text to store for `label`, or None if it is not of the label type."""
        canonical_label = canonicalize_label(label)
        for key in (label, canonical_label):
            if key in self._class_by_label:
                return self._class_by_label[key]
        if self._label_type == "boolean":
            if label.lower() in TRUE_STRINGS:
                return "true"
            return "false" if label.lower() in FALSE_STRINGS else None
        if self._label_type == "integer":
            return canonical_label if INTEGER_PATTERN.fullmatch(label) else None
        return label
