"""Node models and baselines, by their task's headline metric on held-out nodes."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import numpy as np
from scipy import special

from hyperset_core.data.groups import add_group_hyperedges
from hyperset_core.data.hypergraph import Node, NodeHypergraph
from hyperset_core.data.ragged import Ints
from hyperset_core.errors import InputError, Option
from hyperset_core.evaluation.metrics import NodeOutputs
from hyperset_core.evaluation.node_evaluators import create_evaluator
from hyperset_core.options import ColumnType, NodePreset, SplitBy, Task
from hyperset_core.tasks import fit_task
from hyperset_training.baselines import simple
from hyperset_training.baselines.node_data import BaselineData
from hyperset_training.baselines.node_models import PUBLISHED_BASELINES
from hyperset_training.baselines.results import ComparisonResults, check_model_names
from hyperset_training.dhgnn.config import PRESETS, adapt_config
from hyperset_training.dhgnn.member_trainers.task import create_training_task
from hyperset_training.dhgnn.objectives.multiclass import compute_validation_score
from hyperset_training.dhgnn.split_plans import assign_rolling_origin_splits, select_split
from hyperset_training.dhgnn.splits import LabelSplit, split_labels
from hyperset_training.dhgnn.trainer import fit_ensemble
from hyperset_training.dhgnn.training_graph import TrainingGraph, shuffle_nodes
from hyperset_training.run import TrainingRun
from hyperset_training.sentences import NO_ENCODER, LazySentenceEncoder

MODEL_VARIANTS: dict[str, tuple[NodePreset, dict[str, Any]]] = {
    **{preset.value: (preset, {}) for preset in NodePreset},
    "default-no-layer": (NodePreset.DEFAULT, {"layers": 0}),
    "paper-static": (NodePreset.PAPER, {"dynamic": False, "graph_from": 0}),
    "paper-mean": (NodePreset.PAPER, {"mean_pooling": True}),
    **{
        f"paper-k{k}": (NodePreset.PAPER, {"members": k, "neighbours": k})
        for k in (4, 8, 16, 32, 64, 128)
    },
}
SIMPLE_BASELINES = (
    "logistic-regression",
    "ridge-regression",
    "label-propagation",
    "boosted-trees",
    "group-means",
    "prior",
)
MODELS = [*MODEL_VARIANTS, *PUBLISHED_BASELINES, *SIMPLE_BASELINES]
EDGE_MODELS = "gcn", "gat"
PYG_MODELS = *EDGE_MODELS, "hgnn"
UNTIMED_MODELS = *PYG_MODELS, "hypergraph-propagation"  # they would read later nodes
MIN_VALIDATION_NODES = 500
FOLD_COUNT = 4


class NodeComparison:
    """Compares models on `graph`. By default and with times, the folds are rolling-origin.

    `train_fractions` are the fractions of the labels to train on, in random splits. If it is empty,
    the split follows `split_by` as in training.
    """

    def __init__(
        self,
        graph: NodeHypergraph,
        train_fractions: Sequence[float] = (),
        split_by: SplitBy | None = None,
    ) -> None:
        if train_fractions and split_by == SplitBy.TIME:
            raise InputError(t"Give {Option('labelled')} or {Option('split', 'time')}, not both.")
        self._graph = graph = shuffle_nodes(add_group_hyperedges(graph), np.random.default_rng(0))
        self._task = graph.schema.task or Task.MULTICLASS
        self._train_fractions = train_fractions
        self._folds: list[Ints] = []
        self.notes: list[str] = []
        if not train_fractions:
            plan = select_split(graph, split_by=split_by)
            self.notes = plan.notes
            if plan.assignments is not None:
                self._folds = assign_rolling_origin_splits(graph, FOLD_COUNT) or [plan.assignments]
        self.split_method = "rolling-origin" if self._folds else None
        self._data = TrainingGraph(graph, 0)
        self._baselines = {
            name.replace(" ", "-"): baseline
            for name, baseline in simple.list_baselines(self._data, self._task).items()
        }
        labels = [node.label for node in graph.nodes if node.label is not None]
        self._first_split = self._split_labels(None, self._folds[0] if self._folds else None)
        task = fit_task(graph.schema, labels)
        evaluator = create_evaluator(self._task, task.classes)
        self.metric_name = evaluator.select_headline_metric(task.encode_labels(labels))

    def _find_model_error(self, name: str) -> str | None:
        """Return why the model `name` does not apply to the graph, or None if it does."""
        if name in PUBLISHED_BASELINES and self._task != Task.MULTICLASS:
            return f"{name} supports only the multiclass task, and this one is {self._task}."
        if name in UNTIMED_MODELS and self._data.is_timed:
            return f"{name} reads later nodes, so it cannot be measured on nodes with times."
        if name in EDGE_MODELS and not len(self._graph.edges):
            return f"{name} needs edges, and there are none. Try hgnn."
        if name in SIMPLE_BASELINES and name not in self._baselines:
            return (
                f"{name} does not apply to this {self._task} data. Its simple baselines are: "
                f"{', '.join(self._baselines)}."
            )
        return None

    def list_applicable_models(self) -> list[str]:
        """Return the names of all models that apply to the graph."""
        return [name for name in MODELS if not self._find_model_error(name)]

    def list_default_models(self) -> list[str]:
        """Return the names of the models to compare when the user specifies none."""
        pyg_models = ["gcn", "hgnn"] if find_spec("torch_geometric") else []
        is_tabular = set(self._graph.column_types.values()) - {ColumnType.TEXT}
        baselines = [name for name in self._baselines if is_tabular or name != "boosted-trees"]
        # With times there are no dynamic hyperedges, so `static` equals `default`.
        presets = ["default"] if self._data.is_timed else ["default", "static"]
        names = [*presets, *pyg_models, "hypergraph-propagation", *baselines]
        return [name for name in names if not self._find_model_error(name)]

    def compare_models(
        self,
        models: Sequence[str],
        seeds: Iterable[int],
        run: TrainingRun,
        text_encoder: str = NO_ENCODER,
    ) -> ComparisonResults:
        """Train each of `models` for each seed and split, and return the held-out metrics.

        Published baselines are tuned once per condition, on its first split.
        """
        check_model_names(models, MODELS)
        for name in models:
            if error_message := self._find_model_error(name):
                raise InputError(t"{Option('models')}: {error_message}")
            if name in PYG_MODELS and not find_spec("torch_geometric"):
                raise InputError(f"{name} needs the `compare` extra: pip install '.[compare]'")
        train = self._first_split.train
        self._data.features.add_sentence_embeddings(
            train.nodes, train.targets, LazySentenceEncoder(text_encoder, run), run
        )
        results = ComparisonResults()
        tuned_settings: dict[tuple[str, str], Any] = {}
        for seed in seeds:
            for condition, split in self._iterate_splits(seed):
                evaluator = create_evaluator(self._task, split.class_names)
                if not split.test:
                    condition += ", scored on the validation nodes"
                for name in run.track_items(models, f"Seed {seed}, {condition}"):
                    if name in PUBLISHED_BASELINES and (name, condition) not in tuned_settings:
                        tuned_settings[name, condition] = _tune_baseline(
                            name, self._data, split, run.with_seed(seed)
                        )
                    start_time = time.perf_counter()
                    model_run = run.with_seed(seed)
                    setting = tuned_settings.get((name, condition))
                    outputs = self._fit_and_predict(name, setting, split, model_run)
                    metrics = evaluator.compute_metrics(outputs, (split.test or split.val).targets)
                    estimate = metrics.estimates.get(self.metric_name)
                    metric = estimate.value if estimate else 0.5  # the AUC of a single class
                    seconds = time.perf_counter() - start_time
                    results.add_measurement(name, condition, metric, seconds, model_run.curve)
        return results

    def _split_labels(self, order: Ints | None, assignments: Ints | None) -> LabelSplit:
        """Return `split_labels` of the graph, with its `order` and `assignments`."""
        mask = self._data.predictable_mask
        return split_labels(self._graph.nodes, mask, order, assignments, self._task)

    def _iterate_splits(self, seed: int) -> Iterator[tuple[str, LabelSplit]]:
        """Yield each condition's name and split for `seed`. A name repeats for each fold."""
        for fraction in self._train_fractions:
            rng = np.random.default_rng(seed)
            nodes = _assign_random_splits(self._graph.nodes, fraction, rng)
            split = split_labels(nodes, self._data.predictable_mask, task=self._task)
            yield f"{100 * fraction:g}% labelled", split
        if self._train_fractions:
            return
        order = np.random.default_rng(seed).permutation(self._data.node_count)
        for assignments in self._folds:
            yield "by time", self._split_labels(order, assignments)
        if not self._folds:
            yield "own split", self._split_labels(order, None)

    def _fit_and_predict(
        self, name: str, setting: Any, split: LabelSplit, run: TrainingRun
    ) -> NodeOutputs:
        """Train model `name` on `split`, and return the outputs of its holdout nodes.

        `setting` holds the hyperparameters of a published baseline; the other models ignore it.
        """
        data = self._data
        nodes = (split.test or split.val).nodes
        if name in PUBLISHED_BASELINES:
            fit_baseline, _ = PUBLISHED_BASELINES[name]
            return NodeOutputs(special.softmax(fit_baseline(data, split, run, setting)[nodes], 1))
        task = create_training_task(data, split, False, run)
        if name in self._baselines:
            return self._baselines[name](BaselineData(data, task.objective, split, nodes))
        preset, overrides = MODEL_VARIANTS[name]
        config = adapt_config(replace(PRESETS[preset], **overrides), data, len(split.train))
        ensemble = fit_ensemble(task, replace(config, **overrides), split.val.known_class_subset)
        run.curve.extend(ensemble.primary_member.history.curve)
        calibration = ensemble.calibration
        predictions = calibration.compute_predictions(ensemble.logits[nodes])
        return NodeOutputs(predictions, calibration.thresholds)


