"""Refitting a set matcher's tables on the current events."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest

from hyperset_core.bundle.cache import fetch_bundle
from hyperset_core.bundle.format import PORTABLE_GRAPH_NAME
from hyperset_core.bundle.portable import write_portable_model
from hyperset_core.data.hypergraph import SIDES, Node, NodeHypergraph
from hyperset_core.data.ragged import Ragged
from hyperset_core.errors import InputError
from hyperset_core.features.tfidf import extract_trigram_keys
from hyperset_core.features.vectors import to_features
from hyperset_core.inference.audit import iterate_audit_examples
from hyperset_core.inference.loader import start_predictor
from hyperset_core.inference.sentences import SentenceEncoder
from hyperset_core.inference.vocabulary import StringTable
from hyperset_core.operations import OPERATIONS
from hyperset_core.options import Device
from hyperset_core.store.database import Database
from hyperset_core.store.models import read_model_states
from hyperset_core.store.pairs import load_pairs
from hyperset_training.catsetmat.refresh import refresh_matcher
from hyperset_training.run import TrainingRun
from tests.core.inference.catsetmat.test_matcher import predict_scores
from tests.end_to_end.test_released import restore_released_store
from tests.file_log import make_file_events, make_file_pair
from tests.small_configs import make_small_config, train_matcher
from tests.synthetic_graphs import make_pair_graph
from tests.training.catsetmat.test_content_encoder import make_opaque_id, make_topic_graph

NEW_PAIR = {"left": ["src/qzjx.py"], "right": ["test_wvyk.c"]}


def refresh_and_load(bundle, graph, features=(None, None)):
    """Return the validated predictor of the refreshed `bundle`, and the notes of the run."""
    run = TrainingRun.from_seed(0, Device.CPU)
    refreshed = refresh_matcher(bundle, graph, run, features)
    return start_predictor(refreshed, Device.CPU, is_trusted=False), run.notes


def collect_audit_scores(matcher):
    """Return the audit score of each pair of `matcher`, by its sorted left and right ids."""
    return {
        tuple(tuple(sorted(example[side])) for side in SIDES): example["score"]
        for example in iterate_audit_examples(matcher)
    }


@pytest.fixture(scope="module")
def grown_graph():
    new_events = [NEW_PAIR | {"time": 2_000 + index} for index in range(10)]
    return make_pair_graph(make_file_events() + new_events)


@pytest.fixture(scope="module")
def refreshed(file_matcher, grown_graph):
    return refresh_and_load(file_matcher.bundle, grown_graph)[0]


def test_only_the_tables_and_the_latest_time_change(file_matcher, refreshed):
    old, new = file_matcher.bundle, refreshed.bundle
    assert new.graph == old.graph
    assert [name for name in old.graphs if old.graphs[name] != new.graphs[name]] == [
        PORTABLE_GRAPH_NAME
    ]
    assert {name: array.dtype for name, array in new.arrays.items()} == {
        name: array.dtype for name, array in old.arrays.items()
    }
    expected_manifest = old.manifest.model_copy(deep=True)
    expected_manifest.settings.latest_time = 2_009
    assert new.manifest == expected_manifest != old.manifest


def test_new_events_change_predictions(refreshed):
    [prediction] = refreshed.predict({"pairs": [NEW_PAIR]})
    assert prediction["in_training"]
    assert prediction["score"] > 0.8
    query = {"left": NEW_PAIR["left"], "k": 1}
    [suggestion] = OPERATIONS["suggest_nodes"].execute(refreshed, query)["suggestions"]
    [match] = OPERATIONS["rank_sets"].execute(refreshed, query)["matches"]
    assert [suggestion["node"]] == match["nodes"] == NEW_PAIR["right"]


def test_surviving_pairs_keep_their_audit_scores(file_matcher, refreshed):
    new_key = tuple(tuple(NEW_PAIR[side]) for side in SIDES)
    assert collect_audit_scores(refreshed) == collect_audit_scores(file_matcher) | {new_key: None}


def test_portable_graph_reads_the_new_tables(refreshed, tmp_path):
    pairs = [NEW_PAIR, make_file_pair(0), NEW_PAIR | {"left": make_file_pair(1)["left"]}]
    inputs = {}
    for side in SIDES:
        vocabulary = refreshed.vocabularies[side]
        inputs[side] = np.array([vocabulary.find_row(pair[side][0]) for pair in pairs])
        inputs[f"{side}_offsets"] = np.arange(len(pairs) + 1)
    write_portable_model(refreshed.bundle, tmp_path)
    [scores] = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, inputs)
    assert scores == pytest.approx(predict_scores(refreshed, pairs), abs=1e-4)


def test_no_array_keeps_a_deleted_id(file_matcher, refreshed, grown_graph):
    graph = grown_graph.take(np.arange(len(grown_graph.pairs) - 10))  # which keeps `node_names`
    matcher, _ = refresh_and_load(refreshed.bundle, graph)
    trigram_key = extract_trigram_keys(["qzjx"]).values[1]
    for bundle, is_expected in ((refreshed.bundle, True), (matcher.bundle, False)):
        assert any(b"qzjx" in array.tobytes() for array in bundle.arrays.values()) == is_expected
        assert (trigram_key in bundle.arrays["trigrams"]) == is_expected
    assert collect_audit_scores(matcher) == collect_audit_scores(file_matcher)


def test_untimed_events_and_first_non_matches_are_reported(file_matcher):
    non_match = {"left": make_file_pair(0)["left"], "right": make_file_pair(1)["right"]}
    events = [
        make_file_pair(0) | {"id": "a", "time": 1, "label": 1},
        make_file_pair(1) | {"id": "b", "time": 2, "label": 1},
        make_file_pair(2) | {"id": "c", "label": 1},
        make_file_pair(3) | {"id": "d", "time": 3, "label": 1},
        non_match | {"id": "e", "time": 3, "label": 0},
    ]
    matcher, notes = refresh_and_load(file_matcher.bundle, make_pair_graph(events))
    ages = dict(zip(matcher.record_ids, matcher.arrays["record_ages"].tolist(), strict=True))
    assert ages == {"a": 3, "b": 1, "c": 1, "d": 0}
    assert matcher.predict({"pairs": [non_match]})[0]["in_training"]
    assert "1 of the pairs have no valid time" in notes[0]
    assert "trained with no non-matches" in notes[1]


def test_released_bundle_encodes_each_text_once(local, tmp_path, monkeypatch):
    restore_released_store(local, "acc40d1")
    database = Database(local)
    database.upgrade()
    graph, _ = load_pairs(database, "topics")
    bundle = fetch_bundle(database, tmp_path, read_model_states(database)["topics"].get_version())
    database.engine.dispose()
    released = start_predictor(bundle, Device.CPU)
    matcher, _ = refresh_and_load(bundle, graph)
    assert matcher.arrays.keys() ^ bundle.arrays.keys() == {
        "audit_rows",
        "sentence_cache_digests",
        "sentence_cache_embeddings",
    }
    assert collect_audit_scores(matcher) == collect_audit_scores(released)
    pairs = graph.decode_pairs(graph.pairs)
    score_errors = np.subtract(
        np.array(predict_scores(matcher, pairs), float),
        np.array(predict_scores(released, pairs), float),
    )
    assert np.nanmean(np.abs(score_errors)) < 0.05

    encoded_texts = []
    encode = SentenceEncoder.encode

    def record_texts(encoder, texts, *progress):
        if progress:  # which the check of a newly loaded encoder lacks
            encoded_texts.extend(texts)
        return encode(encoder, texts, *progress)

    monkeypatch.setattr(SentenceEncoder, "encode", record_texts)
    positives = [pair for pair, label in zip(pairs, graph.labels, strict=True) if label]
    new_pair = positives[0] | {"left": ["new words"]}
    matcher, _ = refresh_and_load(matcher.bundle, make_pair_graph([*positives, new_pair]))
    assert encoded_texts == ["new words"]
    assert bundle.arrays["slot_counts"][:, 1].any()
    assert not matcher.arrays["slot_counts"][:, 1].any()


def test_new_side_features_are_read():
    nodes = [
        Node(make_opaque_id(index), features=to_features({"v": np.eye(4)[index % 4].tolist()}))
        for index in range(500)
    ]
    features = NodeHypergraph(nodes, np.empty((0, 2), int), Ragged.from_rows([]), [])
    graph = make_topic_graph(make_opaque_id)
    bundle = train_matcher(
        graph, make_small_config("pooled"), features=(replace(features, nodes=nodes[:400]), None)
    ).bundle
    matcher, _ = refresh_and_load(bundle, graph, (features, None))
    assert len(StringTable(matcher.arrays, "left_featured")) == 100
    pairs = [{"left": [make_opaque_id(498)], "right": [f"r{n}", f"s{n}"]} for n in range(4)]
    assert np.argmax(predict_scores(matcher, pairs)) == 2
    with pytest.raises(InputError, match="Train once with left_features"):
        refresh_and_load(bundle, graph)


@pytest.mark.parametrize("fields", [{"format": 1}, {"architecture": "paper"}])
def test_unsupported_bundles_need_a_training(file_matcher, grown_graph, fields):
    bundle = replace(file_matcher.bundle, manifest=file_matcher.manifest.model_copy(update=fields))
    with pytest.raises(InputError, match=r"cannot be refreshed.*[Tt]rain once"):
        refresh_and_load(bundle, grown_graph)


def test_a_graph_with_no_match_is_rejected(file_matcher):
    with pytest.raises(InputError, match="at least 1 pair that matches"):
        refresh_and_load(file_matcher.bundle, make_pair_graph([NEW_PAIR | {"label": 0}]))
