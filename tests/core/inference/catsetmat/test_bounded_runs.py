"""A graph run is bounded by its tokens and members, and splitting it changes no result."""

import numpy as np
import pytest

from hyperset_core.inference.catsetmat import content_tokenizer
from hyperset_core.inference.catsetmat.batch import MAX_RUN_MEMBERS
from hyperset_core.inference.catsetmat.content_tokenizer import MAX_RUN_TOKENS, split_by_token_count
from hyperset_core.inference.catsetmat.matcher import Matcher
from hyperset_core.inference.chunks import run_to_completion
from hyperset_core.inference.session import Session
from hyperset_core.operations import OPERATIONS
from hyperset_core.options import Device
from hyperset_core.vectors.sets import SetEmbedder
from tests.core.inference.catsetmat.test_matcher import predict_scores
from tests.training.catsetmat.test_content_encoder import (
    TOPICS,
    make_opaque_id,
    make_topic_graph,
    train_content_matcher,
)

UNKNOWN_IDS = [f"{'colour ' * 10}{index}" for index in range(400)]
LARGE_REQUESTS = {
    "score": ("score_pairs", {"pairs": [{"left": UNKNOWN_IDS, "right": ["r2"]}]}),
    "explain": ("explain_pair", {"left": UNKNOWN_IDS, "right": ["r2"]}),
    "rank_query": ("rank_sets", {"left": UNKNOWN_IDS}),
    "rank_candidates": ("rank_sets", {"right": ["r2"], "candidates": [UNKNOWN_IDS]}),
    "suggest": ("suggest_nodes", {"left": UNKNOWN_IDS}),
}


@pytest.fixture(scope="module")
def matcher():
    """A model that reads the trigrams of unknown ids."""
    return train_content_matcher(
        make_topic_graph(lambda index: f"{TOPICS[index % 4]} {make_opaque_id(index)}")
    )[0]


@pytest.fixture
def run_inputs(monkeypatch):
    """The inputs of every graph run in the test."""
    recorded_inputs = []
    run_graph = Session._run_graph

    def record_run(session, outputs, inputs):
        recorded_inputs.append(inputs)
        return run_graph(session, outputs, inputs)

    monkeypatch.setattr(Session, "_run_graph", record_run)
    return recorded_inputs


def test_chunks_contain_every_id_once_and_keep_sets_paired(monkeypatch):
    monkeypatch.setattr(
        content_tokenizer, "MAX_RUN_TOKENS", 2 * (content_tokenizer.TOKENS_PER_ID + 1)
    )
    long_id = "x" * 99
    assert list(split_by_token_count([["a", "b", "c"], [], [], [], [], ["d", long_id]])) == [
        ([0, 1], [["a", "b"], []]),
        ([0, 1, 4, 5], [["c"], [], [], ["d"]]),
        ([4, 5], [[], [long_id]]),
    ]


def assert_token_counts_are_bounded(run_inputs):
    token_counts = [len(inputs["tokens"]) for inputs in run_inputs if "tokens" in inputs]
    assert max(token_counts) <= MAX_RUN_TOKENS < sum(token_counts)
    assert sum(token_counts) < 4 * sum(map(len, UNKNOWN_IDS))  # linear, for an explanation too


@pytest.mark.parametrize("case", LARGE_REQUESTS)
def test_operations_run_unknown_ids_in_bounded_chunks(matcher, run_inputs, case):
    operation_name, request = LARGE_REQUESTS[case]
    OPERATIONS[operation_name].execute(matcher, request)
    assert_token_counts_are_bounded(run_inputs)


def test_embedding_runs_unknown_ids_in_bounded_chunks(matcher, run_inputs):
    SetEmbedder(matcher).embed_sets(0, [UNKNOWN_IDS])
    assert_token_counts_are_bounded(run_inputs)


@pytest.mark.parametrize("case", LARGE_REQUESTS)
def test_operations_yield_between_graph_runs(matcher, run_inputs, case):
    operation_name, request = LARGE_REQUESTS[case]
    cumulative_run_counts = [0]
    for _ in OPERATIONS[operation_name].run_in_chunks(matcher, request):
        cumulative_run_counts.append(len(run_inputs))
    cumulative_run_counts.append(len(run_inputs))
    assert len(run_inputs) > 1
    assert np.diff(cumulative_run_counts).max() == 1


def test_chunk_size_does_not_change_content_embeddings(matcher, monkeypatch):
    sets = [UNKNOWN_IDS[:30], ["r2 x"], [], [], ["flow 1", "graph 2"], []]
    expected = run_to_completion(matcher.compute_content_embeddings(sets, all_views=True))
    assert expected[[0, 4]].any((1, 2)).all()
    monkeypatch.setattr(content_tokenizer, "MAX_RUN_TOKENS", 1)
    actual = run_to_completion(matcher.compute_content_embeddings(sets, all_views=True))
    assert actual == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    "left", [["common", "flow a", "colour b", "§"], ["flow a", "§"], ["flow a"]]
)
def test_effect_equals_the_score_decrease_without_that_member(matcher, left):
    pair = {"left": left, "right": ["r3", "s3", "s7 x"]}
    explanation = OPERATIONS["explain_pair"].execute(matcher, pair)
    assert len(explanation["effects"]) == len(left) + 3
    for entry in explanation["effects"]:
        remaining_ids = [name for name in pair[entry["side"]] if name != entry["node"]]
        [score] = predict_scores(matcher, [pair | {entry["side"]: remaining_ids}])
        expected = None if score is None else explanation["score"] - score
        assert entry["effect"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_large_sets_are_embedded_in_bounded_runs(trained, run_inputs, preset):
    matcher = Matcher(trained(preset)[0], Device.CPU)
    names = list(matcher.vocabularies["right"].names)
    sets = [names[index % 7 :] for index in range(150)]
    embedder = SetEmbedder(matcher)
    run_inputs.clear()  # training runs graphs too
    actual = embedder.embed_sets(1, sets)
    member_counts = [len(inputs["members"]) for inputs in run_inputs if "members" in inputs]
    assert max(member_counts) < MAX_RUN_MEMBERS + len(names) < sum(member_counts)
    expected = np.vstack([embedder.embed_sets(1, [members]) for members in sets])
    assert actual == pytest.approx(expected, abs=1e-5)
