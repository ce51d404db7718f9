"""The baselines that are reported beside a node model.

Each is fitted on the training labels, is tuned and calibrated on the validation labels, and returns
the outputs of the query nodes. With times, it reads no later node and only earlier labels.
"""

import warnings
from collections.abc import Callable

import numpy as np
from scipy.linalg import LinAlgWarning
from sklearn.exceptions import ConvergenceWarning

from hyperset_core.data.ragged import Ints, Ragged
from hyperset_core.evaluation.metrics import NodeOutputs
from hyperset_core.inference.nearest_neighbors import InvertedFileIndex, l2_normalize
from hyperset_core.options import Task
from hyperset_training.baselines.estimators import ESTIMATOR_TYPES, build_prior_logits
from hyperset_training.baselines.node_data import BaselineData
from hyperset_training.dhgnn.links import LinkPropagator
from hyperset_training.dhgnn.objectives.base import Objective
from hyperset_training.dhgnn.splits import LabelSplit
from hyperset_training.dhgnn.training_graph import TrainingGraph
from hyperset_training.matrices import build_incidence_matrix

PRIOR = "prior"
BOOSTED_TREES = "boosted trees"
DECAYS = (0.3, 0.7, 0.9, 0.99)
MAX_HOPS = 20
NEAREST_NEIGHBOR_COUNT = 12  # per node, for label propagation in a graph without links
MIN_TREE_LABELS = 200
MAX_CATEGORICAL_WIDTH = 128  # of the encoded features, for trees on a table with no numeric column
MAX_TABLE_WIDTH = 512

type Baseline = Callable[[BaselineData], NodeOutputs]


def run_linear_model(data: BaselineData) -> NodeOutputs:
    """Return the outputs of a linear model of the scaled features."""
    estimators = ESTIMATOR_TYPES[data.objective.task](data)
    with _ignore_solver_warnings():
        candidate_logits = estimators.fit_linear_models(estimators.build_linear_features())
    return data.select_and_calibrate(candidate_logits)


def run_group_means(data: BaselineData) -> NodeOutputs:
    """Return the outputs of a linear model of the groups' mean labels alone."""
    estimators = ESTIMATOR_TYPES[data.objective.task](data)
    with _ignore_solver_warnings():
        candidate_logits = estimators.fit_linear_models(data.group_features)
    return data.select_and_calibrate(candidate_logits)


def _ignore_solver_warnings() -> warnings.catch_warnings[None]:
    """Return a context without warnings of an inexact solution, which validation accounts for."""
    categories = ConvergenceWarning, LinAlgWarning
    return warnings.catch_warnings(action="ignore", category=categories)


def run_boosted_trees(data: BaselineData) -> NodeOutputs:
    """Return the outputs of gradient-boosted trees on `data.build_tree_features`."""
    estimators = ESTIMATOR_TYPES[data.objective.task](data)
    return data.select_and_calibrate([estimators.fit_boosted_trees(data.build_tree_features())])


def run_prior(data: BaselineData) -> NodeOutputs:
    """Return the same output for every node: the label frequencies, or the mean value."""
    return data.select_and_calibrate([build_prior_logits(data)])


def run_label_propagation(data: BaselineData) -> NodeOutputs:
    """Return class probabilities by label propagation (Zhou et al.).

    Labels propagate along the graph's links or, if it has none, between nearest neighbors.
    """
    graph = data.graph
    class_count = data.objective.output_count
    labels = data.visible_labels
    propagator = graph.label_propagator if graph.has_links else _build_knn_propagator(graph)
    hops = propagator.iterate_label_hops(labels.nodes, data.objective.encode_labels(labels.targets))
    next(hops)  # hop 0 is each node's own label
    decays = np.array(DECAYS, np.float32)[:, None, None]
    decayed_sums = np.zeros((len(DECAYS), len(data.output_nodes), class_count), np.float32)
    for hop in range(1, MAX_HOPS + 1):
        decayed_sums += decays**hop * next(hops)[data.output_nodes]
    classes = data.split.train.targets
    class_sizes = np.bincount(classes, minlength=class_count).clip(1)
    sample_weights = data.objective.compute_sample_weights(classes)
    class_weights = np.bincount(classes, sample_weights, class_count).clip(1e-9) / class_sizes
    # The prior term assigns the most frequent class to a node that no label propagates to.
    class_masses = (decayed_sums.clip(0) + 1e-9 * class_sizes / len(classes)) * class_weights
    return data.select_and_calibrate(np.log(class_masses))


def _build_knn_propagator(graph: TrainingGraph) -> LinkPropagator:
    """Return a propagator over the symmetrized nearest neighbor graph of `graph`'s features."""
    points = l2_normalize(graph.projected_features)
    self_indices = np.arange(graph.node_count)
    k = min(NEAREST_NEIGHBOR_COUNT, graph.node_count - 1)
    neighbor_indices = InvertedFileIndex.build(points).find_nearest(points, k, self_indices)
    directed_adjacency = build_incidence_matrix(
        Ragged(k * np.arange(graph.node_count + 1), neighbor_indices.ravel()), graph.node_count
    )
    return LinkPropagator(directed_adjacency + directed_adjacency.T, graph.hyperedges)


def list_baselines(graph: TrainingGraph, task: Task) -> dict[str, Baseline]:
    """Return the baselines that are defined for `graph` and `task`, by display name."""
    baselines: dict[str, Baseline] = {ESTIMATOR_TYPES[task].linear_name: run_linear_model}
    # A node's nearest neighbors may be later than it.
    if task == Task.MULTICLASS and (graph.has_links or not graph.is_timed):
        baselines["label propagation"] = run_label_propagation
    baselines[BOOSTED_TREES] = run_boosted_trees
    if graph.uses_label_sums and graph.relations:
        baselines["group means"] = run_group_means
    if task != Task.MULTICLASS:  # whose metrics have the most frequent class's accuracy
        baselines[PRIOR] = run_prior
    return baselines


def should_run_boosted_trees(data: BaselineData) -> bool:
    """Return whether `data` has groups or is a narrow table, with few outputs and enough labels."""
    graph = data.graph
    width = graph.features.encoder.width
    is_tabular = graph.projection_basis.numeric_count > 0 or 0 < width <= MAX_CATEGORICAL_WIDTH
    has_tree_inputs = graph.uses_label_sums or (is_tabular and width <= MAX_TABLE_WIDTH)
    return (
        has_tree_inputs
        and data.objective.output_count <= ESTIMATOR_TYPES[data.objective.task].max_tree_outputs
        and len(data.train) >= MIN_TREE_LABELS
    )


def run_baselines(
    graph: TrainingGraph, objective: Objective, split: LabelSplit, nodes: Ints
) -> dict[str, NodeOutputs]:
    """Return the outputs for `nodes` of each baseline that suits the data, by display name."""
    data = BaselineData(graph, objective, split, nodes)
    return {
        name: run_baseline(data)
        for name, run_baseline in list_baselines(graph, objective.task).items()
        if name != BOOSTED_TREES or should_run_boosted_trees(data)
    }
