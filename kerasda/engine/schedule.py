import math
from typing import Any, NamedTuple

import keras
from keras import ops

from kerasda.types import Tensor


class Position(NamedTuple):
    """The values of a `Schedule`'s variables, for code outside of a step."""

    step: int
    first_step: int
    adaptation_step: int


class Schedule(keras.layers.Layer):
    """Says where training stands. All of it is in variables, so it compiles, saves and resumes.

    Attributes:
        step: How many steps the model has taken in all.
        first_step: Where the current `fit` began.
        last_step: Where it will end.
        adaptation_step: Where the warm-up on the source ends.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.step, self.first_step, self.last_step, self.adaptation_step = (
            self.add_weight((), "zeros", "int64", trainable=False, name=name)
            for name in ("step", "first_step", "last_step", "adaptation_step")
        )
        self.built = True

    @property
    def position(self) -> Position:
        variables = self.step, self.first_step, self.adaptation_step
        return Position(*(int(each.numpy()) for each in variables))

    def plan(self, done: int, total: int, warmup: float) -> None:
        """Lays out a `fit` of `total` steps, of which `done` were taken before."""
        step = self.position.step
        self.first_step.assign(step - done)
        self.last_step.assign(step - done + total)
        if step == 0:
            self.adaptation_step.assign(int(warmup * (total - done)))

    def ramp(self) -> Tensor:
        """Returns `2 / (1 + exp(-10 p)) - 1`, where `p` goes from 0 to 1 during adaptation."""
        return ops.tanh(5 * self._between(self.adaptation_step, self.last_step))

    def annealing(self) -> Tensor:
        """Falls from 1 to 0 as a cosine over the warm-up, and again over the rest of this `fit`."""
        progress = ops.where(
            self.step < self.adaptation_step,
            self._between(0, self.adaptation_step),
            self._between(ops.maximum(self.first_step, self.adaptation_step), self.last_step),
        )
        return (1 + ops.cos(math.pi * progress)) / 2

    def _between(self, start: Tensor, end: Tensor) -> Tensor:
        elapsed, length = (ops.cast(step - start, "float32") for step in (self.step, end))
        return ops.clip(elapsed / ops.maximum(length, 1), 0, 1)
