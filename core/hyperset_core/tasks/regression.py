"""The task in which a node's label is a number."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from hyperset_core.data.ragged import Floats
from hyperset_core.errors import InputError
from hyperset_core.options import Task
from hyperset_core.tasks.base import AblationEffects, ExplainedOutput, NodeTask, Targets

INTERVAL_COVERAGE = 0.9
EFFECT_TOLERANCE = 1e-4  # as a fraction of the interval's width
MIN_INTERVAL_RADIUS = 1e-30


class RegressionTask(NodeTask):
    """Targets are in the user's units. An output row is the value and its interval's bounds."""

    name = Task.REGRESSION
    output_name = "estimates"  # the graph has an input named "values"
    prediction_fields = "value", "interval"

    @property
    def output_width(self) -> int:
        return 3

    @staticmethod
    def list_classes(labels: Iterable[str]) -> list[str]:
        return ["value"]

    def encode_labels(self, labels: Sequence[str]) -> Targets:
        return np.array(labels, np.float32).reshape(-1, 1)

    def decode_output(self, output: list[float]) -> dict[str, Any]:
        return {"value": output[0], "interval": output[1:]}

    def get_confidence(self, prediction: Mapping[str, Any]) -> None:
        return None

    def compute_uncertainties(self, outputs: Floats) -> Floats:
        """Return the width of each interval."""
        return outputs[:, 2] - outputs[:, 1]

    @property
    def output_columns(self) -> dict[str, type]:
        return {"prediction": float, "interval_low": float, "interval_high": float}

    def to_column_values(self, prediction: Mapping[str, Any]) -> tuple[Any, ...]:
        return prediction["value"], *prediction["interval"]

    @property
    def example_label(self) -> float:
        return 1.0

    def compute_audit_scores(self, targets: Targets, outputs: Floats) -> Floats:
        """Return the probability of an error at least as large as each node's.

        The errors on each side are modeled as exponential, so the score is 0.1 at either bound.
        """
        values, lower_bounds, upper_bounds = outputs.astype(float).T
        errors = targets[:, 0] - values
        radii = np.where(errors > 0, upper_bounds - values, values - lower_bounds)
        return (1 - INTERVAL_COVERAGE) ** (abs(errors) / radii.clip(MIN_INTERVAL_RADIUS))

    def decode_audit_row(self, row: int) -> tuple[float, float]:
        # Conversion through text gives the shortest decimal, which is the label as it was imported.
        label = float(str(self._arrays["audit_targets"][row, 0]))
        return label, float(self._arrays["audit_outputs"][row, 0])

    def select_explained_output(self, output: Floats, label: str | None) -> ExplainedOutput:
        if label is not None:
            raise InputError("label: A regression model explains its value. Omit this field.")
        return ExplainedOutput(0, float(output[0]), None)

    def compute_effects(self, outputs: Floats, explained: ExplainedOutput) -> AblationEffects:
        # An ablation that has no usable input left gets the mean training label.
        [mean_label] = self._arrays["class_shares"]
        values = np.where(np.isnan(outputs[:, 0]), mean_label, outputs[:, 0])
        tolerance = EFFECT_TOLERANCE * float(self.compute_uncertainties(outputs)[0])
        return AblationEffects(values[0] - values[1:], None, tolerance)

    def summarize_outputs(self, outputs: Floats) -> str | None:
        if np.isnan(outputs).all():
            return None
        return f"{np.nanmean(outputs[:, 0]):.6g}"
