"""Metrics as sentences and tables. The CLI imports this at startup, so keep its imports light."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hyperset_core.evaluation.holdout_evaluation import NodeEvaluation, PairEvaluation
    from hyperset_core.evaluation.metrics import PairMetrics, RankMetrics
    from hyperset_core.evaluation.repeats import SubsetMetrics

REPEAT_RULE = (
    "A repeat of a training pair counts only if its time is after the model's latest, which needs "
    "times both here and in training."
)

type SummaryBlock = str | list[list[str]]  # a sentence, or a table with its header first


def format_count(count: int, noun: str) -> str:
    """Return `count` with thousands separators, followed by `noun`, pluralized if needed."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_pair_evaluation(evaluation: PairEvaluation) -> Iterator[SummaryBlock]:
    """Yield the sentences and tables that summarize the matcher `evaluation`."""
    positives = format_count(evaluation["real"], "real pair")
    negatives = format_count(evaluation["false"], "false one")
    yield f"On {positives} and {negatives}:"
    yield format_pair_table({"model": evaluation["figures"]})
    yield from format_recurrence({"model": evaluation["recurrence"]})
    yield from format_rank_metrics(evaluation["ranking"])
    untimed_count = evaluation["seen_without_time"]
    if earlier_count := evaluation["seen_in_training"] - untimed_count:
        yield (
            f"Left out: {format_count(earlier_count, 'pair')} that the model trained on, with a "
            "time no later than its latest."
        )
    if untimed_count:
        yield f"Left out: {format_count(untimed_count, 'pair')} that the model trained on."
        yield REPEAT_RULE


def format_recurrence(
    metrics_by_method: dict[str, dict[str, SubsetMetrics]],
) -> Iterator[SummaryBlock]:
    """Yield a table of each method's AUC on repeated and on new pairs, if "model" has any."""
    if not (model_metrics := metrics_by_method.get("model")):
        return
    yield ""
    yield [["AUC on", "real pairs", *metrics_by_method, "coverage"]] + [
        [
            f"{subset} pairs",
            f"{metrics.pairs:,}",
            *(_format_auc(method_metrics[subset]) for method_metrics in metrics_by_method.values()),
            f"{metrics.coverage:.1%}",
        ]
        for subset, metrics in model_metrics.items()
    ]
    yield "A repeated pair was also in training. Each row is measured against all false pairs."


def _format_auc(metrics: PairMetrics | SubsetMetrics) -> str:
    return f"{100 * metrics.auc:.1f} ± {100 * metrics.auc_error:.1f}"


def format_rank_metrics(metrics: RankMetrics | None) -> Iterator[SummaryBlock]:
    """Yield a blank line and a table of the ranking `metrics`, or nothing if they are None."""
    if metrics:
        values = metrics.hit_at_1, metrics.hit_at_5, metrics.hit_at_10, metrics.mrr
        yield ""
        yield [
            ["ranking", "hit@1", "hit@5", "hit@10", "MRR"],
            [
                f"the partner among {metrics.candidates} sets",
                *(f"{100 * value:.1f}" for value in values),
            ],
        ]


def format_node_evaluation(evaluation: NodeEvaluation) -> Iterator[SummaryBlock]:
    """Yield the sentences and tables that summarize the node model `evaluation`."""
    from hyperset_core.evaluation.task_summaries import TASK_SUMMARIES  # which imports this module

    summary = TASK_SUMMARIES[evaluation["task"]]
    yield f"On {format_count(evaluation['nodes'], 'labelled node')}:"
    yield summary.format_table({"model": evaluation["figures"]})
    yield from summary.format_details(evaluation["figures"])
    if missing_count := evaluation["unanswered"]:
        yield summary.missing_prediction_note.format(format_count(missing_count, "node"))
    if unknown_count := evaluation["unknown_labels"]:
        yield summary.unknown_label_note.format(format_count(unknown_count, "node"))
    yield from format_missing_features(evaluation.get("missing_features", []))
    if excluded_count := evaluation["seen_in_training"]:
        nodes = format_count(excluded_count, "node")
        yield f"Left out: {nodes} whose label the model learned from."


def format_missing_features(feature_names: list[str]) -> Iterator[SummaryBlock]:
    """Yield a warning that no input row has `feature_names`, unless that list is empty."""
    if feature_names:
        yield f"Warning: no row has these features of the model: {', '.join(feature_names)}."


def format_pair_table(metrics_by_method: dict[str, PairMetrics]) -> SummaryBlock:
    """Return a table with a header and one row of percentages per entry of `metrics_by_method`."""
    return [["", "AUC", "avg. precision", "calibration error", "coverage"]] + [
        [
            method_name,
            _format_auc(metrics),
            f"{100 * metrics.average_precision:.1f}",
            f"{metrics.calibration_error:.1%}",
            f"{metrics.coverage:.1%}",
        ]
        for method_name, metrics in metrics_by_method.items()
    ]
