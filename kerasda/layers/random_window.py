from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from kerasda.types import Tensor


@keras.saving.register_keras_serializable(package="kerasda")
class RandomWindow(keras.layers.Layer):
    """Cuts a random window out of images in 0..255 and out of their masks, during training.

    Like Keras' own image layers, it takes images, or a dictionary of `images` and
    `segmentation_masks`. Masks take the nearest pixel. Windows are drawn as often over an image's
    edges as over its middle.

    Args:
        size: The height and width of the result. Defaults to those of the images.
        zoom: The largest logarithm of the magnification, in either direction.
        flip: Whether to mirror half of the images.
        colour: The largest change of each channel's gain and offset, as a share of the full range.
    """

    def __init__(
        self,
        size: Sequence[int] | None = None,
        zoom: float = 0.0,
        flip: bool = False,
        colour: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.size = size and tuple(size)
        self.zoom = zoom
        self.flip = flip
        self.colour = colour
        self.seed_generator = keras.random.SeedGenerator()

    def call(self, data: Any, training: bool = False) -> Any:
        if not training:
            return data
        if not isinstance(data, dict):
            return self.call({"images": data}, training)["images"]
        images = ops.cast(data["images"], "float32")
        count, height, width, channels = ops.shape(images)
        zoom, down, right, mirror = ops.unstack(self._draw(4, count, 1))
        rows, columns = (
            _positions(side, wanted, ops.exp(self.zoom * zoom), place)
            for side, wanted, place in zip(
                (height, width), self.size or (height, width), (down, right), strict=True
            )
        )
        if self.flip:
            columns = ops.where(mirror < 0, width - 1 - columns, columns)
        for positions in (rows, columns):
            below = ops.floor(positions)
            first, second = (_take(images, x) for x in (below, ops.ceil(positions)))
            blend = first + (positions - below)[..., None, None] * (second - first)
            images = ops.swapaxes(blend, 1, 2)
        gain, offset = ops.unstack(self.colour * self._draw(2, count, 1, 1, channels))
        result = {"images": ops.clip((images - 128) * (1 + gain) + 128 * (1 + offset), 0, 255)}
        if (masks := data.get("segmentation_masks")) is not None:
            for positions in (rows, columns):
                masks = ops.swapaxes(_take(masks, ops.round(positions)), 1, 2)
            result["segmentation_masks"] = masks
        return result

    def _draw(self, *shape: Any) -> Tensor:
        return keras.random.uniform(shape, -1, 1, "float32", self.seed_generator)

    def get_config(self) -> dict[str, Any]:
        names = ("size", "zoom", "flip", "colour")
        return super().get_config() | {name: getattr(self, name) for name in names}


def _positions(side: int, wanted: int, step: Tensor, place: Tensor) -> Tensor:
    """Returns where along an axis each window's pixels lie, given its `place` in -1..1."""
    step = ops.minimum(step, (side - 1) / max(wanted - 1, 1))
    length = step * (wanted - 1)
    start = ops.clip((place + 1) * (side - 1) / 2 - length / 2, 0, side - 1 - length)
    return ops.clip(start + step * ops.arange(wanted, dtype="float32"), 0, side - 1)


def _take(images: Tensor, rows: Tensor) -> Tensor:
    """Takes other rows from each image. One flat gather copies whole rows, and so is fast."""
    count, height, *rest = ops.shape(images)
    starts = ops.arange(count)[:, None] * height
    return ops.take(ops.reshape(images, (-1, *rest)), starts + ops.cast(rows, "int32"), axis=0)
