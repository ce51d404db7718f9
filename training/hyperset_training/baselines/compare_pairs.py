"""Set-matching models and baselines, by AUC on held-out pairs."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from hyperset_core.data.hypergraph import PairHypergraph, Pairs
from hyperset_core.data.ragged import Floats, Ints
from hyperset_core.evaluation.metrics import compute_pair_metrics
from hyperset_core.evaluation.negatives import NegativeSampler
from hyperset_core.options import Negatives, SplitBy
from hyperset_training.baselines.pair_scores import (
    POOLING_FUNCTIONS,
    NodePairScorer,
    score_set_novelty,
)
from hyperset_training.baselines.pair_splits import ComparisonSplit, ComparisonSplitter
from hyperset_training.baselines.reported import REPORTED_BASELINES, score_baseline
from hyperset_training.baselines.results import ComparisonResults, check_model_names
from hyperset_training.baselines.set_networks import FsPool, HyperSagnn
from hyperset_training.catsetmat.calibration import (
    calibrate_baseline,
    compute_probabilities,
    fit_platt_scaling,
)
from hyperset_training.catsetmat.config import PairFeatureConfig, PaperConfig
from hyperset_training.catsetmat.content_encoder import NodeContent
from hyperset_training.catsetmat.fitted_model import MatcherTrainer
from hyperset_training.catsetmat.pair_feature_trainer import PairFeatureTrainer
from hyperset_training.catsetmat.paper_trainer import (
    InitialEmbeddingCache,
    PaperTrainer,
)
from hyperset_training.run import CurvePoint, TrainingRun

PAIR_FEATURE_MODELS = {"default": "x", "default-sx": "sx", "default-sxs": "sxs", "pooled": ""}
PAPER_MODELS = {"paper-x": "x", "paper-sx": "sx", "paper-sxs": "sxs"}
SET_NETWORKS = {"hyper-sagnn": HyperSagnn, "fspool": FsPool}
NODE2VEC_BASELINES = {
    f"node2vec-{scope}-{pooling}": (scope == "full", pooling)
    for scope in ("cross", "full")
    for pooling in ("mean", "min")
}
NEIGHBOR_BASELINES = {
    f"{name}-{pooling}": (name == "adamic-adar", pooling)
    for name in ("common-neighbours", "adamic-adar")
    for pooling in POOLING_FUNCTIONS
}
TRAINING_BASELINES = {name.replace(" ", "-"): name for name in REPORTED_BASELINES}
HEURISTIC_BASELINES = [*TRAINING_BASELINES, "know-nothing"]
SLOW_MODELS = [*PAPER_MODELS, *SET_NETWORKS]
MODELS = [
    *PAIR_FEATURE_MODELS,
    *SLOW_MODELS,
    *NODE2VEC_BASELINES,
    *NEIGHBOR_BASELINES,
    *HEURISTIC_BASELINES,
]
DEFAULT_MODELS = [
    "default",
    "pooled",
    "node2vec-cross-mean",
    "adamic-adar-mean",
    *HEURISTIC_BASELINES,
]

type ScoreFunction = Callable[[Pairs], Floats]


class _TimedFit(NamedTuple):
    score: ScoreFunction  # returns probabilities
    seconds: float
    curve: list[CurvePoint]


def compare_models(
    graph: PairHypergraph,
    models: Sequence[str],
    protocols: Sequence[Negatives],
    seeds: Iterable[int],
    run: TrainingRun,
    epochs: int = PaperConfig.epochs,
    split_by: SplitBy | None = None,
) -> ComparisonResults:
    """Train each of `models` for each seed, fold and negative protocol, and return the test AUCs.

    `epochs` limits the training of `SLOW_MODELS`. Fewer epochs get a higher learning rate.
    `split_by` None selects rolling-origin folds if the times of `graph` can be split.
    """
    check_model_names(models, MODELS)
    results = ComparisonResults()
    splitter = ComparisonSplitter(graph, split_by)
    for seed in seeds:
        for split in splitter.build_splits(seed):
            fold = _Fold(split, run.with_seed(seed), epochs)
            for name, protocol in run.track_items([*product(models, protocols)], f"Seed {seed}"):
                score, seconds, curve = fold.fit(name, protocol)
                start_time = time.perf_counter()
                test_examples = split.test_examples[protocol]
                auc = compute_pair_metrics(score(test_examples.pairs), test_examples.labels).auc
                results.add_measurement(
                    name, protocol, auc, seconds + time.perf_counter() - start_time, curve
                )
    return results


class _Fold:
    """One split's training pairs, with a cache of the models fitted on them."""

    def __init__(self, split: ComparisonSplit, run: TrainingRun, epochs: int) -> None:
        self._non_matches = split.non_matches
        self._graph = split.graph
        self._times = split.times
        self._train_rows = split.train_rows
        self._run = run
        self._node_pair_scorers: dict[int, NodePairScorer] = {}  # by training pair count
        learning_rate = PaperConfig.learning_rate * min(5, max(1, PaperConfig.epochs / epochs))
        self._paper_config = PaperConfig(epochs=epochs, learning_rate=learning_rate)
        self._fit_cache: dict[tuple[str, Negatives], _TimedFit] = {}
        self._initial_embeddings: InitialEmbeddingCache = {}

    def fit(self, name: str, protocol: Negatives) -> _TimedFit:
        """Return model `name` fitted under `protocol`, from the cache if it is there.

        The per-fixed protocol shares the matched fit: only its test negatives differ.
        """
        train_protocol = Negatives.MATCHED if protocol == Negatives.PER_FIXED else protocol
        if (name, train_protocol) not in self._fit_cache:
            start_time = time.perf_counter()
            run = self._run.with_seed(self._run.seed)
            score = self._fit_model(
                name,
                NegativeSampler(self._graph.pairs, run.rng, train_protocol, self._non_matches),
                run,
            )
            self._fit_cache[name, train_protocol] = _TimedFit(
                score, time.perf_counter() - start_time, run.curve
            )
        return self._fit_cache[name, train_protocol]

    def _fit_model(self, name: str, sampler: NegativeSampler, run: TrainingRun) -> ScoreFunction:
        """Train and calibrate model `name` on `sampler`'s examples; return its score function."""
        if name not in (*PAIR_FEATURE_MODELS, *SLOW_MODELS):
            return calibrate_baseline(
                sampler, self._train_rows, partial(self._score_baseline, name), self._times
            )
        trainer: MatcherTrainer
        if name in PAIR_FEATURE_MODELS:
            node_content = NodeContent(self._graph.node_names)
            trainer = PairFeatureTrainer(
                sampler,
                node_content,
                PairFeatureConfig(PAIR_FEATURE_MODELS[name]),
                run,
                times=self._times,
            )
        else:
            config = replace(self._paper_config, layers=PAPER_MODELS.get(name, ""))
            trainer = PaperTrainer(
                sampler, config, run, SET_NETWORKS.get(name), self._initial_embeddings, self._times
            )
        fitted, validation, *_ = trainer.fit(self._train_rows)
        calibration = fit_platt_scaling(*validation)
        return lambda queries: compute_probabilities(fitted.compute_logits(queries), calibration)

    def _score_baseline(self, name: str, rows: Ints, queries: Pairs) -> Floats:
        """Return baseline `name`'s uncalibrated scores of `queries`, trained on pairs `rows`."""
        pairs = self._graph.pairs
        if name in TRAINING_BASELINES:
            return score_baseline(TRAINING_BASELINES[name], pairs, self._times, rows, queries)
        training = pairs.take(rows)
        if name == "know-nothing":
            return score_set_novelty(training, queries)
        if len(rows) not in self._node_pair_scorers:
            self._node_pair_scorers[len(rows)] = NodePairScorer(training, self._run)
        scorer = self._node_pair_scorers[len(rows)]
        if name in NODE2VEC_BASELINES:
            return scorer.score_node2vec(*NODE2VEC_BASELINES[name], queries)
        return np.log1p(scorer.score_common_neighbors(*NEIGHBOR_BASELINES[name], queries))
