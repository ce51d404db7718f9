import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from hyperset_core.inference.catsetmat.matcher import Matcher
from hyperset_core.options import Device
from hyperset_core.settings import Settings
from hyperset_core.store.database import open_database
from hyperset_core.store.models import publish_bundle
from tests.core.inference.catsetmat.test_matcher import (
    POSITIVE_PAIR,
    predict_scores,
    sample_random_pairs,
)
from tests.support import post_openapi_examples, scrape_metrics, start_server, wait_until

PATH = "/predict/bipartite"


@pytest.fixture(scope="module")
def client(tmp_path_factory, trained):
    settings = Settings(home=tmp_path_factory.mktemp("home"), database_url=None)
    publish_bundle(open_database(settings), "dishes", trained()[0])
    with start_server(settings, "--device", "cpu", is_admin=True) as client:
        yield client


def test_concurrent_requests_each_get_their_scores(client, trained):
    bundle = trained()[0]
    pairs = sample_random_pairs(bundle, 2_000)
    expected = predict_scores(Matcher(bundle, Device.CPU), pairs)
    # Single pairs are batched. The others are time-sliced, for their cost or their body size.
    slices = [slice(index, index + 1) for index in range(100)] + [slice(100, 300), slice(0, 2_000)]
    with ThreadPoolExecutor(16) as pool:
        responses = list(
            pool.map(
                lambda pair_slice: client.post(PATH, json={"pairs": pairs[pair_slice]}).json(),
                slices,
            )
        )
    for pair_slice, response in zip(slices, responses, strict=True):
        assert (response["model"], response["version"]) == ("dishes", 1)
        assert [prediction["score"] for prediction in response["predictions"]] == pytest.approx(
            expected[pair_slice], abs=1e-5
        )


def test_medium_request_finishes_before_an_earlier_large_one(client, trained):
    pairs = sample_random_pairs(trained()[0], 200)
    initial_batch_count = scrape_metrics(client)("hyperset_batch_items_count")
    with ThreadPoolExecutor(1) as pool:
        large = pool.submit(client.post, PATH, json={"pairs": pairs * 50})
        wait_until(
            lambda: scrape_metrics(client)("hyperset_batch_items_count") > initial_batch_count
        )
        medium = client.post(PATH, json={"pairs": pairs[:100]})
        assert not large.done()
    large_scores = [prediction["score"] for prediction in large.result().json()["predictions"]]
    assert [prediction["score"] for prediction in medium.json()["predictions"]] == pytest.approx(
        large_scores[:100], abs=1e-5
    )


def build_body(left='["a"]', extra=""):
    return f'{{"pairs": [{{"left": {left}, "right": ["x"]}}]{extra}}}'


INVALID_REQUESTS = [
    ("", 422, "Invalid JSON"),
    (b"\xff\xfe", 422, "Invalid JSON"),
    ("[" * 5_000, 422, ""),
    ("{}", 422, "pairs: Field required"),
    ('{"pairs": []}', 422, "at least 1"),
    (build_body("[]"), 422, "pairs[0].left: List should have at least 1"),
    *[
        (build_body(f'["a", {member}]'), 422, "pairs[0].left[1]: An id should be")
        for member in ("null", "true", "1.5", "NaN", "1e999", "[]", '" "', f'"{"x" * 501}"')
    ],
    (build_body('["\\ud800"]'), 422, "Invalid JSON"),
    (build_body(json.dumps(["a"] * 10_001)), 422, "at most 10000"),
    (json.dumps({"pairs": [POSITIVE_PAIR] * 10_001}), 422, "at most 10000"),
    (build_body() + " " * 8 * 2**20, 413, "8 MiB"),
    (build_body(extra=', "prior": 1'), 422, "prior"),
    (build_body(extra=', "prior": NaN'), 422, "prior"),
    (build_body(extra=', "modle": "dishes"'), 422, "modle"),
    (build_body(extra=', "version": 99999999999999999999'), 422, "version"),
    (build_body(extra=', "version": 2'), 404, "no version 2"),
    (build_body(extra=', "model": "\\u0000"'), 404, "Choose from: dishes"),
]


@pytest.mark.parametrize(
    ("content", "status", "detail"), INVALID_REQUESTS, ids=range(len(INVALID_REQUESTS))
)
def test_invalid_requests_get_problem_details(client, content, status, detail):
    response = client.post(PATH, content=content)
    assert response.status_code == response.json()["status"] == status
    assert response.headers["content-type"] == "application/problem+json"
    assert detail in response.json()["detail"]


def test_readiness_reports_the_execution_provider(client):
    assert client.get("/health/live").json() == {"status": "live"}
    assert client.get("/health/ready").json()["models"] == [
        {
            "model": "dishes",
            "version": 1,
            "kind": "catsetmat",
            "provider": "CPUExecutionProvider",
            "cpu_nodes": {},
        }
    ]


def test_openapi_examples_succeed(client):
    spec = client.get("/openapi.json").json()
    assert len(post_openapi_examples(client)) == 7
    content = spec["paths"][PATH]["post"]["requestBody"]["content"]["application/json"]
    [prediction] = client.post(PATH, json=content["examples"]["dishes"]["value"]).json()[
        "predictions"
    ]
    assert 0 < prediction["score"] < 1
    assert prediction["unknown_left"] == prediction["unknown_right"] == []
    for reference in json.dumps(spec).split('"#/components/schemas/')[1:]:
        assert reference.partition('"')[0] in spec["components"]["schemas"]


def test_running_server_loads_newly_published_versions(settings, database, trained, tmp_path):
    default = trained()[0]
    pooled = trained("pooled")[0]
    log = tmp_path / "log"
    with log.open("w") as stderr, start_server(settings, stderr=stderr) as client:

        def post_pair(**model_fields):
            return client.post(PATH, json={"pairs": [POSITIVE_PAIR], **model_fields}).json()

        assert post_pair()["status"] == 404
        publish_bundle(database, "a", default)
        first = post_pair()
        assert first["version"] == 1
        publish_bundle(database, "a", pooled)
        wait_until(lambda: post_pair()["version"] == 2)
        assert post_pair(version=1) == first
        publish_bundle(database, "a", replace(default, graph=b"not ONNX"))
        wait_until(lambda: "Cannot load version 3" in log.read_text())
        assert post_pair()["version"] == 2
        publish_bundle(database, "b", default)
        assert post_pair(model="b")["predictions"] == first["predictions"]
        assert post_pair()["detail"] == "model: Name one of: a, b."
    assert "ExecutionProvider" in log.read_text()
