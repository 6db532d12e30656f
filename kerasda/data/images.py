"""Turns image files and arrays of any size into uint8 RGB of one size."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from kerasda.data.storage import slices, stack
from kerasda.progress import track
from kerasda.types import Shape
from kerasda_runtime import Frame, Size, read_batches, read_image, to_pixels


def is_image(shape: Shape) -> bool:
    """Whether a shape, without its batch axis, is that of a grey or colour image."""
    return len(shape) == 3 and shape[-1] in (1, 3)


def fault_of(path: Path) -> str | None:
    """Why an image file cannot be read, if it cannot."""
    try:
        read_image(path, (8, 8))
    except ValueError as error:
        return str(error)
    return None


def typical_side(inputs: list[Path] | np.ndarray) -> int:
    """The median of the images' longer sides."""
    if isinstance(inputs, np.ndarray):
        return max(inputs.shape[1:3], default=0)
    sides = []
    for path in inputs:
        if fault_of(path) is None:
            with Image.open(path) as image:
                sides.append(max(image.size))
    return int(np.median(sides or [0]))


def decode(inputs: list[Path] | np.ndarray, size: Size, name: str) -> np.ndarray:
    if isinstance(inputs, list):
        return stack(track(_read_files(inputs, size, name), len(inputs), f"Reading {name}"))
    check_pixel_values(inputs, name)
    if inputs.dtype == np.uint8 and inputs.shape[1:] == (*size, 3):
        return inputs
    return stack(resize(chunk, size, name) for chunk in slices(inputs, 256))


def decode_as_phones(item: Path | np.ndarray, size: Size) -> np.ndarray:
    """One readable image, stretched without antialiasing."""
    if isinstance(item, Path):
        return read_image(item, size, antialias=False)
    (pixels,) = resize(item[None], item.shape[:2], "an image")
    return to_pixels(Image.fromarray(pixels), size, antialias=False)


def check_pixel_values(array: np.ndarray, name: str) -> None:
    if array.dtype == np.uint8:
        return
    lowest, highest = array.min(), array.max()
    # Resampling filters overshoot a little, so the bounds have some slack.
    if not (lowest >= -0.25 * highest and 1.5 < highest <= 320):
        raise ValueError(
            f"Expected pixels in 0..255, but {name} has values in {lowest:.3g}..{highest:.3g}. "
            "Multiply images in 0..1 by 255, and do not normalize them."
        )


def resize(array: np.ndarray, size: Size, name: str) -> np.ndarray:
    """Grey, RGB or RGBA images in 0..255 as uint8 RGB of `size`."""
    if array.ndim == 4 and array.shape[-1] == 1:
        array = array[..., 0]
    if array.ndim != 3 and not (array.ndim == 4 and array.shape[-1] in (3, 4)):
        raise ValueError(
            f"Expected images of shape (height, width) or (height, width, channels), but {name} "
            f"has inputs of shape {array.shape[1:]}"
        )
    if array.dtype != np.uint8:
        array = array.round().clip(0, 255).astype(np.uint8)
    return np.stack([to_pixels(Image.fromarray(image), size) for image in array])


def _read_files(paths: list[Path], size: Size, name: str) -> Iterator[np.ndarray]:
    faults: list[str] = []
    frames = (Frame(str(path), partial(read_image, path, size)) for path in paths)
    for _, pixels in read_batches(frames, lambda error: faults.append(str(error))):
        yield pixels
    if faults:
        raise ValueError(
            f"Cannot read {len(faults)} of the images in {name}: {'; '.join(sorted(faults))}. "
            "To go on without them, pass --skip-unreadable (in Python, `skip_unreadable=True` "
            "to `load`)."
        )
