"""Checks a file against what its runtime documents, for when that runtime is not installed."""

from collections.abc import Iterator
from pathlib import Path

import onnx
from ai_edge_litert import schema_py_generated as schema
from onnx import TensorProto, numpy_helper

from kerasda_export.profiles import Profile

TFLITE_OPERATIONS = {code: name for name, code in vars(schema.BuiltinOperator).items()}


def violations(path: Path, profile: Profile) -> list[str]:
    """Returns each way in which a file breaks a profile's rules, as a clause."""
    find = _onnx_violations if profile.format == "onnx" else _tflite_violations
    return sorted(set(find(path, profile)))


def _onnx_violations(path: Path, profile: Profile) -> Iterator[str]:
    onnx.checker.check_model(model := onnx.load(path), full_check=True)
    graph = model.graph
    yield from _unsupported({node.op_type for node in graph.node}, profile)
    if profile.batch_size and not graph.input[0].type.tensor_type.shape.dim[0].dim_value:
        yield "its batch size is not fixed"
    if not (profile.quantization and profile.quantization.symmetric):
        return
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type in ("QuantizeLinear", "DequantizeLinear"):
            zero_point = constants[node.input[2]]
            if zero_point.data_type != TensorProto.INT8:
                yield f"it quantizes to {TensorProto.DataType.Name(zero_point.data_type).lower()}"
            if numpy_helper.to_array(zero_point).any():
                yield "it has zero points other than 0"


def _tflite_violations(path: Path, profile: Profile) -> Iterator[str]:
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    codes = [max(each.builtinCode, each.deprecatedBuiltinCode) for each in model.operatorCodes]
    yield from _unsupported({TFLITE_OPERATIONS[code] for code in codes}, profile)
    for tensor in (tensor for graph in model.subgraphs for tensor in graph.tensors):
        if tensor.shapeSignature is not None and -1 in tensor.shapeSignature:
            yield "it has tensors whose shapes are not fixed"
        if profile.output_type == "int8" and tensor.type == schema.TensorType.FLOAT32:
            yield "it has float tensors"


def _unsupported(used: set[str], profile: Profile) -> list[str]:
    return [f"it uses {name}" for name in used - (profile.operations or used)]
