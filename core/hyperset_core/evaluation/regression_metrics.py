"""The metrics of the regression task, in which a node's label is a number."""

import math
from dataclasses import dataclass

import numpy as np

from hyperset_core.data.ragged import Floats
from hyperset_core.errors import InputError
from hyperset_core.evaluation.metrics import Estimate, compute_placement_values


@dataclass(frozen=True)
class RegressionMetrics:
    """MAE, RMSE and widths are in the label's units. An `_error` is one standard error."""

    r2: float  # 0 if all targets are equal
    r2_error: float
    mae: float
    mae_error: float
    rmse: float
    rmse_error: float
    rank_correlation: float | None  # Spearman's; None if all targets are equal
    rank_correlation_error: float | None
    interval_coverage: float  # the fraction of the targets within their interval
    interval_coverage_error: float
    interval_width: float  # the mean

    @property
    def estimates(self) -> dict[str, Estimate]:
        """R² and, if defined, the rank correlation, with their standard errors."""
        r2 = Estimate(self.r2, self.r2_error)
        if self.rank_correlation is None:
            return {"R²": r2}
        correlation = Estimate(self.rank_correlation, self.rank_correlation_error or 0)
        return {"R²": r2, "rank correlation": correlation}


def compute_regression_metrics(outputs: Floats, targets: Floats) -> RegressionMetrics:
    """Return the metrics of `outputs` against `targets` [nodes, 1].

    `outputs` is [nodes, 3]: a value and its interval's bounds. A row of NaN is a missing
    prediction. It counts as the mean of the other values, and its interval as a miss. Standard
    errors use the delta method.
    """
    labels = targets[:, 0].astype(float)
    values, lower_bounds, upper_bounds = outputs.astype(float).T
    has_prediction = ~np.isnan(values)
    if not has_prediction.any():
        raise InputError("No labelled node has a feature or a link that the model can read.")
    values = np.where(has_prediction, values, values[has_prediction].mean())
    absolute_errors = abs(values - labels)
    squared_errors = absolute_errors**2
    rmse = math.sqrt(squared_errors.mean())
    covered_mask = (lower_bounds <= labels) & (labels <= upper_bounds)
    r2 = Estimate(0.0, 0.0)
    correlation = None
    if np.ptp(labels) > 0:
        squared_deviations = (labels - labels.mean()) ** 2
        error_ratio = float(squared_errors.mean() / squared_deviations.mean())
        influences = (squared_errors - error_ratio * squared_deviations) / squared_deviations.mean()
        r2 = Estimate(1 - error_ratio, _compute_error_of_mean(influences))
        correlation = _compute_rank_correlation(values, labels)
    return RegressionMetrics(
        r2=r2.value,
        r2_error=r2.error,
        mae=float(absolute_errors.mean()),
        mae_error=_compute_error_of_mean(absolute_errors),
        rmse=rmse,
        rmse_error=_compute_error_of_mean(squared_errors) / (2 * rmse) if rmse else 0.0,
        rank_correlation=correlation.value if correlation else None,
        rank_correlation_error=correlation.error if correlation else None,
        interval_coverage=float(covered_mask.mean()),
        interval_coverage_error=_compute_error_of_mean(covered_mask.astype(float)),
        interval_width=float((upper_bounds - lower_bounds)[has_prediction].mean()),
    )


def _compute_error_of_mean(values: Floats) -> float:
    """Return the standard error of the mean of `values`."""
    return float(values.std()) / math.sqrt(len(values))


def _compute_rank_correlation(values: Floats, labels: Floats) -> Estimate:
    """Return Spearman's correlation of `values` with `labels`, or 0 if `values` is constant."""
    if not np.ptp(values):
        return Estimate(0.0, 0.0)
    ranks = np.stack([compute_placement_values(column, column) for column in (values, labels)])
    z_scores = (ranks - 0.5) / ranks.std(1, keepdims=True)
    products = z_scores.prod(0)
    correlation = float(products.mean())
    return Estimate(
        correlation, _compute_error_of_mean(products - correlation * (z_scores**2).mean(0))
    )


def compute_regression_null_error(node_count: int) -> float:
    """Return the rank correlation's standard deviation over permutations of `node_count` labels."""
    return 1 / math.sqrt(max(1, node_count - 1))
