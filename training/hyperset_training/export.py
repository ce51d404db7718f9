"""Export to ONNX, checked against torch."""

import copy
import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx.helper import make_node

from hyperset_core.data.ragged import Arrays, Floats
from hyperset_core.errors import HypersetError
from hyperset_core.inference.session import Session
from hyperset_core.options import Device

TOLERANCE = 1e-4  # both relative and absolute
OPSET_VERSION = 18


class MethodModule(torch.nn.Module):
    """Exposes a method of `model`, from a dict of tensors to a dict of tensors, as `forward`."""

    def __init__(self, model: torch.nn.Module, method_name: str) -> None:
        super().__init__()
        self.model = model
        self._method_name = method_name
        self.input_names: list[str] = []  # of the positional arguments of `forward`

    @classmethod
    def from_model(cls, model: torch.nn.Module, method_name: str) -> Self:
        """Return the wrapper of a CPU copy of `model`, in evaluation mode."""
        return cls(copy.deepcopy(model).cpu(), method_name).eval()

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        named_inputs = dict(zip(self.input_names, inputs, strict=True))
        outputs = getattr(self.model, self._method_name)(named_inputs)
        return tuple(outputs.values())

    @torch.no_grad()
    def compute_outputs(self, inputs: Arrays) -> Arrays:
        """Return the method's outputs for `inputs`, as NumPy arrays by name."""
        tensors = {name: torch.as_tensor(array) for name, array in inputs.items()}
        outputs = getattr(self.model, self._method_name)(tensors)
        return {name: tensor.numpy() for name, tensor in outputs.items()}


def export_method(
    model: torch.nn.Module,
    name: str,
    tables: Arrays,
    examples: Sequence[Arrays],
    output_scales: Mapping[str, float] | None = None,
) -> bytes:
    """Return the serialized ONNX graph of method `name` of `model`, verified on all `examples`.

    The method's inputs are `tables` and the arrays of one example. Only an input's first axis is
    dynamic. Tracing can turn a size into a constant, so `examples` should differ in every size, and
    the first, which is traced, should have no size of 0 or 1. An output in `output_scales` is
    compared in units of its scale.
    """
    method = MethodModule.from_model(model, name)
    graph = _trace_method(method, examples[0] | tables)
    session = Session(graph, Device.CPU)
    for inputs in examples:
        expected_outputs = method.compute_outputs(inputs | tables)
        actual_outputs = session.compute_outputs(inputs | tables)
        for output_name, expected in expected_outputs.items():
            scale = (output_scales or {}).get(output_name, 1)
            if not _is_close(actual_outputs[output_name] / scale, expected / scale):
                shapes = {input_name: array.shape for input_name, array in inputs.items()}
                raise HypersetError(
                    f"The exported model disagrees with torch on output '{output_name}' of "
                    f"'{name}' (tolerance {TOLERANCE}, input shapes {shapes}), so nothing was "
                    "published. This is a bug in Hyperset: report it with this message and the "
                    "installed versions of torch and onnxruntime."
                )
    return graph


def _is_close(actual: Floats, expected: Floats) -> bool:
    return actual.shape == expected.shape and np.allclose(actual, expected, TOLERANCE, TOLERANCE)


def _trace_method(method: MethodModule, example: Arrays) -> bytes:
    """Return the serialized ONNX graph of `method`, traced on `example`.

    Uses the TorchScript exporter, as the torch.export one takes longer than most training runs.
    """
    outputs = method.compute_outputs(example)
    method.input_names = list(example)
    dynamic_axes = {name: {0: f"{name}0"} for name, array in example.items() if array.ndim}
    for name, array in outputs.items():
        dynamic_axes[name] = {axis: f"{name}{axis}" for axis in range(array.ndim)}
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # the exporter's deprecation warning
        torch.onnx.export(
            method,
            tuple(map(torch.as_tensor, example.values())),
            buffer,  # type: ignore[arg-type]
            input_names=list(example),
            output_names=list(outputs),
            dynamic_axes=dynamic_axes,
            opset_version=OPSET_VERSION,
            dynamo=False,
        )
    return buffer.getvalue()


