"""Fault injection into real processes and a real Postgres."""

import asyncio
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import httpx
import numpy as np
import psycopg
import pytest

from hyperset_core.inference.catsetmat.matcher import Matcher
from hyperset_core.options import Device
from hyperset_core.settings import Settings
from hyperset_core.store.database import Database, open_database
from hyperset_core.store.models import publish_bundle, read_model_states
from tests.core.inference.catsetmat.test_matcher import (
    POSITIVE_PAIR,
    predict_scores,
    sample_random_pairs,
)
from tests.postgres import run_postgres
from tests.support import ROOT, build_environment, run_cli, scrape_metrics, start_server, wait_until

PATH = "/predict/bipartite"
ON_POSTGRES = pytest.mark.parametrize("settings", ["postgres"], indirect=True)
CLOSE_CONNECTION = {"Connection": "close"}  # so that any worker may take the next request


def post_pair(client, **fields):
    return client.post(PATH, json={"pairs": [POSITIVE_PAIR], **fields}, headers=CLOSE_CONNECTION)


@ON_POSTGRES
def test_no_request_fails_while_versions_change(settings, database, trained):
    bundles = {1: trained()[0], 2: trained("pooled")[0]}
    for version, bundle in bundles.items():
        publish_bundle(database, "m", bundle, promote=version == 1)
    expected = {
        version: predict_scores(Matcher(bundle, Device.CPU), [POSITIVE_PAIR])[0]
        for version, bundle in bundles.items()
    }
    stop_event = threading.Event()
    responses = []
    with (
        start_server(settings, "--workers", "2", is_admin=True) as client,
        ThreadPoolExecutor(4) as pool,
    ):

        def send_requests():
            while not stop_event.is_set():
                responses.append(post_pair(client).json())

        def is_serving(version):
            sum_metric = scrape_metrics(client)
            worker_count = sum_metric("hyperset_model_provider", provider="CPUExecutionProvider")
            recent_versions = {response["version"] for response in responses[-50:]}
            return (sum_metric("hyperset_model_version"), worker_count, recent_versions) == (
                version,
                2,
                {version},
            )

        futures = [pool.submit(send_requests) for _ in range(4)]
        try:
            wait_until(lambda: is_serving(1))
            run_cli(settings, "models", "promote", "m", 2)
            wait_until(lambda: is_serving(2), timeout_seconds=5)
            assert client.post("/models/m/rollback").json()["held"]
            wait_until(lambda: is_serving(1), timeout_seconds=5)
        finally:
            stop_event.set()
        assert [future.result() for future in futures] == [None] * 4
        sum_metric = scrape_metrics(client)
        assert sum_metric("hyperset_scores_total", model="m") == len(responses)
        assert sum_metric("hyperset_nodes_total", known="true") == 4 * len(responses)
        assert sum_metric("hyperset_batch_items_sum") == len(responses)
        metrics_text = client.get("/metrics").text
    for response in responses:
        assert response["predictions"][0]["score"] == pytest.approx(
            expected[response["version"]], abs=1e-5
        )
    for name in re.findall(r"hyperset_\w+", (ROOT / "deploy/alerts.yml").read_text()):
        assert name in metrics_text


def test_serving_survives_a_postgres_restart_and_a_restore(local, trained, tmp_path):
    log = tmp_path / "log"
    with run_postgres() as postgres:
        url = f"postgresql://hyperset:hunter2@/{{}}?host={postgres.directory}"
        settings = Settings(home=local.home, database_url=url.format("postgres"))
        Database(settings).upgrade()
        for preset in ("pooled", "default"):
            publish_bundle(open_database(settings), "m", trained(preset)[0])
        with log.open("w") as stderr, start_server(settings, stderr=stderr) as client:

            def get_store_route_statuses():
                responses = [post_pair(client, model="other"), post_pair(client, version=9)]
                responses += map(client.get, ("/models", "/models/x", "/hypergraphs/x"))
                return [response.status_code for response in responses]

            before = post_pair(client).json()
            postgres.stop()
            assert get_store_route_statuses() == [503] * 5
            assert post_pair(client).json() == before
            assert client.get("/health/ready").is_success
            assert post_pair(client, version=1).status_code == 503
            assert scrape_metrics(client)("hyperset_store_up") == 0
            assert scrape_metrics(client)("hyperset_load_failures_total") == 0
            postgres.start()
            assert get_store_route_statuses() == [404, 404, 200, 404, 404]
            publish_bundle(open_database(settings), "m", trained()[0], promote=True)
            wait_until(lambda: post_pair(client).json()["version"] == 3, timeout_seconds=5)
        assert "hunter2" not in log.read_text()
        assert any(json.loads(line).get("request_id") for line in log.read_text().splitlines())

        with psycopg.connect(url.format("postgres"), autocommit=True) as connection:
            connection.execute("CREATE DATABASE restored")
        dump = subprocess.check_output(
            [postgres.bin_directory / "pg_dump", "-Fc", url.format("postgres")]
        )
        restore = [postgres.bin_directory / "pg_restore", "--dbname", url.format("restored")]
        subprocess.run(restore, input=dump, check=True)
        with start_server(
            Settings(home=tmp_path / "new", database_url=url.format("restored"))
        ) as client:
            assert post_pair(client, version=2).json() == before


