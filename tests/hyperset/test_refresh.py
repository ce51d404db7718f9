"""What `refresh` publishes, and when. The tables have their own tests in `tests/training`."""

import json
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

import hyperset
from hyperset import refresher
from hyperset.cli.main import app
from hyperset.datasets import synthetic_dishes
from hyperset_core.bundle.manifest import FeatureSource
from hyperset_core.errors import InputError
from hyperset_core.inference.loader import load_predictor
from hyperset_core.io.records import write_records
from hyperset_core.store.appender import save_hypergraph
from hyperset_core.store.database import open_database
from hyperset_core.store.models import publish_bundle, read_model_states
from tests.support import BLOCK_TRAINING_IMPORTS, build_patched_command, publish_trained, run_cli
from tests.synthetic_graphs import CLASSES, make_node_graph, make_raw_features


@pytest.fixture
def store(run, local, trained, dishes):
    """A database with the hypergraph "dishes", and a live model of it with the same name."""
    database = open_database(local)
    publish_trained(database, "dishes", dishes, trained()[0])
    return database


@pytest.fixture
def refreshed_graphs(monkeypatch):
    """The graphs passed to `refresh_matcher`, which is replaced by one that changes nothing."""
    graphs = []

    def record_graph(bundle, graph, run, features):
        graphs.append(graph)
        return bundle

    monkeypatch.setattr("hyperset_training.catsetmat.refresh.refresh_matcher", record_graph)
    return graphs


def append_pair(database, pair_id):
    pair = {"id": pair_id, "left": ["tomato", "pasta"], "right": ["basil"]}
    write_records(database, "dishes", {"pairs": [pair]})


