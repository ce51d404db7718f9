"""Reading a pretrained sentence encoder from a directory or from Hugging Face.

The result is a self-contained ONNX graph and a tokenizer. Inference averages token embeddings,
so any other pooling is appended to the graph.
"""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import helper
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from hyperset_core.bundle.format import ENCODER_ARRAY_NAMES
from hyperset_core.data.ragged import Arrays
from hyperset_core.inference.sentences import INPUT_NAMES

GRAPH_FILE = "onnx/model.onnx"
TOKENIZER_FILE = "tokenizer.json"
MODULES_FILE = "modules.json"
HUB_FILE_PATTERNS = [GRAPH_FILE, TOKENIZER_FILE, MODULES_FILE, "*Pooling/config.json"]
SENTENCE_OUTPUT = "sentence_embedding"  # in a graph that was exported with all of its modules
SUPPORTED_MODULES = "Transformer", "Pooling", "Normalize"  # inference always normalizes
MEAN_POOLING_MODES = "mean", "mean_sqrt_len_tokens"  # equal after normalization
POOLED_TOKEN_INDICES = {"cls": 0, "lasttoken": -1}  # inputs are never padded
POOLING_FLAG_ALIASES = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max"}


@dataclass(frozen=True)
class EncoderFiles:
    arrays: Arrays  # the graph's and the tokenizer's bytes, keyed by `ENCODER_ARRAY_NAMES`
    label: str  # NAME@REVISION, with no local path


def load_encoder_files(source: str) -> EncoderFiles:
    """Read `source`: a directory, or a Hugging Face repository as NAME or NAME@REVISION.

    The label's revision is the repository's commit, or a SHA-256 prefix of a directory's graph and
    tokenizer.
    """
    directory = Path(source).expanduser()
    if directory.is_dir():
        arrays = _read_arrays(directory)
        digest = hashlib.sha256()
        for array in arrays.values():
            digest.update(array.data)
        return EncoderFiles(arrays, f"{directory.resolve().name}@{digest.hexdigest()[:12]}")
    if directory.is_absolute() or directory.is_file() or source.startswith("."):
        raise NotADirectoryError(f"there is no directory {directory}")
    repository, _, revision = source.partition("@")
    directory = _download_snapshot(repository, revision or None)
    return EncoderFiles(_read_arrays(directory), f"{repository}@{directory.name}")


def _download_snapshot(repository: str, revision: str | None) -> Path:
    """Return the snapshot's directory, which is named for its commit. A cached commit is reused."""
    from huggingface_hub import snapshot_download, try_to_load_from_cache
    from huggingface_hub.utils.tqdm import disable_progress_bars

    cached_path = try_to_load_from_cache(repository, TOKENIZER_FILE, revision=revision)
    if isinstance(cached_path, str):
        revision = Path(cached_path).parent.name
    with disable_progress_bars():
        directory = snapshot_download(
            repository, revision=revision, allow_patterns=HUB_FILE_PATTERNS
        )
    return Path(directory)


def _read_arrays(directory: Path) -> Arrays:
    """Return the bytes of the self-contained graph and of the tokenizer in `directory`."""
    graph_path = directory / GRAPH_FILE
    if not graph_path.is_file():
        graph_path = directory / graph_path.name
    if not graph_path.is_file():
        raise FileNotFoundError(f"it has no {GRAPH_FILE} (or, in a local directory, model.onnx)")
    if not (directory / TOKENIZER_FILE).is_file():
        raise FileNotFoundError(f"it has no {TOKENIZER_FILE}")
    model = onnx.load(graph_path, load_external_data=False)
    _check_inputs(model.graph)
    output_names = [output.name for output in model.graph.output]
    if SENTENCE_OUTPUT in output_names:
        _set_output(model.graph, model.graph.output[output_names.index(SENTENCE_OUTPUT)])
    else:
        _append_pooling(model.graph, _read_pooling_mode(directory))
    _inline_external_data(model, graph_path.parent)
    contents = model.SerializeToString(), (directory / TOKENIZER_FILE).read_bytes()
    return {
        name: np.frombuffer(content, np.uint8)
        for name, content in zip(ENCODER_ARRAY_NAMES, contents, strict=True)
    }


