"""Scaling out: replicas, Ray and torchrun, all on loopback."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from hyperset_core.settings import Settings
from hyperset_core.store.appender import save_hypergraph
from hyperset_core.store.database import Database, open_database
from hyperset_core.store.models import publish_bundle, read_model_states
from tests.core.inference.catsetmat.test_matcher import POSITIVE_PAIR, sample_random_pairs
from tests.support import (
    HYPERSET_EXECUTABLE,
    ROOT,
    build_environment,
    find_free_port,
    run_cli,
    start_server,
    wait_until,
    write_jsonl,
)
from tests.synthetic_graphs import make_node_graph


def run_torchrun(settings, *command):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    address_options = ["--master-addr=127.0.0.1", f"--master-port={find_free_port()}"]
    env = build_environment(settings) | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(
        [*launcher, *address_options, *command],
        env=env,
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    return result


def test_two_replicas_share_nothing_but_postgres(create_database, tmp_path, trained, classifier):
    url = create_database("replicas")
    first_settings, second_settings = (
        Settings(home=tmp_path / name, database_url=url) for name in "ab"
    )
    database = Database(first_settings)
    database.upgrade()
    uid = save_hypergraph(database, "trees", make_node_graph()).uid
    publish_bundle(database, "trees", classifier()[0], hypergraph_uid=uid)
    for promote in (True, False):
        publish_bundle(database, "dishes", trained()[0], promote)

    def post_pair(client):
        return client.post("/predict/bipartite", json={"pairs": [POSITIVE_PAIR]}).json()

    with (
        start_server(first_settings, is_admin=True) as first,
        start_server(second_settings, is_admin=True) as second,
    ):
        assert post_pair(first) == post_pair(second)
        assert post_pair(second)["version"] == 1
        first.post("/models/dishes/promote", json={"version": 2}).raise_for_status()
        wait_until(lambda: post_pair(second)["version"] == 2)
        records = {"nodes": [{"id": "new"}], "edges": [{"source": "new", "target": "n1"}]}
        first.post("/hypergraphs/trees/records", json=records).raise_for_status()
        first.server.kill()
        response = second.post("/classify/nodes", json={"nodes": [{"id": "new"}]}).json()
        assert response["predictions"][0]["label"] == "beech"


def test_ray_output_equals_local_output(local, trained, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # which keeps it to loopback
    from ray.cluster_utils import Cluster

    publish_bundle(open_database(local), "dishes", trained()[0])
    pairs = [*sample_random_pairs(trained()[0], 50), {"left": ["nobody"], "right": ["basil"]}] * 300
    score_arguments = (
        "score",
        "--pairs",
        write_jsonl(tmp_path / "in.jsonl", pairs),
        "--prior",
        0.2,
        "-o",
    )
    run_cli(local, *score_arguments, tmp_path / "local.csv")
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unlistening_socket.getsockname()[1]}"
        result = run_cli(
            local, *score_arguments, tmp_path / "ray.csv", "--ray", address, expected_exit_code=1
        )
    assert "Cannot reach a Ray cluster" in result.stderr
    head = {"num_cpus": 2, "node_ip_address": "127.0.0.1", "include_dashboard": False}
    cluster = Cluster(initialize_head=True, head_node_args=head)
    try:
        run_cli(local, *score_arguments, tmp_path / "ray.csv", "--ray", cluster.address)
        session_check = subprocess.run(
            [sys.executable, "-m", "tests.ray_session_check", cluster.address, tmp_path],
            env=build_environment(local),
            cwd=ROOT,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert session_check.returncode == 0, session_check.stderr
    finally:
        cluster.shutdown()
    local_output, ray_output = (
        Path(tmp_path, f"{name}.csv").read_text() for name in ("local", "ray")
    )
    assert ray_output.count("\n") == len(pairs) + 1
    assert ray_output == local_output


@pytest.mark.parametrize(
    ("model_type", "metric_name"), [("catsetmat", "auc"), ("dhgnn", "accuracy")]
)
def test_two_processes_train_one_version(local, dishes, model_type, metric_name):
    database = open_database(local)
    if model_type == "dhgnn":
        save_hypergraph(database, "data", make_node_graph())
    else:
        save_hypergraph(database, "data", dishes)
    result = run_torchrun(
        local, "--no-python", HYPERSET_EXECUTABLE, "train", model_type, "data", "--json"
    )
    assert result.stderr.count("Training on CPU in 2 processes") == 1
    assert json.loads(result.stdout)["metrics"]["model"][metric_name] > 0.9
    assert list(read_model_states(database)["data"].versions) == [1]


def test_two_processes_apply_the_full_batch_gradient(local, tmp_path):
    script = tmp_path / "step.py"
    script.write_text(
        "import torch\n"
        "from hyperset_training import distributed\n"
        "distributed.initialize_device('cpu')\n"
        "layer = torch.nn.Linear(1, 1, False)\n"
        "torch.nn.init.constant_(layer.weight, 10 + distributed.get_rank())\n"
        "parallel = distributed.wrap_data_parallel(layer)\n"
        "for has_more, rows in ((True, [[1.0], [2]]), (False, [[4.0], [9]])):\n"
        "    with distributed.accumulate_gradients(parallel, has_more):\n"
        "        (parallel(distributed.get_shard(torch.tensor(rows))).sum() / 2).backward()\n"
        "torch.optim.SGD(layer.parameters(), 1).step()\n"
        "print(f'{layer.weight.item()} ', end='')\n"
    )
    assert run_torchrun(local, script).stdout.split() == ["6.0", "6.0"]
