from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn, Self

import keras
import numpy as np
from keras import losses, ops

from kerasda.data import Domain
from kerasda.tasks.base import Base
from kerasda.types import Shape, Tensor


@dataclass(frozen=True)
class Regression(Base):
    """Predicts a row of numbers for each input. Its methods match those of `Classification`."""

    name: ClassVar[str] = "regression"
    default_loss: ClassVar[str] = "mean_squared_error"
    default_metrics: ClassVar[tuple[str, ...]] = ()
    num_classes: ClassVar[None] = None
    class_names: ClassVar[None] = None

    def for_source(self, source: Domain) -> Self:
        return self

    def for_head(self, outputs: np.ndarray) -> Self:
        return self

    def new_head(self, feature_shape: Shape, units: int, dropout: float) -> NoReturn:
        raise ValueError("Regression needs a `head` that returns the numbers to predict")

    def labels(self, domain: Domain) -> np.ndarray:
        return domain.required_labels().reshape(len(domain), -1).astype(np.float32)

    def example_labels(self, count: int, width: int) -> Tensor:
        return ops.zeros((count, width))

    def label_encodings(self, loss: Any) -> list[Callable[[Tensor], Tensor]]:
        loss = keras.losses.get(loss)
        if loss is losses.sparse_categorical_crossentropy or isinstance(
            loss, losses.SparseCategoricalCrossentropy
        ):
            raise ValueError(
                "`head` does not return probabilities: end it in a softmax or, for regression, "
                "pass a `loss` to `compile`"
            )
        return [ops.convert_to_tensor]

    def outputs(self, logits: Tensor) -> Tensor:
        return logits
