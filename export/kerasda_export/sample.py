"""Writes the sample that `predict.py --check` runs. It is synthetic, since bundles get shared."""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from kerasda_runtime import SAMPLE_FILE, Classifier, Size, read_jpegs

CANDIDATES, KEPT = 12, 3
ROTATED = 6  # This EXIF orientation is that of a phone held upright.


def write_sample(folder: Path, file_names: Iterable[str], size: Size) -> None:
    """Saves a few JPEG files with their decoded pixels and each exported file's outputs."""
    random = np.random.default_rng(0)
    jpegs = np.array([_synthetic_jpeg(size, random) for _ in range(CANDIDATES)])
    pixels = np.stack(list(read_jpegs(jpegs, size)))
    outputs = {name: Classifier(folder / name).sample_outputs(pixels) for name in file_names}
    # Where the files differ least, another processor's rounding will not fail the check.
    spread = np.ptp([x for name, x in outputs.items() if name.startswith("model.")], axis=0)
    kept = np.argsort(spread.reshape(CANDIDATES, -1).max(1))[:KEPT]
    arrays: dict[str, Any] = {"jpegs": jpegs, "pixels": pixels, **outputs}
    np.savez_compressed(folder / SAMPLE_FILE, **{name: x[kept] for name, x in arrays.items()})


def _synthetic_jpeg(size: Size, random: np.random.Generator) -> bytes:
    """Draws patches of colour that a device must decode, turn upright and resize."""
    patches = random.integers(0, 256, (*random.integers(2, 12, 2), 3), np.uint8)
    image = Image.fromarray(patches).resize((2 * size[0], 2 * size[1]), Image.Resampling.BICUBIC)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = ROTATED
    image.save(buffer := io.BytesIO(), "jpeg", exif=exif)
    return buffer.getvalue()
