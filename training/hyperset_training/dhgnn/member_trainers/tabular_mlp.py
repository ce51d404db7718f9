"""Training a `TabularMLP`.

Each network leaves out one fold of the labels, which gives every label an out-of-fold probability.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from hyperset_core.data.ragged import Ints
from hyperset_core.options import Task
from hyperset_training import distributed
from hyperset_training.dhgnn.config import ClassifierConfig, compute_hidden_dim
from hyperset_training.dhgnn.label_sums import compute_delayed_label_sums
from hyperset_training.dhgnn.links import propagate_labels
from hyperset_training.dhgnn.member_trainers.base import (
    MemberTrainer,
    ScheduledOptimizer,
    create_one_cycle_adamw,
)
from hyperset_training.dhgnn.member_trainers.scaling import fit_input_scaling
from hyperset_training.dhgnn.member_trainers.task import TrainingTask
from hyperset_training.dhgnn.models.inputs import ModelOutput
from hyperset_training.dhgnn.models.label_means import compute_label_means
from hyperset_training.dhgnn.models.tabular_columns import (
    ColumnBlock,
    LinkInputs,
    NeighborInputs,
    PropagatedLabels,
    compute_column_blocks,
)
from hyperset_training.dhgnn.models.tabular_mlp import (
    NETWORK_COUNT,
    LabelStatistics,
    TabularMLP,
    TabularMLPConfig,
    TabularMLPTables,
)

MAX_SCALING_NODES = 20_000
DELAYED_FRACTION = 0.5  # of a timed minibatch, whose label means are delayed
CHUNK_SIZE = 16_384  # stored nodes in one evaluation pass


class TabularMLPTrainer(MemberTrainer):
    """Precomputes the input columns of all stored nodes, and trains on minibatches of them."""

    model: TabularMLP

    def __init__(self, task: TrainingTask, config: ClassifierConfig, uses_links: bool) -> None:
        super().__init__(task, config)
        graph = task.graph
        label_count = len(task.train)
        self._batch_size = 256 if label_count < 40_000 else 1_024
        step_count = config.table_epochs * label_count / self._batch_size
        self.step_count = int(np.clip(step_count, 100, 2_000))
        self.validation_interval = self.step_count // 10
        self.warmup_steps = self.step_count // 5  # past the learning rate's peak

        label_sums = task.label_sums if uses_links else None
        label_sum_shape = None
        if label_sums is not None:
            label_sum_shape = label_sums.sums.shape[1], len(label_sums.columns)
        # The features of a group's earlier members overfit, and add little to their labels.
        is_timed_table = graph.is_timed and graph.has_only_group_links
        model_config = TabularMLPConfig(
            numeric_count=graph.projection_basis.numeric_count,
            structure_dim=graph.structure_embeddings.shape[1],
            class_count=task.output_count,
            hidden_dim=compute_hidden_dim(config, task.output_count),
            dropout=config.table_dropout,
            is_multiclass=task.objective.task == Task.MULTICLASS,
            reads_neighbor_features=uses_links and not is_timed_table,
            propagates_labels=uses_links and not graph.is_timed,
            label_sum_shape=label_sum_shape,
        )
        label_statistics = LabelStatistics(
            task.run.to_tensor(task.label_constants.density),
            torch.zeros(1) if label_sums is None else task.run.to_tensor(label_sums.prior),
        )
        blocks, self._tables = self._compute_stored_blocks(model_config, label_statistics)
        block_widths = [block.values.shape[1] for block in blocks]
        numeric_flags = [block.is_numeric for block in blocks]
        # On large data, their concatenation would double the memory.
        self._blocks = [block.values for block in blocks]
        self._delayed_columns = None  # [training labels, the trailing columns that they replace]
        if label_sums is not None and graph.is_timed and not task.trained_constants:
            sums = compute_delayed_label_sums(graph, label_sums, task.train.nodes, task.run.rng)
            means = compute_label_means(task.run.to_tensor(sums), label_statistics.label_prior)
            self._delayed_columns = torch.cat([means.log_weights, means.deviations.flatten(1)], 1)
        sample_rows = np.flatnonzero(graph.predictable_mask)[:MAX_SCALING_NODES]
        sample = self._gather_columns(sample_rows)
        scaling = fit_input_scaling(sample, block_widths, numeric_flags, model_config.numeric_count)
        initial_bias = torch.as_tensor(task.objective.initial_bias)
        self.model = TabularMLP(model_config, scaling, label_statistics, initial_bias)
        self.cost_microseconds = 5 + self.model.input_layer.weight.numel() / 15_000

    def _compute_stored_blocks(
        self, model_config: TabularMLPConfig, label_statistics: LabelStatistics
    ) -> tuple[list[ColumnBlock], TabularMLPTables]:
        """Return the input blocks of all stored nodes, and the tables. Neither is trained."""
        task = self.task
        graph = task.graph
        to_tensor = task.run.to_tensor
        projected_features = to_tensor(graph.projected_features)
        propagated_labels = None
        label_messages = None
        if model_config.propagates_labels:
            label_inputs = task.build_propagation_inputs()
            messages, mass = propagate_labels(graph.propagator, task.train.nodes, label_inputs)
            label_messages = to_tensor(graph.propagator.scatter_matrix @ messages)
            propagated_labels = PropagatedLabels(
                to_tensor(mass), label_statistics.label_density, model_config.is_multiclass
            )
            del messages
        label_means = None
        if model_config.label_sum_shape:
            assert task.label_sums is not None
            sums = to_tensor(task.label_sums.sums)
            label_means = compute_label_means(sums, label_statistics.label_prior)
        neighbors = None
        if model_config.reads_neighbor_features:
            label_dim = model_config.visible_label_dim
            labels = np.zeros((graph.node_count, label_dim), np.float32)
            labels[task.train.nodes] = task.label_inputs[:, :label_dim]
            neighbors = NeighborInputs(
                task.stored_graph, to_tensor(graph.structure_embeddings), to_tensor(labels)
            )
        links = LinkInputs(neighbors, label_means, propagated_labels)
        blocks, hop_tables = compute_column_blocks(
            projected_features, model_config.numeric_count, links
        )
        return blocks, TabularMLPTables(task.build_basis_tables(), label_messages, hop_tables)

    def _gather_columns(self, rows: Ints) -> Tensor:
        """Return the input columns of the stored nodes `rows`, as [rows, columns]."""
        indices = self.task.run.to_tensor(rows)
        return torch.cat([block[indices] for block in self._blocks], 1)

    def create_optimizer(self) -> ScheduledOptimizer:
        config = self.config
        return create_one_cycle_adamw(
            self.model, config.table_learning_rate, config.table_weight_decay, self.step_count
        )

    def iterate_losses(self, step: int, parallel_model: nn.Module) -> Iterator[Tensor]:
        task = self.task
        batch = task.run.rng.integers(len(task.train), size=self._batch_size)
        label_indices = distributed.get_shard(batch)
        columns = self._gather_columns(task.train.nodes[label_indices])
        if self._delayed_columns is not None:
            delayed_indices = label_indices[: int(DELAYED_FRACTION * len(label_indices))]
            delayed = self._delayed_columns.index_select(0, task.run.to_tensor(delayed_indices))
            columns[: len(delayed), -delayed.shape[1] :] = delayed
        logits = parallel_model(columns).logits
        training_mask = label_indices % NETWORK_COUNT != np.arange(NETWORK_COUNT)[:, None]
        losses = task.compute_losses(logits, label_indices)
        yield (losses * task.run.to_tensor(training_mask)).mean()

    def compute_logits(self, rows: Ints) -> Tensor:
        return self._compute_mean_output(rows).logits

    def compute_serving_outputs(self) -> tuple[ModelOutput, TabularMLPTables]:
        return self._compute_mean_output(np.arange(self.task.graph.node_count)), self._tables

    def compute_out_of_fold_logits(self) -> Tensor:
        """Return [training labels, classes], each from the network that left the label out."""
        outputs = self._iterate_chunk_outputs(self.task.train.nodes)
        logits = torch.cat([output.logits for output in outputs], 1)
        label_indices = torch.arange(logits.shape[1], device=logits.device)
        return logits[label_indices % NETWORK_COUNT, label_indices]

    def _iterate_chunk_outputs(self, rows: Ints) -> Iterator[ModelOutput]:
        for chunk in np.split(rows, range(CHUNK_SIZE, len(rows), CHUNK_SIZE)):
            yield self.model(self._gather_columns(chunk))

    def _compute_mean_output(self, rows: Ints) -> ModelOutput:
        logits = []
        embeddings = []
        for output in self._iterate_chunk_outputs(rows):
            logits.append(output.logits.mean(0))
            embeddings.append(output.embeddings.clone())  # a view would retain all networks' states
        return ModelOutput(torch.cat(logits), torch.cat(embeddings))
