"""Scoring of unknown nodes from their ids and features, on synthetic data."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from hyperset.datasets import synthetic_dishes
from hyperset_core.data.hypergraph import Node, NodeHypergraph
from hyperset_core.data.ragged import Ragged
from hyperset_core.errors import InputError
from hyperset_core.features.tfidf import (
    build_trigram_matrix,
    extract_trigram_keys,
    lookup_trigram_indices,
)
from hyperset_core.features.vectors import to_features
from hyperset_core.inference.catsetmat.matcher import Matcher
from hyperset_core.operations import OPERATIONS
from hyperset_core.options import Device, MatchingPreset, Negatives
from hyperset_training.catsetmat.config import build_matcher_config
from hyperset_training.catsetmat.content_encoder import RIDGE_PENALTY
from hyperset_training.catsetmat.content_regression import solve_ridge
from tests.core.inference.catsetmat.test_matcher import POSITIVE_PAIR, predict_scores
from tests.small_configs import make_small_config, train_matcher
from tests.synthetic_graphs import make_pair_graph

TOPICS = "volume", "graph", "colour", "flow"


def make_topic_graph(make_id):
    """Return pairs where n has topic n % 4. On the left, only the unique `make_id(n)` shows it."""
    return make_pair_graph(
        {"left": ["common", make_id(n)], "right": [f"r{n % 4}", f"s{n % 12}"]} for n in range(400)
    )


def make_opaque_id(seed):
    """Return a random hexadecimal id that `seed` determines."""
    return np.random.default_rng(seed).bytes(5).hex()


def make_topical_id(index):
    """Return a unique id that contains the name of topic `index` % 4."""
    return f"{TOPICS[index % 4]} {make_opaque_id(index)}"


def suggest_nodes(matcher, **request):
    return OPERATIONS["suggest_nodes"].execute(matcher, request)["suggestions"]


def train_content_matcher(graph, features=None):
    """Return a matcher with the left `features`, its content sources and its test AUC."""
    fit = train_matcher(graph, features=(features, None))
    return Matcher(fit.bundle, Device.CPU), fit.settings.described_by, fit.metrics.model.auc


def assert_unknown_node_matches_topic_2(matcher, name):
    pairs = [{"left": ["common", name], "right": [f"r{topic}", f"s{topic}"]} for topic in range(4)]
    scores = predict_scores(matcher, pairs)
    assert np.argmax(scores) == 2
    assert scores == pytest.approx([predict_scores(matcher, [pair])[0] for pair in pairs], abs=1e-5)
    assert matcher.predict({"pairs": pairs})[0]["unknown_left"] == [name]
    top_match = OPERATIONS["rank_sets"].execute(matcher, {"left": ["common", name], "k": 1})[
        "matches"
    ][0]
    assert "r2" in top_match["nodes"]
    assert [top_match["score"]] == pytest.approx(
        predict_scores(matcher, [{**pairs[0], "right": top_match["nodes"]}])
    )
    cold_predictions = matcher.predict({"pairs": [{**pair, "left": [name]} for pair in pairs]})
    assert [prediction["basis"] for prediction in cold_predictions] == ["description"] * 4
    assert np.argmax([prediction["score"] for prediction in cold_predictions]) == 2
    assert "basis" not in matcher.predict({"pairs": pairs})[0]
    top_match = OPERATIONS["rank_sets"].execute(matcher, {"left": [name], "k": 1})["matches"][0]
    assert ("r2" in top_match["nodes"], top_match["basis"]) == (True, "description")
    assert suggest_nodes(matcher, left=[name], k=1)[0]["node"] == "r2"
    assert predict_scores(matcher, [{"left": ["common"], "right": ["r2 " + name]}]) == [None]


def test_informative_ids_are_selected():
    matcher, sources, auc = train_content_matcher(make_topic_graph(make_topical_id))
    assert sources == ["ids"]
    assert auc > 0.8
    assert_unknown_node_matches_topic_2(matcher, "Direct Colour Mapping")


def test_features_are_selected_and_opaque_ids_are_not():
    graph = make_topic_graph(make_opaque_id)
    matcher, sources, auc = train_content_matcher(graph)
    assert sources == []
    assert predict_scores(matcher, [{"left": [make_opaque_id(498)], "right": ["r2"]}]) == [None]
    assert auc < 0.65
    nodes = [
        Node(make_opaque_id(n), features=to_features({"v": np.eye(4)[n % 4].tolist()}))
        for n in range(500)
    ]
    feature_graph = NodeHypergraph(nodes, np.empty((0, 2), int), Ragged.from_rows([]), [])
    matcher, sources, auc = train_content_matcher(graph, feature_graph)
    assert "features" in sources
    assert auc > 0.8
    assert_unknown_node_matches_topic_2(matcher, make_opaque_id(498))
    with pytest.raises(InputError, match="left_features: None of its nodes"):
        train_content_matcher(graph, replace(feature_graph, nodes=nodes[400:]))


def test_memorized_opaque_ids_give_an_unknown_id_no_score():
    rng = np.random.default_rng(0)
    graph = make_pair_graph(
        {
            side: [make_opaque_id(first + n % 4 + 4 * k) for k in rng.choice(40, 2, replace=False)]
            for side, first in (("left", 0), ("right", 1_000))
        }
        for n in range(400)
    )
    matcher, _, auc = train_content_matcher(graph)
    assert auc > 0.7
    pairs = [
        {"left": [make_opaque_id(a)], "right": [make_opaque_id(b)]}
        for a, b in ((999, 1_000), (0, 999))
    ]
    assert predict_scores(matcher, pairs) == [None, None]


def test_trigram_matrix_is_tf_idf_over_known_trigrams():
    keys = np.sort(extract_trigram_keys(["ab"]).values)  # " ab" and "ab "
    matrix = build_trigram_matrix(
        lookup_trigram_indices(extract_trigram_keys(["AB", "abc", "z"]), keys),
        np.array([3, 4], np.float32),
    )
    assert matrix.toarray() == pytest.approx(np.array([[0.6, 0.8], [1, 0], [0, 0]]))


def test_ridge_solver_matches_closed_form():
    rng = np.random.default_rng(0)
    blocks = [sparse.random_array((30, 3), density=0.4, format="csr", rng=0), rng.random((30, 2))]
    targets = rng.normal(size=(30, 2))
    inputs = np.hstack([blocks[0].toarray(), blocks[1]])
    expected = np.linalg.solve(inputs.T @ inputs + RIDGE_PENALTY * np.eye(5), inputs.T @ targets)
    assert np.vstack(solve_ridge(blocks, targets)) == pytest.approx(expected, abs=1e-5)


def test_new_sets_training_rejects_sets_of_mixed_topics():
    """Left sets hold one topic's nodes, and are independent of the right set."""
    rng = np.random.default_rng(0)
    records = []
    for n in range(600):
        left = [make_opaque_id(n % 4 + 4 * k) for k in rng.choice(12, 4, replace=False)]
        records.append({"left": left, "right": [make_opaque_id(rng.integers(30))]})
    config = make_small_config(new_sets=True)
    bundle = train_matcher(make_pair_graph(records), config, negatives=Negatives.NEW_SETS).bundle
    sets = [[make_opaque_id(n) for n in members] for members in ((0, 4, 8, 12), (0, 1, 2, 3))]
    pairs = [{"left": left, "right": [make_opaque_id(0)]} for left in sets]
    coherent, mixed = predict_scores(Matcher(bundle, Device.CPU), pairs)
    assert coherent > 0.4 > 0.15 > mixed


