"""The statistical tests of new records' metrics against those of training."""

import math
from typing import Annotated, TypedDict

from pydantic import Field

from hyperset_core.bundle.manifest import ClassifierMetrics, Manifest, MatcherMetrics
from hyperset_core.evaluation.metrics import Estimate
from hyperset_core.monitoring.base import Measurement
from hyperset_core.monitoring.drift import MIN_RECORD_COUNT

MIN_Z_SCORE = 3  # high, as several metrics are tested after every write
MIN_DECREASE = 0.02  # a smaller one is ignored, however significant
CORRUPTION_Z_SCORE = 2
MIN_RETAINED_FRACTION = 0.5  # of training's margin over chance, in a batch that is not corrupt


class MetricComparison(TypedDict):
    name: str
    training: Annotated[Estimate, Field(description="On training's held-out examples.")]
    current: Annotated[
        Estimate | None, Field(description=f"Null under {MIN_RECORD_COUNT} records.")
    ]
    is_degraded: bool


def compare_metrics(manifest: Manifest, measurement: Measurement) -> list[MetricComparison]:
    """Return each holdout metric of `manifest` beside its value in `measurement`."""
    metrics = manifest.metrics
    if metrics is None:
        return []
    if isinstance(metrics, MatcherMetrics):
        training_estimates = {"AUC": Estimate(metrics.model.auc, metrics.model.auc_error)}
    else:
        training_estimates = metrics.model.estimates
    estimates = measurement.estimates if measurement.record_count >= MIN_RECORD_COUNT else {}
    # With imbalanced classes, the accuracy follows the class frequencies more than the model.
    is_imbalanced = isinstance(metrics, ClassifierMetrics) and metrics.is_imbalanced
    comparisons: list[MetricComparison] = []
    for name, training in training_estimates.items():
        current = estimates.get(name)
        is_degraded = False
        if current and name == metrics.ranking_metric:
            current = _bound_error(current, training, metrics.chance_level, measurement.null_error)
        if current and not (name == "accuracy" and is_imbalanced):
            noise = MIN_Z_SCORE * math.hypot(current.error, training.error)
            is_degraded = training.value - current.value > max(MIN_DECREASE, noise)
        comparisons.append(
            {"name": name, "training": training, "current": current, "is_degraded": is_degraded}
        )
    return comparisons


def _bound_error(
    current: Estimate, training: Estimate, chance_level: float, null_error: float
) -> Estimate:
    """Return `current` with at least the error that `null_error` implies at the pooled value.

    An empirical error is near 0 when a class has only one or two examples. The bound is binomial:
    `null_error` at `chance_level`, and 0 at a value of 1.
    """
    margin = ((current.value + training.value) / 2 - chance_level) / (1 - chance_level)
    min_error = null_error * math.sqrt(max(0, 1 - margin**2))
    return Estimate(current.value, max(current.error, min_error))


def explain_corruption(manifest: Manifest, measurement: Measurement) -> str | None:
    """Return why the batch with `measurement` is corrupt for `manifest`, or None if it is not.

    Its ranking metric must be degraded, and retain under half of training's margin over chance:
    either significantly so, or while it is not significantly above chance.
    """
    if manifest.metrics is None:
        return None
    chance_level = manifest.metrics.chance_level
    for comparison in compare_metrics(manifest, measurement):
        name, training, current = comparison["name"], comparison["training"], comparison["current"]
        if not (current and comparison["is_degraded"] and name == manifest.metrics.ranking_metric):
            continue
        limit = chance_level + MIN_RETAINED_FRACTION * (training.value - chance_level)
        noise = CORRUPTION_Z_SCORE * current.error
        if current.value < min(limit, chance_level + noise):
            finding = "no better than chance"
        elif current.value + noise < limit:
            finding = "far below training"
        else:
            return None
        return (
            f"The {name} on {measurement.record_count:,} new records is {finding}: "
            f"{format_estimate(current)}, against {format_estimate(training)} at training."
        )
    return None


def format_estimate(estimate: Estimate) -> str:
    """Return the value and the standard error of `estimate`, with three decimals."""
    return f"{estimate.value:.3f} ± {estimate.error:.3f}"
