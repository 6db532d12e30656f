"""Writes ONNX files."""

import json
from pathlib import Path

import numpy as np
import onnx
import tf2onnx
from onnx import numpy_helper
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

from kerasda_export.inference import InferenceGraph
from kerasda_export.int8 import Repaired
from kerasda_export.int8.network import FLOAT_SCOPE, clipped
from kerasda_runtime import PREPROCESSING_FILE

OPSET = 17
# On x86 CPUs without VNNI, two products of 8-bit numbers are summed in 16 bits and can saturate.
# 7-bit weights cannot. Depthwise kernels do not use that instruction, so they keep all 8 bits.
LARGEST_WEIGHT = 64


def write_float(graph: InferenceGraph, path: Path) -> None:
    _save(_convert(graph), graph, path)


def write_float16(graph: InferenceGraph, path: Path) -> None:
    _save(convert_float_to_float16(_convert(graph), keep_io_types=True), graph, path)


def write_int8(repaired: Repaired, calibration: np.ndarray, path: Path) -> None:
    graph = repaired.graph(clipped)
    onnx.save(_convert(graph), path)
    quantization.quant_pre_process(path, path, skip_symbolic_shape=True)
    model = onnx.load(path)
    quantization.quantize_static(
        path,
        path,
        CalibrationImages(calibration),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
        reduce_range=True,
        nodes_to_exclude=_float_stem(model) if repaired.network.stem_length else [],
        extra_options={"TensorQuantOverrides": _full_range_overrides(model)},
    )
    _save(onnx.load(path), graph, path)


def _convert(graph: InferenceGraph) -> onnx.ModelProto:
    function, signature = graph.traced("uint8")
    model, _ = tf2onnx.convert.from_function(function, signature, opset=OPSET)
    # tf2onnx takes captured tensors, such as the statistics of `Normalization`, for inputs.
    captured = {
        inner.name: value for value, inner in function.get_concrete_function().graph.captures
    }
    for each in [each for each in model.graph.input if each.name in captured]:
        model.graph.input.remove(each)
        model.graph.initializer.append(
            numpy_helper.from_array(captured[each.name].numpy(), each.name)
        )
    _drop_idle_reshapes(model)
    return model


def _drop_idle_reshapes(model: onnx.ModelProto) -> None:
    """tf2onnx leaves them after pooling, and each would cost ONNX Runtime two transposes."""
    shapes = {
        value.name: [side.dim_value for side in value.type.tensor_type.shape.dim[1:]]
        for value in onnx.shape_inference.infer_shapes(model).graph.value_info
    }
    same: dict[str, str] = {}
    for node in list(model.graph.node):
        node.input[:] = [same.get(name, name) for name in node.input]
        shape = shapes.get(node.output[0], [0])
        if node.op_type == "Reshape" and all(shape) and shapes.get(node.input[0]) == shape:
            same[node.output[0]] = node.input[0]
            model.graph.node.remove(node)


def _float_stem(model: onnx.ModelProto) -> list[str]:
    """Returns the names of the float stem's nodes, and of those that tf2onnx added among them."""
    names = [node.name for node in model.graph.node]
    return names[: max(at for at, name in enumerate(names) if FLOAT_SCOPE in name) + 1]


def _full_range_overrides(model: onnx.ModelProto) -> dict[str, list[dict[str, int]]]:
    """Gives all 8 bits to depthwise kernels and to the constants of element-wise operations."""
    shapes = {tensor.name: list(tensor.dims[:2]) for tensor in model.graph.initializer}
    overrides: dict[str, list[dict[str, int]]] = {}
    for node in model.graph.node:
        groups = next((each.i for each in node.attribute if each.name == "group"), 1)
        if groups > 1 and shapes.get(node.input[1]) == [groups, 1]:
            overrides[node.input[1]] = [{"reduce_range": False, "axis": 0}]
        elif node.op_type in ("Add", "Mul"):
            overrides |= {name: [{"reduce_range": False}] for name in node.input if name in shapes}
    return overrides


class CalibrationImages(quantization.CalibrationDataReader):
    def __init__(self, pixels: np.ndarray) -> None:
        self.feeds = ({"pixels": image[None]} for image in pixels)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)


def _save(model: onnx.ModelProto, graph: InferenceGraph, path: Path) -> None:
    properties = {
        "class_names": json.dumps(graph.output_names),
        "preprocessing": "Raw uint8 RGB, the image or its region stretched to the input size.",
        PREPROCESSING_FILE: graph.preprocessing.to_json(),
    }
    onnx.helper.set_model_props(model, properties)
    onnx.save(model, path)
