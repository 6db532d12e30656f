"""Opens a `.keras`, `.tflite` or `.onnx` file behind one interface."""

import os
import pkgutil
import sys
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from kerasda.data.text import read_class_names
from kerasda_runtime import Classifier, Preprocessing, Size


def allow_imports_from_here(method: str | None) -> None:
    """Lets `--method package.module:Class` find a module in the working directory."""
    if method and ":" in method:
        sys.path.append(os.getcwd())


def load_keras(path: Path, method: str | None = None) -> Any:
    """Opens a model. Only `method`, and never the file, can name a module to import."""
    import keras

    import kerasda.methods  # noqa: F401  Registers our classes.

    if not path.is_file():
        raise FileNotFoundError(f"{path}: no such file")
    if path.suffix != ".keras" or not zipfile.is_zipfile(path):
        raise ValueError(f"{path} is not a .keras model")
    allow_imports_from_here(method)
    try:
        classes = [pkgutil.resolve_name(method)] if method else []
    except (AttributeError, ImportError, ValueError) as error:
        raise ValueError(f"Cannot import --method {method}: {error}") from error
    custom_objects = {keras.saving.get_registered_name(each): each for each in classes}
    try:
        return keras.saving.load_model(path, custom_objects, compile=True)
    except (KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        cause = str(error).splitlines()[-1].partition(". ")[0][:300]
        raise ValueError(
            f"Cannot open {path}: {cause}. If it was trained with a method of your own, pass "
            "--method package.module:Class."
        ) from error


class KerasClassifier(Classifier):
    """A `.keras` file, run on raw pixels exactly as its exported files would be."""

    def __init__(self, path: Path, method: str | None = None) -> None:
        from kerasda_export import inference

        model = load_keras(path, method)
        labels_file = path.with_name("labels.txt")
        names = getattr(model, "class_names", None)
        if names is None and labels_file.is_file():
            names = list(read_class_names(labels_file).values())
        shape = inference.image_shape(model)
        raw = inference.pixel_graph(
            inference.target_path(model), shape, inference.value_range(model)
        )
        probe = np.random.default_rng(0).integers(0, 256, (8, *raw.size, 3))
        self.graph = inference.as_classifier(raw, probe, names)
        self.size: Size = self.graph.size
        self.class_names = self.graph.output_names
        self.preprocessing = Preprocessing.attached_to(path)

    def predict(self, pixels: np.ndarray) -> np.ndarray:
        return self.graph.run(pixels)


def open_classifier(path: Path, method: str | None = None) -> Classifier:
    """Opens a model with one thread an image, as the commands give each core images of its own."""
    return KerasClassifier(path, method) if path.suffix == ".keras" else Classifier(path, threads=1)
