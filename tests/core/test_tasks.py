"""The conversions of each node prediction task, against hand calculations."""

import math

import numpy as np
import pytest

from hyperset_core.data.schema import TableSchema
from hyperset_core.errors import InputError
from hyperset_core.tasks import create_task, fit_task

MULTILABEL = TableSchema(task="multilabel")
REGRESSION = TableSchema(task="regression")


@pytest.mark.parametrize(
    ("schema", "labels", "classes", "dense_targets"),
    [
        (TableSchema(), ["10", "9", "10"], ["9", "10"], [[0, 1], [1, 0], [0, 1]]),
        (MULTILABEL, ['["b", "a"]', "[]", '["b"]'], ["a", "b"], [[1, 1], [0, 0], [0, 1]]),
        (REGRESSION, ["1.5", "-2", "1e3"], ["value"], [[1.5], [-2], [1000]]),
    ],
)
def test_labels_become_targets(schema, labels, classes, dense_targets):
    task = fit_task(schema, labels)
    assert task.classes == classes
    assert task.to_dense_targets(task.encode_labels(labels)).tolist() == dense_targets


def test_labels_that_reach_their_thresholds_are_predicted_by_descending_probability():
    task = create_task(MULTILABEL, "abc", {"thresholds": np.array([0.25, 0.75, 0.5])})
    assert task.decode_output([0.25, 0.7, 0.6])["labels"] == ["c", "a"]
    assert task.has_prediction(task.decode_output([0.1, 0.1, 0.1]))


@pytest.mark.parametrize(
    ("schema", "targets", "outputs", "scores", "last_row"),
    [
        (TableSchema(), [0, 1], [[0.75, 0.25]] * 2, [0.75, 0.25], ("b", "a")),
        (MULTILABEL, [[1, 0], [1, 1]], [[0.75, 0.125]] * 2, [0.75, 0.125], (["a", "b"], ["a"])),
        (REGRESSION, [[14], [8]], [[10, 9, 14]] * 2, [0.1, 0.01], (8, 10)),
    ],
)
def test_audit_arrays_round_trip(schema, targets, outputs, scores, last_row):
    arrays = create_task(schema, "ab").build_audit_arrays(
        np.arange(2), np.array(targets), np.array(outputs)
    )
    assert arrays["audit_scores"] == pytest.approx(scores)
    assert create_task(schema, "ab", arrays).decode_audit_row(1) == last_row


def test_a_label_is_explained_independently_of_the_others():
    task = create_task(MULTILABEL, "ab", {"class_shares": np.array([0.5, 0.2])})
    outputs = np.array([[0.9, 0.8], [0.1, 0.5], [np.nan, np.nan]])
    assert task.select_explained_output(outputs[0], None).label == "a"
    effects = task.compute_effects(outputs, task.select_explained_output(outputs[0], "b"))
    assert effects.effects == pytest.approx([0.3, 0.6])
    assert effects.log_odds == pytest.approx([math.log(4), math.log(16)])
    with pytest.raises(InputError, match="labels are: a, b"):
        task.select_explained_output(outputs[0], "c")


def test_a_value_is_explained_in_its_own_units():
    task = create_task(REGRESSION, ["value"], {"class_shares": np.array([7.0])})
    outputs = np.array([[10, 9, 11], [12, 9, 13], [np.nan] * 3])
    effects = task.compute_effects(outputs, task.select_explained_output(outputs[0], None))
    assert (effects.effects.tolist(), effects.log_odds) == ([-2, 3], None)
