"""ONNX Runtime sessions that report their execution provider and share their input tables."""

import ctypes
import logging
import os
import re
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import cache
from typing import Any

import onnxruntime as ort
from numpy.typing import NDArray

from hyperset_core.data.ragged import Arrays
from hyperset_core.errors import Option, OutOfMemoryError, UnavailableError
from hyperset_core.options import Device

CPU_PROVIDER = "CPUExecutionProvider"
CUDA_PROVIDER = "CUDAExecutionProvider"
CUDA_OPTIONS = {
    "use_tf32": 0,  # TF32 would move scores by more than the promised 1e-4
    "arena_extend_strategy": "kSameAsRequested",  # shapes vary, and doubling wastes memory
    "gpu_mem_limit": 2 * 2**30,  # for each loaded version; a run's work is bounded far below it
}
OUT_OF_MEMORY_PATTERN = re.compile(
    "failed to allocate|out of memory|available memory of|alloc_failed", re.I
)

logger = logging.getLogger(__name__)
ort.disable_telemetry_events()  # in case the caller imported it before Hyperset


def _load_cuda_driver() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


@cache
def is_cuda_available() -> bool:
    """Return whether a CUDA driver and device exist. The GPU wheel lists CUDA on any host."""
    try:
        driver = _load_cuda_driver()
    except OSError:
        return False
    if driver.cuInit(0) != 0 or CUDA_PROVIDER not in ort.get_available_providers():
        return False
    with redirect_stdout(sys.stderr):  # it prints, and standard output may be JSON
        ort.preload_dlls()
    return True


def check_device(device: Device) -> None:
    """Raise `UnavailableError` if `device` is CUDA and there is no usable GPU."""
    if device == Device.CUDA and not is_cuda_available():
        raise UnavailableError(
            t"{Option('device', 'cuda')} needs an NVIDIA GPU with its driver, and none was found. "
            t"Use {Option('device', 'auto')} or {Option('device', 'cpu')}."
        )


def start_on_device[Result](device: Device, start: Callable[[Device], Result]) -> Result:
    """Return `start(device)`, falling back to the CPU if CUDA fails and `device` is auto.

    `start` must run its graph: without cuDNN, creating a session succeeds and only a run fails.
    """
    check_device(device)
    if device == Device.CPU or not is_cuda_available():
        return start(Device.CPU)
    try:
        return start(Device.CUDA)
    except OutOfMemoryError as error:
        error_message = str(error)
    except Exception as error:  # ONNX Runtime's errors share no type
        cause = " ".join(str(error).split())[:300].rstrip(".")
        error_message = (
            f"ONNX Runtime could not run on CUDA: {cause}. Install Hyperset's `cuda` extra."
        )
    cpu_result = start(Device.CPU)  # if this fails too, the GPU is not the cause
    if device == Device.CUDA:
        raise UnavailableError(error_message)
    logger.warning("%s Running on the CPU.", error_message)
    return cpu_result


def _get_free_gpu_bytes() -> int:
    """Return the free memory of the GPU in this thread's CUDA context, which a session created."""
    free_bytes = ctypes.c_size_t()
    total_bytes = ctypes.c_size_t()
    driver = _load_cuda_driver()
    error_code = driver.cuMemGetInfo_v2(ctypes.byref(free_bytes), ctypes.byref(total_bytes))
    return sys.maxsize if error_code else free_bytes.value


def _upload_tables(tables: Arrays) -> dict[str, Any]:
    """Return GPU copies of `tables`, or raise `OutOfMemoryError` if they do not fit."""
    table_bytes = sum(table.nbytes for table in tables.values())
    free_bytes = _get_free_gpu_bytes()
    if table_bytes > free_bytes:
        raise OutOfMemoryError(
            f"The model's tables take {table_bytes / 1e6:,.0f} MB, and the GPU has "
            f"{free_bytes / 1e6:,.0f} MB free. Use fewer workers, a larger GPU or the CPU."
        )
    return {
        name: ort.OrtValue.ortvalue_from_numpy(table, "cuda", 0) for name, table in tables.items()
    }


class SharedTables:
    """A bundle's arrays as graph inputs: read in place on a CPU, and uploaded once to a GPU."""

    def __init__(self, arrays: Arrays) -> None:
        self._arrays = arrays
        self._gpu_tables: dict[str, Any] = {}

    def bind_inputs(self, input_names: list[str], provider: str) -> dict[str, Any]:
        """Return the tables that are named in `input_names`, in the memory of `provider`."""
        tables = {name: self._arrays[name] for name in input_names if name in self._arrays}
        if provider != CUDA_PROVIDER or not tables:
            return tables
        new_tables = {name: table for name, table in tables.items() if name not in self._gpu_tables}
        self._gpu_tables |= _upload_tables(new_tables)
        return {name: self._gpu_tables[name] for name in tables}


class Session:
    """The serialized ONNX `graph` on `device`, with the inputs that `tables` holds bound."""

    def __init__(
        self,
        graph: bytes,
        device: Device,
        tables: SharedTables | None = None,
        thread_count: int = 1,
    ) -> None:
        check_device(device)
        options = ort.SessionOptions()
        # With more threads, ScatterND adds to one row from several at once and loses terms.
        # Cores are used by running more workers.
        options.intra_op_num_threads = thread_count
        options.log_severity_level = 4  # its errors are raised too
        # A graph can name files to read its weights from. Under this directory there are none.
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", os.devnull
        )
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        use_cuda = device != Device.CPU and is_cuda_available()
        providers = [(CUDA_PROVIDER, CUDA_OPTIONS), CPU_PROVIDER] if use_cuda else [CPU_PROVIDER]
        # ONNX Runtime's fallback would hide a broken GPU, and prints on standard output.
        self._session = ort.InferenceSession(graph, options, providers, enable_fallback=False)
        self.provider: str = self._session.get_providers()[0]
        if use_cuda and self.provider != CUDA_PROVIDER:
            raise UnavailableError("its libraries did not load")
        input_names = [entry.name for entry in self._session.get_inputs()]
        self._tables = tables.bind_inputs(input_names, self.provider) if tables else {}
        self._input_names = [name for name in input_names if name not in self._tables]
        self._output_names = [entry.name for entry in self._session.get_outputs()]

    @property
    def cpu_operator_counts(self) -> dict[str, int]:
        """By operator type, the number of nodes that a GPU session runs on the CPU."""
        counts: Counter[str] = Counter()
        for subgraph in self._session.get_provider_graph_assignment_info():
            if subgraph.ep_name != self.provider:
                counts.update(node.op_type for node in subgraph.get_nodes())
        return dict(counts)

    def compute_outputs(self, inputs: Arrays) -> Arrays:
        """Return all the graph's outputs by name. Entries of `inputs` that it lacks are ignored."""
        outputs = self._run_graph(self._output_names, inputs)
        return dict(zip(self._output_names, outputs, strict=True))

    def run(self, inputs: Arrays) -> NDArray[Any]:
        """Return the graph's first output for `inputs`."""
        return self._run_graph(self._output_names[:1], inputs)[0]

    def _run_graph(self, output_names: list[str], inputs: Arrays) -> list[NDArray[Any]]:
        input_feed = {name: inputs[name] for name in self._input_names} | self._tables
        try:
            return self._session.run(output_names, input_feed)
        except Exception as error:  # ONNX Runtime has no exception type for a failed allocation
            if OUT_OF_MEMORY_PATTERN.search(str(error)):
                raise OutOfMemoryError(f"{self.provider} ran out of memory.") from error
            raise
