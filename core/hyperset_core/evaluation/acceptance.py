"""The checks that a version must pass to go live. They read only manifests.

They use validation data and a test split that Hyperset generated. They never use labels that the
user marked `test`. A baseline never blocks a version: it can only explain a lower metric.
"""

import math
from collections.abc import Sequence
from statistics import fmean

from hyperset_core.bundle.manifest import (
    ClassifierManifest,
    ClassifierMetrics,
    Manifest,
    MatcherManifest,
    MultilabelFitMetrics,
)
from hyperset_core.evaluation.metrics import Estimate, compute_significant_sign
from hyperset_core.evaluation.periods import (
    PeriodComparison,
    compare_across_periods,
    has_period_difficulty,
)
from hyperset_core.options import SplitBy

MIN_Z_SCORE = 2  # for one split to be significant
# For all splits combined. It is the 1% level, as model selection inflates the validation AUC.
MIN_COMBINED_Z_SCORE = 2.33
MIN_TEST_Z_SCORE = 1  # validation data selected the model, so it cannot replace the test split
MIN_REGRESSION = 0.01  # a smaller decrease is ignored, however significant
MIN_REGRESSION_ACROSS_PERIODS = 0.03  # the same, where the test splits cover different times

NO_SIGNAL_FIX = "Check the labels and the inputs, or add more examples, and train again."
DRIFT_FIX = "Check the held-out examples for wrong labels or drift, and train again."
REGRESSION_FIX = "Check the data and the options that changed, and train again."


def find_significance_failure(manifest: Manifest) -> str | None:
    """Return the cause and the fix if `manifest` is not significantly above chance, else None.

    Each split's `ranking_metric` gets a z-score under the null hypothesis of shuffled labels, and
    the z-scores are combined by Stouffer's method. A test split that is not significant by itself
    must be consistent with the validation split.
    """
    metrics = manifest.metrics
    splits = manifest.split_estimates
    if not (metrics and splits):
        return None
    if isinstance(metrics, ClassifierMetrics) and not metrics.validation:
        return _find_recall_failure(metrics)
    split_name = "test" if "test" in splits else "validation"
    metric_name, chance_level = metrics.ranking_metric, metrics.chance_level
    if metric_name not in splits[split_name]:
        if isinstance(metrics, ClassifierMetrics):
            cause = "class. Label more nodes of the other classes"
        else:
            cause = "label. Add nodes with other labels"
        return (
            f"It could not be measured against chance: its {split_name} nodes all have one "
            f"{cause}, or choose another split."
        )
    estimates = {name: row[metric_name] for name, row in splits.items() if metric_name in row}
    null_errors = {
        name: metrics.chance_errors.get(name, estimate.error)
        for name, estimate in estimates.items()
    }
    z_scores = {
        name: compute_z_score(estimate.value - chance_level, null_errors[name])
        for name, estimate in estimates.items()
    }

    is_significant = sum(z_scores.values()) > MIN_COMBINED_Z_SCORE * math.sqrt(len(z_scores))
    has_drift = False
    if len(estimates) == 2 and z_scores["test"] <= MIN_Z_SCORE:
        validation = estimates["validation"]
        difference = estimates["test"].value - validation.value
        has_drift = compute_significant_sign(difference, null_errors["test"], validation.error) < 0
        if has_drift or z_scores["test"] <= MIN_TEST_Z_SCORE:
            is_significant = False
    if is_significant:
        return None
    measurements = ", and ".join(
        f"its {name} {metric_name} is {100 * estimate.value:.1f} where chance gives "
        f"{_format_estimate(Estimate(chance_level, null_errors[name]))}"
        for name, estimate in estimates.items()
    )
    fix = DRIFT_FIX if has_drift and z_scores["validation"] > MIN_Z_SCORE else NO_SIGNAL_FIX
    return f"It is not measurably better than chance: {measurements}. {fix}"


def _find_recall_failure(metrics: ClassifierMetrics) -> str | None:
    """Return the cause and the fix if the mean recall in `metrics` is not significant, else None.

    This is for manifests of format 1, which have no AUC. Under the null hypothesis, the mean recall
    of k classes is 1 / k.
    """
    recalls = metrics.model.recalls
    null_recall = 1 / max(1, len(recalls))
    variance = sum(
        null_recall * (1 - null_recall) / max(1, metrics.class_sizes.get(class_name, 1))
        for class_name in recalls
    )
    mean_recall = null_recall * sum(recalls.values())
    standard_error = null_recall * math.sqrt(variance)
    z_score = compute_z_score(mean_recall - null_recall, standard_error)
    if len(recalls) > 1 and z_score > MIN_Z_SCORE:
        return None
    return (
        f"It is not measurably better than chance: its mean recall is {100 * mean_recall:.1f} "
        f"where chance gives {_format_estimate(Estimate(null_recall, standard_error))}. "
        f"{NO_SIGNAL_FIX}"
    )


def compute_z_score(difference: float, error: float) -> float:
    """Return `difference` in units of `error`. Constant scores have 0 for both, and give 0."""
    return difference / max(error, 1e-6)


def find_task_change(candidate: Manifest, live: Manifest, live_version: int) -> str | None:
    """Return the cause and the fix if `candidate` has another task than `live`, else None."""
    if not (isinstance(candidate, ClassifierManifest) and isinstance(live, ClassifierManifest)):
        return None
    if candidate.task == live.task:
        return None
    return (
        f"Its task is {candidate.task}, but the live version {live_version} has {live.task}, "
        "so its responses have other fields. Update the callers first, or publish it under another "
        "model name."
    )


