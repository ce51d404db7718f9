"""The charts of a set matcher."""

from collections.abc import Iterator, Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from sklearn.metrics import roc_curve

from hyperset_core.data.ragged import Bools, Floats
from hyperset_core.evaluation.metrics import (
    RankMetrics,
    compute_balanced_weights,
    compute_pair_metrics,
    fill_missing_scores,
)
from hyperset_training.report.charts.common import (
    MIN_GROUP_SIZE,
    Chart,
    add_legend,
    draw_precision_recall_curves,
    draw_reliability_diagram,
    group_by_fraction,
    group_by_quartile,
    plot_embeddings,
    plot_learning_curves,
    plot_metric_by_group,
    render_chart,
)
from hyperset_training.report.details import PairDetails


def plot_pair_charts(
    details: PairDetails, is_paper_model: bool, ranking: RankMetrics | None
) -> Iterator[Chart]:
    """Yield a matcher's charts from `details`, with a hit rate chart if `ranking` is set.

    If `is_paper_model`, the validation curve is AUC by epoch; otherwise it is loss by step.
    """
    labels = details.labels
    scores = {
        name: fill_missing_scores(method_scores) for name, method_scores in details.scores.items()
    }

    def compute_group_auc(name: str, group_mask: Bools) -> float:
        group_labels = labels[group_mask]
        if min(group_labels.sum(), (~group_labels).sum()) < MIN_GROUP_SIZE:
            return np.nan
        return compute_pair_metrics(scores[name][group_mask], group_labels).auc

    if is_paper_model:
        best_point = max(details.curve, key=lambda point: point.validation)
        yield plot_learning_curves(details.curve, best_point.step, "epoch", "AUC")
    else:
        best_point = min(details.curve, key=lambda point: point.validation)
        yield plot_learning_curves(details.curve, best_point.step, "step", "loss")
    if ranking:
        caption = (
            f"How often the real partner is near the top of {ranking.candidates} candidates, for "
            f"{ranking.queries:,} held-out sets. Its mean reciprocal rank is {ranking.mrr:.2f}."
        )
        yield render_chart("Ranking", caption, _draw_hit_rates, ranking)
    yield render_chart(
        "ROC", "The nearer the top left, the better.", _draw_roc_curves, labels, scores
    )
    caption = "With five false pairs for each real one. Fewer real ones mean lower precision."
    yield render_chart(
        "Precision and recall", caption, draw_precision_recall_curves, labels, scores
    )
    reliability_inputs = scores["model"], labels, compute_balanced_weights(labels)
    caption = (
        "Weighted as if half were real. On the diagonal, 0.8 means 80%. Larger dots hold more."
    )
    yield render_chart(
        "Reliability",
        caption,
        draw_reliability_diagram,
        *reliability_inputs,
        "score",
        "share that are real",
    )
    for title, group_masks, group_label in (
        ("By set size", group_by_quartile(details.member_counts), "members in the two sets"),
        (
            "By share of unknown nodes",
            group_by_fraction(details.unknown_fractions),
            "members that training never saw",
        ),
    ):
        caption = f"n counts real and false pairs. A group needs {MIN_GROUP_SIZE} of each."
        yield plot_metric_by_group(
            title, caption, group_masks, [*scores], compute_group_auc, group_label, "AUC"
        )
    yield plot_embeddings(details.embeddings, "The commonest nodes of each side.")


def _draw_hit_rates(axes: Axes, ranking: RankMetrics) -> None:
    """Draw `ranking`'s hit@1, hit@5 and hit@10 beside those of a random order."""
    hit_rates = {1: ranking.hit_at_1, 5: ranking.hit_at_5, 10: ranking.hit_at_10}
    random_hit_rates = [min(1, k / ranking.candidates) for k in hit_rates]
    for offset, rates, name, color in (
        (-0.2, [*hit_rates.values()], "model", "C0"),
        (0.2, random_hit_rates, "chance", "silver"),
    ):
        bars = axes.bar(np.arange(len(hit_rates)) + offset, rates, 0.4, label=name, color=color)
        axes.bar_label(bars, fmt="{:.0%}")
    axes.set_xticks(range(len(hit_rates)), [f"top {k}" for k in hit_rates])
    axes.set(ylim=(0, 1.1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    add_legend(axes)


def _draw_roc_curves(axes: Axes, labels: Bools, scores: Mapping[str, Floats]) -> None:
    """Draw one ROC curve per method in `scores`."""
    for name, method_scores in scores.items():
        false_positive_rates, true_positive_rates, _ = roc_curve(labels, method_scores)
        axes.plot(false_positive_rates, true_positive_rates, label=name)
    axes.plot([0, 1], [0, 1], ":", color="grey", label="chance")
    axes.set(xlabel="false pairs accepted", ylabel="real pairs accepted")
    add_legend(axes)
