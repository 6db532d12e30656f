"""Opens a `.keras`, `.tflite` or `.onnx` file behind one interface."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from kerasda_runtime import Classifier, Size


def load_keras(path: Path) -> Any:
    import keras

    import kerasda.methods  # noqa: F401  Registers our classes.

    if not path.is_file():
        raise FileNotFoundError(f"{path}: no such file")
    if path.suffix != ".keras" or not zipfile.is_zipfile(path):
        raise ValueError(f"{path} is not a .keras model")
    try:
        return keras.saving.load_model(path, compile=True)
    except (KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise ValueError(f"Cannot open {path}: {str(error).splitlines()[-1][:300]}") from error


class KerasClassifier(Classifier):
    """A `.keras` file, run on raw pixels exactly as its exported files would be."""

    def __init__(self, path: Path) -> None:
        from kerasda_export import inference

        model = load_keras(path)
        labels_file = path.with_name("labels.txt")
        names = getattr(model, "class_names", None)
        if names is None and labels_file.is_file():
            names = read_class_names(labels_file)
        shape = inference.image_shape(model)
        raw = inference.pixel_graph(
            inference.target_path(model), shape, inference.value_range(model)
        )
        probe = np.random.default_rng(0).integers(0, 256, (8, *raw.size, 3))
        self.graph = inference.as_classifier(raw, probe, names)
        self.size: Size = self.graph.size
        self.class_names = self.graph.output_names

    def predict(self, pixels: np.ndarray) -> np.ndarray:
        return self.graph.run(pixels)


def open_classifier(path: Path) -> Classifier:
    """With one thread an image, since the commands give each core images of its own."""
    return KerasClassifier(path) if path.suffix == ".keras" else Classifier(path, threads=1)


def read_class_names(path: Path) -> list[str]:
    return [line.strip() for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
