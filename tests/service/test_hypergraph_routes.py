from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from hyperset_core.data.statistics import count_elements
from hyperset_core.store.appender import save_hypergraph
from hyperset_core.store.models import publish_bundle
from hyperset_core.store.nodes import load_nodes
from hyperset_core.store.pairs import load_pairs
from tests.support import start_server
from tests.synthetic_graphs import make_node_graph, make_raw_features


@pytest.fixture
def client(settings, database):
    with start_server(settings, is_admin=True) as client:
        yield client


def read_all_pages(client, path):
    records = []
    cursor = {}
    while True:
        page = client.get(path, params={"limit": 2, **cursor}).json()
        records += page["records"]
        if page["next"] is None:
            return records
        cursor = {"after": page["next"]}


def test_concurrent_appends_store_each_pair_once(client, database):
    for expected_status in (201, 200):
        assert client.put("/hypergraphs/p", json={"kind": "pairs"}).status_code == expected_status
    assert client.put("/hypergraphs/p", json={"kind": "nodes"}).status_code == 409
    pairs = [
        {"id": f"p{n}", "left": ["a", f"b{n}"], "right": ["a", f"c{n % 2}"], "time": "2019"}
        for n in range(5)
    ]

    def post_pairs(batch):
        return client.post("/hypergraphs/p/records", json={"pairs": batch}).json()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(post_pairs, [pairs[:1], pairs[:3], pairs[:4], pairs] * 2))
    assert post_pairs(pairs[::-1])["changed"] is False
    assert (
        post_pairs([{"left": ["new"], "right": ["x"]}, {"left": [], "right": ["x"]}])["status"]
        == 422
    )
    assert read_all_pages(client, "/hypergraphs/p/pairs") == pairs
    graph, _ = load_pairs(database, "p")
    assert graph.decode_pairs(graph.pairs) == [
        {"left": pair["left"], "right": pair["right"]} for pair in pairs
    ]
    assert [(entry["name"], entry["nodes"]) for entry in client.get("/hypergraphs").json()] == [
        ("p", 9)
    ]
    assert [client.delete("/hypergraphs/p").status_code for _ in range(2)] == [204, 404]


def test_node_upserts_are_atomic(client, database):
    initial_records = {
        "nodes": [{"id": n, "label": "x", "features": {"v": [1, 2], "size": 3}} for n in "abc"],
        "edges": [{"source": "b", "target": "a"}],
        "hyperedges": [{"id": "e", "nodes": ["a"]}, {"nodes": ["a", "b"]}],
        "types": {"size": "categorical"},
    }
    client.put("/hypergraphs/n", json={"kind": "nodes", **initial_records})
    updated_records = {
        "nodes": [{"id": "b", "label": "y", "features": {"size": 4}}, {"id": "d"}],
        "edges": [{"source": a, "target": b} for a, b in ("ab", "ad", "ac", "cd")],
        "hyperedges": [{"id": "e", "nodes": ["a", "d"]}, {"nodes": ["b", "a"]}, {"nodes": ["c"]}],
    }
    responses = [
        client.post("/hypergraphs/n/records", json=updated_records).json() for _ in range(2)
    ]
    assert [(response["revision"], response["changed"]) for response in responses] == [
        (3, True),
        (3, False),
    ]
    for invalid_body, message in (
        ({"nodes": [{"id": "z"}], "edges": [{"source": "z", "target": "?"}]}, "edges[0]: the node"),
        ({"nodes": [{"id": "z", "features": {"v": [1]}}]}, "nodes[0]: features.v has 1 dim"),
        ({"nodes": [{"id": "z", "features": {"v": 1}}]}, "a vector on some nodes only"),
        ({"pairs": [{"left": ["a"], "right": ["b"]}]}, "holds nodes, not pairs"),
    ):
        assert message in client.post("/hypergraphs/n/records", json=invalid_body).json()["detail"]

    nodes = read_all_pages(client, "/hypergraphs/n/nodes")
    assert [node["id"] for node in nodes] == list("abcd")
    assert (nodes[1]["label"], nodes[1]["features"]) == ("y", {"v": [1, 2], "size": "4"})
    edges = read_all_pages(client, "/hypergraphs/n/edges")
    assert [edge["source"] + edge["target"] for edge in edges] == ["ab", "ac", "ad", "cd"]
    sets = [
        (entry["id"], "".join(entry["nodes"]))
        for entry in read_all_pages(client, "/hypergraphs/n/hyperedges")
    ]
    assert sets == [("e", "ad"), (None, "ab"), (None, "c")]
    assert load_nodes(database, "n")[0].column_types == {"size": "categorical"}


def test_posted_node_is_classified_immediately_and_counted_in_model_details(
    client, database, classifier
):
    uid = save_hypergraph(database, "trees", make_node_graph()).uid
    bundle = classifier()[0]
    source = {"hypergraph": "trees", "revision": 1, "counts": count_elements(make_node_graph())}
    publish_bundle(
        database,
        "m",
        replace(bundle, manifest=bundle.manifest.model_copy(update=source)),
        hypergraph_uid=uid,
    )
    node = {"id": "new", "features": make_raw_features(2, np.random.default_rng(0))}
    body = {"nodes": [node], "edges": [{"source": "new", "target": "n5"}]}
    assert client.post("/hypergraphs/trees/records", json=body).is_success
    [prediction] = client.post("/classify/nodes", json={"nodes": [{"id": "new"}]}).json()[
        "predictions"
    ]
    assert prediction["label"] == "cedar"
    [version] = client.get("/models/m").json()["details"]
    assert version["moved"] == {"revision": 1, "nodes": 1, "edges": 1, "hyperedges": 0, "labels": 0}
    client.delete("/hypergraphs/trees")
    assert client.get("/models/m").json()["details"][0]["moved"] is None
    assert client.post("/classify/nodes", json={"nodes": [{"id": "n1"}]}).is_success
