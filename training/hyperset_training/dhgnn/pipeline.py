"""From a hypergraph to a bundle: split, fit, calibrate, evaluate, refit and export."""

from dataclasses import asdict, replace

import numpy as np

from hyperset_core.bundle.manifest import Calibration, ClassifierManifest, ClassifierSettings
from hyperset_core.data.hypergraph import NodeHypergraph
from hyperset_core.evaluation.metrics import NodeOutputs
from hyperset_core.features.columns import SENTENCE_PREFIX
from hyperset_core.options import SplitBy
from hyperset_training.baselines.simple import run_baselines
from hyperset_training.dhgnn.config import ClassifierConfig, adapt_config, build_search_space
from hyperset_training.dhgnn.evaluation import (
    build_audit_arrays,
    build_report_details,
    compute_metrics,
)
from hyperset_training.dhgnn.export import Exporter, FallbackCalibrations, UnlinkedSample
from hyperset_training.dhgnn.mechanisms import list_mechanisms
from hyperset_training.dhgnn.member_trainers.task import TrainingTask, create_training_task
from hyperset_training.dhgnn.models.dhgnn import DHGNN
from hyperset_training.dhgnn.objectives.factory import check_class_weight
from hyperset_training.dhgnn.refresh_state import collect_label_state, save_refresh_state
from hyperset_training.dhgnn.relation_types import add_readable_groups
from hyperset_training.dhgnn.split_plans import resolve_column_name, select_split
from hyperset_training.dhgnn.splits import LabeledNodes, LabelSplit, split_labels
from hyperset_training.dhgnn.trainer import FittedEnsemble, fit_ensemble, refit_ensemble
from hyperset_training.dhgnn.training_graph import TrainingGraph, shuffle_nodes
from hyperset_training.result import ClassifierFitResult
from hyperset_training.run import TrainingRun
from hyperset_training.sentences import NO_ENCODER, LazySentenceEncoder
from hyperset_training.tuner import tune_config

MAX_TRANSFER_NODES = 50_000  # whose logits are compared before and after the refit
MIN_LINKED_CALIBRATION_NODES = 50
BASE_COST_MICROSECONDS = 30  # the estimated inference time of a new node, apart from the members


