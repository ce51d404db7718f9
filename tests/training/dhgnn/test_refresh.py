"""Refreshing a classifier: the same weights, with the tables of changed data."""

import io
from dataclasses import replace

import numpy as np
import onnxruntime as ort
import pytest

from hyperset_core.bundle.format import Bundle, unpack_bundle
from hyperset_core.bundle.portable import write_portable_model
from hyperset_core.data.hypergraph import EdgeAttributes, Node
from hyperset_core.errors import InputError
from hyperset_core.inference.dhgnn.classifier import Classifier
from hyperset_core.inference.loader import start_predictor
from hyperset_core.inference.sentences import SentenceEncoder
from hyperset_core.inference.vocabulary import StringTable
from hyperset_core.options import ColumnType, Device, Task
from hyperset_training.dhgnn import pipeline
from hyperset_training.dhgnn.config import ClassifierConfig
from hyperset_training.dhgnn.refresh import refresh_classifier
from hyperset_training.run import TrainingRun
from hyperset_training.sentences import AUTO_ENCODER, PROBE_TEXTS
from tests.core.inference.test_sentences import WORDS_BY_TOPIC
from tests.event_table import make_event_graph, make_event_rows
from tests.support import skip_missing_dependency
from tests.synthetic_graphs import (
    make_node_graph,
    make_raw_features,
    make_tabular_graph,
    train_classifier,
)


@pytest.fixture(scope="session")
def unlinked_model(once):
    """A cached function that returns a bundle with each member that searches by features."""

    @once
    def train():
        graph = make_node_graph(edges=False, hyperedges=False)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("hyperset_training.dhgnn.trainer.MIN_MEMBER_GAIN", -float("inf"))
            return train_classifier(graph, deep_steps=12, feature_clusters=10)

    return train


def refresh_bundle(bundle, graph):
    """Return the refreshed bundle, which must pass the checks of an import, and the notes."""
    run = TrainingRun.from_seed(1, Device.CPU)
    refreshed = refresh_classifier(bundle, graph, run)
    start_predictor(refreshed, Device.CPU, is_trusted=False)
    return refreshed, run.notes


def get_outputs(bundle):
    """Return the stored output row of each node of `bundle`, by id."""
    outputs = bundle.arrays.get("probabilities", bundle.arrays.get("estimates"))
    return dict(zip(StringTable(bundle.arrays, "node"), outputs, strict=True))


def assert_reproduced(bundle, graph):
    refreshed, notes = refresh_bundle(bundle, graph)
    assert not notes
    assert (refreshed.graph, refreshed.manifest) == (bundle.graph, bundle.manifest)
    assert refreshed.arrays.keys() == bundle.arrays.keys()
    for name, expected in bundle.arrays.items():
        actual = refreshed.arrays[name]
        assert actual.dtype == expected.dtype, name
        tolerance = 1e-2 if actual.dtype == np.float16 else 1e-4
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, err_msg=name)


def truncate_nodes(graph, node_count):
    """Return the first `node_count` nodes of `graph`, with the links among them."""
    sets = graph.hyperedges.filter_values(graph.hyperedges.values < node_count)
    rows = np.flatnonzero(sets.sizes)
    return replace(
        graph,
        nodes=graph.nodes[:node_count],
        edges=graph.edges[(graph.edges < node_count).all(1)],
        hyperedges=sets.take(rows),
        hyperedge_names=[graph.hyperedge_names[row] for row in rows],
    )


@pytest.mark.parametrize("task", list(Task))
def test_an_unchanged_timed_table_reproduces_every_array(event_model, task, tmp_path):
    archive = io.BytesIO()
    event_model(task.value)[0].pack(archive)
    unpack_bundle(archive, tmp_path)
    assert_reproduced(Bundle.open(tmp_path), make_event_graph(task))


def test_a_timed_model_without_a_refit_keeps_its_holdout():
    graph = make_event_graph()
    assert_reproduced(train_classifier(graph, refit=False, epochs=4)[0], graph)


