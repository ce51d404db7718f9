import json
import re
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.format import open_memmap

from hyperset_core.bundle.format import Bundle, unpack_bundle
from hyperset_core.inference.catsetmat.matcher import Matcher
from hyperset_core.options import Device
from hyperset_core.store.database import open_database
from hyperset_core.store.models import publish_bundle
from tests.core.inference.catsetmat.test_matcher import POSITIVE_PAIR, predict_scores
from tests.support import build_patched_command, run_cli

LOG_TELEMETRY_SETTING = """
import os, sys
def log_import(event, args):
    if event == "import" and args[0] == "onnxruntime":
        print("telemetry off:", os.environ.get("ORT_DISABLE_TELEMETRY"), file=sys.stderr)
os.environ.pop("ORT_DISABLE_TELEMETRY", None)
sys.addaudithook(log_import)
"""

# A fake driver that initializes, with none of CUDA's libraries.
FAKE_DRIVER = """
import ctypes, sys, types, onnxruntime as ort
load_dll = ctypes.CDLL
driver = types.SimpleNamespace(cuInit=lambda _: 0)
ctypes.CDLL = lambda name, *a, **k: driver if name == "libcuda.so.1" else load_dll(name, *a, **k)
ort.get_available_providers = lambda: ["CUDAExecutionProvider"]
ort.preload_dlls = lambda: print("Failed to load")
from hyperset_core.inference.session import is_cuda_available
assert is_cuda_available()
"""


# A fake CUDA session that assigns every node to the CPU. Without cuDNN, its runs fail.
FAKE_SESSION = """
class Session(ort.InferenceSession):
    def __init__(self, graph, options, providers, enable_fallback=True):
        assert not enable_fallback
        self.cuda = len(providers) > 1
        super().__init__(graph, options, providers[-1:])
    def get_providers(self):
        return ["CUDAExecutionProvider"] * self.cuda + ["CPUExecutionProvider"]
    def run(self, *arguments):
        if self.cuda and not {has_cudnn}:
            raise RuntimeError("cuDNN is unavailable")
        return super().run(*arguments)
ort.InferenceSession = Session
def get_memory_info(free, total):
    free._obj.value = {free_bytes}
driver.cuMemGetInfo_v2 = get_memory_info
create_cpu_value = ort.OrtValue.ortvalue_from_numpy
def upload(table, *device):
    print("uploaded", table.ctypes.data if table.size else "nothing", file=sys.stderr)
    return create_cpu_value(table)
ort.OrtValue.ortvalue_from_numpy = upload
"""


def build_fake_gpu_command(has_cudnn=True, free_bytes=2**33):
    return build_patched_command(
        FAKE_DRIVER, FAKE_SESSION.format(has_cudnn=has_cudnn, free_bytes=free_bytes)
    )


@pytest.fixture
def settings_with_models(local, trained, classifier):
    database = open_database(local)
    publish_bundle(database, "dishes", trained()[0])
    publish_bundle(database, "trees", classifier()[0])
    return local


@pytest.mark.parametrize("arguments", ["score --left tomato --right basil", "classify --node n1"])
def test_without_cudnn_auto_falls_back_and_cuda_fails(settings_with_models, arguments):
    command = build_fake_gpu_command(has_cudnn=False)
    process = run_cli(settings_with_models, *arguments.split(), "--json", command=command)
    assert json.loads(process.stdout) == json.loads(
        run_cli(settings_with_models, *arguments.split(), "--json").stdout
    )
    assert "cuDNN is unavailable" in process.stderr
    process = run_cli(
        settings_with_models,
        *arguments.split(),
        "--device=cuda",
        command=command,
        expected_exit_code=1,
    )
    assert "could not run on CUDA: cuDNN is unavailable" in process.stderr


def test_doctor_runs_a_graph_and_lists_operators_on_the_cpu(settings_with_models):
    output = run_cli(
        settings_with_models,
        "doctor",
        command=build_fake_gpu_command(has_cudnn=False),
        expected_exit_code=1,
    ).stdout
    assert "fault    serving on a GPU: ONNX Runtime could not run on CUDA" in output
    assert "These nodes" not in output
    output = run_cli(settings_with_models, "doctor", command=build_fake_gpu_command()).stdout
    assert re.search(r"CUDAExecutionProvider. These nodes run on the CPU: .*\d+ MatMul", output)


def test_gpu_memory_error_reports_table_size_and_free_memory(local, trained):
    bundle = trained()[0]
    vectors = np.resize(bundle.arrays["vectors"], (20_000, *bundle.arrays["vectors"].shape[1:]))
    publish_bundle(
        open_database(local), "m", replace(bundle, arrays=bundle.arrays | {"vectors": vectors})
    )
    command = build_fake_gpu_command(free_bytes=3_000_000)
    expected_message = f"tables take {vectors.nbytes / 1e6:.0f} MB, and the GPU has 3 MB free"
    arguments = "score", "--left", "tomato", "--right", "basil"
    assert (
        expected_message
        in run_cli(local, *arguments, "--device=cuda", command=command, expected_exit_code=1).stderr
    )
    output = run_cli(local, *arguments, command=command).stderr
    assert expected_message in output
    assert "Running on the CPU" in output


def test_a_table_is_uploaded_once_for_all_graphs_and_runs(settings_with_models):
    arguments = "explain", "--left", "tomato|pasta", "--right", "basil", "--device=cuda"
    output = run_cli(settings_with_models, *arguments, command=build_fake_gpu_command()).stderr
    addresses = re.findall(r"uploaded (\d+)", output)
    assert len(addresses) == len(set(addresses)) > 5


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_tables_over_2_gb_are_not_copied(trained, tmp_path):
    def read_private_bytes():
        return 1024 * int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    bundle = trained()[0]
    padding_rows = 600_000_000
    with tempfile.TemporaryFile() as file:
        bundle.pack(file)
        unpack_bundle(file, tmp_path)
    for name in ("first_slots", "second_slots"):
        np.save(tmp_path / name, bundle.arrays[name] + padding_rows)
    for name in (
        "slot_owners",
        "slot_counts",
    ):  # the padding is a sparse region, which takes no disk space
        table = bundle.arrays[name]
        shape = padding_rows + len(table), *table.shape[1:]
        open_memmap(tmp_path / f"{name}.npy", "w+", table.dtype, shape)[padding_rows:] = table
    expected = predict_scores(Matcher(bundle, Device.CPU), [POSITIVE_PAIR])
    initial_bytes = read_private_bytes()
    matcher = Matcher(Bundle.open(tmp_path), Device.CPU)
    matcher.sessions.load_all_graphs()
    assert matcher.arrays["slot_owners"].nbytes > 2**31
    assert predict_scores(matcher, [POSITIVE_PAIR]) == expected
    assert read_private_bytes() - initial_bytes < 100e6


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_tables_are_c_contiguous_so_that_runs_do_not_copy_them(trained, preset):
    tables = trained(preset)[0].arrays
    assert [name for name, table in tables.items() if not table.flags.c_contiguous] == []


def test_telemetry_is_off_before_onnx_runtime_is_imported(local):
    process = run_cli(local, "models", "list", command=build_patched_command(LOG_TELEMETRY_SETTING))
    assert process.stderr.splitlines()[0] == "telemetry off: 1"


def test_loading_cuda_libraries_does_not_write_to_stdout(local):
    process = run_cli(local, "list", "--json", command=build_patched_command(FAKE_DRIVER))
    assert json.loads(process.stdout) == {"hypergraphs": [], "models": []}
    assert "Failed to load" in process.stderr
