"""Opens a `.keras`, `.tflite` or `.onnx` file behind one interface."""

import os
import pkgutil
import sys
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from kerasda.data.ranges import Range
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


def preprocessing_of(bundle: Path) -> Preprocessing:
    """Returns how the camera's frames were read for a bundle's folder, or for a `.keras` file."""
    path = bundle / "model.keras" if bundle.is_dir() else bundle
    if not zipfile.is_zipfile(path):
        raise ValueError(f"{bundle} is not a bundle: it has no readable model.keras")
    return Preprocessing.attached_to(path)


def export_options(
    path: Path, labels: Path | None, input_range: Range | None, task: str | None
) -> dict[str, Any]:
    """Returns what a user says about a `.keras` file, and else what its last export was told."""
    from kerasda_export.description import saved_options

    names = labels and list(read_class_names(labels).values())
    given = {"class_names": names, "input_range": input_range, "task": task}
    return saved_options(path) | {name: value for name, value in given.items() if value is not None}


class KerasClassifier(Classifier):
    """A `.keras` file, run on raw pixels exactly as its exported files would be."""

    def __init__(
        self, path: Path, method: str | None, input_range: Range | None, task: str | None
    ) -> None:
        from kerasda_export.description import inference_graph

        model = load_keras(path, method)
        options = export_options(path, None, input_range, task)
        labels_file = path.with_name("labels.txt")
        has_names = options.get("class_names") or getattr(model, "class_names", None)
        if not has_names and labels_file.is_file():
            options = export_options(path, labels_file, input_range, task)
        self.graph = inference_graph(model, **options)
        self.size: Size = self.graph.size
        self.class_names, self.task = self.graph.output_names, self.graph.task.name
        self.preprocessing = Preprocessing.attached_to(path)

    def predict(self, pixels: np.ndarray) -> np.ndarray:
        return self.graph.run(pixels)


def open_classifier(
    path: Path, method: str | None = None, input_range: Range | None = None, task: str | None = None
) -> Classifier:
    """Opens a model with one thread an image, as the commands give each core images of its own."""
    if path.suffix == ".keras":
        return KerasClassifier(path, method, input_range, task)
    if input_range or task:
        raise ValueError(f"--input-range and --task are for .keras files: {path} holds its own")
    return Classifier(path, threads=1)
