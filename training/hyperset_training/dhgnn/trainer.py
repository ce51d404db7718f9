"""Training the ensemble members that suit the data, and selecting them on the validation nodes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from hyperset_core.data.ragged import Arrays, Floats
from hyperset_training import distributed
from hyperset_training.dhgnn.calibration import EnsembleCalibration
from hyperset_training.dhgnn.config import ClassifierConfig
from hyperset_training.dhgnn.member_trainers.base import (
    MAX_VALIDATION_NODES,
    BaseMemberTrainer,
    TrainingHistory,
)
from hyperset_training.dhgnn.member_trainers.cluster_pooling import (
    ClusterPoolingTrainer,
    ClusterSource,
)
from hyperset_training.dhgnn.member_trainers.dhgnn import DHGNNTrainer
from hyperset_training.dhgnn.member_trainers.feature_propagation import FeaturePropagationTrainer
from hyperset_training.dhgnn.member_trainers.linear import LinearTrainer, should_train_linear_model
from hyperset_training.dhgnn.member_trainers.sampled_dhgnn import SampledDHGNNTrainer
from hyperset_training.dhgnn.member_trainers.tabular_mlp import TabularMLPTrainer
from hyperset_training.dhgnn.member_trainers.task import TrainingTask
from hyperset_training.dhgnn.models.ensemble import MemberModel, MemberTables
from hyperset_training.dhgnn.objectives.base import Objective
from hyperset_training.dhgnn.serving_tables import flatten_tables
from hyperset_training.dhgnn.splits import LabeledNodes

# The names of the ensemble members, as a bundle's manifest stores them.
TABULAR_MLP = "table"
FEATURE_PROPAGATION = "smoothing"
SAMPLED_DHGNN = "deep"
LINEAR = "linear"
CLUSTER_POOLING = "clusters"
FEATURES_ONLY = "features alone"  # a TabularMLP for new nodes that have no links
PAPER_DHGNN = "paper"

PROPAGATION_BONUS = 4  # in log likelihood, per unit of `ClassifierConfig.consistency`
MIN_MEMBER_GAIN = 1  # the log likelihood that an ensemble member must add to be selected
MAX_SELECTION_NODES = 4 * MAX_VALIDATION_NODES


class FittedMember(NamedTuple):
    model: MemberModel
    history: TrainingHistory
    scheduled_step_count: int
    cost_microseconds: float  # the estimated inference time of one new node
    state: Arrays  # from `BaseMemberTrainer.get_state`


@dataclass
class FittedEnsemble:
    members: dict[str, FittedMember]  # the best of those with a hidden layer first
    tables: Arrays  # the members' serving tables, by their names in a bundle
    logits: Floats  # [stored nodes, members, outputs]
    embeddings: Floats  # [stored nodes, dim], from `primary_member`
    objective: Objective
    calibration: EnsembleCalibration
    out_of_fold_logits: Floats | None  # [training labels, outputs], if a TabularMLP was trained
    tabular_logits: Floats | None  # [stored nodes, outputs], likewise; `ClusterPooling` reads them

    @property
    def primary_member(self) -> FittedMember:
        return next(iter(self.members.values()))

    def fit_calibration(self, holdout: LabeledNodes) -> EnsembleCalibration:
        """Return the calibration of the members on `holdout`. A weight of 0 stays 0."""
        holdout = holdout.take(slice(None, None, len(holdout) // MAX_SELECTION_NODES + 1))
        weights = self.calibration.weights.copy()
        indices = np.flatnonzero(weights)
        calibration = self.objective.fit_calibration(
            self.logits[holdout.nodes][:, indices], holdout.targets, int(weights[indices].argmax())
        )
        weights[indices] = calibration.weights
        return replace(calibration, weights=weights)

    def compute_score(self, val: LabeledNodes) -> float:
        """Return the objective's validation score of the combined logits of `val`."""
        logits = self.calibration.combine_logits(self.logits[val.nodes])
        return self.objective.compute_validation_score(logits, val.targets)


