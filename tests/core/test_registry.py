"""Exporting, importing and promoting versions."""

import io
import subprocess
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

from hyperset.api import Model
from hyperset.datasets import synthetic_dishes
from hyperset_core.bundle.format import Bundle, unpack_bundle
from hyperset_core.errors import ConflictError, InputError, NotFoundError, OutOfMemoryError
from hyperset_core.evaluation.promotion import split_holdout
from hyperset_core.inference.catsetmat.matcher import Matcher
from hyperset_core.inference.dhgnn.classifier import Classifier
from hyperset_core.options import Device, Promotion
from hyperset_core.publisher import Publisher
from hyperset_core.store.database import open_database
from hyperset_core.store.models import publish_bundle, read_model_states
from hyperset_core.store.pairs import load_pairs
from hyperset_core.store.tables import bundle_chunks
from tests.core.inference.catsetmat.test_matcher import POSITIVE_PAIR
from tests.end_to_end.test_released import decompress_released_file
from tests.support import run_cli, start_server, write_jsonl
from tests.synthetic_graphs import make_node_graph
from tests.training.catsetmat.test_pipeline import serialize_bundle


def test_bundle_round_trips_through_the_cli_and_http(run, local, trained):
    publish_bundle(open_database(local), "a", trained()[0])
    run("models export a a.zip")
    assert run("models import b a.zip --no-promote")["live"] is None
    with start_server(local, is_admin=True) as client:
        response = client.post("/predict/bipartite", json={"model": "b", "pairs": [POSITIVE_PAIR]})
        assert response.status_code == 404
        content = client.get("/models/b/versions/1/bundle").content
        assert content == Path("a.zip").read_bytes()
        assert client.post("/models/b/versions", content=content).json()["live"] == 2
        assert client.post("/models/b/versions", content=b"junk").status_code == 422
        assert client.post("/models/b/prune", json={"keep": 1}).json()["deleted"] == [1]
    assert [(model["name"], model["versions"]) for model in run("models list")["models"]] == [
        ("a", [1]),
        ("b", [2]),
    ]
    assert "2 (live)" in run_cli(local, "models", "show", "b").stdout


def write_bundle(path, bundle, auc):
    """Write `bundle` to `path`, with `auc` as its recorded test AUC."""
    manifest = bundle.manifest.model_copy(deep=True)
    manifest.metrics.model = replace(manifest.metrics.model, auc=auc)
    Path(path).write_bytes(serialize_bundle(replace(bundle, manifest=manifest)))


def test_imported_bundle_passes_the_same_checks_as_a_trained_one(run, local, trained):
    for name, auc in (("chance", 0.5), ("good", 0.99), ("worse", 0.75)):
        write_bundle(f"{name}.zip", trained()[0], auc)
    stdout = run_cli(local, "models", "import", "m", "chance.zip").stdout
    for expected in ("No version is live", "test AUC is 50.0", "hyperset models promote m 1"):
        assert expected in " ".join(stdout.split())
    assert run("models import m good.zip")["live"] == 2
    blocked = run("models import m worse.zip")
    assert blocked["live"] == 2
    assert "clearly worse than the live version 2" in blocked["reasons"][0]
    assert run("models import m worse.zip --promote")["live"] == 4


def test_blocked_upload_is_explained_wherever_the_model_is_requested(run, local, trained):
    write_bundle("chance.zip", trained()[0], 0.5)
    content = Path("chance.zip").read_bytes()
    expected = "Version 1 was blocked. It is not measurably .* hyperset models promote m 1"
    with (
        Path("server.log").open("w") as log,
        start_server(local, is_admin=True, stdout=log, stderr=subprocess.STDOUT) as client,
    ):
        published = client.post("/models/m/versions", content=content).json()
        assert published["live"] is None
        assert "test AUC is 50.0" in published["reasons"][0]
        response = client.post("/predict/bipartite", json={"pairs": [POSITIVE_PAIR]})
        assert response.status_code == 404
        assert published["reasons"][0] in response.json()["detail"]
        with pytest.raises(NotFoundError, match=expected):
            run("score --left tomato --right basil")
        with pytest.raises(NotFoundError, match=expected):
            Model("m")
        assert client.post("/models/m/versions?promote=true", content=content).json()["live"] == 2
    assert Path("server.log").read_text().count("'m' is not served. Version 1 was blocked.") == 1


