"""Loading a sentence encoder, with generated encoders whose graph is an embedding table."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import hyperset
from hyperset_core.errors import InputError
from hyperset_core.inference.sentences import MAX_RUN_TOKENS, SentenceEncoder
from hyperset_core.options import Device
from hyperset_training.encoder_files import load_encoder_files
from hyperset_training.run import TrainingRun
from hyperset_training.sentences import LazySentenceEncoder

WORDS = "red", "green", "blue", "huge", "[UNK]"
TABLE = np.random.default_rng(0).normal(size=(len(WORDS), 6)).astype(np.float32)
TABLE[WORDS.index("huge")] *= 100
TEXTS = ["red green blue", "blue blue red", "green"]
TOKEN_EMBEDDINGS = [TABLE[[0, 1, 2]], TABLE[[2, 2, 0]], TABLE[[1]]]
TOKEN_SHAPE = "texts", "tokens", 6


def write_encoder(directory, nodes=(), outputs=None, inputs=("input_ids",), **save_options):
    """Write an encoder to `directory`: an embedding lookup named `states`, then `nodes`.

    `outputs` maps output names to shapes.
    """
    graph = helper.make_graph(
        [helper.make_node("Gather", ["table", "input_ids"], ["states"]), *nodes],
        "encoder",
        [helper.make_tensor_value_info(name, TensorProto.INT64, [None, None]) for name in inputs],
        [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
            for name, shape in (outputs or {"states": TOKEN_SHAPE}).items()
        ],
        [numpy_helper.from_array(TABLE, "table")],
    )
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)])
    directory.mkdir(exist_ok=True)
    onnx.save(model, directory / "model.onnx", **save_options)
    vocabulary = {word: index for index, word in enumerate(WORDS)}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "unk_token": "[UNK]", "vocab": vocabulary},
    }
    (directory / "tokenizer.json").write_text(json.dumps(tokenizer))


def write_pooling_config(directory, config, module_path="1_Pooling"):
    (directory / module_path).mkdir()
    (directory / module_path / "config.json").write_text(json.dumps(config))


def write_modules(directory, *module_types):
    modules = [
        {"path": f"{index}_{module_type}", "type": f"sentence_transformers.models.{module_type}"}
        for index, module_type in enumerate(module_types)
    ]
    (directory / "modules.json").write_text(json.dumps(modules))


def load_encoder(directory):
    return LazySentenceEncoder(str(directory), TrainingRun.from_seed(0, Device.CPU))


def assert_embeddings(arrays, pool):
    """Assert that an encoder built from only `arrays` equals `pool` of the token embeddings."""
    expected = np.array([pool(tokens) for tokens in TOKEN_EMBEDDINGS])
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    actual = SentenceEncoder(arrays, Device.CPU).encode(TEXTS)
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("config", "pool"),
    [
        ({"pooling_mode_mean_tokens": True}, lambda tokens: tokens.mean(0)),
        (
            {"pooling_mode_mean_sqrt_len_tokens": True},
            lambda tokens: tokens.sum(0) / len(tokens) ** 0.5,
        ),
        (
            {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False},
            lambda tokens: tokens[0],
        ),
        ({"pooling_mode_max_tokens": True}, lambda tokens: tokens.max(0)),
        ({"pooling_mode_lasttoken": True}, lambda tokens: tokens[-1]),
        ({"pooling_mode": "cls"}, lambda tokens: tokens[0]),
        ({"pooling_mode": ["max"]}, lambda tokens: tokens.max(0)),
    ],
)
@pytest.mark.parametrize("has_modules_file", [True, False])
def test_pooling_config_is_applied(tmp_path, config, pool, has_modules_file):
    write_encoder(tmp_path)
    write_pooling_config(tmp_path, config)
    if has_modules_file:
        write_modules(tmp_path, "Transformer", "Pooling", "Normalize")
    assert_embeddings(load_encoder(tmp_path).arrays, pool)


def test_sentence_embedding_output_is_used_and_includes_every_module(tmp_path):
    node = helper.make_node("ReduceMin", ["states"], ["sentence_embedding"], axes=[1], keepdims=0)
    write_encoder(tmp_path, [node], {"states": TOKEN_SHAPE, "sentence_embedding": ("texts", 6)})
    write_modules(tmp_path, "Transformer", "Pooling", "Dense")
    assert_embeddings(load_encoder(tmp_path).arrays, lambda tokens: tokens.min(0))


def test_external_data_is_inlined(tmp_path):
    write_encoder(tmp_path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    arrays = load_encoder(tmp_path).arrays
    (tmp_path / "weights.bin").unlink()
    assert_embeddings(arrays, lambda tokens: tokens.mean(0))
    with pytest.raises(InputError, match=r"external data file weights\.bin"):
        load_encoder(tmp_path)


@pytest.mark.parametrize(
    ("modify_encoder", "cause"),
    [
        (lambda path: (path / "model.onnx").unlink(), "no onnx/model.onnx"),
        (lambda path: (path / "model.onnx").write_text("version https://"), "Error parsing"),
        (lambda path: (path / "tokenizer.json").unlink(), "no tokenizer.json"),
        (lambda path: write_modules(path, "Transformer", "Pooling"), "no 1_Pooling/config.json"),
        (lambda path: write_modules(path, "Transformer", "Dense"), "a Dense module"),
        (lambda path: write_pooling_config(path, {"pooling_mode": "weightedmean"}), "weightedmean"),
        (lambda path: write_pooling_config(path, {"pooling_mode": ["cls", "max"]}), r"cls\+max"),
        (lambda path: write_encoder(path, inputs=("input_ids", "position_ids")), "position_ids"),
        (
            lambda path: write_encoder(
                path, [helper.make_node("Log", ["states"], ["logs"])], {"logs": TOKEN_SHAPE}
            ),
            "must be finite",
        ),
    ],
)
def test_unusable_encoder_is_rejected_with_its_cause(tmp_path, modify_encoder, cause):
    write_encoder(tmp_path)
    modify_encoder(tmp_path)
    with pytest.raises(InputError, match=cause):
        load_encoder(tmp_path)


@pytest.mark.parametrize("is_from_environment", [True, False])
def test_missing_encoder_fails_even_if_the_data_has_no_text(
    tmp_path, monkeypatch, is_from_environment
):
    options = {"text_encoder": tmp_path / "missing"}
    if is_from_environment:
        monkeypatch.setenv("HYPERSET_TEXT_ENCODER", str(options.pop("text_encoder")))
    pairs = [{"left": [index % 19], "right": [index % 23]} for index in range(300)]
    nodes = [{"id": index, "label": f"c{index % 2}", "x": index} for index in range(100)]
    for model_class, records in ((hyperset.SetMatcher, pairs), (hyperset.NodeClassifier, nodes)):
        with pytest.raises(InputError, match=r"there is no directory .*missing"):
            model_class.fit(records, progress=False, **options)


def test_dynamically_quantized_embedding_is_independent_of_its_batch(tmp_path):
    quantized_names = ["quantized", "scale", "zero_point"]
    nodes = [
        helper.make_node("DynamicQuantizeLinear", ["states"], quantized_names),
        helper.make_node("DequantizeLinear", quantized_names, ["rounded"]),
    ]
    write_encoder(tmp_path, nodes, {"rounded": TOKEN_SHAPE})
    arrays = load_encoder(tmp_path).arrays
    [unbatched] = SentenceEncoder(arrays, Device.CPU).encode(["red green"])
    batched, _ = SentenceEncoder(arrays, Device.CPU).encode(["red green", "huge huge"])
    np.testing.assert_array_equal(batched, unbatched)


@pytest.mark.parametrize(("thread_count", "max_token_count"), [(1, 128), (20, MAX_RUN_TOKENS)])
def test_sub_batch_token_count_is_bounded(tmp_path, monkeypatch, thread_count, max_token_count):
    write_encoder(tmp_path)
    encoder = SentenceEncoder(load_encoder(tmp_path).arrays, Device.CPU, thread_count)
    run_graph, token_counts = encoder.session.run, []

    def record_run(inputs):
        token_counts.append(inputs["input_ids"].size)
        return run_graph(inputs)

    monkeypatch.setattr(encoder.session, "run", record_run)
    encoder.encode([f"{index} " + "red " * 1_000 for index in range(100)])
    assert (max(token_counts), sum(token_counts)) == (max_token_count, 100 * 128)


def test_directory_revision_depends_only_on_its_contents(tmp_path):
    directory = tmp_path / "encoder"
    write_encoder(directory)
    label = load_encoder(directory).label
    assert label.startswith("encoder@")
    assert load_encoder(directory.rename(tmp_path / "moved")).label == label.replace(
        "encoder@", "moved@"
    )
    write_encoder(directory)
    write_pooling_config(directory, {"pooling_mode": "cls"})
    assert load_encoder(directory).label != label


def test_cached_repository_loads_offline_with_its_commit_and_pooling(tmp_path, monkeypatch):
    commit, repository = "c0ffee00" * 5, tmp_path / "models--acme--encoder"
    snapshot = repository / "snapshots" / commit
    (snapshot / "onnx").mkdir(parents=True)
    write_encoder(snapshot)
    (snapshot / "model.onnx").rename(snapshot / "onnx" / "model.onnx")
    write_pooling_config(snapshot, {"pooling_mode": "cls"})
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    for source in ("acme/encoder", f"acme/encoder@{commit}"):
        files = load_encoder_files(source)
        assert files.label == f"acme/encoder@{commit}"
        assert_embeddings(files.arrays, lambda tokens: tokens[0])
