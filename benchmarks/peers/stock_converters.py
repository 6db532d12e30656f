"""int8 files as each runtime's own guide makes them, with the same interface as ours."""

from pathlib import Path

import numpy as np
import tensorflow as tf
from onnxruntime import quantization

from kerasda_export import onnx_files, profiles, tflite_metadata
from kerasda_export.inference import InferenceGraph


def write_int8(graph: InferenceGraph, calibration: np.ndarray, folder: Path) -> None:
    """Writes `stock.int8.tflite` and `stock.int8.onnx`: per-channel weights, min-max ranges."""
    calibration = calibration.copy()
    calibration[0, 0, 0], calibration[0, -1, -1] = 0, 255
    function = graph.traced("float32")[0].get_concrete_function()
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function])
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([np.float32(x[None])] for x in calibration)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = tf.uint8
    tflite_metadata.write(converter.convert(), graph, folder / "stock.int8.tflite")

    onnx_files.write_float(graph, profiles.FLOAT[1], path := folder / "stock.int8.onnx")
    quantization.quant_pre_process(path, path, skip_symbolic_shape=True)
    quantization.quantize_static(
        path,
        path,
        onnx_files.CalibrationImages(calibration),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
    )
