"""`models export --onnx`, read by plain ONNX Runtime."""

import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from hyperset_core.bundle.format import PORTABLE_GRAPH_NAME
from hyperset_core.bundle.portable import write_portable_model
from hyperset_core.errors import InputError
from hyperset_core.inference.catsetmat.matcher import Matcher
from hyperset_core.inference.dhgnn.classifier import Classifier
from hyperset_core.options import Device
from hyperset_core.store.database import open_database
from hyperset_core.store.models import publish_bundle
from tests.core.inference.catsetmat.test_matcher import (
    PRESET_VARIANTS,
    predict_scores,
    sample_random_pairs,
)
from tests.support import ROOT, start_server


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_the_documented_example_gives_the_services_scores(run, local, trained, preset):
    publish_bundle(open_database(local), "dishes", trained(preset)[0])
    page = (ROOT / "docs/onnx.md").read_text()
    assert run(re.search(r"```sh\nhyperset (.*)\n", page)[1])["version"] == 1
    code = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1] + "print(json.dumps(pairs))"
    stdout = subprocess.check_output([sys.executable, "-c", code], text=True)
    actual, pairs = map(json.loads, stdout.splitlines())
    with start_server(local) as client:
        served = client.post("/predict/bipartite", json={"pairs": pairs}).json()["predictions"]
    assert actual == pytest.approx([prediction["score"] for prediction in served], abs=1e-5)
    assert actual[0] > 0.7 > 0.3 > actual[1]


def compute_onnx_scores(directory, pairs, thread_count):
    """Return the scores of `pairs` from the export in `directory`, using only ONNX Runtime."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = thread_count
    session = ort.InferenceSession(directory / "model.onnx", options)
    inputs = {}
    for side, ids in json.loads((directory / "vocabularies.json").read_text()).items():
        inputs[side] = np.array([ids.index(name) for pair in pairs for name in pair[side]])
        inputs[f"{side}_offsets"] = np.cumsum([0, *(len(pair[side]) for pair in pairs)])
    assert {entry.name for entry in session.get_inputs()} == set(inputs)
    return session.run(["score"], inputs)[0]


@pytest.mark.parametrize(("preset", "variant"), PRESET_VARIANTS)
def test_members_in_any_order_get_the_matchers_scores(trained, tmp_path, preset, variant):
    bundle = trained(preset, variant)[0]
    column_major_arrays = {name: np.asfortranarray(table) for name, table in bundle.arrays.items()}
    write_portable_model(replace(bundle, arrays=column_major_arrays), tmp_path)
    pairs = [
        pair
        for pair in sample_random_pairs(bundle, 200)
        if "unknown" not in pair["left"] + pair["right"]
    ]
    expected = predict_scores(Matcher(bundle, Device.CPU), pairs)
    for thread_count in (1, 4):
        assert compute_onnx_scores(tmp_path, pairs, thread_count) == pytest.approx(
            expected, abs=1e-4
        )
    graph = onnx.load(tmp_path / "model.onnx", load_external_data=False).graph
    assert "ScatterND" not in {node.op_type for node in graph.node}  # which races on threads
    tensors = graph.initializer
    external_files = {
        entry.value
        for tensor in tensors
        for entry in tensor.external_data
        if entry.key == "location"
    }
    assert {path.name for path in tmp_path.iterdir()} == {
        "model.onnx",
        "vocabularies.json",
        *external_files,
    }


@pytest.fixture(scope="module", params=["default", "pooled", "paper"])
def score_indices(request, trained, tmp_path_factory):
    """A function from vocabulary indices to the exported graph's scores, for each preset."""
    output_directory = tmp_path_factory.mktemp("onnx")
    write_portable_model(trained(request.param)[0], output_directory)
    session = ort.InferenceSession(output_directory / "model.onnx")
    vocabularies = json.loads((output_directory / "vocabularies.json").read_text())

    def score(pairs, **overrides):
        inputs = {}
        for side, sets in zip(vocabularies, zip(*pairs, strict=True), strict=True):
            inputs[side] = [index for indices in sets for index in indices]
            inputs[f"{side}_offsets"] = np.cumsum([0, *map(len, sets)])
        feed = {name: np.array(values, np.int64) for name, values in (inputs | overrides).items()}
        return session.run(["score"], feed)[0]

    score.vocabulary_sizes = [len(ids) for ids in vocabularies.values()]
    return score


