"""The node prediction tasks: how labels become targets, and graph outputs become predictions."""

from collections.abc import Iterable, Sequence

from hyperset_core.data.ragged import Arrays
from hyperset_core.data.schema import TableSchema
from hyperset_core.options import Task
from hyperset_core.tasks.base import NodeTask
from hyperset_core.tasks.multiclass import MulticlassTask
from hyperset_core.tasks.multilabel import MultilabelTask
from hyperset_core.tasks.regression import RegressionTask

__all__ = ["NodeTask", "create_task", "fit_task"]

_TASK_TYPES: dict[Task, type[NodeTask]] = {
    Task.MULTICLASS: MulticlassTask,
    Task.MULTILABEL: MultilabelTask,
    Task.REGRESSION: RegressionTask,
}


def create_task(
    schema: TableSchema, classes: Sequence[str], arrays: Arrays | None = None
) -> NodeTask:
    """Return the task of `schema` over `classes`. `arrays` are those of a bundle, if any."""
    return _TASK_TYPES[schema.task or Task.MULTICLASS](classes, arrays or {})


def fit_task(schema: TableSchema, labels: Iterable[str]) -> NodeTask:
    """Return the task of `schema`, with the classes that occur in the stored `labels`."""
    return create_task(schema, _TASK_TYPES[schema.task or Task.MULTICLASS].list_classes(labels))
