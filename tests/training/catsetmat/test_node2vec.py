from collections import Counter

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from hyperset_core.data.ragged import Ragged
from hyperset_core.options import Device
from hyperset_training.catsetmat.config import Node2VecConfig
from hyperset_training.catsetmat.node2vec import sample_random_walks, train_node2vec
from hyperset_training.run import TrainingRun


def test_walks_follow_second_order_biases():
    sets = Ragged.from_rows([[0, 1, 2], [1, 3], [1, 3], [4]])
    walks = sample_random_walks(
        sets, Node2VecConfig(walks=20_000, length=3), np.random.default_rng(0)
    )
    assert 4 not in walks
    next_counts = Counter(walks[(walks[:, 0] == 0) & (walks[:, 1] == 1), 2].tolist())
    # The return step, a common neighbor, and an outward step on an edge of weight 2.
    weights = np.array([1 / 2, 1, 2 / 0.25])
    fractions = [next_counts[node] / next_counts.total() for node in (0, 2, 3)]
    assert fractions == pytest.approx(weights / weights.sum(), abs=0.01)


def test_nearest_neighbor_is_in_the_same_set():
    sets = Ragged.from_rows([range(start, start + 10) for start in range(0, 200, 10)])
    vectors = F.normalize(
        train_node2vec(sets, Node2VecConfig(), TrainingRun.from_seed(0, Device.CPU), "")
    )
    nearest = (vectors @ vectors.T).fill_diagonal_(-1).argmax(1)
    assert torch.equal(nearest // 10, torch.arange(200) // 10)
