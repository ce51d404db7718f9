"""Every node of a bundle's graphs has a CUDA kernel for its types, so that none runs on the CPU."""

import onnx
import pytest
from onnx import TensorProto, helper

from tests.core.inference.catsetmat.test_matcher import PRESET_VARIANTS

# From "Operators implemented by CUDAExecutionProvider", in docs/OperatorKernels.md of
# github.com/microsoft/onnxruntime: the rows that cover opset 18, without bfloat16.
OPSET = 18
FLOATS = {"float16", "float", "double"}
SIGNED = FLOATS | {"int32", "int64"}
NUMBERS = SIGNED | {"uint32", "uint64"}
ANY = NUMBERS | {"bool", "int8", "int16", "uint8", "uint16"}
INDICES = {"int32", "int64"}
TYPES_BY_OPERATORS = {
    "Add Div Max Min Mod Mul Sub": {"T": NUMBERS},
    "Abs": {"T": ANY - {"bool"}},
    "And Or": {"T": {"bool"}, "T1": {"bool"}},
    "ArgMax Erf Exp Floor Gemm Log MatMul Reciprocal Relu Sigmoid Softmax Sqrt Tanh": {"T": FLOATS},
    "Cast": {"T1": ANY, "T2": ANY},
    "Clip": {"T": FLOATS | {"int8", "int64", "uint8", "uint64"}},
    "Concat Expand Flatten Reshape ScatterND Split Squeeze Transpose Unsqueeze": {"T": ANY},
    "ConstantOfShape": {"T1": {"int64"}, "T2": ANY},
    "CumSum": {"T": NUMBERS, "T2": INDICES},
    "Equal": {"T": NUMBERS | {"bool"}, "T1": {"bool"}},
    "Gather GatherElements ScatterElements Slice": {"T": ANY, "Tind": INDICES},
    "Greater GreaterOrEqual Less LessOrEqual": {"T": NUMBERS, "T1": {"bool"}},
    "Identity": {"V": ANY},
    "LayerNormalization": {"T": FLOATS, "U": {"float"}},
    "Neg": {"T": SIGNED | {"int8", "int16"}},
    "NonZero": {"T": {"bool", "float16", "float", "uint8"} | INDICES},
    "Not": {"T": {"bool"}},
    "Pad": {"T": FLOATS | {"bool"}},
    "Pow": {"T": SIGNED, "T1": SIGNED},
    "Range": {"T": {"float", "double", "int16"} | INDICES},
    "ReduceL2 ReduceMean ReduceProd": {"T": FLOATS | {"int32"}},
    "ReduceMax ReduceSum": {"T": SIGNED},
    "ReduceMin": {"T": SIGNED | {"int8", "uint8"}},
    "Shape": {"T": ANY, "T1": {"int64"}},
    "Tile": {"T": SIGNED, "T1": {"int64"}},
    "TopK": {"T": SIGNED, "I": {"int64"}},
    "Where": {"B": {"bool"}, "T": SIGNED | {"uint8"}},
}
KERNELS = {
    operator: types
    for operators, types in TYPES_BY_OPERATORS.items()
    for operator in operators.split()
}


def find_missing_kernels(graph):
    """Return each "operator type" in `graph` that `KERNELS` lacks. Constants need no kernel."""
    model = onnx.shape_inference.infer_shapes(onnx.load_from_string(graph))
    assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", OPSET)]
    values = *model.graph.input, *model.graph.value_info, *model.graph.output
    types = {value.name: value.type.tensor_type.elem_type for value in values}
    types |= {tensor.name: tensor.data_type for tensor in model.graph.initializer}
    missing_kernels = set()
    for node in (node for node in model.graph.node if node.op_type != "Constant"):
        schema = onnx.defs.get_schema(node.op_type, OPSET)
        for names, parameters in ((node.input, schema.inputs), (node.output, schema.outputs)):
            for index, name in enumerate(names):
                type_variable = parameters[min(index, len(parameters) - 1)].type_str
                if name and not type_variable.startswith("tensor("):  # which is a fixed type
                    type_name = TensorProto.DataType.Name(types.get(name, 0)).lower()
                    if type_name not in KERNELS.get(node.op_type, {}).get(type_variable, ()):
                        missing_kernels.add(f"{node.op_type} {type_name}")
    return missing_kernels


def assert_all_on_cuda(bundle):
    graphs = {"model": bundle.graph, **bundle.graphs}
    for name, graph in graphs.items():
        assert find_missing_kernels(graph) == set(), name


# Each is the name of a fixture whose result starts with a bundle, then that fixture's arguments.
BUNDLES = [("trained", *model) for model in PRESET_VARIANTS] + [
    ("classifier", "default", None),
    ("classifier", "paper", 2),
    ("every_branch",),
]


@pytest.mark.parametrize("case", BUNDLES, ids=lambda case: "-".join(map(str, case)))
def test_every_node_has_a_cuda_kernel(request, case):
    fixture_name, *arguments = case
    bundle, *_ = request.getfixturevalue(fixture_name)(*arguments)
    assert_all_on_cuda(bundle)


@pytest.mark.parametrize(
    ("operator", "type_name", "expected"),
    [
        ("Relu", "float", set()),
        ("Relu", "int64", {"Relu int64"}),
        ("Sinh", "float", {"Sinh float"}),
    ],
)
def test_missing_kernel_is_detected(operator, type_name, expected):
    element_type = TensorProto.DataType.Value(type_name.upper())
    inputs_and_outputs = ([helper.make_tensor_value_info(name, element_type, [1])] for name in "xy")
    graph = helper.make_graph(
        [helper.make_node(operator, ["x"], ["y"])], "one", *inputs_and_outputs
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)])
    assert find_missing_kernels(model.SerializeToString()) == expected
