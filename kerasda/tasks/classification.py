from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import keras
import numpy as np
from keras import layers, ops

from kerasda.data import Domain
from kerasda.tasks.base import Base
from kerasda.types import Shape, Tensor


@dataclass(frozen=True)
class Classification(Base):
    """Gives each input one class. What is not yet known of the classes is `None`."""

    name: ClassVar[str] = "classification"
    default_loss: ClassVar[str] = "sparse_categorical_crossentropy"
    default_metrics: ClassVar[tuple[str, ...]] = ("accuracy",)

    num_classes: int | None = None
    class_names: list[str] | None = None

    def for_source(self, source: Domain) -> Self:
        """Returns the task with the source's classes, unless it already has names for its own."""
        if self.class_names:
            return self
        source = source.with_classes()
        source.require_several_classes()
        names = source.class_names or []
        count = self.num_classes or len(names)
        if names == [str(index) for index in range(len(names))]:
            names = [str(index) for index in range(max(count, len(names)))]
        if len(names) != count:
            raise ValueError(f"The model has {count} classes, but {source.name} has {len(names)}")
        return replace(self, num_classes=count, class_names=names)

    def with_names(self, class_names: list[str]) -> Self:
        return replace(self, num_classes=len(class_names), class_names=class_names)

    def for_head(self, outputs: np.ndarray) -> Self:
        """Returns the task of a head with these outputs, which must be probabilities."""
        if not are_probabilities(outputs) or self.num_classes not in (None, outputs.shape[-1]):
            raise ValueError(
                f"`head` must return probabilities for {self.num_classes or 'its'} classes, as a "
                f"softmax does. It returns {outputs.shape[-1]} values that sum to "
                f"{outputs[0].sum():.3g}"
            )
        return replace(self, num_classes=outputs.shape[-1])

    def new_head(self, feature_shape: Shape, units: int, dropout: float) -> keras.Model:
        if not self.num_classes:
            raise ValueError("Pass `num_classes`, or call `fit` first so that it counts them")
        features = keras.Input(feature_shape[1:])
        logits = layers.Dense(self.num_classes, name="logits")(bottleneck(features, units, dropout))
        outputs = layers.Softmax(dtype="float32", name="outputs")(logits)
        return keras.Model(features, outputs, name="head")

    def labels(self, domain: Domain) -> np.ndarray:
        """Returns a domain's labels as indices into this task's classes, matched by name."""
        names = self.class_names or domain.class_names or range(self.num_classes or 0)
        return domain.with_classes(list(map(str, names))).required_labels()

    def example_labels(self, count: int, width: int) -> Tensor:
        return ops.zeros((count,), "int32")

    def label_encodings(self, loss: Any) -> list[Callable[[Tensor], Tensor]]:
        """Lists the forms in which a loss or a metric may want the labels."""
        return [ops.convert_to_tensor, partial(ops.one_hot, num_classes=self.num_classes)]

    def outputs(self, logits: Tensor) -> Tensor:
        """Returns probabilities. Keras' losses find the logits behind them, and so clip none."""
        return keras.activations.softmax(logits)


def are_probabilities(outputs: np.ndarray) -> bool:
    sum_to_one = np.allclose(outputs.sum(axis=-1), 1, atol=0.02)
    return bool(outputs.shape[-1] > 1 and outputs.min() >= 0 and sum_to_one)


def bottleneck(features: Tensor, units: int, dropout: float, name: str = "bottleneck") -> Tensor:
    if features.ndim > 2:
        pooling = layers.GlobalAveragePooling2D if features.ndim == 4 else layers.Flatten
        features = pooling(name="pooled")(features)
    x = layers.Dropout(dropout, name=f"{name}_dropout")(features)
    x = layers.Dense(units, use_bias=False, name=f"{name}_dense")(x)
    x = layers.BatchNormalization(momentum=0.9, name=f"{name}_norm")(x)
    return layers.ReLU(name=name)(x)
