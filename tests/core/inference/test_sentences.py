"""The pretrained sentence encoder, from training to serving. It is downloaded once."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
import sqlalchemy as sa

from hyperset_core.bundle.format import ENCODER_ARRAY_NAMES
from hyperset_core.inference.catsetmat.matcher import Matcher
from hyperset_core.inference.sentences import SentenceEncoder
from hyperset_core.options import Device
from hyperset_core.store.database import open_database
from hyperset_core.store.models import publish_bundle
from hyperset_core.store.tables import bundle_chunks, shared_chunks
from hyperset_training.run import TrainingRun
from hyperset_training.sentences import AUTO_ENCODER, DEFAULT_ENCODER, LazySentenceEncoder
from tests.core.inference.catsetmat.test_matcher import predict_scores
from tests.core.inference.test_kernels import assert_all_on_cuda
from tests.small_configs import train_matcher
from tests.support import (
    BLOCK_TRAINING_IMPORTS,
    build_patched_command,
    run_cli,
    skip_missing_dependency,
)
from tests.synthetic_graphs import make_pair_graph
from tests.training.catsetmat.test_content_encoder import make_opaque_id, make_topic_graph

# No word recurs, so only its sentence embedding can predict its topic.
WORDS_BY_TOPIC = [
    """lion tiger zebra elephant rabbit donkey wolf fox otter badger camel sheep goat horse leopard
    monkey gorilla whale dolphin squirrel beaver deer moose panda koala kangaroo hyena bison
    hamster raccoon cheetah walrus antelope hedgehog llama jaguar weasel rhinoceros""",
    """france germany spain italy norway sweden poland brazil peru kenya egypt india japan vietnam
    canada mexico ireland greece austria belgium nigeria ghana nepal iran iraq cuba bolivia finland
    denmark hungary romania morocco thailand ukraine ecuador sudan latvia pakistan""",
    """asthma diabetes cancer malaria cholera influenza measles arthritis anemia pneumonia epilepsy
    migraine leukemia hepatitis eczema bronchitis tuberculosis typhoid rabies tetanus mumps gout
    dementia glaucoma sepsis scurvy polio smallpox lupus meningitis ulcer tumor leprosy herpes
    syphilis psoriasis diarrhea hypertension""",
    """piano violin guitar trumpet flute cello drums harp oboe clarinet banjo tuba trombone
    saxophone accordion harmonica ukulele mandolin bassoon xylophone orchestra symphony melody
    sonata choir concerto jazz opera rhythm chord soprano ballad tambourine fiddle song quartet
    synthesizer bagpipes""",
]
UNSEEN_WORDS = "Giraffe", "Portugal", "Appendicitis", "Harpsichord"


@pytest.fixture(scope="module")
def graph():
    return make_pair_graph(
        {"left": ["common", word], "right": [f"r{topic}", f"s{topic + 4 * (index % 3)}"]}
        for topic, words in enumerate(WORDS_BY_TOPIC)
        for index, word in enumerate(words.split())
    )


@pytest.fixture(scope="module")
def training_result(graph):
    training_result = train_matcher(graph, text_encoder=AUTO_ENCODER)
    if any("could not be loaded" in note for note in training_result.notes):
        skip_missing_dependency(DEFAULT_ENCODER)
    return training_result


def test_sentence_embeddings_generalize_to_unseen_words(training_result):
    assert re.fullmatch(DEFAULT_ENCODER + "@[0-9a-f]{40}", training_result.settings.text_encoder)
    assert training_result.settings.cold_sides == ["left"]
    assert "text" in training_result.settings.described_by
    assert training_result.metrics.model.auc > 0.9
    matcher = Matcher(training_result.bundle, Device.CPU)
    predict_scores(matcher, [{"left": ["common", "lion"], "right": ["r0"]}])
    assert "sentence_encoder" not in vars(matcher.sessions)  # known ids were encoded in training
    for left in ([], ["common"]):
        pairs = [
            {"left": [*left, word], "right": [f"r{topic}", f"s{topic}"]}
            for word in UNSEEN_WORDS
            for topic in range(4)
        ]
        scores = predict_scores(matcher, pairs)
        assert np.reshape(scores, (4, 4)).argmax(1).tolist() == [0, 1, 2, 3]
        assert scores == pytest.approx(
            [predict_scores(matcher, [pair])[0] for pair in pairs], abs=1e-4
        )
    assert_all_on_cuda(training_result.bundle)


def test_embedding_does_not_depend_on_the_batch(training_result):
    texts = ["a cat", "a kitten", "tax law", "", "word " * 5_000, "a cat", "\x00 é 🙂"]
    embeddings = SentenceEncoder(training_result.bundle.arrays, Device.CPU).encode(texts)
    encoder = SentenceEncoder(training_result.bundle.arrays, Device.CPU)
    np.testing.assert_allclose(embeddings, [encoder.encode([text])[0] for text in texts], atol=1e-5)
    assert np.linalg.norm(embeddings, axis=1) == pytest.approx(1, abs=1e-4)
    assert embeddings[0] @ embeddings[1] > 0.7 > 0.3 > embeddings[0] @ embeddings[2]


def test_encoder_loads_from_a_directory_whose_path_is_not_stored(training_result, tmp_path):
    for name, file in zip(ENCODER_ARRAY_NAMES, ("model.onnx", "tokenizer.json"), strict=True):
        training_result.bundle.arrays[name].tofile(tmp_path / file)
    sentences = LazySentenceEncoder(str(tmp_path), TrainingRun.from_seed(0, Device.CPU))
    assert sentences.is_available
    assert re.fullmatch(tmp_path.name + "@[0-9a-f]{12}", sentences.label)


def test_encoder_is_stored_once_exported_and_served_offline_without_torch(
    run, local, training_result
):
    database = open_database(local)
    bundle = training_result.bundle
    encoder_bytes = sum(bundle.arrays[name].nbytes for name in ENCODER_ARRAY_NAMES)
    for revision in (1, 2):
        manifest = bundle.manifest.model_copy(update={"revision": revision})
        publish_bundle(database, "a", replace(bundle, manifest=manifest))
    run("models export a a.zip --version 1")
    run("models import b a.zip")
    with database.begin_read() as connection:
        stored_bytes = sum(
            connection.scalar(sa.select(sa.func.sum(sa.func.length(table.c.data))))
            for table in (shared_chunks, bundle_chunks)
        )
    assert encoder_bytes < stored_bytes < 1.1 * encoder_bytes
    run("models delete a --yes")
    offline_command = build_patched_command(
        "import os; os.environ['HF_HUB_OFFLINE'] = '1'", BLOCK_TRAINING_IMPORTS
    )
    process = run_cli(
        local, "score", "--left", "Giraffe", "--right", "r0", "--json", command=offline_command
    )
    [expected] = predict_scores(
        Matcher(bundle, Device.CPU), [{"left": ["Giraffe"], "right": ["r0"]}]
    )
    prediction = json.loads(process.stdout)
    assert (prediction["score"], prediction["basis"]) == (pytest.approx(expected), "description")


def test_training_continues_with_a_note_if_the_default_encoder_fails_to_load(
    graph, tmp_path, monkeypatch
):
    monkeypatch.setattr("hyperset_training.sentences.DEFAULT_ENCODER", str(tmp_path))
    training_result = train_matcher(graph, text_encoder=AUTO_ENCODER)
    [note] = training_result.notes
    assert "could not be loaded, so training went on without it" in note
    assert training_result.settings.text_encoder is None
    assert not training_result.bundle.arrays.keys() & ENCODER_ARRAY_NAMES


def test_ids_that_are_not_words_fetch_no_encoder(tmp_path, monkeypatch):
    monkeypatch.setattr("hyperset_training.sentences.DEFAULT_ENCODER", str(tmp_path))
    graph = make_topic_graph(lambda n: str(int(make_opaque_id(n), 16)))
    assert train_matcher(graph, text_encoder=AUTO_ENCODER).notes == []
