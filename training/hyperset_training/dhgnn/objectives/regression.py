"""The objective for a number per node, with a conformal prediction interval."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hyperset_core.data.ragged import Floats
from hyperset_core.options import Task
from hyperset_core.tasks.base import Targets
from hyperset_core.tasks.regression import INTERVAL_COVERAGE
from hyperset_training.dhgnn.calibration import EnsembleCalibration, Float64s, fit_member_weights
from hyperset_training.dhgnn.models.heads import IntervalHead, TargetScale
from hyperset_training.dhgnn.objectives.base import Objective

HUBER_DELTA = 2.0  # in standard deviations of the targets
# Limits of the quantile skewness, which is 0 if symmetric, and 0.56 for an exponential.
MAX_UNTRANSFORMED_SKEWNESS = 0.35
MAX_TRANSFORMED_SKEWNESS = 0.1
MIN_RESIDUAL_VARIANCE = 1e-4  # in standardized units
# Held-out residuals are optimistic: those nodes selected the model, and later data drifts.
COVERAGE_MARGIN = 0.01
UNBOUNDED = 1e30


@dataclass(frozen=True)
class IntervalCalibration(EnsembleCalibration):
    """The combined logit is a standardized value, to which `offsets` are added for the bounds."""

    scale: TargetScale = field(kw_only=True)
    offsets: tuple[float, float] = field(kw_only=True)
    # Inverting a skewed scale gives a median. This factor turns it into a mean.
    mean_factor: float = field(default=1.0, kw_only=True)

    @property
    def head_parameters(self) -> Floats:
        return np.array([self.mean_factor, *self.offsets])

    def compute_predictions(self, logits: Floats) -> Floats:
        """Return [nodes, 3]: each value and the bounds of its interval, in the targets' units."""
        combined_logits = torch.as_tensor(self.combine_logits(logits), dtype=torch.float64)
        parameters = torch.as_tensor(self.head_parameters[None])
        return IntervalHead(self.scale)(combined_logits, parameters).numpy()

    def _compute_link_means(self, logits: Floats) -> Floats:
        return self.combine_logits(logits).mean(0)


class RegressionObjective(Objective):
    """The Huber loss on standardized targets.

    Skewed targets are first compressed with asinh, so their intervals widen with the value.
    Outliers are clipped for training, and not for the intervals.
    """

    task = Task.REGRESSION

    def __init__(self, targets: Targets) -> None:
        values = targets[:, 0].astype(float)
        origin, unit, is_skewed = _fit_compression(values)
        compressed = _compress_values(values, origin, unit, is_skewed)
        lower, upper = _find_outlier_fences(compressed)
        inliers = compressed.clip(lower, upper)
        mean = float(inliers.mean())
        spread = float(inliers.std()) or 1.0
        self._label_range = (lower - mean) / spread, (upper - mean) / spread
        self._scale = TargetScale(
            origin=origin,
            unit=unit,
            is_skewed=is_skewed,
            mean=mean,
            spread=spread,
            # A skewed scale would extrapolate exponentially.
            z_range=self._label_range if is_skewed else (-UNBOUNDED, UNBOUNDED),
            minimum=0.0 if values.min() >= 0 else -UNBOUNDED,
        )
        self._mean_target = values.mean(keepdims=True)
        self.output_scale = float(abs(values).mean()) or 1.0
        self.prior = np.zeros(1, np.float32)
        self.initial_bias = np.zeros(1, np.float32)

    @property
    def prior_prediction(self) -> Floats:
        return self._mean_target

    def get_state(self) -> dict[str, Any]:
        return {"scale": asdict(self._scale), "label_range": self._label_range}

    def load_state(self, state: dict[str, Any]) -> None:
        self._scale = TargetScale(**state["scale"])
        self._label_range = tuple(state["label_range"])

    def encode_labels(self, targets: Targets) -> Floats:
        return self._standardize_targets(targets).clip(*self._label_range).astype(np.float32)

    def _standardize_targets(self, targets: Targets) -> Float64s:
        scale = self._scale
        values = _compress_values(targets.astype(float), scale.origin, scale.unit, scale.is_skewed)
        return (values - scale.mean) / scale.spread

    def compute_losses(self, logits: Tensor, label_inputs: Tensor) -> Tensor:
        expanded_inputs = label_inputs.expand_as(logits)
        return F.huber_loss(logits, expanded_inputs, reduction="none", delta=HUBER_DELTA)[..., 0]

    def compute_validation_score(self, logits: Floats, targets: Targets) -> float:
        """Return the mean Gaussian log likelihood, up to a constant. Calibration fits the mean."""
        residuals = logits - self.encode_labels(targets)
        return float(-np.log(residuals.var() + MIN_RESIDUAL_VARIANCE) / 2)

    def compute_curve_metric(self, logits: Floats, targets: Targets) -> float:
        """Return the R² on the standardized scale."""
        labels = self.encode_labels(targets)
        return float(1 - np.square(logits - labels).mean() / (labels.var() or 1))

    def fit_calibration(
        self, logits: Floats, targets: Targets, default_member: int = 0
    ) -> IntervalCalibration:
        labels = self.encode_labels(targets)

        def compute_loss(combined_logits: Float64s) -> tuple[float, Float64s]:
            """The Gaussian negative log likelihood, at the variance that minimizes it."""
            residuals = combined_logits - labels
            variance = np.square(residuals).mean() + MIN_RESIDUAL_VARIANCE
            return len(labels) * np.log(variance) / 2, residuals / variance

        weights, bias, loss = fit_member_weights(
            logits, self.initial_bias, compute_loss, default_member
        )
        predictions = weights @ logits + bias
        residuals = self._standardize_targets(targets) - predictions
        return IntervalCalibration(
            weights,
            bias,
            loss,
            scale=self._scale,
            offsets=compute_conformal_offsets(residuals),
            mean_factor=self._fit_mean_factor(predictions, labels),
        )

    def _fit_mean_factor(self, predictions: Floats, labels: Floats) -> float:
        """Return the factor that makes the mean of the expanded `predictions` that of `labels`."""
        scale = self._scale
        if not scale.is_skewed:
            return 1.0
        label_sum, prediction_sum = (
            np.sinh(scale.mean + scale.spread * values.astype(float).clip(*scale.z_range)).sum()
            for values in (labels, predictions)
        )
        return float(label_sum / prediction_sum) if label_sum * prediction_sum > 0 else 1.0

    def create_head(self) -> nn.Module:
        return IntervalHead(self._scale)


