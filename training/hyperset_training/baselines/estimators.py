"""The linear models and boosted trees of each node task, from scikit-learn.

Each takes a feature matrix of `BaselineData`, and returns logits as [output nodes, outputs], in the
units of its objective.
"""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge

from hyperset_core.data.ragged import Floats
from hyperset_core.options import Task
from hyperset_training.baselines.node_data import BaselineData, FeatureMatrix

LOGISTIC_PENALTIES = 1, 0.1, 0.01
RIDGE_PENALTIES = 1_000, 100, 10, 1, 0.1
TREE_BUDGET = 600  # boosting iterations, divided among the outputs
MIN_BOOSTING_ITERATIONS = 50
MAX_MULTICLASS_TREE_CELLS = 100_000  # training nodes times classes
MAX_MULTILABEL_CELLS = 400_000  # training nodes times labels
MIN_MULTILABEL_NODES = 2_000


class TaskEstimators(ABC):
    """Fits the estimators of one task to `data`."""

    linear_name: ClassVar[str] = "logistic regression"
    max_tree_outputs: ClassVar[int] = 10

    def __init__(self, data: BaselineData) -> None:
        self._data = data
        self._train_count = len(data.train)

    def build_linear_features(self) -> FeatureMatrix:
        """Return the features of the linear baseline."""
        return self._data.build_linear_features()

    @abstractmethod
    def fit_linear_models(self, features: FeatureMatrix) -> list[Floats]:
        """Return the logits of a linear model of `features`, for each L2 penalty."""

    @abstractmethod
    def fit_boosted_trees(self, features: Floats) -> Floats:
        """Return the logits of trees on `features`, stopped early on the validation nodes."""

    def _get_tree_parameters(self) -> dict[str, Any]:
        tree_count = max(1, self._data.objective.output_count - 1)
        return {
            "learning_rate": 0.06,
            "max_iter": TREE_BUDGET // tree_count + MIN_BOOSTING_ITERATIONS,
            "min_samples_leaf": min(20, self._train_count // 10 + 1),
            "max_bins": 255 if tree_count == 1 else 63,
            "early_stopping": True,
            "random_state": 0,
        }


class MulticlassEstimators(TaskEstimators):
    @property
    def _sample_weights(self) -> Floats | None:
        """The objective's weights, or None if all are about 1, for which fitting is faster."""
        weights = self._data.objective.compute_sample_weights(self._data.train.targets)
        return None if np.allclose(weights, 1, atol=0.05) else weights

    def fit_linear_models(self, features: FeatureMatrix) -> list[Floats]:
        model = LogisticRegression(warm_start=True)
        candidate_logits = []
        for penalty in LOGISTIC_PENALTIES:
            model.set_params(alpha=penalty)
            model.fit(features[: self._train_count], self._data.train.targets, self._sample_weights)
            candidate_logits.append(self._predict_logits(model, features))
        return candidate_logits

    def fit_boosted_trees(self, features: Floats) -> Floats:
        max_count = MAX_MULTICLASS_TREE_CELLS // self._data.objective.output_count
        train, val = self._data.train.take(slice(max_count)), self._data.val
        weights = self._sample_weights
        known_class_mask = np.isin(val.targets, train.targets)
        model = HistGradientBoostingClassifier(**self._get_tree_parameters()).fit(
            features[: len(train)],
            train.targets,
            None if weights is None else weights[:max_count],
            X_val=features[self._train_count :][: len(val)][known_class_mask],
            y_val=val.targets[known_class_mask],
            sample_weight_val=self._data.objective.compute_sample_weights(val.targets)[
                known_class_mask
            ],
        )
        return self._predict_logits(model, features)

    def _predict_logits(self, model: Any, features: FeatureMatrix) -> Floats:
        """Return `model`'s log probabilities, including classes that it did not train on."""
        probabilities = np.zeros((len(self._data.output_nodes), self._data.objective.output_count))
        probabilities[:, model.classes_] = model.predict_proba(features[self._train_count :])
        return np.log(probabilities + 1e-12)


class MultilabelEstimators(TaskEstimators):
    """One binary model per label. A label that is constant in training gets its prior."""

    max_tree_outputs = 30

    def __init__(self, data: BaselineData) -> None:
        super().__init__(data)
        max_count = max(MIN_MULTILABEL_NODES, MAX_MULTILABEL_CELLS // data.objective.output_count)
        self._label_mask = data.train.targets[:max_count] > 0
        self._varying_indices = np.flatnonzero(self._label_mask.any(0) & ~self._label_mask.all(0))

    def build_linear_features(self) -> FeatureMatrix:
        has_many_labels = self._data.objective.output_count > 2 * self.max_tree_outputs
        if has_many_labels and self._data.graph.has_sufficient_features:
            return self._data.projected_features
        return super().build_linear_features()

    def fit_linear_models(self, features: FeatureMatrix) -> list[Floats]:
        train_features = features[: len(self._label_mask)]
        output_features = features[self._train_count :]
        candidate_logits = [build_prior_logits(self._data) for _ in LOGISTIC_PENALTIES]
        for index in self._varying_indices:
            model = LogisticRegression(warm_start=True)
            for penalty, logits in zip(LOGISTIC_PENALTIES, candidate_logits, strict=True):
                model.set_params(alpha=penalty).fit(train_features, self._label_mask[:, index])
                logits[:, index] = model.decision_function(output_features)
        return candidate_logits

    def fit_boosted_trees(self, features: Floats) -> Floats:
        val = self._data.val
        output_features = features[self._train_count :]
        # Smaller trees and fewer bins, as the features are binned again for each label.
        parameters = {"learning_rate": 0.1, "max_leaf_nodes": 8, "max_bins": 31}
        logits = build_prior_logits(self._data)
        for index in self._varying_indices:
            model = HistGradientBoostingClassifier(**self._get_tree_parameters() | parameters).fit(
                features[: len(self._label_mask)],
                self._label_mask[:, index],
                X_val=output_features[: len(val)],
                y_val=val.targets[:, index] > 0,
            )
            logits[:, index] = model.decision_function(output_features)
        return logits


class RegressionEstimators(TaskEstimators):
    linear_name = "ridge regression"

    def fit_linear_models(self, features: FeatureMatrix) -> list[Floats]:
        values = self._data.objective.encode_labels(self._data.train.targets)[:, 0]
        models = (
            Ridge(penalty).fit(features[: self._train_count], values) for penalty in RIDGE_PENALTIES
        )
        return [model.predict(features[self._train_count :])[:, None] for model in models]

    def fit_boosted_trees(self, features: Floats) -> Floats:
        data = self._data
        output_features = features[self._train_count :]
        model = HistGradientBoostingRegressor(**self._get_tree_parameters()).fit(
            features[: self._train_count],
            data.objective.encode_labels(data.train.targets)[:, 0],
            X_val=output_features[: len(data.val)],
            y_val=data.objective.encode_labels(data.val.targets)[:, 0],
        )
        return model.predict(output_features)[:, None]


def build_prior_logits(data: BaselineData) -> Floats:
    """Return logits that predict the training labels' mean for every output node of `data`."""
    return np.tile(data.objective.initial_bias, (len(data.output_nodes), 1))


ESTIMATOR_TYPES: dict[Task, type[TaskEstimators]] = {
    Task.MULTICLASS: MulticlassEstimators,
    Task.MULTILABEL: MultilabelEstimators,
    Task.REGRESSION: RegressionEstimators,
}
