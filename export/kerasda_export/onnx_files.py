"""Writes ONNX files."""

import json
from pathlib import Path

import numpy as np
import onnx
import tf2onnx
from onnxruntime import quantization

from kerasda_export import onnx_rounding
from kerasda_export.inference import InferenceGraph

OPSET = 17


def write_float(graph: InferenceGraph, path: Path) -> None:
    model, _ = tf2onnx.convert.from_function(*graph.traced("uint8"), opset=OPSET)
    _save(model, graph, path)


def write_int8(
    graph: InferenceGraph, float_path: Path, calibration: np.ndarray, path: Path
) -> None:
    quantization.quant_pre_process(float_path, path, skip_symbolic_shape=True)
    model = onnx.load(path)
    onnx_rounding.round_weights(model, calibration)
    full_range = [{"reduce_range": False, "axis": 0}]
    overrides = dict.fromkeys(onnx_rounding.depthwise_weights(model), full_range)
    onnx.save(model, path)
    quantization.quantize_static(
        path,
        path,
        _Images(calibration),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
        reduce_range=True,
        extra_options={"TensorQuantOverrides": overrides},
    )
    _save(onnx.load(path), graph, path)


class _Images(quantization.CalibrationDataReader):
    def __init__(self, pixels: np.ndarray) -> None:
        self.feeds = ({"pixels": image[None]} for image in pixels)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)


def _save(model: onnx.ModelProto, graph: InferenceGraph, path: Path) -> None:
    properties = {
        "class_names": json.dumps(graph.output_names),
        "preprocessing": "Raw uint8 RGB, the whole image stretched to the input size.",
    }
    onnx.helper.set_model_props(model, properties)
    onnx.save(model, path)
