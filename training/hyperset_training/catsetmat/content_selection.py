"""Selection, on held-out pairs, of the content sources and of the sides they can score alone."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression

from hyperset_core.data.ragged import Floats
from hyperset_core.evaluation.metrics import compute_balanced_weights, compute_pair_metrics
from hyperset_core.evaluation.negatives import NegativeSampler, PairExamples
from hyperset_core.inference.nearest_neighbors import l2_normalize
from hyperset_training import distributed
from hyperset_training.catsetmat.content_encoder import ContentSources, NodeContent
from hyperset_training.catsetmat.content_regression import fit_content_regression
from hyperset_training.catsetmat.fitted_model import FittedMatcher, Fold, SideFlags
from hyperset_training.catsetmat.models.pair_features import COSINE_SCALE
from hyperset_training.run import TrainingRun

MIN_SELECTION_PAIRS = 1_000  # if the folds have that many
MAX_PAIRS_PER_FOLD = 3_000
NEGATIVES_PER_PAIR = 3
MIN_LOSS_REDUCTION = 8  # in log likelihood; three uninformative features exceed it with p ≈ 0.001
MIN_RELATIVE_LOSS_REDUCTION = 0.005  # a view that gains less does not justify its latency
EXCLUDED_NODE_FRACTION = 0.3
MIN_COLD_AUC = 0.55  # which unknown nodes alone must exceed by two standard errors
MIN_COLD_EXAMPLES_PER_CLASS = 10


class _Holdout(NamedTuple):
    fitted: FittedMatcher
    examples: PairExamples  # from pairs that `fitted` was not fitted on


class ContentSelector:
    """Evaluates `content` on the held-out pairs of `folds`, with negatives from `sampler`."""

    def __init__(
        self, content: NodeContent, sampler: NegativeSampler, folds: list[Fold], run: TrainingRun
    ) -> None:
        self._content = content
        self._pairs = sampler.pairs
        self._run = run
        fold_count = math.ceil(MIN_SELECTION_PAIRS / len(folds[0].holdout_indices))
        self._holdouts = [
            _Holdout(
                fitted, sampler.sample_examples(indices[:MAX_PAIRS_PER_FOLD], NEGATIVES_PER_PAIR)
            )
            for fitted, indices in folds[:fold_count]
        ]
        self._labels = np.concatenate([holdout.examples.labels for holdout in self._holdouts])

    def select_sources(self) -> tuple[ContentSources, int]:
        """Return the sources that forward selection keeps, and the number of views to score."""
        selected = ContentSources()
        best_cosines = self._compute_cosines(selected)
        best_loss = self._compute_loss(best_cosines)
        for addition, is_available in self._iter_source_additions():
            if not distributed.broadcast_value(is_available):
                continue
            candidate = _merge_sources(selected, addition)
            cosines = self._compute_cosines(candidate)
            loss = self._compute_loss(cosines)
            if _is_improvement(loss, best_loss):
                selected = candidate
                best_loss = loss
                best_cosines = cosines
        scored_view_count = selected.view_count
        while scored_view_count > 2:
            reduced_count = scored_view_count - 1
            reduced_loss = self._compute_loss(best_cosines[:, :reduced_count, :reduced_count])
            if _is_improvement(best_loss, reduced_loss):
                break
            scored_view_count = reduced_count
        return selected, scored_view_count

    def select_cold_sides(self, sources: ContentSources) -> SideFlags:
        """Return, for each side, whether `sources` alone can score a set of unknown nodes.

        Trigrams can memorize opaque ids, so the test uses nodes excluded from the regression. A
        side passes if any of its content views is predictive.
        """
        if not sources.names:
            return False, False
        excluded_masks = [
            self._run.rng.random(len(names)) < EXCLUDED_NODE_FRACTION
            for names in self._content.node_names
        ]

        def compute_fold_cosines(_: TrainingRun, holdout: _Holdout) -> Floats:
            """Return the cosines of each side's unknown members with its partner set, as
            [examples, sides, content views]. The regression's view is compared with the partner's
            trained embedding, and each later view with the same view of the partner."""
            fitted = holdout.fitted
            pairs = holdout.examples.pairs
            regression = fit_content_regression(
                self._content, sources, fitted, self._pairs, excluded_masks
            )
            side_cosines = []
            for side, sets in enumerate(pairs.sides):
                is_unknown = fitted.known_nodes.get_rows(side, sets.values) < 0
                unseen_sets = sets.filter_values(excluded_masks[side][sets.values] | is_unknown)
                unseen = regression.embed_sets(side, unseen_sets)[:, 1:]
                partners = regression.embed_sets(1 - side, pairs.sides[1 - side])[:, 1:]
                partners[:, 0] = fitted.sum_trained_embeddings(pairs, 1 - side)
                cosines = np.vecdot(l2_normalize(unseen), l2_normalize(partners))
                side_cosines.append(np.where(unseen.any(2) & partners.any(2), cosines, np.nan))
            return np.stack(side_cosines, 1)

        cosines = np.vstack(self._run.map_parallel(compute_fold_cosines, self._holdouts))
        is_left_cold, is_right_cold = (
            any(map(self._is_predictive, cosines[:, side].T)) for side in (0, 1)
        )
        return distributed.broadcast_value((is_left_cold, is_right_cold))

    def _iter_source_additions(self) -> Iterator[tuple[ContentSources, bool]]:
        """Yield each single source in selection order, and whether the data provides it."""
        yield ContentSources(ids=True), True
        yield ContentSources(features=True), self._content.has_features
        for side in (0, 1):
            is_encoded = self._content.try_encode_ids(side, self._holdouts[0].fitted, self._pairs)
            yield ContentSources(text=(side == 0, side == 1)), is_encoded

    def _compute_cosines(self, sources: ContentSources) -> Floats:
        """Return the cosines of left with right views of `sources`, [examples, views, views]."""

        def compute_fold_cosines(_: TrainingRun, holdout: _Holdout) -> Floats:
            fitted = holdout.fitted
            pairs = holdout.examples.pairs
            regression = None
            if sources.names:
                regression = fit_content_regression(self._content, sources, fitted, self._pairs)
            pooled = []
            for side, sets in enumerate(pairs.sides):
                if regression:
                    sums = regression.embed_sets(side, sets)
                else:
                    sums = np.empty((len(sets), 1, fitted.embedding_shape[1]))
                sums[:, 0] = fitted.sum_trained_embeddings(pairs, side)
                pooled.append(l2_normalize(sums))
            return pooled[0] @ pooled[1].swapaxes(1, 2)

        return np.vstack(self._run.map_parallel(compute_fold_cosines, self._holdouts))

    def _compute_loss(self, cosines: Floats) -> float:
        """Return the balanced log loss of a logistic fit on `cosines`, plus 0.5 per feature."""
        labels = self._labels
        if labels.all():
            return 0
        features = COSINE_SCALE * cosines.reshape(len(labels), -1)
        weights = 2 * labels.sum() * compute_balanced_weights(labels)
        model = LogisticRegression(solver="newton-cholesky").fit(features, labels, weights)
        margins = np.where(labels, 1, -1) * model.decision_function(features)
        return weights @ np.logaddexp(0, -margins) + features.shape[1] / 2

    def _is_predictive(self, cosines: Floats) -> bool:
        """Return whether the AUC of `cosines` [examples], without NaNs, exceeds `MIN_COLD_AUC`."""
        is_scored = ~np.isnan(cosines)
        labels = self._labels[is_scored]
        if min(labels.sum(), (~labels).sum()) < MIN_COLD_EXAMPLES_PER_CLASS:
            return False
        metrics = compute_pair_metrics((1 + cosines[is_scored]) / 2, labels)
        return metrics.auc - 2 * metrics.auc_error > MIN_COLD_AUC


def _merge_sources(first: ContentSources, second: ContentSources) -> ContentSources:
    """Return the sources that are enabled in `first` or in `second`."""
    return ContentSources(
        ids=first.ids or second.ids,
        text=(first.text[0] or second.text[0], first.text[1] or second.text[1]),
        features=first.features or second.features,
    )


def _is_improvement(loss: float, reference_loss: float) -> bool:
    """Return whether `loss` is significantly below `reference_loss`, as process 0 decides."""
    min_reduction = max(MIN_LOSS_REDUCTION, MIN_RELATIVE_LOSS_REDUCTION * reference_loss)
    return distributed.broadcast_value(reference_loss - loss > min_reduction)
