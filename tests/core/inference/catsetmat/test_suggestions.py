"""Suggesting among a request's own candidates, and the calibration of suggestion scores."""

import numpy as np
import pytest

from hyperset.datasets import synthetic_dishes
from hyperset_core.inference.catsetmat.matcher import Matcher
from hyperset_core.operations import OPERATIONS
from hyperset_core.options import Device
from tests.core.inference.catsetmat.test_matcher import POSITIVE_PAIR

LEFT_SET = POSITIVE_PAIR["left"]
UNKNOWN_ID = "0193"


@pytest.fixture(scope="module", params=["default", "paper"])
def matcher(trained, request):
    return Matcher(trained(request.param)[0], Device.CPU)


def suggest_scores(matcher, **request):
    """Return each suggestion's score, by its node, in rank order."""
    response = OPERATIONS["suggest_nodes"].execute(matcher, request)
    return {suggestion["node"]: suggestion["score"] for suggestion in response["suggestions"]}


def test_candidates_and_exclude_filter_nodes_without_changing_scores(matcher):
    all_scores = suggest_scores(matcher, left=LEFT_SET, k=40)
    candidates = ["miso", "basil", UNKNOWN_ID, "dill"]
    request = {"left": LEFT_SET, "candidates": candidates, "exclude": ["dill"]}
    scores = suggest_scores(matcher, **request)
    assert list(scores) == ["basil", "miso"]
    assert scores == pytest.approx({node: all_scores[node] for node in scores}, abs=1e-5)
    response = OPERATIONS["suggest_nodes"].execute(matcher, request)
    assert response["unknown_candidates"] == [UNKNOWN_ID]

    all_nodes = list(all_scores)
    remaining_scores = suggest_scores(matcher, left=LEFT_SET, exclude=all_nodes[:2], k=3)
    assert list(remaining_scores) == all_nodes[2:5]
    assert suggest_scores(matcher, left=LEFT_SET, candidates=[UNKNOWN_ID]) == {}


def test_members_of_the_query_are_not_suggested(matcher):
    scores = suggest_scores(matcher, **POSITIVE_PAIR, side="right", candidates=["basil", "dill"])
    assert list(scores) == ["dill"]


def test_suggestion_scores_are_calibrated(matcher):
    outcomes = [
        (score, node in pair["right"])
        for pair in synthetic_dishes(100, seed=9)
        for node, score in suggest_scores(matcher, left=pair["left"]).items()
    ]
    scores, hits = np.array(outcomes).T
    for bin_mask in (scores > 0.5, scores <= 0.5):
        assert scores[bin_mask].mean() == pytest.approx(hits[bin_mask].mean(), abs=0.08)
    assert hits[scores > 0.5].mean() > 0.6
