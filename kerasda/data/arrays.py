"""Reads a domain from arrays, in memory or in a `.npz` file."""

import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from kerasda.data.domain import Domain
from kerasda.data.storage import slices, stack
from kerasda_runtime import (
    PixelRange,
    Preprocessing,
    Region,
    choose_pixel_range,
    crop,
    decoding,
    extremes,
    to_8_bits,
)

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


def is_array_location(location: str) -> bool:
    return location.startswith("tfds:") or ".npz:" in location or location.lower().endswith(".npz")


def preprocess(domain: Domain, region: Region | None, pixel_range: PixelRange | None) -> Domain:
    """Crops arrays of images, and scales those of 16 bits, as files are when they are decoded."""
    inputs = domain.inputs
    if isinstance(inputs, list) or inputs.ndim < 3:
        return replace(domain, preprocessing=Preprocessing(region, pixel_range))
    if region:
        with decoding(domain.name):
            inputs = stack(crop(image, region)[None] for image in inputs)
    if inputs.dtype.itemsize == 2 and inputs.dtype.kind in "iu" and not pixel_range:
        pixel_range = choose_pixel_range(map(extremes, inputs)) if inputs.max() > 255 else None
    if pixel_range and inputs.dtype != np.uint8:
        inputs = stack(to_8_bits(some, pixel_range) for some in slices(inputs, 256))
    return replace(domain, inputs=inputs, preprocessing=Preprocessing(region, pixel_range))
