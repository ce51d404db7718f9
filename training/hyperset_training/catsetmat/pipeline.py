"""From a hypergraph to a bundle: split, fit, calibrate, evaluate, refit and export."""

from dataclasses import asdict

import numpy as np
from scipy import special

from hyperset_core.bundle.manifest import MatcherManifest, MatcherSettings
from hyperset_core.data.hypergraph import PairHypergraph
from hyperset_core.evaluation.negatives import NegativeSampler, split_non_matches
from hyperset_core.inference.audit import build_pair_audit_arrays
from hyperset_core.options import Negatives, SplitBy
from hyperset_training.baselines.reported import (
    compute_baseline_probabilities,
    evaluate_distinct_split_baseline,
    evaluate_random_split_baseline,
)
from hyperset_training.baselines.ridge import RidgeSuggester
from hyperset_training.catsetmat.calibration import (
    compute_calibrated_auc,
    fit_platt_scaling,
    fit_rank_scale,
    refit_calibration,
)
from hyperset_training.catsetmat.config import MatcherConfig, PairFeatureConfig, PaperConfig
from hyperset_training.catsetmat.content_encoder import NodeContent, SideFeatures
from hyperset_training.catsetmat.evaluation import (
    build_report_details,
    compute_matcher_metrics,
    compute_out_of_fold_scores,
    compute_seen_set_fractions,
    compute_test_logits,
)
from hyperset_training.catsetmat.export import build_bundle
from hyperset_training.catsetmat.fitted_model import Fold, MatcherTrainer
from hyperset_training.catsetmat.pair_feature_trainer import PairFeatureTrainer
from hyperset_training.catsetmat.paper_trainer import PaperTrainer
from hyperset_training.catsetmat.rank_weights import fit_rank_weights
from hyperset_training.catsetmat.shared_ids import find_shared_nodes
from hyperset_training.catsetmat.splits import find_latest_time, resolve_split_times, split_pairs
from hyperset_training.catsetmat.suggestion_evaluation import MAX_TEST_QUERIES, evaluate_suggestions
from hyperset_training.catsetmat.suggestion_training import fit_ranker
from hyperset_training.result import MatcherFitResult
from hyperset_training.run import TrainingRun
from hyperset_training.sentences import NO_ENCODER, LazySentenceEncoder
from hyperset_training.tuner import tune_config


