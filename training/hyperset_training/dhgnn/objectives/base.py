"""The interface through which ensemble members train for any task."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from hyperset_core.data.ragged import Floats
from hyperset_core.options import Task
from hyperset_core.tasks.base import Targets
from hyperset_training.dhgnn.calibration import EnsembleCalibration


class Objective(ABC):
    """A task's loss and label encoding, fitted to the training targets.

    A member's raw outputs are called logits for every task. In regression they are in the
    standardized units of `encode_labels`.
    """

    task: ClassVar[Task]
    output_scale: float = 1  # the magnitude of a prediction, to which rounding error is relative
    prior: Floats  # [outputs]: the mean encoded label, under the sample weights
    initial_bias: Floats  # [outputs]: the logits that predict `prior`

    @property
    def output_count(self) -> int:
        return len(self.prior)

    @property
    def prior_prediction(self) -> Floats:
        """The prediction for a node of which nothing is known, [outputs], in the targets' units."""
        return self.prior

    def get_state(self) -> dict[str, Any]:
        """Return the fitted parameters of `encode_labels` and `create_head`, as JSON values."""
        return {}

    def load_state(self, state: dict[str, Any]) -> None:  # noqa: B027
        """Replace those parameters by `state`, which is a result of `get_state`."""

    @abstractmethod
    def encode_labels(self, targets: Targets) -> Floats:
        """Return `targets` as [labels, outputs]: one-hot, multi-hot or standardized."""

    def append_presence_column(self, label_inputs: Floats) -> Floats:
        """Return `label_inputs` with a column of ones, which distinguishes 0 from no label."""
        return np.hstack([label_inputs, np.ones((len(label_inputs), 1), np.float32)])

    def compute_sample_weights(self, targets: Targets) -> Floats:
        """Return the training weight of each of `targets`, as [labels]."""
        return np.ones(len(targets), np.float32)

    @abstractmethod
    def compute_losses(self, logits: Tensor, label_inputs: Tensor) -> Tensor:
        """Return [..., labels] losses of `logits` [..., labels, outputs] against `label_inputs`."""

    @abstractmethod
    def compute_validation_score(self, logits: Floats, targets: Targets) -> float:
        """Return a score of `logits` [nodes, outputs] against `targets`. Higher is better."""

    @abstractmethod
    def compute_curve_metric(self, logits: Floats, targets: Targets) -> float:
        """Return the metric of `logits` [nodes, outputs] that the learning curve plots."""

    def compute_consistency_targets(self, logits: Floats) -> Floats | None:
        """Return the sharpened probabilities of `logits`, or None if the task has no softmax."""
        return None

    @abstractmethod
    def fit_calibration(
        self, logits: Floats, targets: Targets, default_member: int = 0
    ) -> EnsembleCalibration:
        """Return the calibration of held-out `logits` [nodes, members, outputs] to `targets`.

        With few labels, the result stays near the member at index `default_member` alone.
        """

    @abstractmethod
    def create_head(self) -> nn.Module:
        """Return the exportable form of `EnsembleCalibration.compute_predictions`."""