class _MemberResult(NamedTuple):
    """What remains of a trainer, whose inputs take most of the memory on large data."""

    member: FittedMember
    tables: MemberTables
    logits: Floats  # [stored nodes, outputs]
    embeddings: Floats  # [stored nodes, dim]
    out_of_fold_logits: Floats | None


def get_trainer_factories(
    task: TrainingTask,
    config: ClassifierConfig,
    get_cluster_source: Callable[[], ClusterSource] | None = None,
) -> dict[str, Callable[[TrainingTask], BaseMemberTrainer]]:
    """Return a trainer factory for each candidate ensemble member, in training order.

    `get_cluster_source` returns the logits of the trained `TABULAR_MLP`, or trained clusters.
    Without it, `CLUSTER_POOLING` is no candidate.
    """
    if config.published:
        return {PAPER_DHGNN: partial(DHGNNTrainer, config=config)}
    graph = task.graph
    uses_links = graph.has_links and config.layers != 0
    factories: dict[str, Callable[[TrainingTask], BaseMemberTrainer]] = {
        TABULAR_MLP: partial(TabularMLPTrainer, config=config, uses_links=uses_links)
    }
    if config.smoothing:
        factories[FEATURE_PROPAGATION] = partial(FeaturePropagationTrainer, config=config)
    if config.layers:
        factories[SAMPLED_DHGNN] = partial(SampledDHGNNTrainer, config=config)
    factories[LINEAR] = partial(LinearTrainer, config=config, uses_links=uses_links)
    if config.feature_clusters and get_cluster_source:
        factories[CLUSTER_POOLING] = lambda task: ClusterPoolingTrainer(
            task, config, get_cluster_source()
        )
    if uses_links and graph.features.encoder.width:
        factories[FEATURES_ONLY] = partial(TabularMLPTrainer, config=config, uses_links=False)
    return factories


def fit_ensemble(task: TrainingTask, config: ClassifierConfig, val: LabeledNodes) -> FittedEnsemble:
    """Train each candidate member on `task`, and return those that `val` selects, calibrated."""
    # NumPy's BLAS threads would busy-wait, and starve torch's.
    with threadpool_limits(1, "blas"):
        results: dict[str, _MemberResult] = {}
        factories = get_trainer_factories(task, config, lambda: results[TABULAR_MLP].logits)
        for name, create_trainer in factories.items():
            if name == LINEAR and not should_train_linear_model(task):
                continue
            pruning_score = -np.inf
            # On a large graph, pruning saves little: the passes over all nodes cost the most.
            is_large_graph = task.graph.has_links and config.deep_batch_size is not None
            if name == SAMPLED_DHGNN and results and not is_large_graph:
                pruning_score = max(result.member.history.best_score for result in results.values())
            trainer = create_trainer(task)
            history = trainer.fit(f"Training: {name}", val, pruning_score=pruning_score)
            results[name] = _collect_result(name, trainer, history)
            del trainer  # frees its inputs before the next trainer builds its own
        val = val.take(slice(MAX_SELECTION_NODES))
        val_logits = {name: result.logits[val.nodes] for name, result in results.items()}
        selected_names, calibration = distributed.broadcast_value(
            _select_members(val_logits, val, config, task.objective)
        )
    return _assemble_ensemble(results, selected_names, task, calibration)


def refit_ensemble(
    task: TrainingTask, config: ClassifierConfig, original: FittedEnsemble
) -> FittedEnsemble:
    """Train the members of `original` from scratch on `task`, with no validation nodes.

    Each stops at the same fraction of its schedule. The result has the calibration of `original`.
    """

    def get_tabular_logits() -> Floats:
        assert original.tabular_logits is not None
        return original.tabular_logits

    with threadpool_limits(1, "blas"):  # as in `fit_ensemble`
        factories = get_trainer_factories(task, config, get_tabular_logits)
        results = {}
        for name, member in original.members.items():
            trainer = factories[name](task)
            best_step = member.history.best_step
            step_count = best_step * trainer.step_count // member.scheduled_step_count
            history = trainer.fit(f"Refitting: {name}", val=None, step_count=step_count)
            results[name] = _collect_result(name, trainer, history)
            del trainer
    return _assemble_ensemble(results, list(original.members), task, original.calibration)


