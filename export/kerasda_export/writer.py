"""Converts a graph to the file of each profile, and verifies that file."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from kerasda.data.ranges import PIXELS
from kerasda_export import int8, microcontroller, onnx_files, tflite
from kerasda_export.inference import InferenceGraph
from kerasda_export.profiles import MICROCONTROLLER, Profile
from kerasda_export.verification import ExportError, verify

CALIBRATION_IMAGES = 128
CONVERTERS = {"tflite": tflite, "onnx": onnx_files}


class Writer:
    """Writes the files of one graph.

    Args:
        graph: What the files compute.
        pixels: Target images. The first calibrate the int8 files, and the rest verify all files.
        thorough: Whether int8 gets every repair, or only its ranges.
    """

    def __init__(self, graph: InferenceGraph, pixels: np.ndarray, thorough: bool) -> None:
        self.graph, self.outputs = graph, graph.run(pixels)
        count = min(CALIBRATION_IMAGES, -(-len(pixels) // 2))
        self.calibration = pixels[:count].copy()
        # One black and one white pixel keep the input raw, however dark the images are.
        self.calibration[0, 0, 0], self.calibration[0, -1, -1] = PIXELS
        self.verification = pixels[count:] if len(pixels) > count else pixels
        self.expected = self.outputs[-len(self.verification) :]
        self.repairer = int8.Repairer(
            graph, self.calibration, self.verification, self.expected, thorough
        )

    def convert(self, profile: Profile, path: Path) -> None:
        """Writes a file without verifying it."""
        converter = CONVERTERS[profile.format]
        if profile.quantization:
            repaired = self.repairer.repair(profile.quantization)
            converter.write_int8(repaired, profile, self.calibration, path)
        else:
            converter.write_float(self.graph, profile, path)

    def write(self, profile: Profile, path: Path) -> dict[str, Any]:
        """Writes and verifies a file, and returns its entry in the report."""
        try:
            self.convert(profile, path)
            measured = verify(path, profile, self.graph.task, self.verification, self.expected)
        except (ExportError, OSError):
            raise
        except Exception as error:  # The converters' errors share no narrower base class.
            cause = " ".join(str(error).split())[:300]
            raise ExportError(f"Cannot make {path.name}: {cause}") from error
        entry = asdict(measured)
        if profile is MICROCONTROLLER:
            entry |= microcontroller.arena(path) | {"vela": microcontroller.vela_estimate(path)}
            microcontroller.write_c_array(path, self.graph, entry["arena_bytes"])
        return entry
