"""Ranking the training sets, against Bayes' rule applied to every set's pair score."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from scipy import special

from hyperset_core.data.hypergraph import SIDES
from hyperset_core.inference.catsetmat.matcher import Matcher
from hyperset_core.inference.retrieval import set_prior, set_search
from hyperset_core.options import Device
from tests.core.inference.catsetmat.test_matcher import predict_scores
from tests.core.inference.catsetmat.test_ranker import get_probabilities, rank_sets


@pytest.fixture(scope="module")
def matcher(trained):
    """A matcher with no `rank_weights`, so that its prior is the sets' counts."""
    bundle = trained()[0]
    manifest = bundle.manifest.model_copy(deep=True)
    manifest.calibration.rank_weights = {}
    return Matcher(replace(bundle, manifest=manifest), Device.CPU)


@pytest.fixture(scope="module")
def pairs(dishes):
    return dishes.decode_pairs(dishes.pairs)


@pytest.fixture(params=[6_000, 150], ids=["full pool", "partial pool"])
def shortlist_only(monkeypatch, request):
    monkeypatch.setattr(set_search, "MAX_EXHAUSTIVE_COST", 0)
    monkeypatch.setattr(set_search, "SHORTLIST_COST", 0)
    monkeypatch.setattr(set_search, "POOL_SIZE", request.param)


def compute_expected_probabilities(matcher, pairs, query, other_side):
    """Return the posterior of each distinct set on `other_side` of `pairs`, given `query`."""
    counts = Counter(frozenset(pair[other_side]) for pair in pairs)
    calibration = matcher.manifest.calibration
    known_fraction = calibration.known_shares[SIDES.index(other_side)]
    query_pairs = [query | {other_side: list(members)} for members in counts]
    logits = special.logit(predict_scores(matcher, query_pairs))
    priors = known_fraction * np.array(list(counts.values())) / len(pairs)
    weights = priors * np.exp(calibration.rank_scale * logits)
    return dict(zip(counts, weights / (weights.sum() + 1 - known_fraction), strict=True))


@pytest.mark.parametrize(("side", "other_side"), [("left", "right"), ("right", "left")])
def test_an_exhaustive_search_returns_the_top_sets_by_probability(matcher, pairs, side, other_side):
    for pair in pairs[:5]:
        query = {side: pair[side]}
        expected = compute_expected_probabilities(matcher, pairs, query, other_side)
        response = rank_sets(matcher, query)
        assert response["exhaustive"] is True
        actual = get_probabilities(response)
        assert actual == pytest.approx({nodes: expected[nodes] for nodes in actual}, rel=1e-3)
        top_ten = sorted(expected.values(), reverse=True)[:10]
        assert list(actual.values()) == pytest.approx(top_ten, rel=1e-3)


@pytest.mark.usefixtures("shortlist_only")
@pytest.mark.parametrize("exclude_known", [False, True])
def test_a_probability_is_independent_of_k(matcher, pairs, exclude_known):
    for pair in pairs[:5]:
        request = {"left": pair["left"], "exclude_known": exclude_known}
        full_response = rank_sets(matcher, request | {"k": 10**4})
        assert full_response["exhaustive"] is True
        expected = get_probabilities(full_response)
        assert (frozenset(pair["right"]) not in expected) is exclude_known
        for k in (1, 10, 40):
            response = rank_sets(matcher, request | {"k": k})
            assert response["exhaustive"] is False
            actual = get_probabilities(response)
            assert len(actual) == k
            assert list(actual.values()) == sorted(actual.values(), reverse=True)
            assert actual == pytest.approx({nodes: expected[nodes] for nodes in actual}, rel=1e-4)


@pytest.mark.usefixtures("shortlist_only")
def test_a_shortlist_estimates_the_weight_of_unscored_sets(matcher, pairs, monkeypatch):
    """With 16 shortlisted sets, most of the total weight is in sets that are only sampled."""
    monkeypatch.setattr(set_search, "MIN_ROUND_SIZE", 4)
    monkeypatch.setattr(set_prior, "FREQUENT_SET_COUNT", 1)
    ratios = []
    for pair in pairs[:10]:
        query = {"left": pair["left"]}
        expected = compute_expected_probabilities(matcher, pairs, query, "right")
        response = rank_sets(matcher, query | {"k": 1})
        [(nodes, probability)] = get_probabilities(response).items()
        ratios.append(probability / expected[nodes])
    assert np.mean(ratios) == pytest.approx(1, abs=0.05)
    assert ratios == pytest.approx([1] * 10, abs=0.25)


@pytest.mark.usefixtures("shortlist_only")
def test_a_frequent_set_is_retrieved_despite_a_low_score(matcher, pairs, monkeypatch):
    query = {"left": pairs[0]["left"]}
    probabilities = get_probabilities(rank_sets(matcher, query | {"k": 10**4}))
    top_set, *_, bottom_set = probabilities
    odds_ratio = probabilities[top_set] / probabilities[bottom_set]
    names = matcher.vocabularies["right"].names
    right_sets = [frozenset(names[node] for node in nodes) for nodes in matcher.records.members[1]]
    record_index = right_sets.index(bottom_set)
    set_counts = matcher.arrays["right_set_counts"].astype(float)
    set_counts[matcher.records.set_indices[1][record_index]] *= 2 * odds_ratio
    monkeypatch.setitem(matcher.arrays, "right_set_counts", set_counts)
    assert list(get_probabilities(rank_sets(matcher, query | {"k": 1}))) == [bottom_set]
