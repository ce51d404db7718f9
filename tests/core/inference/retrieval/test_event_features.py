"""Time-decayed suggestion scores, against hand calculations."""

import numpy as np
import pytest

from hyperset_core.data.ragged import Ragged
from hyperset_core.inference.catsetmat.batch import PairBatch
from hyperset_core.inference.retrieval.event_features import (
    MAX_SAMPLED_RECORDS,
    EventRetriever,
    build_event_arrays,
    sample_by_weight,
)
from hyperset_core.inference.retrieval.records import TrainingRecords, build_record_arrays


def score_nodes(events, side, partner_rows, shared_rows=(), **arrays):
    """Return the scores on `side` for `partner_rows`, from `events` of (left rows, right rows)."""
    batch = PairBatch.from_sides(*map(Ragged.from_rows, zip(*events, strict=True)))
    records = TrainingRecords(build_record_arrays(batch))
    arrays |= build_event_arrays(batch.sides, arrays.get("record_ages"))
    if "shared_table" in arrays:
        arrays["shared_rows"] = arrays.pop("shared_table")
    cosines = records.compute_bounded_cosines(1 - side, np.array(partner_rows, int))
    return EventRetriever(records, arrays).score_nodes(side, cosines, np.array(shared_rows, int))


def test_a_record_halves_in_weight_with_each_half_life():
    events = [([0], [1]), ([0], [0]), ([0], [0]), ([1], [0])]
    scores = score_nodes(events, 1, [0], record_ages=np.arange(4, dtype=np.float32))
    neighborhood = scores.neighborhoods[0]
    # The first two half-lives are infinity and a quarter of the 4 records.
    assert neighborhood.total_weights[:2] == pytest.approx([3, 1.75])
    assert neighborhood.target_scores.scores[:, :2].tolist() == [[2, 0.75], [1, 1]]
    assert scores.popularity[1, :2] == pytest.approx([1 / 4, 1 / 1.875])
    assert scores.popular_rows.tolist() == [1, 0]


def test_repeats_of_one_pair_do_not_displace_other_neighbors():
    count = 4 * MAX_SAMPLED_RECORDS
    events = [([0], [0])] * count + [([1], [1])] * count
    [neighborhood, _] = score_nodes(events, 1, [0, 1]).neighborhoods
    expected_score = count * 0.5**1.5  # every cosine is the square root of 0.5
    assert neighborhood.target_scores.scores == pytest.approx(np.full((2, 4), expected_score))


def test_sample_keeps_large_weights_and_preserves_the_total():
    weights = np.array([1.0] * 30 + [60] + [1] * 10)
    indices, scales = sample_by_weight(weights, 10)
    assert indices.tolist() == [4, 14, 24, 30, 35]
    assert (weights[indices] * scales).tolist() == [10, 10, 10, 60, 10]


@pytest.mark.parametrize("side", [0, 1])
def test_shared_ids_retrieve_the_set_that_preceded_the_partner_set(side):
    # The ids a, b, c have the partner-side rows 0, 1, 2 and the target-side rows 2, 0, 1.
    # The events are a -> b, b -> c and c -> a, and the partner set is b.
    order = slice(None, None, 1 if side else -1)
    events = [([row], [row]) for row in range(3)]
    shared_table = np.concatenate([[2, 0, 1], [1, 2, 0]][order])
    scores = score_nodes(events, side, [1], shared_rows=[0], shared_table=shared_table)
    direct, reverse = scores.neighborhoods
    assert direct.target_scores.nodes.tolist() == [1]
    assert reverse.shared_scores.nodes.tolist() == [2]
    assert scores.compute_features(np.arange(3))[:, 0].tolist() == [2, 0, 0]


def test_features_without_neighbors_are_finite_and_have_the_same_width():
    events = [([0], [0]), ([1], [1])]
    features = score_nodes(events, 1, []).compute_features(np.arange(2))
    assert np.isfinite(features).all()
    assert features.shape == score_nodes(events, 1, [0]).compute_features(np.arange(2)).shape
