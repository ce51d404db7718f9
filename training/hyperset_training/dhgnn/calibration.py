"""Weighting the ensemble members, so that probabilities are calibrated and match the base rates."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from hyperset_core.data.ragged import Bools, Floats

BIAS_PENALTY = 5
MIN_MEMBER_WEIGHT = 0.001
TEMPERATURES = np.array([0.5, 0.7, 1, 1.4, 2, 3], np.float32)

type Float64s = NDArray[np.float64]
# From combined logits [nodes, outputs] to the summed loss, and its gradient in those logits.
type LossFunction = Callable[[Float64s], tuple[float, Float64s]]


@dataclass(frozen=True)
class EnsembleCalibration(ABC):
    """The map from the members' logits to predictions, through Σ_m weights_m logits_m + bias."""

    weights: Floats  # [members]
    bias: Floats  # [outputs]
    loss: float = 0  # the negative log likelihood of the nodes that it was fitted to
    thresholds: Floats | None = None  # [labels], for a multilabel task

    @property
    def head_parameters(self) -> Floats | None:
        """What the exported output head needs besides the combined logits, if anything."""
        return None

    def combine_logits(self, logits: Floats) -> Floats:
        """Return [nodes, outputs] for the members' `logits` [nodes, members, outputs]."""
        return self.weights.astype(logits.dtype) @ logits + self.bias

    @abstractmethod
    def compute_predictions(self, logits: Floats) -> Floats:
        """Return the task's output rows for `logits` [nodes, members, outputs]."""

    def transfer_calibration(
        self,
        logits_before_refit: Floats,
        logits_after_refit: Floats,
        spread_mask: Bools | slice = slice(None),
        mean_mask: Bools | slice = slice(None),
    ) -> Self:
        """Return the calibration of the refitted members, without labels.

        Args:
            logits_before_refit: [nodes, members, outputs].
            logits_after_refit: The same shape, for the same nodes.
            spread_mask: The nodes on which each member's logit standard deviation is matched.
            mean_mask: The nodes on which each output's mean prediction is matched.
        """
        old_spreads = self._compute_spreads(logits_before_refit[spread_mask])
        new_spreads = self._compute_spreads(logits_after_refit[spread_mask])
        weights = self.weights * old_spreads / new_spreads
        old_logits = logits_before_refit[mean_mask]
        new_logits = logits_after_refit[mean_mask]
        old_means = self.weights @ old_logits.mean(0, dtype=float)
        bias = self.bias + old_means - weights @ new_logits.mean(0, dtype=float)
        calibration = replace(self, weights=weights, bias=bias)
        expected_rates = self._compute_link_means(old_logits)
        for _ in range(4):
            calibration.bias[:] += expected_rates - calibration._compute_link_means(new_logits)
        return calibration

    def _compute_spreads(self, logits: Floats) -> Floats:
        """Return the standard deviation of each member's `logits` over the nodes, as [members]."""
        return np.sqrt(logits.var(0, dtype=float).mean(1)) + 1e-3

    @abstractmethod
    def _compute_link_means(self, logits: Floats) -> Floats:
        """Return each output's mean prediction for `logits`, in the units of `bias`."""


def fit_member_weights(
    logits: Floats, prior_logits: Floats, compute_loss: LossFunction, default_member: int
) -> tuple[Floats, Floats, float]:
    """Return the member weights and biases that minimize a regularized loss, and that loss.

    A weight scales what a member adds to `prior_logits`, so it changes no base rate; a bias can.

    Args:
        logits: [nodes, members, outputs].
        prior_logits: [outputs], which predict the prior that the members were trained with.
        compute_loss: The negative log likelihood of the nodes' labels.
        default_member: With few labels, regularization keeps the result near this member alone.
    """
    node_count, member_count, output_count = logits.shape
    deviations = logits.astype(float) - prior_logits
    defaults = np.eye(1, member_count + output_count, default_member)[0]
    penalties = np.append(np.ones(member_count), np.full(output_count, BIAS_PENALTY))

    def compute_loss_and_gradient(parameters: Float64s) -> tuple[float, Float64s]:
        weights, bias = np.split(parameters, [member_count])
        loss, errors = compute_loss(weights @ deviations + prior_logits + bias)
        offsets = parameters - defaults
        gradient = np.append(np.einsum("nhc,nc->h", deviations, errors), errors.sum(0))
        loss += penalties @ offsets**2 / 2
        return loss / node_count, (gradient + penalties * offsets) / node_count

    bounds = [(MIN_MEMBER_WEIGHT, None)] * member_count + [(None, None)] * output_count
    result = minimize(
        compute_loss_and_gradient, defaults, jac=True, bounds=bounds, options={"ftol": 1e-7}
    )
    weights, bias = np.split(result.x, [member_count])
    return weights, bias + (1 - weights.sum()) * prior_logits, result.fun * node_count


def smooth_targets(targets: Floats, prior: Floats) -> Floats:
    """Return `targets` [labels, classes] mixed with one label's worth of `prior`.

    As in Platt scaling. Otherwise a few correct predictions would allow any confidence.
    """
    return (len(targets) * targets + prior) / (len(targets) + 1)
