"""Evaluation of a fitted matcher, for its manifest and its report."""

import numpy as np

from hyperset_core.bundle.manifest import (
    COOCCURRENCE,
    FREQUENCY_LOOKUP,
    NEAREST_NEIGHBORS,
    Calibration,
    MatcherMetrics,
    QueryMetrics,
    SuggestionRecall,
)
from hyperset_core.data.hypergraph import PairHypergraph, Pairs
from hyperset_core.data.ragged import Floats, Ints
from hyperset_core.evaluation.metrics import (
    Estimate,
    compute_balanced_weights,
    compute_pair_metrics,
    compute_pair_null_error,
)
from hyperset_core.evaluation.negatives import PairExamples
from hyperset_core.evaluation.ranking import compute_candidate_logits, compute_rank_metrics
from hyperset_core.evaluation.repeats import compute_recurrence_metrics, hash_pairs
from hyperset_core.inference.catsetmat.batch import PairBatch
from hyperset_core.inference.session import Session, SharedTables
from hyperset_core.options import Device
from hyperset_training.catsetmat.calibration import compute_probabilities
from hyperset_training.catsetmat.export import build_model_tables, export_score_graph
from hyperset_training.catsetmat.fitted_model import FittedMatcher, Fold, LabeledLogits
from hyperset_training.catsetmat.queries import COMPLETE_PAIRS
from hyperset_training.report.details import (
    MAX_ANNOTATED_NODES,
    MAX_PLOTTED_NODES,
    EmbeddingSample,
    PairDetails,
)
from hyperset_training.run import TrainingRun

LOGIT_DECIMALS = 5


def compute_test_logits(
    fitted: FittedMatcher,
    calibration: Calibration,
    example_pairs: Pairs,
    positive_pairs: Pairs,
    rng: np.random.Generator,
) -> tuple[Floats, Floats]:
    """Return calibrated logits from `fitted`'s exported graph, for classification and for ranking.

    The first result is [`example_pairs`]. The second is [queries, candidates], with the partner
    from `positive_pairs` in column 0.
    """
    tables = build_model_tables(fitted, calibration)
    session = Session(export_score_graph(fitted, tables), Device.CPU, SharedTables(tables))

    def compute_logits(batch: PairBatch) -> Floats:
        return batch.compute_logits(
            fitted.model.cost_model,
            np.array(fitted.cold_sides),
            lambda sub_batch: session.run(fitted.build_input_arrays(sub_batch)),
        )

    positive_batch = fitted.build_batch(positive_pairs)

    def score_combinations(left_indices: Ints, right_indices: Ints) -> Floats:
        return compute_logits(positive_batch.combine_sides(left_indices, right_indices))

    candidate_logits = compute_candidate_logits(positive_pairs, score_combinations, rng)
    return compute_logits(fitted.build_batch(example_pairs)), candidate_logits


def compute_matcher_metrics(
    validation: LabeledLogits,
    validation_by_query_type: dict[str, LabeledLogits],
    calibration: Calibration,
    test: PairExamples,
    test_scores: dict[str, Floats],
    candidate_logits: Floats,
    suggestion_recalls: list[SuggestionRecall],
    training_pairs: Pairs,
) -> MatcherMetrics:
    """Return the manifest's metrics.

    `test_scores` has the probabilities of "model" and of each baseline for the examples in `test`,
    after a fit on `training_pairs`. `candidate_logits` is the ranking result of
    `compute_test_logits`.
    """
    validation_scores = compute_probabilities(validation.logits, calibration)
    # Copies of a pair have equal logits, apart from rounding. Each NaN is a cluster of its own.
    _, validation_clusters = np.unique(
        validation.logits.round(LOGIT_DECIMALS), return_inverse=True, equal_nan=False
    )
    validation_metrics = compute_pair_metrics(
        validation_scores, validation.labels, validation_clusters
    )
    test_hashes = hash_pairs(test.pairs)
    repeat_mask = np.isin(test_hashes, hash_pairs(training_pairs))
    test_metrics = {}
    recurrence = {}
    for method, scores in test_scores.items():
        test_metrics[method] = compute_pair_metrics(scores, test.labels, test_hashes)
        if subsets := compute_recurrence_metrics(scores, test.labels, test_hashes, repeat_mask):
            recurrence[method] = subsets
    query_metrics = {}
    if validation_by_query_type:
        logits_by_type = {COMPLETE_PAIRS: validation, **validation_by_query_type}
        query_metrics = _compute_query_metrics(logits_by_type, calibration)
    positive_count = int(test.labels.sum())
    return MatcherMetrics(
        validation={"AUC": Estimate(validation_metrics.auc, validation_metrics.auc_error)},
        chance_errors={
            "validation": compute_pair_null_error(
                validation_scores, validation.labels, validation_clusters
            ),
            "test": compute_pair_null_error(test_scores["model"], test.labels, test_hashes),
        },
        model=test_metrics["model"],
        baseline=test_metrics[COOCCURRENCE],
        lookup=test_metrics[FREQUENCY_LOOKUP],
        neighbors=test_metrics[NEAREST_NEIGHBORS],
        recurrence=recurrence,
        test_pairs=positive_count,
        test_negatives=len(test.labels) - positive_count,
        test_non_matches=test.non_match_count,
        suggestions=suggestion_recalls,
        ranking=compute_rank_metrics(candidate_logits) if candidate_logits.shape[1] > 1 else None,
        queries=query_metrics,
    )


