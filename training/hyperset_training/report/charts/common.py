"""The rendering of a chart, and the plots that several models and tasks share."""

import io
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from sklearn.manifold import TSNE
from sklearn.metrics import precision_recall_curve

from hyperset_core.data.ragged import Bools, Floats, Ints
from hyperset_core.evaluation.metrics import (
    compute_reliability_bins,
)
from hyperset_core.inference.nearest_neighbors import l2_normalize
from hyperset_training.report.details import EmbeddingSample
from hyperset_training.run import CurvePoint

MATPLOTLIB_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "report",
    "text.parse_math": False,  # a $ in user data is literal text
    "font.size": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
WIDTH_INCHES = 4.3
HEIGHT_INCHES = 3.6
MAX_COLORS = 10
MIN_GROUP_SIZE = 10
MAX_LABEL_LENGTH = 22

type GroupMasks = dict[str, Bools]


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    svg: bytes
    legend: dict[str, str] = field(default_factory=dict)  # group name to hex color


def render_chart(
    title: str, caption: str, draw: Callable[..., None], *args: Any, height: float = HEIGHT_INCHES
) -> Chart:
    """Return the chart that `draw(axes, *args)` produces. `height` is in inches."""
    # The browser renders the text, so Matplotlib's missing-glyph warnings do not apply.
    with matplotlib.rc_context(MATPLOTLIB_STYLE), warnings.catch_warnings(action="ignore"):
        figure = Figure((WIDTH_INCHES, height), layout="constrained")
        buffer = io.BytesIO()
        draw(figure.subplots(), *args)
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return Chart(title, caption, buffer.getvalue())


def plot_learning_curves(
    curve: list[CurvePoint], best_step: int, step_name: str, metric_name: str
) -> Chart:
    """Return a chart of `curve`'s training loss and validation metric, marking `best_step`."""

    def draw(axes: Axes) -> None:
        steps = [point.step for point in curve]
        validation_axes = axes if metric_name == "loss" else axes.twinx()
        lines = axes.plot(steps, [point.training_loss for point in curve], color="C1")
        lines += validation_axes.plot(steps, [point.validation for point in curve], color="C0")
        lines.append(axes.axvline(best_step, linestyle="--", color="grey"))
        axes.set(xlabel=step_name, ylabel="loss")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        # Automatic ticks can gain a digit after the margins are set, and then get clipped.
        validation_axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        validation_label = f"validation {metric_name}"
        if validation_axes is not axes:
            validation_label += " (right)"
        add_legend(
            axes, lines, ["training loss", validation_label, f"chosen: {step_name} {best_step}"]
        )

    caption = (
        f"The dashed line marks the {step_name} that was kept, which the validation data chose."
    )
    return render_chart("Learning curves", caption, draw)


def add_legend(axes: Axes, *entries: Any) -> None:
    """Add a legend of `entries` above `axes`, where it covers no data."""
    legend = axes.figure.legend
    legend(*entries, loc="outside upper left", ncols=2, handlelength=1.2, columnspacing=1)


def draw_precision_recall_curves(axes: Axes, labels: Bools, scores: Mapping[str, Floats]) -> None:
    """Draw one precision-recall curve per method in `scores`."""
    for name, method_scores in scores.items():
        precisions, recalls, _ = precision_recall_curve(labels, method_scores)
        axes.plot(recalls, precisions, label=name)
    axes.axhline(labels.mean(), linestyle=":", color="grey", label="chance")
    axes.set(xlabel="recall", ylabel="precision", ylim=(0, 1.02))
    add_legend(axes)


def draw_reliability_diagram(
    axes: Axes, predicted: Floats, observed: Bools, weights: Floats, x_label: str, y_label: str
) -> None:
    """Draw the mean of `observed` against that of `predicted` per bin, sized by `weights`."""
    bin_fractions, mean_predicted, mean_observed = compute_reliability_bins(
        predicted, observed, weights
    )
    axes.plot([0, 1], [0, 1], ":", color="grey")
    axes.scatter(mean_predicted, mean_observed, 10 + 400 * bin_fractions)
    axes.set(xlabel=x_label, ylabel=y_label)


def group_by_quartile(counts: Ints) -> GroupMasks:
    """Return a mask per quartile of `counts`, keyed by its range. Equal quartiles are merged."""
    bin_edges = np.unique(
        [*np.percentile(counts, [0, 25, 50, 75], method="lower"), counts.max() + 1]
    )
    group_masks = {}
    for low, high in pairwise(bin_edges.tolist()):
        name = f"{low} to {high - 1}" if high > low + 1 else f"{low}"
        group_masks[name] = (low <= counts) & (counts < high)
    return group_masks


