"""DINOv2 (Oquab et al., 2023), with layers named after the keys of its published weights."""

import math
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from kerasda.backbones.blocks import end_block
from kerasda.types import Shape, Tensor

PATCH_SIZE = 14
HEAD_WIDTH = 64
DEPTH = 12


@keras.saving.register_keras_serializable(package="kerasda")
class Tokens(layers.Layer):
    """Flattens a grid of patches, puts a class token first and adds the positions."""

    def build(self, input_shape: Shape) -> None:
        _, rows, columns, width = input_shape
        self.grid = (rows, columns)
        self.class_token = self.add_weight(shape=(1, 1, width), initializer="random_normal")
        self.positions = self.add_weight(
            shape=(1, rows * columns, width), initializer="random_normal"
        )

    def call(self, patches: Tensor) -> Tensor:
        tokens = ops.reshape(patches, (-1, *self.positions.shape[1:])) + self.positions
        return ops.concatenate([ops.zeros_like(tokens[:, :1]) + self.class_token, tokens], axis=1)

    def from_published(self, class_token: np.ndarray, positions: np.ndarray) -> list[np.ndarray]:
        """This layer's weights, from those published for another image size."""
        side = math.isqrt(positions.shape[1] - 1)
        rows, columns = (_bicubic_matrix(side, size) for size in self.grid)
        grid = positions[0, 1:].reshape(side, side, -1)
        resized = np.einsum("yh,xw,hwc->yxc", rows, columns, grid, optimize=True)
        return [class_token + positions[:, :1], resized.reshape(self.positions.shape)]


@keras.saving.register_keras_serializable(package="kerasda")
class LayerScale(layers.Layer):
    """Multiplies each channel by a learned factor."""

    def build(self, input_shape: Shape) -> None:
        self.scale = self.add_weight(shape=input_shape[-1:], initializer="ones")

    def call(self, inputs: Tensor) -> Tensor:
        return inputs * self.scale


@keras.saving.register_keras_serializable(package="kerasda")
class Attend(layers.Layer):
    """Multi-head attention on projected queries, keys and values."""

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


@keras.saving.register_keras_serializable(package="kerasda", name="exact_gelu")
def gelu(x: Tensor) -> Tensor:
    """With `erf`, which ONNX Runtime fuses. TensorFlow's own uses `erfc`, which it lacks."""
    return 0.5 * x * (1 + ops.erf(x / math.sqrt(2)))


def dinov2(x: Tensor, width: int) -> Tensor:
    """The normalized class token."""
    if any(side % PATCH_SIZE for side in x.shape[1:3]):
        raise ValueError(
            f"DINOv2 needs an image size that is a multiple of {PATCH_SIZE}. "
            f"Received: {x.shape[1:3]}"
        )
    name = "embeddings.patch_embeddings.projection"
    x = layers.Conv2D(width, PATCH_SIZE, PATCH_SIZE, name=name)(x)
    x = Tokens(name="embeddings")(x)
    for index in range(DEPTH):
        x = end_block(_block(x, f"encoder.layer.{index}", last=index == DEPTH - 1), index + 1)
    return layers.Flatten(name="flatten")(_norm("layernorm")(x))


def _block(x: Tensor, name: str, last: bool) -> Tensor:
    def dense(part: str, units: int = x.shape[-1], **kwargs: Any) -> layers.Layer:
        return layers.Dense(units, name=f"{name}.{part}", **kwargs)

    queries = context = _norm(f"{name}.norm1")(x)
    if last:  # Only the class token is read afterwards.
        class_token = layers.Cropping1D((0, x.shape[1] - 1), name=f"{name}.class_token")
        x, queries = class_token(x), class_token(context)
    y = Attend(name=f"{name}.attend")(
        [
            dense("attention.attention.query")(queries),
            dense("attention.attention.key")(context),
            dense("attention.attention.value")(context),
        ]
    )
    y = LayerScale(name=f"{name}.layer_scale1")(dense("attention.output.dense")(y))
    x = layers.Add(name=f"{name}.add1")([x, y])
    y = dense("mlp.fc1", 4 * x.shape[-1], activation=gelu)(_norm(f"{name}.norm2")(x))
    y = LayerScale(name=f"{name}.layer_scale2")(dense("mlp.fc2")(y))
    return layers.Add(name=f"{name}.add2")([x, y])


def _norm(name: str) -> layers.Layer:
    return layers.LayerNormalization(epsilon=1e-6, name=name)


def _bicubic_matrix(old: int, new: int) -> np.ndarray:
    """PyTorch's bicubic resampling, whose kernel (a = -0.75) is not TensorFlow's."""
    taps = np.arange(-2, old + 2)
    distance = np.abs((np.arange(new)[:, None] + 0.5) * old / new - 0.5 - taps)
    near = 1.25 * distance**3 - 2.25 * distance**2 + 1
    far = -0.75 * (distance - 1) * (distance - 2) ** 2
    weights = np.select([distance <= 1, distance < 2], [near, far])
    return weights @ np.eye(old)[taps.clip(0, old - 1)]
