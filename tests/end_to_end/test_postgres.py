"""A Postgres that hangs, is behind PgBouncer, or has an unsupported encoding."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from hyperset_core.errors import StoreError
from hyperset_core.settings import Settings
from hyperset_core.store.appender import save_hypergraph
from hyperset_core.store.database import Database
from hyperset_core.store.models import publish_bundle
from tests.postgres import run_postgres
from tests.support import run_cli, scrape_metrics, start_server, wait_until
from tests.synthetic_graphs import make_node_graph


@pytest.fixture
def dedicated_postgres(local):
    with run_postgres() as server:
        url = f"postgresql://hyperset@/postgres?host={server.directory}"
        server.settings = Settings(home=local.home, database_url=url)
        server.database = Database(server.settings)
        server.database.upgrade()
        yield server


def test_hung_postgres_blocks_only_requests_that_need_it(dedicated_postgres, classifier):
    uid = save_hypergraph(dedicated_postgres.database, "trees", make_node_graph()).uid
    publish_bundle(dedicated_postgres.database, "trees", classifier()[0], hypergraph_uid=uid)
    database_requests = [
        ("POST", "/classify/nodes", {"nodes": [{"id": "late"}]}),
        ("POST", "/explain/nodes", {"node": {"id": "late"}}),
        ("POST", "/evaluate/nodes", {"nodes": [{"id": "late", "label": "ash"}]}),
        ("POST", "/classify/nodes", {"model": "other", "nodes": [{"id": "n1"}]}),
        ("GET", "/models", None),
        ("GET", "/hypergraphs", None),
        ("PUT", "/hypergraphs/g", {"kind": "pairs"}),
    ] * 3
    with (
        start_server(dedicated_postgres.settings, is_admin=True) as client,
        ThreadPoolExecutor(len(database_requests)) as pool,
    ):
        assert client.get("/hypergraphs").is_success
        with dedicated_postgres.pause_processes():
            pending = [
                pool.submit(client.request, method, path, json=body, timeout=15)
                for method, path, body in database_requests
            ]
            wait_until(lambda: scrape_metrics(client)("hyperset_queue_depth", queue="long") == 9)
            assert client.post("/explain/nodes", json={"node": {"id": "n1"}}).is_success
            assert not any(request.done() for request in pending[:3])
            assert {request.result().status_code for request in pending} == {503}
            wait_until(lambda: scrape_metrics(client)("hyperset_store_up") == 0, timeout_seconds=15)
        wait_until(
            lambda: client.get("/models").is_success and scrape_metrics(client)("hyperset_store_up")
        )
        with dedicated_postgres.pause_processes():
            client.server.terminate()
            assert client.server.wait(30) == 0


def test_timeout_applies_to_a_hung_server_but_not_a_slow_statement(dedicated_postgres):
    database = Database(dedicated_postgres.settings, timeout_seconds=0.3)
    with database.begin_read() as connection:
        assert connection.exec_driver_sql("SELECT 7, pg_sleep(1.5)").scalar() == 7
    with pytest.raises(StoreError, match="stopped answering"):  # noqa: SIM117
        with database.begin_read() as connection, dedicated_postgres.pause_processes():
            connection.exec_driver_sql("SELECT 7")


def test_import_append_and_classify_work_behind_pgbouncer(
    dedicated_postgres, classifier, dishes_file
):
    uid = save_hypergraph(dedicated_postgres.database, "trees", make_node_graph()).uid
    publish_bundle(dedicated_postgres.database, "trees", classifier()[0], hypergraph_uid=uid)
    with dedicated_postgres.run_pgbouncer() as url:
        settings = Settings(home=dedicated_postgres.settings.home, database_url=url)
        run_cli(settings, "import", "dishes", "--pairs", dishes_file)
        with start_server(settings, is_admin=True) as client, ThreadPoolExecutor(4) as pool:

            def append_and_classify(node_id):
                node = {"nodes": [{"id": node_id}], "edges": [{"source": node_id, "target": "n1"}]}
                for path in ("/models", "/hypergraphs"):
                    client.get(path).raise_for_status()
                client.post("/hypergraphs/trees/records", json=node).raise_for_status()
                response = client.post("/classify/nodes", json={"nodes": [{"id": node_id}]})
                return response.json()["predictions"][0]["label"]

            assert list(pool.map(append_and_classify, range(30))) == ["beech"] * 30


def test_sql_ascii_is_rejected_before_any_write(postgres, local):
    url = f"postgresql://hyperset@/{{}}?host={postgres}"
    with psycopg.connect(url.format("postgres"), autocommit=True) as connection:
        connection.execute("CREATE DATABASE ascii ENCODING 'SQL_ASCII' TEMPLATE template0")
    settings = Settings(home=local.home, database_url=url.format("ascii"))
    assert "encoding SQL_ASCII" in run_cli(settings, "db", "upgrade", expected_exit_code=1).stderr
    with psycopg.connect(url.format("ascii")) as connection:
        assert connection.execute("SELECT count(*) FROM pg_stat_user_tables").fetchone() == (0,)