@torch.no_grad()
def _collect_result(
    name: str, trainer: BaseMemberTrainer, history: TrainingHistory
) -> _MemberResult:
    output, tables = trainer.compute_serving_outputs()
    out_of_fold_logits = None
    if name == TABULAR_MLP and isinstance(trainer, TabularMLPTrainer):
        out_of_fold_logits = trainer.compute_out_of_fold_logits().cpu().numpy()
    return _MemberResult(
        member=FittedMember(
            trainer.model,
            history,
            trainer.step_count,
            trainer.cost_microseconds,
            trainer.get_state(),
        ),
        tables=tables,
        logits=output.logits.cpu().numpy(),
        embeddings=output.embeddings.half().cpu().numpy(),
        out_of_fold_logits=out_of_fold_logits,
    )


def build_table_arrays(member_tables: Iterable[MemberTables], task: TrainingTask) -> Arrays:
    """Return `member_tables` and the label history of `task`, by their names in a bundle."""
    arrays = {
        array_name: np.ascontiguousarray(tensor.detach().cpu().numpy())
        for tables in member_tables
        for array_name, tensor in flatten_tables(tables).items()
    }
    return arrays if task.label_sums is None else arrays | task.label_sums.arrays


def _assemble_ensemble(
    results: dict[str, _MemberResult],
    selected_names: list[str],
    task: TrainingTask,
    calibration: EnsembleCalibration,
) -> FittedEnsemble:
    tables = build_table_arrays((results[name].tables for name in selected_names), task)
    tabular_result = results.get(TABULAR_MLP)
    return FittedEnsemble(
        members={name: results[name].member for name in selected_names},
        tables=tables,
        logits=np.stack([results[name].logits for name in selected_names], 1),
        embeddings=results[selected_names[0]].embeddings,
        objective=task.objective,
        calibration=calibration,
        out_of_fold_logits=None if tabular_result is None else tabular_result.out_of_fold_logits,
        tabular_logits=None if tabular_result is None else tabular_result.logits,
    )


def _select_members(
    val_logits: dict[str, Floats], val: LabeledNodes, config: ClassifierConfig, objective: Objective
) -> tuple[list[str], EnsembleCalibration]:
    """Return the names that remain after backward elimination, best first, and their calibration.

    `val_logits` has each member's [val nodes, outputs]. An eliminated `FEATURES_ONLY` is appended
    with weight 0, because new nodes without links need it.
    """
    individual_losses = {
        name: objective.fit_calibration(logits[:, None], val.targets).loss
        for name, logits in val_logits.items()
    }

    def calibrate_members(names: list[str]) -> EnsembleCalibration:
        logits = np.stack([val_logits[name] for name in names], 1)
        best_name = min(names, key=individual_losses.__getitem__)
        return objective.fit_calibration(logits, val.targets, names.index(best_name))

    if FEATURE_PROPAGATION in individual_losses:
        # It is preferred where labels are scarce, unless the validation nodes show otherwise.
        individual_losses[FEATURE_PROPAGATION] -= PROPAGATION_BONUS * config.consistency
    # The first member gives the embeddings, and the linear model has none.
    selected_names = sorted(val_logits, key=lambda name: (name == LINEAR, individual_losses[name]))
    calibration = calibrate_members(selected_names)
    for name in reversed(selected_names[1:]):
        remaining_names = [other for other in selected_names if other != name]
        reduced_calibration = calibrate_members(remaining_names)
        if reduced_calibration.loss < calibration.loss + MIN_MEMBER_GAIN:
            selected_names = remaining_names
            calibration = reduced_calibration
    if FEATURES_ONLY in val_logits and FEATURES_ONLY not in selected_names:
        selected_names.append(FEATURES_ONLY)
        calibration = replace(calibration, weights=np.append(calibration.weights, 0.0))
    return selected_names, calibration
