"""Training a `FeaturePropagation`.

The dynamic hyperedges are rebuilt from the embeddings as they are learned. A consistency loss
makes use of the unlabeled nodes.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from hyperset_core.data.ragged import Arrays, Ints
from hyperset_core.errors import InputError
from hyperset_training import distributed
from hyperset_training.dhgnn.config import (
    NEAREST_NEIGHBOR_COUNT,
    ClassifierConfig,
    compute_hidden_dim,
)
from hyperset_training.dhgnn.device_matrix import DeviceMatrix
from hyperset_training.dhgnn.links import LinkPropagator
from hyperset_training.dhgnn.member_trainers.base import (
    MemberTrainer,
    ScheduledOptimizer,
    create_constant_adam,
)
from hyperset_training.dhgnn.member_trainers.task import TrainingTask
from hyperset_training.dhgnn.models.feature_propagation import (
    EXCLUDED_SIMILARITY,
    MIN_DEGREE,
    FeaturePropagation,
    FeaturePropagationConfig,
    FeaturePropagationInputs,
    FeaturePropagationTables,
    NeighborSearchTables,
    select_nearest_neighbors,
)
from hyperset_training.dhgnn.models.inputs import ModelOutput
from hyperset_training.matrices import to_compact_csr

MAX_CANDIDATES = 16_384  # stored nodes that can be nearest neighbors
MAX_SIMILARITY_COUNT = 3e8  # nodes times candidates
SEARCH_CHUNK_SIZE = 1_024
TARGET_UPDATE_INTERVAL = 4  # in steps
RAMP_UP_FRACTION = 0.3  # of the steps, over which the consistency loss reaches its full weight


class DynamicGraph(NamedTuple):
    """The stored links together with the current dynamic hyperedges."""

    inputs: FeaturePropagationInputs
    propagator: LinkPropagator
    candidate_keys: Tensor | None  # [candidates, key dim]; None with no dynamic hyperedges


class FeaturePropagationTrainer(MemberTrainer):
    """Runs the model on all stored nodes in each step."""

    model: FeaturePropagation
    _dynamic_graph: DynamicGraph  # built in step 0

    def __init__(self, task: TrainingTask, config: ClassifierConfig) -> None:
        super().__init__(task, config)
        graph = task.graph
        self.step_count = config.epochs
        self.validation_interval = TARGET_UPDATE_INTERVAL
        # With times, the unlabeled nodes include later ones. Tuning must not enable the loss.
        self._consistency_weight = 0 if graph.is_timed else config.consistency
        self.warmup_steps = round(self._consistency_weight * RAMP_UP_FRACTION * self.step_count)
        candidate_count = int(
            min(graph.node_count, MAX_CANDIDATES, MAX_SIMILARITY_COUNT / graph.node_count)
        )
        neighbor_count = 0
        if config.dynamic and config.hops > 0 and not graph.is_timed:
            neighbor_count = max(0, min(NEAREST_NEIGHBOR_COUNT, candidate_count - 2))
        uses_links = graph.has_links and config.hops > 0
        hidden_dim = compute_hidden_dim(config, task.output_count)
        self.model = FeaturePropagation(
            FeaturePropagationConfig(
                feature_count=len(graph.projection_basis.matrix),
                hidden_dim=hidden_dim,
                class_count=task.output_count,
                hop_count=config.hops if neighbor_count or uses_links else 0,
                hop_decay=config.hop_decay,
                uses_links=uses_links,
                neighbor_count=neighbor_count,
                candidate_count=candidate_count,
                dropout=config.dropout,
                feature_dropout=config.feature_dropout,
                node_dropout=config.node_dropout,
            )
        )
        self._consistency_targets: Tensor | None = None
        self.cost_microseconds = 10.0
        if neighbor_count:
            key_dim = hidden_dim + graph.projected_features.shape[1]
            self.cost_microseconds += candidate_count * key_dim / 20_000

    def get_state(self) -> Arrays:
        neighbor_count = np.array([self.model.config.neighbor_count])
        return super().get_state() | {"neighbor_count": neighbor_count}

    def load_state(self, state: Arrays) -> None:
        super().load_state(state)
        neighbor_count = int(state["neighbor_count"][0])
        if neighbor_count and self.model.config.candidate_count < neighbor_count + 2:
            raise InputError(
                f"The model reads {neighbor_count} nearest neighbors of each node, and only "
                f"{self.task.graph.node_count} nodes are left. Train it again."
            )
        self.model.config = replace(self.model.config, neighbor_count=neighbor_count)

    @torch.no_grad()
    def _build_dynamic_graph(self, use_embeddings: bool) -> DynamicGraph:
        """Search the nearest neighbors, and in training update the model's `embedding_mean`.

        Nodes are compared by their features and, with `use_embeddings`, by their embeddings too.
        """
        task = self.task
        graph = task.graph
        propagator = graph.propagator
        candidate_keys = None
        if self.model.config.neighbor_count:
            self_embeddings = task.stored_features.project(self.model.weight)
            if not task.trained_constants:  # the exported graph has the trained mean
                self.model.embedding_mean.copy_(self_embeddings.mean(0))
            keys = self.model.compute_search_keys(
                task.run.to_tensor(graph.projected_features),
                self_embeddings if use_embeddings else None,
                task.run.to_tensor(graph.has_features[:, None]),
            )
            candidate_keys = keys[: self.model.config.candidate_count]
            neighbors = self._build_neighbor_matrix(keys, candidate_keys)
            adjacency = graph.adjacency + neighbors + neighbors.T
            propagator = LinkPropagator(adjacency, graph.hyperedges, MIN_DEGREE)
        if len(graph.hyperedges):
            matrices = [propagator.scatter_matrix, propagator.gather_matrix]
        else:
            matrices = [propagator.gather_matrix @ propagator.scatter_matrix]
        operators = tuple(DeviceMatrix(to_compact_csr(matrix), task.run) for matrix in matrices)
        inputs = FeaturePropagationInputs(task.stored_features, operators)
        return DynamicGraph(inputs, propagator, candidate_keys)

    def _build_neighbor_matrix(self, keys: Tensor, candidate_keys: Tensor) -> sparse.csr_array:
        """Return [nodes, nodes] neighbor weights, halved because the transpose will be added."""
        node_count = len(keys)
        neighbor_count = self.model.config.neighbor_count
        weight_chunks = []
        index_chunks = []
        for start in range(0, node_count, SEARCH_CHUNK_SIZE):
            similarities = keys[start : start + SEARCH_CHUNK_SIZE] @ candidate_keys.T
            similarities.diagonal(start).fill_(EXCLUDED_SIMILARITY)
            chunk_weights, chunk_indices = select_nearest_neighbors(similarities, neighbor_count)
            weight_chunks.append(chunk_weights)
            index_chunks.append(chunk_indices)
        weights = torch.cat(weight_chunks).cpu().numpy().ravel()
        indices = torch.cat(index_chunks).cpu().numpy().ravel()
        row_offsets = neighbor_count * np.arange(node_count + 1)
        return sparse.csr_array((weights / 2, indices, row_offsets), (node_count, node_count))

    def create_optimizer(self) -> ScheduledOptimizer:
        return create_constant_adam(self.model, self.config.learning_rate, self.config.weight_decay)

    def iterate_losses(self, step: int, parallel_model: nn.Module) -> Iterator[Tensor]:
        task = self.task
        if step in (0, self.step_count // 2):
            self._dynamic_graph = self._build_dynamic_graph(use_embeddings=step > 0)
        inputs = self._dynamic_graph.inputs
        if self._consistency_weight and step > 0 and step % TARGET_UPDATE_INTERVAL == 0:
            with torch.no_grad():
                target_logits = self.model.eval()(inputs).logits.cpu().numpy()
            targets = task.objective.compute_consistency_targets(target_logits)
            self._consistency_targets = None if targets is None else task.run.to_tensor(targets)
        label_indices = distributed.get_shard(np.arange(len(task.train)))
        logits = parallel_model.train()(inputs).logits
        training_logits = logits.index_select(0, task.get_training_rows(label_indices))
        loss = task.compute_loss(training_logits, label_indices)
        if self._consistency_targets is not None:
            # Predictions under dropout should match the targets, which were computed without it.
            squared_error = (logits.softmax(1) - self._consistency_targets).square().sum(1).mean()
            ramp = min(1, step / (RAMP_UP_FRACTION * self.step_count))
            loss = loss + self._consistency_weight * ramp * squared_error
        yield loss

    def compute_logits(self, rows: Ints) -> Tensor:
        return self.model(self._dynamic_graph.inputs).logits[self.task.run.to_tensor(rows)]

    def compute_serving_outputs(self) -> tuple[ModelOutput, FeaturePropagationTables]:
        task = self.task
        inputs, propagator, candidate_keys = self._build_dynamic_graph(use_embeddings=True)
        output = self.model(inputs)
        messages = None
        if self.model.config.hop_count:
            messages = task.run.to_tensor(propagator.scatter_matrix @ output.messages.cpu().numpy())
        search = None
        if candidate_keys is not None:
            search = NeighborSearchTables(task.build_basis_tables(), candidate_keys.T.contiguous())
        projection = task.stored_features.build_projection_tables(self.model.weight)
        tables = FeaturePropagationTables(projection, messages, search)
        return ModelOutput(output.logits, output.embeddings), tables
