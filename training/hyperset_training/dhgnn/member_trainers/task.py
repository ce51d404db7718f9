"""The graph and labels that all ensemble members train on."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from torch import Tensor

from hyperset_core.data.ragged import Floats, Ints
from hyperset_core.options import Task
from hyperset_training.dhgnn.device_matrix import DeviceMatrix
from hyperset_training.dhgnn.label_sums import StoredLabelSums, compute_stored_label_sums
from hyperset_training.dhgnn.models.inputs import ProjectionTables, StoredFeatures, StoredGraph
from hyperset_training.dhgnn.objectives.base import Objective
from hyperset_training.dhgnn.objectives.factory import create_objective
from hyperset_training.dhgnn.splits import LabeledNodes, LabelSplit
from hyperset_training.dhgnn.training_graph import TrainingGraph
from hyperset_training.matrices import build_incidence_matrix, to_compact_csr
from hyperset_training.run import TrainingRun


class LabelConstants(NamedTuple):
    """The statistics of the training labels that the weights and the exported graph assume."""

    density: Floats  # `TrainingTask.label_density`
    columns: Ints  # of `TrainingTask.label_sums`; empty without them
    prior: Floats  # likewise


@dataclass(frozen=True)
class TrainingTask:
    """Its tensors move to `run.device` on first use, and the trainers share them."""

    graph: TrainingGraph
    train: LabeledNodes
    # The labels that are inputs: `train`, and with times also held-out labels, for later nodes.
    history: LabeledNodes
    objective: Objective
    run: TrainingRun
    trained_constants: LabelConstants | None = None  # set if the members are already trained

    @property
    def output_count(self) -> int:
        return self.objective.output_count

    @cached_property
    def label_inputs(self) -> Floats:
        """The encoded training labels, [training labels, outputs]."""
        return self.objective.encode_labels(self.train.targets)

    @cached_property
    def history_label_inputs(self) -> Floats:
        """The encoded labels of `history`, [history labels, outputs]."""
        if self.history is self.train:
            return self.label_inputs
        return self.objective.encode_labels(self.history.targets)

    @cached_property
    def label_sums(self) -> StoredLabelSums | None:
        """The sums of the `history` labels in each node's groups, if the graph uses them."""
        if not self.graph.uses_label_sums:
            return None
        trained = self.trained_constants
        sums = compute_stored_label_sums(
            self.graph,
            self.history.nodes,
            self.history_label_inputs,
            trained.columns if trained else None,
        )
        return sums._replace(prior=trained.prior) if trained else sums

    @cached_property
    def label_density(self) -> Floats:
        """The sum of the training labels per stored node, with their presence column."""
        totals = self.objective.append_presence_column(self.label_inputs).sum(0)
        if self.objective.task == Task.MULTICLASS:
            totals = totals.clip(1)
        return (totals / self.graph.node_count).astype(np.float32)

    @cached_property
    def label_constants(self) -> LabelConstants:
        """`trained_constants`, or else those of this task's labels."""
        if self.trained_constants:
            return self.trained_constants
        if self.label_sums is None:
            return LabelConstants(self.label_density, np.empty(0, int), np.empty(0, np.float32))
        return LabelConstants(self.label_density, self.label_sums.columns, self.label_sums.prior)

    def build_propagation_inputs(self) -> Floats:
        """Return `label_inputs` with their presence column, scaled to the trained label density.

        The propagated mass grows with the labeled fraction, and the weights assume the trained one.
        """
        columns = slice(None) if self.objective.task == Task.MULTICLASS else slice(-1, None)
        scale = self.label_constants.density[columns].sum() / self.label_density[columns].sum()
        return self.objective.append_presence_column(self.label_inputs) * scale

    @cached_property
    def sample_weights(self) -> Floats:
        """The weight of each training label, [training labels]."""
        return self.objective.compute_sample_weights(self.train.targets)

    @cached_property
    def stored_features(self) -> StoredFeatures:
        dense_columns, sparse_columns, _ = self.graph.features.encoded
        return StoredFeatures(
            dense=DeviceMatrix(dense_columns, self.run),
            sparse=DeviceMatrix(to_compact_csr(sparse_columns), self.run),
            dense_width=self.graph.features.encoder.dense_width,
        )

    @cached_property
    def stored_graph(self) -> StoredGraph:
        hyperedges = self.graph.hyperedges
        pooling = None
        if len(hyperedges):
            incidence = build_incidence_matrix(hyperedges, self.graph.node_count)
            means = sparse.diags_array(1 / hyperedges.sizes) @ incidence
            pooling = DeviceMatrix(to_compact_csr(means), self.run)
        operator = self.graph.relation_mean_operator
        return StoredGraph(
            self.run.to_tensor(operator.degrees), DeviceMatrix(operator.matrix, self.run), pooling
        )

    def build_basis_tables(self) -> ProjectionTables:
        """Return the tables that project new nodes onto `graph.projection_basis`."""
        basis = self.run.to_tensor(self.graph.projection_basis.matrix)
        return self.stored_features.build_projection_tables(basis)

    def get_training_rows(self, label_indices: Ints) -> Tensor:
        """Return the stored rows of the training labels at `label_indices`, on the device."""
        return self.run.to_tensor(self.train.nodes[label_indices])

    def compute_losses(self, logits: Tensor, label_indices: Ints) -> Tensor:
        """Return the weighted losses, [..., labels], of `logits` [..., labels, outputs].

        `label_indices` selects the training labels.
        """
        label_inputs = self.run.to_tensor(self.label_inputs[label_indices])
        losses = self.objective.compute_losses(logits, label_inputs)
        return losses * self.run.to_tensor(self.sample_weights[label_indices])

    def compute_loss(self, logits: Tensor, label_indices: Ints) -> Tensor:
        """Return the mean of `compute_losses`."""
        return self.compute_losses(logits, label_indices).mean()


def create_training_task(
    graph: TrainingGraph, split: LabelSplit, balanced: bool, run: TrainingRun
) -> TrainingTask:
    """Return the task of learning `split.train`. `balanced` gives all classes the same weight."""
    objective = create_objective(split.task, split.train.targets, len(split.class_names), balanced)
    history = split.history if graph.is_timed else split.train
    return TrainingTask(graph, split.train, history, objective, run)
