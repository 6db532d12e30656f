"""The small networks that methods use unless they are given the user's own."""

import keras
import numpy as np
from keras import layers

from kerasda.types import Shape, Tensor

SAMPLE_ROWS = 4096  # Enough for a statistic of a domain, however large it is.


def bottleneck(features: Tensor, units: int, dropout: float, name: str = "bottleneck") -> Tensor:
    if features.ndim > 2:
        pooling = layers.GlobalAveragePooling2D if features.ndim == 4 else layers.Flatten
        features = pooling(name="pooled")(features)
    x = layers.Dropout(dropout, name=f"{name}_dropout")(features)
    x = layers.Dense(units, use_bias=False, name=f"{name}_dense")(x)
    x = layers.BatchNormalization(momentum=0.9, name=f"{name}_norm")(x)
    return layers.ReLU(name=name)(x)


def default_head(feature_shape: Shape, units: int, dropout: float, num_classes: int) -> keras.Model:
    features = keras.Input(feature_shape[1:])
    logits = layers.Dense(num_classes, name="logits")(bottleneck(features, units, dropout))
    return keras.Model(
        features, layers.Softmax(dtype="float32", name="outputs")(logits), name="head"
    )


def perceptron(outputs: int, hidden: tuple[int, ...], name: str) -> keras.Model:
    """Dense layers that end in logits."""
    stack = [layers.Dense(units, "relu") for units in hidden]
    return keras.Sequential([*stack, layers.Dense(outputs, dtype="float32")], name=name)


def discriminator_for(given: keras.Model | None, width: int) -> keras.Model:
    """The user's discriminator or a new one, built for vectors of `width`."""
    discriminator = perceptron(1, (256, 256), "discriminator") if given is None else given
    shape = discriminator(keras.Input((width,))).shape
    if shape != (None, 1):
        raise ValueError(f"`discriminator` must return one logit an input. It returns {shape}")
    return discriminator


def run_together(model: keras.Model, *inputs: Tensor) -> list[Tensor]:
    """Runs several batches as one, so that batch normalization cannot tell them apart."""
    outputs = model(keras.ops.concatenate(inputs), training=True)
    boundaries = [sum(x.shape[0] for x in inputs[:count]) for count in range(1, len(inputs))]
    return keras.ops.split(outputs, boundaries)


def classes_of(head: keras.Model, feature_shape: Shape, expected: int | None) -> int | None:
    """How many class probabilities a user's head returns; `None` if it does regression."""
    features = np.random.default_rng(0).normal(size=(4, *feature_shape[1:])).astype("float32")
    outputs = np.asarray(head(features), "float32")
    sums_to_one = outputs.min() >= 0 and np.allclose(outputs.sum(axis=-1), 1, atol=0.02)
    found = outputs.shape[-1] if sums_to_one and outputs.shape[-1] > 1 else None
    if expected not in (None, found) and not expected == outputs.shape[-1] == 1:
        raise ValueError(
            f"`head` must return probabilities for {expected} classes, as a softmax does. "
            f"It returns {outputs.shape[-1]} values that sum to {outputs[0].sum():.3g}"
        )
    return found


def judged_layer(discriminator: keras.Model | None, head: keras.Model | None) -> str:
    """A user who brings both a head and a discriminator means both to read the backbone."""
    return "bottleneck" if discriminator is None or head is None else "features"


def class_means(rows: np.ndarray, labels: np.ndarray, num_classes: int) -> np.ndarray:
    """The mean row of each class; zeros for a class that has none."""
    members = np.eye(num_classes, dtype=np.float32)[labels]
    return members.T @ rows / np.maximum(members.sum(axis=0), 1)[:, None]
