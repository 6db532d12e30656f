"""Compiles a model's `train_step` for its devices, and runs many steps in one call."""

import keras
import tensorflow as tf

from kerasda.engine import replicas
from kerasda.engine.feed import Columns
from kerasda.engine.protocols import Trainable
from kerasda.types import Batch, Reading, Tensor


class Stepper:
    """Takes training steps on arrays of shape `[steps, batch size, ...]`.

    The names of a step's terms and readings are known once it has been traced, or has run eagerly.

    Args:
        model: The method being trained.
        example: Arrays of the shapes and types that it will be called with.
    """

    def __init__(self, model: Trainable, example: dict[str, Columns]) -> None:
        signature = keras.tree.map_structure(
            lambda array: tf.TensorSpec((None, *array.shape[1:]), array.dtype), example
        )
        self.step = replicas.replicated(model, model.train_step)
        self.term_names: list[str] = []
        self.reading_names: list[str] = []
        self.run = self._run
        if not model.run_eagerly:
            self.run = tf.function(self._run, autograph=False).get_concrete_function(signature)

    def __call__(self, batches: dict[str, Columns]) -> dict[str, float]:
        """Returns the sum of each loss term and reading over the steps."""
        terms = self.run(keras.tree.map_structure(tf.constant, batches)).numpy()
        return dict(
            zip(self.term_names + self.reading_names, terms.sum(axis=0).tolist(), strict=True)
        )

    def _run(self, batches: Batch) -> Tensor:
        def step(batch: Batch) -> Tensor:
            terms = self.step(batch)
            self.reading_names = [name for name in terms if isinstance(terms[name], Reading)]
            self.term_names = [name for name in terms if name not in self.reading_names]
            ordered = [terms[name] for name in self.term_names + self.reading_names]
            return tf.stack(keras.tree.flatten(ordered))

        def body(index: Tensor, terms: tf.TensorArray) -> tuple[Tensor, tf.TensorArray]:
            batch = keras.tree.map_structure(lambda x: x[index], batches)
            return index + 1, terms.write(index, step(batch))

        steps = tf.shape(keras.tree.flatten(batches)[0])[0]
        start = (0, tf.TensorArray("float32", steps))
        _, terms = tf.while_loop(lambda index, _: index < steps, body, start, parallel_iterations=1)
        return terms.stack()
