"""Training of the suggestion ranker on out-of-fold queries."""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from threadpoolctl import threadpool_limits

from hyperset_core.data.hypergraph import PairHypergraph
from hyperset_core.data.ragged import Ints
from hyperset_training.catsetmat.fitted_model import Fold
from hyperset_training.catsetmat.models.suggestion_ranker import (
    SuggestionRanker,
    SuggestionRankerConfig,
    merge_rankers,
)
from hyperset_training.catsetmat.suggestion_examples import (
    ExampleBuilder,
    RankingExample,
    make_pairs,
    split_targets,
)
from hyperset_training.run import TrainingRun


class QueryType(NamedTuple):
    """The members that a training query contains, and the limit on such queries."""

    has_partner_set: bool
    has_half_of_target_set: bool
    max_count: int  # per side, over all folds
    pairs_per_query: int  # a fold gives at most one query for this many held-out pairs


TRAINING_QUERY_TYPES = (
    QueryType(True, False, max_count=1_000, pairs_per_query=1),
    QueryType(True, True, max_count=250, pairs_per_query=3),
    QueryType(False, True, max_count=150, pairs_per_query=5),
)
MAX_TRAINING_FOLDS = 4
RANDOM_CANDIDATE_COUNT = 8  # per training query, because a caller can pass arbitrary candidates
TRAINING_STEPS = 1_000
BATCH_SIZE = 2_048
LEARNING_RATE = 0.02
WEIGHT_DECAY = 0.05

# The ranker of an event log has more features, and so gets more queries, from every fold.
EVENT_QUERY_MULTIPLIER = 1.5
# With times, it answers a query with no known node, which has the features of an empty one.
EMPTY_QUERY_TYPE = QueryType(False, False, max_count=150, pairs_per_query=4)
ENSEMBLE_SIZE = 4
WEIGHT_DECAY_SCALE = 800  # divided by the number of positive candidates
MAX_WEIGHT_DECAY = 0.5
SAMPLING_SMOOTHING = 0.002  # added to a candidate's probability, so that any can be sampled


class _LabeledCandidates(NamedTuple):
    features: torch.Tensor  # [candidates, features]
    labels: torch.Tensor  # [candidates]
    sides: torch.Tensor  # [candidates]


def _iter_training_examples(
    folds: list[Fold], graph: PairHypergraph, uses_event_features: bool, rng: np.random.Generator
) -> Iterator[tuple[int, RankingExample]]:
    """Yield the side and the example of each query built from the held-out pairs of `folds`."""
    query_types = list(TRAINING_QUERY_TYPES)
    if folds[0].fitted.record_ages is not None:
        query_types.append(EMPTY_QUERY_TYPE)
    if uses_event_features:
        multiplier = EVENT_QUERY_MULTIPLIER
    else:
        multiplier = 1
        fold_count = math.ceil(TRAINING_QUERY_TYPES[0].max_count / len(folds[0].holdout_indices))
        folds = folds[: min(MAX_TRAINING_FOLDS, fold_count)]
    for fitted, holdout_indices in folds:
        builder = ExampleBuilder(fitted, graph, rng, uses_event_features)
        for side, query_type in product((0, 1), query_types):
            count = min(
                int(multiplier * query_type.max_count) // len(folds),
                len(holdout_indices) // query_type.pairs_per_query,
            )
            queries, targets = split_targets(
                graph.pairs.take(holdout_indices[:count]),
                side,
                query_type.has_half_of_target_set,
                rng,
            )
            if not query_type.has_partner_set:
                empty_sets = queries.sides[1 - side].truncate_rows(0)
                queries = make_pairs(side, queries.sides[side], empty_sets)
            examples = builder.iter_examples(queries, targets, side, RANDOM_CANDIDATE_COUNT)
            member_counts = queries.left.sizes + queries.right.sizes
            for example, member_count in zip(examples, member_counts, strict=True):
                # Half of a singleton is empty too, but is a biased sample of the target sets.
                if example and (member_count or query_type == EMPTY_QUERY_TYPE):
                    yield side, example


