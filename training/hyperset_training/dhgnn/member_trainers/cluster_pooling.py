"""Fitting a `ClusterPooling` to another ensemble member's logits."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from hyperset_core.data.ragged import Floats, Ints
from hyperset_core.inference.nearest_neighbors import fit_k_means
from hyperset_training import distributed
from hyperset_training.dhgnn.config import ClassifierConfig
from hyperset_training.dhgnn.member_trainers.base import (
    MemberTrainer,
    ScheduledOptimizer,
    create_constant_adam,
)
from hyperset_training.dhgnn.member_trainers.task import TrainingTask
from hyperset_training.dhgnn.models.cluster_pooling import (
    ClusterPooling,
    ClusterPoolingTables,
    ClusterTables,
)
from hyperset_training.dhgnn.models.inputs import ModelOutput
from hyperset_training.operators import sum_segments

MAX_CLUSTERING_NODES = 200_000  # the leading nodes, which are a random sample
K_MEANS_ITERATIONS = 6
WHITENING_RIDGE = 0.3  # in units of the mean variance; a direction of less variance is damped
MIN_RIDGE = 1e-3
STEP_COUNT = 30
BATCH_SIZE = 512
LEARNING_RATE = 0.05
CHUNK_SIZE = 1_024  # stored nodes in one evaluation pass

type ClusterSource = Floats | ClusterTables


class ClusterPoolingTrainer(MemberTrainer):
    """Averages another member's logits over clusters of the nodes' features.

    `source` is those logits, [stored nodes, outputs], or the clusters of a trained model.
    """

    model: ClusterPooling

    def __init__(self, task: TrainingTask, config: ClassifierConfig, source: ClusterSource) -> None:
        super().__init__(task, config)
        self.step_count = STEP_COUNT
        self.validation_interval = STEP_COUNT // 3
        self._projected_features = task.run.to_tensor(task.graph.projected_features)
        sample = self._projected_features[:MAX_CLUSTERING_NODES]
        feature_mean = sample.mean(0)
        whitening = fit_whitening(sample - feature_mean)
        self.model = ClusterPooling(feature_mean, whitening, task.output_count)
        self._clusters = (
            source if isinstance(source, ClusterTables) else self._fit_clusters(sample, source)
        )
        self.cost_microseconds = 2 + self._clusters.centroids.numel() / 15_000

    def _fit_clusters(self, sample: Tensor, member_logits: Floats) -> ClusterTables:
        """Return the clusters of the projected features `sample`, with their mean logits."""
        to_tensor = self.task.run.to_tensor
        points = self.model.embed_features(sample).cpu().numpy()
        initial_centroids = points[: self.config.feature_clusters]
        centroids, assignments = fit_k_means(points, initial_centroids, K_MEANS_ITERATIONS)
        logits = to_tensor(member_logits[: len(points)])
        sums = sum_segments(logits, to_tensor(assignments), len(centroids))
        sizes = to_tensor(np.bincount(assignments))
        return ClusterTables(to_tensor(centroids.T.copy()), sums / sizes[:, None])

    def create_optimizer(self) -> ScheduledOptimizer:
        return create_constant_adam(self.model, LEARNING_RATE, weight_decay=0)

    def iterate_losses(self, step: int, parallel_model: nn.Module) -> Iterator[Tensor]:
        task = self.task
        batch = task.run.rng.integers(len(task.train), size=BATCH_SIZE)
        label_indices = distributed.get_shard(batch)
        features = self._projected_features.index_select(0, task.get_training_rows(label_indices))
        yield task.compute_loss(parallel_model(features, self._clusters).logits, label_indices)

    def compute_logits(self, rows: Ints) -> Tensor:
        features = self._projected_features[self.task.run.to_tensor(rows)]
        return self.model(features, self._clusters).logits

    def compute_serving_outputs(self) -> tuple[ModelOutput, ClusterPoolingTables]:
        features = self._projected_features
        logits = features.new_empty(len(features), self.task.output_count)
        embeddings = torch.empty_like(features, dtype=torch.float16)
        for start in range(0, len(features), CHUNK_SIZE):
            chunk = slice(start, start + CHUNK_SIZE)
            logits[chunk], embeddings[chunk] = self.model(features[chunk], self._clusters)
        tables = ClusterPoolingTables(self.task.build_basis_tables(), self._clusters)
        return ModelOutput(logits, embeddings), tables


def fit_whitening(centered: Tensor) -> Tensor:
    """Return [dim, dim], which whitens `centered` [nodes, dim] but damps its weak directions."""
    variances, directions = torch.linalg.eigh(centered.T @ centered / len(centered))
    variances = variances.clamp(min=0)
    ridge = WHITENING_RIDGE * variances.mean() + MIN_RIDGE
    return (directions * variances.sqrt() / (variances + ridge)).contiguous()
