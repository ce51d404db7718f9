"""The verdict on a fit: its main metric, the comparison with a baseline, and the caveats."""

from dataclasses import replace

from hyperset_core.bundle.manifest import (
    ClassifierMetrics,
    MultilabelFitMetrics,
    RegressionFitMetrics,
)
from hyperset_core.evaluation.acceptance import (
    MIN_Z_SCORE,
    compute_z_score,
    find_significance_failure,
)
from hyperset_training.report.verdicts.common import NO_SKILL_HEADLINE, Verdict
from hyperset_training.report.verdicts.multiclass import build_multiclass_verdict
from hyperset_training.report.verdicts.multilabel import build_multilabel_verdict
from hyperset_training.report.verdicts.pairs import build_matcher_verdict
from hyperset_training.report.verdicts.regression import build_regression_verdict
from hyperset_training.result import ClassifierFitResult, FitResult, MatcherFitResult

__all__ = ["NO_SKILL_HEADLINE", "NO_SKILL_ON_USER_TEST_HEADLINE", "Verdict", "build_verdict"]

NO_SKILL_ON_USER_TEST_HEADLINE = (
    "This model is better than chance on validation data, but not measurably on your test labels."
)
USER_TEST_WARNING = (
    "Labels marked `test` never decide whether a version goes live. Check them for errors or drift."
)


def build_verdict(fit: FitResult) -> Verdict:
    """Return the verdict on `fit`.

    The headline is `NO_SKILL_HEADLINE` exactly when the significance check blocks promotion.
    """
    verdict = _build_task_verdict(fit)
    if failure := find_significance_failure(fit.bundle.manifest):
        return replace(verdict, headline=NO_SKILL_HEADLINE, warnings=[failure, *verdict.warnings])
    if isinstance(fit, ClassifierFitResult) and _is_insignificant_on_user_test(fit):
        warnings = [USER_TEST_WARNING, *verdict.warnings]
        return replace(verdict, headline=NO_SKILL_ON_USER_TEST_HEADLINE, warnings=warnings)
    return verdict


def _is_insignificant_on_user_test(fit: ClassifierFitResult) -> bool:
    """Return whether `fit` is not significantly above chance on user-supplied test labels."""
    metrics = fit.metrics
    if metrics.measured_on != "test" or metrics.is_test_generated:
        return False
    estimate = metrics.model.estimates.get(metrics.ranking_metric)
    if estimate is None:
        return True
    margin = estimate.value - metrics.chance_level
    return compute_z_score(margin, metrics.chance_errors["test"]) <= MIN_Z_SCORE


def _build_task_verdict(fit: FitResult) -> Verdict:
    """Return the verdict for `fit`'s model type and task, before the significance checks."""
    if isinstance(fit, MatcherFitResult):
        return build_matcher_verdict(fit)
    match fit.metrics:
        case ClassifierMetrics():
            return build_multiclass_verdict(fit, fit.metrics)
        case MultilabelFitMetrics():
            return build_multilabel_verdict(fit, fit.metrics)
        case RegressionFitMetrics():
            return build_regression_verdict(fit, fit.metrics)