def train_matcher(
    graph: PairHypergraph,
    config: MatcherConfig,
    run: TrainingRun,
    split_by: SplitBy | None = None,
    refit: bool = True,
    features: SideFeatures = (None, None),
    negatives: Negatives = Negatives.MATCHED,
    minutes: float = 0,
    text_encoder: str = NO_ENCODER,
) -> MatcherFitResult:
    """Train a set matcher on `graph`, and return its bundle, settings and test metrics.

    Args:
        graph: The positive pairs and any labeled non-matches.
        config: The hyperparameters, whose type selects the architecture.
        run: The device, random state and progress display.
        split_by: How the test pairs are selected. None is by time if the times can be split.
        refit: Whether the exported model is fitted on the test pairs too, after evaluation.
        features: The features of the left nodes and of the right nodes.
        negatives: The strategy for sampling negative pairs.
        minutes: The time budget for tuning `config`, or 0 for no tuning.
        text_encoder: The sentence encoder for ids that are natural language.
    """
    event_times = resolve_split_times(graph, split_by, run.notes)
    times = None if event_times is None else event_times[graph.labels]
    latest_time = find_latest_time(graph.time_values)
    graph, non_matches = split_non_matches(graph, run.rng, event_times)
    pairs = graph.pairs
    train_indices, test_indices = split_pairs(graph, times, run.rng)
    sampler = NegativeSampler(pairs, run.rng, negatives, non_matches)
    test = sampler.sample_evaluation_examples(test_indices)
    sentence_encoder = LazySentenceEncoder(text_encoder, run)
    content = NodeContent(graph.node_names, features, sentence_encoder)

    def create_trainer(
        config: MatcherConfig, sampler: NegativeSampler, run: TrainingRun, will_refit: bool
    ) -> MatcherTrainer:
        if isinstance(config, PaperConfig):
            shared_nodes = find_shared_nodes(graph.node_names)
            return PaperTrainer(sampler, config, run, times=times, shared_nodes=shared_nodes)
        return PairFeatureTrainer(sampler, content, config, run, will_refit, graph.weights, times)

    def compute_trial_auc(trial_config: MatcherConfig, trial_run: TrainingRun) -> float:
        trial_sampler = NegativeSampler(pairs, trial_run.rng, negatives, non_matches)
        trial_trainer = create_trainer(trial_config, trial_sampler, trial_run, will_refit=False)
        return compute_calibrated_auc(*trial_trainer.fit(train_indices).validation)

    tuning = None
    if minutes:
        config, tuning = tune_config(config, config.search_space, compute_trial_auc, minutes, run)
    trainer = create_trainer(config, sampler, run, will_refit=refit)
    fitted, validation, folds, validation_by_query_type = trainer.fit(train_indices)
    uses_text = "text" in trainer.selected_settings.get("described_by", ())
    settings = MatcherSettings(
        **asdict(config),
        **trainer.selected_settings,
        split=SplitBy.RANDOM if times is None else SplitBy.TIME,
        latest_time=latest_time,
        refit=refit,
        negatives=negatives,
        features=any(features),
        tuning=tuning,
        seed=run.seed,
        sides=graph.side_names,
        work=fitted.model.cost_model,
        text_encoder=sentence_encoder.label if uses_text else None,
    )
    calibration = fit_platt_scaling(*validation)
    with run.track_stage("Fitting suggestions"):
        ranker = fit_ranker(folds, graph, run, sampler.has_repeats)

    with run.track_stage("Measuring"):
        ridge = RidgeSuggester(
            pairs.take(train_indices),
            pairs.take(test_indices[:MAX_TEST_QUERIES]),
            content.trigram_matrices,
        )
        recalls = evaluate_suggestions(fitted, ranker, graph, test_indices, ridge, run.rng)
        test_logits, candidate_logits = compute_test_logits(
            fitted, calibration, test.pairs, pairs.take(test_indices), run.rng
        )
        test_scores = {"model": special.expit(test_logits)} | compute_baseline_probabilities(
            sampler, train_indices, times, test.pairs, run.seed
        )
        metrics = compute_matcher_metrics(
            validation,
            validation_by_query_type,
            calibration,
            test,
            test_scores,
            candidate_logits,
            recalls,
            pairs.take(train_indices),
        )
        if times is not None:
            metrics.random_split_baseline = evaluate_random_split_baseline(sampler, run.seed)
            if metrics.recurrence:
                metrics.distinct_split_baseline = evaluate_distinct_split_baseline(
                    pairs, negatives, run.seed
                )
        audit_scores = None
        if audit_folds := trainer.complete_folds(folds):
            # With many equal times, `test_indices` is only a sample of the latest pairs.
            remaining_indices = np.delete(np.arange(len(pairs)), train_indices)
            audit_folds = [*audit_folds, Fold(fitted, remaining_indices)]
            audit_scores = compute_out_of_fold_scores(pairs, audit_folds, calibration)
    details = build_report_details(graph, fitted, test, test_scores, run)

    # The test pairs were scored with tables of nearly all pairs, as the published model's inputs
    # will be. The validation pairs were scored with the folds' smaller tables.
    calibration_logits, calibration_labels = test_logits, test.labels
    if isinstance(config, PairFeatureConfig) and np.ptp(graph.weights[test_indices]) > 0:
        # The metrics weigh all pairs equally, but a score follows the weights, as in validation.
        examples = sampler.sample_weighted_examples(test_indices, graph.weights)
        raw_logits = fitted.compute_logits(examples.pairs)
        calibration_logits = calibration.scale * raw_logits + calibration.shift
        calibration_labels = examples.labels
    final_calibration = refit_calibration(
        calibration, calibration_logits, calibration_labels, is_timed=times is not None
    )
    final_calibration.rank_scale = (
        fit_rank_scale(candidate_logits) * calibration.scale / final_calibration.scale
    )
    final_calibration.known_shares = compute_seen_set_fractions(pairs, train_indices, test_indices)
    with run.track_stage("Fitting the ranking"):
        final_calibration.rank_weights = fit_rank_weights(
            [Fold(fitted, test_indices), *folds], pairs, final_calibration, run.rng
        )
    manifest = MatcherManifest(
        architecture=trainer.architecture,
        settings=settings,
        table_schema=graph.schema,
        calibration=final_calibration,
        metrics=metrics,
    )
    del folds, audit_folds, ridge  # on large data, they are most of the memory in use
    if refit:
        fitted = trainer.refit()
    with run.track_stage("Exporting to ONNX"):
        bundle = build_bundle(graph, non_matches, fitted, manifest, ranker)
    if uses_text:
        bundle.arrays.update(content.build_sentence_cache(tuple(bundle.arrays["text_sides"])))
    if audit_scores is not None:
        record_indices = fitted.pair_indices
        bundle.arrays.update(
            build_pair_audit_arrays(pairs.take(record_indices), audit_scores[record_indices])
        )
    return MatcherFitResult(bundle, settings, metrics, details, run.notes)
