"""Exact training data needs the admin key, on JSON routes and in uploads."""

import json
from itertools import chain
from typing import get_args, get_type_hints

import numpy as np
import pytest
from pydantic import SecretStr

from hyperset_core.data.hypergraph import Node, NodeHypergraph
from hyperset_core.operations import OPERATIONS
from hyperset_core.settings import Settings
from hyperset_core.store.appender import save_hypergraph
from hyperset_core.store.database import open_database
from hyperset_core.store.models import publish_bundle
from tests.support import start_server
from tests.synthetic_graphs import make_node_graph

USER_HEADERS = {"X-API-Key": "k"}


@pytest.fixture(scope="module")
def client(tmp_path_factory, trained, classifier):
    """The nodes `late` and `later` were stored after training, with an edge between them."""
    home = tmp_path_factory.mktemp("home")
    settings = Settings(home=home, database_url=None, api_key=SecretStr("k"))
    database = open_database(settings)
    graph = make_node_graph()
    grown_graph = NodeHypergraph(
        [*graph.nodes, Node("late"), Node("later")],
        np.vstack([graph.edges, [4, 240], [240, 241]]),
        graph.hyperedges,
        graph.hyperedge_names,
    )
    uid = save_hypergraph(database, "trees", grown_graph).uid
    publish_bundle(database, "trees", classifier()[0], hypergraph_uid=uid)
    publish_bundle(database, "paper", classifier("paper")[0])
    publish_bundle(database, "dishes", trained()[0])
    with start_server(settings, is_admin=True) as client:
        yield client


def post_with_each_key(client, path, body):
    """Return the admin key's response, then the API key's."""
    responses = [client.post(path, json=body, headers=headers) for headers in ({}, USER_HEADERS)]
    assert [response.status_code for response in responses] == [200, 200]
    return [response.json() for response in responses]


@pytest.mark.parametrize("name", OPERATIONS)
def test_declared_fields_exist(name):
    operation = OPERATIONS[name]
    assert {*operation.admin_access.request_fields} <= get_type_hints(operation.request_type).keys()
    response_types = get_type_hints(operation.response_type)
    for field in operation.admin_access.response_fields:
        parent_type = response_types.get(field.parent or "predictions")
        record_type = get_args(parent_type)[0] if parent_type else operation.response_type
        assert field.name in get_type_hints(record_type)


def test_audit_and_evaluation_need_the_admin_key(client):
    paths = client.get("/openapi.json").json()["paths"]
    rejected_paths = set()
    for operation in OPERATIONS.values():
        route = paths[operation.path]["post"]
        for example in route["requestBody"]["content"]["application/json"]["examples"].values():
            status = client.post(
                operation.path, json=example["value"], headers=USER_HEADERS
            ).status_code
            assert status == (403 if "Needs the admin key" in route["description"] else 200)
            if status == 403:
                rejected_paths.add(operation.path)
    assert rejected_paths == {"/audit", "/evaluate/bipartite", "/evaluate/nodes"}
    assert "`exclude_known` is rejected" in paths["/rank/bipartite"]["post"]["description"]
    assert "`in_training` is null" in paths["/predict/bipartite"]["post"]["description"]


@pytest.mark.parametrize("candidates", [None, [["basil"]]])
def test_exclude_known_needs_the_admin_key(client, candidates):
    body = {"left": ["tomato"], "candidates": candidates, "exclude_known": False}
    admin_response, user_response = post_with_each_key(client, "/rank/bipartite", body)
    assert user_response == admin_response
    body["exclude_known"] = True
    assert client.post("/rank/bipartite", json=body).status_code == 200
    response = client.post("/rank/bipartite", json=body, headers=USER_HEADERS)
    assert response.status_code == 403
    assert response.json()["detail"].startswith("exclude_known: ")


@pytest.mark.parametrize(
    ("model", "node"),
    [
        ("trees", {"id": "n4"}),
        ("trees", {"id": "n4", "features": {"size": None}, "neighbors": []}),
        ("trees", {"id": "late"}),
        ("paper", {"id": "n4"}),
    ],
)
def test_a_stored_nodes_explanation_has_only_its_prediction(client, model, node):
    body = {"model": model, "node": node}
    admin_response, user_response = post_with_each_key(client, "/explain/nodes", body)
    assert admin_response["neighbors"]
    assert admin_response["similar"]
    public_fields = "model", "version", "id", "label", "probabilities"
    assert user_response.keys() == admin_response.keys()
    assert user_response.pop("explained_label") == user_response["label"]
    assert {name: value for name, value in user_response.items() if value} == {
        name: admin_response[name] for name in public_fields
    }


def test_a_new_nodes_explanation_omits_only_the_members_of_hyperedges(client):
    node = {"features": {"size": [50, 52, 50, 50]}, "hyperedges": ["e1", "absent"]}
    body = {"model": "paper", "node": node}
    expected, user_response = post_with_each_key(client, "/explain/nodes", body)
    assert expected["unknown_hyperedges"] == ["absent"]
    assert any(entry["id"] == "e1" and entry["nodes"] for entry in expected["hyperedges"])
    for entry in expected["hyperedges"]:
        entry["nodes"] = []
    assert user_response == expected


def test_unknown_neighbors_do_not_reveal_stored_links(client):
    nodes = [{"id": "late"}, {"id": "new", "neighbors": ["n4", "absent"]}]
    content = "".join(json.dumps(node) + "\n" for node in nodes)
    query = {"model": "trees", "name": "nodes.jsonl", "output": "jsonl"}
    for headers, expected in (({}, [["later"], ["absent"]]), (USER_HEADERS, [[], ["absent"]])):
        body = {"model": "trees", "nodes": nodes}
        response = client.post("/classify/nodes", json=body, headers=headers)
        predictions = response.json()["predictions"]
        assert [prediction["unknown_neighbors"] for prediction in predictions] == expected
        response = client.post("/predict/file", params=query, content=content, headers=headers)
        assert [json.loads(row)["unknown_neighbors"] for row in response.iter_lines()] == expected
        summary = json.loads(response.headers["Hyperset-Summary"])
        assert [entry["id"] for entry in summary["frequent_unknown_ids"]] == [*chain(*expected)]


def test_feature_issues_do_not_reveal_stored_features(client):
    body = {"model": "trees", "nodes": [{"id": "late"}, {"neighbors": ["n4"]}]}
    admin_response, user_response = post_with_each_key(client, "/classify/nodes", body)
    stored_prediction, new_prediction = admin_response["predictions"]
    assert stored_prediction["missing_features"] == new_prediction["missing_features"] != []
    redacted_fields = {"missing_features": [], "unknown_neighbors": []}
    assert user_response["predictions"] == [stored_prediction | redacted_fields, new_prediction]


def test_a_summary_suggests_a_hyperedge_id_only_with_the_admin_key(client):
    query = {"model": "trees", "name": "nodes.csv"}
    for headers, expected in (({}, "e1"), (USER_HEADERS, None)):
        content = "id,hyperedges\nnew,e1x\n"
        response = client.post("/predict/file", params=query, content=content, headers=headers)
        [entry] = json.loads(response.headers["Hyperset-Summary"])["frequent_unknown_ids"]
        assert entry["nearest"] == expected
