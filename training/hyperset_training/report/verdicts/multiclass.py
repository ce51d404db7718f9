"""The verdict on a multiclass model."""

import numpy as np

from hyperset_core.bundle.manifest import ClassifierMetrics
from hyperset_core.evaluation.metrics import (
    compute_significant_sign,
)
from hyperset_training.report.verdicts.common import (
    MAX_CALIBRATION_ERROR,
    NO_SKILL_HEADLINE,
    WEAK_SIGNAL_WARNING,
    Verdict,
    format_calibration_summary,
    format_confidence_interval,
    format_headline,
    list_node_split_caveats,
    simulate_calibration_error_threshold,
)
from hyperset_training.result import ClassifierFitResult

RANKING_ONLY_HEADLINE = (
    "This model ranks nodes better than chance, but its accuracy is not measurably above that of "
    "always predicting the most frequent class."
)


def build_multiclass_verdict(fit: ClassifierFitResult, metrics: ClassifierMetrics) -> Verdict:
    """Return the verdict on `fit` that suits the class balance in its `metrics`."""
    if metrics.model.auc is None:
        return _build_single_class_verdict(metrics)
    if metrics.is_imbalanced:
        return _build_imbalanced_verdict(fit, metrics)
    return _build_balanced_verdict(fit, metrics)


def _list_classifier_caveats(fit: ClassifierFitResult, metrics: ClassifierMetrics) -> list[str]:
    """Return sentences on `fit`'s calibration, its lowest recall and the limits of its split."""
    top_probabilities = fit.details.outputs["model"].max(1)
    noise_threshold = simulate_calibration_error_threshold(
        top_probabilities, np.ones(len(top_probabilities), np.float32)
    )
    # The limit scales with the minority fraction: with a class prior of 5%, a calibration error
    # of 4 points could mean that the class is never predicted.
    max_error = (
        MAX_CALIBRATION_ERROR * min(1, 5 * (1 - metrics.commonest_class))
        if metrics.is_imbalanced
        else MAX_CALIBRATION_ERROR
    )
    caveats = [
        format_calibration_summary(metrics.model.calibration_error, noise_threshold, max_error)
    ]
    weakest_class, recall = min(
        metrics.model.recalls.items(), key=lambda entry: entry[1], default=("", 1)
    )
    if recall < 1 and not metrics.is_imbalanced:
        caveats.append(
            f"The weakest class is {weakest_class}: {recall:.0%} of its nodes are found."
        )
    return caveats + list_node_split_caveats(fit)


def _build_single_class_verdict(metrics: ClassifierMetrics) -> Verdict:
    """Return the verdict for `metrics` whose held-out nodes all have the same class."""
    class_sizes = metrics.class_sizes
    class_name = max(class_sizes, key=class_sizes.__getitem__)
    return Verdict(
        NO_SKILL_HEADLINE,
        f"The held-out nodes ({metrics.evaluated_node_count:,}) are all {class_name}, "
        "so the figures say nothing of telling classes apart.",
        [],
        [],
    )


def _build_imbalanced_verdict(fit: ClassifierFitResult, metrics: ClassifierMetrics) -> Verdict:
    """Return a verdict that compares `fit`'s AUC with that of the best baseline.

    Accuracy would reject a model that ranks well but never gives a rare class a probability above
    0.5.
    """
    model = metrics.model
    baseline_name, baseline = max(metrics.baselines.items(), key=lambda entry: entry[1].auc or 0)
    auc = model.auc or 0
    auc_error = model.auc_error or 0
    baseline_auc = baseline.auc or 0
    rare_node_text = (
        f"a node of {model.rare_class}"
        if len(metrics.class_sizes) == 2
        else "a node of a rarer class"
    )
    return Verdict(
        format_headline(
            compute_significant_sign(auc - baseline_auc, auc_error, baseline.auc_error or 0),
            baseline_name,
        ),
        f"Shown {rare_node_text} and another, it gives the first the higher probability "
        f"{auc:.1%} of the time. The best baseline, {baseline_name}, does so "
        f"{baseline_auc:.1%} of the time, and a coin 50%. That is on "
        f"{metrics.evaluated_node_count:,} nodes whose labels were kept out of training. As "
        f"{metrics.commonest_class:.0%} of them are of one class, choose a threshold on the "
        "probability, and do not go by the predicted class.",
        [WEAK_SIGNAL_WARNING] if metrics.weak else [],
        [
            format_confidence_interval(auc, auc_error, metrics.evaluated_node_count),
            *_list_classifier_caveats(fit, metrics),
        ],
    )


def _build_balanced_verdict(fit: ClassifierFitResult, metrics: ClassifierMetrics) -> Verdict:
    """Return a verdict that compares `fit`'s accuracy with that of the best baseline."""
    model = metrics.model
    node_count = metrics.evaluated_node_count
    accuracy_error = model.accuracy_error
    baseline_name, baseline = max(metrics.baselines.items(), key=lambda entry: entry[1].accuracy)
    caveats = [
        format_confidence_interval(model.accuracy, accuracy_error, node_count),
        *_list_classifier_caveats(fit, metrics),
    ]
    difference = model.accuracy - baseline.accuracy
    if difference < 0:  # lower accuracy is not penalized if it was traded for rare-class recall
        difference = min(0, max(difference, model.macro_f1 - baseline.macro_f1))
    is_at_majority_accuracy = (
        compute_significant_sign(model.accuracy - metrics.commonest_class, accuracy_error) <= 0
    )
    return Verdict(
        RANKING_ONLY_HEADLINE
        if is_at_majority_accuracy and metrics.weak
        else format_headline(
            compute_significant_sign(difference, accuracy_error, baseline.accuracy_error),
            baseline_name,
        ),
        f"It names the right class for {model.accuracy:.1%} of {node_count:,} nodes whose labels "
        f"were kept out of training. The best baseline, {baseline_name}, gets "
        f"{baseline.accuracy:.1%}, and always naming the commonest class "
        f"{metrics.commonest_class:.1%}.",
        [WEAK_SIGNAL_WARNING] if metrics.weak else [],
        caveats,
    )
