"""The charts and the confusion matrix of a multiclass model."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hyperset_core.bundle.manifest import ClassifierMetrics
from hyperset_training.report.charts.common import (
    Chart,
    draw_precision_recall_curves,
    draw_reliability_diagram,
    plot_learning_curves,
    render_chart,
)
from hyperset_training.report.charts.nodes import plot_metric_by_links, plot_most_probable_classes
from hyperset_training.report.details import NodeDetails

MAX_CONFUSION_CLASSES = 20


@dataclass(frozen=True)
class ConfusionMatrix:
    """Node counts for the largest classes, indexed by [true class, predicted class]."""

    names: list[str]
    counts: list[list[int]]
    row_fractions: list[list[float]]  # counts divided by the size of the true class
    omitted_class_count: int


def plot_multiclass_charts(
    details: NodeDetails, metrics: ClassifierMetrics, best_epoch: int
) -> Iterator[Chart]:
    """Yield the charts of `details`, with `best_epoch` marked on the curves.

    The precision-recall chart is included only if `metrics` has a positive class.
    """
    positive_class = metrics.model.rare_class
    predicted_classes = {
        name: predictions.argmax(1) for name, predictions in details.outputs.items()
    }
    correct_masks = {
        name: predictions == details.targets for name, predictions in predicted_classes.items()
    }
    yield plot_learning_curves(details.curve, best_epoch, "epoch", "accuracy")
    if positive_class in details.class_names:
        class_index = details.class_names.index(positive_class)
        scores = {
            name: np.nan_to_num(probabilities[:, class_index])
            for name, probabilities in details.outputs.items()
        }
        caption = (
            f"For the positive class, {positive_class}. Recall is the share of it that is found, "
            "and precision the share of the flagged nodes that are in it."
        )
        yield render_chart(
            "Precision and recall",
            caption,
            draw_precision_recall_curves,
            details.targets == class_index,
            scores,
        )
    top_probabilities = details.outputs["model"].max(1)
    reliability_inputs = top_probabilities, correct_masks["model"], np.ones(len(top_probabilities))
    caption = (
        "On the diagonal, answers given with 0.8 are right 80% of the time. Larger dots hold more."
    )
    yield render_chart(
        "Reliability",
        caption,
        draw_reliability_diagram,
        *reliability_inputs,
        "top probability",
        "share right",
    )
    yield from plot_metric_by_links(
        details, "accuracy", lambda method, node_mask: correct_masks[method][node_mask].mean()
    )
    yield plot_most_probable_classes(details, "predicted class")


def compute_confusion_matrix(details: NodeDetails) -> ConfusionMatrix:
    """Return the model's confusion matrix for the `MAX_CONFUSION_CLASSES` largest classes."""
    class_names = details.class_names
    true_classes = details.targets
    predicted_classes = details.outputs["model"].argmax(1)
    counts = np.zeros((len(class_names), len(class_names)), int)
    np.add.at(counts, (true_classes[true_classes >= 0], predicted_classes[true_classes >= 0]), 1)
    largest_classes = np.argsort(-counts.sum(1), kind="stable")[:MAX_CONFUSION_CLASSES]
    submatrix_indices = np.ix_(largest_classes, largest_classes)
    row_fractions = counts / counts.sum(1, keepdims=True).clip(1)
    return ConfusionMatrix(
        [class_names[class_index] for class_index in largest_classes],
        counts[submatrix_indices].tolist(),
        row_fractions[submatrix_indices].tolist(),
        len(class_names) - len(largest_classes),
    )
