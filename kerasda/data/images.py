"""Turns image files and arrays of any size into uint8 RGB of one size."""

import base64
import hashlib
import io
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from kerasda.data.storage import slices, stack
from kerasda.progress import track
from kerasda.types import Shape
from kerasda_runtime import (
    NO_PREPROCESSING,
    TRANSPOSITIONS,
    Frame,
    Preprocessing,
    Size,
    bit_depth,
    decoding,
    is_deep_image,
    open_image,
    read_batches,
    read_image,
    to_pixels,
    transposition,
)

SIDEWAYS = {TRANSPOSITIONS[orientation] for orientation in (5, 6, 7, 8)}
MOST_FAULTS = 50


def is_image(shape: Shape) -> bool:
    """Whether a shape, without its batch axis, is that of a grey or colour image."""
    return len(shape) == 3 and shape[-1] in (1, 3)


class ImageFile(NamedTuple):
    """A file, with the name that messages call it by and the way that it is read."""

    path: Path
    name: str
    preprocessing: Preprocessing = NO_PREPROCESSING

    def read(self, size: Size, antialias: bool = True) -> np.ndarray:
        try:
            return read_image(self.path, size, antialias, self.preprocessing)
        except ValueError as error:
            raise ValueError(self.name + str(error).removeprefix(str(self.path))) from None

    def size(self) -> Size:
        """Returns the height and width of the upright image, or of its region."""
        region = self.preprocessing.region
        width, height = region[2:] if region else read_header(self.path)[:2]
        return height, width

    def digest(self) -> bytes:
        """Hashes the file's bytes, together with any preprocessing that changes its pixels."""
        digest, preprocessing = file_digest(self.path), self.preprocessing
        if preprocessing.pixel_range and not is_deep_image(self.path):
            preprocessing = replace(preprocessing, pixel_range=None)
        if preprocessing == NO_PREPROCESSING:
            return digest
        return hashlib.sha256(digest + preprocessing.to_json().encode()).digest()


class Header(NamedTuple):
    """The size of an upright image, and its bits for each channel."""

    width: int
    height: int
    bits: int


def read_header(path: Path) -> Header:
    with decoding(path), open_image(path) as image:
        bits, (width, height) = bit_depth(image), image.size
        # Pillow gives a TIFF's size upright, and would decode a whole PNG to seek its EXIF.
        has_exif = image.format != "TIFF" and "exif" in image.info
        is_sideways = has_exif and transposition(image) in SIDEWAYS
    return Header(height, width, bits) if is_sideways else Header(width, height, bits)


def file_digest(path: Path) -> bytes:
    with suppress(OSError):  # Decoding reports it, together with any others.
        return hashlib.sha256(path.read_bytes()).digest()
    return b""


def typical_side(inputs: list[Path] | np.ndarray) -> int:
    """Returns the median of the whole images' longer sides."""
    if isinstance(inputs, np.ndarray):
        return max(inputs.shape[1:3], default=0)
    sides = []
    for path in inputs:
        with suppress(ValueError):
            sides.append(max(read_header(path)[:2]))
    return int(np.median(sides or [0]))


def decode(inputs: list[ImageFile] | np.ndarray, size: Size, name: str) -> np.ndarray:
    if isinstance(inputs, list):
        return stack(track(_read_files(inputs, size, name), len(inputs), f"Reading {name}"))
    check_pixel_values(inputs, name)
    if inputs.dtype == np.uint8 and inputs.shape[1:] == (*size, 3):
        return inputs
    return stack(resize(chunk, size, name) for chunk in slices(inputs, 256))


def decode_as_phones(item: ImageFile | np.ndarray, size: Size) -> np.ndarray:
    """Stretches one readable image without antialiasing."""
    if isinstance(item, ImageFile):
        return item.read(size, antialias=False)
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
    """Returns grey, RGB or RGBA images in 0..255 as uint8 RGB of `size`."""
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


def data_uri(pixels: np.ndarray, longest_side: int) -> str:
    """Returns an image, shrunk if need be, in the form in which a page can hold it."""
    image = Image.fromarray(pixels)
    image.thumbnail((longest_side, longest_side))
    image.save(buffer := io.BytesIO(), "jpeg", quality=88, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def unreadable_error(faults: list[str], name: str) -> ValueError:
    more = f"; and {len(faults) - MOST_FAULTS} more" if len(faults) > MOST_FAULTS else ""
    return ValueError(
        f"Cannot read {len(faults)} of the files in {name}: "
        f"{'; '.join(sorted(faults)[:MOST_FAULTS])}{more}. To go on without them, pass "
        "--skip-unreadable (in Python, `skip_unreadable=True` to `load`)."
    )


def _read_files(files: list[ImageFile], size: Size, name: str) -> Iterator[np.ndarray]:
    faults: list[str] = []
    frames = (Frame(file.name, partial(file.read, size)) for file in files)
    for _, pixels in read_batches(frames, lambda error: faults.append(str(error))):
        yield pixels
    if faults:
        raise unreadable_error(faults, name)
