"""A fitted node model's metrics, label audit and report details."""

from dataclasses import replace
from typing import Any

import numpy as np

from hyperset_core.bundle.manifest import LabelCounts, NodeFitMetrics, PeriodDifficulty
from hyperset_core.data.hypergraph import NodeHypergraph
from hyperset_core.data.ragged import Arrays, Floats
from hyperset_core.evaluation.metrics import Estimate, NodeOutputs, compute_significant_sign
from hyperset_core.evaluation.node_evaluators import (
    NodeEvaluator,
    NodeTaskMetrics,
    create_evaluator,
)
from hyperset_core.tasks import create_task
from hyperset_training.baselines.node_data import BaselineData
from hyperset_training.baselines.simple import BOOSTED_TREES, PRIOR, list_baselines
from hyperset_training.dhgnn.objectives.base import Objective
from hyperset_training.dhgnn.splits import LabelSplit
from hyperset_training.dhgnn.trainer import FittedEnsemble
from hyperset_training.dhgnn.training_graph import TrainingGraph
from hyperset_training.report.details import MAX_PLOTTED_NODES, NodeDetails
from hyperset_training.run import CurvePoint

MAX_AUDIT_CALIBRATION_LABELS = 20_000
MIN_REFERENCE_LABELS = 50  # of the training period, to measure its difficulty


def compute_metrics(
    hypergraph: NodeHypergraph,
    graph: TrainingGraph,
    objective: Objective,
    split: LabelSplit,
    outputs_by_method: dict[str, NodeOutputs],
    val_outputs: NodeOutputs,
    is_refitted: bool,
) -> NodeFitMetrics:
    """Return the metrics on the holdout, which is the test nodes or else the validation nodes.

    Args:
        hypergraph: The nodes that `split` indexes.
        graph: The same nodes, prepared for training.
        objective: The task, fitted to `split.train`.
        split: The labels.
        outputs_by_method: For the holdout nodes, from "model" and from each baseline.
        val_outputs: The model's, for `split.val.known_class_subset`.
        is_refitted: Whether the exported model is refitted after this evaluation.
    """
    evaluator = create_evaluator(
        objective.task, split.class_names, hypergraph.schema.positive_class
    )
    targets = (split.test or split.val).targets
    baselines = {
        method: evaluator.compute_metrics(outputs, targets)
        for method, outputs in outputs_by_method.items()
    }
    model = baselines.pop("model")
    node_counts = {
        "train": len(split.train),
        "val": len(split.val),
        "test": len(split.test),
        "unused": split.unused_count,
    }
    labeled_count = sum(node.label is not None for node in hypergraph.nodes)
    node_counts["unanswerable"] = labeled_count - sum(node_counts.values())
    val_targets = split.val.known_class_subset.targets
    null_errors = {"validation": evaluator.compute_null_error(val_outputs.values, val_targets)}
    is_test_generated = False
    if split.test:
        null_errors["test"] = evaluator.compute_null_error(
            outputs_by_method["model"].values, targets
        )
        is_test_generated = hypergraph.nodes[split.test.nodes[0]].split != "test"
    period_difficulty = None
    if is_test_generated:
        period_difficulty = _measure_period_difficulty(
            graph, objective, split, evaluator, baselines
        )
    return evaluator.build_fit_metrics(
        model,
        baselines,
        targets,
        val_targets,
        measured_on="test" if split.test else "val",
        nodes=LabelCounts(**node_counts),
        refitted=is_refitted,
        validation=evaluator.compute_metrics(val_outputs, val_targets).estimates,
        chance_errors=null_errors,
        is_test_generated=is_test_generated,
        period_difficulty=period_difficulty,
    )


