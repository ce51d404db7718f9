"""A stored node whose features changed after training is predicted from its current data."""

import json
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest

import hyperset
from hyperset_core.data.hypergraph import LinkedNode
from hyperset_core.inference.chunks import run_to_completion
from hyperset_core.inference.dhgnn import stale_nodes
from hyperset_core.inference.loader import create_predictor
from hyperset_core.options import Device
from hyperset_core.store.appender import save_hypergraph
from hyperset_core.store.database import open_database
from hyperset_core.store.models import publish_bundle
from tests.end_to_end.test_released import restore_released_store
from tests.event_table import make_event_graph
from tests.support import start_server, wait_until, write_jsonl
from tests.synthetic_graphs import make_node_graph, make_raw_features

NEW_FEATURES = make_raw_features(1, np.random.default_rng(1))


@pytest.fixture
def model(run, local, classifier, monkeypatch):
    """The live version of `trees`, which polls the store before every call."""
    monkeypatch.setattr("hyperset.api.model.POLL_SECONDS", 0)
    database = open_database(local)
    entry = save_hypergraph(database, "trees", make_node_graph())
    bundle = deepcopy(classifier()[0])
    bundle.manifest.revision = entry.revision
    publish_bundle(database, "trees", bundle, hypergraph_uid=entry.uid)
    return hyperset.NodeClassifier("trees")


def append_nodes(run, *records, name="trees"):
    run(f"import {name} --append --nodes {write_jsonl(Path('nodes.jsonl'), records)}")


def build_equivalent_query(index):
    """Return a new node with `NEW_FEATURES` and the links of node `index`, less that node."""
    graph = make_node_graph()
    neighbors = [sum(edge) - index for edge in graph.edges.tolist() if index in edge]
    member_lists = [set(members) - {index} for members in graph.hyperedges if index in members]
    return {
        "features": NEW_FEATURES,
        "neighbors": [f"n{row}" for row in neighbors],
        "hyperedges": [{"nodes": [f"n{row}" for row in rows]} for rows in member_lists if rows],
    }


def test_changed_node_equals_a_new_node_with_its_other_links(run, model):
    [old_prediction] = model.classify(["n12"])
    append_nodes(run, {"id": "n12", "features": NEW_FEATURES})
    [expected] = model.classify([build_equivalent_query(12)])
    assert expected["probabilities"] != pytest.approx(old_prediction["probabilities"], abs=1e-3)
    explanation = model.explain("n12")
    for actual in (*model.classify(["n12"]), explanation, run("classify trees --node n12")):
        assert actual["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-4)
    assert "n12" not in [entry["id"] for entry in explanation["similar"]]

    Path("ids.csv").write_text("id\nn12\n")
    model.classify_file("ids.csv", "out.jsonl")
    [row] = map(json.loads, Path("out.jsonl").read_text().splitlines())
    assert row["probability"] == pytest.approx(max(expected["probabilities"].values()), abs=1e-4)


@pytest.mark.parametrize(("max_comparisons", "expected_stale_ids"), [(9, set()), (0, {"n1", "n2"})])
def test_new_labels_links_and_columns_keep_the_prediction(
    run, model, monkeypatch, max_comparisons, expected_stale_ids
):
    monkeypatch.setattr(stale_nodes, "MAX_COMPARISONS_PER_POLL", max_comparisons)
    expected = model.classify(["n0", "n1", "n2"])
    append_nodes(run, {"id": "n0", "label": "beech"}, {"id": "n1", "features": {"extra": 1}})
    Path("edges.csv").write_text("source,target\nn1,n2\n")
    run("import trees --append --edges edges.csv")
    assert model.classify(["n0", "n1", "n2"]) == expected
    assert model._predictor.stale_ids == expected_stale_ids


def test_deleted_node_has_no_prediction(run, model):
    Path("ids.csv").write_text("id\nn12\n")
    run("delete trees --records ids.csv --yes")
    deleted, remaining = model.classify(["n12", "n13"])
    assert (deleted["label"], remaining["label"]) == (None, "beech")
    assert model._predictor.stale_ids == {"n12"}


def test_node_moved_to_a_later_time_does_not_read_its_own_label(event_model):
    bundle = deepcopy(event_model("multiclass")[0])
    features = make_event_graph().nodes[300].features | {"time": "2020-10-29"}

    def predict_outputs():
        predictor = create_predictor(bundle, Device.CPU)
        item = predictor.encode_stored_node("n300", LinkedNode(features, [], []))
        row = predictor.nodes.find_row("n300")
        assert item.hyperedges
        assert row not in predictor.build_inputs([item])[0]["links"]
        return row, run_to_completion(predictor.predict_outputs([item]))

    row, expected = predict_outputs()
    assert bundle.arrays["history_labels"][row].any()
    bundle.arrays["history_labels"][row] = 0
    bundle.arrays["history_sums"][:] = 0  # every stored sum may include the label
    np.testing.assert_array_equal(predict_outputs()[1], expected)


def test_format_1_model_predicts_a_changed_node(run, local):
    restore_released_store(local)
    node_id = hyperset.NodeClassifier()._predictor.nodes.names[0]
    [old_prediction] = hyperset.NodeClassifier().classify([node_id])
    record = {"id": node_id, "features": {"subject": "unrelated", "minutes": 900}}
    append_nodes(run, record, name=hyperset.NodeClassifier().name)
    [prediction] = hyperset.NodeClassifier().classify([node_id])
    assert prediction["probabilities"] not in (None, old_prediction["probabilities"])


def test_service_predicts_a_changed_node_and_withholds_its_data(run, local, model):
    [expected] = model.classify([build_equivalent_query(12)])
    expected_probabilities = pytest.approx(expected["probabilities"], abs=1e-4)
    with start_server(local) as client:
        append_nodes(run, {"id": "n12", "features": NEW_FEATURES})

        def is_prediction_current():
            response = client.post("/classify/nodes", json={"nodes": [{"id": "n12"}]})
            return response.json()["predictions"][0]["probabilities"] == expected_probabilities

        wait_until(is_prediction_current)
        explanation = client.post("/explain/nodes", json={"node": {"id": "n12"}}).json()
    assert explanation["probabilities"] == expected_probabilities
    assert explanation["features"] == explanation["neighbors"] == []