def invoke_cli(*arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    return result.exit_code, result.stdout


def read_newest_manifest():
    return hyperset.show_model("dishes")["details"][-1]["manifest"]


def test_refresh_with_nothing_new_needs_no_training_modules(store, local):
    command = build_patched_command(BLOCK_TRAINING_IMPORTS)
    stdout = run_cli(local, "refresh", "dishes", command=command).stdout
    assert stdout == "dishes: nothing is new since version 1.\n"


def test_versions_record_their_training_and_only_refreshed_ones_are_pruned(
    store, refreshed_graphs, run
):
    for pair_id in "abc":
        append_pair(store, pair_id)
        result = run("refresh dishes --keep 0")
    assert (result["status"], result["live"], result["pruned"]) == ("refreshed", 4, [2])
    manifest = read_newest_manifest()
    assert (manifest["revision"], manifest["counts"]["hyperedges"]) == (4, 603)
    refresh = manifest["refresh"]
    assert (refresh["trained_version"], refresh["trained_revision"]) == (1, 1)
    assert refresh["trained_counts"]["hyperedges"] == 600
    assert hyperset.prune("dishes", keep=0)["versions"] == [1, 3, 4]

    run("models export dishes refreshed.zip")
    run("models import dishes refreshed.zip --no-promote")
    assert hyperset.refresh("dishes", keep=0)["pruned"] == []


def test_show_names_the_new_pairs_the_refresh_and_the_split(store, refreshed_graphs, monkeypatch):
    monkeypatch.setattr("hyperset.cli.output.stdout_console._width", 200)
    for pair_id in "ab":
        append_pair(store, pair_id)
    hyperset.refresh("dishes")
    *_, trained_row, refreshed_row = invoke_cli("models", "show", "dishes")[1].splitlines()
    assert "2 new pairs  random" in trained_row
    assert "2 (live), refresh of 1" in refreshed_row


def test_corrupt_batch_stays_excluded_while_deletions_apply(store, refreshed_graphs):
    append_pair(store, "retracted")
    hyperset.refresh("dishes")
    pairs = synthetic_dishes(201, seed=1)
    shuffled_pairs = [
        {"id": f"s{index}", "left": pairs[index]["left"], "right": pairs[index + 1]["right"]}
        for index in range(200)
    ]
    write_records(store, "dishes", {"pairs": shuffled_pairs})

    def refresh_corrupt_batch():
        exit_code, stdout = invoke_cli("refresh", "dishes", "--json")
        result = json.loads(stdout)
        assert (exit_code, result["status"]) == (1, "corrupt")
        return result["version"], result["live"]

    assert refresh_corrupt_batch() == (None, 2)
    hyperset.delete_records("dishes", [{"id": "retracted"}])
    assert refresh_corrupt_batch() == (3, 3)
    assert refreshed_graphs[-1].ids == [None] * 600
    assert refresh_corrupt_batch() == (None, 3)
    hyperset.delete_records("dishes", [{"id": pair["id"]} for pair in shuffled_pairs])
    assert hyperset.refresh("dishes")["status"] == "refreshed"
    assert hyperset.refresh("dishes")["status"] == "unchanged"


def test_corrupt_labels_stay_excluded_while_a_node_is_deleted(run, local, classifier):
    database = open_database(local)
    publish_trained(database, "trees", make_node_graph(), classifier()[0])
    rng = np.random.default_rng(0)
    nodes = [
        {
            "id": f"c{index}",
            "label": CLASSES[rng.integers(3)],
            "features": make_raw_features(index, rng),
        }
        for index in range(120)
    ]
    write_records(database, "trees", {"nodes": nodes})
    hyperset.delete_records("trees", [{"id": "n0"}])
    for expected_version in (2, None):
        result = hyperset.refresh("trees")
        assert (result["status"], result["version"]) == ("corrupt", expected_version)
        assert result["training_due"] is None  # although over a quarter of the labels are new
    predictor = load_predictor(database, local, read_model_states(database)["trees"].get_version())
    assert set(predictor.nodes.names) == {f"n{index}" for index in range(1, 240)}


@pytest.mark.parametrize(
    ("concurrent_change", "expected"),
    [
        ("refresh", ("unchanged", [1, 2, 3])),
        ("rollback", ("held", [1, 2])),
        ("training", ("refreshed", [1, 2, 3, 4])),
        ("append", ("refreshed", [1, 2, 3])),
    ],
)
def test_concurrent_change_is_not_overwritten(
    store, refreshed_graphs, monkeypatch, trained, concurrent_change, expected
):
    append_pair(store, "a")
    hyperset.refresh("dishes")
    append_pair(store, "b")
    uid = refresher.load_graph(store, "dishes").entry.uid
    bundle = trained()[0]
    bundle = replace(bundle, manifest=bundle.manifest.model_copy(update={"revision": 2}))
    changes = {
        "refresh": lambda: hyperset.refresh("dishes"),
        "rollback": lambda: hyperset.rollback("dishes"),
        "training": lambda: publish_bundle(store, "dishes", bundle, hypergraph_uid=uid),
        "append": lambda: append_pair(store, "c"),
    }
    pending_changes = [changes[concurrent_change]]
    monkeypatch.setattr(
        refresher, "start_predictor", lambda *_: pending_changes and pending_changes.pop()()
    )
    status = hyperset.refresh("dishes")["status"]
    assert (status, hyperset.show_model("dishes")["versions"]) == expected
    if concurrent_change == "training":
        assert read_newest_manifest()["refresh"]["trained_version"] == 3
    if concurrent_change == "append":
        assert hyperset.refresh("dishes")["status"] == "refreshed"
        assert refreshed_graphs[-1].ids[-1] == "c"


def test_refresh_does_not_block_a_promotion_that_expects_its_weights(
    store, refreshed_graphs, trained
):
    append_pair(store, "a")
    hyperset.refresh("dishes")
    for _ in range(2):
        publish_bundle(store, "dishes", trained()[0], expected_live_version=1)
    assert hyperset.show_model("dishes")["live"] == 3


def test_changed_side_features_are_new(store, refreshed_graphs, trained, dishes):
    entry = save_hypergraph(store, "features", make_node_graph(6))
    bundle = trained()[0]
    manifest = bundle.manifest.model_copy(deep=True)
    manifest.settings.described_by = ["features"]
    manifest.feature_sources = {"left": FeatureSource(name="features", uid=entry.uid, revision=1)}
    publish_trained(store, "described", dishes, replace(bundle, manifest=manifest))
    assert hyperset.refresh("described")["status"] == "unchanged"
    write_records(store, "features", {"nodes": [{"id": "tomato"}]})
    statuses = [hyperset.refresh("described")["status"] for _ in range(2)]
    assert statuses == ["refreshed", "unchanged"]
    hyperset.delete_data("features")
    with pytest.raises(InputError, match="left features"):
        hyperset.refresh("described")


def test_all_skips_the_models_that_need_a_training(store, refreshed_graphs, run, trained, dishes):
    publish_bundle(store, "a-unstored", trained()[0])
    publish_trained(store, "b-replaced", dishes, trained()[0])
    save_hypergraph(store, "b-replaced", dishes, replace=True)
    append_pair(store, "a")
    statuses = [result["status"] for result in run("refresh --all")["models"]]
    assert statuses == ["skipped", "skipped", "refreshed"]
    with pytest.raises(InputError, match=r"was replaced .* Train again"):
        run("refresh b-replaced")
    with pytest.raises(InputError, match="name or --all"):
        run("refresh")