def test_sqlite_backup_returns_the_same_predictions(local, trained, tmp_path):
    database = open_database(local)  # kept open, so that the version is still only in the WAL
    publish_bundle(database, "m", trained()[0])
    restored = Settings(home=tmp_path, database_url=None)
    run_cli(local, "backup", tmp_path / "hyperset.db")
    score_arguments = "score", "--left", "tomato", "--right", "basil", "--json"
    assert run_cli(restored, *score_arguments).stdout == run_cli(local, *score_arguments).stdout
    assert (
        "new file"
        in run_cli(local, "backup", tmp_path / "hyperset.db", expected_exit_code=1).stderr
    )


SELF_KILLING_COMMAND = """
import os, sys, sqlalchemy
from hyperset.cli.main import main

def kill(*_):
    os.kill(os.getpid(), 9)

if sys.argv[1] == "models":
    sqlalchemy.event.listen(sqlalchemy.Engine, "after_cursor_execute",
        lambda _, __, sql, *___: sql.startswith("INSERT INTO bundle_chunks") and kill())
else:
    sys.addaudithook(lambda event, args: event == "open" and "right_" in str(args[0]) and kill())
main()
"""


def test_sigkill_while_publishing_or_unpacking_leaves_no_partial_state(
    settings, database, trained, tmp_path
):
    publish_bundle(database, "m", trained()[0])
    run_cli(settings, "models", "export", "m", tmp_path / "m.zip")
    score_arguments = ["score", "--left", "tomato", "--right", "basil"]
    for arguments in (["models", "import", "m", tmp_path / "m.zip"], score_arguments):
        env = build_environment(settings) | {"TMPDIR": str(tmp_path)}
        killed = subprocess.run([sys.executable, "-c", SELF_KILLING_COMMAND, *arguments], env=env)
        assert killed.returncode == -signal.SIGKILL
    assert list(read_model_states(database)["m"].versions) == [1]
    [partial_directory] = settings.cache_directory.iterdir()
    os.utime(partial_directory, (0, 0))
    with start_server(settings) as client:
        assert post_pair(client).json()["version"] == 1
    assert not partial_directory.exists()


@pytest.fixture
def small_disk(tmp_path):
    directory = tmp_path / "disk"
    directory.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", directory]).returncode:
        pytest.skip("NOT TESTED: a small disk cannot be mounted")
    yield directory
    subprocess.run(["umount", "--lazy", directory], check=True)


def fill_disk(directory, free_bytes=100_000):
    (directory / "filler").write_bytes(bytes(shutil.disk_usage(directory).free - free_bytes))


def test_a_full_disk_under_the_store_writes_nothing(small_disk, trained, tmp_path):
    settings = Settings(home=small_disk, database_url=None)
    publish_bundle(open_database(settings), "m", trained()[0])
    run_cli(settings, "models", "export", "m", tmp_path / "m.zip")
    (tmp_path / "p.csv").write_text("left,right\n" + "".join(f"a{n},b{n}\n" for n in range(30_000)))
    commands = (
        ("import", "p", "--pairs", tmp_path / "p.csv"),
        ("models", "import", "m", tmp_path / "m.zip"),
    )
    fill_disk(small_disk)
    for command in commands:
        assert "disk" in run_cli(settings, *command, expected_exit_code=1).stderr
    (small_disk / "filler").unlink()
    assert "revision 1" in run_cli(settings, *commands[0]).stdout
    assert "version 2" in run_cli(settings, *commands[1]).stdout


@ON_POSTGRES
def test_a_full_disk_under_the_cache_keeps_the_old_version(settings, database, small_disk, trained):
    bundle = trained()[0]
    publish_bundle(database, "m", bundle)
    with start_server(settings.model_copy(update={"home": small_disk})) as client:
        fill_disk(small_disk)
        publish_bundle(database, "m", replace(bundle, arrays=bundle.arrays | {"more": np.ones(9)}))
        wait_until(lambda: client.get("/health/ready").json()["failed"])
        assert post_pair(client).json()["version"] == 1
        assert scrape_metrics(client)("hyperset_load_failures_total") >= 1
        (small_disk / "filler").unlink()
        wait_until(lambda: post_pair(client).json()["version"] == 2)


