"""Takes the step of a plain Adam in one operation a weight.

Keras takes about twenty, which are slow to trace and pass over each weight a dozen times.
"""

from collections.abc import Sequence

import keras
import tensorflow as tf

from kerasda.types import Tensor

Move = tuple[Tensor, keras.Variable, Tensor]
"""A gradient, its weight, and the factor on that weight's learning rate."""

OPTIONS = (
    "amsgrad",
    "clipnorm",
    "clipvalue",
    "global_clipnorm",
    "gradient_accumulation_steps",
    "loss_scale_factor",
    "use_ema",
    "weight_decay",
)


def fits(optimizer: keras.Optimizer, moves: Sequence[Move]) -> bool:
    """Whether Keras would do no more than Adam's formula, in float32 on one device."""
    return (
        type(optimizer) is keras.optimizers.Adam
        and not any(getattr(optimizer, option) for option in OPTIONS)
        and not tf.distribute.has_strategy()
        and all(
            isinstance(gradient, tf.Tensor)
            and gradient.dtype == tf.float32
            and not (weight.constraint or weight.overwrite_with_gradient)
            for gradient, weight, _ in moves
        )
    )


def apply(optimizer: keras.optimizers.Adam, moves: Sequence[Move]) -> None:
    optimizer._check_variables_are_known([weight for _, weight, _ in moves])
    rate, beta_1, beta_2, epsilon = (
        keras.ops.cast(each, "float32")
        for each in (optimizer.learning_rate, optimizer.beta_1, optimizer.beta_2, optimizer.epsilon)
    )
    step = keras.ops.cast(optimizer.iterations + 1, "float32")
    powers = {"beta1_power": beta_1**step, "beta2_power": beta_2**step}
    for gradient, weight, factor in moves:
        index = optimizer._get_variable_index(weight)
        tf.raw_ops.ResourceApplyAdam(
            var=weight.handle,
            m=optimizer._momentums[index].handle,
            v=optimizer._velocities[index].handle,
            lr=rate * factor,
            beta1=beta_1,
            beta2=beta_2,
            epsilon=epsilon,
            grad=gradient,
            **powers,
        )
    optimizer.iterations.assign_add(1)
