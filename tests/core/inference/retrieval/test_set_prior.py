"""Ranking by the counts and recency of training sets."""

import numpy as np
import pytest

from hyperset_core.data.ragged import Ragged
from hyperset_core.inference.catsetmat.batch import PairBatch
from hyperset_core.inference.retrieval import set_history, set_search
from hyperset_core.inference.retrieval.records import TrainingRecords, build_record_arrays
from tests.core.inference.catsetmat.test_ranker import get_probabilities, rank_sets
from tests.file_log import PRIMARY_FRACTION, SOURCE_COUNT, make_file_pair


def test_features_match_a_hand_calculation():
    left = Ragged.from_rows([[0], [0], [1], [0]])
    right = Ragged.from_rows([[0], [1, 2], [0], [1, 2]])
    arrays = build_record_arrays(PairBatch.from_sides(left, right))
    arrays["record_ages"] = np.arange(4, dtype=np.float32)
    arrays |= set_history.build_history_arrays(arrays)
    history = set_history.SetHistory(TrainingRecords(arrays), arrays, 0, np.array([0]), 1)
    features = history.compute_set_features(np.arange(2))
    columns = dict(zip(set_history.SET_FEATURE_NAMES, features.T, strict=True))
    # The long half-life is one record, so the records weigh 1, 1/2, 1/4 and 1/8.
    assert np.exp(columns["frequency_all"]) == pytest.approx([0.5, 0.5])
    assert np.exp(columns["frequency_long"]) == pytest.approx([1.35 / 2.075, 0.725 / 2.075])
    assert np.exp(columns["votes_equal_all"]) == pytest.approx([11, 21], rel=1e-4)
    assert np.exp(columns["votes_equal_long"]) == pytest.approx([11, 7.25], rel=1e-4)
    assert np.exp(columns["set_size"]) == pytest.approx([1, 2])

    candidates = Ragged.from_rows([[1, 2], [0], [1], [0], []])
    sizes = np.array([2, 1, 1, 2, 1])  # the last two have an unknown member
    assert set_history.find_set_indices(arrays, 1, candidates, sizes).tolist() == [1, 0, -1, -1, -1]


def test_a_recent_partner_outranks_a_more_frequent_one(file_matcher):
    top_probabilities = []
    for index in range(10, SOURCE_COUNT):
        frequent, recent = (make_file_pair(index, period)["right"] for period in (1, 2))
        request = {"left": make_file_pair(index)["left"], "k": 1}
        [match] = rank_sets(file_matcher, request)["matches"]
        assert match["nodes"] == recent
        top_probabilities.append(match["probability"])
        candidates = [frequent, [*recent, "new"], recent]
        [match] = rank_sets(file_matcher, request | {"candidates": candidates})["matches"]
        assert match["nodes"] == recent
    # In about a fifth of the held-out events, the primary partner has changed since training.
    assert np.mean(top_probabilities) == pytest.approx(0.8 * PRIMARY_FRACTION, abs=0.2)


def test_a_shortlist_has_the_recent_partner_whatever_k(file_matcher, monkeypatch):
    request = {"left": make_file_pair(15)["left"]}
    expected = get_probabilities(rank_sets(file_matcher, request | {"k": 1}))
    for name in ("MAX_EXHAUSTIVE_COST", "SHORTLIST_COST"):
        monkeypatch.setattr(set_search, name, 0)
    monkeypatch.setattr(set_search, "MIN_ROUND_SIZE", 2)
    pool = np.arange(100, 120)  # as if the index had missed the query's partners
    monkeypatch.setattr(set_search.SetSearch, "_retrieve_pool", lambda *_: (pool, np.zeros(20)))
    response = rank_sets(file_matcher, request | {"k": 1})
    assert response["exhaustive"] is False
    assert get_probabilities(response) == pytest.approx(expected, abs=0.03)
    longer_response = rank_sets(file_matcher, request | {"k": 4})
    assert longer_response["matches"][0] == response["matches"][0]
    probabilities = list(get_probabilities(longer_response).values())
    assert probabilities == sorted(probabilities, reverse=True)
