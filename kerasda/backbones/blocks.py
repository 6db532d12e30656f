"""Pieces that the convolutional backbones share."""

from keras import layers

from kerasda.types import Tensor


def normalize(x: Tensor, name: str, activation: str | None = None) -> Tensor:
    """Adds batch normalization with the settings that the pretrained weights expect."""
    x = layers.BatchNormalization(momentum=0.9, epsilon=1e-5, name=name)(x)
    return layers.Activation(activation, name=f"{name}_{activation}")(x) if activation else x


def convolve(x: Tensor, name: str, filters: int, size: int = 1, strides: int = 1) -> Tensor:
    return layers.Conv2D(filters, size, strides, padding="same", use_bias=False, name=name)(x)


def end_block(x: Tensor, number: int) -> Tensor:
    """Marks a place where a backbone can be frozen up to, or aligned at."""
    return layers.Identity(name=f"block_{number}")(x)