def _compute_query_metrics(
    logits_by_type: dict[str, LabeledLogits], calibration: Calibration
) -> dict[str, QueryMetrics]:
    """Return metrics over the scored examples of each query type that has any."""
    metrics_by_type = {}
    for query_type, (logits, labels) in logits_by_type.items():
        is_scored = ~np.isnan(logits)
        if not is_scored.any():
            continue
        scores = compute_probabilities(logits[is_scored], calibration)
        labels = labels[is_scored]
        mean_score = np.average(scores, weights=compute_balanced_weights(labels))
        metrics = QueryMetrics(examples=len(labels), mean_score=mean_score)
        if labels.any() and not labels.all():
            pair_metrics = compute_pair_metrics(scores, labels)
            metrics.auc = pair_metrics.auc
            metrics.calibration_error = pair_metrics.calibration_error
        metrics_by_type[query_type] = metrics
    return metrics_by_type


def compute_out_of_fold_scores(pairs: Pairs, folds: list[Fold], calibration: Calibration) -> Floats:
    """Return each of `pairs`' probability under the fold that holds it out, or NaN if none does."""
    scores = np.full(len(pairs), np.nan, np.float32)
    for fitted, holdout_indices in folds:
        logits = fitted.compute_logits(pairs.take(holdout_indices))
        scores[holdout_indices] = compute_probabilities(logits, calibration)
    return scores


def compute_seen_set_fractions(
    pairs: Pairs, train_indices: Ints, test_indices: Ints
) -> tuple[float, float]:
    """Return each side's fraction of test sets that occur in training, with Laplace smoothing."""
    fractions = []
    for sets in pairs.sides:
        set_ids = sets.factorize_rows()
        seen_count = np.isin(set_ids[test_indices], set_ids[train_indices]).sum()
        fractions.append(float((seen_count + 1) / (len(test_indices) + 2)))
    return fractions[0], fractions[1]


def build_report_details(
    graph: PairHypergraph,
    fitted: FittedMatcher,
    test: PairExamples,
    test_scores: dict[str, Floats],
    run: TrainingRun,
) -> PairDetails:
    """Return the data for the report's plots: of `test`, and of the most frequent nodes."""
    batch = fitted.known_nodes.build_batch(test.pairs)
    pair_sizes = batch.sizes.reshape(-1, 2).sum(1)
    known_counts = batch.sets.sizes.reshape(-1, 2).sum(1)
    embeddings = []
    groups = []
    annotations = []
    for side, nodes in enumerate(fitted.known_nodes.nodes):
        plotted_nodes = nodes[: MAX_PLOTTED_NODES // 2].tolist()
        node_batch = PairBatch.from_nodes(side, np.arange(len(plotted_nodes)))
        embeddings += fitted.embed_sets(node_batch, "retrieval", side=side)
        for row, node in enumerate(plotted_nodes):
            groups.append(graph.side_names[side])
            annotations.append(graph.node_names[side][node] if row < MAX_ANNOTATED_NODES else "")
    return PairDetails(
        test.labels,
        test_scores,
        pair_sizes,
        1 - known_counts / pair_sizes,
        EmbeddingSample(np.vstack(embeddings), groups, annotations),
        run.curve,
    )
