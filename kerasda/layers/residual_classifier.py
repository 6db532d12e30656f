from typing import Any

import keras

from kerasda.types import Shape, Tensor


@keras.saving.register_keras_serializable(package="kerasda")
class ResidualClassifier(keras.layers.Layer):
    """Turns target logits into source logits: `f_S = f_T + Delta(f_T)` (Long et al., 2016).

    `Delta` is two dense layers that start near zero. Train on the output with source labels,
    and predict target images from the input.

    Args:
        hidden_units: The width inside `Delta`. Defaults to the number of classes.

    Example:

    >>> ResidualClassifier()(keras.Input((31,))).shape
    (None, 31)
    """

    def __init__(self, hidden_units: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.hidden_units = hidden_units

    def build(self, input_shape: Shape) -> None:
        def dense(units: int, activation: str | None = None) -> keras.Layer:
            # Small but not zero: two zero layers would give each other no gradient.
            small = keras.initializers.RandomNormal(stddev=0.01)
            return keras.layers.Dense(
                units, activation, kernel_initializer=small, dtype=self.dtype_policy
            )

        self.hidden = dense(self.hidden_units or input_shape[-1], "relu")
        self.correction = dense(input_shape[-1])
        self.hidden.build(input_shape)
        self.correction.build(self.hidden.compute_output_shape(input_shape))

    def call(self, inputs: Tensor) -> Tensor:
        return inputs + self.correction(self.hidden(inputs))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "hidden_units": self.hidden_units}
