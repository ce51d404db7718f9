"""How the predictions of each node task are measured."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from hyperset_core.bundle.manifest import (
    ClassifierMetrics,
    MultilabelFitMetrics,
    NodeFitMetrics,
    RegressionFitMetrics,
)
from hyperset_core.data.ids import format_scalar, normalize_id
from hyperset_core.data.labels import LabelConverter, format_label_list, parse_label_list
from hyperset_core.data.ragged import Floats
from hyperset_core.data.schema import LabelType
from hyperset_core.errors import InputError
from hyperset_core.evaluation.metrics import (
    IMBALANCE_THRESHOLD,
    NodeMetrics,
    NodeOutputs,
    compute_node_metrics,
    compute_node_null_error,
    is_weak,
)
from hyperset_core.evaluation.multilabel_metrics import (
    MultilabelMetrics,
    compute_multilabel_metrics,
    compute_multilabel_null_error,
)
from hyperset_core.evaluation.regression_metrics import (
    RegressionMetrics,
    compute_regression_metrics,
    compute_regression_null_error,
)
from hyperset_core.options import Task
from hyperset_core.tasks.base import Targets

type NodeTaskMetrics = NodeMetrics | MultilabelMetrics | RegressionMetrics


class NodeEvaluator[MetricsT: NodeTaskMetrics](ABC):
    """Computes one task's metrics. Only the multiclass task has a `positive_class`."""

    ranking_metric = "AUC"  # as in the manifest's `Metrics`

    def __init__(self, class_names: Sequence[str], positive_class: str | None) -> None:
        self._class_names = list(class_names)
        self._positive_class = positive_class

    @abstractmethod
    def format_request_label(self, label: Any, field: str) -> str:
        """Return a request's `label` as stored text. An `InputError` names `field`."""

    @abstractmethod
    def convert_labels(
        self, labels: list[str], label_type: LabelType | None
    ) -> tuple[list[str], int]:
        """Return the stored `labels` in the classes' spelling, and how many have an unknown class.

        Raises `InputError` if no class occurs in `labels`.
        """

    def _convert_classes(self, names: set[str], label_type: LabelType | None) -> dict[str, str]:
        """Return the class of each of `names` that has one. Raises `InputError` if none has."""
        converter = LabelConverter(self._class_names, label_type)
        known_classes = set(self._class_names)
        class_by_name = {
            name: class_name
            for name in names
            if (class_name := converter.convert_label(name) or name) in known_classes
        }
        if not class_by_name:
            class_list = ", ".join(self._class_names)[:200]
            raise InputError(f"No label is one of the model's classes: {class_list}.")
        return class_by_name

    @abstractmethod
    def compute_metrics(self, outputs: NodeOutputs, targets: Targets) -> MetricsT:
        """Return the metrics of `outputs` against `targets`."""

    @abstractmethod
    def compute_null_error(self, values: Floats, targets: Targets) -> float:
        """Return the standard deviation of `ranking_metric` over permutations of `targets`."""

    @abstractmethod
    def select_headline_metric(self, targets: Targets) -> str:
        """Return the key in a result's `estimates` by which models are compared on `targets`."""

    @abstractmethod
    def build_fit_metrics(
        self,
        model: MetricsT,
        baselines: dict[str, MetricsT],
        targets: Targets,
        val_targets: Targets,
        **common_fields: Any,
    ) -> NodeFitMetrics:
        """Return a manifest's metrics, from those of `model` and `baselines` against `targets`."""


class MulticlassEvaluator(NodeEvaluator[NodeMetrics]):
    def format_request_label(self, label: Any, field: str) -> str:
        if isinstance(label, list):
            raise InputError(f"{field}: A multiclass model needs one class, got a list.")
        return normalize_id(format_scalar(label))

    def convert_labels(
        self, labels: list[str], label_type: LabelType | None
    ) -> tuple[list[str], int]:
        class_by_name = self._convert_classes(set(labels), label_type)
        unknown_count = sum(label not in class_by_name for label in labels)
        return [class_by_name.get(label, label) for label in labels], unknown_count

    def compute_metrics(self, outputs: NodeOutputs, targets: Targets) -> NodeMetrics:
        return compute_node_metrics(
            outputs.values, targets, self._class_names, self._positive_class
        )

    def compute_null_error(self, values: Floats, targets: Targets) -> float:
        return compute_node_null_error(values, targets)

    def select_headline_metric(self, targets: Targets) -> str:
        class_sizes = np.unique(targets, return_counts=True)[1]
        is_imbalanced = class_sizes.max() >= IMBALANCE_THRESHOLD * len(targets)
        return "AUC" if is_imbalanced and len(class_sizes) > 1 else "accuracy"

    def build_fit_metrics(
        self,
        model: NodeMetrics,
        baselines: dict[str, NodeMetrics],
        targets: Targets,
        val_targets: Targets,
        **common_fields: Any,
    ) -> ClassifierMetrics:
        class_sizes = np.bincount(targets[targets >= 0], minlength=len(self._class_names))
        majority_fraction = float(class_sizes.max() / len(targets))
        val_majority_size = int(np.bincount(val_targets).max())
        baseline_fields: dict[str, Any] = {
            name.replace(" ", "_"): metrics for name, metrics in baselines.items()
        }
        return ClassifierMetrics(
            model=model,
            commonest_class=majority_fraction,
            class_sizes=dict(zip(self._class_names, class_sizes.tolist(), strict=True)),
            weak=is_weak(model, majority_fraction),
            is_validation_imbalanced=val_majority_size >= IMBALANCE_THRESHOLD * len(val_targets),
            **common_fields | baseline_fields,
        )


