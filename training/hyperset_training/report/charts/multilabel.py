"""The charts of a multilabel model."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from hyperset_core.bundle.manifest import MultilabelFitMetrics
from hyperset_core.data.ragged import Bools
from hyperset_core.evaluation.metrics import (
    compute_pair_metrics,
)
from hyperset_training.baselines.simple import PRIOR
from hyperset_training.report.charts.common import (
    Chart,
    add_legend,
    draw_precision_recall_curves,
    draw_reliability_diagram,
    plot_learning_curves,
    render_chart,
    truncate_label,
)
from hyperset_training.report.charts.nodes import plot_metric_by_links, plot_most_probable_classes
from hyperset_training.report.details import NodeDetails

MAX_PLOTTED_LABELS = 15


def plot_multilabel_charts(
    details: NodeDetails, metrics: MultilabelFitMetrics, best_epoch: int
) -> Iterator[Chart]:
    """Yield the charts of `details` and `metrics`, with `best_epoch` marked on the curves."""
    label_mask = details.targets > 0

    def compute_micro_precision(method: str, node_mask: Bools) -> float:
        labels = label_mask[node_mask].ravel()
        if labels.all() or not labels.any():
            return np.nan
        scores = details.outputs[method][node_mask].ravel()
        return compute_pair_metrics(scores, labels).average_precision

    yield plot_learning_curves(details.curve, best_epoch, "epoch", "micro-F1")
    yield render_chart(
        "Average precision by label",
        "For the most frequent labels. Chance gives a label's frequency.",
        _draw_label_precisions,
        metrics,
        height=5,
    )
    labels = label_mask.ravel()
    scores = {
        method: outputs.ravel() for method, outputs in details.outputs.items() if method != PRIOR
    }
    yield render_chart(
        "Precision and recall",
        "Over all labels of all nodes, with one threshold for every label.",
        draw_precision_recall_curves,
        labels,
        scores,
    )
    yield render_chart(
        "Reliability",
        "On the diagonal, 80% of the labels given 0.8 apply. Larger dots hold more.",
        draw_reliability_diagram,
        scores["model"],
        labels,
        np.ones(len(labels)),
        "probability of a label",
        "fraction that apply",
    )
    yield from plot_metric_by_links(details, "micro average precision", compute_micro_precision)
    yield plot_most_probable_classes(details, "most probable label")


def _draw_label_precisions(axes: Axes, metrics: MultilabelFitMetrics) -> None:
    """Draw the average precision of the model and of the best baseline for each frequent label."""
    labels = metrics.model.labels
    names = sorted(labels, key=lambda name: -labels[name].nodes)[:MAX_PLOTTED_LABELS]
    baseline_name, baseline = max(
        metrics.baselines.items(), key=lambda entry: entry[1].mean_average_precision
    )
    positions = np.arange(len(names))
    for offset, method, rows in ((-0.2, "model", labels), (0.2, baseline_name, baseline.labels)):
        precisions = [rows[name].average_precision for name in names]
        axes.barh(positions + offset, precisions, 0.4, label=method)
    frequencies = [labels[name].nodes / metrics.evaluated_node_count for name in names]
    axes.scatter(frequencies, positions, 150, "black", marker="|", label="chance")
    axes.set_yticks(positions, list(map(truncate_label, names)))
    axes.set(xlabel="average precision", xlim=(0, 1.02), ylim=(len(names) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(PercentFormatter(1, symbol=""))
    add_legend(axes)
