"""Scores of ids that are unlike the training data."""

import numpy as np
import pytest

from hyperset_training.catsetmat import outlier_ids, queries
from hyperset_training.catsetmat.content_encoder import NodeContent
from tests.core.inference.catsetmat.test_matcher import predict_scores
from tests.file_log import TOPICS, make_file_pair
from tests.synthetic_graphs import make_pair_graph


def test_outliers_have_no_score_or_a_low_one(file_matcher):
    assert file_matcher.manifest.settings.cold_sides == ["left", "right"]
    assert file_matcher.manifest.metrics.queries[queries.OUTLIER_IDS].mean_score < 0.35
    known_pair = make_file_pair(0)
    for name in ("banana", "N/A", "unknown", "lorem ipsum"):
        pairs = [
            {"left": [name], "right": [name]},
            {"left": [name], "right": [f"{name}s"]},
            known_pair | {"left": [name]},
            known_pair | {"right": [name]},
        ]
        assert predict_scores(file_matcher, pairs) == [None] * 4
    # These consist of familiar trigrams, so the network scores most of them.
    pairs = [{"left": [name], "right": [name]} for name in TOPICS]
    scores = [score for score in predict_scores(file_matcher, pairs) if score is not None]
    assert len(scores) > 1
    assert np.mean(scores) < 0.55


def test_new_ids_like_the_training_ids_keep_their_scores(file_matcher):
    matches = [make_file_pair(index) for index in range(120, 240)]
    mismatches = [pair | {"right": matches[i - 1]["right"]} for i, pair in enumerate(matches)]
    match_score = np.mean(predict_scores(file_matcher, matches))
    assert match_score > 0.5
    assert match_score > np.mean(predict_scores(file_matcher, mismatches)) + 0.1


def test_the_coverage_threshold_leaves_each_id_out():
    """Of its four trigrams, each id shares " ab" and "abc" with another."""
    names = ["abcd", "abce", "abcf"]
    matrix = NodeContent((names, ["abcd"])).trigram_matrices[0]
    expected = outlier_ids.COVERAGE_MARGIN * 2 / 4
    assert outlier_ids.compute_coverage_threshold(matrix, names) == pytest.approx(expected)


@pytest.mark.parametrize("has_shared_ids", [False, True])
def test_equal_ids_are_negatives_only_where_the_sides_share_none(has_shared_ids):
    records = [make_file_pair(index) for index in range(100)]
    if has_shared_ids:
        records = [pair | {"right": pair["left"] + pair["right"]} for pair in records]
    graph = make_pair_graph(records)
    content = NodeContent(graph.node_names)
    limit = outlier_ids.compute_similarity_limit(content, graph.pairs)
    left, right = outlier_ids.sample_outlier_trigrams(content, limit, 200, np.random.default_rng(0))
    similar_fraction = np.mean(left.multiply(right).sum(1) > 0.9)
    if has_shared_ids:
        assert similar_fraction < 0.02
    else:
        assert similar_fraction > 0.15
