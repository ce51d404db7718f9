"""Each node task's metrics as tables. The CLI imports this at startup, so keep imports light."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from hyperset_core.evaluation.summary import SummaryBlock, format_count
from hyperset_core.options import Task

if TYPE_CHECKING:
    from hyperset_core.bundle.manifest import (
        ClassifierMetrics,
        MultilabelFitMetrics,
        RegressionFitMetrics,
    )
    from hyperset_core.evaluation.metrics import NodeMetrics
    from hyperset_core.evaluation.multilabel_metrics import MultilabelMetrics
    from hyperset_core.evaluation.regression_metrics import RegressionMetrics

MAX_LISTED_CLASSES = 30


def format_quantity(value: float) -> str:
    """Return `value` with three significant digits, or with all of its integer digits."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:.3g}"


def format_percentage(value: float | None, error: float | None = None) -> str:
    """Return 100 times `value` and any standard `error`, or "" if `value` is None."""
    if value is None:
        return ""
    return f"{100 * value:.1f}" + ("" if error is None else f" ± {100 * error:.1f}")


class TaskSummary[MetricsT, FitMetricsT](ABC):
    """Formats one method's metrics (`MetricsT`) and a manifest's (`FitMetricsT`)."""

    headline_metric: str
    headline_field: str  # the field of `MetricsT` that has `headline_metric`
    missing_prediction_note = "Counted as wrong: {} with no answer."
    unknown_label_note = "Counted as wrong: {} of a class that the model lacks."

    @abstractmethod
    def format_table(self, metrics_by_method: Mapping[str, MetricsT]) -> SummaryBlock:
        """Return a table with a header and one row per entry of `metrics_by_method`."""

    @abstractmethod
    def format_details(self, metrics: MetricsT) -> Iterator[SummaryBlock]:
        """Yield what follows that table in an evaluation with `metrics`."""

    @abstractmethod
    def format_fit_details(self, metrics: FitMetricsT) -> Iterator[SummaryBlock]:
        """Yield what follows that table in the summary of a fit with `metrics`."""


class MulticlassSummary(TaskSummary["NodeMetrics", "ClassifierMetrics"]):
    headline_metric = headline_field = "accuracy"

    def format_table(self, metrics_by_method: Mapping[str, NodeMetrics]) -> SummaryBlock:
        return [["", "accuracy", "macro-F1", "AUC", "avg. precision", "calibration error"]] + [
            [
                method,
                format_percentage(metrics.accuracy, metrics.accuracy_error),
                format_percentage(metrics.macro_f1),
                format_percentage(metrics.auc),
                format_percentage(metrics.average_precision),
                f"{metrics.calibration_error:.1%}",
            ]
            for method, metrics in metrics_by_method.items()
        ]

    def format_details(self, metrics: NodeMetrics) -> Iterator[SummaryBlock]:
        yield from self._format_thresholds(metrics)
        yield ""
        recalls = list(metrics.recalls.items())[:MAX_LISTED_CLASSES]
        yield [["class", "recall"], *([name, format_percentage(value)] for name, value in recalls)]

    def format_fit_details(self, metrics: ClassifierMetrics) -> Iterator[SummaryBlock]:
        model = metrics.model
        metrics_by_method = {"model": model, **metrics.baselines}
        if model.rare_class and len(metrics.class_sizes) == 2:
            yield f"AUC and average precision are for finding {model.rare_class}."
        yield from self._format_thresholds(model)
        yield ""
        class_names = sorted(model.recalls, key=lambda name: -metrics.class_sizes[name])
        yield [["recall", "nodes", *metrics_by_method]] + [
            [name, f"{metrics.class_sizes[name]:,}"]
            + [format_percentage(row.recalls[name]) for row in metrics_by_method.values()]
            for name in class_names[:MAX_LISTED_CLASSES]
        ]
        if len(class_names) > MAX_LISTED_CLASSES:
            yield f"The {len(class_names) - MAX_LISTED_CLASSES:,} smaller classes are not shown."
        yield (
            f"Always naming the commonest class scores {100 * metrics.commonest_class:.1f}; "
            "± is one standard error."
        )
        if unknown_count := metrics.evaluated_node_count - sum(metrics.class_sizes.values()):
            nodes = format_count(unknown_count, "node")
            yield f"Counted as wrong: {nodes} of a class that training lacks."

    def _format_thresholds(self, metrics: NodeMetrics) -> Iterator[SummaryBlock]:
        """Yield a blank line and a table of the thresholds in `metrics`, if it has any."""
        if metrics.thresholds:
            yield ""
            yield [[f"flagging {metrics.rare_class} from", "precision", "recall", "flagged"]] + [
                [
                    f"{row.threshold:g}",
                    f"{row.precision:.1%}",
                    f"{row.recall:.1%}",
                    f"{row.flagged:,}",
                ]
                for row in metrics.thresholds
            ]


