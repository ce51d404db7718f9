import json
import stat

import pytest
from pydantic import SecretStr

from hyperset_core.store.database import open_database
from hyperset_core.store.models import publish_bundle
from tests.core.inference.catsetmat.test_matcher import POSITIVE_PAIR
from tests.support import parse_console_link, run_cli, scrape_metrics, start_server

PREDICT_REQUEST = "POST", "/predict/bipartite", {"pairs": [POSITIVE_PAIR]}
READ_REQUESTS = [
    PREDICT_REQUEST,
    *(("GET", path, None) for path in ("/models", "/hypergraphs", "/metrics")),
]


def get_statuses(client, requests, headers):
    return [
        client.request(method, path, json=body, headers=headers).status_code
        for method, path, body in requests
    ]


def list_admin_requests(client):
    """Return a request for each route with a `{name}`, except those that show only metrics."""
    return [
        (method, path.format(name="g", version=1, part="pairs"), {"kind": "pairs"})
        for path, methods in client.get("/openapi.json").json()["paths"].items()
        for method in methods
        if "{name}" in path and not (method == "get" and path.endswith(("{name}", "/monitor")))
    ]


def test_each_key_authorizes_its_routes_and_is_never_logged(local, trained, tmp_path):
    publish_bundle(open_database(local), "dishes", trained()[0])
    key_directory = tmp_path / "keys"
    log_path = tmp_path / "log"
    keys_stdout = run_cli(local, "keys", key_directory).stdout
    keys = dict(
        line.split("=") for line in run_cli(local, "keys", key_directory, "--show").stdout.split()
    )
    api_key = keys["HYPERSET_API_KEY"]
    admin_key = keys["HYPERSET_ADMIN_KEY"]
    assert stat.S_IMODE((key_directory / "HYPERSET_ADMIN_KEY").stat().st_mode) == 0o600
    env = {"HYPERSET_SECRETS": str(key_directory), "HYPERSET_ACCESS_LOG": "true"}
    with log_path.open("w") as stderr, start_server(local, env=env, stderr=stderr) as client:
        user_headers = {"X-API-Key": api_key}
        admin_headers = {"Authorization": f"Bearer {admin_key}"}
        admin_requests = list_admin_requests(client)
        assert len(admin_requests) == 11
        for invalid_headers in (
            {},
            {"Authorization": f"Bearer {api_key[:-1]}"},
            {"X-API-Key": b"\xff"},
        ):
            assert set(get_statuses(client, READ_REQUESTS + admin_requests, invalid_headers)) == {
                401
            }
        assert set(
            get_statuses(client, READ_REQUESTS, user_headers)
            + get_statuses(client, READ_REQUESTS, admin_headers)
        ) == {200}
        assert set(get_statuses(client, admin_requests, user_headers)) == {403}
        assert not {401, 403, 500} & set(get_statuses(client, admin_requests, admin_headers))
        for path in ("/health/ready", "/openapi.json"):
            assert "dishes" not in client.get(path).text
            assert "dishes" in client.get(path, headers=user_headers).text
        response = client.get(
            f"/{admin_key}?key={admin_key}", headers=user_headers | {"X-Request-ID": "mine-1"}
        )
        assert response.headers["x-request-id"] == "mine-1"
        visible_text = (
            keys_stdout + response.text + client.get("/metrics", headers=admin_headers).text
        )
    lines = [json.loads(line) for line in log_path.read_text().splitlines()]
    assert [line["status"] for line in lines if line.get("request_id") == "mine-1"] == [404]
    assert not any(key in visible_text + log_path.read_text() for key in (api_key, admin_key))


def test_api_key_cannot_write(local):
    with start_server(local.model_copy(update={"api_key": SecretStr("k")})) as client:
        assert client.delete("/hypergraphs/g", headers={"X-API-Key": "k"}).status_code == 403


def test_with_no_key_only_local_callers_are_served(local):
    with start_server(local) as client:
        assert client.get("/health/ready").json()["models"] == []
        port = client.base_url.port
        list_requests = [("GET", "/models", None)]
        for host in (f"localhost:{port}", f"[::1]:{port}", "127.0.0.1"):
            assert get_statuses(
                client, list_requests, {"Host": host, "Origin": f"http://{host}"}
            ) == [200]
        for headers in (
            {"Host": "127.0.0.1.example"},
            {"Host": "["},
            {"Origin": "http://a.example"},
        ):
            assert get_statuses(client, list_requests, headers) == [403]
        assert scrape_metrics(client)("hyperset_refusals_total", reason="host") == 3


