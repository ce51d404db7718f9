"""Clients that stall, or that send far too much."""

import json
import socket
import time
from contextlib import ExitStack, suppress

import pytest

from hyperset_core.store.database import open_database
from hyperset_core.store.models import publish_bundle
from hyperset_service.connections import STALL_CHECK_SECONDS
from hyperset_service.server import KEEP_ALIVE_SECONDS
from tests.end_to_end.test_faults import read_peak_rss_bytes
from tests.support import build_patched_command, start_server

SHORT_TIMEOUT_COMMAND = build_patched_command(
    "from hyperset_service import connections", "connections.STALL_CHECK_SECONDS = 0.5"
)
LIVENESS_REQUEST = b"GET /health/live HTTP/1.1\r\nHost: localhost\r\n\r\n"
NOT_FOUND_HEADERS = b"POST /absent HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n"
PREDICT_HEADERS = (
    b"POST /predict/bipartite HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999\r\n\r\n"
)


def test_stalled_connections_are_closed_and_idle_ones_stay_open(local):
    assert 2 * STALL_CHECK_SECONDS < 60 < KEEP_ALIVE_SECONDS
    with start_server(local, command=SHORT_TIMEOUT_COMMAND) as client, ExitStack() as stack:

        def open_connection(content, after_response=False):
            connection = stack.enter_context(
                socket.create_connection(("127.0.0.1", client.base_url.port), 20)
            )
            if after_response:
                connection.sendall(LIVENESS_REQUEST)
                read_response(connection)
            connection.sendall(content)
            return connection

        idle_connection = open_connection(b"", after_response=True)
        slow_connection = open_connection(PREDICT_HEADERS)
        stalled_connections = [
            open_connection(content)
            for content in (b"", PREDICT_HEADERS[:40], PREDICT_HEADERS, PREDICT_HEADERS + b"{")
        ]
        stalled_connections += [
            open_connection(content, after_response=True)
            for content in (b"\r\n", PREDICT_HEADERS[:40])
        ]

        def send_slowly():
            for _ in range(200):
                slow_connection.sendall(b" ")
                time.sleep(0.1)

        with pytest.raises(ConnectionError):
            send_slowly()
        for connection in stalled_connections:
            with suppress(ConnectionResetError):
                assert connection.recv(999) == b""
        time.sleep(1.5)
        idle_connection.sendall(LIVENESS_REQUEST)
        assert b" 200 " in idle_connection.recv(999)
        with pytest.raises(ConnectionError):
            open_connection(LIVENESS_REQUEST[:-2] + b"X-Long: " + b"x" * 2**25)


def read_response(connection):
    response = b""
    while not response.endswith(b"}"):
        chunk = connection.recv(999)
        assert chunk, "the connection was closed"
        response += chunk
    return response


def test_an_incomplete_request_is_disconnected_even_after_a_response(local):
    command = build_patched_command(
        "from hyperset_service import bodies, connections",
        "connections.STALL_CHECK_SECONDS, bodies.READ_TIMEOUT_SECONDS = 0.5, 0.1",
    )
    with start_server(local, command=command) as client, ExitStack() as stack:

        def send_request(content, expected_status):
            address = "127.0.0.1", client.base_url.port
            connection = stack.enter_context(socket.create_connection(address, 20))
            connection.sendall(content)
            assert read_response(connection).split()[1] == expected_status
            return connection

        completed = send_request(NOT_FOUND_HEADERS + b"{}", b"404")
        incomplete_connections = [
            send_request(PREDICT_HEADERS + b"{", b"400"),  # the body's read timeout
            send_request(NOT_FOUND_HEADERS + b"{", b"404"),
            send_request(LIVENESS_REQUEST + PREDICT_HEADERS[:40], b"200"),
        ]
        for connection in incomplete_connections:
            with suppress(ConnectionResetError):
                assert connection.recv(999) == b""
        completed.sendall(LIVENESS_REQUEST)
        assert b" 200 " in read_response(completed)


def test_body_with_many_errors_is_rejected_in_bounded_memory(local, classifier):
    publish_bundle(open_database(local), "trees", classifier()[0])
    names = [f"{number:x}" for number in range(600_000)]
    nodes = {"features": {name: {} for name in names}}, {"features": dict.fromkeys(names, 1)}
    with start_server(local) as client:
        baseline_rss_bytes = read_peak_rss_bytes(client.server)
        for node in (*nodes, {"x": [[]] * 2_000_000}):
            body = json.dumps({"nodes": [node]}, separators=(",", ":"))
            response = client.post("/classify/nodes", content=body)
            assert response.json()["detail"].startswith("nodes[0].")
        assert read_peak_rss_bytes(client.server) < baseline_rss_bytes + 300e6
