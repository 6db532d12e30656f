"""Reads a domain from arrays, in memory or in a `.npz` file."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from kerasda.data.domain import Domain

KEY_PAIRS = [("x", "y"), ("images", "labels"), ("x_train", "y_train"), ("arr_0", "arr_1")]


def from_arrays(
    inputs: Any, labels: Any = None, name: str = "the data", class_names: list[str] | None = None
) -> Domain:
    inputs = np.asarray(inputs)
    if inputs.ndim == 0 or inputs.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be an array of numbers, a dataset or what `load` returns")
    if labels is None:
        return Domain(inputs, name=name)
    labels = np.asarray(labels)
    if labels.dtype.kind in "OSU":
        names = [each.decode() if isinstance(each, bytes) else str(each) for each in labels.flat]
        return Domain.from_names(inputs, names, name)
    return Domain(inputs, labels, class_names, name)


def read_npz(file: Path, split: str | None = None) -> Domain:
    pairs = [(f"x_{split}", f"y_{split}")] if split else KEY_PAIRS
    try:
        with np.load(file) as archive:
            arrays = {key.lower(): key for key in archive}
            keys = next((pair for pair in pairs if pair[0] in arrays), None)
            if keys is None:
                expected = " or ".join(inputs for inputs, _ in pairs)
                raise ValueError(f"expected an array named {expected}, found {', '.join(archive)}")
            inputs, labels, names = (
                archive[arrays[key]] if key in arrays else None for key in (*keys, "class_names")
            )
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"Cannot read {file}: {error}") from error
    return from_arrays(inputs, labels, str(file), None if names is None else list(map(str, names)))
