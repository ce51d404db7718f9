"""Training a `LinearModel` by L-BFGS. Each step solves for a smaller L2 penalty than the last.

The solution does not depend on sampling, so under torchrun every process computes all of it.
"""

import numpy as np
import torch
from torch import Tensor

from hyperset_core.data.ragged import Ints
from hyperset_core.options import Task
from hyperset_training import distributed
from hyperset_training.dhgnn.config import ClassifierConfig
from hyperset_training.dhgnn.device_matrix import DeviceMatrix
from hyperset_training.dhgnn.member_trainers.base import (
    MAX_VALIDATION_NODES,
    BaseMemberTrainer,
    TrainingHistory,
)
from hyperset_training.dhgnn.member_trainers.task import TrainingTask
from hyperset_training.dhgnn.models.inputs import ModelOutput, StoredFeatures
from hyperset_training.dhgnn.models.linear import (
    LinearModel,
    LinearTables,
    compute_label_statistics,
)
from hyperset_training.dhgnn.splits import LabeledNodes
from hyperset_training.matrices import to_compact_csr
from hyperset_training.run import CurvePoint

PENALTIES = 25, 10, 4, 1.6, 0.64, 0.25, 0.1  # relative to the loss summed over the labels
ITERATIONS_PER_PENALTY = 15
HISTORY_SIZE = 6
LOSS_CURVATURE = 0.25  # a typical second derivative of a label's loss, for preconditioning
MIN_BLOCK_SPREAD = 0.1  # so that the rounding error of nearly constant statistics is not amplified
MAX_PRODUCT_TERMS = 500_000_000  # of one pass over the training labels
MAX_WEIGHTS = 4_000_000


def should_train_linear_model(task: TrainingTask) -> bool:
    """Return whether a `LinearModel` suits `task`, and is cheap enough to train.

    For classes with no groups and no times, `FeaturePropagation` already reads all columns.
    """
    graph = task.graph
    dense_columns, sparse_columns, _ = graph.features.encoded
    if task.objective.task == Task.MULTICLASS and not graph.uses_label_sums:
        return False
    statistic_count = 0 if task.label_sums is None else task.label_sums.sums[0].size
    row_size = dense_columns.shape[1] + statistic_count + sparse_columns.nnz / graph.node_count
    feature_count = graph.features.encoder.width
    return (
        feature_count > 0
        and len(task.train) * row_size * task.output_count <= MAX_PRODUCT_TERMS
        and (feature_count + statistic_count) * task.output_count <= MAX_WEIGHTS
    )


