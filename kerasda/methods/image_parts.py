"""The default networks that make and judge images. Their images are in -1..1."""

import math
from typing import Any

import keras
from keras import layers, ops

from kerasda.data.ranges import Range
from kerasda.layers.resampling import interpolation, pixel_centres
from kerasda.types import Shape, Tensor

ZOOM_PACE = 4.0  # So that the zoom settles before the convolutions try to stand in for it.


def to_signed(images: Tensor, value_range: Range | None) -> Tensor:
    """Maps a backbone's range to -1..1. Images of no known range are left as they are."""
    black, white = value_range or (-1, 1)
    return (ops.cast(images, "float32") - black) * (2 / (white - black)) - 1


def from_signed(images: Tensor, value_range: Range | None) -> Tensor:
    black, white = value_range or (-1, 1)
    return (ops.cast(images, "float32") + 1) * ((white - black) / 2) + black


def decoder(image_shape: Shape, filters: int = 32, activation: str | None = None) -> keras.Model:
    """Maps a vector to an image, doubling the size of a map that starts at about 8 by 8."""
    height, width, channels = image_shape
    doublings = max(1, math.ceil(math.log2(max(height, width) / 8)))
    rows, columns = (math.ceil(side / 2**doublings) for side in (height, width))
    stack = [
        layers.Dense(rows * columns * filters, "relu"),
        layers.Reshape((rows, columns, filters)),
    ]
    for _ in range(doublings - 1):
        stack += [layers.Conv2DTranspose(filters, 4, 2, "same", activation="relu")]
    stack += [
        layers.Conv2DTranspose(channels, 4, 2, "same", activation=activation),
        _crop((rows * 2**doublings, columns * 2**doublings), image_shape),
    ]
    return keras.Sequential(stack, name="decoder")


@keras.saving.register_keras_serializable(package="kerasda")
class Noise(layers.Layer):
    """A vector that is uniform in -1..1 for each image, in training and inference alike."""

    def __init__(self, units: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = units
        self.seed_generator = keras.random.SeedGenerator()

    def call(self, images: Tensor) -> Tensor:
        shape = (ops.shape(images)[0], self.units)
        return keras.random.uniform(shape, -1, 1, seed=self.seed_generator)


@keras.saving.register_keras_serializable(package="kerasda")
class Reframing(layers.Layer):
    """A learned zoom of each axis. Convolutions cannot make one, and add stray strokes instead."""

    def build(self, input_shape: Shape) -> None:
        # At exactly no zoom, every position is a corner of the interpolation and has no gradient.
        self.zooms = self.add_weight((2,), keras.initializers.Constant(0.001), name="zooms")

    def call(self, images: Tensor) -> Tensor:
        factors = ops.exp(-ZOOM_PACE * ops.cast(self.zooms, "float32"))
        rows, columns = (
            ops.cast(interpolation(pixel_centres(side) * factor, side), images.dtype)
            for side, factor in zip(images.shape[1:3], ops.unstack(factors), strict=True)
        )
        return ops.einsum("xw,nywc->nyxc", columns, ops.einsum("yh,nhwc->nywc", rows, images))


def residual_generator(
    image_shape: Shape, noise_units: int, filters: int, blocks: int, full_resolution: bool
) -> keras.Model:
    """Makes a model from `[image, noise]` to an image."""

    def convolve(x: Tensor, size: int = 3, strides: int = 1) -> Tensor:
        x = layers.Conv2D(filters, size, strides, "same", use_bias=False)(x)
        return layers.BatchNormalization(momentum=0.9)(x)

    def styled(x: Tensor) -> Tensor:
        """The noise sets each channel's gain and offset; added alone, it is soon ignored."""
        gain, offset = (layers.Reshape((1, 1, -1))(layers.Dense(filters)(style)) for _ in range(2))
        return layers.ReLU()(x * (1 + gain) + offset)

    image, noise = keras.Input(image_shape), keras.Input((noise_units,))
    style = layers.Dense(4 * filters, "leaky_relu", kernel_initializer="he_normal")(2 * noise)
    strides = 1 if full_resolution else 2
    x = convolve(Reframing()(image), 2 + strides, strides)
    # Too coarse to draw an object with, so the content has to come from the image.
    backdrop = layers.Reshape((4, 4, filters))(layers.Dense(16 * filters)(style))
    x = styled(x + layers.Resizing(*x.shape[1:3])(backdrop))
    for _ in range(blocks):
        x = x + convolve(styled(convolve(x)))
    x = styled(x)
    x = layers.Conv2DTranspose(image_shape[-1], 2 + strides, strides, "same", activation="tanh")(x)
    return keras.Model([image, noise], _crop(x.shape[1:3], image_shape)(x), name="generator")


def discriminator(image_shape: Shape, filters: int, outputs: int) -> keras.Model:
    """Stacks strided convolutions down to a map of at most 4 by 4, and then logits."""
    stack = [keras.Input(image_shape), layers.GaussianNoise(0.05)]
    for halving in range(max(1, math.ceil(math.log2(max(image_shape[:2]) / 4)))):
        stack += [
            layers.Conv2D(filters * 2 ** min(halving, 3), 4, 2, "same"),
            layers.LeakyReLU(0.2),
        ]
    stack += [layers.Flatten(), layers.Dense(outputs, dtype="float32")]
    return keras.Sequential(stack, name="discriminator")


def _crop(size: Shape, image_shape: Shape) -> layers.Layer:
    """Trims what doubling adds to a side that is not a multiple of the stride."""
    return layers.Cropping2D(((0, size[0] - image_shape[0]), (0, size[1] - image_shape[1])))
