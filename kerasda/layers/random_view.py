from typing import Any

import keras
from keras import ops

from kerasda.layers.resampling import interpolation, pixel_centres, sample_rows
from kerasda.types import Shape, Tensor

MOTTLE_CELLS = 12  # There are this many along each side.
MOTTLE_DEPTH = 0.6
STROKE_CHANGE = 2.0  # The logarithm of the power to which brightness is raised.


@keras.saving.register_keras_serializable(package="kerasda")
class RandomView(keras.layers.Layer):
    """Augments images in 0..255 during training, in operations that XLA compiles.

    Every size is the largest change in either direction; each image gets its own.

    Args:
        zoom: The logarithm of the magnification. Half as much again stretches each axis.
        shift: The displacement, as a share of the side.
        shear: The horizontal displacement per unit of height.
        flip: Whether to mirror half of the images.
        colour: Each channel's gain and offset, as a share of the full range.
        repaint: The chance that black and white become two random, mottled colours, and strokes
            grow or shrink. For symbols, which keep their meaning in any ink on any ground.

    Example:

    >>> RandomView(zoom=0.2, flip=True)(keras.Input((32, 32, 3)), training=True).shape
    (None, 32, 32, 3)
    """

    def __init__(
        self,
        zoom: float = 0.0,
        shift: float = 0.0,
        shear: float = 0.0,
        flip: bool = False,
        colour: float = 0.0,
        repaint: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.zoom = zoom
        self.shift = shift
        self.shear = shear
        self.flip = flip
        self.colour = colour
        self.repaint = repaint
        self.seed_generator = keras.random.SeedGenerator()

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if isinstance(inputs, dict):
            raise ValueError("`RandomView` cannot move masks with their images: use `RandomWindow`")
        if not training:
            return inputs
        inputs = ops.cast(inputs, "float32")  # Half precision cannot tell the pixels apart.
        count, height, width, channels = ops.shape(inputs)
        zoom, stretch, down, right, shear, mirror, chance = ops.unstack(self._draw(7, count, 1))
        rows, columns = (pixel_centres(side) for side in (height, width))
        rows = rows * ops.exp(self.zoom * (zoom + stretch / 2)) + self.shift * down
        columns = columns * ops.exp(self.zoom * (zoom - stretch / 2)) + self.shift * right
        if self.flip:
            columns = ops.where(mirror < 0, -columns, columns)
        images = ops.einsum("nyh,nhwc->nywc", interpolation(rows, height), inputs)
        if self.shear:
            columns = columns[:, None] + (self.shear * shear * rows)[..., None]
            images = sample_rows(images, columns)
        else:
            images = ops.einsum("nxw,nywc->nyxc", interpolation(columns, width), images)
        if self.repaint:
            is_repainted = chance[..., None, None] < 2 * self.repaint - 1
            images = ops.where(is_repainted, self._repainted(images), images)
        if self.colour:
            gain, offset = ops.unstack(self.colour * self._draw(2, count, 1, 1, channels))
            images = ops.clip((images - 128) * (1 + gain) + 128 * (1 + offset), 0, 255)
        return ops.cast(images, self.compute_dtype)

    def _repainted(self, images: Tensor) -> Tensor:
        count, height, width, channels = ops.shape(images)
        rows, columns = (
            interpolation(pixel_centres(side), MOTTLE_CELLS) for side in (height, width)
        )
        cells = self._draw(count, MOTTLE_CELLS, MOTTLE_CELLS) * self._draw(count, 1, 1)
        mottle = ops.matmul(ops.matmul(rows, cells), ops.transpose(columns))[..., None]
        black, white = ops.unstack(self._draw(2, count, 1, 1, channels))
        brightness = ops.clip(ops.mean(images, axis=-1, keepdims=True) / 255, 0, 1)
        brightness **= ops.exp(STROKE_CHANGE * self._draw(count, 1, 1, 1))
        painted = black + (white - black) * brightness + MOTTLE_DEPTH * mottle
        return ops.clip(128 + 128 * painted, 0, 255)

    def _draw(self, *shape: Any) -> Tensor:
        return keras.random.uniform(shape, -1, 1, "float32", self.seed_generator)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        names = ("zoom", "shift", "shear", "flip", "colour", "repaint")
        return super().get_config() | {name: getattr(self, name) for name in names}
