"""SigLIP 2 (Tschannen et al., 2025), with layers named after the keys of its published weights."""

import keras
import numpy as np
from keras import layers, ops

from kerasda.backbones.blocks import end_block
from kerasda.backbones.transformer import (
    DEPTH,
    Attend,
    embed_patches,
    layer_norm,
    resize_positions,
)
from kerasda.types import Shape, Tensor

PATCH_SIZE = 16
WIDTH = 768
TEXT_LENGTH = 64


@keras.saving.register_keras_serializable(package="kerasda")
class Positions(layers.Layer):
    """Flattens a grid of patches, and adds each one's position."""

    def build(self, input_shape: Shape) -> None:
        _, rows, columns, width = input_shape
        self.grid = (rows, columns)
        self.positions = self.add_weight((1, rows * columns, width), "random_normal")

    def call(self, patches: Tensor) -> Tensor:
        return ops.reshape(patches, (-1, *self.positions.shape[1:])) + self.positions

    def from_published(self, positions: np.ndarray) -> list[np.ndarray]:
        """Converts the weights that were published for another image size."""
        return [resize_positions(positions, self.grid)]


@keras.saving.register_keras_serializable(package="kerasda")
class Probe(layers.Layer):
    """Returns one learned token for each sequence, whose attention then pools that sequence."""

    def build(self, input_shape: Shape) -> None:
        self.probe = self.add_weight((1, 1, input_shape[-1]), "random_normal")

    def call(self, tokens: Tensor) -> Tensor:
        return ops.zeros_like(tokens[:, :1]) + self.probe


@keras.saving.register_keras_serializable(package="kerasda")
def tanh_gelu(x: Tensor) -> Tensor:
    return ops.gelu(x, approximate=True)


def image_tower(x: Tensor) -> Tensor:
    """Maps images in -1..1 to embeddings that can be compared with those of the `text_tower`."""
    x = embed_patches(x, "vision_model.embeddings.patch_embedding", WIDTH, PATCH_SIZE)
    x = Positions(name="vision_model.embeddings.position_embedding")(x)
    for index in range(DEPTH):
        x = end_block(_block(x, f"vision_model.encoder.layers.{index}"), index + 1)
    x, name = layer_norm("vision_model.post_layernorm")(x), "vision_model.head"
    x = _attention(Probe(name=name)(x), x, f"{name}.attention")
    return layers.Flatten(name="flatten")(_add_perceptron(x, name, f"{name}.layernorm"))


def text_tower(x: Tensor) -> Tensor:
    """Maps embedded tokens, with their positions added, to one embedding a text."""
    for index in range(DEPTH):
        x = _block(x, f"text_model.encoder.layers.{index}")
    return layers.Dense(WIDTH, name="text_model.head")(
        layer_norm("text_model.final_layer_norm")(x[:, -1])
    )


def _block(x: Tensor, name: str) -> Tensor:
    tokens = layer_norm(f"{name}.layer_norm1")(x)
    x = layers.Add(name=f"{name}.add1")([x, _attention(tokens, tokens, f"{name}.self_attn")])
    return _add_perceptron(x, name, f"{name}.layer_norm2")


def _attention(queries: Tensor, context: Tensor, name: str) -> Tensor:
    projected = [
        layers.Dense(WIDTH, name=f"{name}.{part}_proj")(x)
        for part, x in zip("qkv", (queries, context, context), strict=True)
    ]
    return layers.Dense(WIDTH, name=f"{name}.out_proj")(Attend(name=f"{name}.attend")(projected))


def _add_perceptron(x: Tensor, name: str, norm_name: str) -> Tensor:
    y = layers.Dense(4 * WIDTH, tanh_gelu, name=f"{name}.mlp.fc1")(layer_norm(norm_name)(x))
    return layers.Add(name=f"{name}.add2")([x, layers.Dense(WIDTH, name=f"{name}.mlp.fc2")(y)])
