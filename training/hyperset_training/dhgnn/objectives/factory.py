"""Selecting the objective of a task."""

from hyperset_core.errors import InputError, Option
from hyperset_core.options import Task
from hyperset_core.tasks.base import Targets
from hyperset_training.dhgnn.objectives.base import Objective
from hyperset_training.dhgnn.objectives.multiclass import MulticlassObjective
from hyperset_training.dhgnn.objectives.multilabel import MultilabelObjective
from hyperset_training.dhgnn.objectives.regression import RegressionObjective


def create_objective(
    task: Task | None, targets: Targets, output_count: int, balanced: bool
) -> Objective:
    """Return the objective of `task` for the training `targets`. None means multiclass.

    `balanced` gives each of the `output_count` classes the same total weight.
    """
    check_class_weight(task, balanced)
    if task == Task.MULTILABEL:
        return MultilabelObjective(targets)
    if task == Task.REGRESSION:
        return RegressionObjective(targets)
    return MulticlassObjective(targets, output_count, balanced)


def check_class_weight(task: Task | None, balanced: bool) -> None:
    """Raise `InputError` if `balanced` is true and `task` is not multiclass."""
    if balanced and task not in (None, Task.MULTICLASS):
        raise InputError(
            t"{Option('class_weight', 'balanced')} applies only to the multiclass task, and this "
            t"task is {task}. Use {Option('class_weight', 'none')}."
        )
