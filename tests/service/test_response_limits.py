"""Requests that are small, but whose tables or responses are not."""

import gzip
import re

import pytest

from hyperset_core.settings import Settings
from hyperset_core.store.database import open_database
from hyperset_core.store.models import publish_bundle
from tests.support import build_patched_command, scrape_metrics, start_server

LIMIT_BYTES = 2**20
# Set in the worker, as importing the routes any earlier would disable the metrics.
SMALL_LIMITS = f"""
from hyperset_service import server
def create_worker(create_default_worker=server.create_worker_app):
    from hyperset_core.io import readers
    from hyperset_service import predictions, uploads
    predictions.MAX_RESPONSE_BYTES = uploads.MAX_OUTPUT_FILE_BYTES = {LIMIT_BYTES}
    uploads.MAX_CELLS = 500_000
    readers.MAX_BATCH_CELLS = 4_000
    return create_default_worker()
server.create_worker_app = create_worker
"""


@pytest.fixture(scope="module")
def client(tmp_path_factory, trained, classifier):
    settings = Settings(home=tmp_path_factory.mktemp("home"), database_url=None)
    database = open_database(settings)
    publish_bundle(database, "dishes", trained()[0])
    publish_bundle(database, "trees", classifier()[0])
    with start_server(settings, command=build_patched_command(SMALL_LIMITS)) as client:
        yield client


def test_too_many_probabilities_are_rejected_before_inference(client):
    batch_count = scrape_metrics(client)("hyperset_batch_items_count")
    node = {"neighbors": ["n4"]}
    response = client.post("/classify/nodes", json={"nodes": [node] * 10_000})
    assert response.status_code == 413
    assert scrape_metrics(client)("hyperset_batch_items_count") == batch_count
    pattern = r"3 classes would exceed the limit of 1 MiB. Send at most ([\d,]+) nodes"
    max_node_count = int(re.search(pattern, response.json()["detail"])[1].replace(",", ""))
    response = client.post("/classify/nodes", json={"nodes": [node] * max_node_count})
    assert response.status_code == 200
    assert LIMIT_BYTES / 2 < len(response.content) <= LIMIT_BYTES
    assert scrape_metrics(client)("hyperset_batch_items_count") == batch_count + 1


def test_any_json_response_over_the_limit_is_rejected(client):
    pairs = [{"left": ["tomato"], "right": ["basil"]}] * 10_000
    pairs[:400] = [{"left": ["tomato", "?" * 500], "right": ["basil"]}] * 400
    response = client.post("/predict/bipartite", json={"pairs": pairs})
    assert response.status_code == 413
    assert "limit of 1 MiB" in response.json()["detail"]


@pytest.mark.parametrize(
    ("content", "query", "expected_message"),
    [
        # 2**20 / (3 * 8) rows. Parquet compresses them, so the output's size is within its limit.
        ("id\n" + "n4\n" * 50_000, {"model": "trees", "output": "parquet"}, "over 43,690 rows"),
        ("left,right\n" + "tomato,basil\n" * 15_000, {"output": "jsonl"}, "reply is over 1 MiB"),
        ("left,right" + ",c" * 98 + "\n" + "a,b\n" * 5_001, {}, "over 500,000 cells"),
        ("left,right\na,b" + "," * 2**24, {}, "line of over 8,388,608"),
        ("[" + "{}," * 2**22 + "{}]", {"name": "a.json.gz"}, "array of over 8,388,608"),
    ],
    ids=["classes", "output", "cells", "line", "array"],
)
def test_an_upload_over_a_limit_is_rejected(client, content, query, expected_message):
    query = {"model": "dishes", "name": "a.csv.gz"} | query
    response = client.post("/predict/file", params=query, content=gzip.compress(content.encode()))
    assert response.status_code == 413
    assert expected_message in response.json()["detail"]


def test_an_upload_that_is_predicted_in_several_batches_keeps_its_order(client):
    nodes = [{"id": f"n{index % 240}"} for index in range(1_200)]
    content = "id\n" + "".join(f"{node['id']}\n" for node in nodes)
    query = {"model": "trees", "name": "a.csv"}
    rows = client.post("/predict/file", params=query, content=content).text.splitlines()[1:]
    predictions = client.post("/classify/nodes", json={"nodes": nodes}).json()["predictions"]
    assert [row.split(",")[:2] for row in rows] == [
        [prediction["id"], prediction["label"] or ""] for prediction in predictions
    ]
