import json

import numpy as np
import pytest

from hyperset_core.data.hypergraph import Node, NodeHypergraph
from hyperset_core.data.ragged import Ragged
from hyperset_core.features.vectors import to_features
from hyperset_core.inference.dhgnn.classifier import Classifier
from hyperset_core.options import Device
from hyperset_core.settings import Settings
from hyperset_core.store.appender import save_hypergraph
from hyperset_core.store.database import open_database
from hyperset_core.store.models import publish_bundle
from tests.core.inference.dhgnn.test_classifier import make_new_node_queries, predict_probabilities
from tests.support import post_openapi_examples, run_cli, start_server, write_jsonl
from tests.synthetic_graphs import make_node_graph, make_raw_features

PATH = "/classify/nodes"


@pytest.fixture(scope="module")
def installation(tmp_path_factory, classifier):
    settings = Settings(home=tmp_path_factory.mktemp("home"), database_url=None)
    database = open_database(settings)
    bundle = classifier()[0]
    publish_bundle(
        database,
        "trees",
        bundle,
        hypergraph_uid=save_hypergraph(database, "trees", make_node_graph()).uid,
    )
    with start_server(settings, is_admin=True) as client:
        yield client, database


@pytest.fixture
def client(installation):
    return installation[0]


def classify_nodes(client, *queries):
    return client.post(PATH, json={"nodes": queries}).json()["predictions"]


def test_predictions_are_in_request_order(client, classifier):
    queries = [
        query
        for index, new in enumerate(make_new_node_queries(150))
        for query in ({"id": f"n{index}"}, new)
    ]
    expected = predict_probabilities(Classifier(classifier()[0], Device.CPU), queries)
    for count in (1, 4, 300):  # predicted immediately, batched, and time-sliced
        probabilities = [
            list(prediction["probabilities"].values())
            for prediction in classify_nodes(client, *queries[:count])
        ]
        assert np.array(probabilities) == pytest.approx(expected[:count], abs=1e-5)


def test_a_node_stored_since_training_is_classified_from_its_rows(installation):
    client, database = installation
    assert classify_nodes(client, {"id": "late"})[0]["label"] is None
    graph = make_node_graph()
    features = make_raw_features(1, np.random.default_rng(5))
    late_nodes = [
        Node("late", features=to_features(features)),
        Node("odd", features=to_features({"x": [1]})),
    ]
    sets = [
        [*members, 240] if index == 1 else members for index, members in enumerate(graph.hyperedges)
    ]
    grown_graph = NodeHypergraph(
        graph.nodes + late_nodes,
        np.vstack([graph.edges, [4, 240]]),
        Ragged.from_rows([*sets, [7, 10, 240]]),
        [*graph.hyperedge_names, "recent"],
    )
    save_hypergraph(database, "trees", grown_graph, replace=True)
    equivalent_query = {
        "features": features,
        "neighbors": ["n4"],
        "hyperedges": ["e1", {"nodes": ["n7", "n10"]}],
    }
    stored, new, odd = classify_nodes(client, {"id": "late"}, equivalent_query, {"id": "odd"})
    assert (stored["id"], stored["label"], stored["unknown_neighbors"]) == ("late", "beech", [])
    assert stored["probabilities"] == pytest.approx(new["probabilities"], abs=1e-5)
    assert "does not fit this model" in odd["reason"]


def build_sparse_node(indices, values="[1]"):
    return f'{{"features": {{"words": {{"dim": 60, "indices": {indices}, "values": {values}}}}}}}'


INVALID_NODES = [
    ('{"features": {"size": [1, 2]}}', "nodes[1].features.size: Needs 4 dimensions, not 2"),
    ('{"features": {"colour": [1]}}', "nodes[1].features.colour: The model's modalities are: size"),
    ('{"features": {"": [1]}}', "nodes[1].features"),
    (build_sparse_node("[-1]"), "indices[0]: Input should be greater than or equal to 0"),
    (build_sparse_node("[60]"), "nodes[1].features.words: Give distinct indices from 0 to 59"),
    (build_sparse_node("[1]", "[NaN]"), "finite"),
    (build_sparse_node("[1]", "[1e39]"), "nodes[1].features.words: Values should be within"),
    ('{"neighbours": ["n1"]}', "nodes[1].neighbours"),
    ('{"hyperedges": [{"nodes": []}]}', "at least 1"),
    (json.dumps({"neighbors": ["n1"] * 10_001}), "at most 10000"),
]


@pytest.mark.parametrize(("entry", "detail"), INVALID_NODES, ids=range(len(INVALID_NODES)))
def test_invalid_nodes_get_422(client, entry, detail):
    response = client.post(PATH, content=f'{{"nodes": [{{"id": "n1"}}, {entry}]}}')
    assert response.status_code == 422
    assert detail in response.json()["detail"]


def test_openapi_examples_succeed(client):
    responses = post_openapi_examples(client)
    assert len(responses) == 5
    assert all(prediction["label"] for prediction in responses[PATH]["predictions"])


def test_imported_files_are_trained_on_and_served(local, tmp_path):
    graph = make_node_graph(90)
    records = [{"id": node.name, "label": node.label} for node in graph.nodes]
    groups = [{"nodes": [f"n{n}" for n in members]} for members in graph.hyperedges]
    files = write_jsonl(tmp_path / "n.jsonl", records), write_jsonl(tmp_path / "h.jsonl", groups)
    stdout = run_cli(local, "import", "t", "--nodes", files[0], "--hyperedges", files[1]).stdout
    assert "Stored 90 nodes" in stdout
    stdout = run_cli(local, "train", "dhgnn", "t", "--class-weight", "balanced").stdout
    assert "On 12 test nodes, after learning from 66 labels" in stdout
    with start_server(local) as client:
        predictions = classify_nodes(
            client, {"id": "n0"}, {"hyperedges": [{"nodes": ["n2", "n5"]}]}
        )
    assert [prediction["label"] for prediction in predictions] == ["ash", "cedar"]
