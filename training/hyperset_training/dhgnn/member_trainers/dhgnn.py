"""Training the paper's `DHGNN`. A step is an epoch, which first rebuilds the dynamic hyperedges."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from hyperset_core.bundle.manifest import HyperedgeLayout
from hyperset_core.data.ragged import Ints, Ragged
from hyperset_training import distributed
from hyperset_training.dhgnn.config import ClassifierConfig
from hyperset_training.dhgnn.device_matrix import DeviceMatrix
from hyperset_training.dhgnn.member_trainers.base import (
    MemberTrainer,
    ScheduledOptimizer,
    create_constant_adam,
)
from hyperset_training.dhgnn.member_trainers.clustering import ViewClusterer, sample_members
from hyperset_training.dhgnn.member_trainers.task import TrainingTask
from hyperset_training.dhgnn.models.dhgnn import (
    CHUNK_SIZE,
    DHGNN,
    DHGNNConfig,
    DHGNNInputs,
    DHGNNTables,
    GraphConvolutionInputs,
    Hyperedges,
    InputLayerInputs,
    LayerTables,
    ViewTables,
    select_hyperedges,
)
from hyperset_training.dhgnn.models.inputs import ModelOutput
from hyperset_training.dhgnn.training_graph import TrainingGraph

# Only the leading nodes, which are a random sample, can be nearest neighbors or cluster members.
MAX_CANDIDATES = 8_192
MAX_EPOCH_LABELS = 8_192


class DHGNNTrainer(MemberTrainer):
    """Trains on minibatches, and enables each hyperedge type at its configured epoch."""

    model: DHGNN

    def __init__(self, task: TrainingTask, config: ClassifierConfig) -> None:
        super().__init__(task, config)
        graph = task.graph
        run = task.run
        self.step_count = config.epochs
        self.validation_interval = 1
        self.warmup_steps = max(config.graph_from, config.clusters_from) + 1

        column_modalities = [] if graph.has_links else _list_column_modalities(graph)
        view_dim = config.modality_hidden if column_modalities else config.hidden
        hidden_dim = view_dim * (max(column_modalities, default=0) + 1)
        layout = _build_layout(graph, config, hidden_dim, view_dim)
        self._layout = layout
        self.model = DHGNN(
            DHGNNConfig(
                layout=layout,
                node_count=graph.node_count,
                feature_count=len(graph.projection_basis.matrix),
                structure_dim=graph.structure_embeddings.shape[1],
                hidden_dim=hidden_dim,
                class_count=task.output_count,
                dropout=config.dropout,
                uses_links=graph.has_links,
                uses_mean_pooling=config.mean_pooling,
            )
        )

        modality_mask = None
        if column_modalities:
            dim_modalities = np.arange(hidden_dim) // view_dim
            modality_mask = run.to_tensor(np.equal.outer(column_modalities, dim_modalities))
        links = None
        if graph.has_links:
            links = GraphConvolutionInputs(
                run.to_tensor(graph.structure_embeddings),
                DeviceMatrix(graph.propagator.scatter_matrix, run),
                DeviceMatrix(graph.propagator.gather_matrix, run),
            )
        self._input_layer = InputLayerInputs(task.stored_features, modality_mask, links)
        members = sample_members(graph.hyperedges, layout.members)
        self._hyperedge_members = run.to_tensor(np.vstack([members, [0] * layout.members]))
        self._static_hyperedges = self._build_static_hyperedges()
        self._layer_hyperedges: list[list[Hyperedges]] = []
        self._clusterers = [  # by layer and view
            [ViewClusterer(config.clusters, layout.clusters, layout.members) for _ in layout.views]
            for _ in range(layout.layers)
        ]

        member_count = sum(slots * size for slots, size in layout.sizes_by_type.values())
        work_per_dim = member_count * layout.members + min(MAX_CANDIDATES, graph.node_count)
        self.cost_microseconds = 20 + layout.layers * hidden_dim * work_per_dim / 5_000

    def _build_static_hyperedges(self) -> list[Hyperedges]:
        """Return each stored node's graph neighbors, and its smallest stored hyperedges."""
        graph = self.task.graph
        to_tensor = self.task.run.to_tensor
        layout = self._layout
        hyperedges = []
        if layout.neighbours:
            rows = sample_members(graph.neighbors, layout.neighbours - 1, graph.node_count)
            hyperedges.append(self.model.build_centered_hyperedges("neighbours", to_tensor(rows)))
        if layout.hyperedges:
            order = np.argsort(graph.hyperedges.sizes, kind="stable")
            order = order[graph.hyperedges.sizes[order] > 1]
            sets = graph.hyperedges.take(order)
            memberships = Ragged.from_entries(sets.values, sets.segment_ids, graph.node_count)
            indices = to_tensor(order[sample_members(memberships, layout.hyperedges)])
            slot_mask = to_tensor(np.arange(layout.hyperedges) < memberships.sizes[:, None])
            hyperedges.append(Hyperedges("hyperedges", self._hyperedge_members[indices], slot_mask))
        return hyperedges

    @torch.no_grad()
    def _rebuild_hyperedges(self, hyperedge_types: list[str]) -> list[LayerTables]:
        """Give each layer its hyperedges of `hyperedge_types`, and return each layer's tables."""
        model = self.model.eval()
        input_states, _ = model.apply_input_layer(self._input_layer)
        chunks = self.task.run.to_tensor(np.arange(self.task.graph.node_count)).split(CHUNK_SIZE)
        self._layer_hyperedges = []
        layer_tables = []
        for clusterers in self._clusterers:
            states = torch.cat(
                [
                    model.compute_states(rows, input_states, self._layer_hyperedges)
                    for rows in chunks
                ]
            )
            views = tuple(
                clusterer.fit_tables(states[:MAX_CANDIDATES, start:stop])
                for clusterer, (start, stop) in zip(clusterers, self._layout.views, strict=True)
            )
            hyperedges_by_chunk = [
                model.build_dynamic_hyperedges(states[rows], views, rows) for rows in chunks
            ]
            dynamic_hyperedges = [
                _concatenate_hyperedges(groups) for groups in zip(*hyperedges_by_chunk, strict=True)
            ]
            self._layer_hyperedges.append(
                select_hyperedges(self._static_hyperedges + dynamic_hyperedges, hyperedge_types)
            )
            layer_tables.append(LayerTables(states, views))
        return layer_tables

    def _get_start_epoch(self, hyperedge_type: str) -> int:
        # Without dynamic hyperedges, a layer has only the stored ones to read.
        if hyperedge_type.startswith("nearest") or not self._layout.views:
            return 0
        if hyperedge_type.startswith("clusters"):
            return self.config.clusters_from
        return self.config.graph_from

    def _build_inputs(self, rows: Ints) -> DHGNNInputs:
        return DHGNNInputs(self.task.run.to_tensor(rows), self._input_layer, self._layer_hyperedges)

    def create_optimizer(self) -> ScheduledOptimizer:
        return create_constant_adam(self.model, self.config.learning_rate, self.config.weight_decay)

    def iterate_losses(self, step: int, parallel_model: nn.Module) -> Iterator[Tensor]:
        task = self.task
        self._rebuild_hyperedges(
            [name for name in self._layout.sizes_by_type if step >= self._get_start_epoch(name)]
        )
        epoch_indices = task.run.rng.permutation(len(task.train))[:MAX_EPOCH_LABELS]
        parallel_model.train()
        for batch in task.run.sample_minibatches(len(epoch_indices), self.config.batch_size):
            label_indices = epoch_indices[distributed.get_shard(batch)]
            logits = parallel_model(self._build_inputs(task.train.nodes[label_indices])).logits
            yield task.compute_loss(logits, label_indices)

    def compute_logits(self, rows: Ints) -> Tensor:
        return self.model(self._build_inputs(rows)).logits

    def compute_serving_outputs(self) -> tuple[ModelOutput, DHGNNTables]:
        layers = []
        for states, views in self._rebuild_hyperedges(list(self._layout.sizes_by_type)):
            float64_views = tuple(
                ViewTables(view.candidates.double(), view.centroids.double(), view.cluster_members)
                for view in views
            )
            layers.append(LayerTables(states, float64_views))
        weight = self.model.get_projection_weight(self._input_layer.modality_mask)
        tables = DHGNNTables(
            projection=self.task.stored_features.build_projection_tables(weight),
            messages=self.model.apply_input_layer(self._input_layer)[1],
            hyperedge_members=self._hyperedge_members,
            layers=tuple(layers),
        )
        return self.model(self._build_inputs(np.arange(self.task.graph.node_count))), tables


