"""Decodes a mask, from an image file or from COCO's outlines, exactly as it was drawn."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from kerasda.data.images import SIDEWAYS, file_digest, read_header
from kerasda_runtime import Region, Size, crop, decoding, open_image, transposition

IGNORED = 255
GREY = 0x010101  # A grey level times this is its colour as `0xRRGGBB`.


class Outlines(NamedTuple):
    """Holds the size of an image, and the number and the COCO `segmentation` of each object."""

    size: Size
    objects: Sequence[tuple[int, Any]]

    def draw(self) -> np.ndarray:
        from pycocotools import mask as coco

        values = np.zeros(self.size, np.int32)
        for number, outline in self.objects:
            if isinstance(outline, list):
                # Four numbers would be taken for a box.
                polygons = [each for each in outline if len(each) > 4]
                outline = polygons and coco.merge(coco.frPyObjects(polygons, *self.size))
            elif isinstance(outline["counts"], list):
                outline = coco.frPyObjects(outline, *outline["size"])
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                values[coco.decode(outline) > 0 if outline else False] = number
        return values


class Drawing(NamedTuple):
    """Holds a mask's stored values, and the colour as `0xRRGGBB` of each, if they are numbers."""

    values: np.ndarray
    palette: np.ndarray | None = None
    is_colour: bool = False

    def colours_of(self, values: np.ndarray) -> np.ndarray:
        if self.is_colour:
            return values
        return values * GREY if self.palette is None else self.palette[values]


class Mask(NamedTuple):
    """One image's mask.

    Attributes:
        stored: Its file, or its outlines.
        image: The file of its image, with whose EXIF orientation it turns.
        classes: The class of each value, or of each colour. Any others are ignored.
        by_colour: Whether the keys of `classes` are colours.
        region: The part of the upright image that is kept.
    """

    stored: Path | Outlines
    image: Path
    classes: Mapping[int, str] = {}
    by_colour: bool = False
    region: Region | None = None

    def drawing(self) -> Drawing:
        """Decodes it upright. Raises `ValueError` unless it has the size of its image."""
        size = read_header(self.image)[1::-1]
        with decoding(self.stored if isinstance(self.stored, Path) else self.image):
            own_turn = None
            if isinstance(self.stored, Outlines):
                drawing = Drawing(self.stored.draw())
            else:
                with open_image(self.stored) as file:
                    drawing, own_turn = _decode(file), transposition(file)
            with open_image(self.image) as image:
                turn = transposition(image)
            # A mask that only fits the turned image was drawn on that.
            was_upright = turn in SIDEWAYS and drawing.values.shape == size != size[::-1]
            turn = own_turn if own_turn is not None or was_upright else turn
            if turn is not None:
                turned = np.asarray(Image.fromarray(drawing.values).transpose(turn))
                drawing = drawing._replace(values=turned)
            if (found := drawing.values.shape) != size:
                raise ValueError(
                    f"the mask has {found[1]}x{found[0]} pixels, but {self.image.name} has "
                    f"{size[1]}x{size[0]}"
                )
            return drawing._replace(values=crop(drawing.values, self.region))

    def read(self, indices: Mapping[str, int]) -> np.ndarray:
        """Returns each pixel's class as uint8, given the index of each class name."""
        drawing = self.drawing()
        values = np.unique(drawing.values)
        keys = drawing.colours_of(values) if self.by_colour else values
        table = [indices[self.classes[x]] if x in self.classes else IGNORED for x in keys.tolist()]
        return np.array(table, np.uint8)[np.searchsorted(values, drawing.values)]

    def digest(self) -> bytes:
        is_file = isinstance(self.stored, Path)
        return file_digest(Path(str(self.stored))) if is_file else repr(self.stored).encode()


def resize(mask: np.ndarray, size: Size) -> np.ndarray:
    """Takes the nearest pixel, since a blend of two classes is a third."""
    return np.asarray(Image.fromarray(mask).resize(size[::-1], Image.Resampling.NEAREST))


def _decode(file: Image.Image) -> Drawing:
    if file.mode == "P":
        palette = np.resize(np.array(file.getpalette(), np.int32), 256 * 3)
        return Drawing(np.asarray(file, np.int32), _packed(palette.reshape(-1, 3)))
    if len(file.getbands()) == 1:
        return Drawing(np.asarray(file.convert("L") if file.mode == "1" else file).astype(np.int32))
    pixels = np.asarray(file.convert("RGBA"), np.int32)
    is_clear = pixels[..., 3] == 0
    colours = np.where(is_clear, 0, _packed(pixels))
    if is_clear.any() and not colours.any():  # It was painted in black on a clear layer.
        colours = np.where(is_clear, 0, 255 * GREY)
    is_grey = np.array_equal(colours, (colours & 255) * GREY)
    return Drawing((colours & 255 if is_grey else colours).astype(np.int32), is_colour=not is_grey)


def _packed(channels: np.ndarray) -> np.ndarray:
    return channels[..., 0] << 16 | channels[..., 1] << 8 | channels[..., 2]
