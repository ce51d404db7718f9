"""The task in which a node has any number of labels."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from hyperset_core.data.labels import parse_label_list, sort_classes
from hyperset_core.data.ragged import Arrays, Floats, Ints
from hyperset_core.options import Task
from hyperset_core.tasks.base import Targets
from hyperset_core.tasks.classification import ClassificationTask, compute_entropies

DEFAULT_THRESHOLD = 0.5
FLOAT32_RESOLUTION = 2.0**-24  # the gap between 1 and the next smaller float32


class MultilabelTask(ClassificationTask):
    """A stored label is a JSON array. Targets are multi-hot, and omit unknown labels."""

    name = Task.MULTILABEL
    prediction_fields = "labels", "probabilities"

    @cached_property
    def thresholds(self) -> list[float]:
        """For each class, the smallest probability at which it is predicted."""
        default_thresholds = np.full(len(self.classes), DEFAULT_THRESHOLD)
        return self._arrays.get("thresholds", default_thresholds).tolist()

    @staticmethod
    def list_classes(labels: Iterable[str]) -> list[str]:
        return sort_classes({name for label in set(labels) for name in parse_label_list(label)})

    def encode_labels(self, labels: Sequence[str]) -> Targets:
        rows_by_label = {label: row for row, label in enumerate(dict.fromkeys(labels))}
        distinct_targets = np.zeros((len(rows_by_label), len(self.classes)), np.float32)
        for label, row in rows_by_label.items():
            known_names = self.class_indices.keys() & parse_label_list(label)
            distinct_targets[row, [self.class_indices[name] for name in known_names]] = 1
        return distinct_targets[[rows_by_label[label] for label in labels]]

    def decode_output(self, output: list[float]) -> dict[str, Any]:
        """Return the labels that reach their thresholds, most probable first."""
        probabilities = dict(zip(self.classes, output, strict=True))
        labels = [
            name
            for name, probability, threshold in zip(
                self.classes, output, self.thresholds, strict=True
            )
            if probability >= threshold
        ]
        labels.sort(key=probabilities.__getitem__, reverse=True)
        return {"labels": labels, "probabilities": probabilities}

    def compute_uncertainties(self, outputs: Floats) -> Floats:
        """Return the sum of the labels' binary entropies."""
        return compute_entropies(np.hstack([outputs, 1 - outputs]))

    @property
    def output_columns(self) -> dict[str, type]:
        return {"prediction": list, **self.probability_columns}

    def to_column_values(self, prediction: Mapping[str, Any]) -> tuple[Any, ...]:
        return prediction["labels"], *prediction["probabilities"].values()

    @property
    def explanation_columns(self) -> dict[str, type]:
        return {"prediction": list, "explained_label": str}

    @property
    def example_label(self) -> list[str]:
        return self.classes[:1]

    def compute_audit_scores(self, targets: Targets, outputs: Floats) -> Floats:
        """Return the probability of each node's least probable presence or absence of a label."""
        return np.where(targets > 0, outputs, 1 - outputs).min(1)

    def build_audit_arrays(self, node_rows: Ints, targets: Targets, outputs: Floats) -> Arrays:
        return super().build_audit_arrays(node_rows, targets > 0, outputs)

    def decode_audit_row(self, row: int) -> tuple[list[str], list[str]]:
        labels = list(compress(self.classes, self._arrays["audit_targets"][row]))
        return labels, self.decode_output(self._arrays["audit_outputs"][row].tolist())["labels"]

    def _compute_complements(self, probabilities: Floats, column: int) -> Floats:
        return (1 - probabilities[:, column]).clip(FLOAT32_RESOLUTION)
