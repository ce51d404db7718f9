import json
import random

import numpy as np
import pytest
import sqlalchemy as sa
from typer.testing import CliRunner

import hyperset
from hyperset.cli.main import app
from hyperset.datasets import synthetic_dishes
from hyperset_core.data.labels import parse_node_label
from hyperset_core.data.schema import TableSchema
from hyperset_core.monitoring import batches
from hyperset_core.options import Task
from hyperset_core.store.appender import save_hypergraph
from hyperset_core.store.models import delete_versions
from hyperset_core.store.tables import prediction_batches
from tests.event_table import format_event_label, make_event_graph
from tests.monitored_store import MonitoredStore

BATCH_SIZE = 100


def make_pairs(seed, is_shuffled=False, count=BATCH_SIZE):
    pairs = synthetic_dishes(count, seed + 1)
    right_sets = [pair["right"] for pair in pairs]
    if is_shuffled:
        random.Random(seed).shuffle(right_sets)
    return [
        {"id": f"p{seed}-{index}", "left": pair["left"], "right": right}
        for index, (pair, right) in enumerate(zip(pairs, right_sets, strict=True))
    ]


def make_nodes(task, seed, is_shuffled=False):
    """Return new nodes from the distribution of `tests.event_table`."""
    rng = np.random.default_rng(seed + 1)
    nodes = []
    labels = []
    for index in range(BATCH_SIZE):
        team_index = int(rng.integers(8))
        features = {
            "time": "2021-02-10",
            "size": float(rng.normal()),
            "team": f"t{team_index}",
            "tags": [str(tag) for tag in rng.choice(12, 3, replace=False)],
        }
        score = 100 + 3 * features["size"] + 4 * (team_index % 2) + rng.normal(0, 0.5)
        label = format_event_label({"features": features, "score": score}, task)
        labels.append(parse_node_label(label, TableSchema(task=task)))
        nodes.append({"id": f"new{index}", "features": features})
    if is_shuffled:
        random.Random(seed).shuffle(labels)
    return [node | {"label": label} for node, label in zip(nodes, labels, strict=True)]


@pytest.fixture
def pair_store(local, dishes, trained):
    return MonitoredStore(local, dishes, trained()[0])


@pytest.fixture
def create_node_store(local, event_model):
    return lambda task: MonitoredStore(local, make_event_graph(task), event_model(task)[0])


def count_batches(store):
    with store.database.begin_read() as connection:
        return connection.scalar(sa.select(sa.func.count()).select_from(prediction_batches))


def test_shuffled_pairs_are_always_flagged_and_unchanged_pairs_at_most_once(pair_store):
    flag_counts = {False: 0, True: 0}
    for seed in range(20):
        for is_shuffled in flag_counts:
            pairs = make_pairs(seed, is_shuffled)
            pair_store.append_records(pairs=pairs)
            report = pair_store.build_report()
            assert report["scored_records"] == BATCH_SIZE
            assert bool(report["corruption"]) == is_shuffled
            flag_counts[is_shuffled] += report["metrics"][0]["is_degraded"]
            pair_store.delete_pairs(pairs)
    assert flag_counts[True] == 20
    assert flag_counts[False] <= 1


@pytest.mark.parametrize("task", Task)
def test_shuffled_labels_are_always_flagged_and_unchanged_labels_at_most_once(
    create_node_store, task
):
    store = create_node_store(task)
    flag_counts = {False: 0, True: 0}
    for seed in range(20):
        for is_shuffled in flag_counts:
            store.append_records(nodes=make_nodes(task, seed, is_shuffled))  # replaces the last
            report = store.build_report()
            assert report["scored_records"] == BATCH_SIZE
            assert bool(report["corruption"]) == is_shuffled
            flag_counts[is_shuffled] += any(metric["is_degraded"] for metric in report["metrics"])
    assert flag_counts[True] == 20
    assert flag_counts[False] <= 1


