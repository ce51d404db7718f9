"""The interface of a node prediction task."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hyperset_core.data.ragged import Arrays, Floats, Ints
from hyperset_core.options import Task

# int64 [labels] class indices, float32 [labels, classes] multi-hot, or float32 [labels, 1] values.
type Targets = NDArray[Any]


class ExplainedOutput(NamedTuple):
    """The one entry of a node's output row that an explanation is about."""

    column: int
    value: float  # as predicted; for a stored node, that of its copy differs slightly
    label: str | None  # None if the output is not a class's


class AblationEffects(NamedTuple):
    """How much each ablation decreases the explained output. The arrays are [ablations]."""

    effects: Floats  # in probability, or in the units of the labels
    log_odds: Floats | None  # None if the output is not a probability
    tolerance: float  # the magnitude up to which an effect is negligible

    @property
    def magnitudes(self) -> Floats:
        """The key by which ablations are ranked."""
        return abs(self.effects if self.log_odds is None else self.log_odds)

    def get_log_odds(self, index: int) -> float | None:
        """Return the effect in log-odds of the ablation at `index`, if there is one."""
        return None if self.log_odds is None else float(self.log_odds[index])


class NodeTask(ABC):
    """Converts labels to targets, and rows of a model's output to predictions.

    An output row is NaN for a node with no usable input.
    """

    name: ClassVar[Task]
    output_name: ClassVar[str]  # of the graph's output, and of the stored nodes' table
    prediction_fields: ClassVar[tuple[str, str]]  # the point prediction, then its uncertainty

    def __init__(self, classes: Sequence[str], arrays: Arrays) -> None:
        """`arrays` are those of a bundle, and are empty before there is one."""
        self.classes = list(classes)
        self.class_indices = {name: index for index, name in enumerate(classes)}
        self._arrays = arrays

    @property
    def output_width(self) -> int:
        """The length of an output row."""
        return len(self.classes)

    @staticmethod
    @abstractmethod
    def list_classes(labels: Iterable[str]) -> list[str]:
        """Return the classes of a model that is trained on the stored `labels`, in order."""

    @abstractmethod
    def encode_labels(self, labels: Sequence[str]) -> Targets:
        """Return the targets of the stored `labels`."""

    def to_dense_targets(self, targets: Targets) -> Floats:
        """Return `targets` as float32 [labels, classes]."""
        return targets

    @abstractmethod
    def decode_output(self, output: list[float]) -> dict[str, Any]:
        """Return the `prediction_fields` for one `output` row, which is not NaN."""

    def has_prediction(self, prediction: Mapping[str, Any]) -> bool:
        """Return whether the `prediction_fields` of `prediction` are not null."""
        return self.get_point_prediction(prediction) is not None

    def get_point_prediction(self, prediction: Mapping[str, Any]) -> Any:
        """Return the class, the labels or the value of `prediction`."""
        return prediction[self.prediction_fields[0]]

    @abstractmethod
    def get_confidence(self, prediction: Mapping[str, Any]) -> float | None:
        """Return the largest probability of `prediction`, or None if the task has none."""

    @abstractmethod
    def compute_uncertainties(self, outputs: Floats) -> Floats:
        """Return how useful a label would be for each row of `outputs`, as [nodes]."""

    @property
    @abstractmethod
    def output_columns(self) -> dict[str, type]:
        """The type of each column of a frame or file of predictions. `prediction` is the first."""

    @abstractmethod
    def to_column_values(self, prediction: Mapping[str, Any]) -> tuple[Any, ...]:
        """Return the value of each of `output_columns` for `prediction`, which is not null."""

    @property
    def explanation_columns(self) -> dict[str, type]:
        """The columns that say what is explained, in a frame or file of effects."""
        return {"prediction": self.output_columns["prediction"]}

    @property
    @abstractmethod
    def example_label(self) -> Any:
        """A valid `label` for a request."""

    @abstractmethod
    def compute_audit_scores(self, targets: Targets, outputs: Floats) -> Floats:
        """Return how plausible each of `targets` is under `outputs`, from 0 to 1, as [labels]."""

    def build_audit_arrays(self, node_rows: Ints, targets: Targets, outputs: Floats) -> Arrays:
        """Return the bundle's audit arrays for the labeled nodes at `node_rows`.

        `outputs` are their out-of-fold output rows.
        """
        return {
            "audit_scores": self.compute_audit_scores(targets, outputs).astype(np.float32),
            "audit_nodes": node_rows[:, None].astype(np.int32),
            "audit_targets": targets,
            "audit_outputs": outputs.astype(np.float32),
        }

    @abstractmethod
    def decode_audit_row(self, row: int) -> tuple[Any, Any]:
        """Return the label and the out-of-fold prediction at `row` of the audit arrays."""

    @abstractmethod
    def select_explained_output(self, output: Floats, label: str | None) -> ExplainedOutput:
        """Return the entry of the row `output` for `label`, or by default the main one.

        Raise `InputError` if the model does not have `label`.
        """

    @abstractmethod
    def compute_effects(self, outputs: Floats, explained: ExplainedOutput) -> AblationEffects:
        """Return the effect of each ablation on the `explained` output.

        `outputs` has a node's row, and then one row for each ablation.
        """

    @abstractmethod
    def summarize_outputs(self, outputs: Floats) -> str | None:
        """Return the mean prediction of the rows `outputs` as text, or None if all are NaN."""