def _check_inputs(graph: onnx.GraphProto) -> None:
    """Raise `ValueError` if `graph` has an input that inference does not supply."""
    available_names = {*INPUT_NAMES, *(tensor.name for tensor in graph.initializer)}
    for graph_input in graph.input:
        if graph_input.name not in available_names:
            raise ValueError(
                f"its graph has the input {graph_input.name!r}, and the supported inputs are "
                f"{', '.join(INPUT_NAMES)}"
            )


def _inline_external_data(model: onnx.ModelProto, directory: Path) -> None:
    """Copy weights from files in `directory` into `model`, as a bundle has a single graph file."""
    external_tensors = filter(uses_external_data, model.graph.initializer)
    paths = {directory / ExternalDataInfo(tensor).location for tensor in external_tensors}
    for path in paths:
        if not path.is_file():
            raise FileNotFoundError(
                f"its graph needs the external data file {path.name}, which is read only from a "
                "local directory, beside model.onnx"
            )
    byte_count = sum(path.stat().st_size for path in paths)
    if byte_count > onnx.checker.MAXIMUM_PROTOBUF:
        raise ValueError(f"its weights take {byte_count / 2**30:.1f} GiB, and the limit is 2 GiB")
    onnx.load_external_data_for_model(model, str(directory))


def _read_pooling_mode(directory: Path) -> str:
    """Return the sentence-transformers pooling mode, or "mean" if `directory` configures none."""
    config_path = directory / "1_Pooling" / "config.json"
    if (directory / MODULES_FILE).exists():
        for module in json.loads((directory / MODULES_FILE).read_bytes()):
            module_type = module["type"].rpartition(".")[2]
            if module_type not in SUPPORTED_MODULES:
                raise ValueError(
                    f"{MODULES_FILE} lists a {module_type} module, which its graph lacks. Export "
                    f"the whole model to ONNX, with an output named {SENTENCE_OUTPUT!r}"
                )
            if module_type == "Pooling":
                config_path = directory / module["path"] / "config.json"
                if not config_path.is_file():
                    raise FileNotFoundError(f"it has no {module['path']}/config.json")
    if not config_path.exists():
        return "mean"
    config = json.loads(config_path.read_bytes())
    # The modes are either named in `pooling_mode`, or each has a boolean `pooling_mode_*` flag.
    flags = [
        key.removeprefix("pooling_mode_")
        for key, is_enabled in config.items()
        if key.startswith("pooling_mode_") and is_enabled
    ]
    modes = config.get("pooling_mode") or [POOLING_FLAG_ALIASES.get(flag, flag) for flag in flags]
    return modes if isinstance(modes, str) else "+".join(modes)


def _append_pooling(graph: onnx.GraphProto, mode: str) -> None:
    """Reduce the first output from [texts, tokens, dim] to [texts, dim], unless `mode` is a mean.

    The operators have the same signature in every opset.
    """
    output = graph.output[0]
    is_pooled = len(output.type.tensor_type.shape.dim) == 2
    if is_pooled or mode in MEAN_POOLING_MODES:
        return
    if mode in POOLED_TOKEN_INDICES:
        token_index = np.array(POOLED_TOKEN_INDICES[mode], np.int64)
        graph.initializer.append(onnx.numpy_helper.from_array(token_index, "pooling/index"))
        nodes = [
            helper.make_node("Gather", [output.name, "pooling/index"], [SENTENCE_OUTPUT], axis=1)
        ]
    elif mode == "max":
        nodes = [
            helper.make_node("Transpose", [output.name], ["pooling/input"], perm=[0, 2, 1]),
            helper.make_node("GlobalMaxPool", ["pooling/input"], ["pooling/max"]),
            helper.make_node("Flatten", ["pooling/max"], [SENTENCE_OUTPUT]),
        ]
    else:
        raise ValueError(
            f"its pooling mode is {mode!r}, and must be one of mean, max, cls, lasttoken"
        )
    graph.node.extend(nodes)
    element_type = output.type.tensor_type.elem_type
    _set_output(graph, helper.make_tensor_value_info(SENTENCE_OUTPUT, element_type, [None, None]))


def _set_output(graph: onnx.GraphProto, output: onnx.ValueInfoProto) -> None:
    del graph.output[:]
    graph.output.append(output)
