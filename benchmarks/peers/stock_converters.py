"""int8 files as each runtime's own guide makes them, with the same interface as ours."""

import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from onnxruntime import quantization

from kerasda_export import onnx_files, profiles, tflite_metadata
from kerasda_export.inference import InferenceGraph, pixel_graph
from kerasda_runtime import Classifier


def write_int8(graph: InferenceGraph, calibration: np.ndarray, folder: Path) -> None:
    """Writes `stock.int8.tflite` and `stock.int8.onnx`: per-channel weights, min-max ranges."""
    calibration = calibration.copy()
    calibration[0, 0, 0], calibration[0, -1, -1] = 0, 255
    tflite_metadata.write(_to_tflite(graph, calibration), graph, folder / "stock.int8.tflite")
    onnx_files.write_float(graph, profiles.FLOAT[1], path := folder / "stock.int8.onnx")
    quantization.quant_pre_process(path, path, skip_symbolic_shape=True)
    quantization.quantize_static(
        path,
        path,
        onnx_files.CalibrationImages(calibration),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
    )


def beside(ours: Path, rival: keras.Model) -> list[float]:
    """Times our TFLite file and a stock conversion of a model, in turns, in ms on one thread."""
    _, height, width, channels = rival.input_shape
    graph = pixel_graph([rival], (height, width, (channels,)), (0, 255))
    noise = np.random.default_rng(0).integers(0, 256, (4, *graph.size, 3))
    with tempfile.TemporaryDirectory() as folder:
        tflite_metadata.write(
            _to_tflite(graph, noise), graph, stock := Path(folder, "stock.tflite")
        )
        classifiers = [Classifier(path, threads=1) for path in (ours, stock)]
        return np.median([[x.latency_ms(0.5) for x in classifiers] for _ in range(7)], 0).tolist()


def _to_tflite(graph: InferenceGraph, calibration: np.ndarray) -> bytes:
    function = graph.traced("float32", batch_size=1)[0].get_concrete_function()
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function])
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([np.float32(x[None])] for x in calibration)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = tf.uint8
    return converter.convert()