def _concatenate_hyperedges(chunks: tuple[Hyperedges, ...]) -> Hyperedges:
    return Hyperedges(
        chunks[0].hyperedge_type,
        torch.cat([chunk.members for chunk in chunks]),
        torch.cat([chunk.slot_mask for chunk in chunks]),
    )


def _list_column_modalities(graph: TrainingGraph) -> list[int]:
    """Return each feature column's modality index, or [] if at most one modality has columns."""
    widths = [
        columns.stop - columns.start
        for columns in graph.features.encoder.column_slices.values()
        if columns.stop > columns.start
    ]
    if len(widths) < 2:
        return []
    return [index for index, width in enumerate(widths) for _ in range(width)]


def _build_layout(
    graph: TrainingGraph, config: ClassifierConfig, hidden_dim: int, view_dim: int
) -> HyperedgeLayout:
    """Return the hyperedge types that `graph` supports. With none, the model has no layer."""
    views = []
    if config.dynamic:
        views = [(start, start + view_dim) for start in range(0, hidden_dim, view_dim)]
    neighbor_count = config.neighbours if graph.adjacency.nnz else 0
    hyperedge_count = config.hyperedges if graph.hyperedges.sizes.max(initial=0) > 1 else 0
    layer_count = 1 if config.layers is None else config.layers
    if not (views or neighbor_count or hyperedge_count):
        layer_count = 0
    member_count = min(config.members, graph.node_count)
    return HyperedgeLayout(
        layer_count, views, member_count, config.node_clusters, neighbor_count, hyperedge_count, 0
    )
