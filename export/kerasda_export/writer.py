"""Converts a graph to every format, and verifies each file."""

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from tqdm import tqdm

import kerasda_runtime
from kerasda.data.ranges import PIXELS
from kerasda_export import int8, onnx_files, tflite
from kerasda_export.inference import InferenceGraph
from kerasda_export.verification import ExportError, verify

CALIBRATION_IMAGES = 128
FORMATS = {"tflite": tflite, "onnx": onnx_files}


class Writer:
    """Converts graphs to every format, and keeps what it measured on each file."""

    def __init__(
        self, staging: Path, pixels: np.ndarray, must_quantize: bool, float16: bool
    ) -> None:
        self.precisions = ["float", "float16", "int8"] if float16 else ["float", "int8"]
        self.staging, self.pixels, self.must_quantize = staging, pixels, must_quantize
        count = min(CALIBRATION_IMAGES, -(-len(pixels) // 2))
        self.calibration = pixels[:count].copy()
        # One black and one white pixel keep the input raw, however dark the images are.
        self.calibration[0, 0, 0], self.calibration[0, -1, -1] = PIXELS
        self.verification = pixels[count:] if len(pixels) > count else pixels
        self.measured: dict[str, dict[str, float]] = {}
        self.repairs: dict[str, list[dict[str, Any]]] = {}
        self.left_out: dict[str, str] = {}

    def write(self, graph: InferenceGraph, stem: str) -> np.ndarray:
        """Returns the Keras model's outputs on all the images."""
        outputs = graph.run(self.pixels)
        expected = outputs[-len(self.verification) :]

        def write_int8(module: ModuleType, path: Path) -> None:
            images = self.calibration, self.verification, expected
            repaired = int8.repair(graph, module.LARGEST_WEIGHT, *images, self.must_quantize)
            self.repairs[path.name] = repaired.steps
            module.write_int8(repaired, self.calibration, path)

        converters = {
            f"{precision}.{suffix}": partial(write_int8, module)
            if precision == "int8"
            else partial(getattr(module, f"write_{precision}"), graph)
            for precision in self.precisions
            for suffix, module in FORMATS.items()
        }
        for kind in tqdm(converters, "Exporting", unit="file", delay=1, disable=None):
            path = self.staging / f"{stem}.{kind}"
            try:
                self._convert(converters[kind], path, expected)
            except ExportError as error:
                if self.must_quantize or kind.startswith("float"):
                    raise
                path.unlink(missing_ok=True)
                self.left_out[path.name] = str(error)
        return outputs

    def _convert(self, convert: Callable[[Path], None], path: Path, expected: np.ndarray) -> None:
        try:
            convert(path)
            measured = verify(path, self.verification, expected, path.name.startswith("codes"))
        except (ExportError, OSError):
            raise
        except Exception as error:  # The converters' errors share no narrower base class.
            cause = " ".join(str(error).split())[:300]
            raise ExportError(f"Cannot make {path.name}: {cause}") from error
        self.measured[path.name] = asdict(measured)

    def write_sample(self) -> None:
        """Saves an input with each file's output, for `predict.py --check`."""
        pixels = self.verification[:1]
        outputs: dict[str, Any] = {
            name: kerasda_runtime.Classifier(self.staging / name).predict(pixels)
            for name in self.measured
        }
        np.savez_compressed(self.staging / kerasda_runtime.SAMPLE_FILE, pixels=pixels, **outputs)
