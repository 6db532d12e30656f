"""The default networks that make and judge images. Their images are in -1..1."""

import math

import keras
from keras import layers, ops

from kerasda.training.inputs import Range
from kerasda.types import Shape, Tensor


def to_signed(images: Tensor, value_range: Range | None) -> Tensor:
    """From a backbone's range to -1..1. Images of no known range are left as they are."""
    black, white = value_range or (-1, 1)
    return (ops.cast(images, "float32") - black) * (2 / (white - black)) - 1


def from_signed(images: Tensor, value_range: Range | None) -> Tensor:
    black, white = value_range or (-1, 1)
    return (ops.cast(images, "float32") + 1) * ((white - black) / 2) + black


def decoder(image_shape: Shape, filters: int = 32, activation: str | None = None) -> keras.Model:
    """From a vector to an image, doubling the size of a map that starts at about 8 by 8."""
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
        layers.Cropping2D(((0, rows * 2**doublings - height), (0, columns * 2**doublings - width))),
    ]
    return keras.Sequential(stack, name="decoder")
