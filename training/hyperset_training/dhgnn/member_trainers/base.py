"""The interface of an ensemble member's trainer, and the training loop for any of them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import ConstantLR, LRScheduler, OneCycleLR

from hyperset_core.data.ragged import Arrays, Ints
from hyperset_training import distributed
from hyperset_training.dhgnn.config import ClassifierConfig
from hyperset_training.dhgnn.member_trainers.task import TrainingTask
from hyperset_training.dhgnn.models.ensemble import MemberModel, MemberTables
from hyperset_training.dhgnn.models.inputs import ModelOutput
from hyperset_training.dhgnn.splits import LabeledNodes
from hyperset_training.early_stopping import EarlyStopping
from hyperset_training.run import CurvePoint

MAX_VALIDATION_NODES = 8_192  # that select the best step
PRUNING_FRACTION = 0.4  # of its steps, after which a member below `pruning_score` stops

type ScheduledOptimizer = tuple[torch.optim.Optimizer, LRScheduler]


class TrainingHistory(NamedTuple):
    best_step: int
    best_score: float
    curve: list[CurvePoint]


class BaseMemberTrainer(ABC):
    """Builds one ensemble member's `model` for a `task`, and trains it."""

    model: MemberModel
    step_count: int
    cost_microseconds: float  # the estimated inference time of one new node

    def __init__(self, task: TrainingTask, config: ClassifierConfig) -> None:
        self.task = task
        self.config = config

    def get_state(self) -> Arrays:
        """Return what `load_state` needs to repeat the last `compute_serving_outputs`."""
        return {
            name: np.ascontiguousarray(tensor.cpu().numpy())
            for name, tensor in self.model.state_dict().items()
        }

    def load_state(self, state: Arrays) -> None:
        """Replace the weights of `model` by the trained `state`, and select evaluation mode."""
        self.model.to(self.task.run.device).eval()
        # `load_state_dict` needs equal shapes, and a bin count depends on the data.
        for name, tensor in self.model.state_dict(keep_vars=True).items():
            tensor.data = self.task.run.to_tensor(np.array(state[name]))

    @abstractmethod
    def compute_logits(self, rows: Ints) -> Tensor:
        """Return the logits of the stored nodes `rows`, as [rows, outputs]."""

    @abstractmethod
    def compute_serving_outputs(self) -> tuple[ModelOutput, MemberTables]:
        """Return the outputs of all stored nodes, and the tables that new nodes read."""

    @abstractmethod
    def fit(
        self,
        title: str,
        val: LabeledNodes | None,
        step_count: int = 0,
        pruning_score: float = -np.inf,
    ) -> TrainingHistory:
        """Train `model`, and leave it in evaluation mode with the weights of its best step.

        Args:
            title: The label of the progress bar.
            val: The nodes that select the best step. With None, the last step is the best.
            step_count: The steps to run, or 0 for `self.step_count`.
            pruning_score: Training stops early if the best validation score stays below this.
        """


class MemberTrainer(BaseMemberTrainer):
    """Trains its member by gradient descent, which is data-parallel under torchrun."""

    validation_interval: int  # in steps
    warmup_steps: int = 0  # no earlier step is selected as the best

    @abstractmethod
    def create_optimizer(self) -> ScheduledOptimizer:
        """Return the optimizer of `model`, and a scheduler that advances once per step."""

    @abstractmethod
    def iterate_losses(self, step: int, parallel_model: nn.Module) -> Iterator[Tensor]:
        """Yield the loss of each parameter update in `step`.

        Each loss comes from `parallel_model`, which is `model` or its data-parallel wrapper.
        """

    def fit(
        self,
        title: str,
        val: LabeledNodes | None,
        step_count: int = 0,
        pruning_score: float = -np.inf,
    ) -> TrainingHistory:
        run = self.task.run
        objective = self.task.objective
        model = self.model.to(run.device)
        parallel_model = distributed.wrap_data_parallel(model, find_unused_parameters=True)
        optimizer, scheduler = self.create_optimizer()
        early_stopping = EarlyStopping(model, self.step_count)
        curve = []
        scores_by_step: dict[int, float] = {}
        if val:
            val = val.take(slice(MAX_VALIDATION_NODES))
        for step in run.track_steps(step_count or self.step_count, title):
            model.train()
            for loss in self.iterate_losses(step, parallel_model):
                loss.backward()
                nn.utils.clip_grad_norm_(model.parameters(), 1)
                optimizer.step()
                optimizer.zero_grad()
            scheduler.step()
            completed_steps = step + 1
            is_last_step = completed_steps >= self.step_count
            is_validation_step = is_last_step or completed_steps % self.validation_interval == 0
            if not val or not is_validation_step:
                continue
            model.eval()
            with torch.no_grad():
                logits = self.compute_logits(val.nodes).cpu().numpy()
            metric = objective.compute_curve_metric(logits, val.targets)
            curve.append(CurvePoint(completed_steps, loss.item(), metric))
            if completed_steps < self.warmup_steps and not is_last_step:
                continue
            score = objective.compute_validation_score(logits, val.targets)
            scores_by_step[completed_steps] = distributed.broadcast_value(score)
            early_stopping.should_stop(scores_by_step[completed_steps])  # saves the best weights
            can_prune = step >= PRUNING_FRACTION * self.step_count
            if can_prune and max(scores_by_step.values()) < pruning_score:
                break
        early_stopping.restore_best_weights()
        best_step = max(scores_by_step, key=scores_by_step.__getitem__, default=step_count)
        return TrainingHistory(best_step, scores_by_step.get(best_step, 0), curve)


def create_constant_adam(
    model: nn.Module, learning_rate: float, weight_decay: float
) -> ScheduledOptimizer:
    """Return Adam for `model`, with a constant `learning_rate`."""
    optimizer = torch.optim.Adam(
        model.parameters(), learning_rate, weight_decay=weight_decay, fused=True
    )
    return optimizer, ConstantLR(optimizer, 1)


def create_one_cycle_adamw(
    model: nn.Module, max_learning_rate: float, weight_decay: float, step_count: int
) -> ScheduledOptimizer:
    """Return AdamW for `model`, with a one-cycle schedule over `step_count` steps."""
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=weight_decay, fused=True)
    return optimizer, OneCycleLR(optimizer, max_learning_rate, step_count, pct_start=0.13)
