"""Training on an in-memory hypergraph. This module does not access the store."""

import os

from rich.progress import Progress

from hyperset_core.data.hypergraph import Hypergraph, NodeHypergraph, PairHypergraph
from hyperset_core.errors import InputError, Option
from hyperset_core.options import (
    ClassifierJob,
    ClassifierOptions,
    ClassWeight,
    Device,
    MatcherJob,
    MatcherOptions,
    MatchingPreset,
    Negatives,
    NodePreset,
    SplitBy,
    TrainingJob,
    TrainingOptions,
    Variant,
)
from hyperset_core.settings import load_settings
from hyperset_training import distributed
from hyperset_training.catsetmat.content_encoder import SideFeatures
from hyperset_training.process_state import preserve_process_state
from hyperset_training.result import ClassifierFitResult, FitResult, MatcherFitResult
from hyperset_training.run import TrainingRun


def fit_hypergraph(
    graph: Hypergraph,
    job: TrainingJob,
    features: SideFeatures = (None, None),
    progress: Progress | None = None,
) -> FitResult:
    """Run `job` on `graph`, and return the bundle with its metrics.

    `features` are a set matcher's left and right node features.
    """
    is_quiet = bool(progress and progress.console.quiet)
    with preserve_process_state(is_tuning=job.options["tune"] > 0, is_quiet=is_quiet):
        if isinstance(graph, PairHypergraph) and isinstance(job, MatcherJob):
            return _fit_matcher(graph, job.options, features, progress)
        if isinstance(graph, NodeHypergraph) and isinstance(job, ClassifierJob):
            return _fit_classifier(graph, job.options, progress)
    raise InputError(
        f"A set matcher trains on pairs, and a node classifier on nodes, got {graph.graph_type}."
    )


def _fit_matcher(
    graph: PairHypergraph,
    options: MatcherOptions,
    features: SideFeatures,
    progress: Progress | None,
) -> MatcherFitResult:
    from hyperset_training.catsetmat.config import build_matcher_config
    from hyperset_training.catsetmat.pipeline import train_matcher

    preset = MatchingPreset(options["preset"])
    if preset == MatchingPreset.PAPER and any(features):
        raise InputError(
            t"{Option('preset', 'paper')} does not support node features. Use another preset, or "
            t"omit {Option('left_features')} and {Option('right_features')}."
        )
    variant = Variant(options["variant"]) if options["variant"] else None
    config = build_matcher_config(preset, variant, options["new_sets"])
    negatives = Negatives.NEW_SETS if options["new_sets"] else Negatives.MATCHED
    run = _start_run(options, progress)
    return train_matcher(
        graph,
        config,
        run,
        SplitBy(options["split"]) if options["split"] else None,
        options["refit"],
        features,
        negatives,
        options["tune"],
        _resolve_text_encoder(options),
    )


def _fit_classifier(
    graph: NodeHypergraph, options: ClassifierOptions, progress: Progress | None
) -> ClassifierFitResult:
    from hyperset_training.dhgnn.config import build_classifier_config
    from hyperset_training.dhgnn.pipeline import train_classifier

    config = build_classifier_config(
        NodePreset(options["preset"]), options["layers"], ClassWeight(options["class_weight"])
    )
    run = _start_run(options, progress)
    return train_classifier(
        graph,
        config,
        run,
        options["refit"],
        options["tune"],
        _resolve_text_encoder(options),
        options["split_by_date"],
        options["split_by_group"],
        SplitBy(options["split"]) if options["split"] else None,
    )


def _resolve_text_encoder(options: TrainingOptions) -> str:
    return os.fspath(options["text_encoder"] or load_settings().text_encoder)


def _start_run(options: TrainingOptions, progress: Progress | None) -> TrainingRun:
    """Return a run with the seed and device of `options`, and print both to `progress`."""
    run = TrainingRun.from_seed(options["seed"], Device(options["device"]), progress)
    if not run.progress.disable:
        hardware = run.device.type.upper()
        process_count = distributed.get_world_size()
        if process_count > 1:
            hardware += f" in {process_count} processes"
        run.progress.console.print(f"Training on {hardware} with seed {run.seed}.")
    return run
