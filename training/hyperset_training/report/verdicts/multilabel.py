"""The verdict on a multilabel model."""

import numpy as np

from hyperset_core.bundle.manifest import MultilabelFitMetrics
from hyperset_training.report.verdicts.common import (
    Verdict,
    compare_with_best_baseline,
    format_calibration_summary,
    format_normal_interval,
    list_node_split_caveats,
    simulate_calibration_error_threshold,
)
from hyperset_training.result import ClassifierFitResult

MIN_LABEL_NODES = 10  # below this, a label's metrics are mostly noise


def build_multilabel_verdict(fit: ClassifierFitResult, metrics: MultilabelFitMetrics) -> Verdict:
    """Return a verdict that compares the mAP in `metrics` with that of the best baseline."""
    model = metrics.model
    node_count = metrics.evaluated_node_count
    headline, baseline_name, baseline = compare_with_best_baseline(metrics, "mAP")
    label_sizes = [row.nodes for row in model.labels.values()]
    mean_frequency = sum(label_sizes) / max(1, len(label_sizes)) / node_count
    most_frequent_index = fit.details.targets.sum(0).argmax()
    probabilities = fit.details.outputs["model"][:, most_frequent_index]
    noise_threshold = simulate_calibration_error_threshold(
        probabilities, np.ones_like(probabilities)
    )
    caveats = [
        format_normal_interval("mAP", model.estimates["mAP"]),
        format_calibration_summary(model.calibration_error, noise_threshold),
    ]
    precisions = {
        name: row.average_precision
        for name, row in model.labels.items()
        if row.nodes >= MIN_LABEL_NODES
    }
    if precisions:
        weakest_label = min(precisions, key=precisions.__getitem__)
        caveats.append(
            f"The weakest label is {weakest_label}, with an average precision of "
            f"{100 * precisions[weakest_label]:.1f}."
        )
    if rare_count := len(metrics.class_sizes) - len(precisions):
        caveats.append(
            f"Fewer than {MIN_LABEL_NODES} held-out nodes have {rare_count:,} of the labels, whose "
            "figures and thresholds are therefore uncertain."
        )
    return Verdict(
        headline,
        f"Its mean average precision (mAP) is {100 * model.mean_average_precision:.1f} on "
        f"{node_count:,} nodes whose labels were kept out of training. The best baseline, "
        f"{baseline_name}, gets {100 * baseline.value:.1f}, and chance {100 * mean_frequency:.1f}. "
        f"At its thresholds, its micro-F1 is {100 * model.micro_f1:.1f}.",
        [],
        caveats + list_node_split_caveats(fit),
    )
