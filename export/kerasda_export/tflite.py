"""Writes TFLite files."""

from pathlib import Path

import numpy as np
import tensorflow as tf

from kerasda_export import tflite_metadata
from kerasda_export.inference import InferenceGraph
from kerasda_export.int8 import Repaired
from kerasda_export.int8.network import rounded
from kerasda_export.profiles import Profile
from kerasda_runtime import to_input


def write_float(graph: InferenceGraph, profile: Profile, path: Path) -> None:
    converter = _converter(graph, profile, profile.input_type)
    if profile.weight_type == "float16":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.target_spec.supported_types = [tf.float16]
    tflite_metadata.write(converter.convert(), graph, path)


def write_int8(repaired: Repaired, profile: Profile, calibration: np.ndarray, path: Path) -> None:
    graph, has_stem = repaired.graph(rounded), repaired.network.stem_length > 0
    converter = _converter(graph, profile, profile.input_type if has_stem else "float32")
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    # Calibration makes integers of everything. Without it, what has no range stays in float.
    if not has_stem:
        converter.representative_dataset = lambda: (
            [to_input(image[None], "float32", profile.channels_first)] for image in calibration
        )
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = tf.as_dtype(profile.input_type)
        converter.inference_output_type = tf.as_dtype(profile.output_type)
    tflite_metadata.write(converter.convert(), graph, path)


def _converter(graph: InferenceGraph, profile: Profile, dtype: str) -> tf.lite.TFLiteConverter:
    function, _ = graph.traced(dtype, profile.batch_size, profile.channels_first)
    return tf.lite.TFLiteConverter.from_concrete_functions([function.get_concrete_function()])