class MultilabelEvaluator(NodeEvaluator[MultilabelMetrics]):
    def format_request_label(self, label: Any, field: str) -> str:
        if not isinstance(label, list):
            raise InputError(f"{field}: A multilabel model needs a list, got {label!r:.50}.")
        return format_label_list(normalize_id(format_scalar(name)) for name in label)

    def convert_labels(
        self, labels: list[str], label_type: LabelType | None
    ) -> tuple[list[str], int]:
        name_sets = [set(parse_label_list(label)) for label in labels]
        class_by_name = self._convert_classes(set().union(*name_sets), label_type)
        unknown_count = sum(not class_by_name.keys() >= names for names in name_sets)
        converted_labels = [
            format_label_list(class_by_name.get(name, name) for name in names)
            for names in name_sets
        ]
        return converted_labels, unknown_count

    def compute_metrics(self, outputs: NodeOutputs, targets: Targets) -> MultilabelMetrics:
        assert outputs.thresholds is not None
        return compute_multilabel_metrics(
            outputs.values, targets, self._class_names, outputs.thresholds
        )

    def compute_null_error(self, values: Floats, targets: Targets) -> float:
        return compute_multilabel_null_error(values, targets)

    def select_headline_metric(self, targets: Targets) -> str:
        return "mAP"

    def build_fit_metrics(
        self,
        model: MultilabelMetrics,
        baselines: dict[str, MultilabelMetrics],
        targets: Targets,
        val_targets: Targets,
        **common_fields: Any,
    ) -> MultilabelFitMetrics:
        class_sizes = dict(zip(self._class_names, (targets > 0).sum(0).tolist(), strict=True))
        return MultilabelFitMetrics(
            model=model, baselines=baselines, class_sizes=class_sizes, **common_fields
        )


class RegressionEvaluator(NodeEvaluator[RegressionMetrics]):
    ranking_metric = RegressionFitMetrics.ranking_metric

    def format_request_label(self, label: Any, field: str) -> str:
        text = format_scalar(label)
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not abs(value) <= float(np.finfo(np.float32).max):
            raise InputError(
                f"{field}: A regression model needs a finite 32-bit number, got {label!r:.50}."
            )
        return text

    def convert_labels(
        self, labels: list[str], label_type: LabelType | None
    ) -> tuple[list[str], int]:
        return labels, 0

    def compute_metrics(self, outputs: NodeOutputs, targets: Targets) -> RegressionMetrics:
        return compute_regression_metrics(outputs.values, targets)

    def compute_null_error(self, values: Floats, targets: Targets) -> float:
        return compute_regression_null_error(len(targets))

    def select_headline_metric(self, targets: Targets) -> str:
        return "R²"

    def build_fit_metrics(
        self,
        model: RegressionMetrics,
        baselines: dict[str, RegressionMetrics],
        targets: Targets,
        val_targets: Targets,
        **common_fields: Any,
    ) -> RegressionFitMetrics:
        return RegressionFitMetrics(model=model, baselines=baselines, **common_fields)


_EVALUATOR_TYPES: dict[Task, type[NodeEvaluator[Any]]] = {
    Task.MULTICLASS: MulticlassEvaluator,
    Task.MULTILABEL: MultilabelEvaluator,
    Task.REGRESSION: RegressionEvaluator,
}


def create_evaluator(
    task: Task | None, class_names: Sequence[str], positive_class: str | None = None
) -> NodeEvaluator[Any]:
    """Return the evaluator of `task` over `class_names`. A `task` of None means multiclass."""
    return _EVALUATOR_TYPES[task or Task.MULTICLASS](class_names, positive_class)
