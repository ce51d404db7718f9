"""The verdict on a set matcher."""

from hyperset_core.evaluation.metrics import (
    compute_balanced_weights,
    compute_significant_sign,
    fill_missing_scores,
)
from hyperset_core.options import SplitBy
from hyperset_training.report.baselines import (
    find_best_baseline,
    format_baseline_name,
    format_suggestion_comparison,
)
from hyperset_training.report.verdicts.common import (
    REFIT_NOTE,
    Verdict,
    format_calibration_summary,
    format_confidence_interval,
    format_headline,
    simulate_calibration_error_threshold,
)
from hyperset_training.result import MatcherFitResult

MIN_FULL_COVERAGE = 0.995  # a lower coverage gets a caveat


def build_matcher_verdict(fit: MatcherFitResult) -> Verdict:
    """Return a verdict that compares `fit`'s AUC with that of the best baseline."""
    metrics = fit.metrics
    details = fit.details
    model = metrics.model
    best_name = find_best_baseline(metrics)
    baseline = metrics.baselines[best_name]
    positive_count = metrics.test_pairs
    is_time_split = fit.settings.split == SplitBy.TIME
    scores = fill_missing_scores(details.scores["model"])
    caveats = [
        format_confidence_interval(model.auc, model.auc_error, positive_count),
        format_calibration_summary(
            model.calibration_error,
            simulate_calibration_error_threshold(scores, compute_balanced_weights(details.labels)),
        ),
        "A score assumes that half of the pairs you ask about are real. If fewer are, set a prior.",
    ]
    if model.coverage < MIN_FULL_COVERAGE:
        caveats.append(
            f"{1 - model.coverage:.0%} of the real pairs got no score, as one side had nothing "
            "to go on. They count as coin flips."
        )
    if subsets := metrics.recurrence.get("model"):
        repeated = subsets["repeated"]
        new_clause = f", and {subsets['new'].auc:.1%} on new pairs" if "new" in subsets else ""
        caveats.append(
            f"{repeated.pairs / positive_count:.0%} of the real pairs repeat a training pair. The "
            f"AUC is {repeated.auc:.1%} on those{new_clause}."
        )
    if metrics.suggestions:
        caveats.append(format_suggestion_comparison(metrics.suggestions, is_time_split))
    if not is_time_split:
        caveats.append(
            "The pairs were held out at random. If your data drifts, expect less on future pairs, "
            "and measure that with a split by time."
        )
    if fit.settings.refit:
        caveats.append(REFIT_NOTE.format("pairs"))
    auc_difference = model.auc - baseline.auc
    baseline_name = format_baseline_name(best_name, is_time_split)
    split_prefix = "the latest " if is_time_split else ""
    return Verdict(
        format_headline(
            compute_significant_sign(auc_difference, model.auc_error, baseline.auc_error),
            baseline_name,
        ),
        f"Shown a real pair and a false one, it scores the real one higher {model.auc:.1%} of "
        f"the time. The best baseline, {baseline_name}, does so {baseline.auc:.1%} of the time, "
        f"and a coin 50%. That is on {split_prefix}{positive_count:,} real pairs, which were kept "
        f"out of training, and {metrics.test_negatives:,} false ones.",
        [],
        caveats,
    )