def group_by_fraction(fractions: Floats) -> GroupMasks:
    """Return masks, keyed by label, for `fractions` of 0 and for each quarter of (0, 1]."""
    group_masks = {"none": fractions == 0}
    for low, high in pairwise((0, 25, 50, 75)):
        group_masks[f"to {high}%"] = (low < 100 * fractions) & (100 * fractions <= high)
    return group_masks | {"more": fractions > 0.75}


def plot_metric_by_group(
    title: str,
    caption: str,
    group_masks: GroupMasks,
    methods: list[str],
    compute_metric: Callable[..., float],
    group_label: str,
    metric_name: str,
) -> Chart:
    """Return a bar chart of `compute_metric(method, group_mask)` for each nonempty group.

    The bars are horizontal, so that their value labels fit for any number of bars.
    """
    group_masks = {name: group_mask for name, group_mask in group_masks.items() if group_mask.any()}

    def draw(axes: Axes) -> None:
        positions = np.arange(len(group_masks))
        bar_height = 0.8 / len(methods)
        for method_index, name in enumerate(methods):
            metric_values = [
                compute_metric(name, group_mask) for group_mask in group_masks.values()
            ]
            bars = axes.barh(
                positions - 0.4 + (method_index + 0.5) * bar_height,
                metric_values,
                bar_height,
                label=name,
            )
            axes.bar_label(
                bars, fmt=lambda value: "" if np.isnan(value) else f"{100 * value:.0f}", padding=2
            )
        axes.set_yticks(
            positions,
            [f"{name}\nn = {group_mask.sum():,}" for name, group_mask in group_masks.items()],
        )
        axes.set(
            xlabel=metric_name,
            ylabel=group_label,
            xlim=(0, 1.12),
            ylim=(len(group_masks) - 0.5, -0.5),
        )
        axes.xaxis.set_major_formatter(PercentFormatter(1, symbol=""))
        add_legend(axes)

    return render_chart(
        title,
        caption,
        draw,
        height=max(HEIGHT_INCHES, 1.2 + 0.22 * len(group_masks) * len(methods)),
    )


def plot_embeddings(embeddings: EmbeddingSample, caption_prefix: str) -> Chart:
    """Return a t-SNE plot of `embeddings`, colored by group, without overlapping annotations."""
    groups = np.array(embeddings.groups)
    group_names, group_sizes = np.unique(groups, return_counts=True)
    largest_groups = group_names[np.argsort(-group_sizes, kind="stable")[:MAX_COLORS]].tolist()
    group_colors = {
        name: to_hex(f"C{color_index}") for color_index, name in enumerate(largest_groups)
    }

    def draw(axes: Axes) -> None:
        vectors = l2_normalize(embeddings.vectors)
        perplexity = min(30, (len(vectors) - 1) / 3)
        tsne = TSNE(perplexity=perplexity, init="random", max_iter=500, random_state=0)
        x, y = (tsne.fit_transform(vectors) if len(vectors) > 1 else np.zeros((1, 2))).T
        point_colors = [group_colors.get(group, "lightgrey") for group in embeddings.groups]
        axes.scatter(x, y, 12, point_colors, alpha=0.7, linewidths=0)
        annotated_indices: list[int] = []
        for index in np.flatnonzero(np.array(embeddings.names) != "").tolist():
            x_overlap_mask = abs(x[annotated_indices] - x[index]) < np.ptp(x) / 2
            overlap_mask = x_overlap_mask & (abs(y[annotated_indices] - y[index]) < np.ptp(y) / 18)
            if not overlap_mask.any():
                alignment = "left" if x[index] < (x.min() + x.max()) / 2 else "right"
                axes.text(x[index], y[index], truncate_label(embeddings.names[index]), ha=alignment)
                annotated_indices.append(index)
        axes.set_axis_off()

    caption = f"{caption_prefix} By t-SNE: near means alike, and long distances mean little."
    if len(group_names) > MAX_COLORS:
        caption += " The smaller classes are pale grey."
    return replace(
        render_chart("Map of the embeddings", caption, draw, height=WIDTH_INCHES),
        legend=group_colors,
    )


def truncate_label(name: str) -> str:
    """Return `name` in at most `MAX_LABEL_LENGTH` printable characters.

    The middle is elided, because long names often have a common prefix.
    """
    text = "".join(character if character.isprintable() else "?" for character in name)
    half_length = MAX_LABEL_LENGTH // 2
    return (
        text
        if len(text) <= MAX_LABEL_LENGTH
        else f"{text[: half_length - 1]}…{text[-half_length:]}"
    )