def find_regression(candidate: Manifest, live: Manifest, live_version: int) -> str | None:
    """Return the cause and the fix if `candidate` is clearly worse than `live`, else None.

    Each metric is compared on the test split, and as the mean of the splits that both recorded.
    """
    if not is_comparable(candidate, live):
        return None
    if comparisons := compare_across_periods(candidate, live):
        return _find_regression_across_periods(comparisons, live_version)
    candidate_splits, live_splits = candidate.split_estimates, live.split_estimates
    common_splits = {
        metric: [
            name
            for name, estimates in candidate_splits.items()
            if metric in estimates and metric in live_splits.get(name, {})
        ]
        for metric in ("accuracy", "mAP", "AUC", "R²", "rank correlation")
    }
    metrics = candidate.metrics
    is_imbalanced = isinstance(metrics, ClassifierMetrics) and metrics.is_validation_imbalanced
    if is_imbalanced and common_splits["AUC"]:
        del common_splits["accuracy"]
    if (
        isinstance(metrics, MultilabelFitMetrics)
        and isinstance(live.metrics, MultilabelFitMetrics)
        and metrics.class_sizes.keys() - live.metrics.class_sizes.keys()
    ):
        del common_splits["mAP"]  # a new, rare label lowers it
    for metric, split_names in common_splits.items():
        if not split_names:
            continue
        split_groups = [["test"], split_names] if "test" in split_names else [split_names]
        for names in split_groups:
            candidate_estimate = _average_estimates(
                [candidate_splits[name][metric] for name in names]
            )
            live_estimate = _average_estimates([live_splits[name][metric] for name in names])
            difference = candidate_estimate.value - live_estimate.value
            if difference < -MIN_REGRESSION and compute_significant_sign(
                difference, candidate_estimate.error, live_estimate.error
            ):
                return (
                    f"It is clearly worse than the live version {live_version}: its "
                    f"{' and '.join(names)} {metric} is {_format_estimate(candidate_estimate)}, "
                    f"against {_format_estimate(live_estimate)}. {REGRESSION_FIX}"
                )
    return None


def _find_regression_across_periods(
    comparisons: list[PeriodComparison], live_version: int
) -> str | None:
    """Return the cause and the fix if any of `comparisons` is clearly a loss, else None."""
    for metric_name, candidate, live, expected_value, error in comparisons:
        difference = candidate.value - expected_value
        if difference < -MIN_REGRESSION_ACROSS_PERIODS and compute_significant_sign(
            difference, error, live.error
        ):
            adjustment = ""
            if expected_value != live.value:
                adjustment = f", or {100 * expected_value:.1f} on a split as hard as this"
            return (
                f"It is clearly worse than the live version {live_version}: its {metric_name} is "
                f"{_format_estimate(candidate)}, against {_format_estimate(live)}{adjustment}. "
                f"{REGRESSION_FIX}"
            )
    return None


def is_comparable(candidate: Manifest, live: Manifest) -> bool:
    """Return whether a lower metric of `candidate` shows that it is worse than `live`.

    That needs the same task or negatives, and a split that is no harder: the same one, or a random
    one, which is the most favorable. A harder split also serves if its difficulty was measured.
    """
    if isinstance(candidate, MatcherManifest) and isinstance(live, MatcherManifest):
        has_same_negatives = candidate.settings.negatives == live.settings.negatives
        has_comparable_split = candidate.settings.split in (SplitBy.RANDOM, live.settings.split)
        return has_same_negatives and (has_comparable_split or has_period_difficulty(candidate))
    if isinstance(candidate, ClassifierManifest) and isinstance(live, ClassifierManifest):
        if candidate.task != live.task:
            return False
        if candidate.table_schema.time_column and _may_read_later_nodes(live):
            return False
        has_comparable_split = candidate.settings.split_by in (None, live.settings.split_by)
        return has_comparable_split or has_period_difficulty(candidate)
    return False


def _may_read_later_nodes(manifest: ClassifierManifest) -> bool:
    """Return whether `manifest` has links and no time column, which can inflate its metrics."""
    schema = manifest.table_schema
    link_count = manifest.counts.get("edges", 0) + manifest.counts.get("hyperedges", 0)
    return not schema.time_column and bool(link_count or schema.group_columns)


def _average_estimates(estimates: Sequence[Estimate]) -> Estimate:
    """Return the mean of independent `estimates`, with its standard error."""
    error = math.hypot(*(estimate.error for estimate in estimates)) / len(estimates)
    return Estimate(fmean(estimate.value for estimate in estimates), error)


def _format_estimate(estimate: Estimate) -> str:
    return f"{100 * estimate.value:.1f} ± {100 * estimate.error:.1f}"


def format_promote_hint(model: str, version: int) -> str:
    """Return a sentence with the command that promotes `version` of `model` manually."""
    return f"To make it live as it is: hyperset models promote {model} {version}"


def explain_no_live_version(model: str, version: int, manifest: Manifest) -> str:
    """Return why `model` has no live version, given its newest `version` and that `manifest`."""
    failure = find_significance_failure(manifest)
    cause = f"was blocked. {failure}" if failure else "is stored, but was not promoted."
    return f"Version {version} {cause} {format_promote_hint(model, version)}"
