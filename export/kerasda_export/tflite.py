"""Writes TFLite files."""

from pathlib import Path

import numpy as np
import tensorflow as tf

from kerasda_export import tflite_metadata
from kerasda_export.inference import InferenceGraph
from kerasda_export.int8 import Repaired
from kerasda_export.int8.network import rounded

LARGEST_WEIGHT = 127


def write_float(graph: InferenceGraph, path: Path) -> None:
    _save(_converter(graph, "uint8").convert(), graph, path)


def write_float16(graph: InferenceGraph, path: Path) -> None:
    converter = _converter(graph, "uint8")
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.target_spec.supported_types = [tf.float16]
    _save(converter.convert(), graph, path)


def write_int8(repaired: Repaired, calibration: np.ndarray, path: Path) -> None:
    graph = repaired.graph(rounded)
    converter = _converter(graph, "uint8" if repaired.network.stem_length else "float32")
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    # Calibration makes integers of everything. Without it, what has no range stays in float.
    if not repaired.network.stem_length:
        converter.representative_dataset = lambda: ([np.float32(x[None])] for x in calibration)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = tf.uint8
    _save(converter.convert(), graph, path)


def _converter(graph: InferenceGraph, dtype: str) -> tf.lite.TFLiteConverter:
    function, _ = graph.traced(dtype)
    return tf.lite.TFLiteConverter.from_concrete_functions([function.get_concrete_function()])


def _save(content: bytes, graph: InferenceGraph, path: Path) -> None:
    tflite_metadata.write(content, graph.output_names, path)
    graph.preprocessing.attach_to(path)
