"""The checks of `hyperset doctor`. A missing component is a "fault" only if it is required."""

from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path
from typing import Literal

import numpy as np
import onnxruntime as ort
from onnxruntime.datasets import get_example

from hyperset.cli.options import format_cli_error
from hyperset_core.errors import HypersetError
from hyperset_core.inference.loader import load_predictor
from hyperset_core.inference.session import (
    CUDA_PROVIDER,
    Session,
    is_cuda_available,
    start_on_device,
)
from hyperset_core.options import Device
from hyperset_core.registry import Registry
from hyperset_core.settings import Settings, load_settings
from hyperset_core.store.database import open_database
from hyperset_core.store.models import read_model_states
from hyperset_training import is_installed

type CheckState = Literal["ok", "missing", "fault"]


@dataclass(frozen=True)
class CheckResult:
    subject: str
    state: CheckState
    text: str


def run_checks() -> Iterator[CheckResult]:
    """Yield the results for the store, each model, the API keys and the GPU."""
    settings = load_settings()
    yield from _check_store(settings)
    if settings.api_key or settings.admin_key:
        write_status = (
            "allowed" if settings.admin_key else "rejected, as HYPERSET_ADMIN_KEY is not set"
        )
        yield CheckResult("keys", "ok", f"A key is set. Writes over HTTP are {write_status}.")
    else:
        yield CheckResult(
            "keys", "missing", "The server will listen only on loopback, and reject writes."
        )
    no_gpu_state: CheckState = "fault" if settings.device == Device.CUDA else "missing"
    yield _check_gpu_serving(no_gpu_state)
    yield _check_gpu_training(no_gpu_state)


def _check_store(settings: Settings) -> Iterator[CheckResult]:
    """Yield a result for the database, and one for loading each model's live version."""
    try:
        database = open_database(settings)
        states = read_model_states(database)
    except (HypersetError, OSError) as error:
        yield CheckResult("store", "fault", format_cli_error(error))
        return
    yield CheckResult("store", "ok", str(database.location))
    for name, state in states.items():
        try:
            version = Registry(database, settings).verify_version(name, state.live_version)
            predictor = load_predictor(database, settings, version, load_all_graphs=True)
            text = (
                f"Version {state.live_version} loads and answers on {predictor.session.provider}."
            )
            if cpu_operator_counts := predictor.sessions.cpu_operator_counts:
                counts = [f"{count} {operator}" for operator, count in cpu_operator_counts.items()]
                text += f" These nodes run on the CPU: {', '.join(counts)}."
            yield CheckResult(f"model {name}", "ok", text)
        except HypersetError as error:
            yield CheckResult(
                f"model {name}",
                "fault" if state.live_version else "missing",
                format_cli_error(error),
            )


def _check_gpu_serving(no_gpu_state: CheckState) -> CheckResult:
    """Return whether ONNX Runtime runs on CUDA. `no_gpu_state` is the state if there is no GPU."""
    subject = "serving on a GPU"
    package_names = {distribution.name for distribution in distributions()}
    if {"onnxruntime", "onnxruntime-gpu"} <= package_names:
        fix = "Uninstall both, and install Hyperset again."
        return CheckResult(
            subject, "fault", f"onnxruntime and onnxruntime-gpu overwrite each other. {fix}"
        )
    if CUDA_PROVIDER not in ort.get_available_providers():
        return CheckResult(subject, no_gpu_state, "ONNX Runtime has a GPU build only for x86-64.")
    if not is_cuda_available():
        text = "No NVIDIA driver with a GPU was found. In a container, reserve the GPU for it."
        return CheckResult(subject, no_gpu_state, text)
    try:
        start_on_device(Device.CUDA, _run_example)
    except HypersetError as error:
        return CheckResult(
            subject, "fault", f"{format_cli_error(error)} The driver must support CUDA 13."
        )
    return CheckResult(subject, "ok", f"ONNX Runtime {ort.__version__} runs a graph on CUDA.")


def _run_example(device: Device) -> None:
    """Run ONNX Runtime's example graph on `device`."""
    session = Session(Path(get_example("sigmoid.onnx")).read_bytes(), device)
    session.compute_outputs({"x": np.zeros((3, 4, 5), np.float32)})


def _check_gpu_training(no_gpu_state: CheckState) -> CheckResult:
    """Return whether torch can use CUDA. `no_gpu_state` is the state if it cannot."""
    if not is_installed():
        return CheckResult("training", "missing", "Install the `train` extra.")
    import torch

    subject = "training on a GPU"
    if torch.cuda.is_available():
        return CheckResult(subject, "ok", torch.cuda.get_device_name())
    cause = "finds no GPU" if torch.version.cuda else "is a CPU build. Install a CUDA one"
    return CheckResult(subject, no_gpu_state, f"torch {torch.__version__} {cause}.")
