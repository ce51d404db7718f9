"""Suggestions of a model that was trained on an event log."""

import numpy as np
import pytest
import torch

from hyperset_core.inference.catsetmat.encoding import encode_sets
from hyperset_core.inference.catsetmat.matcher import Matcher
from hyperset_core.inference.chunks import run_to_completion
from hyperset_core.inference.loader import start_predictor
from hyperset_core.operations import OPERATIONS
from hyperset_core.options import Device
from hyperset_training.catsetmat.models.suggestion_ranker import (
    SuggestionRanker,
    SuggestionRankerConfig,
    merge_rankers,
)
from tests.small_configs import make_small_config, train_matcher
from tests.synthetic_graphs import make_pair_graph

EVENT_COUNT = 600
USER_COUNT = 10
ITEM_COUNT = 40


def make_event(index, rng):
    """Return an event with a user, the user's current partner, and an item on both sides.

    A user's partner changes every 400 events, and for each user 40 events later than for the last.
    """
    user = index % USER_COUNT
    item = f"i{rng.integers(ITEM_COUNT)}"
    partner = f"p{(user + (index - 40 * user) // 400) % USER_COUNT}"
    return {"left": [f"u{user}", item], "right": [partner, item, "popular"], "time": index}


@pytest.fixture(scope="module")
def matcher():
    rng = np.random.default_rng(0)
    events = [make_event(index, rng) for index in range(EVENT_COUNT)]
    for event in events[::37]:
        event["right"].append("right-only")
    config = make_small_config("pooled", draws=2, min_steps=20, max_steps=20)
    return Matcher(train_matcher(make_pair_graph(events), config).bundle, Device.CPU)


def suggest_scores(matcher, **request):
    """Return each suggestion's score, by its node, in rank order."""
    response = OPERATIONS["suggest_nodes"].execute(matcher, request)
    return {suggestion["node"]: suggestion["score"] for suggestion in response["suggestions"]}


def test_suggestions_use_recency_and_shared_ids(matcher):
    # Their current partners have 16 and 12 events, and their previous ones have 40.
    for user in (1, 2):
        scores = suggest_scores(matcher, left=[f"u{user}", f"i{user}"], k=3)
        assert set(scores) == {f"p{user + 1}", f"i{user}", "popular"}


def test_an_id_that_is_known_only_on_the_target_side_counts_as_shared(matcher):
    left = ["u0", "i3", "right-only"]
    batch, unknown_ids = run_to_completion(encode_sets(matcher, [left, []]))
    assert unknown_ids == [["right-only"], []]
    query = run_to_completion(matcher._build_candidate_query(batch, unknown_ids, 1))
    names = matcher.vocabularies["right"].names
    assert {names[row] for row in query.shared_rows} == {"i3", "right-only"}


def test_bundle_with_shared_ids_passes_the_checks_of_an_import(matcher):
    assert (matcher.arrays["shared_rows"] == -1).any()
    imported = start_predictor(matcher.bundle, Device.CPU, is_trusted=False)
    assert suggest_scores(imported, left=["u1", "i3"]) == suggest_scores(matcher, left=["u1", "i3"])


def test_candidates_do_not_change_scores(matcher):
    scores = suggest_scores(matcher, left=["u1", "i3"], k=2)
    node = list(scores)[1]
    filtered_scores = suggest_scores(matcher, left=["u1", "i3"], candidates=[node])
    assert filtered_scores == pytest.approx({node: scores[node]}, abs=1e-5)


def test_a_query_with_no_known_node_gets_popular_nodes(matcher):
    scores = suggest_scores(matcher, left=["?"], k=60)
    assert next(iter(scores)) == "popular"
    assert scores["popular"] > 0.8  # it is in every event
    assert sum(scores.values()) == pytest.approx(3, rel=0.2)  # the size of a right set


def test_supporting_records_are_distinct_pairs(matcher):
    request = {"left": ["u1"], "right": ["popular"]}
    support = OPERATIONS["explain_pair"].execute(matcher, request)["support"]
    assert len({(*record["left"], *record["right"]) for record in support}) == 5


def test_merged_ranker_returns_the_mean_of_the_logits():
    torch.manual_seed(0)
    features = torch.randn(7, 5)
    rankers = [SuggestionRanker(features.mean(0), SuggestionRankerConfig()) for _ in range(3)]
    expected_logits = torch.stack([ranker(features) for ranker in rankers]).mean(0)
    torch.testing.assert_close(merge_rankers(rankers)(features), expected_logits)