def test_stored_predictions_follow_their_records_and_their_model(settings, dishes, trained):
    store = MonitoredStore(settings, dishes, trained()[0])
    assert store.score_records().record_count == 0
    store.append_records(pairs=make_pairs(0))
    pending_metrics = store.build_report()["metrics"]
    assert not store.score_records().is_corrupt
    assert store.simulate_refresh().record_count == BATCH_SIZE
    assert count_batches(store) == 1
    assert store.build_report()["metrics"] == pending_metrics

    shuffled_pairs = make_pairs(1, is_shuffled=True, count=150)
    store.append_records(pairs=shuffled_pairs)
    assert "no better than chance" in store.simulate_refresh().reason
    report = store.build_report()
    assert (report["scored_records"], report["version"], report["trained_version"]) == (250, 3, 1)
    assert report["is_degraded"]
    assert "250 of the 850 pairs" in report["training_reasons"][-1]

    store.delete_pairs(shuffled_pairs)
    assert store.build_report()["metrics"] == pending_metrics
    delete_versions(store.database, "m")
    store.score_records()
    assert count_batches(store) == 0


def test_single_pair_batches_accumulate_up_to_the_storage_limit(pair_store, monkeypatch):
    monkeypatch.setattr(batches, "MAX_STORED_RECORDS", 2)
    for seed in range(3):
        pair_store.append_records(pairs=make_pairs(seed, count=1))
        assert not pair_store.simulate_refresh().is_corrupt
    report = pair_store.build_report()
    assert (report["new_records"], report["scored_records"]) == (3, 2)
    assert report["metrics"][0]["current"] is None
    stored_batches = batches.read_batches(
        pair_store.database, pair_store.version.model_id, pair_store.predictor.manifest
    )
    assert [batch.record_mask.tolist() for batch in stored_batches] == [[True] + [False] * 5] * 2


def test_unknown_ids_are_drift_and_not_corruption(pair_store):
    pairs = [
        pair | {"left": [f"{index}#{name}" for index, name in enumerate(pair["left"])]}
        for pair in make_pairs(0)
    ]
    pair_store.append_records(pairs=pairs)
    assert not pair_store.score_records().is_corrupt
    report = pair_store.build_report()
    left_count, right_count = (sum(len(pair[side]) for pair in pairs) for side in ("left", "right"))
    assert report["unknown_id_fraction"] == left_count / (left_count + right_count)
    drift_flags = [(drift["feature"], drift["has_drifted"]) for drift in report["drift"]]
    assert drift_flags == [("left", True), ("right", False)]


def test_corrected_nodes_count_with_their_current_values(create_node_store):
    store = create_node_store(Task.MULTICLASS)
    store.append_records(nodes=make_nodes(Task.MULTICLASS, 0, is_shuffled=True))
    assert store.simulate_refresh().is_corrupt
    assert store.build_report()["is_degraded"]

    nodes = make_nodes(Task.MULTICLASS, 0)
    store.append_records(nodes=nodes)
    report = store.build_report()
    assert (report["scored_records"], report["is_degraded"]) == (BATCH_SIZE, False)
    assert report["unknown_id_fraction"] == 0
    assert not any(drift["has_drifted"] for drift in report["drift"])
    store.simulate_refresh()

    for node in nodes[:60]:
        node["features"]["size"] += 5
    store.append_records(nodes=nodes)
    report = store.build_report()
    assert report["scored_records"] == BATCH_SIZE - 60
    assert [drift["feature"] for drift in report["drift"] if drift["has_drifted"]] == ["size"]


def test_replaced_hypergraph_is_due_for_training(pair_store):
    save_hypergraph(pair_store.database, "g", make_event_graph(), replace=True)
    report = pair_store.build_report()
    assert (report["is_training_due"], report["is_degraded"]) == (True, False)


def test_command_exits_1_only_if_the_model_has_degraded(pair_store, run):
    assert run("monitor m")["new_records"] == 0
    pair_store.append_records(pairs=make_pairs(0))
    result = CliRunner().invoke(app, ["monitor"])
    assert (result.exit_code, "has not degraded" in result.stdout) == (0, True)
    pair_store.append_records(pairs=make_pairs(1, is_shuffled=True))
    result = CliRunner().invoke(app, ["monitor", "m", "--json"])
    assert (result.exit_code, json.loads(result.stdout)["is_degraded"]) == (1, True)
    assert hyperset.monitor("m")["scored_records"] == 2 * BATCH_SIZE
