from typing import Any

import keras
from keras import ops

from kerasda.layers.resampling import interpolation, pixel_centres
from kerasda.types import Shape, Tensor


@keras.saving.register_keras_serializable(package="kerasda")
class RandomView(keras.layers.Layer):
    """Augments images in 0..255 during training, in operations that XLA compiles.

    Every size is the largest change in either direction; each image gets its own.

    Args:
        zoom: Of the logarithm of the magnification. Half as much again stretches each axis.
        shift: As a share of the side.
        shear: The horizontal displacement per unit of height.
        flip: Whether to mirror half of the images.
        colour: Of each channel's gain and offset, as a share of the full range.
        invert: The chance of a negative. Useful for symbols, whose ink can be dark or light.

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
        invert: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.zoom = zoom
        self.shift = shift
        self.shear = shear
        self.flip = flip
        self.colour = colour
        self.invert = invert
        self.seed_generator = keras.random.SeedGenerator()

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        if not training:
            return inputs
        count, height, width, channels = ops.shape(inputs)
        draws = keras.random.uniform((7, count, 1), -1, 1, self.compute_dtype, self.seed_generator)
        zoom, stretch, down, right, shear, mirror, negative = ops.unstack(draws)
        rows, columns = (pixel_centres(side, self.compute_dtype) for side in (height, width))
        rows = rows * ops.exp(self.zoom * (zoom + stretch / 2)) + self.shift * down
        columns = columns * ops.exp(self.zoom * (zoom - stretch / 2)) + self.shift * right
        if self.flip:
            columns = ops.where(mirror < 0, -columns, columns)
        images = ops.einsum("nyh,nhwc->nywc", interpolation(rows, height), inputs)
        if self.shear:
            columns = columns[:, None] + (self.shear * shear * rows)[..., None]
            images = ops.einsum("nyxw,nywc->nyxc", interpolation(columns, width), images)
        else:
            images = ops.einsum("nxw,nywc->nyxc", interpolation(columns, width), images)
        if self.invert:
            images = ops.where(
                negative[..., None, None] < 2 * self.invert - 1, 255 - images, images
            )
        if self.colour:
            gain, offset = ops.unstack(
                keras.random.uniform(
                    (2, count, 1, 1, channels), -1, 1, self.compute_dtype, self.seed_generator
                )
                * self.colour
            )
            images = ops.clip((images - 128) * (1 + gain) + 128 * (1 + offset), 0, 255)
        return images

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        names = ("zoom", "shift", "shear", "flip", "colour", "invert")
        return super().get_config() | {name: getattr(self, name) for name in names}