@pytest.mark.parametrize("has_links", [True, False])
def test_every_member_is_restored_and_accepts_other_node_counts(
    every_branch, unlinked_model, has_links, tmp_path
):
    bundle, _ = every_branch() if has_links else unlinked_model()
    graph = make_node_graph(edges=has_links, hyperedges=has_links)
    assert_reproduced(bundle, graph)
    query = {"nodes": [{"features": make_raw_features(1, np.random.default_rng(0))}]}
    [expected] = Classifier(bundle, Device.CPU).predict(query)
    smaller, _ = refresh_bundle(bundle, truncate_nodes(graph, 200))
    larger, _ = refresh_bundle(smaller, make_node_graph(300, True, has_links, has_links))
    for node_count, refreshed in ((200, smaller), (300, larger)):
        assert set(get_outputs(refreshed)) == {f"n{index}" for index in range(node_count)}
        classifier = Classifier(refreshed, Device.CPU)
        [actual] = classifier.predict(query)
        assert actual["label"] == expected["label"]
        write_portable_model(refreshed, tmp_path / str(node_count))
        session = ort.InferenceSession(tmp_path / str(node_count) / "model.onnx")
        inputs, _ = classifier.build_inputs([classifier.encode_query(query["nodes"][0])])
        feed = {entry.name: inputs[entry.name] for entry in session.get_inputs()}
        [probabilities] = session.run(["probabilities"], feed)[0]
        assert probabilities == pytest.approx(list(actual["probabilities"].values()), abs=1e-4)
    if not has_links:  # otherwise there are also 240 hyperedges
        assert not any(len(array) == 240 for array in smaller.arrays.values())


def test_the_structure_embedding_stays_aligned_when_nodes_are_deleted():
    graph = make_node_graph(features=False)
    bundle, _ = train_classifier(graph, layers=None, deep_steps=1)
    assert_reproduced(bundle, graph)
    refreshed, _ = refresh_bundle(bundle, truncate_nodes(graph, 236))
    # The log degree and one constant feature precede the embedding.
    before, after = (
        dict(zip(get_outputs(entry), entry.arrays["near"][:, 2:66], strict=False))
        for entry in (bundle, refreshed)
    )
    assert np.mean([before[name] @ after[name] for name in after]) > 0.9


def test_a_new_label_reaches_later_members_of_its_group_only(event_model):
    bundle, _ = event_model("regression")
    graph = make_event_graph(Task.REGRESSION)
    rows = make_event_rows()
    graph.nodes[385].label = "130"
    before, after = get_outputs(bundle), get_outputs(refresh_bundle(bundle, graph)[0])
    changed_rows = [
        index for index in range(400) if abs(after[f"n{index}"] - before[f"n{index}"]).max() > 1e-4
    ]
    team = rows[385]["features"]["team"]
    later_members = {index for index in range(386, 400) if rows[index]["features"]["team"] == team}
    assert later_members
    assert later_members <= set(changed_rows)
    assert min(changed_rows) > 385


def test_new_nodes_read_each_others_labels_unless_they_are_held_out(every_branch):
    bundle, _ = every_branch()

    def predict_neighbor(label, split):
        graph = make_node_graph()
        graph.nodes.extend([Node("labeled", label, split), Node("neighbor")])
        graph = replace(graph, edges=np.vstack([graph.edges, [240, 241]]))
        return get_outputs(refresh_bundle(bundle, graph)[0])["neighbor"]

    unlabeled_output = predict_neighbor(None, None)
    first_class = bundle.vocabularies["classes"][0]
    assert predict_neighbor(first_class, None)[0] > unlabeled_output[0] + 1e-3
    for split in ("val", "test"):
        np.testing.assert_array_equal(predict_neighbor(first_class, split), unlabeled_output)


