"""The verdict on a regression model."""

import math

from hyperset_core.bundle.manifest import (
    RegressionFitMetrics,
)
from hyperset_core.evaluation.acceptance import (
    MIN_Z_SCORE,
)
from hyperset_core.evaluation.regression_metrics import RegressionMetrics
from hyperset_core.evaluation.task_summaries import format_quantity
from hyperset_core.tasks.regression import INTERVAL_COVERAGE
from hyperset_training.report.verdicts.common import (
    Verdict,
    compare_with_best_baseline,
    format_normal_interval,
    list_node_split_caveats,
)
from hyperset_training.result import ClassifierFitResult

COVERAGE_TOLERANCE = 0.05
NEGATIVE_R2_WARNING = (
    "Its R² is negative: the held-out values' own mean has a lower squared error. Check the labels "
    "for drift and outliers."
)


def build_regression_verdict(fit: ClassifierFitResult, metrics: RegressionFitMetrics) -> Verdict:
    """Return a verdict that compares the R² in `metrics` with that of the best baseline."""
    model = metrics.model
    node_count = metrics.evaluated_node_count
    headline, baseline_name, baseline = compare_with_best_baseline(metrics, "R²")
    warnings = [NEGATIVE_R2_WARNING] if model.r2 < 0 else []
    if _has_low_coverage(model, node_count):
        warnings.append(
            f"Its {INTERVAL_COVERAGE:.0%} intervals contain only {model.interval_coverage:.0%} of "
            "the held-out values, so they are too narrow for data like that."
        )
    return Verdict(
        headline,
        f"Its mean absolute error is {format_quantity(model.mae)} and its R² {100 * model.r2:.1f}, "
        f"on {node_count:,} nodes whose labels were kept out of training. The best baseline, "
        f"{baseline_name}, has an R² of {100 * baseline.value:.1f}.",
        warnings,
        [
            format_normal_interval("R²", model.estimates["R²"]),
            f"Its {INTERVAL_COVERAGE:.0%} intervals contain {model.interval_coverage:.1%} of the "
            f"values, and have a mean width of {format_quantity(model.interval_width)}.",
            *list_node_split_caveats(fit),
        ],
    )


def _has_low_coverage(metrics: RegressionMetrics, node_count: int) -> bool:
    """Return whether the coverage in `metrics` is significantly and materially below nominal."""
    shortfall = INTERVAL_COVERAGE - metrics.interval_coverage
    null_error = math.sqrt(INTERVAL_COVERAGE * (1 - INTERVAL_COVERAGE) / node_count)
    return shortfall > max(COVERAGE_TOLERANCE, MIN_Z_SCORE * null_error)