class MultilabelSummary(TaskSummary["MultilabelMetrics", "MultilabelFitMetrics"]):
    headline_metric = "mAP"
    headline_field = "mean_average_precision"
    missing_prediction_note = "Counted as predicting no label: {} with no answer."
    unknown_label_note = "Ignored: the labels that the model lacks, on {}."

    def format_table(self, metrics_by_method: Mapping[str, MultilabelMetrics]) -> SummaryBlock:
        return [["", "mAP", "micro-F1", "macro-F1", "macro-AUC", "calibration error"]] + [
            [
                method,
                format_percentage(
                    metrics.mean_average_precision, metrics.mean_average_precision_error
                ),
                format_percentage(metrics.micro_f1),
                format_percentage(metrics.macro_f1),
                format_percentage(metrics.auc),
                f"{metrics.calibration_error:.1%}",
            ]
            for method, metrics in metrics_by_method.items()
        ]

    def format_details(self, metrics: MultilabelMetrics) -> Iterator[SummaryBlock]:
        yield "mAP is the mean of the labels' average precisions; ± is one standard error."
        yield ""
        rows = sorted(metrics.labels.items(), key=lambda entry: -entry[1].nodes)
        yield [["label", "nodes", "avg. precision", "threshold", "precision", "recall", "F1"]] + [
            [
                name,
                f"{row.nodes:,}",
                format_percentage(row.average_precision),
                f"{row.threshold:.2f}",
                *map(format_percentage, (row.precision, row.recall, row.f1)),
            ]
            for name, row in rows[:MAX_LISTED_CLASSES]
        ]
        if len(rows) > MAX_LISTED_CLASSES:
            yield f"Not shown: {format_count(len(rows) - MAX_LISTED_CLASSES, 'rarer label')}."

    def format_fit_details(self, metrics: MultilabelFitMetrics) -> Iterator[SummaryBlock]:
        yield from self.format_details(metrics.model)
        yield "The thresholds were tuned on the validation nodes."
        if absent_count := len(metrics.class_sizes) - len(metrics.model.labels):
            yield f"Not measured: {format_count(absent_count, 'label')} that no held-out node has."


class RegressionSummary(TaskSummary["RegressionMetrics", "RegressionFitMetrics"]):
    headline_metric = "R²"
    headline_field = "r2"
    missing_prediction_note = "Counted as the mean prediction: {} with no answer."

    def format_table(self, metrics_by_method: Mapping[str, RegressionMetrics]) -> SummaryBlock:
        return [["", "R²", "MAE", "RMSE", "rank corr.", "coverage", "width"]] + [
            [
                method,
                format_percentage(metrics.r2, metrics.r2_error),
                format_quantity(metrics.mae),
                format_quantity(metrics.rmse),
                format_percentage(metrics.rank_correlation),
                f"{metrics.interval_coverage:.1%}",
                format_quantity(metrics.interval_width),
            ]
            for method, metrics in metrics_by_method.items()
        ]

    def format_details(self, metrics: RegressionMetrics) -> Iterator[SummaryBlock]:
        yield "R² and the rank correlation are out of 100; ± is one standard error."
        yield "Coverage and width are of the 90% intervals."

    def format_fit_details(self, metrics: RegressionFitMetrics) -> Iterator[SummaryBlock]:
        yield from self.format_details(metrics.model)
        yield "The prior predicts one value for every node."


TASK_SUMMARIES: dict[str, TaskSummary[Any, Any]] = {
    Task.MULTICLASS: MulticlassSummary(),
    Task.MULTILABEL: MultilabelSummary(),
    Task.REGRESSION: RegressionSummary(),
}
