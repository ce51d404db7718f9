"""What a version should score on its test period, given the live version's metric on another.

The later period may be harder, so the live version's margin over chance is reduced by the ratio of
the two versions' retentions. A retention is a baseline's margin on the test period, relative to its
margin on a random split. Corrupt data lowers both margins, and is therefore not excused.
"""

import math
from typing import NamedTuple

from hyperset_core.bundle.manifest import (
    COOCCURRENCE,
    ClassifierManifest,
    Manifest,
    MatcherManifest,
    MatcherMetrics,
    NodeFitMetrics,
)
from hyperset_core.evaluation.metrics import Estimate, PairMetrics
from hyperset_core.evaluation.repeats import SubsetMetrics

FULL_RETENTION = Estimate(1, 0)


class PeriodComparison(NamedTuple):
    metric_name: str
    candidate: Estimate
    live: Estimate
    expected_value: float  # of `live`, on a period as hard as that of `candidate`
    error: float  # of `candidate`, or of the adjustment if that is larger


def has_period_difficulty(manifest: Manifest) -> bool:
    """Return whether `manifest` records how much harder its split by time is than a random one."""
    if isinstance(manifest, MatcherManifest):
        return bool(manifest.metrics and manifest.metrics.random_split_baseline)
    return bool(manifest.metrics and manifest.metrics.period_difficulty)


def compare_across_periods(candidate: Manifest, live: Manifest) -> list[PeriodComparison]:
    """Return the adjusted comparisons, or [] if `candidate` needs or allows no adjustment."""
    if not has_period_difficulty(candidate):
        return []
    if isinstance(candidate, MatcherManifest) and isinstance(live, MatcherManifest):
        has_same_period = (
            candidate.settings.split == live.settings.split
            and candidate.settings.latest_time == live.settings.latest_time
            and live.refresh is None  # a refresh advances `latest_time`, but not the metrics
        )
        if candidate.metrics and live.metrics and not has_same_period:
            return _compare_pair_periods(candidate.metrics, live.metrics)
    if isinstance(candidate, ClassifierManifest) and isinstance(live, ClassifierManifest):
        return _compare_node_periods(candidate, live)
    return []


def _compare_pair_periods(
    candidate: MatcherMetrics, live: MatcherMetrics
) -> list[PeriodComparison]:
    """Return the comparisons of the AUC of `candidate`, which is split by time, with `live`'s."""
    live_baseline_margin = (live.random_split_baseline or live.baseline).auc - 0.5
    live_auc = Estimate(live.model.auc, live.model.auc_error)
    live_retention = _compute_pair_retention(live.baseline, live.random_split_baseline, 0)
    rows: list[tuple[str, PairMetrics | SubsetMetrics, Estimate]] = []
    retention = _compute_pair_retention(
        candidate.baseline, candidate.random_split_baseline, live_baseline_margin
    )
    rows.append(("test AUC", candidate.model, retention))
    # A release with no frequency lookup merged repeats, so it was measured on new pairs only.
    new_pair_metrics = candidate.recurrence.get("model", {}).get("new")
    if not live.lookup and new_pair_metrics and candidate.distinct_split_baseline:
        baseline = candidate.recurrence[COOCCURRENCE]["new"]
        retention = _compute_pair_retention(
            baseline, candidate.distinct_split_baseline, live_baseline_margin
        )
        rows.append(("test AUC on new pairs", new_pair_metrics, retention))
    return [
        _adjust_comparison(
            name, Estimate(model.auc, model.auc_error), live_auc, retention, live_retention, 0.5
        )
        for name, model, retention in rows
    ]


def _compute_pair_retention(
    baseline: PairMetrics | SubsetMetrics, reference: PairMetrics | None, null_margin: float
) -> Estimate:
    """Return `_compute_retention` of the AUCs of `baseline` and `reference`, or 1 without one."""
    if not reference:
        return FULL_RETENTION
    return _compute_retention(
        Estimate(baseline.auc, baseline.auc_error),
        Estimate(reference.auc, reference.auc_error),
        0.5,
        null_margin,
    )


def _compare_node_periods(
    candidate: ClassifierManifest, live: ClassifierManifest
) -> list[PeriodComparison]:
    """Return the comparison of the `ranking_metric` of `candidate` with that of `live`.

    The other metrics depend on the labels' distribution, which differs between periods.
    """
    metrics, live_metrics = candidate.metrics, live.metrics
    if not (metrics and live_metrics and metrics.period_difficulty):
        return []
    difficulty, live_difficulty = metrics.period_difficulty, live_metrics.period_difficulty
    if live_difficulty and live_difficulty.latest_time == difficulty.latest_time:
        return []
    name, chance_level = metrics.ranking_metric, metrics.chance_level
    live_splits = live.split_estimates
    estimate = metrics.model.estimates.get(name)
    live_estimate = (live_splits.get("test") or live_splits.get("validation", {})).get(name)
    if not (estimate and live_estimate):
        return []
    live_retention = FULL_RETENTION
    if live_difficulty:
        live_retention = _compute_retention(
            live_difficulty.test, live_difficulty.reference, chance_level, 0
        )
    retention = _compute_retention(
        difficulty.test, difficulty.reference, chance_level, _get_baseline_margin(live_metrics)
    )
    return [
        _adjust_comparison(
            f"test {name}", estimate, live_estimate, retention, live_retention, chance_level
        )
    ]


def _get_baseline_margin(metrics: NodeFitMetrics) -> float:
    """Return the margin over chance of the best baseline in `metrics`, or 0 if it is unknown."""
    if metrics.period_difficulty:
        return metrics.period_difficulty.reference.value - metrics.chance_level
    if metrics.measured_on == "test" and not metrics.is_test_generated:
        return 0
    estimates = (row.estimates.get(metrics.ranking_metric) for row in metrics.baselines.values())
    return max((item.value - metrics.chance_level for item in estimates if item), default=0)


def _compute_retention(
    baseline: Estimate, reference: Estimate, chance_level: float, null_margin: float
) -> Estimate:
    """Return the margin of `baseline` over `chance_level`, relative to that of `reference`.

    The value is clamped to [0, 1]. It is 1 if `reference` has no positive margin. The error assumes
    a reference margin of at least `null_margin`, its value if the data is as good as before.
    Otherwise corrupt data would inflate the error that it is tested against.
    """
    reference_margin = reference.value - chance_level
    if reference_margin <= 0:
        return FULL_RETENTION
    retention = (baseline.value - chance_level) / reference_margin
    error = math.hypot(baseline.error, reference.error) / max(reference_margin, null_margin)
    return Estimate(min(max(retention, 0), 1), error)


def _adjust_comparison(
    metric_name: str,
    candidate: Estimate,
    live: Estimate,
    retention: Estimate,
    live_retention: Estimate,
    chance_level: float,
) -> PeriodComparison:
    """Return the comparison of `candidate` with `live`, given each one's retention."""
    live_margin = live.value - chance_level
    expected_value = live.value
    if retention.value < live_retention.value:
        expected_value = chance_level + live_margin * retention.value / live_retention.value
    # The baseline and the model share their test examples, so their errors are not added.
    error = max(candidate.error, live_margin * retention.error)
    return PeriodComparison(metric_name, candidate, live, expected_value, error)
