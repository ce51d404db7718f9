"""The wheel, the Compose files and the Kubernetes manifests. No container engine is needed."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
import venv
from pathlib import Path

import kubernetes_validate
import pytest
import yaml
from packaging.requirements import Requirement

from hyperset_core.settings import Settings
from tests.core.inference.catsetmat.test_matcher import NEGATIVE_PAIR, POSITIVE_PAIR
from tests.support import ROOT, run_cli, skip_missing_dependency, start_server


def load_compose_services(*files):
    if not shutil.which("docker-compose"):
        skip_missing_dependency("docker-compose")
    options = [option for file in ("docker-compose.yml", *files) for option in ("-f", file)]
    command = ["docker-compose", *options, "--profile", "trainer", "config", "--format", "json"]
    return json.loads(subprocess.check_output(command, cwd=ROOT))["services"]


@pytest.fixture(scope="module")
def wheel_executable(tmp_path_factory):
    """The wheel's `hyperset` in a new environment, which borrows this one's dependencies."""
    directory = tmp_path_factory.mktemp("wheel")
    venv.create(directory / "venv")
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "-w", directory, ROOT], check=True)
    [wheel] = directory.glob("*.whl")
    python = directory / "venv/bin/python"
    subprocess.run([*pip, "--python", python, "install", "--no-deps", wheel], check=True)
    [packages] = directory.glob("venv/lib/*/site-packages")
    assert all(path.name.startswith("hyperset") for path in packages.iterdir())
    (packages / "borrowed.pth").write_text(str(Path(yaml.__file__).parents[1]))
    module_path = subprocess.check_output(
        [python, "-c", "import hyperset_core as core; print(core.__file__)"], cwd=directory
    )
    assert Path(module_path.decode()).is_relative_to(packages)
    return python.with_name("hyperset")


def test_compose_starts_in_order_and_publishes_only_on_loopback():
    services = load_compose_services()
    assert services["migrate"]["depends_on"]["postgres"]["condition"] == "service_healthy"
    condition = services["api"]["depends_on"]["migrate"]["condition"]
    assert condition == "service_completed_successfully"
    published = [
        (name, port["host_ip"])
        for name, service in services.items()
        for port in service.get("ports", [])
    ]
    assert published == [("api", "127.0.0.1")]
    assert services["postgres"]["network_mode"] == "none"


def test_the_trainer_is_rebuilt_and_keeps_downloads_in_its_volume():
    trainer = load_compose_services()["trainer"]
    assert trainer["pull_policy"] == "build"
    [data_volume] = [volume for volume in trainer["volumes"] if volume["type"] == "bind"]
    assert Path(trainer["environment"]["HF_HOME"]).is_relative_to(data_volume["target"])


@pytest.mark.parametrize("encoder", [None, "./encoder"])
def test_compose_passes_the_hosts_text_encoder_to_training(encoder, monkeypatch):
    monkeypatch.delenv("HYPERSET_TEXT_ENCODER")
    if encoder:
        monkeypatch.setenv("HYPERSET_TEXT_ENCODER", encoder)
    services = load_compose_services("docker-compose.gpu.yml")
    for name in ("samples", "trainer"):
        assert services[name]["environment"].get("HYPERSET_TEXT_ENCODER") == encoder
        assert services[name]["working_dir"] == "/data"


def test_only_the_override_reserves_a_gpu():
    assert not any("deploy" in service for service in load_compose_services().values())
    services = load_compose_services("docker-compose.gpu.yml")
    for name in ("api", "trainer"):
        [device] = services[name]["deploy"]["resources"]["reservations"]["devices"]
        assert device["capabilities"] == ["gpu"]
        assert "cuda" in services[name]["build"]["args"]["EXTRAS"]
        assert set(services[name]["environment"]) >= {"HYPERSET_DATABASE_URL", "HYPERSET_DEVICE"}
    assert "--workers" not in services["api"]["command"]


@pytest.mark.parametrize("overlay", ["base", "gpu"])
def test_kubernetes_manifests_are_valid(overlay):
    if not shutil.which("kustomize"):
        skip_missing_dependency("kustomize")
    manifests_yaml = subprocess.check_output(
        ["kustomize", "build", ROOT / "deploy/kubernetes" / overlay]
    )
    resources = {resource["kind"]: resource for resource in yaml.safe_load_all(manifests_yaml)}
    autoscaler_kinds = {"HorizontalPodAutoscaler"} if overlay == "base" else set()
    assert set(resources) == {"Deployment", "Service", "Job", "CronJob", *autoscaler_kinds}
    assert "activeDeadlineSeconds" not in resources["Job"]["spec"]
    if overlay == "gpu":  # so that one GPU is enough
        assert resources["Deployment"]["spec"]["strategy"]["rollingUpdate"]["maxSurge"] == 0
    for resource in resources.values():
        kubernetes_validate.validate(resource, "1.34", strict=True)
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    refresh_job = resources["CronJob"]["spec"]["jobTemplate"]
    [refresher] = refresh_job["spec"]["template"]["spec"]["containers"]
    assert refresher["image"].startswith("hyperset-train:")
    for workload in (resources["Deployment"], resources["Job"], refresh_job):
        pod = workload["spec"]["template"]["spec"]
        [container] = pod["containers"]
        assert container["image"].endswith(f":{version}")
        assert container["volumeMounts"] == [{"name": "scratch", "mountPath": "/tmp"}]
        assert pod["volumes"] == [{"name": "scratch", "emptyDir": {}}]
        assert {"name": "HYPERSET_HOME", "value": "/tmp/hyperset"} in container["env"]
    [api] = resources["Deployment"]["spec"]["template"]["spec"]["containers"]
    assert ("nvidia.com/gpu" in api["resources"]["limits"]) == (overlay == "gpu")


def test_the_wheel_runs_composes_commands_on_postgres(
    wheel_executable, postgres, create_database, tmp_path, monkeypatch
):
    services = load_compose_services()
    create_database(services["postgres"]["environment"]["POSTGRES_USER"])

    def build_settings(service):
        """Return the settings of `service`'s container: a separate home and the shared socket."""
        [mount] = [
            volume["target"]
            for volume in services[service]["volumes"]
            if volume["source"] == "socket"
        ]
        url = services[service]["environment"]["HYPERSET_DATABASE_URL"].replace(mount, postgres)
        return Settings(home=tmp_path / service, database_url=url)

    for name in ("training", "service", "cli", "migrations"):  # a user's modules with these names
        (tmp_path / f"{name}.py").write_text("raise SystemExit('shadowed')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    cli_options = {"command": wheel_executable, "cwd": tmp_path}
    run_cli(build_settings("migrate"), *services["migrate"]["command"], **cli_options)
    seed_arguments = build_settings("samples"), *services["samples"]["command"]
    seed_output = run_cli(*seed_arguments, **cli_options).stdout

    [mount] = {
        volume["target"]
        for service in services.values()
        for volume in service["volumes"]
        if volume["source"] == "keys"
    }
    assert {services[name]["environment"]["HYPERSET_SECRETS"] for name in ("api", "keys")} == {
        mount
    }
    secrets = {"HYPERSET_SECRETS": str(tmp_path / "keys")}
    keys_output = subprocess.check_output(
        [wheel_executable, *services["keys"]["command"]], env=secrets, text=True
    )
    assert "docker-compose run --rm keys keys --show" in keys_output
    with start_server(
        build_settings("api"), *services["api"]["command"][1:], env=secrets, **cli_options
    ) as client:
        assert client.get("/models").status_code == 401
        client.headers["X-API-Key"] = (tmp_path / "keys/HYPERSET_API_KEY").read_text()
        response = client.post(
            "/predict/bipartite", json={"pairs": [POSITIVE_PAIR, NEGATIVE_PAIR]}
        ).json()
        curl_commands = "\n".join(f"{line} --silent; echo" for line in seed_output.splitlines()[1:])
        curl_commands = curl_commands.replace(":8000", f":{client.base_url.port}")
        curl_commands = curl_commands.replace(f"docker-compose exec -T api cat {mount}", "cat keys")
        curl_outputs = subprocess.check_output(curl_commands, shell=True, cwd=tmp_path).splitlines()
        dish, digit = (json.loads(output)["predictions"][0] for output in curl_outputs)
        healthcheck_code = services["api"]["healthcheck"]["test"][-1].replace(
            "8000", str(client.base_url.port)
        )
        subprocess.run([sys.executable, "-c", healthcheck_code], check=True)
    match, mismatch = (prediction["score"] for prediction in response["predictions"])
    assert match > 0.7 > 0.2 > mismatch
    assert dish["score"] > 0.5
    assert digit["label"] == "7"

    for name in ("dishes", "digits"):
        run_cli(seed_arguments[0], "delete", name, "--yes")
        run_cli(seed_arguments[0], "models", "delete", name, "--yes")
    assert "left as it is" in run_cli(*seed_arguments, **cli_options).stdout


def test_the_refresh_service_repeats_after_a_failure_until_sigterm(tmp_path):
    service = load_compose_services()["refresh"]
    assert service["build"]["args"]["EXTRAS"] == "[train]"
    script = tmp_path / "hyperset"
    script.write_text('#!/bin/sh\necho "$@"; exit 1')
    script.chmod(0o755)
    command = [word.replace("$$", "$") for word in service["entrypoint"]] + service["command"]
    env = {"PATH": f"{tmp_path}:{os.defpath}", "REFRESH_MINUTES": "0.001"}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        lines = [process.stdout.readline() for _ in range(2)]
        process.terminate()
        assert process.wait(30) == 0
    assert lines == ["refresh --all --keep 3\n"] * 2


@pytest.mark.skipif(os.geteuid() != 0, reason="a container starts as root")
def test_the_trainer_writes_to_data_as_its_owner():
    trainer = load_compose_services()["trainer"]
    assert not any(volume.get("read_only") for volume in trainer["volumes"])
    with tempfile.TemporaryDirectory() as directory:
        os.chown(directory, 1234, 2345)
        script = Path(directory, "hyperset")
        script.write_text('#!/bin/sh\ntouch "$1" "$HOME/cache"')
        script.chmod(0o755)
        command = [word.replace("$$", "$") for word in trainer["entrypoint"]]
        env = {"PATH": f"{directory}:{os.defpath}", "TMPDIR": directory}
        subprocess.run([*command, "my report.html"], cwd=directory, env=env, check=True)
        file_status = Path(directory, "my report.html").stat()
    assert (file_status.st_uid, file_status.st_gid) == (1234, 2345)


@pytest.mark.parametrize(
    ("machine", "wheel"), [("x86_64", "onnxruntime-gpu"), ("aarch64", "onnxruntime")]
)
def test_the_cuda_extra_installs_one_onnx_runtime(machine, wheel):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    requirements = map(
        Requirement, project["dependencies"] + project["optional-dependencies"]["cuda"]
    )
    environment = {"sys_platform": "linux", "platform_machine": machine}
    names = {
        requirement.name
        for requirement in requirements
        if not requirement.marker or requirement.marker.evaluate(environment)
    }
    assert {name for name in names if name.startswith("onnxruntime")} == {wheel}


def test_make_fails_early_without_the_required_python(tmp_path):
    for name in ("Makefile", ".python-version", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    command = ["make", "demo", "PYTHON=absent"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode
    assert "needs Python 3.14" in result.stderr
    assert not (tmp_path / ".venv-demo").exists()
