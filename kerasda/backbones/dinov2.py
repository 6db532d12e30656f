"""DINOv2 (Oquab et al., 2023), with layers named after the keys of its published weights."""

import math
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from kerasda.backbones.blocks import end_block
from kerasda.backbones.transformer import DEPTH, Attend, embed_patches, layer_norm, resize_positions
from kerasda.types import Shape, Tensor

PATCH_SIZE = 14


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
        """Converts the weights that were published for another image size."""
        return [class_token + positions[:, :1], resize_positions(positions[0, 1:], self.grid)]


@keras.saving.register_keras_serializable(package="kerasda")
class LayerScale(layers.Layer):
    """Multiplies each channel by a learned factor."""

    def build(self, input_shape: Shape) -> None:
        self.scale = self.add_weight(shape=input_shape[-1:], initializer="ones")

    def call(self, inputs: Tensor) -> Tensor:
        return inputs * self.scale


@keras.saving.register_keras_serializable(package="kerasda", name="exact_gelu")
def gelu(x: Tensor) -> Tensor:
    """Uses `erf`, which ONNX Runtime fuses. TensorFlow's own GELU uses `erfc`, which it lacks."""
    return 0.5 * x * (1 + ops.erf(x / math.sqrt(2)))


def dinov2(x: Tensor, width: int) -> Tensor:
    """Maps images to their normalized class token."""
    x = embed_patches(x, "embeddings.patch_embeddings.projection", width, PATCH_SIZE)
    x = Tokens(name="embeddings")(x)
    for index in range(DEPTH):
        x = end_block(_block(x, f"encoder.layer.{index}", last=index == DEPTH - 1), index + 1)
    return layers.Flatten(name="flatten")(layer_norm("layernorm")(x))


def _block(x: Tensor, name: str, last: bool) -> Tensor:
    def dense(part: str, units: int = x.shape[-1], **kwargs: Any) -> layers.Layer:
        return layers.Dense(units, name=f"{name}.{part}", **kwargs)

    queries = context = layer_norm(f"{name}.norm1")(x)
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
    y = dense("mlp.fc1", 4 * x.shape[-1], activation=gelu)(layer_norm(f"{name}.norm2")(x))
    y = LayerScale(name=f"{name}.layer_scale2")(dense("mlp.fc2")(y))
    return layers.Add(name=f"{name}.add2")([x, y])
