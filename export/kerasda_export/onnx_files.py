"""Writes ONNX files."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tf2onnx
from onnx import numpy_helper
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16

from kerasda_export.inference import InferenceGraph
from kerasda_export.int8 import Repaired
from kerasda_export.int8.network import FLOAT_SCOPE, clipped
from kerasda_export.profiles import Profile, Quantization
from kerasda_runtime import PREPROCESSING_FILE, to_input

OPSET = 17
FILTERS = ["Conv", "Gemm", "MatMul"]


def write_float(graph: InferenceGraph, profile: Profile, path: Path) -> None:
    model = _convert(graph, profile)
    if profile.weight_type == "float16":
        model = convert_float_to_float16(model, keep_io_types=True)
    _save(model, graph, profile, path)


def write_int8(repaired: Repaired, profile: Profile, calibration: np.ndarray, path: Path) -> None:
    graph, wanted = repaired.graph(clipped), repaired.network.quantization
    onnx.save(_convert(graph, profile), path)
    quantization.quant_pre_process(path, path, skip_symbolic_shape=True)
    model = onnx.load(path)
    quantization.quantize_static(
        path,
        path,
        CalibrationImages(to_input(calibration, profile.input_type, profile.channels_first)),
        per_channel=True,
        weight_type=quantization.QuantType.QInt8,
        reduce_range=wanted.largest_weight < 127,
        nodes_to_exclude=_float_stem(model) if repaired.network.stem_length else [],
        **_quantizer_options(model, wanted),
    )
    _dequantize_dense_biases(model := onnx.load(path))
    _save(model, graph, profile, path)


def _quantizer_options(model: onnx.ModelProto, wanted: Quantization) -> dict[str, Any]:
    if wanted.symmetric:
        return {
            "activation_type": quantization.QuantType.QInt8,
            "op_types_to_quantize": FILTERS,
            "extra_options": {
                "ActivationSymmetric": True,
                "QuantizeBias": False,
                "OpTypesToExcludeOutputQuantization": FILTERS,
            },
        }
    return {
        "activation_type": quantization.QuantType.QUInt8,
        "extra_options": {"TensorQuantOverrides": _full_range_overrides(model)},
    }


def _convert(graph: InferenceGraph, profile: Profile) -> onnx.ModelProto:
    function, signature = graph.traced(
        profile.input_type, profile.batch_size, profile.channels_first
    )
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
    """Removes the reshapes that tf2onnx leaves after pooling, as each costs two transposes."""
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


def _dequantize_dense_biases(model: onnx.ModelProto) -> None:
    """Stores them in float, as OpenCV 5 fails on int32 ones. ONNX Runtime quantizes them again."""
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    biases = {name for node in graph.node if node.op_type == "Gemm" for name in node.input[2:]}
    for node in [each for each in graph.node if each.op_type == "DequantizeLinear"]:
        if node.output[0] in biases and node.input[0] in constants:
            values, scale = (numpy_helper.to_array(constants[name]) for name in node.input[:2])
            bias = numpy_helper.from_array((values * scale).astype(np.float32), node.output[0])
            graph.initializer.append(bias)
            graph.node.remove(node)
    used = {name for node in graph.node for name in node.input}
    for name in constants.keys() - used:
        graph.initializer.remove(constants[name])


def _insist_on_channels_last(model: onnx.ModelProto) -> None:
    """Adds a free reshape that fails on `[N, 3, H, W]`, which OpenCV 5 would silently misread."""
    for node in model.graph.node:
        node.input[:] = ["rgb" if name == "pixels" else name for name in node.input]
    shape = numpy_helper.from_array(np.array([0, 0, 0, 3], np.int64), "rgb_shape")
    model.graph.initializer.append(shape)
    reshape = onnx.helper.make_node("Reshape", ["pixels", "rgb_shape"], ["rgb"], "channels_last")
    model.graph.node.insert(0, reshape)


class CalibrationImages(quantization.CalibrationDataReader):
    def __init__(self, pixels: np.ndarray) -> None:
        self.feeds = ({"pixels": image[None]} for image in pixels)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)


def _save(model: onnx.ModelProto, graph: InferenceGraph, profile: Profile, path: Path) -> None:
    if not profile.channels_first:
        _insist_on_channels_last(model)
    # ONNX Runtime's tools declare all of its own domains, at which other parsers warn or stop.
    domains = {node.domain for node in model.graph.node}
    for unused in [each for each in model.opset_import if each.domain not in domains]:
        model.opset_import.remove(unused)
    properties = {
        "class_names": json.dumps(graph.output_names),
        "task": graph.task.name,
        "preprocessing": f"RGB in 0..255 as {profile.input_type}, "
        "the image or its region stretched to the input size.",
        PREPROCESSING_FILE: graph.preprocessing.to_json(),
    }
    onnx.helper.set_model_props(model, properties)
    onnx.save(model, path)
