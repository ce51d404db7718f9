"""Training on labeled non-matches and on weighted pairs."""

from types import SimpleNamespace

import numpy as np
import pytest

from hyperset_core.evaluation.negatives import NegativeSampler, split_non_matches
from hyperset_core.inference.catsetmat.matcher import Matcher
from hyperset_core.options import Device
from hyperset_training.catsetmat.calibration import compute_probabilities, fit_platt_scaling
from hyperset_training.catsetmat.content_encoder import NodeContent
from hyperset_training.catsetmat.pair_feature_trainer import PairFeatureTrainer
from hyperset_training.catsetmat.queries import QuerySampler
from hyperset_training.run import TrainingRun
from tests.core.inference.catsetmat.test_matcher import predict_scores
from tests.small_configs import make_small_config, train_matcher
from tests.synthetic_graphs import make_pair_graph
from tests.training.catsetmat.test_content_encoder import make_opaque_id


def test_non_match_is_anchored_by_shared_set_or_by_time():
    rows = [("a", "x", 1), ("b", "y", 1), ("c", "z", 1), ("b", "p", 0), ("q", "z", 0)]
    graph = make_pair_graph(
        {"left": [left], "right": [right], "label": label} for left, right, label in rows
    )
    rng = np.random.default_rng(0)
    positive_graph, non_matches = split_non_matches(graph, rng)
    assert (len(positive_graph.pairs), non_matches.anchors.tolist()) == (3, [1, 2])
    _, timed_non_matches = split_non_matches(graph, rng, np.array([30, 10, 20, 99, 5]))
    assert timed_non_matches.anchors.tolist() == [0, 1]
    examples = NegativeSampler(positive_graph.pairs, rng, non_matches=non_matches).sample_examples(
        np.array([0, 1])
    )
    assert (examples.non_match_count, examples.labels.sum()) == (1, 2)
    assert graph.decode_pairs(examples.pairs)[-1] == {"left": ["b"], "right": ["p"]}


def test_non_matches_score_low_and_add_no_known_nodes():
    """Left members of topic t match right ones of t, and are labeled 0 with those of t + 1."""
    rng = np.random.default_rng(0)
    records = []
    for n in range(600):
        topic = n % 4
        label = n % 3 > 0
        right_topic = topic if label else (topic + 1) % 4
        left, right = (rng.choice(10, 3, replace=False) for _ in range(2))
        right_ids = [f"r{right_topic}.{k}" for k in right]
        if not label:
            right_ids.append("never")
        records.append(
            {"left": [f"l{topic}.{k}" for k in left], "right": right_ids, "label": label}
        )
    fit = train_matcher(make_pair_graph(records), make_small_config("pooled"))
    assert fit.metrics.test_pairs == 40
    assert 10 < fit.metrics.test_non_matches < 35
    matcher = Matcher(fit.bundle, Device.CPU)
    predictions = matcher.predict({"pairs": records})
    scores = np.array([prediction["score"] for prediction in predictions])
    labels = np.array([record["label"] for record in records])
    assert scores[~labels].max() < 0.5 < scores[labels].mean()
    assert predictions[0]["unknown_right"] == ["never"]
    assert all(prediction["in_training"] for prediction in predictions)
    modified_pair = {**records[0], "right": [*records[0]["right"][:-1], "other"]}
    assert not matcher.predict({"pairs": [modified_pair]})[0]["in_training"]


TOPIC_COUNT = 8
# Each left topic is paired equally often with the same right topic and with the next one.
TOPIC_PAIRS = [
    (topic, (topic + shift) % TOPIC_COUNT) for shift in (0, 1) for topic in range(TOPIC_COUNT)
] * 50


def fit_topic_scorer(records, seed, **options):
    """Train on `records` of (left topic, right topic, fields), with 4 of a topic's 10 nodes a set.

    Returns a function from a left and a right topic to the mean score of new pairs of them.
    """
    rng = np.random.default_rng(seed)

    def sample_pair(*topics):
        return {
            side: [make_opaque_id(100 * topic + k) for k in rng.choice(10, 4, replace=False)]
            for side, topic in zip(("left", "right"), topics, strict=True)
        }

    def score_topics(*topics):
        return np.mean(predict_scores(matcher, [sample_pair(*topics) for _ in range(50)]))

    graph = make_pair_graph(sample_pair(left, right) | fields for left, right, fields in records)
    matcher = Matcher(train_matcher(graph, seed=seed, **options).bundle, Device.CPU)
    return score_topics


