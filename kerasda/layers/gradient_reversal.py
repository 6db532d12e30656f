from typing import Any

import keras
from keras import ops

from kerasda.types import Shape, Tensor


def reverse_gradient(inputs: Tensor, strength: Tensor = 1.0) -> Tensor:
    """Returns `inputs`, and multiplies their gradient by `-strength`."""
    constant = ops.stop_gradient(inputs)
    return constant + ops.cast(strength, inputs.dtype) * (constant - inputs)


@keras.saving.register_keras_serializable(package="kerasda")
class GradientReversal(keras.layers.Layer):
    """The identity going forward; multiplies the gradient by `-strength` going back.

    What follows the layer minimizes a loss while what precedes it maximizes the same loss
    (Ganin and Lempitsky, 2015). `layer.strength` is a variable: assign to it to ramp it.

    Args:
        strength: The factor's initial size.

    Example:

    >>> features = keras.Input((8,))
    >>> keras.layers.Dense(1)(GradientReversal(0.1)(features)).shape
    (None, 1)
    """

    def __init__(self, strength: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_masking = True
        self.strength = self.add_weight(
            shape=(), initializer=keras.initializers.Constant(strength), trainable=False
        )

    def call(self, inputs: Tensor) -> Tensor:
        return reverse_gradient(inputs, self.strength)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "strength": float(self.strength.numpy())}