@pytest.mark.parametrize("host", ["0.0.0.0", ""])
def test_non_loopback_bind_address_needs_a_key(local, host):
    # Were the check to pass, the bad database URL would stop the server before it listens.
    invalid_settings = local.model_copy(update={"database_url": SecretStr("nonsense")})
    assert (
        "needs a key"
        in run_cli(invalid_settings, "serve", "--host", host, expected_exit_code=1).stderr
    )


def test_keyless_server_gives_callers_the_user_role(local, trained):
    """These requests are what nginx's `proxy_pass` sends: the upstream Host, no proxy header."""
    publish_bundle(open_database(local), "g", trained()[0])
    with start_server(local) as client:
        assert set(get_statuses(client, list_admin_requests(client), {})) == {403}
        assert "HYPERSET_ADMIN_KEY" in client.delete("/models/g").json()["detail"]
        assert set(get_statuses(client, READ_REQUESTS, {})) == {200}
        assert client.post("/explain/bipartite", json=POSITIVE_PAIR).json()["support"] == []
        assert client.post("/audit", json={}).status_code == 403


def test_with_no_key_the_printed_token_is_the_admin_key_until_the_server_stops(local, tmp_path):
    stdout_path = tmp_path / "stdout"
    log_path = tmp_path / "log"
    tokens = []
    env = {"HYPERSET_ACCESS_LOG": "true"}
    for worker_count in ("2", "1"):
        with (
            stdout_path.open("w") as stdout,
            log_path.open("w") as stderr,
            start_server(
                local, "--workers", worker_count, env=env, stdout=stdout, stderr=stderr
            ) as client,
        ):
            url, _, token = parse_console_link(stdout_path.read_text()).partition("/#token=")
            assert url == client.base_url
            # Each request has its own connection, so any worker may accept it.
            requests = [("DELETE", "/models/absent", None)] * 20
            headers = {"X-API-Key": token, "Connection": "close"}
            assert set(get_statuses(client, requests, headers)) == {404}
            for invalid_token in (*tokens, token[:-1], ""):
                assert get_statuses(client, requests[:1], {"X-API-Key": invalid_token}) == [403]
            assert get_statuses(client, requests[:1], headers | {"Host": "a.example"}) == [403]
            tokens.append(token)
        assert "DELETE /models/absent" in log_path.read_text()
        assert token not in log_path.read_text()


def test_a_server_with_a_key_prints_no_token(local, tmp_path):
    settings = local.model_copy(update={"api_key": SecretStr("k")})
    with (tmp_path / "stdout").open("w") as stdout, start_server(settings, stdout=stdout):
        assert (tmp_path / "stdout").read_text() == ""


def test_the_api_key_does_not_read_the_training_data_in_bulk(local, trained):
    publish_bundle(open_database(local), "dishes", trained()[0])
    user_headers = {"X-API-Key": "k"}
    settings = local.model_copy(update={"api_key": SecretStr("k")})

    def build_top_k_requests(k):
        matcher_requests = [
            ("POST", f"/{verb}/bipartite", {"left": ["tomato"], "k": k})
            for verb in ("rank", "suggest")
        ]
        return [*matcher_requests, ("POST", "/search/nodes", {"text": "", "k": k})]

    with start_server(settings, is_admin=True) as client:
        assert (
            get_statuses(
                client, build_top_k_requests(1_000) + build_top_k_requests(1_001), user_headers
            )
            == [200] * 3 + [403] * 3
        )
        assert get_statuses(client, build_top_k_requests(1_001), {}) == [200] * 3
        admin_explanation = client.post("/explain/bipartite", json=POSITIVE_PAIR).json()
        user_explanation = client.post(
            "/explain/bipartite", json=POSITIVE_PAIR, headers=user_headers
        ).json()
        audit = [("POST", "/audit", {"k": 1})]
        assert get_statuses(client, audit, user_headers) + get_statuses(client, audit, {}) == [
            403,
            200,
        ]
        [pair] = client.post("/audit", json={"k": 1}).json()["examples"]
        for count in (1, 100, 5_000):  # batched, then time-sliced by cost and by body size
            body = {"pairs": [{"left": pair["left"], "right": pair["right"]}] * count}
            for headers, expected in ((user_headers, None), ({}, True)):
                response = client.post("/predict/bipartite", json=body, headers=headers)
                predictions = response.json()["predictions"]
                assert {prediction["in_training"] for prediction in predictions} == {expected}
        rank_body = {"left": ["tomato"], "candidates": [["basil"]], "k": 5_000}
        assert get_statuses(client, [("POST", "/rank/bipartite", rank_body)], user_headers) == [200]
    assert len(admin_explanation["support"]) == 5
    assert user_explanation == admin_explanation | {"support": [], "in_training": None}