@pytest.mark.parametrize("seed", [0, 1])
def test_topic_pairs_with_higher_weights_score_higher(seed):
    """Both types of pair are equally frequent in every split, and differ only in weight.

    A calibration that ignored the weights would give both types the same high score.
    """
    records = [
        (left, right, {"weight": 1 if left == right else 0.05}) for left, right in TOPIC_PAIRS
    ]
    score_topics = fit_topic_scorer(records, seed, refit=False)
    margins = [
        score_topics(topic, topic) - score_topics(topic, (topic + 1) % TOPIC_COUNT)
        for topic in range(TOPIC_COUNT)
    ]
    assert min(margins) > 0.25


@pytest.mark.parametrize("seed", [0, 1])
def test_the_heaviest_training_pairs_score_as_matches(seed):
    """Members seldom recur, so few held-out pairs have members that co-occur in the tables."""
    rng = np.random.default_rng(seed)

    def draw_set(topic):
        indices = rng.choice(150, rng.integers(1, 5), replace=False)
        return [f"{make_opaque_id(topic)} {index}" for index in indices]

    weights = rng.choice([0.01, 1, 2, 50], 500)
    graph = make_pair_graph(
        {"left": draw_set(index % 10), "right": draw_set(index % 10), "weight": weight}
        for index, weight in enumerate(weights.tolist())
    )
    run = TrainingRun.from_seed(seed, Device.CPU)
    sampler = NegativeSampler(graph.pairs, run.rng)
    content = NodeContent(graph.node_names)
    trainer = PairFeatureTrainer(sampler, content, make_small_config(), run, weights=graph.weights)
    fitted, validation, *_ = trainer.fit(run.rng.permutation(len(weights)))
    scores = compute_probabilities(
        fitted.compute_logits(graph.pairs), fit_platt_scaling(*validation)
    )
    assert np.quantile(scores[weights == 50], 0.1) > 0.8
    assert np.median(scores[weights == 50]) > np.median(scores[weights < 50]) > 0.5


def sample_repeats(weights):
    """Return the positive and negative pairs drawn from tables that hold pairs 0 to 299 of 400."""
    graph = make_pair_graph({"left": [f"l{n}"], "right": [f"r{n}"]} for n in range(400))
    rng = np.random.default_rng(0)
    fitted = SimpleNamespace(pair_indices=np.arange(300), build_batch=lambda pairs: pairs)
    query_sampler = QuerySampler(NegativeSampler(graph.pairs, rng), weights, rng)
    positives = []
    negatives = []
    for _, pairs, labels, _ in query_sampler.sample_repeats(fitted, 1_000, 2):
        for pair, label in zip(graph.decode_pairs(pairs), labels, strict=True):
            indices = int(pair["left"][0][1:]), int(pair["right"][0][1:])
            (positives if label else negatives).append(indices)
    return positives, negatives


def test_repeats_are_drawn_from_weight_above_the_mean():
    assert sample_repeats(np.ones(400)) == ([], [])
    positives, negatives = sample_repeats(np.tile([2.5, 0.5, 0.5, 0.5], 100))
    assert len(positives) == 45  # 0.12 * 1,000 pairs * a mean excess weight of 1.5 / 4
    assert all(left == right < 300 and left % 4 == 0 for left, right in positives)
    assert len(negatives) == 90
    assert all(left != right for left, right in negatives)


@pytest.mark.parametrize("seed", [0, 1])
def test_non_matches_lower_the_scores_of_similar_pairs(seed):
    matches = [(left, right, {"label": 1}) for left, right in TOPIC_PAIRS]
    non_matches = [(0, 1, {"label": 0})] * 400
    score_before = fit_topic_scorer(matches, seed)
    score_after = fit_topic_scorer(matches + non_matches, seed)
    assert abs(score_before(0, 0) - score_before(0, 1)) < 0.08
    assert score_after(0, 0) - score_after(0, 1) > 0.25