class LinearTrainer(BaseMemberTrainer):
    """Follows `PENALTIES` with warm starts, until the validation score falls."""

    model: LinearModel

    def __init__(self, task: TrainingTask, config: ClassifierConfig, uses_links: bool) -> None:
        super().__init__(task, config)
        to_tensor = task.run.to_tensor
        self.step_count = len(PENALTIES)
        self.cost_microseconds = 2.0
        label_prior = torch.zeros(0, device=task.run.device)
        self._statistics = label_prior.new_zeros(task.graph.node_count, 0)
        slot_count = 0
        if uses_links and task.label_sums is not None:
            label_prior = to_tensor(task.label_sums.prior)
            slot_count = task.label_sums.sums.shape[1]
            self._statistics = compute_label_statistics(
                to_tensor(task.label_sums.sums), label_prior
            )
        self._feature_count = task.graph.features.encoder.width
        statistic_count = self._statistics.shape[1]
        self.model = LinearModel(
            self._feature_count, statistic_count, label_prior, task.output_count
        ).to(task.run.device)

        dense_columns, sparse_columns, _ = task.graph.features.encoded
        dense_rows = dense_columns[task.train.nodes]
        sparse_rows = to_compact_csr(sparse_columns[task.train.nodes])
        self._training_features = StoredFeatures(
            DeviceMatrix(dense_rows, task.run),
            DeviceMatrix(sparse_rows, task.run),
            dense_rows.shape[1],
        )
        statistics = self._statistics[to_tensor(task.train.nodes)]
        self._statistic_means = statistics.mean(0)
        centered = statistics - self._statistic_means
        # The means, and their log weights, each get a mean norm of 1, as a modality has.
        blocks = centered.split([statistic_count - slot_count, slot_count], 1)
        spreads = [block.square().sum(1).mean().sqrt().expand(block.shape[1]) for block in blocks]
        self._statistic_scales = 1 / torch.cat(spreads).clamp(min=MIN_BLOCK_SPREAD)
        self._training_statistics = centered * self._statistic_scales
        squared_norms = np.concatenate(
            [
                np.square(dense_rows).sum(0),
                sparse_rows.power(2).sum(0),
                self._training_statistics.square().sum(0).cpu().numpy(),
                [len(task.train)],
            ]
        )
        self._curvatures = to_tensor((LOSS_CURVATURE * squared_norms[:, None]).astype(np.float32))

    def fit(
        self,
        title: str,
        val: LabeledNodes | None,
        step_count: int = 0,
        pruning_score: float = -np.inf,
    ) -> TrainingHistory:
        objective = self.task.objective
        # A row for each feature and each statistic, and then the offset of the initial bias.
        weights = self._curvatures.new_zeros(len(self._curvatures), self.task.output_count)
        best_weights = weights
        history = TrainingHistory(0, -np.inf, [])
        if val:
            val = val.take(slice(MAX_VALIDATION_NODES))
        for step in self.task.run.track_steps(step_count or self.step_count, title):
            weights, loss = self._minimize_loss(weights, PENALTIES[step])
            score = 0.0
            if val:
                self._set_model_weights(weights)
                logits = self.compute_logits(val.nodes).cpu().numpy()
                metric = objective.compute_curve_metric(logits, val.targets)
                history.curve.append(CurvePoint(step + 1, loss, metric))
                score = objective.compute_validation_score(logits, val.targets)
                score = distributed.broadcast_value(score)
            if score < history.best_score:
                break
            best_weights = weights
            history = history._replace(best_step=step + 1, best_score=score)
        self._set_model_weights(best_weights)
        return history

    def _minimize_loss(self, initial_weights: Tensor, penalty: float) -> tuple[Tensor, float]:
        """Return the weights for the L2 `penalty`, and their mean loss without it."""
        task = self.task
        label_indices = np.arange(len(task.train))
        initial_bias = task.run.to_tensor(task.objective.initial_bias)
        preconditioner = (self._curvatures + penalty).rsqrt()
        parameters = (initial_weights / preconditioner).requires_grad_()
        optimizer = torch.optim.LBFGS(
            [parameters],
            max_iter=ITERATIONS_PER_PENALTY,
            history_size=HISTORY_SIZE,
            line_search_fn="strong_wolfe",
        )

        def compute_losses(weights: Tensor) -> Tensor:
            logits = self._training_features.project(weights[: self._feature_count])
            logits = logits + self._training_statistics @ weights[self._feature_count : -1]
            return task.compute_losses(logits + weights[-1] + initial_bias, label_indices)

        def compute_gradient() -> Tensor:
            optimizer.zero_grad()
            weights = parameters * preconditioner
            loss = compute_losses(weights).sum() + penalty / 2 * weights[:-1].square().sum()
            loss.backward()
            return loss.detach()

        optimizer.step(compute_gradient)
        solution = parameters.detach() * preconditioner
        return solution, compute_losses(solution).mean().item()

    def _set_model_weights(self, weights: Tensor) -> None:
        """Copy `weights` to `model`, with the standardization of the statistics folded in."""
        model = self.model
        initial_bias = self.task.run.to_tensor(self.task.objective.initial_bias)
        model.feature_weight = weights[: self._feature_count]
        model.statistic_weight = weights[self._feature_count : -1] * self._statistic_scales[:, None]
        model.bias = initial_bias + weights[-1] - self._statistic_means @ model.statistic_weight

    def compute_logits(self, rows: Ints) -> Tensor:
        logits = self.model(self.task.stored_features, self._statistics)
        return logits[self.task.run.to_tensor(rows)]

    def compute_serving_outputs(self) -> tuple[ModelOutput, LinearTables]:
        features = self.task.stored_features
        logits = self.model(features, self._statistics)
        projection = features.build_projection_tables(self.model.feature_weight)
        return ModelOutput(logits, logits), LinearTables(projection)
