"""The ensemble members' neighbor weights, consistency targets and hyperedge sampling."""

import numpy as np
import pytest
import torch
from scipy import special

from hyperset_core.data.ragged import Ragged
from hyperset_training.dhgnn.member_trainers.clustering import sample_members
from hyperset_training.dhgnn.models.feature_propagation import (
    DYNAMIC_HYPEREDGE_WEIGHT,
    select_nearest_neighbors,
)
from hyperset_training.dhgnn.objectives.multiclass import MulticlassObjective


def test_neighbor_weight_is_zero_at_the_top_k_boundary():
    similarities = torch.tensor([[0.9, 0.5, 0.5, 0.1], [0.2, 0.8, 0.6, 0.5]])
    weights, indices = select_nearest_neighbors(similarities, 2)
    assert indices[1].tolist() == [1, 2]
    margins = np.array([[0.39999, 0], [0.29999, 0.09999]])  # minus the tie tolerance
    expected = DYNAMIC_HYPEREDGE_WEIGHT * margins / [[0.40999], [0.40998]]
    assert weights.numpy() == pytest.approx(expected, abs=1e-6)


def test_similarities_tied_up_to_rounding_get_zero_weight():
    similarities = torch.tensor([[1.0, 1 - 1e-7, 1 - 3e-7], [0.9, 0.6, 0.5]])
    weights, _ = select_nearest_neighbors(similarities, 2)
    expected = [[0, 0], [0.3 * 0.4 / 0.51, 0.3 * 0.1 / 0.51]]
    assert weights.numpy() == pytest.approx(np.array(expected), rel=1e-3)


def test_sharpening_prevents_class_collapse():
    logits = np.column_stack([np.zeros(100), np.linspace(-3, 0, 100)])
    objective = MulticlassObjective(np.array([0, 1]), class_count=2, balanced=False)
    targets = objective.compute_consistency_targets(logits)
    assert special.softmax(3 * logits, 1)[:, 1].mean() < 0.1
    assert 0.3 < targets[:, 1].mean() < 0.4


def test_sample_members_cycles_short_sets_and_truncates_long_ones():
    members = sample_members(Ragged.from_rows([[1, 2], [3, 4, 5, 6], []]), 3, fill_value=9)
    assert members.tolist() == [[1, 2, 1], [3, 4, 5], [9, 9, 9]]