def _measure_period_difficulty(
    graph: TrainingGraph,
    objective: Objective,
    split: LabelSplit,
    evaluator: NodeEvaluator[Any],
    baselines: dict[str, NodeTaskMetrics],
) -> PeriodDifficulty | None:
    """Return the best of `baselines` on the test period, and on a random split of `split.train`.

    Return None unless `split` is by time, and both splits have enough distinct labels.
    """
    times = graph.times
    # The comparison is false if either split has a missing time, which is NaN.
    if times is None or not times[split.train.nodes].max() < times[split.test.nodes].min():
        return None
    estimates = {
        name: metrics.estimates[evaluator.ranking_metric]
        for name, metrics in baselines.items()
        if name != PRIOR and evaluator.ranking_metric in metrics.estimates
    }
    if not estimates or len(split.train) < MIN_REFERENCE_LABELS:
        return None
    folds = np.arange(len(split.train)) % 6  # the labels are in random order
    reference_split = replace(
        split,
        train=split.train.take(np.flatnonzero(folds < 4)),
        val=split.train.take(np.flatnonzero(folds == 4)),
        test=split.train.take(np.flatnonzero(folds == 5)),
        readable_holdout=split.train.take(np.flatnonzero(folds >= 4)),
    )
    train_targets = reference_split.train.targets
    if (train_targets == train_targets[0]).all():
        return None
    best_name = _select_reference_baseline(estimates)
    run_baseline = list_baselines(graph, objective.task)[best_name]
    outputs = run_baseline(
        BaselineData(graph, objective, reference_split, reference_split.test.nodes)
    )
    reference_metrics = evaluator.compute_metrics(outputs, reference_split.test.targets)
    reference = reference_metrics.estimates.get(evaluator.ranking_metric)
    if reference is None:
        return None
    return PeriodDifficulty(
        latest_time=times[split.test.nodes].max(), test=estimates[best_name], reference=reference
    )


def _select_reference_baseline(estimates: dict[str, Estimate]) -> str:
    """Return the best name in `estimates`. The trees are slow, so they must be clearly better."""
    fast_names = [name for name in estimates if name != BOOSTED_TREES]
    best_name = max(fast_names, key=lambda name: estimates[name].value)
    best, trees = estimates[best_name], estimates.get(BOOSTED_TREES)
    if trees and compute_significant_sign(trees.value - best.value, trees.error, best.error) > 0:
        return BOOSTED_TREES
    return best_name


def build_audit_arrays(
    hypergraph: NodeHypergraph,
    ensemble: FittedEnsemble,
    objective: Objective,
    split: LabelSplit,
    outputs: NodeOutputs,
) -> Arrays:
    """Return the task's audit arrays for every label, or {} without out-of-fold logits.

    A training label's prediction is out of fold. The others are from `outputs`, for all nodes.
    """
    if ensemble.out_of_fold_logits is None:
        return {}
    logits = ensemble.out_of_fold_logits[:, None]
    sample = slice(MAX_AUDIT_CALIBRATION_LABELS)
    calibration = objective.fit_calibration(logits[sample], split.train.targets[sample])
    val = split.val.known_class_subset
    test = split.test.known_class_subset
    holdout_nodes = np.append(val.nodes, test.nodes)
    return create_task(hypergraph.schema, split.class_names).build_audit_arrays(
        np.append(split.train.nodes, holdout_nodes),
        np.concatenate([split.train.targets, val.targets, test.targets]),
        np.vstack([calibration.compute_predictions(logits), outputs.values[holdout_nodes]]),
    )


def build_report_details(
    graph: TrainingGraph,
    split: LabelSplit,
    outputs_by_method: dict[str, NodeOutputs],
    embeddings: Floats,
    curve: list[CurvePoint],
) -> NodeDetails:
    """Return what the report plots of the holdout nodes.

    `outputs_by_method` is as in `compute_metrics`, and `embeddings` is [stored nodes, dim].
    """
    holdout = split.test or split.val
    propagator = graph.propagator
    membership_counts = np.bincount(graph.hyperedges.values, minlength=graph.node_count)
    link_counts = graph.neighbors.sizes + membership_counts
    # Column 0 counts all nodes, and column 1 those with no visible label. The square root of the
    # degree cancels the normalization in `scatter_matrix`, which scales a degree of 0 by 1.
    degrees = propagator.degrees
    indicators = np.sqrt(np.where(degrees > 0, degrees, 1))[:, None].repeat(2, 1)
    visible_labels = split.history if graph.is_timed else split.train
    indicators[visible_labels.nodes, 1] = 0
    sums = propagator.gather_matrix[holdout.nodes] @ (propagator.scatter_matrix @ indicators)
    unlabeled_fractions = (sums[:, 1] / np.where(sums[:, 0] > 0, sums[:, 0], np.nan)).round(4)
    return NodeDetails(
        split.class_names,
        holdout.targets,
        {method: outputs.values for method, outputs in outputs_by_method.items()},
        link_counts[holdout.nodes],
        unlabeled_fractions,
        embeddings[holdout.nodes[:MAX_PLOTTED_NODES]].astype(np.float32),
        curve,
    )
