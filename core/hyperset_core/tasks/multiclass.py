"""The task in which a node has exactly one class."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from hyperset_core.data.labels import sort_classes
from hyperset_core.data.ragged import Arrays, Floats, Ints
from hyperset_core.options import Task
from hyperset_core.tasks.base import Targets
from hyperset_core.tasks.classification import ClassificationTask, compute_entropies


class MulticlassTask(ClassificationTask):
    """Targets are class indices, with -1 for an unknown class. An output row sums to 1."""

    name = Task.MULTICLASS
    prediction_fields = "label", "probabilities"

    @staticmethod
    def list_classes(labels: Iterable[str]) -> list[str]:
        return sort_classes(set(labels))

    def encode_labels(self, labels: Sequence[str]) -> Targets:
        return np.array([self.class_indices.get(label, -1) for label in labels], np.int64)

    def to_dense_targets(self, targets: Targets) -> Floats:
        return (targets[:, None] == np.arange(len(self.classes))).astype(np.float32)

    def decode_output(self, output: list[float]) -> dict[str, Any]:
        return {
            "label": self.classes[output.index(max(output))],
            "probabilities": dict(zip(self.classes, output, strict=True)),
        }

    def compute_uncertainties(self, outputs: Floats) -> Floats:
        """Return the entropy of each row."""
        return compute_entropies(outputs)

    @property
    def output_columns(self) -> dict[str, type]:
        return {"prediction": str, "probability": float, **self.probability_columns}

    def to_column_values(self, prediction: Mapping[str, Any]) -> tuple[Any, ...]:
        probabilities = prediction["probabilities"].values()
        return prediction["label"], max(probabilities), *probabilities

    @property
    def example_label(self) -> str:
        return self.classes[0]

    def compute_audit_scores(self, targets: Targets, outputs: Floats) -> Floats:
        """Return the probability of each node's class."""
        return outputs[np.arange(len(targets)), targets]

    def build_audit_arrays(self, node_rows: Ints, targets: Targets, outputs: Floats) -> Arrays:
        """Return the scores, and `audit_nodes`: each node's row, class and predicted class."""
        nodes = np.column_stack([node_rows, targets, outputs.argmax(1)])
        return {
            "audit_scores": self.compute_audit_scores(targets, outputs).astype(np.float32),
            "audit_nodes": nodes.astype(np.int32),
        }

    def decode_audit_row(self, row: int) -> tuple[str, str]:
        _, label_index, predicted_index = self._arrays["audit_nodes"][row].tolist()
        return self.classes[label_index], self.classes[predicted_index]

    def _compute_complements(self, probabilities: Floats, column: int) -> Floats:
        return np.delete(probabilities, column, 1).sum(1)
