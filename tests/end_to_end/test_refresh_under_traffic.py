"""Appends, deletions and refreshes on Postgres, while a server handles requests."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import pytest

from hyperset_core.settings import Settings
from hyperset_core.store.database import Database
from tests.support import publish_trained, start_server, wait_until
from tests.synthetic_graphs import make_node_graph

NEW_PAIR = {"left": ["quince", "medlar"], "right": ["mace", "saffron"]}
PREDICTION_REQUESTS = {
    "/predict/bipartite": {"pairs": [NEW_PAIR]},
    "/suggest/bipartite": {"left": ["quince", "tomato"], "side": "right", "k": 100},
    "/rank/bipartite": {"left": ["quince", "tomato"], "k": 100},
    "/explain/nodes": {"node": {"neighbors": ["late", "n1"]}},
}


@contextmanager
def send_traffic(client):
    """Repeat `PREDICTION_REQUESTS` in a thread, and assert on exit that none has failed."""
    stop_event = Event()

    def repeat_requests():
        round_count = 0
        while not stop_event.wait(0.05):
            post_requests(client)
            round_count += 1
        return round_count

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(repeat_requests)
        try:
            yield
        finally:
            stop_event.set()
        assert future.result() > 0


def post_requests(client):
    """Return the JSON response to each of `PREDICTION_REQUESTS`, by path."""
    return {
        path: client.post(path, json=body).raise_for_status().json()
        for path, body in PREDICTION_REQUESTS.items()
    }


def test_refresh_serves_new_records_and_removes_deleted_ones(
    run, local, create_database, monkeypatch, dishes, trained, classifier
):
    url = create_database("refresh_under_traffic")
    monkeypatch.setenv("HYPERSET_DATABASE_URL", url)
    settings = Settings(home=local.home, database_url=url)
    database = Database(settings)
    database.upgrade()
    publish_trained(database, "dishes", dishes, trained()[0])
    publish_trained(database, "trees", make_node_graph(), classifier()[0])
    database.engine.dispose()
    pair_keys = [{"id": f"p{index}"} for index in range(8)]

    with start_server(settings, is_admin=True) as client, send_traffic(client):

        def write_and_refresh(route, pair_body, node_body, expected_version):
            for name, body in (("dishes", pair_body), ("trees", node_body)):
                client.post(f"/hypergraphs/{name}/{route}", json=body).raise_for_status()
            results = run("refresh --all --keep 0")["models"]
            assert [result["live"] for result in results] == [expected_version] * 2
            wait_until(
                lambda: all(
                    response["version"] == expected_version
                    for response in post_requests(client).values()
                )
            )
            return post_requests(client)

        initial = post_requests(client)
        appended = write_and_refresh(
            "records",
            {"pairs": [key | NEW_PAIR for key in pair_keys]},
            {
                "nodes": [{"id": "late", "label": "beech"}],
                "edges": [{"source": "late", "target": "n1"}],
            },
            expected_version=2,
        )
        deleted = write_and_refresh(
            "deletions", {"pairs": pair_keys}, {"nodes": [{"id": "late"}]}, expected_version=3
        )

    [initial_pair], [appended_pair], [deleted_pair] = (
        responses["/predict/bipartite"]["predictions"] for responses in (initial, appended, deleted)
    )
    assert initial_pair["unknown_left"] == deleted_pair["unknown_left"] == NEW_PAIR["left"]
    assert appended_pair["unknown_left"] == []
    assert appended_pair["score"] > 0.8
    assert deleted_pair["score"] == pytest.approx(initial_pair["score"], abs=0.1)
    for path, field, record_id in (
        ("/suggest/bipartite", "suggestions", "saffron"),
        ("/rank/bipartite", "matches", "saffron"),
        ("/explain/nodes", "neighbors", "late"),
    ):
        is_listed = [
            record_id in str(responses[path][field]) for responses in (initial, appended, deleted)
        ]
        assert is_listed == [False, True, False], path
