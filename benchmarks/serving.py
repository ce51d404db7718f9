"""Hyperset's server beside the peers, under each load."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.installation import HYPERSET, Installation, ResultTable
from benchmarks.load import Rate, measure, measure_rate_under_load, start_server
from benchmarks.queries import group_into_requests, sample_mismatched_pairs, sample_new_nodes
from hyperset_core.bundle.format import unpack_bundle
from hyperset_core.settings import Settings
from hyperset_core.store.database import open_database
from hyperset_core.store.nodes import load_nodes

WORKERS = 2
_UVICORN = f"{sys.executable} -m uvicorn --no-access-log --workers {WORKERS} --port {{port}}"
_PEERS = "benchmarks.peers.with"
EMPTY_SERVER = "FastAPI doing nothing"
HYPERSET_SERVER = "Hyperset"
SERVERS = {  # the command, and the path that says when it is ready
    EMPTY_SERVER: (f"{_UVICORN} --factory {_PEERS}_fastapi:create_empty_app", "/openapi.json"),
    "usual FastAPI": (f"{_UVICORN} --factory {_PEERS}_fastapi:create_typical_app", "/openapi.json"),
    "LitServe": (f"{sys.executable} -m {_PEERS}_litserve {{port}} {WORKERS}", "/health"),
    "BentoML": (
        f"{sys.executable} -m bentoml serve {_PEERS}_bentoml:Service --host 127.0.0.1 "
        "--port {port}",
        "/readyz",
    ),
    HYPERSET_SERVER: (f"{HYPERSET} serve --workers {WORKERS} --port {{port}}", "/health/ready"),
}


@dataclass(frozen=True)
class Load:
    title: str
    model: str
    bodies: list[dict[str, Any]]
    connections: int = 32
    metric: str = "per_second"
    background_requests: Sequence[dict[str, Any]] = ()


def _build_loads(installation: Installation, pairs: Path, large: Path) -> list[Load]:
    database = open_database(Settings(home=installation.directory, database_url=None))
    nodes = load_nodes(database, "nodes")[0].nodes
    sampled_pairs = sample_mismatched_pairs(pairs, 200_000)
    single_requests, large_requests = (
        group_into_requests("pairs", sampled_pairs[:60_000], 1),
        group_into_requests("pairs", sampled_pairs, 1_000),
    )
    return [
        Load("1 pair", "pairs", single_requests),
        Load("100 pairs", "pairs", group_into_requests("pairs", sampled_pairs, 100)),
        Load(
            "10 large pairs",
            "large",
            group_into_requests("pairs", sample_mismatched_pairs(large, 40_000), 10),
        ),
        Load("one caller, median ms", "pairs", single_requests, 1, "median_ms"),
        Load(
            "beside large requests, p99 ms", "pairs", single_requests, 8, "p99_ms", large_requests
        ),
        Load(
            "stored node",
            "nodes",
            group_into_requests("nodes", [{"id": node.name} for node in nodes], 1),
        ),
        Load("new node", "nodes", group_into_requests("nodes", sample_new_nodes(nodes, 20_000), 1)),
    ]


def _measure_cell(server: str, address: str, load: Load, is_paper: bool) -> str:
    if (is_paper and load.model == "nodes") or (
        server == EMPTY_SERVER and load.background_requests
    ):
        return ""
    path = "/classify/nodes" if load.model == "nodes" else "/predict/bipartite"
    url = address + (path if server == HYPERSET_SERVER else "/predict")
    model = f"{load.model}-paper" if is_paper else load.model

    def build_bodies(bodies: Sequence[dict[str, Any]]) -> list[Any]:
        requests = [{"model": model, **body} for body in bodies]
        return (
            [{"requests": [request]} for request in requests] if server == "BentoML" else requests
        )

    if load.background_requests:
        rate, background_rate = measure_rate_under_load(
            url, build_bodies(load.bodies), load.connections, build_bodies(load.background_requests)
        )
        return (
            f"{_format_metric(rate, load.metric)} ({_format_metric(background_rate, 'per_second')})"
        )
    return _format_metric(measure(url, build_bodies(load.bodies), load.connections), load.metric)


def _format_metric(rate: Rate, metric: str) -> str:
    value = getattr(rate, metric)
    text = f"{value:,.0f}" if value >= 10 else f"{value:.2f}"
    if not rate.per_second:
        text = "no reply"
    return f"{text}, {rate.failed:.0f} failed" if rate.failed else text


def compare(
    installation: Installation, pairs: Path, large: Path, servers: Sequence[str] = (*SERVERS,)
) -> ResultTable:
    """Return each server's results. `installation` has the models `pairs`, `large` and `nodes`."""
    bundles, zip_path = installation.directory / "bundles", installation.directory / "bundle.zip"
    for model in ("pairs", "large", "nodes", "pairs-paper", "large-paper"):
        if not (bundles / model).exists():
            if model.endswith("-paper"):
                installation.run_module("quick_paper", model.removesuffix("-paper"), model)
            zip_path.unlink(missing_ok=True)
            installation.run_hyperset("models", "export", model, zip_path)
            with zip_path.open("rb") as file:
                unpack_bundle(file, bundles / model)
    env = installation.env | {"BUNDLES": str(bundles), "WORKERS": str(WORKERS)}
    env |= {"BENTOML_HOME": str(installation.directory / "bentoml"), "BENTOML_DO_NOT_TRACK": "1"}
    loads = _build_loads(installation, pairs, large)
    table = [["server", *(load.title for load in loads)]]
    for name in servers:
        with start_server(*SERVERS[name], env) as server:
            for is_paper in (False,) if name == EMPTY_SERVER else (True, False):
                model = "" if name == EMPTY_SERVER else ", `paper`" if is_paper else ", default"
                table.append(
                    [
                        name + model,
                        *(_measure_cell(name, server.address, load, is_paper) for load in loads),
                    ]
                )
                print(*table[-1], sep=" | ", file=sys.stderr)
    return table
