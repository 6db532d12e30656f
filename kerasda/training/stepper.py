"""Compiles a model's `train_step` for its devices, and runs many steps in one call."""

from __future__ import annotations

from typing import TYPE_CHECKING

import keras
import tensorflow as tf

from kerasda.training import replicas
from kerasda.training.feed import Columns
from kerasda.types import Batch, Tensor

if TYPE_CHECKING:
    from kerasda.methods import Method


class Stepper:
    """Takes training steps on arrays of shape `[steps, batch size, ...]`.

    Args:
        model: The method being trained.
        example: Arrays of the shapes and types that it will be called with.
    """

    def __init__(self, model: Method, example: dict[str, Columns]) -> None:
        signature = keras.tree.map_structure(
            lambda array: tf.TensorSpec((None, *array.shape[1:]), array.dtype), example
        )
        self.step = replicas.replicated(model, model.train_step)
        self.log_names: list[str] = []
        traced = tf.function(self._run, autograph=False).get_concrete_function(signature)
        self.run = self._run if model.run_eagerly else traced

    def __call__(self, batches: dict[str, Columns]) -> dict[str, float]:
        """Returns the sum of each loss term over the steps."""
        terms = self.run(keras.tree.map_structure(tf.constant, batches)).numpy()
        return dict(zip(self.log_names, terms.sum(axis=0).tolist(), strict=True))

    def _run(self, batches: Batch) -> Tensor:
        def step(batch: Batch) -> Tensor:
            terms = self.step(batch)
            self.log_names = list(terms)
            return tf.stack(list(terms.values()))

        def body(index: Tensor, terms: tf.TensorArray) -> tuple[Tensor, tf.TensorArray]:
            batch = keras.tree.map_structure(lambda x: tf.gather(x, index), batches)
            return index + 1, terms.write(index, step(batch))

        steps = tf.shape(keras.tree.flatten(batches)[0])[0]
        start = (0, tf.TensorArray("float32", steps))
        _, terms = tf.while_loop(lambda index, _: index < steps, body, start, parallel_iterations=1)
        return terms.stack()