def test_loaded_versions_are_bounded_and_a_broken_one_is_never_served(local, trained):
    database = open_database(local)
    bundle = trained()[0]
    for _ in range(3):
        publish_bundle(database, "m", bundle)
    publish_bundle(
        database, "m", replace(bundle, manifest=bundle.manifest.model_copy(update={"format": 99}))
    )
    size = read_model_states(database)["m"].get_version(1).size
    with start_server(
        local.model_copy(update={"model_memory": int(2.5 * size)}), is_admin=True
    ) as client:
        assert client.get("/health/ready").json()["failed"] == [{"model": "m", "version": 4}]
        assert [post_pair(client, version=v).json()["version"] for v in (None, 1, 2, 1)] == [
            3,
            1,
            2,
            1,
        ]
        assert client.post("/models/m/promote", json={"version": 4}).status_code == 409
        for name in "ab":
            publish_bundle(database, name, bundle)
        assert [post_pair(client, model=name).status_code for name in "ab"] == [200, 503]
        assert post_pair(client, model="m", version=1).status_code == 503


def read_peak_rss_bytes(process):
    return 1_024 * int(
        re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]
    )


def build_raw_request(pairs):
    body = json.dumps({"pairs": pairs}).encode()
    head = f"POST {PATH} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


@ON_POSTGRES
def test_overload_is_rejected_and_each_response_reaches_its_client(settings, database, trained):
    bundle = trained("default", "sxs")[0]
    publish_bundle(database, "m", bundle)
    pairs = sample_random_pairs(bundle, 100)
    expected = predict_scores(Matcher(bundle, Device.CPU), pairs)
    with start_server(settings) as client:
        port = client.base_url.port
        idle_rss_bytes = read_peak_rss_bytes(client.server)

        async def send_request(client_index, connection):
            """Send `pairs` rotated by `client_index`. Every tenth client adds an invalid pair."""
            reader, writer = connection
            rotated_pairs = pairs[client_index % 100 :] + pairs[: client_index % 100]
            if client_index % 10 == 0:
                rotated_pairs.append({"left": []})
            writer.write(build_raw_request(rotated_pairs))
            head, _, body = (await reader.read()).partition(b"\r\n\r\n")
            writer.close()
            if b" 200 " in head:
                actual = [prediction["score"] for prediction in json.loads(body)["predictions"]]
                assert actual == pytest.approx(np.roll(expected, -client_index).tolist(), abs=1e-5)
            assert (b" 429 " in head) == (b"retry-after: 1" in head)
            return int(head.split()[1])

        async def send_all_requests():
            connections = [await asyncio.open_connection("127.0.0.1", port) for _ in range(640)]
            return await asyncio.gather(*map(send_request, range(640), connections, strict=True))

        depths = []
        with ThreadPoolExecutor(1) as pool:
            flood_future = pool.submit(asyncio.run, send_all_requests())
            while not flood_future.done():
                assert client.get("/health/live").is_success
                depths.append(scrape_metrics(client)("hyperset_queue_depth", queue="long"))
        statuses = flood_future.result()
        assert set(statuses) == {200, 422, 429}
        assert 200 not in statuses[::10]
        assert 0 < max(depths) <= 64
        assert scrape_metrics(client)(
            "hyperset_refusals_total", reason="overload"
        ) == statuses.count(429)
        assert read_peak_rss_bytes(client.server) < idle_rss_bytes + 200 * 2**20

        batch_count = scrape_metrics(client)("hyperset_batch_items_count")
        client_sockets = [socket.create_connection(("127.0.0.1", port)) for _ in range(40)]
        for client_socket in client_sockets:
            client_socket.sendall(build_raw_request(pairs * 20))
        for client_socket in client_sockets:
            client_socket.close()
        wait_until(
            lambda: scrape_metrics(client)("hyperset_refusals_total", reason="departed") >= 30
        )
        assert scrape_metrics(client)("hyperset_batch_items_count") <= batch_count + 10


@pytest.mark.parametrize("workers", ["1", "2"])
def test_sigterm_finishes_in_flight_requests(local, trained, workers):
    publish_bundle(open_database(local), "m", trained()[0])
    with start_server(local, "--workers", workers) as client:
        head, _, body = build_raw_request([POSITIVE_PAIR] * 500).partition(b"\r\n\r\n")
        with socket.create_connection(("127.0.0.1", client.base_url.port)) as client_socket:
            client_socket.sendall(head + b"\r\nExpect: 100-continue\r\n\r\n")
            assert b"100 Continue" in client_socket.recv(100)
            client.server.terminate()

            def has_stopped_listening():
                try:
                    return not client.get("/health/live", headers=CLOSE_CONNECTION, timeout=1)
                except httpx.TransportError:
                    return True

            wait_until(has_stopped_listening)
            client_socket.sendall(body)
            response = client_socket.makefile("rb").read()
        assert len(json.loads(response.partition(b"\r\n\r\n")[2])["predictions"]) == 500
        assert client.server.wait(30) == 0