@pytest.mark.parametrize(
    ("dish_count", "config", "refit"),
    [
        (2_000, build_matcher_config(MatchingPreset.DEFAULT, new_sets=True), True),
        (1_000, make_small_config(new_sets=True), False),
    ],
    ids=["default", "small"],
)
def test_new_sets_training_rejects_mixed_cuisines(dish_count, config, refit):
    """No training set mixes cuisines."""
    graph = make_pair_graph(synthetic_dishes(dish_count, noise_probability=0))
    fit = train_matcher(graph, config, refit=refit, negatives=Negatives.NEW_SETS)
    mixed_sets = ["basil", "miso", "cumin"], ["basil", "miso", "turmeric"], ["basil", "miso"]
    pairs = [POSITIVE_PAIR, *({**POSITIVE_PAIR, "right": right} for right in mixed_sets)]
    positive_score, *mixed_scores = predict_scores(Matcher(fit.bundle, Device.CPU), pairs)
    assert fit.metrics.model.auc > 0.88
    assert positive_score > 0.7
    assert max(mixed_scores) < 0.2


def test_suggestions_do_not_depend_on_the_order_of_many_unknown_ids():
    matcher, *_ = train_content_matcher(make_topic_graph(make_topical_id))
    names = [f"{TOPICS[n // 12]} {make_opaque_id(1_000 + n)}" for n in range(24)]
    first, second = (
        {entry["node"]: entry["score"] for entry in suggest_nodes(matcher, left=left, k=99)}
        for left in (names, names[::-1])
    )
    assert first
    assert first == pytest.approx(second, abs=1e-4)
