"""The labels and feature matrices that the node baselines share."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import torch
from scipy import sparse

from hyperset_core.data.ragged import Floats, Ints
from hyperset_core.evaluation.metrics import NodeOutputs
from hyperset_training.dhgnn.label_sums import compute_stored_label_sums
from hyperset_training.dhgnn.models.label_means import compute_label_means
from hyperset_training.dhgnn.objectives.base import Objective
from hyperset_training.dhgnn.splits import LabeledNodes, LabelSplit
from hyperset_training.dhgnn.training_graph import TrainingGraph
from hyperset_training.matrices import build_incidence_matrix

MAX_LABELS = 50_000  # to fit, and again to validate
MAX_HOP_COLUMNS = 64
MAX_GROUP_COLUMNS = 512

type FeatureMatrix = Floats | sparse.csr_array


class BaselineData:
    """The inputs of a baseline that is fitted on `split.train` and predicts `query_nodes`.

    A feature matrix has the rows of `train`, then those of `val`, then those of `query_nodes`.
    """

    def __init__(
        self, graph: TrainingGraph, objective: Objective, split: LabelSplit, query_nodes: Ints
    ) -> None:
        self.graph = graph
        self.objective = objective
        self.split = split
        self.train = split.train.take(slice(MAX_LABELS))
        self.val = split.val.known_class_subset.take(slice(MAX_LABELS))
        self.output_nodes = np.append(self.val.nodes, query_nodes)
        self._input_nodes = np.append(self.train.nodes, self.output_nodes)

    @cached_property
    def visible_labels(self) -> LabeledNodes:
        """The labels that are inputs. With times, a node reads only the earlier ones."""
        return self.split.history if self.graph.is_timed else self.split.train

    @cached_property
    def group_features(self) -> Floats:
        """The log weights and the mean labels of the other members of each node's groups."""
        labels = self.visible_labels
        label_inputs = self.objective.encode_labels(labels.targets)
        stored = compute_stored_label_sums(self.graph, labels.nodes, label_inputs)
        # The prior of the training labels, as that of `labels` includes later ones.
        prior = self.objective.prior[stored.columns].astype(np.float32)
        deviations, log_weights = compute_label_means(
            torch.from_numpy(stored.sums[self._input_nodes]), torch.from_numpy(prior)
        )
        return np.hstack([log_weights, deviations.mT.flatten(1)])[:, :MAX_GROUP_COLUMNS]

    @property
    def projected_features(self) -> Floats:
        """The graph's projected features, whose width is bounded."""
        return self.graph.projected_features[self._input_nodes]

    def build_linear_features(self) -> FeatureMatrix:
        """Return the scaled features and any structure embeddings, dense if most are nonzero."""
        dense_features, sparse_features, _ = self.graph.features.encoded
        nodes = self._input_nodes
        dense_columns = np.column_stack(
            [
                dense_features[nodes],
                self.graph.structure_embeddings[nodes],
                np.zeros(len(nodes), np.float32),
            ]
        )
        features = sparse.hstack([sparse.csr_array(dense_columns), sparse_features[nodes]], "csr")
        if 4 * features.nnz > features.shape[0] * features.shape[1]:
            return features.toarray()
        return features

    def build_tree_features(self) -> Floats:
        """Return the features, group means, degrees, and 1- and 2-hop feature means."""
        graph = self.graph
        nodes = self._input_nodes
        columns = [self.projected_features]
        hop_width = MAX_HOP_COLUMNS
        if graph.uses_label_sums:
            columns.append(self.group_features)
            hop_width = max(1, MAX_HOP_COLUMNS // (2 * max(1, len(graph.relations))))
        if graph.has_links:
            hop_features = graph.projected_features[:, :hop_width]
            mean_operator, degrees = graph.relation_mean_operator
            incidence = build_incidence_matrix(graph.hyperedges, graph.node_count)
            hyperedge_pooling = sparse.diags_array(1 / graph.hyperedges.sizes) @ incidence
            for _ in range(2):
                table = np.vstack(
                    [hop_features, hyperedge_pooling @ hop_features], dtype=np.float32
                )
                relation_means = (mean_operator @ table).reshape(*degrees.shape, -1)
                columns.append(relation_means[nodes].reshape(len(nodes), -1))
                hop_features = relation_means.mean(1)
            columns.append(degrees[nodes])
        return np.hstack(columns)

    def select_and_calibrate(self, candidate_logits: Iterable[Floats]) -> NodeOutputs:
        """Return the query nodes' outputs from the candidate with the best validation score.

        Each of `candidate_logits` is [output nodes, outputs].
        """
        val_count = len(self.val)
        logits = max(
            candidate_logits,
            key=lambda candidate: self.objective.compute_validation_score(
                candidate[:val_count], self.val.targets
            ),
        )
        calibration = self.objective.fit_calibration(logits[:val_count, None], self.val.targets)
        predictions = calibration.compute_predictions(logits[val_count:, None])
        return NodeOutputs(predictions, calibration.thresholds)
