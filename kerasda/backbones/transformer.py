"""Layers that the transformers share."""

import math

import keras
import numpy as np
from keras import layers, ops

from kerasda.types import Tensor

HEAD_WIDTH = 64
DEPTH = 12


@keras.saving.register_keras_serializable(package="kerasda")
class Attend(layers.Layer):
    """Computes multi-head attention on projected queries, keys and values."""

    def call(self, inputs: list[Tensor]) -> Tensor:
        _, length, width = inputs[0].shape
        query, key, value = (
            ops.transpose(
                ops.reshape(x, (-1, x.shape[1], width // HEAD_WIDTH, HEAD_WIDTH)), (0, 2, 1, 3)
            )
            for x in inputs
        )
        scores = ops.matmul(query / math.sqrt(HEAD_WIDTH), ops.swapaxes(key, 2, 3))
        mixed = ops.matmul(ops.softmax(scores), value)
        return ops.reshape(ops.swapaxes(mixed, 1, 2), (-1, length, width))


def layer_norm(name: str) -> layers.Layer:
    return layers.LayerNormalization(epsilon=1e-6, name=name)


def embed_patches(x: Tensor, name: str, width: int, patch_size: int) -> Tensor:
    if any(side % patch_size for side in x.shape[1:3]):
        raise ValueError(
            f"This backbone needs an image size that is a multiple of {patch_size}. "
            f"Received: {x.shape[1:3]}"
        )
    return layers.Conv2D(width, patch_size, patch_size, name=name)(x)


def resize_positions(positions: np.ndarray, grid: tuple[int, int]) -> np.ndarray:
    """Resamples the embeddings `[patches, width]` of a square grid for another grid."""
    side = math.isqrt(len(positions))
    rows, columns = (_bicubic_matrix(side, size) for size in grid)
    square = positions.reshape(side, side, -1)
    resized = np.einsum("yh,xw,hwc->yxc", rows, columns, square, optimize=True)
    return resized.reshape(1, -1, positions.shape[1])


def _bicubic_matrix(old: int, new: int) -> np.ndarray:
    """Returns PyTorch's bicubic resampling, whose kernel (a = -0.75) is not TensorFlow's."""
    taps = np.arange(-2, old + 2)
    distance = np.abs((np.arange(new)[:, None] + 0.5) * old / new - 0.5 - taps)
    near = 1.25 * distance**3 - 2.25 * distance**2 + 1
    far = -0.75 * (distance - 1) * (distance - 2) ** 2
    weights = np.select([distance <= 1, distance < 2], [near, far])
    return weights @ np.eye(old)[taps.clip(0, old - 1)]