def test_lost_capability_is_reported_and_does_not_block(run, local, trained):
    bundle = trained()[0]
    Path("new.zip").write_bytes(serialize_bundle(bundle))
    live_manifest = bundle.manifest.model_copy(deep=True)
    live_manifest.settings.described_by.append("features")
    publish_bundle(open_database(local), "m", replace(bundle, manifest=live_manifest))
    result = run("models import m new.zip")
    assert result["live"] == 2
    assert result["warnings"] == ["Unlike version 1, it does not represent a node by its features."]


def test_corrupt_version_is_never_promoted(run, local, trained):
    database = open_database(local)
    for _ in range(2):
        publish_bundle(database, "m", trained()[0])
    run("models promote m 2")  # leaves an intact copy in the cache
    with database.begin_write() as connection:
        connection.execute(bundle_chunks.update().filter_by(version=1).values(data=b"damaged"))
    for command in ("rollback m", "promote m 1"):
        with pytest.raises(ConflictError, match="Version 1 of 'm' fails its checksum"):
            run(f"models {command}")
    assert run("models show m")["live"] == 2


def test_unpromoted_model_is_not_the_default_and_can_be_deleted(run, local, trained, classifier):
    database = open_database(local)
    publish_bundle(database, "m", trained()[0])
    publish_bundle(database, "trial", trained()[0], promote=False)
    assert run("score --left tomato --right basil")["model"] == "m"
    run("models delete trial --yes")
    assert list(read_model_states(database)) == ["m"]
    assert publish_bundle(database, "trial", classifier()[0]) == 2
    assert run("classify --node n0")["model"] == "trial"


class FileCreatingPickle:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def serialize_with_extra_file(bundle, name, content):
    file = io.BytesIO(serialize_bundle(bundle))
    with zipfile.ZipFile(file, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, content)
    return file.getvalue()


def serialize_with_pickled_array(bundle):
    file = io.BytesIO()
    np.save(file, np.array([FileCreatingPickle()]))
    return serialize_with_extra_file(bundle, "extra.npy", file.getvalue())


def serialize_with_external_weights(bundle, location, method=None):
    """Return `bundle` packed, with a graph that works only if it can read weights at `location`."""
    model = onnx.load_from_string(bundle.graphs.get(method, bundle.graph))
    onnx.save(
        model, "outside.onnx", save_as_external_data=True, location="secret", size_threshold=500
    )
    for tensor in model.graph.initializer:
        for entry in tensor.external_data:
            if entry.key == "location":
                entry.value = location
    graph = model.SerializeToString()
    changes = {"graphs": bundle.graphs | {method: graph}} if method else {"graph": graph}
    return serialize_bundle(replace(bundle, **changes))


def load_format1_classifier():
    """Return a classifier bundle of format 1, whose row indices SciPy does not bounds-check."""
    with decompress_released_file("5d8d626/deep.zip", Path("deep.zip")).open("rb") as file:
        unpack_bundle(file, Path("deep"))
    return Bundle.open(Path("deep"))


def serialize_with_manifest_changes(bundle, **changes):
    return serialize_bundle(replace(bundle, manifest=bundle.manifest.model_copy(update=changes)))


def serialize_with_array_offset(bundle, name, offset):
    return serialize_bundle(
        replace(bundle, arrays=bundle.arrays | {name: bundle.arrays[name] + offset})
    )


@pytest.mark.parametrize(
    ("make_archive", "message"),
    [
        (lambda bundle: serialize_with_extra_file(bundle, "../ran", "x"), "a file named '../ran'"),
        (
            lambda bundle: serialize_with_extra_file(bundle, "big.npy", bytes(10**8)),
            "times its size",
        ),
        (lambda bundle: serialize_with_manifest_changes(bundle, metrics=None), "has no metrics"),
        (
            lambda bundle: serialize_with_manifest_changes(bundle, kind="x"),
            "manifest is invalid at .*'x'",
        ),
        (serialize_with_pickled_array, "Python objects"),
        (lambda bundle: serialize_with_external_weights(bundle, "secret"), "ONNXRuntimeError"),
        (
            lambda bundle: serialize_with_external_weights(bundle, str(Path("secret").resolve())),
            "ONNXRuntimeError",
        ),
        (
            lambda bundle: serialize_with_external_weights(
                bundle, f"../..{Path('secret').resolve()}"
            ),
            "ONNXRuntime",
        ),
        (
            lambda bundle: serialize_with_external_weights(bundle, "secret", "suggest"),
            "ONNXRuntimeError",
        ),
        (
            lambda bundle: serialize_with_array_offset(bundle, "first_slots", -(10**9)),
            "negative row",
        ),
        (
            lambda bundle: serialize_with_array_offset(bundle, "first_slots", 10**9),
            "ONNXRuntimeError",
        ),
        (
            lambda _: serialize_with_array_offset(load_format1_classifier(), "similar_rows", 10**9),
            "'similar_rows' has an index outside",
        ),
    ],
)
def test_malicious_bundle_executes_nothing_and_is_not_stored(run, trained, make_archive, message):
    Path("x.zip").write_bytes(make_archive(trained("default", "sx")[0]))
    with pytest.raises(InputError, match=message):
        run("models import x x.zip")
    with pytest.raises(InputError, match=f"^x.zip is not a bundle .*{message}"):
        Model.load("x.zip")
    assert not Path("ran").exists()
    assert run("models list")["models"] == []


