"""Training a `SampledDHGNN` in mini-batches, by masked label prediction (Shi et al. 2021).

A step computes the loss on one batch of the training labels, and takes the others as inputs.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from hyperset_core.data.ragged import Arrays, Ints
from hyperset_training import distributed
from hyperset_training.dhgnn.config import ClassifierConfig
from hyperset_training.dhgnn.device_matrix import DeviceMatrix
from hyperset_training.dhgnn.member_trainers.base import (
    MemberTrainer,
    ScheduledOptimizer,
    create_one_cycle_adamw,
)
from hyperset_training.dhgnn.member_trainers.clustering import ViewClusterer
from hyperset_training.dhgnn.member_trainers.scaling import compute_standard_scale
from hyperset_training.dhgnn.member_trainers.task import TrainingTask
from hyperset_training.dhgnn.models.dhgnn import LayerTables
from hyperset_training.dhgnn.models.inputs import ModelOutput, RelationMeans
from hyperset_training.dhgnn.models.sampled_dhgnn import (
    DYNAMIC_MEMBER_COUNT,
    NODE_CLUSTER_COUNT,
    SampledDHGNN,
    SampledDHGNNConfig,
    SampledDHGNNInputs,
    SampledDHGNNOutput,
    SampledDHGNNTables,
    normalize_states,
)
from hyperset_training.dhgnn.sampling import SubgraphSampler

MAX_MASKED_FRACTION = 0.5  # of the training labels, in one step
MASKING_FOLD_COUNT = 2  # for the stored outputs of the training nodes
WEIGHT_DECAY = 0.01
MAX_SCALING_NODES = 50_000
# Only the leading nodes, which are a random sample, can be nearest neighbors or cluster members.
MAX_CANDIDATES = 2_048
CLUSTER_COUNT = 100
REBUILD_INTERVAL = 10  # in steps
SEARCH_CHUNK_SIZE = 2_048


class SampledGraph(NamedTuple):
    """The `RelationGraph` of a mini-batch. Each hop returns means for fewer, leading, nodes."""

    degrees: Tensor  # [nodes, relations]
    mean_operators: list[DeviceMatrix]  # as in `Subgraph`

    def compute_relation_means(self, states: Tensor, hop_index: int) -> RelationMeans:
        means = self.mean_operators[hop_index].multiply_rows(states)
        return RelationMeans(means.view(-1, self.degrees.shape[1], states.shape[1]), states)


class SampledDHGNNTrainer(MemberTrainer):
    """Trains on sampled subgraphs or, without links, on dynamic hyperedges of earlier states."""

    model: SampledDHGNN

    def __init__(self, task: TrainingTask, config: ClassifierConfig) -> None:
        super().__init__(task, config)
        graph = task.graph
        to_tensor = task.run.to_tensor
        self.step_count = config.deep_steps
        max_batch_size = np.ceil(MAX_MASKED_FRACTION * len(task.train))
        self._batch_size = int(min(config.deep_batch_size or max_batch_size, max_batch_size))
        # Validation is a pass over all nodes, which costs more than a step on a small batch.
        validation_count = 5 if self._batch_size < max_batch_size else 10
        self.validation_interval = max(1, self.step_count // validation_count)
        self._projected_features = to_tensor(graph.projected_features)

        # A label could reach its own node through a dynamic hyperedge, or a node of the same time.
        self._reads_labels = graph.has_links and not graph.is_timed
        label_inputs = task.objective.append_presence_column(task.label_inputs)
        self._label_table = to_tensor(np.pad(label_inputs, ((0, 1), (0, 0))))
        self._label_indices = np.full(graph.node_count, len(task.train))  # in `_label_table`
        self._label_indices[task.train.nodes] = np.arange(len(task.train))

        model_config = SampledDHGNNConfig(
            feature_dim=self._projected_features.shape[1],
            relation_count=len(graph.relations) if graph.has_links else 0,
            label_dim=label_inputs.shape[1],
            layer_count=config.layers or 0,
            hidden_dim=config.deep_hidden,
            dropout=config.deep_dropout,
            is_dynamic=not graph.has_links,
        )
        initial_bias = torch.as_tensor(task.objective.initial_bias, dtype=torch.float32)
        self.model = SampledDHGNN(model_config, *self._fit_input_scaling(), initial_bias)
        self.cost_microseconds = (20 if model_config.is_dynamic else 3) * model_config.layer_count

        self._sampler = None
        if graph.has_links:
            self._sampler = SubgraphSampler(
                graph.relation_mean_operator.matrix, graph.hyperedges, config.deep_sample_size
            )
        self._search_tables: tuple[LayerTables, ...] = ()
        self._clusterers = [
            ViewClusterer(CLUSTER_COUNT, NODE_CLUSTER_COUNT + 1, DYNAMIC_MEMBER_COUNT)
            for _ in range(model_config.layer_count)
        ]

    def get_state(self) -> Arrays:
        return super().get_state() | {
            f"centroids{index}": clusterer.initial_centroids
            for index, clusterer in enumerate(self._clusterers)
            if clusterer.initial_centroids is not None
        }

    def load_state(self, state: Arrays) -> None:
        super().load_state(state)
        for index, clusterer in enumerate(self._clusterers):
            clusterer.initial_centroids = state.get(f"centroids{index}")

    def _fit_input_scaling(self) -> tuple[Tensor, Tensor]:
        """Return the model's `input_shift` and `input_scale`."""
        columns = self._projected_features[:MAX_SCALING_NODES]
        feature_dim = columns.shape[1]
        # The features share one spread, which preserves their ratios.
        rms_spread = columns.var(0, correction=0).mean().sqrt()
        spreads = (rms_spread * max(1, feature_dim**0.5 / 4)).expand(feature_dim)
        if self.task.graph.has_links:
            log_degrees = (self.task.stored_graph.degrees[:MAX_SCALING_NODES] + 1).log()
            spreads = torch.cat([spreads, log_degrees.std(0, correction=0)])
            columns = torch.cat([columns, log_degrees], 1)
        means = columns.mean(0)
        return means, compute_standard_scale(means, spreads)

    def _gather_visible_labels(self, rows: Ints | slice, masked_indices: Ints) -> Tensor | None:
        """Return the label inputs of `rows`, with 0 for the training labels at `masked_indices`."""
        if not self._reads_labels:
            return None
        to_tensor = self.task.run.to_tensor
        table = self._label_table.index_fill(0, to_tensor(masked_indices), 0)
        return table.index_select(0, to_tensor(self._label_indices[rows]))

    def _build_unlinked_inputs(self, rows: Ints) -> SampledDHGNNInputs:
        self_indices = self.task.run.to_tensor(rows)
        features = self._projected_features.index_select(0, self_indices)
        return SampledDHGNNInputs(features, None, None, self._search_tables, self_indices)

    def _sample_inputs(self, target_rows: Ints, masked_indices: Ints) -> SampledDHGNNInputs:
        """Return a mini-batch for `target_rows`, without the labels at `masked_indices`."""
        if self._sampler is None:
            return self._build_unlinked_inputs(target_rows)
        run = self.task.run
        # The draws vary with `target_rows`, and `run.rng` must stay equal in all processes.
        rng = np.random.default_rng(run.draw_seed())
        rows, matrices = self._sampler.sample_subgraph(target_rows, len(self.model.layers), rng)
        distinct_matrices = {id(matrix): matrix for matrix in matrices}
        operators = {key: DeviceMatrix(matrix, run) for key, matrix in distinct_matrices.items()}
        row_tensor = run.to_tensor(rows)
        graph = SampledGraph(
            self.task.stored_graph.degrees.index_select(0, row_tensor),
            [operators[id(matrix)] for matrix in matrices],
        )
        return SampledDHGNNInputs(
            self._projected_features.index_select(0, row_tensor),
            graph,
            self._gather_visible_labels(rows, masked_indices),
        )

    @torch.no_grad()
    def _rebuild_search_tables(self) -> None:
        """Index the candidates' current states at each layer."""
        model = self.model.eval()
        # A tiny graph repeats its nodes, so that each has enough neighbors besides itself.
        node_count = self.task.graph.node_count
        candidate_count = max(min(node_count, MAX_CANDIDATES), DYNAMIC_MEMBER_COUNT + 2)
        rows = np.arange(candidate_count) % node_count
        self._search_tables = ()
        states = model.apply_input_layer(self._build_unlinked_inputs(rows))
        for layer_index, clusterer in enumerate(self._clusterers):
            if layer_index:
                inputs = self._build_unlinked_inputs(rows)
                states, _ = model.layers[layer_index - 1](states, inputs, layer_index - 1)
            normalized = normalize_states(states)
            self._search_tables += (LayerTables(normalized, (clusterer.fit_tables(normalized),)),)

    def create_optimizer(self) -> ScheduledOptimizer:
        return create_one_cycle_adamw(
            self.model, self.config.deep_learning_rate, WEIGHT_DECAY, self.step_count
        )

    def iterate_losses(self, step: int, parallel_model: nn.Module) -> Iterator[Tensor]:
        task = self.task
        if self.model.config.is_dynamic and step % REBUILD_INTERVAL == 0:
            self._rebuild_search_tables()
        masked_indices = task.run.rng.choice(len(task.train), self._batch_size, replace=False)
        label_indices = distributed.get_shard(masked_indices)
        inputs = self._sample_inputs(task.train.nodes[label_indices], masked_indices)
        yield task.compute_loss(parallel_model.train()(inputs).logits, label_indices)

    def _compute_linked_outputs(self, masked_indices: Ints) -> SampledDHGNNOutput:
        """Return the outputs of all stored nodes, without the labels at `masked_indices`."""
        labels = self._gather_visible_labels(slice(None), masked_indices)
        inputs = SampledDHGNNInputs(self._projected_features, self.task.stored_graph, labels)
        return self.model(inputs)

    def _compute_unlinked_outputs(self, rows: Ints) -> ModelOutput:
        """Return the outputs of `rows`, from dynamic hyperedges of the current weights."""
        self._rebuild_search_tables()
        chunks = np.split(rows, range(SEARCH_CHUNK_SIZE, len(rows), SEARCH_CHUNK_SIZE))
        outputs = [self.model(self._build_unlinked_inputs(chunk)) for chunk in chunks]
        logits = torch.cat([output.logits for output in outputs])
        return ModelOutput(logits, torch.cat([output.embeddings for output in outputs]))

    def compute_logits(self, rows: Ints) -> Tensor:
        if self.model.config.is_dynamic:
            return self._compute_unlinked_outputs(rows).logits
        return self._compute_linked_outputs(np.empty(0, int)).logits[self.task.run.to_tensor(rows)]

    def compute_serving_outputs(self) -> tuple[ModelOutput, SampledDHGNNTables]:
        task = self.task
        projection = task.build_basis_tables()
        if self.model.config.is_dynamic:
            output = self._compute_unlinked_outputs(np.arange(task.graph.node_count))
            return output, SampledDHGNNTables(projection, (), self._search_tables)
        logits, embeddings, message_tables = self._compute_linked_outputs(np.empty(0, int))
        # A training node is predicted as in training, with its own label masked.
        for fold in range(MASKING_FOLD_COUNT if self._reads_labels else 0):
            masked_indices = np.arange(fold, len(task.train), MASKING_FOLD_COUNT)
            rows = task.get_training_rows(masked_indices)
            fold_output = self._compute_linked_outputs(masked_indices)
            logits[rows] = fold_output.logits[rows]
            embeddings[rows] = fold_output.embeddings[rows]
            del fold_output  # on large data, its tables would overlap those of the next fold
        return ModelOutput(logits, embeddings), SampledDHGNNTables(projection, message_tables, ())