@pytest.mark.parametrize("task", list(Task))
def test_only_surviving_labels_keep_their_audit_rows(event_model, task):
    bundle, _ = event_model(task.value)
    graph = make_event_graph(task)
    nodes = graph.nodes
    nodes[1].label = None
    nodes[2].label = next(node.label for node in nodes[3:] if node.label != nodes[2].label)
    refreshed, _ = refresh_bundle(bundle, replace(graph, nodes=nodes[1:]))

    def get_scores(entry):
        names = StringTable(entry.arrays, "node")
        rows, scores = entry.arrays["audit_nodes"][:, 0], entry.arrays["audit_scores"]
        return {names[row]: score for row, score in zip(rows, scores, strict=True)}

    expected = get_scores(bundle)
    for name in ("n0", "n1", "n2"):
        del expected[name]
    assert get_scores(refreshed) == expected
    assert (
        len(refreshed.arrays["learned"]) == refreshed.arrays["history_labels"][:, -1].sum() == 378
    )


def test_an_unseen_class_column_or_edge_type_is_skipped_with_a_note(event_model):
    bundle, _ = event_model("multiclass")
    graph = make_event_graph()
    graph.nodes[385].label = "extreme"
    graph.nodes[0].features["color"] = "red"
    attributes = EdgeAttributes(np.ones(1), np.zeros(1, int), ["cites"], False)
    graph = replace(graph, edges=np.array([[0, 1]]), edge_attributes=attributes)
    refreshed, notes = refresh_bundle(bundle, graph)
    for description, note in zip(("'color'", "type 'cites'", "'extreme'"), notes, strict=True):
        assert description in note
        assert note.startswith("Training is due")
    actual, expected = (entry.arrays["probabilities"] for entry in (refreshed, bundle))
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_a_model_keeps_its_relations_when_all_links_are_deleted(every_branch):
    graph = make_node_graph(edges=False, hyperedges=False)
    refreshed, notes = refresh_bundle(every_branch()[0], graph)
    assert not notes
    assert len(refreshed.arrays["edges"]) == len(refreshed.arrays["members"]) == 0
    assert np.isfinite(refreshed.arrays["probabilities"]).all()


def test_only_new_text_is_encoded(monkeypatch):
    texts, labels = zip(
        *((word, topic) for topic, words in enumerate(WORDS_BY_TOPIC) for word in words.split()),
        strict=True,
    )
    graph = make_tabular_graph({"title": texts}, labels, column_types={"title": ColumnType.TEXT})
    run = TrainingRun.from_seed(0, Device.CPU)
    config = ClassifierConfig(epochs=8, dynamic=False)
    fit = pipeline.train_classifier(graph, config, run, text_encoder=AUTO_ENCODER)
    if not fit.settings.text_encoder:
        skip_missing_dependency("the text encoder")
    encoded_texts = []
    encode = SentenceEncoder.encode

    def record_texts(encoder, texts, *args):
        encoded_texts.extend(texts)
        return encode(encoder, texts, *args)

    monkeypatch.setattr(SentenceEncoder, "encode", record_texts)
    graph.nodes[0] = Node("new", features={"title": "giraffe"})
    refreshed = refresh_classifier(fit.bundle, graph, run)
    assert set(encoded_texts) - set(PROBE_TEXTS) == {"giraffe"}
    assert len(refreshed.arrays["sentence_cache_digests"]) == len(texts)
    actual, expected = get_outputs(refreshed), get_outputs(fit.bundle)
    assert actual.pop("new").argmax() == 0
    for name, output in actual.items():
        assert np.isfinite(expected[name]).all()  # also with only a sentence embedding
        assert output == pytest.approx(expected[name], abs=1e-4)


def test_a_bundle_that_cannot_be_refreshed_says_to_train(classifier, event_model):
    with pytest.raises(InputError, match="Train it once"):
        refresh_bundle(classifier("paper")[0], make_node_graph())
    with pytest.raises(InputError, match=r"task is multiclass.*Train it again"):
        refresh_bundle(event_model("multiclass")[0], make_event_graph(Task.REGRESSION))