def test_version_is_promoted_only_if_better_on_the_holdout(run, local, trained, dishes_file):
    accurate_bundle = trained()[0]
    database = open_database(local)
    inverted_bundle = replace(
        accurate_bundle,
        arrays=accurate_bundle.arrays | {"logit_scale": -accurate_bundle.arrays["logit_scale"]},
    )
    run(f"import d --pairs {dishes_file}")
    publish_bundle(database, "d", inverted_bundle)

    def publish_candidate(bundle):
        publisher = Publisher(database, local, "d", "catsetmat", Promotion.IF_BETTER)
        graph = publisher.split_holdout(load_pairs(database, "d")[0], seed=0)
        publisher.publish(replace(bundle, manifest=bundle.manifest.model_copy(deep=True)))
        return len(graph.pairs), read_model_states(database)["d"].live_version

    initial_pair_count = run("show d")["pairs"]
    assert publish_candidate(accurate_bundle) == (
        initial_pair_count,
        1,
    )  # nothing is new to the live version
    distinct_pairs = {str(pair): pair for pair in synthetic_dishes(100, 5)}
    new_pairs_path = write_jsonl(Path("more.jsonl"), list(distinct_pairs.values()))
    summary = run(f"import d --append --pairs {new_pairs_path}")
    assert publish_candidate(accurate_bundle) == (summary["pairs"] - 30, 3)
    assert publish_candidate(inverted_bundle) == (summary["pairs"] - 30, 3)
    comparison = run("models show d")["details"][3]["manifest"]["metrics"]["comparison"]
    assert comparison["live"] > 0.85 > 0.15 > comparison["new"]


@pytest.mark.parametrize("split", ["train", None])
def test_holdout_excludes_training_and_test_labels(classifier, split):
    live_classifier = Classifier(classifier()[0], Device.CPU)
    graph = make_node_graph()
    assert split_holdout(graph, live_classifier, 0)[1].example_count == 0
    unseen_ids = {node.name for node in graph.nodes[2::4]}  # half of the test nodes
    for node in graph.nodes:
        node.split = split if node.name in unseen_ids else node.split
    training_graph, holdout = split_holdout(graph, live_classifier, 0)
    holdout_ids = {query["id"] for query in holdout.nodes}
    assert len(holdout_ids) == 30
    assert holdout_ids <= unseen_ids
    assert all(node.label is None for node in training_graph.nodes if node.name in holdout_ids)
    assert holdout.compute_metric(live_classifier) > 0.9


def test_out_of_memory_error_splits_the_batch_once(trained, monkeypatch):
    matcher = Matcher(trained()[0], Device.CPU)
    request = {"pairs": [POSITIVE_PAIR] * 4}
    original_run = matcher.session._session.run
    expected = matcher.predict(request)[0]["score"]

    def run_with_memory_limit(outputs, inputs):
        if len(inputs["counts"]) > 2 * 2:
            raise RuntimeError("Failed to allocate memory for requested buffer of size 1024")
        return original_run(outputs, inputs)

    monkeypatch.setattr(matcher.session._session, "run", run_with_memory_limit)
    assert [prediction["score"] for prediction in matcher.predict(request)] == pytest.approx(
        [expected] * 4
    )
    with pytest.raises(OutOfMemoryError):
        matcher.predict({"pairs": [POSITIVE_PAIR] * 5})
