"""Makes initial weights and random layers follow a model's seed."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import keras
from keras import ops

from kerasda import graph
from kerasda.types import Tensor

MOST_DRAWS_A_STEP = 64


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds the layers made inside: Keras draws their seeds from Python's generator."""
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)


def reseed(model: keras.Model, seed: int, step: Tensor) -> None:
    """Ties dropout and augmentation to the step count, as Keras does not save their state."""
    weights = {id(weight) for weight in model.weights}
    states = [variable for variable in model.variables if id(variable) not in weights]
    for index, state in enumerate(graph.sorted_by_part(model, states)):
        stream = (seed * 1009 + index) % 2**31
        state.assign(ops.cast(step * [0, MOST_DRAWS_A_STEP] + [stream, 0], state.dtype))
