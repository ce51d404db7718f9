"""The verdict type, and the sentences that several verdicts share."""

import math
from dataclasses import dataclass

import numpy as np

from hyperset_core.bundle.manifest import NodeFitMetrics
from hyperset_core.data.ragged import Floats
from hyperset_core.evaluation.metrics import (
    Estimate,
    compute_calibration_error,
    compute_significant_sign,
)
from hyperset_core.options import ColumnType
from hyperset_training.baselines.simple import PRIOR
from hyperset_training.result import ClassifierFitResult

WIDE_INTERVAL_THRESHOLD = 0.1
MAX_CALIBRATION_ERROR = 0.05
SIMULATION_COUNT = 200
REFIT_NOTE = "These figures come from before the refit, which added the {} that Hyperset held out."
WEAK_SIGNAL_WARNING = "The data has little signal: over two thirds of a guess's errors remain."
NO_SKILL_HEADLINE = "Do not rely on this model: it is not measurably better than chance."


@dataclass(frozen=True)
class Verdict:
    """The conclusion of a training report.

    `headline` compares the model with its best baseline, `finding` gives the metrics behind it, and
    `trust` lists their confidence interval, calibration and caveats.
    """

    headline: str
    finding: str
    warnings: list[str]
    trust: list[str]


def format_headline(sign: int, baseline_name: str) -> str:
    """Return the headline for `sign`, that of the model minus the baseline; 0 is insignificant."""
    if not sign:
        return f"This model is not measurably different from {baseline_name}."
    return f"This model is clearly {'better' if sign > 0 else 'worse'} than {baseline_name}."


def format_confidence_interval(metric: float, standard_error: float, sample_count: int) -> str:
    """Return a sentence with the 95% Wilson interval of `metric`, a proportion.

    The sample size is the one that `standard_error` implies, or `sample_count` if `standard_error`
    is 0 or `metric` is 0 or 1.
    """
    effective_size = (
        metric * (1 - metric) / standard_error**2
        if standard_error and 0 < metric < 1
        else sample_count
    )
    center = (metric * effective_size + 2) / (effective_size + 4)
    half_width = 2 * math.sqrt(metric * (1 - metric) * effective_size + 1) / (effective_size + 4)
    width_note = ""
    if 2 * half_width > WIDE_INTERVAL_THRESHOLD:
        width_note = " That is wide, because so few were held out."
    bounds = f"{center - half_width:.1%} to {center + half_width:.1%}"
    return f"On more data like this, expect {bounds}, with 95% confidence.{width_note}"


def format_calibration_summary(
    calibration_error: float, noise_threshold: float, max_error: float = MAX_CALIBRATION_ERROR
) -> str:
    """Return a sentence that interprets `calibration_error`.

    An error below `max_error` is acceptable. A larger one is attributed to sampling noise unless it
    exceeds `noise_threshold`.
    """
    if calibration_error < max_error:
        advice = "so they can be taken at face value"
    elif calibration_error > noise_threshold:
        advice = "so they are best used for ranking"
    else:
        advice = "which chance alone could give with so few examples"
    return (
        f"Its probabilities are off by {100 * calibration_error:.1f} points on average, {advice}."
    )


def simulate_calibration_error_threshold(probabilities: Floats, weights: Floats) -> float:
    """Return the 95th percentile of the calibration error if `probabilities` were exact.

    Each simulation resamples `probabilities` by `weights`, at their effective sample size.
    """
    rng = np.random.default_rng(0)
    effective_size = round(weights.sum() ** 2 / (weights @ weights))
    samples = rng.choice(
        probabilities,
        (SIMULATION_COUNT, effective_size),
        p=weights.astype(float) / weights.sum(dtype=float),
    )
    errors = [
        compute_calibration_error(sample, rng.random(effective_size) < sample) for sample in samples
    ]
    return float(np.quantile(errors, 0.95))


def format_normal_interval(metric_name: str, estimate: Estimate) -> str:
    """Return a sentence with the 95% normal interval of `estimate`, a metric of at most 1."""
    lower_bound = estimate.value - 2 * estimate.error
    upper_bound = min(1, estimate.value + 2 * estimate.error)
    return (
        f"On more data like this, expect {metric_name} from {100 * lower_bound:.1f} to "
        f"{100 * upper_bound:.1f}, with 95% confidence."
    )


def compare_with_best_baseline(
    metrics: NodeFitMetrics, metric_name: str
) -> tuple[str, str, Estimate]:
    """Return the headline by `metric_name`, and the best baseline's name and estimate."""
    estimates = {name: row.estimates[metric_name] for name, row in metrics.baselines.items()}
    best_name = max(estimates, key=lambda name: estimates[name].value)
    model, baseline = metrics.model.estimates[metric_name], estimates[best_name]
    sign = compute_significant_sign(model.value - baseline.value, model.error, baseline.error)
    phrase = "the prior" if best_name == PRIOR else best_name
    return format_headline(sign, phrase), phrase, baseline


def list_node_split_caveats(fit: ClassifierFitResult) -> list[str]:
    """Return sentences on the limits of the split on which `fit` was measured."""
    metrics = fit.metrics
    caveats = []
    if metrics.measured_on == "val":
        caveats.append("These nodes also chose the epoch and the calibration, so expect less.")
    caveats.append("The figures are for stored nodes. A new one with fewer links may do worse.")
    has_date_column = any(column_type == ColumnType.DATE for _, column_type in fit.settings.kinds)
    if has_date_column and metrics.refitted and not fit.settings.split_by:
        caveats.append(
            "The nodes were held out at random. To measure on the latest, split by date."
        )
    if metrics.refitted:
        caveats.append(REFIT_NOTE.format("labels"))
    return caveats
