"""A fit's metrics as sentences and tables, shared by the CLI and the report."""

from collections.abc import Iterator

from hyperset_core.bundle.manifest import (
    ClassifierSettings,
    MatcherMetrics,
    MatcherSettings,
    ModelSettings,
    NodeFitMetrics,
)
from hyperset_core.data.hypergraph import SIDES
from hyperset_core.evaluation.summary import (
    SummaryBlock,
    format_count,
    format_pair_table,
    format_rank_metrics,
    format_recurrence,
)
from hyperset_core.evaluation.task_summaries import TASK_SUMMARIES
from hyperset_core.options import Negatives, SplitBy
from hyperset_training.report.baselines import find_best_baseline, list_suggestion_recalls
from hyperset_training.result import FitResult, MatcherFitResult

MIN_LISTED_WEIGHT = 0.01  # an ensemble member is listed if its weight is greater
MEMBER_DESCRIPTIONS = {  # by the name that a manifest stores
    "table": "MLPs",
    "linear": "linear model",
    "smoothing": "feature propagation",
    "deep": "sampled DHGNN layers",
    "clusters": "k-means hyperedges",
    "features alone": "MLPs without links",
}


def summarize_fit(fit: FitResult) -> list[SummaryBlock]:
    """Return the sentences and tables that report the metrics of `fit`, followed by its notes."""
    if isinstance(fit, MatcherFitResult):
        return [*_summarize_matcher(fit.metrics, fit.settings), *fit.notes]
    return [*_summarize_classifier(fit.metrics, fit.settings), *fit.notes]


def _summarize_matcher(
    metrics: MatcherMetrics, settings: MatcherSettings
) -> Iterator[SummaryBlock]:
    """Yield a matcher's test, validation and suggestion `metrics`, and notes on `settings`."""
    synthetic_clause = " or made-up ones" if settings.negatives == Negatives.NEW_SETS else ""
    labeled_count = metrics.test_non_matches
    side_names: dict[str, str] = dict(zip(SIDES, settings.sides, strict=True))
    labeled_clause = f", {labeled_count:,} that you labelled 0," if labeled_count else ""
    is_time_split = settings.split == SplitBy.TIME
    period_clause = " (the latest by time)" if is_time_split else ""
    yield (
        f"On {format_count(metrics.test_pairs, 'held-out pair')}{period_clause}"
        f"{labeled_clause} and "
        f"{metrics.test_negatives - labeled_count:,} "
        f"mismatches of their sets{synthetic_clause}:"
    )
    yield format_pair_table({"model": metrics.model, **metrics.baselines})
    positive_percentage = 100 * metrics.test_pairs / (metrics.test_pairs + metrics.test_negatives)
    yield (
        f"Chance is an AUC of 50 and a precision of {positive_percentage:.1f}; "
        "± is one standard error."
    )
    yield "Coverage is the share of held-out pairs that got a score."
    if is_time_split:
        yield "The nearest neighbours baseline weighs recent pairs more."
    yield from format_recurrence(
        {
            method: subsets
            for method, subsets in metrics.recurrence.items()
            if method in ("model", find_best_baseline(metrics))
        }
    )
    if metrics.recurrence and not is_time_split:
        yield "The split is random, so a repeated pair's training copies may be later than it."
    yield from format_rank_metrics(metrics.ranking)
    if metrics.queries:
        yield ""
        yield [["validation queries", "examples", "AUC", "calibration error", "mean score"]] + [
            [
                query_type,
                f"{row.examples:,}",
                "" if row.auc is None else f"{100 * row.auc:.1f}",
                "" if row.calibration_error is None else f"{row.calibration_error:.1%}",
                f"{row.mean_score:.2f}",
            ]
            for query_type, row in metrics.queries.items()
        ]
    if metrics.suggestions:
        yield ""
        titles = [
            f"{'rest of' if recall.partial else 'whole'} {side_names[recall.side]}"
            for recall in metrics.suggestions
        ]
        columns = [list_suggestion_recalls(recall) for recall in metrics.suggestions]
        yield [["suggesting, recall@10", *titles]] + [
            [method, *(f"{100 * column[method]:.1f}" for column in columns)]
            for method in columns[0]
        ]
    if settings.half_life:
        yield f"Validation chose a half-life of {settings.half_life:,.0f} pairs for recency."
    if settings.reads_shared_ids:
        yield "The two sides share ids, so the model reads which are in both sets."
    if content_sources := " and ".join(settings.described_by):
        yield f"The nodes' {content_sources} helped in validation, so the model reads them."
    if settings.text_encoder:
        yield f"The text is read by {settings.text_encoder}, which travels with the model."
    for side in settings.cold_sides:
        yield (
            f"Any {side_names[side]} set with no known node is scored by its members' descriptions."
        )
    if settings.features and "features" not in content_sources:
        yield "The nodes' features did not help in validation, so the model does not read them."
    yield from _summarize_tuning(settings)
    if settings.refit:
        yield "These figures are from before the refit, which added the held-out pairs."