def compute_conformal_offsets(residuals: Float64s) -> tuple[float, float]:
    """Return the quantiles of held-out `residuals` between which a new one falls.

    The level is `INTERVAL_COVERAGE`, plus `COVERAGE_MARGIN` and half of its standard error.
    """
    standard_error = (INTERVAL_COVERAGE * (1 - INTERVAL_COVERAGE) / len(residuals)) ** 0.5
    tail = max(0, 1 - INTERVAL_COVERAGE - COVERAGE_MARGIN - standard_error / 2) / 2
    # A new residual falls below the k-th smallest of n with probability k / (n + 1).
    lower, upper = np.quantile(residuals, [tail, 1 - tail], method="weibull").tolist()
    return lower, upper


def _compress_values(values: Float64s, origin: float, unit: float, is_skewed: bool) -> Float64s:
    scaled_values = (values - origin) / unit
    return np.arcsinh(scaled_values) if is_skewed else scaled_values


def _compute_skewness(quantiles: Float64s) -> float:
    """Return the skewness in [-1, 1] of the 5%, 50% and 95% `quantiles`."""
    low, median, high = quantiles
    return float((high + low - 2 * median) / (high - low)) if high > low else 0.0


def _fit_compression(values: Float64s) -> tuple[float, float, bool]:
    """Return the origin and unit of the mildest asinh that makes `values` symmetric, and true.

    If they are nearly symmetric already, or no asinh helps, return their median, 1 and false.
    """
    quantiles = np.quantile(values, [0.05, 0.5, 0.95])
    skewness = _compute_skewness(quantiles)
    if abs(skewness) > MAX_UNTRANSFORMED_SKEWNESS:
        # The origin is beyond the short tail. Zero makes errors relative for positive amounts.
        origin = float(np.quantile(values, 0.01 if skewness > 0 else 0.99))
        origins = [0.0, origin] if origin * skewness > 0 else [origin]
        for origin in origins:
            for unit in (quantiles[2] - quantiles[0]) * 0.5 ** np.arange(20):
                new_skewness = _compute_skewness(_compress_values(quantiles, origin, unit, True))
                if new_skewness * np.sign(skewness) < MAX_TRANSFORMED_SKEWNESS:
                    return origin, float(unit), True
    return float(quantiles[1]), 1.0, False


def _find_outlier_fences(values: Float64s) -> tuple[float, float]:
    """Return the bounds beyond which `values` are outliers: 5 standard deviations if normal."""
    low, high = np.quantile(values, [0.05, 0.95]).tolist()
    if low == high:
        return float(values.min()), float(values.max())
    return 2 * low - high, 2 * high - low