@threadpool_limits.wrap(1, "blas")  # type: ignore[untyped-decorator]
def fit_ranker(
    folds: list[Fold], graph: PairHypergraph, run: TrainingRun, has_repeats: bool = False
) -> SuggestionRanker:
    """Return a ranker, on the CPU, trained on the pairs of `graph` that `folds` hold out.

    It reads event features if the folds have times, or if the pairs recur (`has_repeats`).
    """
    uses_event_features = folds[0].fitted.record_ages is not None or has_repeats
    feature_blocks = []
    label_blocks = []
    side_blocks = []
    for side, example in _iter_training_examples(folds, graph, uses_event_features, run.rng):
        feature_blocks.append(example.features)
        label_blocks.append(np.isin(example.candidates, example.target_rows))
        side_blocks.append(np.full(len(example.candidates), side))
    candidates = _LabeledCandidates(
        run.to_tensor(np.concatenate(feature_blocks)),
        run.to_tensor(np.concatenate(label_blocks)),
        run.to_tensor(np.concatenate(side_blocks)),
    )
    config = SuggestionRankerConfig(uses_event_features=uses_event_features)
    if uses_event_features:
        ranker = _train_ensemble(candidates, config, run)
    else:
        minibatches = run.rng.integers(len(candidates.labels), size=(TRAINING_STEPS, BATCH_SIZE))
        ranker = _train_ranker(candidates, config, minibatches, WEIGHT_DECAY, run)
    return ranker.cpu().eval()


def _train_ensemble(
    candidates: _LabeledCandidates, config: SuggestionRankerConfig, run: TrainingRun
) -> SuggestionRanker:
    """Return the mean of `ENSEMBLE_SIZE` rankers, trained mostly on the probable `candidates`.

    A briefly trained ranker gives the sampling weights. They depend on the features alone, and not
    on the labels, so the probabilities stay calibrated with no correction.
    """
    features, labels, sides = candidates
    weight_decay = WEIGHT_DECAY_SCALE / max(1, int(labels.sum()))
    weight_decay = min(max(weight_decay, WEIGHT_DECAY), MAX_WEIGHT_DECAY)
    minibatches = run.rng.integers(len(labels), size=(TRAINING_STEPS // 8, BATCH_SIZE))
    initial_ranker = _train_ranker(candidates, config, minibatches, weight_decay, run)
    with torch.no_grad():
        probabilities = _compute_logits(initial_ranker, features, sides).sigmoid().cpu().numpy()
    weights = np.sqrt(probabilities.astype(float) + SAMPLING_SMOOTHING)
    weights /= weights.sum()
    rankers = []
    for _ in range(ENSEMBLE_SIZE):
        minibatches = run.rng.choice(len(labels), (TRAINING_STEPS // 2, BATCH_SIZE // 2), p=weights)
        rankers.append(_train_ranker(candidates, config, minibatches, weight_decay, run))
    return merge_rankers(rankers)


def _train_ranker(
    candidates: _LabeledCandidates,
    config: SuggestionRankerConfig,
    minibatches: Ints,
    weight_decay: float,
    run: TrainingRun,
) -> SuggestionRanker:
    """Return a ranker trained on `minibatches`: [steps, batch size] indices of `candidates`."""
    features, labels, sides = candidates
    ranker = SuggestionRanker(features.mean(0), config).to(run.device)
    optimizer = torch.optim.AdamW(ranker.parameters(), weight_decay=weight_decay, fused=True)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, len(minibatches))
    for indices in run.to_tensor(minibatches):
        logits = _compute_logits(ranker, features.index_select(0, indices), sides[indices])
        F.binary_cross_entropy_with_logits(logits, labels[indices].float()).backward()
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()
    return ranker


def _compute_logits(
    ranker: SuggestionRanker, features: torch.Tensor, sides: torch.Tensor
) -> torch.Tensor:
    """Return the logit of each row of `features` for its entry in `sides`."""
    return ranker(features).gather(1, sides[:, None])[:, 0]