def test_a_duplicate_member_counts_once(score_indices):
    expected = score_indices([([0, 3], [1, 2]), ([3], [2])])
    actual = score_indices([([3, 0, 3, 3], [1, 2, 1]), ([3, 3], [2, 2])])
    assert actual == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("side", [0, 1])
def test_only_a_pair_with_an_invalid_set_scores_nan(score_indices, side):
    vocabulary_size = score_indices.vocabulary_sizes[side]
    valid_pair = [0, 3], [1, 2]
    [expected] = score_indices([valid_pair])
    for indices in ([], [0, -1], [vocabulary_size], [1, 2**62], [-(2**63)]):
        invalid_pair = ([1], indices) if side else (indices, [1])
        actual = score_indices([invalid_pair, valid_pair, invalid_pair, valid_pair, invalid_pair])
        assert np.isnan(actual[::2]).all()
        assert actual[1::2] == pytest.approx([expected] * 2, abs=1e-5)
        assert np.isnan(score_indices([invalid_pair])).tolist() == [True]
    assert np.isnan(score_indices([([], [])])).tolist() == [True]
    last_set = [vocabulary_size - 1]
    boundary_pair = ([0], last_set) if side else (last_set, [0])
    assert 0 <= score_indices([boundary_pair])[0] <= 1


@pytest.mark.parametrize("name", ["left_offsets", "right_offsets"])
def test_offsets_that_do_not_partition_the_indices_score_nan(score_indices, name):
    pairs = [([0, 1], [0, 1])] * 3
    for offsets in ([1, 2, 4, 6], [0, 2, 4, 5], [0, 2, 4, 9], [0, 4, 2, 6], [0, -2, 99, 6]):
        assert np.isnan(score_indices(pairs, **{name: offsets})).tolist() == [True] * 3


def test_failed_export_leaves_no_files(run, local, trained, monkeypatch):
    publish_bundle(open_database(local), "m", trained()[0])
    Path("used").mkdir()
    Path("used/existing").write_text("kept")
    for directory, message in {
        "used": "not an empty directory",
        "used/existing": "not an empty directory",
        "no/such": "Cannot write no/such",
    }.items():
        with pytest.raises(InputError, match=message):
            run(f"models export m {directory} --onnx")

    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "save", raise_disk_full)
    with pytest.raises(InputError, match="Cannot write new: No space"):
        run("models export m new --onnx")
    assert sorted(path.name for path in Path().iterdir()) == ["home", "used"]
    assert [path.read_text() for path in Path("used").iterdir()] == ["kept"]


def test_a_graph_that_names_a_file_outside_its_bundle_is_not_exported(trained, tmp_path):
    bundle = trained()[0]
    graph = bundle.graphs[PORTABLE_GRAPH_NAME].replace(b"vectors.npy", b"../outside!")
    with pytest.raises(InputError, match="names a file that its bundle lacks"):
        write_portable_model(replace(bundle, graphs={PORTABLE_GRAPH_NAME: graph}), tmp_path / "out")


def test_a_classifiers_documented_inputs_give_its_probabilities(classifier, tmp_path):
    bundle = classifier()[0]
    write_portable_model(bundle, tmp_path)
    ids = json.loads((tmp_path / "vocabularies.json").read_text())
    model = Classifier(bundle, Device.CPU)
    [expected] = model.predict({"nodes": [{"neighbors": ["n0", "n1"], "hyperedges": ["e2"]}]})
    hyperedge = len(ids["nodes"]) + ids["hyperedges"].index("e2")
    inputs = {
        "dense": np.zeros((1, model.encoder.features.dense_width + 1), np.float32),
        "columns": np.empty(0, np.int64),
        "values": np.empty(0, np.float32),
        "column_offsets": np.array([0, 0]),
        "links": np.array([*map(ids["nodes"].index, ["n1", "n0"]), hyperedge]),
        "link_offsets": np.array([0, 3]),
        "link_relations": np.array([0, 0, len(ids["relations"]) - 1]),
        "link_weights": np.ones(3, np.float32),
    }
    [[actual]] = ort.InferenceSession(tmp_path / "model.onnx").run(["probabilities"], inputs)
    by_class = dict(zip(ids["classes"], actual, strict=True))
    assert by_class == pytest.approx(expected["probabilities"], rel=1e-3)