def _assign_random_splits(
    nodes: list[Node], train_fraction: float, rng: np.random.Generator
) -> list[Node]:
    """Return `nodes` with a random `train_fraction` of the labels marked for training.

    Up to a third of the other labels are for validation, and the rest for testing. Raises
    `InputError` if too few labels remain for either purpose.
    """
    labeled_indices = rng.permutation(
        [index for index, node in enumerate(nodes) if node.label is not None]
    )
    train_count = round(train_fraction * len(labeled_indices))
    validation_count = min(
        (len(labeled_indices) - train_count) // 3, max(MIN_VALIDATION_NODES, train_count // 2)
    )
    training_labels = {nodes[node_index].label for node_index in labeled_indices[:train_count]}
    if len(training_labels) < 2:
        train_count = 0
    if not (train_count and validation_count):
        raise InputError(
            t"{Option('labelled', train_fraction)} of {len(labeled_indices)} labels "
            t"leaves too few to {'test on. Lower' if train_count else 'learn from. Raise'} it."
        )
    nodes = list(nodes)
    for position, node_index in enumerate(labeled_indices.tolist()):
        if position < train_count:
            split_name = "train"
        elif position < train_count + validation_count:
            split_name = "val"
        else:
            split_name = "test"
        nodes[node_index] = replace(nodes[node_index], split=split_name)
    return nodes


def _tune_baseline(name: str, data: TrainingGraph, split: LabelSplit, run: TrainingRun) -> Any:
    """Return the setting in baseline `name`'s grid with the highest validation score."""
    fit_baseline, grid = PUBLISHED_BASELINES[name]
    validation = split.val.known_class_subset
    scores = [
        compute_validation_score(
            fit_baseline(data, split, run, setting)[validation.nodes], validation.targets, False
        )
        for setting in grid
    ]
    return grid[np.argmax(scores)]
