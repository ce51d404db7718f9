"""The charts of a regression model."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from hyperset_core.bundle.manifest import RegressionFitMetrics
from hyperset_core.data.ragged import Bools, Floats
from hyperset_core.tasks.regression import INTERVAL_COVERAGE
from hyperset_training.report.charts.common import (
    Chart,
    add_legend,
    plot_learning_curves,
    plot_metric_by_group,
    render_chart,
)
from hyperset_training.report.charts.nodes import plot_node_embeddings
from hyperset_training.report.details import MAX_PLOTTED_NODES, NodeDetails

QUARTILE_NAMES = "lowest quartile", "second quartile", "third quartile", "highest quartile"


def plot_regression_charts(
    details: NodeDetails, metrics: RegressionFitMetrics, best_epoch: int
) -> Iterator[Chart]:
    """Yield the charts of `details` and `metrics`, with `best_epoch` marked on the curves."""
    labels = details.targets[:, 0]
    outputs = details.outputs["model"]
    values = outputs[:, 0]
    quartiles = np.searchsorted(np.quantile(values, [0.25, 0.5, 0.75]), values)

    def compute_coverage(method: str, node_mask: Bools) -> float:
        _, lower_bounds, upper_bounds = details.outputs[method].T
        return ((lower_bounds <= labels) & (labels <= upper_bounds))[node_mask].mean()

    yield plot_learning_curves(details.curve, best_epoch, "epoch", "R²")
    yield render_chart(
        "Predicted and actual values",
        "A point on the diagonal is an exact prediction.",
        _draw_predictions,
        outputs[:MAX_PLOTTED_NODES],
        labels[:MAX_PLOTTED_NODES],
    )
    yield render_chart(
        "Residuals",
        "The actual value minus the predicted one. An unbiased model centres them on 0.",
        _draw_residuals,
        labels - values,
    )
    yield render_chart(
        "Mean absolute error", "Lower is better. A line is one standard error.", _draw_mae, metrics
    )
    yield plot_metric_by_group(
        "Interval coverage",
        f"The fraction of values within their interval, which should be {INTERVAL_COVERAGE:.0%}.",
        {name: quartiles == index for index, name in enumerate(QUARTILE_NAMES)},
        ["model"],
        compute_coverage,
        "predicted value",
        "coverage",
    )
    groups = [QUARTILE_NAMES[index] for index in quartiles[: len(details.embeddings)]]
    yield plot_node_embeddings(details, groups, "predicted value")


def _draw_predictions(axes: Axes, outputs: Floats, labels: Floats) -> None:
    """Draw `labels` against the values in `outputs` [nodes, 3], colored by interval coverage."""
    values, lower_bounds, upper_bounds = outputs.T
    covered_mask = (lower_bounds <= labels) & (labels <= upper_bounds)
    for name, mask in (("within its interval", covered_mask), ("outside it", ~covered_mask)):
        axes.scatter(values[mask], labels[mask], 12, alpha=0.6, linewidths=0, label=name)
    value_range = [values.min(), values.max()]
    axes.plot(value_range, value_range, ":", color="black")
    axes.set(xlabel="predicted value", ylabel="actual value")
    axes.xaxis.set_major_locator(MaxNLocator(4))
    add_legend(axes)


def _draw_residuals(axes: Axes, residuals: Floats) -> None:
    """Draw a histogram of `residuals`, with the extreme 0.5% on each side in its end bins."""
    axes.hist(residuals.clip(*np.quantile(residuals, [0.005, 0.995])).astype(float), 30)
    axes.axvline(0, linestyle=":", color="black")
    axes.set(xlabel="residual", ylabel="nodes")
    axes.xaxis.set_major_locator(MaxNLocator(4))


def _draw_mae(axes: Axes, metrics: RegressionFitMetrics) -> None:
    """Draw the mean absolute error of the model and of each baseline in `metrics`."""
    rows = {"model": metrics.model, **metrics.baselines}
    axes.barh(
        list(rows),
        [row.mae for row in rows.values()],
        xerr=[row.mae_error for row in rows.values()],
        color=["C0"] + ["silver"] * len(metrics.baselines),
    )
    axes.invert_yaxis()
    axes.set(xlabel="mean absolute error")
    axes.xaxis.set_major_locator(MaxNLocator(3))
