"""Writes TFLite files."""

from pathlib import Path

import numpy as np
import tensorflow as tf

from kerasda_export import tflite_metadata
from kerasda_export.inference import InferenceGraph


def write_float(graph: InferenceGraph, path: Path) -> None:
    tflite_metadata.write(_converter(graph, "uint8").convert(), graph.output_names, path)


def write_int8(graph: InferenceGraph, calibration: np.ndarray, path: Path) -> None:
    """Integers throughout. Calibration that spans 0..255 gives the input a scale of 1."""
    converter = _converter(graph, "float32")
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([np.float32(image[None])] for image in calibration)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = tf.uint8
    tflite_metadata.write(converter.convert(), graph.output_names, path)


def _converter(graph: InferenceGraph, dtype: str) -> tf.lite.TFLiteConverter:
    function, _ = graph.traced(dtype)
    return tf.lite.TFLiteConverter.from_concrete_functions([function.get_concrete_function()])
