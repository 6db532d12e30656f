"""Applies gradients, with a step size of its own for each weight."""

from collections.abc import Sequence

import keras

from kerasda.engine import fused_adam
from kerasda.types import Tensor


def apply_scaled(
    optimizer: keras.Optimizer,
    gradients: Sequence[Tensor],
    weights: Sequence[keras.Variable],
    factors: Sequence[Tensor],
) -> None:
    """Moves each weight by its factor times the optimizer's update.

    Scaling the update is a learning-rate multiplier under any optimizer, which scaling the
    gradient is not, and it leaves `optimizer.learning_rate` to the user and their callbacks.
    """
    if fused_adam.fits(optimizer, gradients, weights):
        fused_adam.apply(optimizer, gradients, weights, factors)
        return
    moved = [each for each in zip(gradients, weights, factors, strict=True) if each[0] is not None]
    scaled = [
        (weight, factor, weight.value.read_value())
        for _, weight, factor in moved
        if not (isinstance(factor, float) and factor == 1)
    ]
    optimizer.apply_gradients([(gradient, weight) for gradient, weight, _ in moved])
    for weight, factor, before in scaled:
        weight.assign(before + factor * (weight.value - before))


def follow_learning_rate(follower: keras.Optimizer, leader: keras.Optimizer) -> None:
    """Copies a plain learning rate. Of a schedule, each optimizer has a copy of its own."""
    if follower is not leader and isinstance(leader.learning_rate, keras.Variable):
        follower.learning_rate.assign(leader.learning_rate.value)
