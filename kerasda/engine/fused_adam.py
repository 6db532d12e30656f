"""Takes the step of a plain Adam in one operation a weight.

Keras takes about twenty, which are slow to trace and pass over each weight a dozen times.
"""

from collections.abc import Sequence

import keras
import tensorflow as tf

from kerasda.types import Tensor

MOMENTS = ("momentum", "velocity")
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


def fits(
    optimizer: keras.Optimizer, gradients: Sequence[Tensor], weights: Sequence[keras.Variable]
) -> bool:
    """Whether Keras would do no more than Adam's formula, in float32 on one device."""
    return (
        type(optimizer) is keras.optimizers.Adam
        and not any(getattr(optimizer, option) for option in OPTIONS)
        and not tf.distribute.has_strategy()
        and not any(weight.constraint or weight.overwrite_with_gradient for weight in weights)
        and all(
            isinstance(gradient, tf.Tensor) and gradient.dtype == tf.float32
            for gradient in gradients
            if gradient is not None
        )
        and _was_built_for(optimizer, weights)
    )


def apply(
    optimizer: keras.optimizers.Adam,
    gradients: Sequence[Tensor],
    weights: Sequence[keras.Variable],
    factors: Sequence[Tensor],
) -> None:
    """Moves each weight that has a gradient, at its factor times the learning rate."""
    rate, beta_1, beta_2, epsilon = (
        keras.ops.cast(each, "float32")
        for each in (optimizer.learning_rate, optimizer.beta_1, optimizer.beta_2, optimizer.epsilon)
    )
    step = keras.ops.cast(optimizer.iterations + 1, "float32")
    powers = {"beta1_power": beta_1**step, "beta2_power": beta_2**step}
    moments = (_moments(optimizer, kind) for kind in MOMENTS)
    for gradient, weight, factor, momentum, velocity in zip(
        gradients, weights, factors, *moments, strict=True
    ):
        if gradient is not None:
            tf.raw_ops.ResourceApplyAdam(
                var=weight.handle,
                m=momentum.handle,
                v=velocity.handle,
                lr=rate * factor,
                beta1=beta_1,
                beta2=beta_2,
                epsilon=epsilon,
                grad=gradient,
                **powers,
            )
    optimizer.iterations.assign_add(1)


def _moments(optimizer: keras.Optimizer, kind: str) -> list[keras.Variable]:
    return [each for each in optimizer.variables if each.name.endswith(f"_{kind}")]


def _was_built_for(optimizer: keras.Optimizer, weights: Sequence[keras.Variable]) -> bool:
    """Whether the moments are those of these weights, in order. Keras names them after each."""
    return all(
        [each.name for each in _moments(optimizer, kind)]
        == [f"{weight.path.replace('/', '_')}_{kind}" for weight in weights]
        for kind in MOMENTS
    )
