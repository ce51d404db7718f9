"""Ranking a request's own candidates, and the calibration of rank probabilities."""

import pytest

from hyperset.datasets import synthetic_dishes
from hyperset_core.inference.catsetmat import ranker
from hyperset_core.inference.catsetmat.matcher import Matcher
from hyperset_core.operations import OPERATIONS
from hyperset_core.options import Device
from tests.core.inference.catsetmat.test_matcher import POSITIVE_PAIR, predict_scores

LEFT_SET = POSITIVE_PAIR["left"]
UNKNOWN_ID = "0193"


@pytest.fixture(scope="module", params=["default", "paper"])
def matcher(trained, request):
    return Matcher(trained(request.param)[0], Device.CPU)


def rank_sets(matcher, request):
    return OPERATIONS["rank_sets"].execute(matcher, request)


def get_probabilities(response):
    """Return each match's probability, by its set of nodes, in rank order."""
    return {frozenset(match["nodes"]): match["probability"] for match in response["matches"]}


@pytest.mark.parametrize(("side", "other_side"), [("left", "right"), ("right", "left")])
def test_candidates_get_pair_scores_and_probabilities_that_sum_to_one(matcher, side, other_side):
    negative_set = {"left": ["tofu", "udon"], "right": ["miso", "wasabi"]}[other_side]
    positive_set = [*POSITIVE_PAIR[other_side], UNKNOWN_ID]
    candidates = [negative_set, [UNKNOWN_ID], positive_set, negative_set[:1]]
    query = {side: POSITIVE_PAIR[side]}
    request = query | {"candidates": candidates}
    response = rank_sets(matcher, request)
    matches = response["matches"]
    assert response["unknown_candidates"] == [UNKNOWN_ID]
    assert response["exhaustive"] is True
    assert all(match["nodes"] == candidates[match["index"]] for match in matches)
    pairs = [query | {other_side: match["nodes"]} for match in matches]
    expected_scores = predict_scores(matcher, pairs)
    assert [match["score"] for match in matches] == pytest.approx(expected_scores, abs=1e-5)
    # The candidate with no score counts as 0.5, which is above the two negative ones.
    assert [match["index"] for match in matches[:2]] == [2, 1]
    assert matches[1]["score"] is None

    probabilities = [match["probability"] for match in matches]
    assert probabilities == sorted(probabilities, reverse=True)
    assert sum(probabilities) == pytest.approx(1)
    assert probabilities[0] > 0.7
    [low_prior_match] = rank_sets(matcher, request | {"k": 1, "prior": 0.01})["matches"]
    assert low_prior_match["probability"] == pytest.approx(probabilities[0])
    assert low_prior_match["score"] < matches[0]["score"]


def test_equal_candidates_have_equal_probabilities(matcher):
    candidates = [POSITIVE_PAIR["right"], POSITIVE_PAIR["right"][::-1]]
    matches = rank_sets(matcher, {"left": LEFT_SET, "candidates": candidates})["matches"]
    assert [match["probability"] for match in matches] == pytest.approx([0.5, 0.5])


def test_exclude_known_removes_training_partners_from_the_candidates(matcher, dishes):
    pair = dishes.decode_pairs(dishes.pairs)[0]
    request = {"left": pair["left"], "exclude_known": True}
    candidates = [pair["right"], [*pair["right"], UNKNOWN_ID]]
    [match] = rank_sets(matcher, request | {"candidates": candidates})["matches"]
    assert match["index"] == 1
    assert match["probability"] == 1
    assert rank_sets(matcher, request | {"candidates": candidates[:1]})["matches"] == []


def test_training_set_probabilities_are_calibrated(matcher):
    all_matches = rank_sets(matcher, {"left": LEFT_SET, "k": 10**4})["matches"]
    assert all_matches[0]["score"] > 0.8
    assert all_matches[0]["probability"] < 0.3
    # The total is below 1 because the partner may not be a training set.
    assert 0.5 < sum(match["probability"] for match in all_matches) < 1
    expected_hit_count = 0
    hit_count = 0
    for pair in synthetic_dishes(100, seed=9):
        for match in rank_sets(matcher, {"left": pair["left"]})["matches"]:
            expected_hit_count += match["probability"]
            if set(match["nodes"]) == set(pair["right"]):
                hit_count += 1
    assert expected_hit_count == pytest.approx(hit_count, abs=15)


def test_pairs_are_built_in_chunks_bounded_by_member_count(matcher, dishes, monkeypatch):
    pairs = dishes.decode_pairs(dishes.pairs)
    request = {"left": pairs[0]["left"], "candidates": [pair["right"] for pair in pairs[:40]]}
    expected = get_probabilities(rank_sets(matcher, request))
    monkeypatch.setattr(ranker, "MAX_CHUNK_MEMBERS", 30)
    monkeypatch.setattr(ranker, "MIN_PAIR_MEMBERS", 1)
    member_counts = []
    compute_logits = matcher.compute_logits

    def record_member_count(batch):
        member_counts.append(len(batch.slice(0, len(batch) - 1).sets.values))
        return compute_logits(batch)

    monkeypatch.setattr(matcher, "compute_logits", record_member_count)
    assert get_probabilities(rank_sets(matcher, request)) == pytest.approx(expected, abs=1e-5)
    assert max(member_counts) < 30  # a chunk's last pair may exceed the limit
