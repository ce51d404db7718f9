"""Helpers for tests that use real processes."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from pydantic import SecretStr, TypeAdapter

from hyperset_core.data.statistics import count_elements
from hyperset_core.operations import OPERATIONS
from hyperset_core.store.appender import save_hypergraph
from hyperset_core.store.models import publish_bundle
from hyperset_service.schemas import create_response_type

ROOT = Path(__file__).parents[1]
HYPERSET_EXECUTABLE = str(Path(sys.executable).with_name("hyperset"))
ADMIN_KEY = "the-admin-key"
# For `build_patched_command`: simulates an installation without the train extra.
BLOCK_TRAINING_IMPORTS = """
import sys
class ImportBlocker:
    def find_spec(name, *_):
        if name in ("torch", "onnx", "sklearn", "huggingface_hub"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, ImportBlocker)
"""


def skip_missing_dependency(dependency_name):
    """Skip the test with a message that names `dependency_name`, or fail it in CI."""
    if os.environ.get("CI"):
        pytest.fail(f"CI requires {dependency_name}")
    pytest.skip(f"NOT TESTED: {dependency_name} is not installed")


def write_jsonl(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def publish_trained(database, name, graph, bundle):
    """Store `graph` and publish `bundle` as trained on it, both under `name`."""
    entry = save_hypergraph(database, name, graph)
    provenance = {"hypergraph": name, "revision": entry.revision, "counts": count_elements(graph)}
    bundle = replace(bundle, manifest=bundle.manifest.model_copy(update=provenance))
    publish_bundle(database, name, bundle, hypergraph_uid=entry.uid)


def build_environment(settings):
    env = {name: value for name, value in os.environ.items() if not name.startswith("HYPERSET_")}
    for name in ("api_key", "admin_key"):
        if key := getattr(settings, name):
            env[f"HYPERSET_{name.upper()}"] = key.get_secret_value()
    env["HYPERSET_MODEL_MEMORY"] = str(int(settings.model_memory))
    env["HYPERSET_TEXT_ENCODER"] = "none"
    env["HYPERSET_HOME"] = str(settings.home)
    if settings.database_url:
        env["HYPERSET_DATABASE_URL"] = settings.database_url.get_secret_value()
    return env


def run_cli(settings, *args, expected_exit_code=0, command=HYPERSET_EXECUTABLE, **options):
    result = subprocess.run(
        [*(command if isinstance(command, list) else [command]), *map(str, args)],
        env=build_environment(settings),
        capture_output=True,
        text=True,
        timeout=300,
        **options,
    )
    assert result.returncode == expected_exit_code, result.stderr
    assert "Traceback" not in result.stderr
    return result


def post_openapi_examples(client):
    """Post each OpenAPI example, validate the response's type, and return the responses by path."""
    paths = client.get("/openapi.json").json()["paths"]
    responses = {}
    for operation in OPERATIONS.values():
        body = paths[operation.path]["post"]["requestBody"]["content"]["application/json"]
        for example in body["examples"].values():
            response = client.post(operation.path, json=example["value"])
            assert response.status_code == 200, response.text
            TypeAdapter(create_response_type(operation.response_type)).validate_json(
                response.content, strict=True
            )
            responses[operation.path] = response.json()
    return responses


def scrape_metrics(client):
    """Return a function that sums the samples of metric `name` that have the given `labels`."""
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples]
    return lambda name, **labels: sum(
        sample.value
        for sample in samples
        if sample.name == name and labels.items() <= sample.labels.items()
    )


def build_patched_command(*lines):
    """Return a command that runs `lines` of Python and then the CLI, in the same process."""
    return [
        sys.executable,
        "-c",
        "\n".join([*lines, "from hyperset.cli.main import main", "main()"]),
    ]


def parse_console_link(stdout):
    """Return the link, with its admin token, that a server with no keys printed."""
    [link] = re.findall(r"http://\S+#token=\S+", stdout)
    return link


def wait_until(condition, timeout_seconds=60):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def start_server(settings, *args, command=HYPERSET_EXECUTABLE, env=(), is_admin=False, **options):
    """Start a server on a free loopback port and yield a client, whose `server` is the process."""
    port = find_free_port()
    if is_admin:
        settings = settings.model_copy(update={"admin_key": SecretStr(ADMIN_KEY)})
    program = command if isinstance(command, list) else [command]
    address = ["--host", "127.0.0.1", "--port", str(port)]
    server = subprocess.Popen(
        [*program, "serve", *args, *address], env=build_environment(settings) | dict(env), **options
    )
    client = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False)

    client.server = server
    client.headers.update({"X-API-Key": ADMIN_KEY} if is_admin else {})

    def is_ready():
        assert server.poll() is None, "the server stopped"
        try:
            return client.get("/health/ready").is_success
        except httpx.TransportError:
            return False

    try:
        wait_until(is_ready)
        yield client
    finally:
        client.close()
        server.terminate()
        server.wait(30)