def _replace_scatter_reductions(model: onnx.ModelProto) -> None:
    """Replace each ScatterND of `model` that has a reduction with ScatterElements, in place.

    On several threads, ScatterND loses updates to repeated rows. ScatterElements is slower but
    thread-safe, and the programs that run a portable graph set their own thread counts.
    """
    nodes = []
    for node in model.graph.node:
        reduction = next((item.s for item in node.attribute if item.name == "reduction"), None)
        if node.op_type == "ScatterND" and reduction not in (None, b"none"):
            nodes += _build_scatter_elements(node, reduction)
        else:
            nodes.append(node)
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)


def _build_scatter_elements(node: onnx.NodeProto, reduction: bytes | None) -> list[onnx.NodeProto]:
    """Return the nodes that compute the ScatterND `node` with ScatterElements.

    The row indices are [entries, 1], as `scatter_add_rows` exports them. They are reshaped to
    [entries, 1, ..., 1] and broadcast to the shape of the updates.
    """
    data, row_indices, updates = node.input
    (
        updates_shape,
        row_rank,
        ones,
        indices_shape,
        reshaped_indices,
        expanded_indices,
        entry_count,
        row_shape,
    ) = (f"{node.output[0]}/{index}" for index in range(8))
    one = onnx.numpy_helper.from_array(np.ones(1, np.int64))
    return [
        make_node("Shape", [updates], [updates_shape]),
        make_node("Shape", [updates], [entry_count], end=1),
        make_node("Shape", [updates], [row_shape], start=1),
        make_node("Shape", [row_shape], [row_rank]),
        make_node("ConstantOfShape", [row_rank], [ones], value=one),
        make_node("Concat", [entry_count, ones], [indices_shape], axis=0),
        make_node("Reshape", [row_indices, indices_shape], [reshaped_indices]),
        make_node("Expand", [reshaped_indices, updates_shape], [expanded_indices]),
        make_node(
            "ScatterElements", [data, expanded_indices, updates], node.output, reduction=reduction
        ),
    ]


def build_portable_graph(graph: bytes, tables: Arrays) -> bytes:
    """Return `graph` for use outside Hyperset, serialized.

    Each input in `tables` becomes an initializer whose external data is the bundle's `.npy` file.
    """
    model = onnx.load_from_string(graph)
    _replace_scatter_reductions(model)
    table_inputs = [graph_input for graph_input in model.graph.input if graph_input.name in tables]
    for graph_input in table_inputs:
        model.graph.input.remove(graph_input)
        tensor = model.graph.initializer.add(
            name=graph_input.name, data_type=graph_input.type.tensor_type.elem_type
        )
        _link_table(tensor, tables[graph_input.name])
    return model.SerializeToString()


def relink_portable_graph(graph: bytes, tables: Arrays) -> bytes:
    """Return `graph`, a result of `build_portable_graph`, with the sizes of the new `tables`."""
    model = onnx.load_from_string(graph)
    for tensor in model.graph.initializer:
        if tensor.name in tables:
            _link_table(tensor, tables[tensor.name])
    return model.SerializeToString()


def _link_table(tensor: onnx.TensorProto, table: NDArray[Any]) -> None:
    """Set the shape of `tensor` to that of `table`, and its data to the table's `.npy` file."""
    tensor.dims[:] = table.shape
    tensor.ClearField("data_location")
    tensor.ClearField("external_data")
    if table.size:
        external_data = {
            "location": f"{tensor.name}.npy",
            "offset": _compute_npy_header_size(table),
            "length": table.nbytes,
        }
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in external_data.items():
            tensor.external_data.add(key=key, value=str(value))


def _compute_npy_header_size(array: NDArray[Any]) -> int:
    """Return the size in bytes of the version 1.0 `.npy` header of `array` in C order."""
    fields = np.lib.format.header_data_from_array_1_0(array) | {"fortran_order": False}
    buffer = io.BytesIO()
    np.lib.format.write_array_header_1_0(buffer, fields)
    return buffer.tell()
