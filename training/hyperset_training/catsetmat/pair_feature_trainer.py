"""Training of the default and pooled models, by cross-fitting.

Tables memorize the pairs that they were fitted on, so a network trained on those pairs would be
overconfident. The features of each fold's pairs therefore come from tables of the other folds,
or of the earlier ones if the pairs have times.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from hyperset_core.data.hypergraph import SIDES, Pairs
from hyperset_core.data.ragged import Floats, Ints
from hyperset_core.errors import InputError
from hyperset_core.evaluation.negatives import NegativeSampler
from hyperset_core.inference.catsetmat.batch import PairBatch
from hyperset_training import distributed
from hyperset_training.catsetmat.config import PAIR_FEATURE_ARCHITECTURE, PairFeatureConfig
from hyperset_training.catsetmat.content_encoder import ContentSources, NodeContent
from hyperset_training.catsetmat.content_regression import add_content_views, split_scored_views
from hyperset_training.catsetmat.content_selection import ContentSelector
from hyperset_training.catsetmat.fitted_model import (
    FittedMatcher,
    Fold,
    LabeledLogits,
    SideFlags,
    ValidatedFit,
)
from hyperset_training.catsetmat.models.pair_feature_model import PairFeatureModel
from hyperset_training.catsetmat.models.pair_features import (
    PairFeatureModelConfig,
    PairFeatures,
    compute_pair_features,
)
from hyperset_training.catsetmat.queries import (
    COMPLETE_PAIRS,
    QueryExamples,
    QuerySampler,
)
from hyperset_training.catsetmat.recency import select_half_life
from hyperset_training.catsetmat.shared_ids import find_shared_nodes, is_overlap_informative
from hyperset_training.catsetmat.splits import (
    NO_SHARED_NODES_MESSAGE,
    VALIDATION_FRACTION,
    Split,
    sort_newest_first,
    split_folds,
)
from hyperset_training.catsetmat.table_fitter import TableFitter, TableJob, normalize_weights
from hyperset_training.early_stopping import EarlyStopping
from hyperset_training.run import CurvePoint, TrainingRun

TARGET_FOLD_PAIRS = 60_000  # fold count times pair count, so more pairs get fewer folds
MIN_EARLIEST_FOLD_PAIRS = 2_000  # in its tables, if there are that many
WARMUP_FRACTION = 0.7  # of the steps; a low validation loss before then is mostly noise
VALIDATION_NEGATIVES_PER_PAIR = 6
VALIDATION_AUXILIARY_FRACTION = 0.5


@dataclass(frozen=True)
class _Minibatch:
    features: PairFeatures
    labels: torch.Tensor  # [pairs]
    weights: torch.Tensor  # [pairs]

    def compute_loss(self, network: torch.nn.Module) -> torch.Tensor:
        """Return the weighted binary cross-entropy of `network` on this minibatch."""
        return F.binary_cross_entropy_with_logits(network(self.features), self.labels, self.weights)


class PairFeatureTrainer:
    """A `MatcherTrainer` for `PairFeatureModel`, on the pairs of `sampler`.

    `refit` requires `will_refit`, with which `fit` also fits tables on all pairs, in parallel with
    the folds. `weights` has a positive weight for each pair. With `times` [pairs], the folds are
    forward-chaining.
    """

    architecture = PAIR_FEATURE_ARCHITECTURE

    def __init__(
        self,
        sampler: NegativeSampler,
        content: NodeContent,
        config: PairFeatureConfig,
        run: TrainingRun,
        will_refit: bool = False,
        weights: Floats | None = None,
        times: Floats | None = None,
    ) -> None:
        self._sampler = sampler
        self._content = content
        self._config = config
        self._run = run
        self._will_refit = will_refit
        if weights is None:
            weights = np.ones(len(sampler.pairs))
        self._weights = normalize_weights(weights)
        self._times = times
        self._table_fitter: TableFitter  # set by `fit`, as is the model
        self._model: PairFeatureModel
        self._pending_refits: list[FittedMatcher] = []
        self._sources = ContentSources()
        self._cold_sides: SideFlags = False, False
        self.selected_settings: dict[str, Any] = {}

    def fit(self, pair_indices: Ints) -> ValidatedFit:
        """Fit and validate a matcher on the hypergraph's pairs at `pair_indices`."""
        run = self._run
        folds, remainders, fitted = self._fit_folds(pair_indices)
        with run.track_stage("Trying descriptions"):
            self._select_content(folds)
            *fold_matchers, fitted = run.map_parallel(
                lambda _, matcher: self._add_content(matcher),
                [*(fold.fitted for fold in folds), fitted],
            )
        folds = [
            Fold(matcher, fold.holdout_indices)
            for matcher, fold in zip(fold_matchers, folds, strict=True)
        ]

        example_pair_count = min(len(pair_indices), self._config.examples)
        pairs_per_fold = example_pair_count // len(folds) + 1
        draw_count = self._compute_draw_count(example_pair_count)
        with run.track_stage("Drawing examples"):
            samples = run.map_parallel(
                lambda fold_run, index: self._sample_fold_examples(
                    folds[index], remainders[index], pairs_per_fold, draw_count, fold_run
                ),
                range(len(folds)),
            )
        train_batches: list[_Minibatch] = []
        validation_batches: list[_Minibatch] = []
        validation_examples: list[tuple[FittedMatcher, QueryExamples]] = []
        for fold, (fold_batches, fold_examples) in zip(folds, samples, strict=True):
            train_batches += fold_batches
            for examples in fold_examples:
                validation_examples.append((fold.fitted, examples))
                if examples.query_type == COMPLETE_PAIRS:
                    validation_batches += self._build_minibatches(fold.fitted, [examples], run)
        if not (train_batches and validation_batches):
            raise InputError(NO_SHARED_NODES_MESSAGE)

        step_count = len(train_batches) * self._config.epochs // draw_count
        self._train_network(train_batches, validation_batches, step_count)
        logits_by_type = _score_by_query_type(validation_examples)
        return ValidatedFit(fitted, logits_by_type.pop(COMPLETE_PAIRS), folds, logits_by_type)

    def complete_folds(self, folds: list[Fold]) -> list[Fold]:
        """Return `fit`'s `folds`, plus one for the earliest block if they are forward-chaining.

        No pair precedes that block, so its tables hold the pairs that follow it, in reversed time.
        """
        earliest_indices = folds[-1].fitted.pair_indices
        later_indices = np.concatenate([fold.holdout_indices for fold in folds])
        if self._times is None or earliest_indices[0] in later_indices:
            return folds
        reversed_times = -self._times
        pair_count = max(len(earliest_indices), MIN_EARLIEST_FOLD_PAIRS)
        job = TableJob(
            "Embedding the earliest fold",
            sort_newest_first(later_indices, reversed_times)[:pair_count],
        )
        fitted, _ = replace(self._table_fitter, times=reversed_times).fit(self._run, job)
        return [*folds, Fold(self._add_content(fitted), earliest_indices)]

    def refit(self) -> FittedMatcher:
        """Return the trained network with tables of all pairs. It reads any fit of the tables."""
        return self._add_content(self._pending_refits.pop())

    def _fit_folds(self, pair_indices: Ints) -> tuple[list[Fold], list[list[Pairs]], FittedMatcher]:
        """Return the folds of `pair_indices`, each fold's removed half sets, and a fit on all."""
        config = self._config
        max_folds = int(np.clip(round(TARGET_FOLD_PAIRS / len(pair_indices)), 2, config.folds))
        splits = split_folds(pair_indices, self._times, max_folds, self._run.rng)
        self._select_table_settings(pair_indices, splits)
        fold_count = len(splits)
        # Where pairs repeat, the holdouts already have sets that had another partner.
        max_halved_pairs = 0 if self._sampler.has_repeats else config.examples // 20
        jobs = [
            TableJob(f"Embedding fold {number} of {fold_count}", train_indices, max_halved_pairs)
            for number, (train_indices, _) in enumerate(splits, 1)
        ]
        jobs.append(TableJob("Embedding all folds", pair_indices))
        if self._will_refit:
            all_indices = self._run.rng.permutation(len(self._sampler.pairs))
            jobs.append(TableJob("Refitting on all pairs", all_indices))

        # The largest jobs are last, and should start first.
        results = self._run.map_parallel(self._table_fitter.fit, jobs[::-1])[::-1]
        matchers, remainders = zip(*results, strict=True)
        self._pending_refits = list(matchers[fold_count + 1 :])
        holdouts = [holdout_indices for _, holdout_indices in splits]
        folds = list(map(Fold, matchers[:fold_count], holdouts, strict=True))
        return folds, list(remainders[:fold_count]), matchers[fold_count]

    def _select_table_settings(self, pair_indices: Ints, splits: list[Split]) -> None:
        """Select the half-life on `splits`, and whether to read shared ids on `pair_indices`."""
        pairs = self._sampler.pairs
        half_life = None
        if self._times is not None:
            half_life = distributed.broadcast_value(select_half_life(pairs, self._times, splits))
        shared_nodes = find_shared_nodes(self._content.node_names)
        reads_shared_ids = is_overlap_informative(pairs, pair_indices, shared_nodes)
        self.selected_settings = {"half_life": half_life, "reads_shared_ids": reads_shared_ids}
        model_config = PairFeatureModelConfig(
            self._config.layers,
            channel_count=2 if self._sampler.non_matches else 1,
            reads_decayed_counts=half_life is not None,
            reads_shared_ids=reads_shared_ids,
        )
        self._model = PairFeatureModel(model_config)  # until `_select_content` adds the views
        self._table_fitter = TableFitter(
            pairs,
            self._weights,
            self._times,
            self._sampler.non_matches,
            shared_nodes,
            half_life,
            self._config,
            self._model,
            self._run,
        )

    def _select_content(self, folds: list[Fold]) -> None:
        """Select the content sources and the cold sides on `folds`, and create their model."""
        selector = ContentSelector(self._content, self._sampler, folds, self._run)
        self._sources, scored_view_count = selector.select_sources()
        self._cold_sides = selector.select_cold_sides(self._sources)
        model_config = replace(
            self._model.config,
            view_count=self._sources.view_count,
            scored_view_count=scored_view_count,
        )
        self._model = PairFeatureModel(model_config).to(self._run.device)
        sides = zip(SIDES, self._cold_sides, strict=True)
        self.selected_settings |= {
            "described_by": self._sources.names,
            "cold_sides": [side_name for side_name, is_cold in sides if is_cold],
        }

    def _add_content(self, fitted: FittedMatcher) -> FittedMatcher:
        """Return `fitted` with the selected content views, cold sides and model."""
        fitted = add_content_views(self._content, self._sources, fitted, self._sampler.pairs)
        fitted = split_scored_views(fitted, self._model.config)
        return replace(fitted, model=self._model, cold_sides=self._cold_sides)

    def _compute_draw_count(self, pair_count: int) -> int:
        """Return how often to sample examples of `pair_count` pairs within the member budget."""
        config = self._config
        pairs = self._sampler.pairs
        mean_pair_size = sum(len(sets.values) for sets in pairs.sides) / len(pairs)
        members_per_draw = (1 + config.negatives_per_pair) * pair_count * mean_pair_size
        return int(np.clip(config.members / members_per_draw, 2, config.draws))

    def _sample_fold_examples(
        self,
        fold: Fold,
        remainders: list[Pairs],
        max_pair_count: int,
        draw_count: int,
        run: TrainingRun,
    ) -> tuple[list[_Minibatch], list[QueryExamples]]:
        """Return `draw_count` draws of training minibatches for `fold`, and validation examples."""
        fitted = fold.fitted
        negatives_per_pair = self._config.negatives_per_pair
        sampler = QuerySampler(self._sampler.with_rng(run.rng), self._weights, run.rng)
        indices = fold.holdout_indices[:max_pair_count]
        validation_size = max(4, round(VALIDATION_FRACTION * len(indices)))
        validation_indices, train_indices = np.split(indices, [validation_size])
        validation_remainders = []
        train_remainders = []
        for pairs in remainders:
            boundary = len(pairs) // 4
            validation_remainders.append(pairs.take(np.arange(boundary)))
            train_remainders.append(pairs.take(np.arange(boundary, len(pairs))))

        minibatches = []
        for _ in range(draw_count):
            examples = [
                *sampler.sample_queries(
                    fitted, train_indices, train_remainders, negatives_per_pair
                ),
                *sampler.sample_repeats(fitted, len(train_indices), negatives_per_pair),
            ]
            minibatches += self._build_minibatches(fitted, examples, run, is_sharded=True)
        validation_examples = sampler.sample_queries(
            fitted,
            validation_indices,
            validation_remainders,
            VALIDATION_NEGATIVES_PER_PAIR,
            VALIDATION_AUXILIARY_FRACTION,
        )
        return minibatches, list(validation_examples)

    @torch.no_grad()
    def _build_minibatches(
        self,
        fitted: FittedMatcher,
        example_groups: list[QueryExamples],
        run: TrainingRun,
        is_sharded: bool = False,
    ) -> list[_Minibatch]:
        """Return the scorable examples of `example_groups`, shuffled, with `fitted`'s features.

        With `is_sharded`, each minibatch holds only this process's shard.
        """
        batch = reduce(PairBatch.join, [examples.batch for examples in example_groups])
        labels = np.concatenate([examples.labels for examples in example_groups])
        weights = np.concatenate([examples.weights for examples in example_groups])
        scorable_indices = np.flatnonzero(batch.get_scorable_mask(np.array(fitted.cold_sides)))
        if not len(scorable_indices):
            return []
        minibatches = []
        for positions in run.sample_minibatches(len(scorable_indices), self._config.batch_size):
            if is_sharded:
                positions = distributed.get_shard(positions)
            indices = scorable_indices[positions]
            inputs = fitted.build_inputs(batch.take(indices))
            minibatch = _Minibatch(
                compute_pair_features(inputs, self._model.config),
                run.to_tensor(labels[indices].astype(np.float32)),
                run.to_tensor(weights[indices].astype(np.float32)),
            )
            minibatches.append(minibatch)
        return minibatches

    def _train_network(
        self, train_batches: list[_Minibatch], validation_batches: list[_Minibatch], step_count: int
    ) -> None:
        """Train for `step_count` steps, within the config's limits, and keep the best weights."""
        config = self._config
        run = self._run
        network = self._model.network
        check_interval = min(max(step_count, config.min_steps), config.max_steps) // config.checks
        step_count = check_interval * config.checks
        optimizer = torch.optim.AdamW(
            network.parameters(), weight_decay=config.weight_decay, fused=True
        )
        scheduler = torch.optim.lr_scheduler.OneCycleLR(
            optimizer, config.learning_rate, step_count, pct_start=0.1
        )
        early_stopping = EarlyStopping(network, config.checks)
        pass_count = step_count // len(train_batches) + 1
        order = np.concatenate([run.rng.permutation(len(train_batches)) for _ in range(pass_count)])
        parallel_network = distributed.wrap_data_parallel(network)
        loss_sum = 0.0
        for step in run.track_steps(step_count, "Training the network"):
            loss = train_batches[order[step]].compute_loss(parallel_network)
            loss.backward()
            loss_sum += loss.item()
            optimizer.step()
            optimizer.zero_grad()
            scheduler.step()
            if (step + 1) % check_interval == 0:
                validation_loss = self._compute_validation_loss(validation_batches)
                run.curve.append(CurvePoint(step + 1, loss_sum / check_interval, validation_loss))
                loss_sum = 0.0
                if step >= WARMUP_FRACTION * step_count:
                    early_stopping.should_stop(-validation_loss)  # only records the best weights
        early_stopping.restore_best_weights()

    @torch.no_grad()
    def _compute_validation_loss(self, minibatches: list[_Minibatch]) -> float:
        """Return the mean loss over `minibatches`, as process 0 computes it."""
        losses = [float(minibatch.compute_loss(self._model.network)) for minibatch in minibatches]
        return distributed.broadcast_value(sum(losses) / len(losses))


def _score_by_query_type(
    example_groups: Iterable[tuple[FittedMatcher, QueryExamples]],
) -> dict[str, LabeledLogits]:
    """Return each matcher's logits on its examples, concatenated for each query type."""
    groups_by_type: dict[str, list[LabeledLogits]] = {}
    for fitted, examples in example_groups:
        scored = LabeledLogits(fitted.compute_batch_logits(examples.batch), examples.labels)
        groups_by_type.setdefault(examples.query_type, []).append(scored)
    return {
        query_type: LabeledLogits(
            np.concatenate([group.logits for group in groups]),
            np.concatenate([group.labels for group in groups]),
        )
        for query_type, groups in groups_by_type.items()
    }