def _summarize_classifier(
    metrics: NodeFitMetrics, settings: ClassifierSettings
) -> Iterator[SummaryBlock]:
    """Yield a node model's `metrics`, and notes on `settings`."""
    node_counts = metrics.nodes
    summary = TASK_SUMMARIES[metrics.task]
    holdout_text = format_count(metrics.evaluated_node_count, f"{metrics.measured_on} node")
    if settings.split_by:
        holdout_text += f" (split by {settings.split_by})"
    yield f"On {holdout_text}, after learning from {format_count(node_counts.train, 'label')}:"
    yield summary.format_table({"model": metrics.model, **metrics.baselines})
    yield from summary.format_fit_details(metrics)
    if node_counts.unused:
        yield f"Not used: the labels of {format_count(node_counts.unused, 'node')} with no split."
    if node_counts.unanswerable:
        excluded_text = format_count(node_counts.unanswerable, "labelled node")
        yield f"Left out: {excluded_text} with no feature or link, which will get no answer."
    yield from _summarize_tuning(settings)
    if metrics.measured_on == "val":
        yield "There are no test labels. These nodes also chose the epoch, so expect less."
    if metrics.refitted:
        yield "These figures are from before the refit on the labels that were held out."
    if not settings.shape:
        yield from _summarize_ensemble(settings)
    if settings.text_encoder:
        yield f"The text is read by {settings.text_encoder}, which travels with the model."


def _summarize_ensemble(settings: ClassifierSettings) -> Iterator[SummaryBlock]:
    """Yield the ensemble members in `settings`, and the paper's mechanisms that they use."""
    weights = {
        name: weight for name, weight in settings.branches.items() if weight > MIN_LISTED_WEIGHT
    }
    yield "The model is an ensemble, not the paper's DHGNN alone."
    if weights:
        members = (
            f"{MEMBER_DESCRIPTIONS.get(name, name)} {weight / sum(weights.values()):.0%}"
            for name, weight in weights.items()
        )
        yield f"Validation chose these members: {', '.join(members)}."
    if settings.mechanisms is not None:
        yield f"Of the paper's mechanisms, it kept: {', '.join(settings.mechanisms) or 'none'}."


def _summarize_tuning(settings: ModelSettings) -> Iterator[SummaryBlock]:
    """Yield the result of the hyperparameter search in `settings.tuning`, if one ran."""
    if tuning := settings.tuning:
        changed_settings = ", ".join(
            f"{name} {value:.3g}" for name, value in tuning.changed.items()
        )
        improvement = f"The validation score rose from {tuning.usual:.3f} to {tuning.best:.3f}"
        outcome = (
            f"{improvement}, with {changed_settings}"
            if changed_settings
            else "None beat the default settings"
        )
        if tuning.trials == 1:
            outcome = "There was time only for the default settings, so give it more minutes"
        yield f"Tuning ran {format_count(tuning.trials, 'trial')}. {outcome}."
