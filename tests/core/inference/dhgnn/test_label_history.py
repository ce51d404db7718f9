"""Recent members and decayed label sums, against hand calculations and a plain loop."""

import numpy as np
import pytest

from hyperset_core.data.ragged import Ragged
from hyperset_core.inference.dhgnn.label_history import (
    HyperedgeQueries,
    LabelHistory,
    MemberQueries,
)
from hyperset_core.inference.dhgnn.timeline import TimedHyperedges

NO_INDICES = np.empty(0, np.int64)


def test_a_window_has_the_latest_strictly_earlier_members():
    time_ranks = np.array([3, 0, 2, 1, 3])
    hyperedges = TimedHyperedges.from_sets(Ragged.from_rows([[1], [0, 1, 2, 3, 4]]), time_ranks)
    links = hyperedges.select_recent_members(np.array([1, 1, 1]), np.array([3, 0, 1]), 2)
    assert links.query_indices.tolist() == [0, 0, 2]
    assert links.rows.tolist() == [3, 2, 1]
    assert links.weights == pytest.approx([0.9 / 1.9 / 3**0.5, 1 / 1.9 / 3**0.5, 1 / 2**0.5])


def test_stored_and_listed_hyperedges_give_the_sums_of_a_plain_loop():
    rng = np.random.default_rng(0)
    time_ranks = rng.integers(12, size=60)
    is_labeled = rng.random(60) < 0.7
    labels = np.column_stack([rng.normal(size=60), np.ones(60)]) * is_labeled[:, None]
    decays = np.array([0.5, 0.9])
    sets = Ragged.from_rows([range(45), [50], range(30, 60)])
    history = LabelHistory.build(labels.astype(np.float32), time_ranks, decays, sets)
    query_ranks = np.tile(np.arange(13), 3)
    hyperedge_rows = np.arange(3).repeat(13)

    expected = np.zeros((39, 2, 2))
    for index, members in enumerate(sets.take(hyperedge_rows)):
        for rank in range(query_ranks[index]):
            rows = [row for row in members if time_ranks[row] == rank and is_labeled[row]]
            if rows:
                expected[index] = decays[:, None] * expected[index] + labels[rows].sum(0)

    stored = HyperedgeQueries(np.arange(39), np.zeros(39, np.int64), hyperedge_rows)
    sums = history.compute_sums(query_ranks, 1, stored, MemberQueries(*[NO_INDICES] * 5))
    assert sums == pytest.approx(expected, abs=1e-5)
    members = sets.take(hyperedge_rows)
    indices = members.segment_ids
    listed = MemberQueries(indices, 0 * indices, indices, members.values, np.ones(len(indices)))
    sums = history.compute_sums(query_ranks, 1, HyperedgeQueries(*[NO_INDICES] * 3), listed)
    assert sums == pytest.approx(expected, abs=1e-5)