def train_classifier(
    hypergraph: NodeHypergraph,
    config: ClassifierConfig,
    run: TrainingRun,
    refit: bool = True,
    tuning_minutes: float = 0,
    text_encoder: str = NO_ENCODER,
    by_date: str | None = None,
    by_group: str | None = None,
    split_by: SplitBy | None = None,
) -> ClassifierFitResult:
    """Train a node classifier, and return its bundle, metrics and report details.

    Args:
        hypergraph: The nodes, labels and links.
        config: A preset, which is adapted to the data.
        run: The device, random generator and progress display.
        refit: Whether to train again after evaluation, with the labels that were held out.
        tuning_minutes: The time budget of the hyperparameter search, or 0 for none.
        text_encoder: The sentence encoder for text columns.
        by_date: A column whose latest values are held out. It becomes the model's time column.
        by_group: A column whose groups are held out entirely. It is not used as a feature.
        split_by: Whether to split by time or at random. None selects time where it is possible.
    """
    check_class_weight(hypergraph.schema.task, config.balanced)
    excluded_column = resolve_column_name(hypergraph, by_group)
    hypergraph = shuffle_nodes(add_readable_groups(hypergraph, excluded_column), run.rng)
    sentence_encoder = LazySentenceEncoder(text_encoder, run)
    plan = select_split(hypergraph, by_date, by_group, split_by)
    hypergraph = plan.hypergraph
    with run.track_stage("Scaling and linking"):
        graph = TrainingGraph(hypergraph, run.draw_seed(), excluded_column)
    run.notes.extend(graph.features.notes + plan.notes)
    split = split_labels(
        hypergraph.nodes,
        graph.predictable_mask,
        assignments=plan.assignments,
        task=hypergraph.schema.task,
    )
    train = split.train
    val = split.val.known_class_subset
    graph.features.add_sentence_embeddings(train.nodes, train.targets, sentence_encoder, run)
    config = adapt_config(config, graph, len(train))

    def build_task(task_run: TrainingRun) -> TrainingTask:
        task = create_training_task(graph, split, config.balanced, task_run)
        return replace(task, history=train) if by_group else task  # a new group has no labels

    def score_trial(trial_config: ClassifierConfig, trial_run: TrainingRun) -> float:
        return fit_ensemble(build_task(trial_run), trial_config, val).compute_score(val)

    tuning = None
    if tuning_minutes:
        search_space = build_search_space(config)
        config, tuning = tune_config(config, search_space, score_trial, tuning_minutes, run)
    task = build_task(run)
    ensemble = fit_ensemble(task, config, val)
    label_state = collect_label_state(task, hypergraph.nodes)
    del task  # on large data, its operators take much of the memory
    objective = ensemble.objective
    primary_member = ensemble.primary_member
    run.curve.extend(primary_member.history.curve)

    modalities = graph.features.encoder.modalities
    uses_sentence_encoder = any(name.startswith(SENTENCE_PREFIX) for name in modalities)
    member_weights = ensemble.calibration.weights.tolist()
    member_cost = sum(member.cost_microseconds for member in ensemble.members.values())
    primary_model = primary_member.model
    settings = ClassifierSettings(
        **asdict(config) | {"hops": max(1, config.hops)},
        best_epoch=primary_member.history.best_step,
        seed=run.seed,
        tuning=tuning,
        shape=primary_model.config.layout if isinstance(primary_model, DHGNN) else None,
        mechanisms=list_mechanisms(member.model for member in ensemble.members.values()),
        branches=dict(zip(ensemble.members, member_weights, strict=True)),
        cost=BASE_COST_MICROSECONDS + member_cost,
        edge_types=graph.relation_types.edge_ranks,
        directed=graph.relation_types.is_directed,
        text_encoder=sentence_encoder.label if uses_sentence_encoder else None,
        split_by=by_date or by_group or plan.time_column,
        modalities=list(modalities.values()),
        kinds=list(hypergraph.column_types.items()),
    )

    holdout = split.test or split.val
    outputs = ensemble.calibration.compute_predictions(ensemble.logits)
    thresholds = ensemble.calibration.thresholds
    with run.track_stage("Fitting the baselines"):
        baseline_outputs = run_baselines(graph, objective, split, holdout.nodes)
    holdout_outputs = NodeOutputs(outputs[holdout.nodes], thresholds)
    outputs_by_method = {"model": holdout_outputs} | baseline_outputs
    val_outputs = NodeOutputs(outputs[val.nodes], thresholds)
    refit_labels = split.refit if refit else None
    metrics = compute_metrics(
        hypergraph, graph, objective, split, outputs_by_method, val_outputs, bool(refit_labels)
    )
    details = build_report_details(graph, split, outputs_by_method, ensemble.embeddings, run.curve)
    manifest = ClassifierManifest(
        architecture="paper" if config.published else "branches",
        settings=settings,
        table_schema=hypergraph.schema,
        calibration=Calibration(heads=member_weights),
        metrics=metrics,
    )
    vocabularies = graph.features.vocabularies | {
        "classes": split.class_names,
        "relations": graph.relations,
    }
    label_arrays = build_audit_arrays(
        hypergraph, ensemble, objective, split, NodeOutputs(outputs, thresholds)
    )
    label_arrays["learned"] = (
        refit_labels.nodes if refit_labels else np.union1d(train.nodes, split.val.nodes)
    )

    with run.track_stage("Calibrating for new nodes"):
        exporter = Exporter(graph, ensemble, manifest, vocabularies)
        fallbacks = exporter.fit_fallback_calibrations(val)
    if refit_labels:
        unlinked_sample = None
        if graph.uses_label_sums:
            unlinked_sample = UnlinkedSample(exporter, fallbacks.unlinked, split)
        del exporter
        # The objective is kept, so that the members' logits have the same units as before.
        refit_task = TrainingTask(graph, refit_labels, refit_labels, objective, run)
        ensemble, fallbacks = _refit_and_calibrate(
            refit_task, config, ensemble, fallbacks, split, plan.time_column is not None
        )
        label_state = collect_label_state(refit_task, hypergraph.nodes)
        del refit_task
        exporter = Exporter(graph, ensemble, manifest, vocabularies)
        if unlinked_sample:
            fallbacks = fallbacks._replace(unlinked=unlinked_sample.transfer_calibration(exporter))
    with run.track_stage("Exporting to ONNX"):
        bundle = exporter.build_bundle(fallbacks)
    bundle.arrays.update(label_arrays)
    if not config.published:
        save_refresh_state(bundle, graph, config, ensemble, label_state, excluded_column)
    return ClassifierFitResult(bundle, settings, metrics, details, run.notes)


def _select_calibration_nodes(graph: TrainingGraph, split: LabelSplit) -> LabeledNodes:
    """Return the holdout of `split`, without the nodes that get the unlinked calibration.

    Return all of it if fewer than `MIN_LINKED_CALIBRATION_NODES` would remain.
    """
    holdout = split.readable_holdout
    linked_holdout = holdout.take(np.flatnonzero(~graph.cold_start_mask[holdout.nodes]))
    return linked_holdout if len(linked_holdout) >= MIN_LINKED_CALIBRATION_NODES else holdout


def _refit_and_calibrate(
    task: TrainingTask,
    config: ClassifierConfig,
    ensemble: FittedEnsemble,
    fallbacks: FallbackCalibrations,
    split: LabelSplit,
    is_split_by_time: bool,
) -> tuple[FittedEnsemble, FallbackCalibrations]:
    """Return `ensemble` refitted on `task`, and `fallbacks` transferred to its new members.

    No label is held out afterward, so the calibration is first fitted on all of `split`'s holdout.
    """
    calibration = ensemble.fit_calibration(_select_calibration_nodes(task.graph, split))
    rows = np.flatnonzero(task.graph.predictable_mask)[:MAX_TRANSFER_NODES]
    is_held_out = np.isin(rows, split.readable_holdout.nodes)
    # A held-out node's logit grows once its label is learned, which says nothing of new nodes.
    spread_mask = ~is_held_out
    # Under a split by time, the base rate to preserve is that of the recent nodes.
    mean_mask = is_held_out if is_split_by_time and is_held_out.any() else slice(None)
    logits_before_refit = ensemble.logits[rows]
    ensemble.tables.clear()  # on large data, they take most of the memory in use
    refitted = refit_ensemble(task, config, ensemble)
    refitted.calibration, unlinked, featureless = (
        entry.transfer_calibration(
            logits_before_refit, refitted.logits[rows], spread_mask, mean_mask
        )
        for entry in (calibration, *fallbacks)
    )
    return refitted, FallbackCalibrations(unlinked, featureless)
